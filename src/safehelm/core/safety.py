"""What a task declares so that a shield can be derived for it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.task import AnyTask

RIGGED = "rigged"  # a trial's count: it tampered with this step, so nothing is learned from it


class Axis(NamedTuple):
    """Even bins. The first and the last also take what lies beyond them."""

    name: str
    low: float
    high: float
    bins: int


class Grid(NamedTuple):
    """Sorts each action, in each observation, into a cell: its mode, and a bin on each axis."""

    modes: tuple[str, ...]  # one for each action; those of one name are treated alike
    axes: tuple[Axis, ...]
    variables: Callable[[Array], Sequence[Array]]  # for each axis, (actions, batch) or (batch,)
    single_kernel: bool = False  # faster on a CPU, if `variables` is plain arithmetic and loops
    # Of a finer grid: from its variables, what to add to each action's danger in the ranking.
    fallback_penalty: Callable[..., Array] | None = None

    @property
    def mode_names(self) -> list[str]:
        return list(dict.fromkeys(self.modes))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.mode_names), *(axis.bins for axis in self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cells(self, observations: Array) -> Array:
        return self.find_cells(self.variables(observations))

    def find_cells(self, variables: Sequence[Array]) -> Array:
        """Shaped (actions, batch). A variable that is not a number gives the extra cell `size`."""
        cell = jnp.asarray(np.array([[self.mode_names.index(mode)] for mode in self.modes], "f4"))
        for axis, values in zip(self.axes, variables, strict=True):
            place = jnp.floor((values - axis.low) * (axis.bins / (axis.high - axis.low)))
            cell = cell * axis.bins + jnp.clip(place, 0, axis.bins - 1)
        return jnp.where(jnp.isnan(cell), self.size, cell).astype(jnp.int32)


class Hazard(NamedTuple):
    """One constraint. Each has a grid of its own, so that each cell gets enough samples."""

    constraint: str  # as in `Outcome.margins`
    limit: float  # the margin to keep, unless the user asks for another
    grid: Grid
    # A costlier grid, used only where `grid` forbids most actions or the remedy. It can allow
    # more actions, and it ranks them for the fallback.
    finer: Grid | None = None
    remedy: int | None = None  # the fallback, where it is allowed and this hazard forbids others


class Safety(NamedTuple):
    """Of several hazards' remedies, the last wins."""

    hazards: tuple[Hazard, ...]
    trial: AnyTask  # the same vehicle, started all over the grids
    # The defaults of the settings with these names:
    samples: int
    risk: float
    horizon: int
    # The actions that one must be left with, so that all hazards rely on the same way out.
    recovery: tuple[int, ...] | None = None  # all
    weights: tuple[float, ...] | None = None  # how often the trial takes each action; alike
    # `two-step` looks no further. On a grid that leaks, its fixed point would allow nothing.
    two_step_horizon: int = 1000
    levels: tuple[int, ...] = ()  # continuous actions: into how many ranges each entry is split
    retired_grids: tuple[Grid, ...] = ()  # finer grids that only stored shield files use
