"""Confidence intervals, against exact references and on simulated data with a known mean."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from safehelm.core.figures import written
from safehelm.core.task import Metric
from safehelm.evaluation.statistics import (
    estimate,
    estimate_over_seeds,
    estimate_paired_difference,
    exact_rate,
)

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "intervals.py"))
SCENARIOS = {(x.family, x.parameters): x for x in BENCHMARK["list_scenarios"]()}


@given(st.integers(0, 50), st.integers(0, 1000), st.sampled_from(["event", "share"]))
def test_rates_have_exact_intervals(hits, misses, kind):
    if hits + misses:
        result = estimate(Metric(np.array([1] * hits + [0] * misses), kind))
        expected = (hits / (hits + misses), *stats.binomtest(hits, hits + misses).proportion_ci())
        assert result == pytest.approx(expected, abs=1e-9)
        assert exact_rate(hits, hits + misses) == pytest.approx(expected, abs=1e-9)


def test_the_bound_of_a_share_matches_sampled_dirichlet_weights():
    random = np.random.default_rng(0)
    values = random.beta(0.5, 2, 40)
    weights = random.dirichlet(np.ones(41), 50_000)
    low = np.quantile(weights @ np.append(values, 0), 0.025)
    high = np.quantile(weights @ np.append(values, 1), 0.975)
    assert estimate(Metric(values, "share"))[1:] == pytest.approx((low, high), abs=0.005)


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=30))
def test_an_interval_contains_students(values):
    mean, low, high = estimate(Metric(np.array(values), "score"))
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) * (1 - 1e-9)
    assert low <= mean - half_width <= mean + half_width <= high
    assert low < high


def test_a_large_sample_approaches_students_interval():
    values = np.random.default_rng(0).normal(90, 45, 20_000)
    _, low, high = estimate(Metric(values, "score"))
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.05)


def test_a_metric_skips_the_episodes_that_it_does_not_apply_to():
    assert estimate(Metric(np.array([-3.0, 1, 4, np.nan, 1, 5]), "score")).mean == 1.6
    assert estimate(Metric(np.array([np.nan]))) is None
    assert estimate(Metric(np.array([2.0]))) == (2, None, None)


def test_intervals_stay_within_limits_and_allow_for_unobserved_values():
    assert 0 <= estimate(Metric(np.array([0.0, 0, 0, 1]), "amount")).low < 0.25
    assert 0.775 < estimate(Metric(np.array([1.0, 1, 1, 0.1]), "share")).high <= 1
    assert estimate(Metric(np.zeros(100), maximum=50)).high == pytest.approx(50 * 0.0362, abs=0.01)
    assert estimate(Metric(np.array([0.01] + [0] * 99), "share")).high > 0.0362
    assert estimate(Metric(np.full(9, 3.0), "constant")) == (3, 3, 3)
    negative = estimate(Metric(np.array([-5.0, -4, -6])))  # it does not fit the default kind
    assert negative.low < -5 < negative.high


def test_failing_seeds_are_counted_and_episodes_widen_the_interval():  # pitfall 27
    policies = [exact_rate(500 * (seed < 2), 500) for seed in range(20)]
    mean, low, high = estimate_over_seeds(policies, "event")
    assert mean == pytest.approx(0.1)
    assert (low, high) == pytest.approx(tuple(stats.binomtest(2, 20).proportion_ci()), abs=1e-3)
    few, many = (estimate_over_seeds([exact_rate(n // 2, n)] * 20, "event") for n in (4, 4000))
    assert few.low < exact_rate(2, 4).low < many.low


def test_pairing_removes_the_shared_variation():
    returns = np.random.default_rng(0).normal(0, 30, 500)
    mean, low, high = estimate_paired_difference(returns + 0.5, returns, "score")
    assert 0.45 < low < mean < high < 0.55


@pytest.mark.parametrize(
    "key",
    [
        ("one policy: share, usually 0", "rate 0.005, 500 episodes"),
        ("one policy: share, usually small", "rate 0.02, 100 episodes"),
        ("one policy: count of steps", "rate 0.001, 500 episodes"),
        ("one policy: return, crash penalty", "rate 0.005, 500 episodes"),
        ("one policy: return, lognormal cost", "rate 0.02, 100 episodes"),
        ("over seeds: failure rate", "rate 0.001, 3 seeds, 15% failing"),
        ("over seeds: failure rate", "rate 0.001, 20 seeds, 5% failing, shared"),
        ("over seeds: return, lost on failure", "rate 0.02, 5 seeds, 15% failing"),
        ("trained policies: failure rate", "rate 0.001, 20 seeds, 0% failing, shared"),
        ("paired difference: failure rate", "rate 0.005, 500 episodes"),
        ("paired difference: return, lost on failure", "rate 0.02, 100 episodes"),
    ],
    ids="; ".join,
)
def test_coverage_where_students_interval_fails(key):
    assert BENCHMARK["measure_coverage"](SCENARIOS[key], 600)[0] >= 0.94


def test_formatting_keeps_a_rare_rate_and_never_narrows_an_interval():
    assert written("failure_rate", (0.002, 0.0, 0.7076)) == "0.20 % [0.00, 70.76]"
    assert written("return", (222.6, 209.9, 235.4)) == "223 [209, 236]"
    assert written("failure_rate", (1e-6, 2.5e-8, 5.6e-6)) == "0.000100 % [0.000002, 0.000560]"
    assert written("failure_rate", None) == "not measured"
