"""A picture of a stress test: each kind's signal, and what it does on each channel."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from safehelm.core import canvas
from safehelm.core.figures import NOT_MEASURED
from safehelm.core.files import open_output
from safehelm.disturbances.signals import sketches
from safehelm.evaluation.stress import Cell, Stress

COLOURS = (canvas.BLUE, canvas.AMBER, canvas.GREEN, canvas.RED, "#7a4fb5", "#8a5a3c", canvas.GREY)
_PANEL_INCHES, _GAPS = (2.5, 1.7), (0.62, 0.62)


def as_text(name: str) -> str:
    """Keep Matplotlib from taking a name for a formula."""
    return name.replace("$", r"\$")


def _curve(plot: Any, cell: Cell, metric: str, colour: str) -> None:
    rows = sorted((level, *found[metric]) for level, found in cell.levels if metric in found)
    levels, mean, low, high = np.array(rows, float).reshape(-1, 4).T
    plot.plot(levels, mean, color=colour, marker=".", linewidth=1.3)
    plot.fill_between(levels, low, high, color=colour, alpha=0.18, linewidth=0)
    if cell.breaking_level is not None and cell.breaking_level <= max(levels, default=0):
        plot.axvline(cell.breaking_level, color=colour, linestyle=":", linewidth=1.2)


def figure(stress: Stress) -> Figure:
    targets, kinds, channels = (
        list(dict.fromkeys(getattr(cell, name) for cell in stress.cells))
        for name in ("target", "kind", "channel")
    )
    measured = {name for cell in stress.cells for level in cell.levels for name in level.metrics}
    rates = ["failure_rate"] * stress.task.can_fail + ["violation_rate"]
    second = [name for name in rates if name in measured][:1]
    metrics = list(dict.fromkeys([stress.settings["metric"], *second]))
    columns, legend_inches = 1 + len(channels) * len(metrics), 0.55 + 0.2 * len(targets)
    size = np.array([columns, len(kinds)]) * _PANEL_INCHES + (0.2, legend_inches)
    sheet = Figure(figsize=tuple(size))

    def panel(row: int, column: int, title: str, label: str) -> Any:
        corner = np.array([column, len(kinds) - 1 - row]) * _PANEL_INCHES + (_GAPS[0], 0.42)
        plot = sheet.add_axes((*corner / size, *np.subtract(_PANEL_INCHES, _GAPS) / size))
        plot.text(0, 1.05, title, transform=plot.transAxes, size=9)
        plot.text(
            0.5, -0.33, label, transform=plot.transAxes, size=8, ha="center", color=canvas.GREY
        )
        for axis in (plot.xaxis, plot.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(3, steps=[1, 2, 5]))
        plot.tick_params(labelsize=8, length=2)
        plot.spines[["top", "right"]].set_visible(False)
        return plot

    firsts = [next(cell.signal for cell in stress.cells if cell.kind == kind) for kind in kinds]
    for row, (kind, signal) in enumerate(zip(kinds, sketches(stress.task, firsts), strict=True)):
        cells = [cell for cell in stress.cells if cell.kind == kind]
        title = "a sine, 5 steps late" if kind == "delay" else f"{kind} at level 1"
        panel(row, 0, title, "step").plot(signal, color=canvas.INK, linewidth=0.9)
        for place, (channel, metric) in enumerate((c, m) for c in channels for m in metrics):
            if shown := [cell for cell in cells if cell.channel == channel]:
                plot = panel(row, 1 + place, f"{channel}: {metric}", f"{kind} level")
                for cell in shown:
                    _curve(plot, cell, metric, COLOURS[targets.index(cell.target) % len(COLOURS)])
                if metric not in measured:
                    plot.text(0.5, 0.5, NOT_MEASURED, transform=plot.transAxes, ha="center")
                if metric.endswith("_rate"):
                    plot.set(ylim=(-0.03, 1.03), yticks=(0, 0.5, 1))
    lines = [Line2D([], [], color=COLOURS[i % len(COLOURS)]) for i in range(len(targets))]
    title = f"Bands are 95 % intervals. Dotted: where {stress.criterion}."
    style: dict[str, Any] = {
        "frameon": False,
        "alignment": "left",
        "title_fontsize": 9,
        "fontsize": 9,
    }
    sheet.legend(lines, map(as_text, targets), loc="upper left", title=title, **style)
    return sheet


def save(stress: Stress, path: Path) -> None:
    with open_output(path, "stress", "wb") as file:
        figure(stress).savefig(file, format="png", dpi=90, pil_kwargs={"compress_level": 3})
