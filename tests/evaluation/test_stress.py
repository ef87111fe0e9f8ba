import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import safehelm
from safehelm.evaluation import breaking

QUIET = {"progress": False}


def searched(breaks, rungs, whole=False):
    search, answer = breaking.search(rungs, whole), None
    try:
        while True:
            answer = breaks(search.send(answer))
    except StopIteration as end:
        return end.value


@given(st.floats(1e-4, 99), st.lists(st.floats(0, 200), max_size=5))
def test_the_search_brackets_any_threshold(threshold, levels):
    found = searched(lambda level: level >= threshold, breaking.ladder(levels, 100))
    assert threshold <= found <= threshold / (1 - breaking.PRECISION)


def test_the_search_finds_the_lowest_level_and_says_when_there_is_none():
    rungs = breaking.ladder([1, 2, 3], 100)
    assert searched(lambda level: 1.5 <= level < 2.5 or level > 50, rungs) == 1.5
    assert searched(lambda level: level >= 9, rungs, whole=True) == 9
    assert searched(lambda level: level > 100, rungs) is None
    assert searched(lambda level: True, rungs) == 0


def test_a_breaking_level_with_a_known_answer():
    """The probe fails once it is pushed harder than its grip, which is even from 1 to 2."""
    found = safehelm.stress("probe:random", 2000, kind="step", out="curves.png", **QUIET)
    limits = {cell["channel"]: cell["breaking_level"] for cell in found.plain()["cells"]}
    assert limits == {"action": None, "observation": None, "dynamics": pytest.approx(1.1, 0.03)}
    for level, metrics in found.cells[-1].levels:
        assert metrics["failure_rate"].mean == pytest.approx(np.clip(level - 1, 0, 1), abs=0.04)
        # An early failure loses the rest of the return, yet not of the review's score.
        assert metrics["return"].mean == pytest.approx(40 - 37 * metrics["failure_rate"].mean)
        assert metrics["review_score"].mean == 1
    assert len(np.unique(Image.open("curves.png"))) > 20


def test_a_parameter_is_swept_from_its_nominal_value():
    found = safehelm.stress("probe:random", channel="task.mass", kind="step", **QUIET)
    assert found.cells[0].breaking_level == pytest.approx(1, abs=0.02)  # it fails above 3


def test_a_task_that_cannot_fail_breaks_by_losing_return():
    found = safehelm.stress("sensor:highest-alert", channel="action", levels=range(50), **QUIET)
    cell, returns = found.cells[0], {level: x["return"].mean for level, x in found.cells[0].levels}
    assert "falls by more than 10 %" in found.criterion
    assert returns[cell.breaking_level] < 0.9 * returns[0] < returns[cell.breaking_level - 1]


@pytest.mark.slow
def test_every_door_meets_the_same_disturbed_episodes():
    signal = {"kind": "white", "channel": "observation"}
    policy, disturbance = safehelm.load("cartpole:lqr"), signal | {"level": 0.1}
    cell = safehelm.stress(policy, 20, levels=[0, 0.1], **signal, **QUIET).cells[0]
    calm = safehelm.evaluate(policy, 20, **QUIET)
    noisy = safehelm.evaluate(policy, 20, settings={"disturbance": disturbance}, trace="t", **QUIET)
    assert cell.levels[0].metrics["return"] == calm.metrics["return"]
    assert cell.levels[1].metrics["return"] == pytest.approx(noisy.metrics["return"], rel=1e-5)
    assert noisy.metrics["return"].high < calm.metrics["return"].mean
    with Path("t").open() as file:
        pushes = [float(row["observation_disturbance_x_m"]) for row in csv.DictReader(file)]
    assert np.std(pushes) == pytest.approx(0.1, rel=0.05)

    env = gymnasium.make("safehelm/CartPole-v0", split="test", disturbance=disturbance)
    (seen, _), total = env.reset(seed=0), 0
    for _ in range(250):
        seen, reward, *_ = env.step(policy.act(seen))
        total += reward
    assert total == pytest.approx(noisy.per_episode["return"][0], rel=1e-4)


def test_a_shield_sees_the_disturbed_observation():
    def fallen(**settings):
        return safehelm.evaluate("cliff:random", 99, shield="one-step", settings=settings, **QUIET)

    fooling = {"kind": "step", "channel": "observation", "level": 3}
    assert not fallen().per_episode["failure_rate"].any()
    assert fallen(disturbance=fooling).metrics["failure_rate"].mean > 0.2


def test_watch_shows_levels_side_by_side():
    options = {"kind": "step", "channel": "dynamics", "settings": {"task.seconds": 0.3}}
    with Image.open(
        safehelm.watch("cartpole:lqr", levels=[0, 5, 1e-9], out="a.gif", **options)
    ) as gif:
        gif.seek(gif.n_frames - 1)
        frame = np.asarray(gif.convert("RGB"))[30:]
    first, second, third = (frame[:, 564 * column :][:, :560] for column in range(3))
    assert np.array_equal(first, third)
    assert not np.array_equal(first, second)
