"""Choosing a task's start, by replacing the random numbers that its reset draws.

`core.noise` has a hook for that. `jax.random` has none, so its draws are replaced in the traced
program. Draws inside a loop or a conditional stay random.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.extend.core import primitives

from safehelm.core import noise
from safehelm.core.task import AnyTask


def _is_draw(equation: core.JaxprEqn) -> bool:
    return equation.primitive is primitives.random_bits_p and equation.params["bit_width"] == 32


def _count_draws(equation: core.JaxprEqn) -> int:
    if equation.primitive is primitives.jit_p:
        return sum(map(_count_draws, equation.params["jaxpr"].eqns))
    return min(equation.outvars[0].aval.size, noise.MAX_STEERED) if _is_draw(equation) else 0  # type: ignore[attr-defined]


def _replace_bits(bits: Array, quantiles: Array) -> Array:
    """`jax.random` makes a uniform number from the high bits, and most other draws from that."""
    flat, high_bits = bits.ravel(), (quantiles * 2**24).astype(jnp.uint32) << 8
    return (
        flat.at[: len(quantiles)].set(high_bits | flat[: len(quantiles)] & 0xFF).reshape(bits.shape)
    )


def _evaluate_jaxpr(jaxpr: core.ClosedJaxpr, inputs: Sequence[Any], quantiles: Array) -> list[Any]:
    """Evaluate `jaxpr`, with `quantiles` in place of its `jax.random` draws, in order."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *inputs], strict=True))

    def get_value(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, list(map(get_value, equation.invars))
        if draw_count := _count_draws(equation):
            consumed, quantiles = quantiles[:draw_count], quantiles[draw_count:]
        if draw_count and primitive is primitives.jit_p:
            results = _evaluate_jaxpr(equation.params["jaxpr"], operands, consumed)
        else:
            result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            results = result if primitive.multiple_results else [result]
            if draw_count:
                results = [_replace_bits(results[0], consumed), *results[1:]]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(get_value, jaxpr.outvars))


class StartSteering:
    """Resets a task from `draw_count` quantiles: first those of `noise`, then of `jax.random`."""

    def __init__(self, task: AnyTask) -> None:
        self._task = task

        def count_noise_draws(key: Array) -> Any:
            with noise.steered(None) as steering:
                world = task.reset(task.params, key)
            self._noise_count = steering.used + steering.nested
            return world

        jaxpr = jax.make_jaxpr(count_noise_draws)(np.zeros(2, np.uint32))
        self.draw_count = self._noise_count + sum(map(_count_draws, jaxpr.eqns))

    def reset(self, params: Any, key: Array, quantiles: Array) -> Any:
        def reset_with_noise() -> Any:
            with noise.steered(quantiles):
                return self._task.reset(params, key)

        if self.draw_count == self._noise_count:
            return reset_with_noise()
        return _call_with_quantiles(reset_with_noise, quantiles[self._noise_count :])


def _call_with_quantiles(function: Callable[[], Any], quantiles: Array) -> Any:
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate_jaxpr(jaxpr, [], quantiles))
