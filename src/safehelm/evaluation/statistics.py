"""Means with 95 % confidence intervals that allow for rare values which a sample did not contain.

All use Gaffke's bound: add one extreme value to the sample, weight the values by a uniform
Dirichlet distribution, and take a quantile of the weighted mean. For values of 0 and 1 that is the
Clopper-Pearson interval, and for a large sample it approaches Student's t.
`benchmarks/intervals.py` measures the coverage.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from safehelm.core.task import Metric, MetricKind

_TAIL = 0.025
# Assumptions about an unbounded quantity, without which no interval for its mean exists.
_DEVIATION_FACTOR = 2.0  # times the largest observed deviation from the mean
_EPISODE_LOSS_FACTOR = 1.5  # a failed episode loses this multiple of the mean's magnitude
_SEED_LOSS_FACTOR = 1.0  # so does a failed training


class Estimate(NamedTuple):
    """A mean and its 95 % interval. One value of an unbounded quantity gives no interval."""

    mean: float
    low: float | None
    high: float | None


def exact_rate(hits: int, trials: int) -> Estimate:
    """The Clopper-Pearson interval."""
    low = special.betaincinv(hits, trials - hits + 1, _TAIL) if hits else 0
    high = special.betaincinv(hits + 1, trials - hits, 1 - _TAIL) if hits < trials else 1
    return Estimate(hits / trials, float(low), float(high))


def _compute_gaffke_bound(values: np.ndarray, extreme: float, probability: float) -> float:
    """A quantile of the Dirichlet-weighted mean of `values` and `extreme`.

    It comes from the beta distribution with that mean's range and first two moments, which is
    exact where there are two distinct values.
    """
    points = np.append(values, extreme)
    minimum, span = points.min(), np.ptp(points)
    if not span:
        return float(minimum)
    scaled = (points - minimum) / span
    mean, variance = scaled.mean(), scaled.var() / (points.size + 1)
    concentration = mean * (1 - mean) / variance - 1
    quantile = special.betaincinv(mean * concentration, (1 - mean) * concentration, probability)
    return float(minimum + span * quantile)


def _compute_t_half_width(deviation: float, count: int) -> float:
    return float(special.stdtrit(count - 1, 1 - _TAIL) * deviation / math.sqrt(count))


def _estimate_unbounded(values: np.ndarray, decrease: float, increase: float) -> Estimate:
    """An unobserved value may lie `decrease` below the mean, or `increase` above it."""
    mean = float(values.mean())
    if values.size == 1:
        return Estimate(mean, None, None)
    if not np.ptp(values):  # no observed spread, so only the magnitude gives a scale
        decrease, increase = decrease or 1.0, increase or abs(mean) or 1.0
    minimum = mean - max(decrease, _DEVIATION_FACTOR * (mean - values.min()))
    maximum = mean + max(increase, _DEVIATION_FACTOR * (values.max() - mean))
    half_width = _compute_t_half_width(values.std(ddof=1), values.size)
    return Estimate(
        mean,
        min(_compute_gaffke_bound(values, minimum, _TAIL), mean - half_width),
        max(_compute_gaffke_bound(values, maximum, 1 - _TAIL), mean + half_width),
    )


def get_limits(kind: MetricKind, maximum: float | None = None) -> tuple[float, float]:
    """The least and greatest value of a metric of this kind."""
    if kind in ("event", "share"):
        return 0.0, 1.0
    return (0.0 if kind == "amount" else -math.inf), math.inf if maximum is None else maximum


def _estimate_mean(
    values: np.ndarray, kind: MetricKind, maximum: float | None, loss_factor: float
) -> Estimate:
    mean, (lower_limit, upper_limit) = float(values.mean()), get_limits(kind, maximum)
    if kind == "constant" and not np.ptp(values):
        return Estimate(mean, mean, mean)
    loss = loss_factor * abs(mean)
    # A user's metric may not fit its kind, such as a negative one with the default `amount`.
    if lower_limit == -math.inf or values.min() < lower_limit or values.max() > upper_limit:
        return _estimate_unbounded(values, loss, 0.0)
    low = _compute_gaffke_bound(values, lower_limit, _TAIL)
    if upper_limit < math.inf:
        return Estimate(mean, low, _compute_gaffke_bound(values, upper_limit, 1 - _TAIL))
    high = _estimate_unbounded(values, 0.0, loss).high
    return Estimate(mean, None if high is None else low, high)


def estimate(metric: Metric) -> Estimate | None:
    """Over the episodes that the metric applies to; None if there are none."""
    values = metric.values[~np.isnan(metric.values)].astype(np.float64)
    if not values.size:
        return None
    return _estimate_mean(values, metric.kind, metric.maximum, _EPISODE_LOSS_FACTOR)


def estimate_metrics(metrics: Mapping[str, Metric]) -> dict[str, Estimate]:
    """Leaves out each metric that applies to no episode."""
    return {name: found for name, metric in metrics.items() if (found := estimate(metric))}


def _combine_errors(
    mean: float, estimates: Sequence[Estimate], limits: tuple[float, float]
) -> Estimate:
    """Add the half-widths of independent errors in quadrature, separately on each side."""
    bounds = np.array([(x.mean, x.low, x.high) for x in estimates], float)
    below, above = np.sqrt(np.nansum((bounds[:, 1:] - bounds[:, :1]) ** 2, axis=0)).tolist()
    return Estimate(mean, max(mean - below, limits[0]), min(mean + above, limits[1]))


def average_policies(policies: Sequence[Estimate]) -> Estimate:
    """The mean of these trained policies, with the uncertainty of their test episodes only.

    They share their episodes, so their errors may be fully correlated and do not average out.
    """
    mean, low, high = np.array(policies, float).mean(axis=0).tolist()
    return Estimate(mean, None, None) if math.isnan(low) else Estimate(mean, low, high)


def estimate_over_seeds(
    policies: Sequence[Estimate], kind: MetricKind, maximum: float | None = None
) -> Estimate:
    """The mean over all trainings, from one estimate for each seed. No seed is trimmed.

    The interval includes the uncertainty of the episodes, and the possibility of a failing seed
    that was not drawn. For a single seed it is the interval of that policy.
    """
    if len(policies) == 1:
        return policies[0]
    means = np.array([policy.mean for policy in policies], np.float64)
    limits = get_limits(kind, maximum)
    if means.min() < limits[0] or means.max() > limits[1]:
        limits = get_limits("score")
    between_seeds = _estimate_mean(means, kind, maximum, _SEED_LOSS_FACTOR)
    return _combine_errors(between_seeds.mean, [between_seeds, average_policies(policies)], limits)


def subtract_estimates(first: Estimate, second: Estimate) -> Estimate:
    """The difference of two means whose episodes cannot be paired.

    Their errors may be correlated in either direction, so the half-widths add up.
    """
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Estimate(first.mean - second.mean, None, None)
    return Estimate(first.mean - second.mean, first.low - second.high, first.high - second.low)


def estimate_paired_difference(first: np.ndarray, second: np.ndarray, kind: MetricKind) -> Estimate:
    """The mean of `first - second`, which hold a value for each of the same episodes."""
    differences = np.subtract(first, second, dtype=np.float64)
    if kind in ("event", "share"):
        return Estimate(
            float(differences.mean()),
            _compute_gaffke_bound(differences, -1.0, _TAIL),
            _compute_gaffke_bound(differences, 1.0, 1 - _TAIL),
        )
    losses = (_EPISODE_LOSS_FACTOR * abs(float(np.mean(values))) for values in (first, second))
    return _estimate_unbounded(differences, *losses)


def add_seed_variation(difference: Estimate, arms: Sequence[tuple[float, int]]) -> Estimate:
    """Widen a difference by each arm's standard deviation over seeds, given with its seed count."""
    if difference.low is None or math.isnan(difference.low):
        return difference
    widths = [_compute_t_half_width(deviation, count) for deviation, count in arms if count > 1]
    errors = [difference, *(Estimate(0.0, -width, width) for width in widths)]
    return _combine_errors(difference.mean, errors, get_limits("score"))
