"""What the results show, in a few sentences. A difference is claimed only beyond its interval."""

from typing import Any, NamedTuple

import pandas as pd

from safehelm.core.figures import written
from safehelm.core.plain_data import dotted
from safehelm.evaluation import statistics
from safehelm.evaluation.breaking import PRECISION
from safehelm.evaluation.statistics import Estimate
from safehelm.studies.rows import Pairing, Pairings
from safehelm.studies.summary import final_scores

_MAX_NAMES = 3


def format_estimate(row: Any) -> str:
    """For a row of a summary."""
    return written(row.metric, (row.mean, row.low, row.high))


def format_trained_estimate(row: Any) -> str:
    return written(row.metric, (row.mean, row.trained_low, row.trained_high))


def _join_names(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMES
    return "; ".join(names[:_MAX_NAMES]) + f" and {rest} more" * (rest > 0)


class _Arm(NamedTuple):
    name: str
    returns: Any  # rows of the summary
    failures: Any  # None if they were not measured
    pairing: Pairing

    def get_row(self, metric: str) -> Any:
        return self.returns if metric == "return" else self.failures


def _estimate_difference(first: _Arm, second: _Arm, metric: str) -> Estimate:
    """Between the trained policies, and widened by the variation of their seeds."""
    rows = first.get_row(metric), second.get_row(metric)
    values = first.pairing.values.get(metric), second.pairing.values.get(metric)
    if values[0] is not None and values[1] is not None and len(values[0]) == len(values[1]):
        kind: Any = "score" if metric == "return" else "share"
        difference = statistics.estimate_paired_difference(values[0], values[1], kind)
    else:
        trained = (Estimate(row.mean, row.trained_low, row.trained_high) for row in rows)
        difference = statistics.subtract_estimates(*trained)
    return statistics.add_seed_variation(difference, [(row.std, row.seeds) for row in rows])


def _exceeds(first: _Arm, second: _Arm, metric: str) -> bool:
    low = _estimate_difference(first, second, metric).low
    return low is not None and low > 0


def _exceeds_in_all_trainings(first: _Arm, second: _Arm, metric: str) -> bool:
    """Whether that also holds once the seeds that were not drawn are allowed for."""
    larger, smaller = first.get_row(metric), second.get_row(metric)
    return larger.seeds == smaller.seeds == 1 or larger.low > smaller.high


def _list_differences(first: _Arm, second: _Arm) -> list[str]:
    """How the conditions of their tests differed, as far as they were stored."""
    shields = first.returns.active_shield, second.returns.active_shield
    found = []
    if not any(map(pd.isna, shields)) and shields[0] != shields[1]:
        found.append(f"shields ({shields[0]} against {shields[1]})")
    if first.pairing.task_settings is not None and second.pairing.task_settings is not None:
        own, other = dotted(first.pairing.task_settings), dotted(second.pairing.task_settings)
        found += [f"task.{key}" for key in own | other if own.get(key) != other.get(key)]
    return found


def _describe_conditions(first: _Arm, second: _Arm) -> str:
    differences = _list_differences(first, second)
    return f" Their tests differ in {_join_names(differences)}." if differences else ""


def _describe_lead(best: _Arm, other: _Arm) -> str:
    """`best` has the higher return, beyond the interval of the difference."""
    lead = written("return", _estimate_difference(best, other, "return"))
    text = f"{other.name}, at {format_estimate(other.returns)}; the difference is {lead}."
    if not _exceeds_in_all_trainings(best, other, "return"):
        text += " That holds for the policies that were trained; another seed could still fail."
    if other.failures and other.failures.mean > 0:
        text += f" {other.name} fails in {format_estimate(other.failures)} of its episodes."
    return text + _describe_conditions(best, other)


def _compare_returns(best: _Arm, others: list[_Arm]) -> str:
    if tied := [other for other in others if not _exceeds(best, other, "return")]:
        text = f" The intervals cannot tell it from {_join_names([x.name for x in tied])}."
        text += _describe_conditions(best, tied[0])
    else:
        text = f" It is clearly ahead of the next, {_describe_lead(best, others[0])}"
    peer = next((other for other in others if not _list_differences(best, other)), None)
    named = [arm.name for arm in tied or others[:1]]
    if peer and peer.name not in named:
        text += f" Under the same conditions, it is clearly ahead of {_describe_lead(best, peer)}"
    return text


def _compare_failures(best: _Arm, others: list[_Arm]) -> str:
    own = best.failures
    if own is None:
        return f" Failures of {best.name} were not measured."
    text = f" {best.name} fails in {format_estimate(own)} of its episodes"
    text += f", and in {own.most:.1%} with its worst seed." if own.most > own.mean else "."
    safer = [x for x in others if x.failures and _exceeds(best, x, "failure_rate")]
    certain = [x for x in safer if _exceeds_in_all_trainings(best, x, "failure_rate")]
    if not safer:
        return text
    safest = min(certain or safer, key=lambda arm: arm.failures.mean)
    if certain:
        text += f" {safest.name} is clearly safer, at {format_estimate(safest.failures)}."
    else:
        text += (
            f" {safest.name} failed less often, at {format_estimate(safest.failures)}, but the "
            "seeds are too few to show that for another training."
        )
    return text + _describe_conditions(best, safest)


def _judge_scores(rows: pd.DataFrame, pairings: Pairings) -> str:
    returns = rows[rows.metric == "return"].sort_values("mean", ascending=False, kind="stable")
    failures = {row.arm: row for row in rows[rows.metric == "failure_rate"].itertuples()}
    best, *others = (
        _Arm(x.arm, x, failures.get(x.arm), pairings.get((x.test, x.arm), Pairing({}, None)))
        for x in returns.itertuples()
    )
    if not others:
        return f"{best.name} returns {format_estimate(best.returns)}." + _compare_failures(best, [])
    text = f"{best.name} has the highest return, {format_estimate(best.returns)}."
    return text + _compare_returns(best, others) + _compare_failures(best, others)


def _judge_stress(rows: pd.DataFrame) -> str:
    def pivot(metric: str, values: str) -> pd.DataFrame:
        """A column for each arm, in the sweeps that all arms have finished."""
        own = rows[rows.metric == metric]
        return own.pivot_table(values, ["channel", "kind"], "arm", sort=False).dropna()

    least, most = pivot("breaking_level", "least"), pivot("breaking_level", "most")
    breaks, always_breaks = pivot("breaks", "most") > 0, pivot("breaks", "least") > 0
    if len(least.columns) == 1:
        return f"{least.columns[0]} breaks in {breaks.sum().sum()} of {len(least)} sweeps."
    # A level that never broke is only a lower bound, so no other arm is known to exceed it.
    most = most.where(always_breaks, float("inf"))
    wins = pd.Series(
        {
            arm: (least[arm] * (1 - PRECISION) > most.drop(columns=arm).max(axis=1)).sum()
            for arm in least
        }
    )
    if not wins.any():
        return f"No arm alone bears the most in any of the {len(least)} sweeps."
    return (
        f"{wins.idxmax()} bears most in {wins.max()} of {len(least)} sweeps, with each of its "
        "seeds above every seed of the others. Breaking levels are not tested for significance."
    )


def verdicts(summary: pd.DataFrame, pairings: Pairings | None = None) -> list[tuple[str, str]]:
    """A heading and a finding, for each test of each task."""
    stressed = summary[summary.kind.notna() & summary.steps.isna()]
    judges: list[tuple[pd.DataFrame, Any]] = [
        (final_scores(summary), lambda rows: _judge_scores(rows, pairings or {})),
        (stressed, _judge_stress),
    ]
    return [
        (f"{test}, {task}" if summary.task.nunique() > 1 else test, judge(rows))
        for table, judge in judges
        for (test, task), rows in table.groupby(["test", "task"], sort=False)
    ]
