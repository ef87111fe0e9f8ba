"""Calling users' plain Python from compiled programs."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from safehelm.core import user_code
from safehelm.core.errors import SafehelmError, blaming, host_faults

_PROBES = 32


def on_host(name: str, function: Callable[..., Any], shapes: Any, *arrays: Any) -> Any:
    def called(*arrays: Any) -> Any:
        try:
            with user_code.running(name), blaming(name):
                return function(*map(np.array, arrays))
        except SafehelmError as error:
            host_faults.append(error)
            raise

    logging.getLogger("jax._src.callback").setLevel(logging.CRITICAL)  # we report the fault
    return io_callback(called, shapes, *arrays)


def probes(size: int) -> np.ndarray:
    """Made-up observations, of many sizes."""
    draws = np.random.default_rng(0).standard_normal((_PROBES, size))
    return (draws * np.geomspace(0.01, 1, _PROBES)[:, None]).astype(np.float32)


def row_by_row(function: Callable[..., Any], blank: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    """Idle lanes can hold anything, so rows that are not finite are passed over."""
    results = np.repeat(blank[None], len(arrays[0]), axis=0)
    for row in np.flatnonzero(np.isfinite(arrays[0]).all(axis=1)):
        results[row] = function(*(array[row] for array in arrays))
    return results


def repeats_itself(function: Callable[..., Any], *examples: np.ndarray) -> bool:
    """Whether it gives the same answers in another order. One that refuses them is believed."""
    rows = list(zip(*examples, strict=True))
    with contextlib.suppress(Exception):
        forth, back = ([function(*map(np.array, row)) for row in x] for x in (rows, rows[::-1]))
        return np.array_equal(forth, back[::-1], equal_nan=True)
    return True


def _convert_result(result: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Compiled code cannot raise, so a value that `dtype` cannot hold becomes NaN, -1 or False."""
    converted = result.astype(dtype)
    if dtype.kind == "f":
        return jnp.where(jnp.isfinite(converted), converted, jnp.nan)
    return jnp.where(converted == result, converted, False if dtype.kind == "b" else -1)


def for_batches(
    name: str,
    function: Callable[..., Any],
    checked: Callable[[Any], np.ndarray],
    blank: np.ndarray,
    *examples: np.ndarray,
) -> Callable[..., Any]:
    """A function of one row, for a batch. It is compiled if JAX can follow it, and agrees."""

    def one(*row: Any) -> np.ndarray:
        return checked(function(*row))

    def traced(*row: Any) -> Any:
        return _convert_result(jnp.asarray(function(*row)), blank.dtype).reshape(blank.shape)

    with contextlib.suppress(Exception):
        compiled = jax.jit(jax.vmap(traced))
        wanted = row_by_row(one, blank, *examples)
        if np.allclose([checked(x) for x in np.array(compiled(*examples))], wanted, 1e-4, 1e-5):
            return compiled

    def hosted(*arrays: Any) -> Any:
        shapes = jax.ShapeDtypeStruct((len(arrays[0]), *blank.shape), blank.dtype)
        return on_host(name, lambda *batch: row_by_row(one, blank, *batch), shapes, *arrays)

    return hosted
