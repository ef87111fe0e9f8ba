import csv
import importlib.util
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import safehelm
from safehelm.tasks.satellite.observation import NAMES


@pytest.fixture
def basilisk():
    if importlib.util.find_spec("bsk_rl") is None:
        pytest.skip("run `make basilisk` first")
    with mock.patch("requests.head", side_effect=OSError):  # Basilisk looks up its release online
        yield


def traced(on, settings):
    options = {"shield": "rule", "seed": 2, "settings": settings, "progress": False}
    result = safehelm.evaluate("satellite:greedy", 3, on=on, trace="steps.csv", **options)
    with Path("steps.csv").open() as file:
        return result, list(csv.DictReader(file))


@pytest.mark.basilisk
@pytest.mark.parametrize(
    "spacecraft",
    [
        {"inertia_kg_m2": [70, 90, 110], "disturbance_n_m": [1e-3, 0, -1e-3], "battery_wh": 100},
        {"wheel_limit_rpm": 400, "start_wheels_rpm": 50},  # fails in mid-slew
    ],
)
@pytest.mark.slow
def test_basilisk_flies_the_same_episodes(basilisk, spacecraft):
    task = {"orbits": 0.3, "targets": 1500, "visible": 1000, "places": "uniform"} | spacecraft
    (ours, our_steps), (theirs, their_steps) = (
        traced(on, {"task": task}) for on in ("safehelm", "reference")
    )
    assert theirs.metrics.keys() == ours.metrics.keys()
    for metric in ("return", "images", "missed", "failure_rate", "steps", "orbits"):
        assert theirs.per_episode[metric] == pytest.approx(ours.per_episode[metric], rel=0.02), (
            metric
        )
    assert ours.metrics["failure_rate"].mean == ("wheel_limit_rpm" in spacecraft)
    names = [name for name in NAMES if not name.startswith("eclipse")]
    first = [
        [[float(row[name]) for name in names] for row in steps if row["step"] == "0"]
        for steps in (our_steps, their_steps)
    ]
    assert np.median(abs(np.subtract(*first))) < 1e-5
    assert abs(np.subtract(*first))[:, :100].max() < 2e-3


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(safehelm.InputError, match=r"pip install '\.\[basilisk\]'"):
        safehelm.evaluate("satellite:greedy", 1, on="reference", progress=False)
