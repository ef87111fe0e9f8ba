"""Random numbers for the hot paths, from a hash of a key and a counter.

`jax.random` runs its cipher as a loop on a CPU, at tens of nanoseconds a number. These are plain
elementwise arithmetic. Keys are JAX's raw ones, two uint32, so both kinds of function take them.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

MAX_STEERED = 16  # of one call's numbers; the rest, such as thousands of priorities, stay random


@dataclass
class Steering:
    shares: Array | None  # None only counts
    used: int = 0
    nested: int = 0  # draws inside another transformation, which are counted but stay random
    trace_state: Any = field(default_factory=get_opaque_trace_state)


_steering: ContextVar[Steering | None] = ContextVar("steering", default=None)


@contextlib.contextmanager
def steered(shares: Array | None) -> Iterator[Steering]:
    """While a function is traced in here, `uniform` hands out these shares, in order.

    That lets a search choose any task's start, within the task's own ranges. A draw inside a loop
    or a `jax.jit` is not replaced: its share would repeat in each iteration, or stay in a cache.
    """
    token = _steering.set(steering := Steering(shares))
    try:
        yield steering
    finally:
        _steering.reset(token)


def _scramble(x: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which each input bit affects each output bit."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _hash(first: Array, second: Array, counter: Array) -> Array:
    return _scramble(_scramble(first + counter * jnp.uint32(0x9E3779B9)) ^ second)


def bits(key: Array, count: int) -> Array:
    return _hash(key[0], key[1], jnp.arange(count, dtype=jnp.uint32))


def subkey(key: Array, number: ArrayLike) -> Array:
    """A key for an independent stream."""
    return _hash(~key[::-1], key, jnp.asarray(number).astype(jnp.uint32))


def subkeys(key: Array, count: int) -> Array:
    return jax.vmap(subkey, (None, 0))(key, jnp.arange(count))


def folded(key: Array, number: ArrayLike) -> Array:
    """`jax.random.fold_in`, bit for bit: Threefry-2x32 without its loop."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ jnp.uint32(0x1BD11BDA))
    first, second = keys[0], keys[1] + jnp.asarray(number).astype(jnp.uint32)
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            first += second
            second = ((second << turn) | (second >> (32 - turn))) ^ first
        first, second = first + keys[group % 3], second + keys[(group + 1) % 3] + group
    return jnp.stack([first, second])


def uniform_at(key: Array, places: ArrayLike) -> Array:
    """These entries of `uniform`, never steered."""
    drawn = _hash(key[0], key[1], jnp.asarray(places, jnp.uint32))
    return ((drawn >> 9).astype(jnp.int32) + 0.5) * 2.0**-23


def uniform(key: Array, count: int) -> Array:
    """Strictly between 0 and 1."""
    drawn = uniform_at(key, jnp.arange(count, dtype=jnp.uint32))
    if (steering := _steering.get()) and steering.trace_state != get_opaque_trace_state():
        steering.nested += min(count, MAX_STEERED)
    elif steering:
        first, steering.used = steering.used, steering.used + min(count, MAX_STEERED)
        if steering.shares is not None:
            return drawn.at[:MAX_STEERED].set(steering.shares[first : steering.used])
    return drawn


def gumbel(key: Array, count: int) -> Array:
    return -jnp.log(-jnp.log(uniform(key, count)))


def between(key: Array, low: Any, high: Any) -> Array:
    """One uniform number for each entry of the vectors `low` and `high`."""
    low, high = jnp.asarray(low), jnp.asarray(high)
    return low + (high - low) * uniform(key, len(low))


def as_normal(share: Array) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * share - 1)


def normal(key: Array, count: int) -> Array:
    return as_normal(uniform(key, count))
