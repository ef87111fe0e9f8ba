"""A picture of what a derived shield allows."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from safehelm.core import canvas
from safehelm.core.files import replacing
from safehelm.shields.made import ShieldFile

_COLOURS = LinearSegmentedColormap.from_list("safe", [canvas.AMBER, canvas.BLUE]).with_extremes(
    bad=canvas.PALE
)


def _draw(plot: Any, axes: list[Any], allowed: np.ndarray, visited: np.ndarray) -> None:
    """Over the first two axes. With more, the share of the visited cells behind each place."""
    allowed, visited = (
        cells.reshape(*cells.shape[:2], -1) if len(axes) > 1 else cells[:, None, None]
        for cells in (allowed, visited)
    )
    share = np.ma.divide(allowed.sum(axis=2), visited.sum(axis=2))
    (x_name, *x_range, _), (y_name, *y_range, _) = [*axes, ["", 0, 1, 1]][:2]
    shown = {"origin": "lower", "aspect": "auto", "interpolation": "nearest", "vmin": 0, "vmax": 1}
    plot.imshow(share.T, _COLOURS, extent=(*x_range, *y_range), **shown)
    plot.set(xlabel=x_name, ylabel=y_name)
    plot.get_yaxis().set_visible(len(axes) > 1)


def save(file: ShieldFile, path: Path) -> None:
    arrays, facts = file.made
    panels = []  # a title, a grid's layout, and the prefix of its arrays
    for name, hazard in facts["hazards"].items():
        panels.append((f"{name}: keep a margin of {hazard['limit']:g}", hazard["grid"], f"{name}/"))
        if f"{name}/finer_risk" in arrays:
            title = f"{name}: also allowed, by the finer grid"
            panels.append((title, hazard["ranked_on"], f"{name}/finer_"))
    heights = [2.6 if len(grid["axes"]) > 1 else 1.3 for _, grid, _ in panels]
    figure = Figure(figsize=(11, sum(heights) + 0.9), layout="constrained")
    rows = figure.subfigures(len(panels), 1, squeeze=False, height_ratios=heights)[:, 0]
    for row, (title, grid, prefix) in zip(rows, panels, strict=True):
        modes, axes = grid["modes"], grid["axes"]
        shape = (len(modes), *(bins for *_, bins in axes))
        risk, visits = (
            arrays[f"{prefix}{key}"][: math.prod(shape)].reshape(shape)
            for key in ("risk", "visits")
        )
        row.suptitle(title, x=0.01, ha="left", weight="bold")
        for index, plot in enumerate(row.subplots(1, len(modes), squeeze=False)[0]):
            _draw(plot, axes, risk[index] < facts["risk"], visits[index] > 0)
            plot.set_title(modes[index], size="medium")
    figure.suptitle(
        f"{file.recipe.task}: the {file.recipe.shield['kind']} shield at risk {facts['risk']:g}"
    )
    key = {
        "allowed": canvas.BLUE,
        "forbidden": canvas.AMBER,
        "never visited, so forbidden": canvas.PALE,
    }
    patches = [Patch(color=colour, label=label) for label, colour in key.items()]
    mixed = any(len(grid["axes"]) > 2 for _, grid, _ in panels)
    note = "In between: it depends on a further variable" if mixed else None
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False, title=note)
    with replacing(path, "wb") as picture:
        figure.savefig(picture, format="png", dpi=90)
