"""Picking and shuffling indices without a sort, which is slow on a CPU."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from safehelm.core import fusion, noise

_FEISTEL_ROUNDS = 8


def count_up_to(ascending: Any, size: int, values: Array) -> Array:
    """How many of the entries are at most each value, by bisection."""
    found = jnp.zeros(values.shape, jnp.int32)
    for bit in reversed(range(size.bit_length())):
        trial = found + (1 << bit)
        found = jnp.where(
            (trial <= size) & (ascending[jnp.minimum(trial, size) - 1] <= values), trial, found
        )
    return found


def first_true(flags: Array, count: int) -> Array:
    """Where the first `count` true flags are, padded with `len(flags)`."""
    size = len(flags)
    if not fusion.wanted():
        return jnp.nonzero(flags, size=count, fill_value=size)[0]

    def note(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        places, found = carry  # those past `count` all land in a spare entry
        places = lax.dynamic_update_index_in_dim(
            places, index, found, 0, allow_negative_indices=False
        )
        return places, found + flags[index]

    def search() -> Array:
        start = (jnp.zeros(count + 1, jnp.int32), jnp.int32(0))
        places, found = lax.fori_loop(0, size, note, start)
        return jnp.where(jnp.arange(count) < found, places[:count], size)

    return fusion.as_one_kernel(search)


def shuffled(key: Array, size: int, count: int) -> Array:
    """The first `count` entries of a random permutation of `range(size)`, at a cost of `count`."""
    rows = math.isqrt(size - 1) + 1
    columns = -(-size // rows)
    salts = noise.bits(key, _FEISTEL_ROUNDS)

    def feistel(index: Array) -> Array:
        """A keyed bijection of the rows × columns grid."""

        def shift(part: Array, other: Array, salt: Array, modulus: int) -> Array:
            mixed = (other + salt) * jnp.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B)
            part += ((mixed >> 16) * modulus) >> 16
            return jnp.where(part >= modulus, part - modulus, part)

        def double_round(number: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
            row = shift(*cell, salts[2 * number], rows)
            return row, shift(cell[1], row, salts[2 * number + 1], columns)

        row, column = lax.fori_loop(0, _FEISTEL_ROUNDS // 2, double_round, divmod(index, columns))
        return row * columns + column

    # The grid is a little larger than `size`: whatever lands outside moves on until it is inside.
    def walk(state: tuple[Array, Array]) -> tuple[Array, Array]:
        index = jnp.where(state[1], feistel(state[0]), state[0])
        return index, index >= size

    start = (jnp.arange(count, dtype=jnp.uint32), jnp.ones(count, bool))
    return lax.while_loop(lambda state: state[1].any(), walk, start)[0].astype(jnp.int32)
