"""The shield, the greedy baseline and the foresight that the network is given."""

import jax
import numpy as np
import pytest
from flying import Flight

import safehelm
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite.metrics import mission_metrics
from safehelm.tasks.satellite.observation import NAMES
from safehelm.tasks.satellite.rule import RuleShield
from safehelm.tasks.satellite.settings import RuleSettings

GREEDY = safehelm.load("satellite:greedy")


def seeing(**entries):
    entries = {"battery": 1, "eclipse_starts": 0.5, "eclipse_ends": 0.8, "pass_opens": 1} | entries
    assert entries.keys() <= set(NAMES)
    return np.float32([entries.get(name, 0) for name in NAMES])


def test_the_observation_has_its_documented_layout():
    assert len(NAMES) == len(set(NAMES)) == 300
    places = {"battery": 12, "wheel_x": 14, "eclipse_starts": 22, "density_0": 24}
    places |= {"slot_0_priority": 44, "slot_1_angle": 56, "slot_31_closes": 299}
    assert {name: NAMES.index(name) for name in places} == places


@pytest.mark.parametrize(
    ("seen", "settings", "forced"),
    [
        ({"battery": 0.26}, {}, None),
        ({"battery": 0.24}, {}, c.CHARGE),
        ({"battery": 0.24}, {"battery_floor": 0.2}, None),
        # An eclipse of 0.3 orbits, 0.1 away, raises the floor by 0.2.
        ({"battery": 0.44, "eclipse_starts": 0.1, "eclipse_ends": 0.4}, {}, c.CHARGE),
        ({"battery": 0.46, "eclipse_starts": 0.1, "eclipse_ends": 0.4}, {}, None),
        (
            {"battery": 0.46, "eclipse_starts": 0.1, "eclipse_ends": 0.4},
            {"charge_rate": 0.5},
            c.CHARGE,
        ),
        (
            {"battery": 0.3, "eclipse_starts": 0.1, "eclipse_ends": 0.4},
            {"discharge_rate": 0.4},
            None,
        ),
        ({"battery": 0.01, "eclipse_starts": 0.8, "eclipse_ends": 0.1}, {}, None),  # in eclipse
        ({"wheel_y": -0.71}, {}, c.DESAT),
        ({"wheel_y": -0.71}, {"wheel_ceiling": 0.8}, None),
        ({"wheel_z": 0.9, "battery": 0.1}, {}, c.CHARGE),
        ({"eclipse_starts": -2, "eclipse_ends": -2}, {}, None),  # bsk_rl's "no eclipse": defect 8
        ({"eclipse_starts": -2, "eclipse_ends": -2, "battery": 0.2}, {}, c.CHARGE),
    ],
)
def test_the_rule_shield(seen, settings, forced):
    allowed, fallback, *_ = RuleShield(None, RuleSettings(**settings))(seeing(**seen))
    if forced is None:
        assert allowed.all()
    else:
        assert np.flatnonzero(allowed).tolist() == [fallback] == [forced]


def slot(index, priority, angle_deg, opens_s, closes_s):
    entries = {"priority": priority, "angle": angle_deg / 90}
    entries |= {"opens": opens_s / 300, "closes": closes_s / 300}
    return {f"slot_{index}_{name}": value for name, value in entries.items()}


@pytest.mark.parametrize(
    ("seen", "action"),
    [
        ({}, c.CHARGE),
        ({"buffer": 0.6, "pass_opens": 59 / c.ORBIT_S} | slot(0, 1, 0, 0, 99), c.DOWNLINK),
        ({"buffer": 0.6, "pass_opens": 61 / c.ORBIT_S} | slot(0, 1, 0, 0, 99), c.IMAGE),
        ({"buffer": 0.4, "pass_opens": -0.01}, c.CHARGE),
        ({"buffer": 0.99} | slot(0, 1, 0, 0, 99), c.CHARGE),
        (slot(1, 0.9, 60, 0, 99) | slot(2, 0.5, 10, 0, 99), c.IMAGE + 2),  # 0.9/45 < 0.5/20
        (slot(1, 0.9, 60, 0, 99) | slot(2, 0.5, 10, 30, 99), c.IMAGE + 1),
        (slot(1, 0.9, 60, 0, 44) | slot(2, 0.1, 0, 299, 400), c.IMAGE + 2),
        (slot(2, 1, 0, 301, 400), c.CHARGE),
    ],
)
def test_greedy(seen, action):
    assert GREEDY.act(seeing(**seen)) == action


@pytest.mark.slow
def test_foresight_tells_fatal_slews_from_safe_ones():
    features, risks, failures = jax.jit(GREEDY.task.slot_features), [], []
    for seed in range(150):
        flight, action = Flight(seed, start_wheels_rpm=1100), (0, 1, 3, 20)[seed % 4]
        risks.append(features(flight.observation[None]).risk[action, 0])
        failures.append(flight.step(action).failed)
    risks, failures = np.array(risks), np.array(failures)
    assert failures.sum() >= 10
    assert (risks == 0).sum() >= 30
    assert not failures[risks == 0].any()
    assert failures[risks > 1.4].mean() > 0.5  # part of a risk belongs to the next slew


def test_metrics_by_hand():
    names = ("return", "images", "missed", "failures", "battery_failures", "duration", "steps")
    rows = np.array([[6, 8, 2, 0, 0, 2 * c.ORBIT_S, 30], [0, 0, 0, 1, 1, c.ORBIT_S / 2, 5]])
    totals = dict(zip(names, rows.T, strict=True)) | {"wheel_failures": np.zeros(2)}
    totals |= {f"{mode}_actions": np.array([4.0, 1]) for mode in c.MODE_NAMES}
    metrics = mission_metrics(GREEDY.task.params.craft, totals)
    expected = {
        "attempts": [10, 0],
        "success_rate": [0.8, 0],
        "mean_target_value": [0.75, np.nan],
        "reward_per_orbit": [3, 0],
        "desat_actions_per_orbit": [2, 2],
        "actions_per_orbit": [15, 10],
        "alive": [1, 0],
        "battery_valid": [1, 0],
        "wheels_valid": [1, 1],
        "orbits_until_failure": [np.nan, 0.5],
        "battery_capacity_j": [576e3] * 2,
    }
    np.testing.assert_equal({name: metrics[name].values.tolist() for name in expected}, expected)
