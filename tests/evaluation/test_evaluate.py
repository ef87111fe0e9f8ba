import csv
from pathlib import Path

import pytest
import toys  # noqa: F401

import safehelm


def test_short_episodes_are_not_favoured():  # pitfall 15
    few, many = (safehelm.evaluate("errands:random", n, progress=False) for n in (20, 3000))
    assert (many.episodes, many.steps) == (3000, many.per_episode["return"].sum())
    assert many.metrics["return"].low < 15.5 < many.metrics["return"].high
    assert few.per_episode["return"].tolist() == many.per_episode["return"][:20].tolist()


def test_targets_with_one_seed_meet_the_same_episodes():
    shielded = safehelm.load("errands:random", shield="fixed")
    free, held = safehelm.evaluate(["errands:random", shielded], 200, seed=3, progress=False)
    other = safehelm.evaluate("errands:random", 200, seed=4, progress=False)
    assert free.per_episode["steps"].tolist() == held.per_episode["steps"].tolist()
    assert free.per_episode["steps"].tolist() != other.per_episode["steps"].tolist()
    assert free.metrics["intervention_rate"].mean == 0
    assert held.per_episode["interventions"].sum() / held.steps == pytest.approx(1 / 3, abs=0.03)
    assert held.metrics["restricted_rate"].mean == 1  # per step, not counting the reset: defect 6


def test_baselines_are_tested_on_the_task_of_the_run_beside_them():
    for length in (2, 3):
        settings = {"task.length": length, "evaluate_every": 0}
        safehelm.train("counter", steps=1, out=f"run{length}", settings=settings, progress=False)
    results = safehelm.evaluate(["counter:random", "run2"], 4, progress=False)
    assert [result.steps for result in results] == [8, 8]
    with pytest.raises(safehelm.InputError, match=r"run2 has task.length = 2 but run3 has 3"):
        safehelm.evaluate(["run2", "run3"], 4, progress=False)


def test_a_trace_holds_every_step_in_order_and_keeps_names_as_text():
    safehelm.train("errands", steps=1, out="=run", settings={"evaluate_every": 0}, progress=False)
    result = safehelm.evaluate("=run", 50, sample=True, trace="steps.csv", progress=False)
    with Path("steps.csv").open() as file:
        rows = list(csv.DictReader(file))
    lengths = result.per_episode["steps"].astype(int)
    expected = [(episode, step) for episode, n in enumerate(lengths) for step in range(n)]
    assert [(int(row["episode"]), int(row["step"])) for row in rows] == expected
    assert {row["target"] for row in rows} == {"'=run"}
    assert {row["action_name"]: row["duration"] for row in rows} == {
        "short": "1",
        "middle": "6",
        "long": "11",
    }
