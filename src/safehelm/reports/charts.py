"""The line charts of a page, each with a panel for each of some groups and a line for each arm."""

import io
import math
from collections.abc import Iterator
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from safehelm.reports.curves import COLOURS, as_text

MOST_LINES = len(COLOURS)
_BINS = 50
_BANDS = "A band spans the 95 % interval of the trained policies and the range of their seeds."


class Chart(NamedTuple):
    caption: str
    svg: bytes


def _drawn(
    panels: dict[str, pd.DataFrame], across: str, columns: int, rates: bool = False
) -> bytes:
    """Each table has `arm`, `x`, `mean`, `low` and `high`. An arm without `x` is a level line."""
    arms = list(dict.fromkeys(arm for rows in panels.values() for arm in rows.arm))
    columns = min(columns, len(panels))
    rows_of_panels, legend_rows = math.ceil(len(panels) / columns), math.ceil(len(arms) / 3)
    height = rows_of_panels * (1.9 if columns > 2 else 2.8) + 0.25 * legend_rows
    sheet = Figure(figsize=(9, height), layout="constrained")
    plots, handles = sheet.subplots(rows_of_panels, columns, squeeze=False).ravel(), {}
    for plot, (title, table) in zip(plots, panels.items(), strict=False):
        for arm, rows in table.sort_values("x").groupby("arm", sort=False):
            index, line = arms.index(arm), rows[["x", "mean", "low", "high"]].astype(float)
            style = {"color": COLOURS[index % MOST_LINES], "linewidth": 1.3}
            if line.x.isna().all():
                handles[arm] = plot.axhline(line["mean"].iloc[0], linestyle=":", **style)
                continue
            dashes = ("-", "--", "-.")[index // MOST_LINES % 3]
            (handles[arm],) = plot.plot(
                line.x, line["mean"], dashes, marker="." * (len(line) < 15), **style
            )
            plot.fill_between(
                line.x, line.low, line.high, color=style["color"], alpha=0.15, linewidth=0
            )
        plot.set_title(as_text(title), size=9, loc="left")
        plot.set_xlabel(across, size=8)
        plot.tick_params(labelsize=8)
        plot.xaxis.set_major_locator(ticker.MaxNLocator(4))
        if rates:
            plot.set_ylim(-0.03, 1.03)
        if across == "steps":
            plot.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        plot.spines[["top", "right"]].set_visible(False)
    for plot in plots[len(panels) :]:
        plot.set_visible(False)
    names = [as_text(arm if len(arm) <= 45 else f"…{arm[-44:]}") for arm in arms]
    sheet.legend(
        [handles[a] for a in arms],
        names,
        loc="outside upper left",
        ncols=3,
        frameon=False,
        fontsize=8,
    )
    with matplotlib.rc_context({"svg.hashsalt": "safehelm"}):
        sheet.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()


def _in_lots(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    arms = table.arm.unique()
    for some in np.array_split(np.array(arms), math.ceil(len(arms) / MOST_LINES)):
        yield table[table.arm.isin(some)]


def training(logs: pd.DataFrame, columns: list[str]) -> Iterator[Chart]:
    """Over the episodes flown while learning, so with exploration and any disturbances."""
    for task, own in logs.groupby("task", sort=False):
        ends = own.groupby("arm").steps.transform("max").to_numpy()
        own = own.assign(x=np.ceil(own.steps.to_numpy() / ends * _BINS) * ends / _BINS)
        for lot in _in_lots(own):
            by_seed, panels = lot.groupby(["arm", "x", "seed"], sort=False)[columns].mean(), {}
            for column in columns:
                spread = by_seed[column].dropna().groupby(["arm", "x"], sort=False)
                if len(band := spread.agg(mean="mean", low="min", high="max")):
                    panels[column] = band.reset_index()
            if panels:
                caption = f"{task}, in training episodes: the mean of the seeds, and their range."
                yield Chart(caption, _drawn(panels, "steps", 2))


def _add_bands(summary: pd.DataFrame) -> pd.DataFrame:
    return summary.assign(
        low=summary[["trained_low", "least"]].min(axis=1),
        high=summary[["trained_high", "most"]].max(axis=1),
    )


def checkpoints(summary: pd.DataFrame, metrics: dict[str, list[str]]) -> Iterator[Chart]:
    for (test, task), rows in summary[summary.kind.isna()].groupby(["test", "task"], sort=False):
        staged = rows[rows.steps.notna()]
        for lot in _in_lots(staged) if len(staged) else ():
            shown = pd.concat([lot, rows[rows.steps.isna()]])
            shown = _add_bands(shown).assign(x=shown.steps)
            panels = {name: shown[shown.metric == name] for name in metrics[task]}
            caption = f"{test}: {task} at checkpoints, on unseen episodes. {_BANDS}"
            yield Chart(caption, _drawn(panels, "steps", 2))


def robustness(summary: pd.DataFrame) -> Iterator[Chart]:
    swept = _add_bands(summary[summary.level.notna() & summary.steps.isna()])
    for (test, _), rows in swept.assign(x=swept.level).groupby(["test", "task"], sort=False):
        for metric in ("return", "failure_rate") if rows.arm.nunique() <= MOST_LINES else ():
            sweeps = rows[rows.metric == metric].groupby(["channel", "kind"], sort=False)
            panels = {f"{channel}: {kind}": own for (channel, kind), own in sweeps}
            if panels:
                svg = _drawn(panels, "level", 5, metric != "return")
                yield Chart(f"{test}: {metric}. {_BANDS}", svg)
