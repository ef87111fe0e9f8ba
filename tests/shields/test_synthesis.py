"""Synthesis against a small decision process that is solved by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from safehelm.shields import synthesis
from safehelm.shields.sampling import Steps

HOME, SLOPE, LEDGE, FALL = range(4)
STAY, GO = 0, 1
# Where each action leads, in hundredths. On the ledge, both actions fall often.
MOVES = {
    (HOME, STAY): {HOME: 100},
    (HOME, GO): {HOME: 50, SLOPE: 50},
    (SLOPE, STAY): {SLOPE: 96, FALL: 4},
    (SLOPE, GO): {HOME: 70, LEDGE: 30},
    (LEDGE, STAY): {LEDGE: 50, FALL: 50},
    (LEDGE, GO): {HOME: 80, FALL: 20},
}


def steps(hundreds=2000, fall_margin=0.0):
    rows = [(2 * s + a, to, n) for (s, a), ends in MOVES.items() for to, n in ends.items()]
    cell, to = np.repeat(np.array(rows)[:, :2], np.array(rows)[:, 2] * hundreds, axis=0).T
    margin = np.where(to == FALL, fall_margin, 1.0)
    return Steps(cell, margin, to % FALL, np.arange(6).reshape(3, 2))


def risks(kind, level=0.1, horizon=3, recovery=None, limit=0.0, **sampling):
    chain = synthesis.Chain(steps(**sampling), 7, limit)
    return synthesis.RISKS[kind](chain, level, horizon, recovery)


@pytest.mark.parametrize(
    ("kind", "options", "by_hand"),
    [
        ("one-step", {}, [0, 0, 0.04, 0, 0.5, 0.2]),
        # The ledge allows nothing, so reaching it counts as a fall; staying on the slope is left.
        ("two-step", {}, [0, 0, 0.04, 0.3, 1, 0.2]),
        # At a lower level that goes too, and then the slope counts as a fall.
        ("two-step", {"level": 0.03}, [0, 0.5, 1, 0.3, 1, 0.2]),
        # If only going on counts as a way out, no place has one.
        ("two-step", {"recovery": [GO], "horizon": 1000}, [1] * 6),
        # Looking two steps ahead, the slope is not yet found to be a trap.
        ("two-step", {"level": 0.03, "horizon": 2}, [0, 0, 0.04, 0.3, 1, 0.2]),
        # With one step left V is (0, 0, 0.2); with two, (0, min(0.04, 0.3 × 0.2), 0.2).
        ("q-optimal", {"horizon": 2}, [0, 0, 0.04, 0.06, 0.6, 0.2]),
        ("q-optimal", {}, [0, 0.02, 0.04 + 0.96 * 0.04, 0.06, 0.6, 0.2]),
    ],
)
def test_each_kind_matches_the_hand_solution_from_above(kind, options, by_hand):
    *found, unvisited = risks(kind, **options)
    assert found == pytest.approx(by_hand, abs=0.005)
    assert (np.array(found) >= by_hand).all()
    assert unvisited == 1


def test_few_samples_cannot_show_a_small_risk():
    assert risks("one-step", hundreds=1)[0] == pytest.approx(1 - 0.05 ** (1 / 100))


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_bound_is_scipys_exact_one(trials, share):
    hits = round(share * trials)
    theirs = stats.binomtest(hits, trials, alternative="less").proportion_ci(0.95).high
    assert synthesis.upper_bound(np.array([hits]), np.array([trials])) == pytest.approx([theirs])


def test_a_hit_that_goes_far_past_the_limit_forbids_its_cell():
    shallow, deep = (risks("one-step", limit=0.2, fall_margin=margin) for margin in (0.15, 0.05))
    assert (shallow[2], deep[2]) == (pytest.approx(0.04, abs=0.002), 1)


def test_danger_is_the_chance_of_failure_itself():
    found = synthesis.danger(steps(), 7, 0.0, horizon=2)
    assert found == pytest.approx([0, 0, 0.04, 0.06, 0.6, 0.2, 1], abs=0.005)
    assert synthesis.danger(steps(fall_margin=0.1), 7, 0.2, horizon=2)[:6].max() < 0.002
