"""From finished steps to per-episode metrics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import jax
import numpy as np

from safehelm.core.acting import check_faults
from safehelm.core.errors import SafehelmError
from safehelm.core.lanes import Transition
from safehelm.core.task import AnyTask, Metric, SafetySignals

Totals = dict[str, np.ndarray]
SAFETY_METRICS = {"failure_rate": SafetySignals.FAILURE, "violation_rate": SafetySignals.VIOLATION}


def counted(batches: Iterable[Transition], report: Callable[[int], None]) -> Iterator[Transition]:
    """Hand the batches on, telling how many episodes end in each."""
    for batch in batches:
        if ended := int(np.asarray(batch.completed).sum()):
            report(ended)
        yield batch


def completed_totals(batches: Iterable[Transition]) -> Totals:
    """The totals of the episodes that ended in these batches, in order of episode."""
    parts = []
    for batch in batches:
        completed, columns = jax.device_get(
            (batch.completed, batch.totals | {"episode": batch.episode})
        )
        check_faults(columns)  # in every batch, since a NaN action can make an episode endless
        rows = np.flatnonzero(completed)
        parts.append({name: column.ravel()[rows] for name, column in columns.items()})
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(joined.pop("episode"))
    totals = {name: column[order].astype(np.float64) for name, column in joined.items()}
    check_finite(totals)
    return totals


def check_finite(totals: Mapping[str, np.ndarray]) -> None:
    names = [name for name, column in totals.items() if not np.isfinite(column).all()]
    if names == ["violations"]:
        raise SafehelmError("a constraint's margin is NaN, so violations cannot be counted")
    if names:
        raise SafehelmError(f"the simulation turned non-finite, in an episode's {names[0]}")


def drop_unmeasured[T](metrics: Mapping[str, T], signals: SafetySignals) -> dict[str, T]:
    """Without the rates whose signal is not among `signals`."""
    unmeasured = {name for name, signal in SAFETY_METRICS.items() if signal not in signals}
    return {name: metric for name, metric in metrics.items() if name not in unmeasured}


def episode_metrics(task: AnyTask, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
    steps, bound = totals["steps"], totals.get("upper_bound", np.full(1, -1))
    planned = {"upper_bound": Metric(bound, "score")} if (bound >= 0).all() else {}
    own = task.metrics(totals)
    for name, metric in own.items():
        if np.isinf(metric.values).any():
            raise SafehelmError(f"the task's metric {name!r} is infinite in an episode")
    return {
        "return": Metric(totals["return"], "score"),
        "failure_rate": Metric(totals["failures"] > 0, "event"),
        "violation_rate": Metric(totals["violations"] > 0, "event"),
        "intervention_rate": Metric(totals["interventions"] / steps, "share"),
        "interventions": Metric.from_step_count(totals, "interventions"),
        "restricted_rate": Metric(totals["restricted"] / steps, "share"),
        "no_safe_action_steps": Metric.from_step_count(totals, "cornered"),
        "shield_penalty": Metric(totals["shield_penalty"]),
        "steps": Metric(steps),
        **own,
        **planned,
    }


def metric_names(task: AnyTask) -> list[str]:
    return list(episode_metrics(task, defaultdict(lambda: np.ones(1))))
