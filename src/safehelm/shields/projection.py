"""The nearest action, from -1 to 1, for which every `offset + slope · action` is at least zero.

Actions are (entries, batch), offsets (constraints, batch) and slopes (constraints, entries, batch).
"""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import folds

_TOLERANCE = 1e-5  # of a distance between actions
_TINY = 1e-12


def _values(action: Array, offsets: Array, slopes: Array) -> Array:
    return offsets + (slopes * action[..., None, :, :]).sum(axis=-2)


def _shortfall(action: Array, offsets: Array, slopes: Array) -> Array:
    rounding = _TOLERANCE * abs(slopes).sum(axis=1)
    return jnp.maximum(-_values(action, offsets, slopes) - rounding, 0).sum(axis=-2)


def _onto_planes(action: Array, offsets: Array, slopes: Array) -> Array:
    """For each set of planes (the first axis), the nearest point that lies on all of them."""
    point, taken = jnp.broadcast_to(action, (len(offsets), *action.shape)), []  # type: ignore[var-annotated]
    for offset, slope in zip(offsets.swapaxes(0, 1), slopes.swapaxes(0, 1), strict=True):
        free = slope
        for unit in taken:
            free -= unit * (free * unit).sum(axis=1, keepdims=True)
        size = jnp.sqrt((free * free).sum(axis=1, keepdims=True)) + _TINY
        taken.append(free / size)
        point -= taken[-1] * (offset[:, None] + (slope * point).sum(axis=1, keepdims=True)) / size
    return point


def onto_all(action: Array, offsets: Array, slopes: Array) -> tuple[Array, Array]:
    """Exact: it tries every set of constraints and bounds that could be active together.

    If no action meets them all, it is flagged, and has the least summed shortfall.
    """
    entries, batch = action.shape
    walls = jnp.concatenate([jnp.eye(entries), -jnp.eye(entries)])[..., None] * jnp.ones(batch)
    heights, normals = (
        jnp.concatenate([offsets, jnp.ones((2 * entries, batch))]),
        jnp.concatenate([slopes, walls]),
    )
    tried = [action[None]]
    for count in range(1, entries + 1):
        sets = np.array(list(itertools.combinations(range(len(heights)), count)))
        tried.append(_onto_planes(action, heights[sets], normals[sets]))
    points = jnp.nan_to_num(jnp.concatenate(tried)).clip(-1, 1)
    shortfall = _shortfall(points, offsets, slopes)
    least = shortfall.min(axis=0)
    distance = jnp.where(shortfall <= least, ((points - action) ** 2).sum(axis=1), jnp.inf)
    best = folds.argmax(-distance.T)
    return jnp.take_along_axis(points, best[None, None], axis=0)[0], ~(least <= 0)


def onto_largest(action: Array, offsets: Array, slopes: Array) -> tuple[Array, Array]:
    """As Dalal et al. (2018) do: only the constraint with the largest multiplier is met."""
    multipliers = jnp.maximum(-_values(action, offsets, slopes), 0) / (
        (slopes**2).sum(axis=1) + 1e-8
    )
    largest = folds.argmax(multipliers.T) == jnp.arange(len(offsets))[:, None]
    point = (action + ((multipliers * largest)[:, None] * slopes).sum(axis=0)).clip(-1, 1)
    return point, ~(_shortfall(point, offsets, slopes) <= 0)
