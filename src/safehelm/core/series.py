"""Polynomial forms of the trigonometric functions, accurate to float32 rounding.

On a CPU, XLA calls the C library once per element for these, which stops a loop from being
vectorised and costs ten times the arithmetic around it.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import fusion


def horner(coefficients: Sequence[Array | float], x: Array) -> Array:
    """Evaluate a polynomial whose constant term comes first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _in_squares(even: Callable[[np.ndarray], np.ndarray], reach: float, degree: int) -> list[float]:
    """Coefficients, in x², of an even function on [-reach, reach]."""
    fit = np.polynomial.Chebyshev.interpolate(lambda u: even(np.sqrt(u)), degree, [0, reach**2])
    return [float(term) for term in fit.convert(kind=np.polynomial.Polynomial).coef]


_ATAN = _in_squares(lambda x: np.arctan(x) / x, 1.0, 7)
_SIN = _in_squares(lambda x: np.sin(x) / x, math.pi / 2, 4)
_COS = _in_squares(np.cos, math.pi / 2, 5)
_PI_HIGH = 3.140625  # few enough bits that small multiples are exact


def atan(x: Array) -> Array:
    return atan_series(x) if fusion.wanted() else jnp.arctan(x)


def atan_series(x: Array) -> Array:
    steep = abs(x) > 1
    ratio = jnp.where(steep, -1 / x, x)
    quarter_turn = jnp.where(steep, jnp.where(x < 0, -math.pi / 2, math.pi / 2), 0.0)
    return quarter_turn + ratio * horner(_ATAN, ratio * ratio)


def atan2(y: Array, x: Array) -> Array:
    ratio = jnp.minimum(abs(x), abs(y)) / jnp.maximum(jnp.maximum(abs(x), abs(y)), 1e-30)
    angle = ratio * horner(_ATAN, ratio * ratio)
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = jnp.where(x < 0, math.pi - angle, angle)
    return jnp.where(y < 0, -angle, angle)


def sincos(angle: Array) -> tuple[Array, Array]:
    half_turns = jnp.floor(angle * (1 / math.pi) + 0.5)
    rest = angle - half_turns * _PI_HIGH - half_turns * (math.pi - _PI_HIGH)
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns * 0.5))
    square = rest * rest
    return sign * rest * horner(_SIN, square), sign * horner(_COS, square)
