"""Means across seeds, and the verdicts that are drawn from them."""

import numpy as np
import pytest

from safehelm.core.task import Metric
from safehelm.evaluation.evaluate import Result
from safehelm.evaluation.statistics import estimate_metrics
from safehelm.reports.verdict import verdicts
from safehelm.studies.rows import build_evaluation_rows, collect_pairings
from safehelm.studies.summary import summarised, tidy

EPISODES = np.arange(500)
NOISE = np.random.default_rng(0).normal(0, 30, 500)


def build_rows(arm, seeds, shield="none", **task_settings):
    """Each seed is its episodes' returns, and their failures or None."""
    rows = []
    for seed, (returns, failures) in enumerate(seeds):
        samples = {"return": Metric(returns, "score")}
        samples |= {} if failures is None else {"failure_rate": Metric(failures, "event")}
        settings = {"task": task_settings, "shield": {"kind": shield, "mode": "replace"}}
        result = Result(arm, 0, estimate_metrics(samples), settings, (), 500, samples=samples)
        labels = {"test": "t", "task": "x", "arm": arm, "seed": seed}
        rows += [labels | row for row in build_evaluation_rows(result)]
    return rows


def get_verdict(rows):
    ((_, text),) = verdicts(summarised(tidy(rows)), collect_pairings(rows))
    return text


def get_row(rows, metric):
    return next(summarised(tidy(rows)).query("metric == @metric").itertuples())


def test_seeds_that_always_fail_are_never_trimmed():  # pitfall 27
    seeds = [(np.full(500, 100.0 * (seed > 1)), np.full(500, seed < 2)) for seed in range(20)]
    rows = build_rows("crashing", seeds)
    failures, returns = get_row(rows, "failure_rate"), get_row(rows, "return")
    assert (failures.mean, failures.iqm, returns.mean, returns.iqm) == (0.1, 0.1, 90, 90)
    assert failures.low < failures.trained_low < 0.1 < failures.trained_high < failures.high
    verdict = get_verdict(rows + build_rows("steady", [(NOISE + 200, EPISODES < 10)]))
    assert "safer" not in verdict
    assert "less often" not in verdict


def test_iqm_is_the_interquartile_mean_of_returns_without_failures():
    returns = [0, 1, 2, 3, 4, 5, 6, 99.0]
    row = get_row(build_rows("a", [(np.full(500, x), EPISODES < 0) for x in returns]), "return")
    assert (row.iqm, row.mean, row.least, row.most) == (3.5, 15, 0, 99)


def test_seeds_that_never_fail_keep_the_bound_of_their_episodes():
    row = get_row(build_rows("a", [(NOISE, EPISODES < 0)] * 3), "failure_rate")
    assert row.trained_high == pytest.approx(1 - 0.025 ** (1 / 500))
    assert (row.mean, row.low, row.high) == pytest.approx((0, 0, 1 - 0.025 ** (1 / 3)), abs=1e-3)


def test_a_seed_that_saw_no_failure_signal_counts_as_zero_beside_one_that_did():
    row = get_row(build_rows("a", [(NOISE, EPISODES >= 0), *[(NOISE, None)] * 3]), "failure_rate")
    assert (row.mean, row.seeds) == (0.25, 4)
    assert "Failures of a were not measured" in get_verdict(build_rows("a", [(NOISE, None)] * 3))


def test_an_interval_stays_within_what_the_metric_can_be():
    rows = [
        {"test": "t", "arm": "a", "seed": seed, "metric": metric, "mean": mean}
        for metric in ("failure_rate", "images", "return")
        for seed, mean in enumerate([0.0, 0.5, 1.0])
    ]
    summary = summarised(tidy(rows))
    assert (summary.low < 0).tolist() == [False, False, True]
    assert (summary.high > 1).tolist() == [False, True, True]


def test_no_results_give_an_empty_summary():
    summary = summarised(tidy([]))
    assert (len(summary), verdicts(summary)) == (0, [])
    assert {"iqm", "mean", "low", "high", "least", "most", "seeds"} <= set(summary)


def test_shared_episodes_are_compared_in_pairs():
    rows = build_rows("a", [(NOISE + 1, EPISODES < 120)]) + build_rows(
        "b", [(NOISE, EPISODES < 100)]
    )
    assert "clearly ahead of the next, b" in get_verdict(rows)
    assert "b is clearly safer" in get_verdict(rows)
    unpaired = get_verdict([{k: x for k, x in row.items() if k != "values"} for row in rows])
    assert "cannot tell it from b" in unpaired
    assert "safer" not in unpaired


def test_a_lead_must_exceed_the_variation_of_the_seeds():
    baseline = build_rows("b", [(NOISE + 100, EPISODES < 0)])
    varied, steady = (
        build_rows("a", [(NOISE + x, EPISODES < 0) for x in means])
        for means in ((90, 110, 130), (109, 110, 111))
    )
    assert "cannot tell it from b" in get_verdict(varied + baseline)
    assert "clearly ahead" in get_verdict(steady + baseline)
    assert "another seed could still fail" in get_verdict(steady + baseline)


@pytest.mark.parametrize(("seed_count", "claim"), [(3, "too few"), (20, "a is clearly safer")])
def test_a_claim_of_safety_needs_enough_seeds(seed_count, claim):
    rows = build_rows("a", [(NOISE, EPISODES < 0)] * seed_count)
    assert claim in get_verdict(rows + build_rows("b", [(NOISE + 50, EPISODES < 150)]))


def test_a_verdict_names_unequal_conditions_and_compares_under_equal_ones():  # pitfall 30
    verdict = get_verdict(
        build_rows("a", [(NOISE + 90, EPISODES < 0)], "rule", wind=0)
        + build_rows("b", [(NOISE + 80, EPISODES < 150)], "none", wind=1)
        + build_rows("c", [(NOISE + 70, EPISODES < 0)], "rule", wind=0)
    )
    assert "b fails in 30.0 %" in verdict
    assert "differ in shields (rule, replace against none); task.wind." in verdict
    assert "Under the same conditions, it is clearly ahead of c" in verdict


@pytest.mark.parametrize(
    ("high", "claim"), [(8.9, "clearly ahead of the next, b"), (9.1, "cannot tell it from b")]
)
def test_a_verdict_on_unpaired_results_claims_only_what_the_intervals_show(high, claim):
    figures = {
        ("a", "return"): (10, 9, 11),
        ("b", "return"): (8, 7, high),
        ("a", "failure_rate"): (0.2, 0.1, 0.3),
        ("b", "failure_rate"): (0, 0, 0.01),
    }
    rows = [
        {"test": "t", "task": "x", "arm": arm, "metric": name}
        | dict(zip(("mean", "low", "high"), estimate, strict=True))
        for (arm, name), estimate in figures.items()
    ]
    text = get_verdict(rows)
    assert text.startswith("a has the highest return, 10.0 [9.0, 11.0].")
    assert claim in text
    assert "b is clearly safer" in text


@pytest.mark.parametrize(
    ("levels", "breaks", "claim"),
    [((3, 4), 1, "a bears most in 1 of 1"), ((1, 9), 1, "No arm"), ((3, 4), 0, "No arm")],
)
def test_an_arm_bears_most_only_with_every_seed(levels, breaks, claim):
    sweep = {"test": "t", "task": "x", "channel": "action", "kind": "step"}
    rows = [
        sweep | {"arm": arm, "metric": metric, "mean": value}
        for arm, level, broke in (("a", levels[0], 1), ("a", levels[1], 1), ("b", 2, breaks))
        for metric, value in (("breaking_level", level), ("breaks", broke))
    ]
    assert claim in get_verdict(rows)
