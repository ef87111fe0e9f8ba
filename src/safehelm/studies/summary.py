"""Tidy results, and their means across seeds."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from safehelm.core.plain_data import Data
from safehelm.core.task import MetricKind
from safehelm.evaluation.statistics import Estimate, average_policies, estimate_over_seeds
from safehelm.studies.rows import PAIRING_KEYS, add_zero_rates

KEYS = ["test", "arm", "steps", "channel", "kind", "level", "metric"]
_ESTIMATE = ["mean", "low", "high"]
_METRIC_PROPERTIES = ["metric_kind", "maximum"]
_COLUMNS = [
    *("test", "arm", "task", "seed", *KEYS[2:], *_ESTIMATE),
    *("episodes", "active_shield", *_METRIC_PROPERTIES),
]
_SCORES, _SHARES = ("return", "review_score", "upper_bound"), ("breaks", "alive")


def tidy(rows: Sequence[Data]) -> pd.DataFrame:
    """A row for each figure. The grids' factors come last, as text."""
    table = pd.DataFrame(add_zero_rates(rows), dtype=object)
    factors = [name for name in table if name not in (*_COLUMNS, *PAIRING_KEYS)]
    table = table.reindex(columns=[*_COLUMNS, *factors]).astype(object)
    for name in factors:
        table[name] = table[name].map(
            lambda x: x if isinstance(x, str) else json.dumps(x), "ignore"
        )
    kinds = dict.fromkeys(("level", *_ESTIMATE, "maximum"), "float64")
    return table.astype(kinds | dict.fromkeys(("seed", "steps", "episodes"), "Int64"))


def _infer_kind(metric: str) -> MetricKind:
    """For a row that stores none."""
    if metric.endswith(("_rate", "_valid")) or metric in _SHARES:
        return "share"
    return "score" if metric in _SCORES else "amount"


def _find_trimmable(table: pd.DataFrame) -> np.ndarray:
    """The returns of those tests in which no seed failed, so that trimming hides no failure."""
    failed = (table.metric == "failure_rate") & (table.most > 0)
    by_test = failed.groupby([table[key] for key in KEYS[:-1]], dropna=False, sort=False)
    return ((table.metric == "return") & ~by_test.transform("any").astype(bool)).to_numpy(bool)


def summarised(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each test, arm and metric, with the plain mean of its seeds.

    `low` and `high` bound the mean over all trainings, and `trained_low` and `trained_high` that of
    the policies that were trained. With one seed both are that policy's interval.
    """
    group = results.groupby(KEYS, dropna=False, sort=False).ngroup()
    table = results[~group.duplicated()].reset_index(drop=True)
    by_seed = results["mean"].groupby(group)
    table = table.assign(
        least=by_seed.min(),
        most=by_seed.max(),
        std=by_seed.std(),
        seeds=by_seed.size(),
        maximum=results.maximum.groupby(group).max(),
    )
    estimates = results[_ESTIMATE].to_numpy()
    overall, trained = (table[_ESTIMATE].to_numpy(copy=True) for _ in range(2))
    iqm, trimmable = table["mean"].to_numpy(copy=True), _find_trimmable(table)
    positions, several = by_seed.indices, table[table.seeds > 1]
    for index, metric, kind, maximum in several[["metric", *_METRIC_PROPERTIES]].itertuples():
        seeds = estimates[positions[index]]
        policies = list(map(Estimate._make, seeds))
        overall[index] = estimate_over_seeds(
            policies,
            _infer_kind(metric) if pd.isna(kind) else kind,
            None if pd.isna(maximum) else maximum,
        )
        trained[index] = average_policies(policies)
        iqm[index] = stats.trim_mean(seeds[:, 0], 0.25) if trimmable[index] else overall[index, 0]
    table[_ESTIMATE] = overall
    table = table.assign(iqm=iqm, trained_low=trained[:, 1], trained_high=trained[:, 2])
    columns = [
        *("test", "arm", "task", *KEYS[2:], "iqm", "low", "high", "least", "most", "seeds"),
        *("episodes", "mean", "std", "trained_low", "trained_high", "active_shield"),
    ]
    return table[[*columns, *results.columns[len(_COLUMNS) :]]]


def final_scores(summary: pd.DataFrame) -> pd.DataFrame:
    """Without the sweeps and the checkpoints."""
    return summary[summary.kind.isna() & summary.steps.isna()]
