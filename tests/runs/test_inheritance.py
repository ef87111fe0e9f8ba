"""Settings are never dropped when layers are merged, or when a run continues another."""

import shutil
from pathlib import Path

import pytest

import safehelm
from safehelm.core.plain_data import merge, merge_settings, read_assignments
from safehelm.runs.inheritance import inherit_settings
from safehelm.runs.loading import apply_default_shield
from safehelm.runs.settings import RunSettings


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_for_a_group_is_its_kind(order):
    assignments = ["shield=rule", "shield.mode=mask", "estimator=history", "estimator.steps=2"]
    assert read_assignments(assignments[::order]) == {
        "shield": {"kind": "rule", "mode": "mask"},
        "estimator": {"kind": "history", "steps": 2},
    }


def test_a_list_of_disturbances_survives_another_key():
    merged = merge_settings({"disturbance": [{"kind": "step"}]}, {"disturbance.strength": 2})
    assert merged == {"disturbance": {"signals": [{"kind": "step"}], "strength": 2}}


def test_a_value_is_never_dropped_for_a_group():
    assert merge({"task": "lander"}, {"task.wind": None}) == {"task": "lander"}
    with pytest.raises(safehelm.InputError, match=r"task is given both as a value, 'lander'"):
        merge({"task": "lander"}, {"task.wind": True})


def test_a_shield_is_named_by_settings_and_the_argument_wins():
    settings = {"shield": "predictive"}
    assert safehelm.load("cartpole:lqr", settings=settings).shield.kind == "predictive"
    assert safehelm.load("cartpole:lqr", shield="none", settings=settings).shield.kind == "none"


def test_the_default_shield_applies_only_where_none_was_named():
    default = safehelm.catalogue()["tasks"]["satellite"]["default_shield"]
    assert default != "none"
    for named, expected in ((None, default), ("none", "none"), ("rule", "rule")):
        policy = safehelm.load("satellite:greedy", shield=named)
        assert apply_default_shield(policy).shield.kind == expected


def continue_from(source, **asked):
    return RunSettings.for_new_run("lander", inherit_settings(source, merge(asked)))


def test_from_inherits_the_problem_unless_told_otherwise():
    asked = {
        "task.gravity_m_s2": 5.0,
        "shield": {"kind": "predictive", "horizon": 7, "penalty": 2},
        "disturbance": {"kind": "step", "channel": "dynamics", "level": 0.5},
        "learner.gamma": 0.9,
        "seed": 3,
    }
    source = RunSettings.for_new_run("lander", merge(asked))
    assert continue_from(source).plain() == source.plain() | {"seed": 0}
    changed = continue_from(source, task={"wind": True}, shield={"kind": "none"})
    assert (changed.task.gravity_m_s2, changed.task.wind) == (source.task.gravity_m_s2, True)
    assert changed.shield.kind == "none"
    robust = RunSettings.for_new_run("lander", {"robust": True})
    assert continue_from(robust) == robust
    assert continue_from(robust, robust=False).disturbance.plain() == {}


def test_resume_without_the_state_file_is_refused():
    shutil.copytree(Path(__file__).parents[1] / "formats/1/run", "run")
    Path("run/state.safetensors").unlink()
    before = {path: path.read_bytes() for path in Path("run").rglob("[!.]*.*")}
    with pytest.raises(safehelm.InputError, match=r"state\.safetensors is missing"):
        safehelm.train("cartpole", out="run", steps=4000, resume=True, progress=False)
    assert {path: path.read_bytes() for path in before} == before
