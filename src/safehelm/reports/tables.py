"""The tables and heat maps of a page, as text for the template to escape."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from safehelm.core.figures import NOT_MEASURED
from safehelm.evaluation.metrics import SAFETY_METRICS
from safehelm.reports.charts import MOST_LINES
from safehelm.reports.verdict import format_estimate, format_trained_estimate
from safehelm.studies.summary import final_scores

_FEW_SWEEPS = 3


class Entry(NamedTuple):
    text: str
    heat: float = 0.0  # from 0 to 1
    note: str = ""  # on a line of its own


class Table(NamedTuple):
    caption: str
    headings: list[str]
    rows: dict[str, list[Entry]]


def _get_shields(rows: pd.DataFrame) -> dict[str, str]:
    return dict(zip(rows.arm, rows.active_shield.fillna("not recorded"), strict=True))


def _build_entry(row: Any) -> Entry:
    if row is None:
        return Entry(NOT_MEASURED)
    _, bracket, interval = format_trained_estimate(row).partition("[")
    note = f"trained: [{interval}" if bracket and row.seeds > 1 else ""
    return Entry(format_estimate(row), note=note)


def scores(summary: pd.DataFrame, metrics: dict[str, list[str]]) -> Iterator[Table]:
    """`metrics` names the columns, by task. A safety rate is shown even if no arm has it."""
    for (test, task), rows in final_scores(summary).groupby(["test", "task"], sort=False):
        shown, shields, found = {*rows.metric, *SAFETY_METRICS}, _get_shields(rows), {}
        names = [name for name in metrics[task] if name in shown]
        for arm, own in rows.groupby("arm", sort=False):
            by_metric = {row.metric: row for row in own.itertuples()}
            labels = [Entry(shields[arm]), Entry(str(own.seeds.max()))]
            found[arm] = [*labels, *(_build_entry(by_metric.get(name)) for name in names)]
        count = rows.episodes.max()
        how = f"{count:,} episodes a seed" if count else "scored exactly"
        headings = ["shield", "seeds", *(name.replace("_", " ") for name in names)]
        yield Table(f"{test}: {task}, {how}", headings, found)


def _short(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _heat_map(caption: str, rows: pd.DataFrame, down: str, across: str, texts: Any) -> Table:
    keys = list(zip(rows[down], rows[across], strict=True))
    entries = dict(zip(keys, map(Entry, texts, rows.heat.fillna(0), strict=True), strict=True))
    columns = list(dict.fromkeys(rows[across]))
    table = {
        str(a): [entries.get((a, b), Entry("-")) for b in columns]
        for a in dict.fromkeys(rows[down])
    }
    return Table(caption, [x if isinstance(x, str) else f"{x:g}" for x in columns], table)


def heat_maps(summary: pd.DataFrame) -> Iterator[Table]:
    stressed = summary[summary.kind.notna() & summary.steps.isna()]
    for (test, task), rows in stressed.groupby(["test", "task"], sort=False):
        rows = rows.assign(sweep=rows.kind + " on " + rows.channel)
        labels = {arm: f"{arm} (shield: {shield})" for arm, shield in _get_shields(rows).items()}
        rows = rows.assign(arm=rows.arm.map(labels))
        limits, always = rows[rows.metric == "breaking_level"], rows[rows.metric == "breaks"].least
        levels = limits["mean"]
        limits = limits.assign(heat=levels / levels.groupby(limits.sweep).transform("max"))
        texts = (
            f"{'' if broke else '≥ '}{_short(row.mean)}"
            + f" [{_short(row.least)}, {_short(row.most)}]" * (row.most > row.least)
            for row, broke in zip(limits.itertuples(), always, strict=True)
        )
        many = limits.arm.nunique() > MOST_LINES
        caption = (
            f"{test}: the level at which {task} breaks, and the range of the seeds. ≥ marks a seed "
            "that never did."
        )
        yield _heat_map(caption, limits, *(("arm", "sweep") if many else ("sweep", "arm")), texts)
        if many or limits.sweep.nunique() <= _FEW_SWEEPS:
            for sweep, own in rows[rows.metric == "return"].groupby("sweep", sort=False):
                means = own["mean"]
                own = own.assign(heat=(means - means.min()) / np.ptp(means).clip(1e-9))
                caption = f"{test}: return, by level of {sweep}."
                yield _heat_map(caption, own, "arm", "level", map(_short, means))
