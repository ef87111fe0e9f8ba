"""Accelerations beyond the central one: the Earth's field to degree 10, and the Sun's tide."""

import functools
import math
from importlib.resources import files

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.fusion import exact_product
from safehelm.core.series import horner
from safehelm.tasks.satellite.constants import EARTH_MU_M3_S2, SUN_MU_M3_S2
from safehelm.tasks.satellite.vectors import Vec3

FIELD_RADIUS_M = 6_378_136.3
DEGREE = 10
_X_POWERS, _Y_POWERS = np.nonzero(np.indices((DEGREE + 1, DEGREE + 1)).sum(axis=0) <= DEGREE)


@functools.cache
def harmonics() -> np.ndarray:
    """Rows of degree, order and the fully normalised C and S."""
    with (files(__package__) / "data" / "gravity.csv").open() as table:
        return np.loadtxt(table, delimiter=",", skiprows=1)


@functools.cache
def _polynomial() -> np.ndarray:
    """The potential as μ/r · H(R r / r²): H and its gradient, as coefficients of xⁱ yʲ zᵏ.

    In these coordinates the harmonics are plain polynomials, so that one matrix product
    replaces the usual recursions.
    """
    size = DEGREE + 1
    field = np.zeros((size, size, size))
    for degree, order, cosine, sine in harmonics()[1:]:
        n, m = int(degree), int(order)
        norm = math.sqrt((2 - (m == 0)) * (2 * n + 1) / math.perm(n + m, 2 * m))
        legendre = np.polynomial.Legendre.basis(n).deriv(m).convert(kind=np.polynomial.Polynomial)
        for y_power in range(m + 1):  # the terms of (x + iy)^m
            around = math.comb(m, y_power) * (1j**y_power * complex(cosine, -sine)).real
            for z_power in range(n - m, -1, -2):
                rest = (n - m - z_power) // 2  # made up with powers of x² + y² + z²
                for a in range(rest + 1):
                    for b in range(rest - a + 1):
                        place = (m - y_power + 2 * a, y_power + 2 * b, n - m - 2 * (a + b))
                        ways = math.comb(rest, a) * math.comb(rest - a, b)
                        field[place] += norm * around * legendre.coef[z_power] * ways
    powers = np.indices(field.shape)
    slopes = [np.roll(field * powers[axis], -1, axis) for axis in range(3)]
    return np.stack([field, *slopes])[:, _X_POWERS, _Y_POWERS].swapaxes(1, 2).reshape(4 * size, -1)


def _powers(x: Array, exponents: np.ndarray) -> Array:
    """A row for each exponent, by squaring."""
    product = jnp.ones((len(exponents), 1))
    for bit in range(DEGREE.bit_length()):
        product, x = jnp.where((exponents[:, None] >> bit) & 1 == 1, product * x, product), x * x
    return product


def bulge_m_s2(position_m: Vec3, pole: Vec3) -> Vec3:
    """The attraction of the first harmonic, which is a hundred times that of all the others."""
    nearness = 1 / position_m.norm()
    up, j2 = position_m * nearness, -math.sqrt(5) * float(harmonics()[0, 2])
    sine, strength = up.dot(pole), 1.5 * j2 * (FIELD_RADIUS_M * nearness) ** 2
    direction = up * (5 * sine * sine - 1) - pole * (2 * sine)
    return direction * (strength * EARTH_MU_M3_S2 * nearness * nearness)


def ripples_m_s2(position_m: Vec3) -> Vec3:
    """That of the other harmonics at a row of Earth-fixed positions, in the same axes."""
    nearness = 1 / position_m.norm()
    up = position_m * nearness
    x, y, z = up * (FIELD_RADIUS_M * nearness)
    plane = _powers(x, _X_POWERS) * _powers(y, _Y_POWERS)
    coefficients = jnp.asarray(_polynomial(), jnp.float32)
    by_z = exact_product(coefficients, plane)
    value, *gradient = (horner(list(part), z) for part in jnp.split(by_z, 4))
    slope = Vec3(*gradient) * (FIELD_RADIUS_M * nearness)
    return (slope - up * (2 * slope.dot(up) + value)) * (EARTH_MU_M3_S2 * nearness * nearness)


def tide_m_s2(position_m: Vec3, sun_m: Vec3) -> Vec3:
    distance = sun_m.norm()
    sunward = sun_m * (1 / distance)
    strength = SUN_MU_M3_S2 / (distance * distance) / distance
    return (sunward * (3 * position_m.dot(sunward)) - position_m) * strength
