import csv

import numpy as np
import pytest
import toys  # noqa: F401

import safehelm
from safehelm.runs.folder import RunFolder

QUIET = {"progress": False}


def logged(run, column):
    with (run.path / "metrics.csv").open() as file:
        return np.array([float(row[column] or "nan") for row in csv.DictReader(file)])


@pytest.mark.parametrize(("algo", "own"), [("rarl", {"turn": 2}), ("rap", {"population": 3})])
@pytest.mark.slow
def test_adversaries_learn_to_hurt_and_are_absent_from_tests(algo, own):
    """The probe is paid 1 plus its push along, so at worst 40 × (1 - 0.5)."""
    settings = {"task.pays_push": True, "learner": own | {"strength": 0.5}}
    run = safehelm.train("probe", algo, steps=24_000, settings=settings, **QUIET)
    assert 20 <= np.nanmean(logged(run, "return")[-8:]) < 25
    assert logged(run, "eval_return")[-1] == 40
    agent, adversary = (logged(run, f"{side}entropy")[:8] != 0 for side in ("", "adversary_"))
    turns = [1, 1, 0, 0] * 2 if algo == "rarl" else [1] * 8
    assert (agent.tolist(), adversary.tolist()) == (turns, turns[::-1])


@pytest.mark.slow
def test_a_curriculum_with_an_adversary_and_a_history_resumes_exactly():  # pitfall 13
    signal = {"kind": "step", "channel": "dynamics", "level": 0.9, "start": 0}
    settings = {
        "task.pays_push": True,
        "estimator.kind": "history",
        "learner.strength": 1e-6,
        "disturbance": signal | {"curriculum": "clean-first", "curriculum_steps": 2000},
    }
    options = {"settings": settings, **QUIET}
    whole = safehelm.train("probe", "rap", steps=4500, **options)
    safehelm.train("probe", "rap", steps=2500, out="halves", **options)
    halves = safehelm.train("probe", "rap", steps=4500, out="halves", resume=True, **options)
    np.testing.assert_equal(*(RunFolder(run.path).state().arrays for run in (whole, halves)))
    assert logged(whole, "return")[[5, -1]] == pytest.approx([40, 76], abs=0.01)
