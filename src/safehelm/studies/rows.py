"""The rows that a study stores for a test: one for each metric, as plain data."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safehelm.core.figures import describe_shield
from safehelm.core.plain_data import Data
from safehelm.evaluation import evaluate, stress
from safehelm.evaluation.metrics import SAFETY_METRICS
from safehelm.evaluation.statistics import Estimate, exact_rate

PAIRING_KEYS = ("values", "task_settings")  # for comparing arms; they are in no table
_PAIRED_METRICS = ("return", "failure_rate")
_TEST_KEYS = ("test", "arm", "seed", "steps", "channel", "kind", "level")


def _build_rows(metrics: dict[str, Estimate], **labels: object) -> list[Data]:
    return [labels | {"metric": name} | found._asdict() for name, found in metrics.items()]


def build_evaluation_rows(result: evaluate.Result, *, paired: bool = True) -> list[Data]:
    """If `paired`, the return and the failure rate keep their value in each episode."""
    shield = describe_shield(result.settings["shield"])
    rows = _build_rows(result.metrics, episodes=result.episodes, active_shield=shield)
    for row in rows:
        if row["metric"] == "return":
            row["task_settings"] = result.settings["task"]
        if sample := result.samples.get(row["metric"]):
            row |= {"metric_kind": sample.kind, "maximum": sample.maximum}
            if paired and row["metric"] in _PAIRED_METRICS:
                row["values"] = (sample.values * 1).tolist()
    return rows


def build_stress_rows(found: stress.Stress, target: str) -> list[Data]:
    """Where nothing breaks, `breaking_level` holds the ceiling and `breaks` is 0."""
    rows = []
    for cell in (cell for cell in found.cells if cell.target == target):
        limit = cell.breaking_level
        sweep = {"channel": cell.channel, "kind": cell.kind, "active_shield": cell.shield}
        facts = {
            "breaking_level": cell.ceiling if limit is None else limit,
            "breaks": limit is not None,
        }
        estimates = {name: Estimate(float(x), None, None) for name, x in facts.items()}
        rows += _build_rows(estimates, **sweep)
        for level, metrics in cell.levels:
            rows += _build_rows(metrics, **sweep, level=level, episodes=found.settings["episodes"])
    return rows


def add_zero_rates(rows: Sequence[Data]) -> list[Data]:
    """Give a rate of zero to each test that saw no signal where an equivalent test saw one.

    An environment may report `failed` only when it fails. Without these rows, a mean over seeds
    would include only the seeds that failed.
    """
    settings = {
        (row.get("test"), row["arm"]): json.dumps([row["task"], row["task_settings"]])
        for row in rows
        if "task_settings" in row
    }

    def get_scope(row: Data) -> tuple[object, object]:
        test, arm = row.get("test"), row.get("arm")
        return test, settings.get((test, arm), arm)

    def get_key(row: Data, metric: str) -> tuple[object, ...]:
        return (metric, *map(row.get, _TEST_KEYS))

    rates = [row for row in rows if row["metric"] in SAFETY_METRICS]
    measured = {(row["metric"], get_scope(row)) for row in rates}
    present = {get_key(row, row["metric"]) for row in rates}
    completed = list(rows)
    for row in (row for row in rows if row["metric"] == "return" and row.get("episodes")):
        for metric in SAFETY_METRICS:
            if (metric, get_scope(row)) in measured and get_key(row, metric) not in present:
                zero: Data = {"metric": metric, "metric_kind": "event"}
                zero |= {"values": [0] * row["episodes"]} if "values" in row else {}
                completed.append(row | zero | exact_rate(0, row["episodes"])._asdict())
    return completed


class Pairing(NamedTuple):
    """What a comparison with another arm of the same test needs."""

    values: dict[str, np.ndarray]  # by metric: each episode's mean over the seeds
    task_settings: Data | None  # None if they were not stored


Pairings = dict[tuple[str, str], Pairing]  # by test and arm


def collect_pairings(rows: Sequence[Data]) -> Pairings:
    grouped: dict[tuple[str, str], dict[str, list[Data]]] = defaultdict(lambda: defaultdict(list))
    for row in add_zero_rates(rows):
        if row["metric"] in _PAIRED_METRICS and not row.keys() & {"steps", "kind"}:
            grouped[row["test"], row["arm"]][row["metric"]].append(row)
    return {
        key: Pairing(
            {
                metric: np.mean([row["values"] for row in seeds], axis=0)
                for metric, seeds in by_metric.items()
                if all("values" in row for row in seeds)
            },
            by_metric["return"][0].get("task_settings"),
        )
        for key, by_metric in grouped.items()
    }
