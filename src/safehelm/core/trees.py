"""Operations on pytrees whose arrays share a leading batch axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core import fusion


def blank[T](shapes: T, *batch: int) -> T:
    return jax.tree.map(lambda leaf: jnp.zeros((*batch, *leaf.shape), leaf.dtype), shapes)


def as_float32[T](tree: T) -> T:
    """Plain numbers as a task's parameters."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), tree)


def take[T](tree: T, rows: Array | int) -> T:
    """Rows past the end read the last one."""
    return jax.tree.map(
        lambda leaf: leaf.at[rows].get(mode="clip", wrap_negative_indices=False), tree
    )


def put[T](tree: T, rows: Array, values: T) -> T:
    """Rows past the end are dropped."""
    return jax.tree.map(
        lambda leaf, new: leaf.at[rows].set(new, mode="drop", wrap_negative_indices=False),
        tree,
        values,
    )


def put_in_turn[T](tree: T, rows: Array, values: T) -> T:
    """`put`, on a CPU as one loop over `rows`, since a scatter cannot be part of a kernel."""
    if not fusion.wanted():
        return put(tree, rows, values)

    def put_one(turn: Array, tree: T) -> T:
        row = _entry(rows, turn)

        def written(leaf: Array, new: Array) -> Array:
            new = jnp.where(row < len(leaf), _entry(new, turn), _entry(leaf, row))
            return lax.dynamic_update_index_in_dim(leaf, new, row, 0, allow_negative_indices=False)

        return jax.tree.map(written, tree, values)

    return fusion.as_one_kernel(lambda: lax.fori_loop(0, len(rows), put_one, tree))


def compute_selected_rows[T](
    function: Callable[..., T], selected: Array, defaults: T, *inputs: Any
) -> T:
    """Return `function(*inputs)` in the `selected` rows, and `defaults` in the others.

    It is for a costly function that few rows need. A CPU computes only those rows, one at a time.
    A GPU computes the whole batch, to avoid launching kernels for each row.
    """
    if jax.default_backend() != "cpu":
        return select(selected, function(*inputs), defaults)

    def compute_next_row(carry: tuple[T, Array]) -> tuple[T, Array]:
        row = jnp.argmax(carry[1])[None]
        return put(carry, row, (function(*take(inputs, row)), row < 0))

    return lax.while_loop(lambda carry: carry[1].any(), compute_next_row, (defaults, selected))[0]


def _entry(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def select[T](condition: Array, yes: T, no: T) -> T:
    """Choose row by row."""

    def choose(a: Array, b: Array) -> Array:
        spread = condition.reshape(condition.shape + (1,) * (jnp.ndim(a) - condition.ndim))
        return a if a is b else jnp.where(spread, a, b)

    return jax.tree.map(choose, yes, no)


@dataclass(frozen=True)
class _Row:
    batch: Array
    row: Array

    def __getitem__(self, index: Any) -> Array:
        """Indices are clipped, and folded into one: XLA would interleave several, slowly."""
        place, batch, rest = self.row, self.batch, index if isinstance(index, tuple) else (index,)
        while rest and not isinstance(rest[0], slice):
            size = batch.shape[1]
            place = place * size + jnp.clip(rest[0], 0, size - 1).astype(jnp.int32)
            batch, rest = batch.reshape(-1, *batch.shape[2:]), rest[1:]
        return take(batch, place)[(slice(None),) * jnp.ndim(place) + rest]


def lane_view(tree: Any, row: Array) -> Any:
    """One row of each array, to be indexed further. Unlike `take`, this copies nothing."""
    return jax.tree.map(lambda leaf: _Row(leaf, jnp.minimum(row, len(leaf) - 1)), tree)
