"""A batch of pytrees as one array of words, since a call costs microseconds for each array."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@jax.tree_util.register_static
@dataclass(eq=False)
class Layout:
    """Shapes that a compiled program returns beside its arrays, at no cost."""

    shapes: Any


def word_count(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))


def row_shapes(batch: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), batch)


def words_of(tree: Any) -> np.ndarray:
    """`packed`, for one pytree and on the host."""
    leaves = map(np.ravel, jax.tree.leaves(tree))
    return np.concatenate([x.astype("u4") if x.itemsize < 4 else x.view("u4") for x in leaves])


def packed(tree: Any, lanes: int) -> Array:
    """Shaped (words, lanes)."""

    def words(leaf: Array) -> Array:
        rows = leaf.reshape(lanes, -1).T
        plain = leaf.dtype.itemsize < 4
        return rows.astype(jnp.uint32) if plain else lax.bitcast_convert_type(rows, jnp.uint32)

    return jnp.concatenate([words(leaf) for leaf in jax.tree.leaves(tree)])


def unpacked(words: Any, shapes: Any) -> Any:
    leaves, start = [], 0
    for shape in jax.tree.leaves(shapes):
        end = start + math.prod(shape.shape)
        rows = words[start:end].T.reshape(-1, *shape.shape)
        leaves.append(
            rows.astype(shape.dtype) if shape.dtype.itemsize < 4 else rows.view(shape.dtype)
        )
        start = end
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
