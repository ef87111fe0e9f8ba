"""The lander in flight: hull and legs as one rigid body, with its engines and the wind."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.core.series import sincos

STEP_S = 0.02
MASS_KG, INERTIA_KG_M2 = 4.958889, 0.91226
# Above the hull's origin, where the legs are hinged:
CENTRE_M, HULL_CENTRE_M = 0.08874, 0.101307
PIXEL_M = 1 / 30  # the original's drawing unit
HULL_M = tuple(
    (x * PIXEL_M, y * PIXEL_M)
    for x, y in ((-14, 17), (-17, 0), (-17, -10), (17, -10), (17, 0), (14, 17))
)

Pair = tuple[Any, Any]


def turned(point: Pair, sin: Any, cos: Any) -> Pair:
    return point[0] * cos - point[1] * sin, point[0] * sin + point[1] * cos


class Body(NamedTuple):
    """Of the whole craft's centre of mass. Angles are anticlockwise."""

    x_m: Array
    y_m: Array
    angle_rad: Array
    vx_m_s: Array
    vy_m_s: Array
    spin_rad_s: Array

    @staticmethod
    def of_hull(x_m: Any, y_m: Any, angle_rad: Any, vx: Any, vy: Any, spin: Any) -> Body:
        """The inverse of `hull`."""
        (sin, cos), gap_m = sincos(angle_rad), HULL_CENTRE_M - CENTRE_M
        place = (x_m - CENTRE_M * sin, y_m + CENTRE_M * cos)
        return Body(*place, angle_rad, vx + spin * gap_m * cos, vy + spin * gap_m * sin, spin)

    def hull(self) -> Body:
        """As Box2D reports it: the place of the hull's origin, the velocity of its own centre."""
        (sin, cos), sweep_m_s = sincos(self.angle_rad), self.spin_rad_s * (HULL_CENTRE_M - CENTRE_M)
        return self._replace(
            x_m=self.x_m + CENTRE_M * sin,
            y_m=self.y_m - CENTRE_M * cos,
            vx_m_s=self.vx_m_s - sweep_m_s * cos,
            vy_m_s=self.vy_m_s - sweep_m_s * sin,
        )

    def kicked(self, impulse_n_s: Pair, angular_n_m_s: Any) -> Body:
        return self._replace(
            vx_m_s=self.vx_m_s + impulse_n_s[0] * (1 / MASS_KG),
            vy_m_s=self.vy_m_s + impulse_n_s[1] * (1 / MASS_KG),
            spin_rad_s=self.spin_rad_s + angular_n_m_s * (1 / INERTIA_KG_M2),
        )

    def moved(self) -> Body:
        return self._replace(
            x_m=self.x_m + STEP_S * self.vx_m_s,
            y_m=self.y_m + STEP_S * self.vy_m_s,
            angle_rad=self.angle_rad + STEP_S * self.spin_rad_s,
        )


def fired(body: Body, main: Array, side: Array, scatter: Pair) -> Body:
    """`main` is from 0 to 1. `side` is signed, towards the hull's +x. `scatter` is within ±1."""
    (sin, cos), (along, across) = sincos(body.angle_rad), (draw * PIXEL_M for draw in scatter)
    centre = turned((0, CENTRE_M), sin, cos)
    main_offset = turned((-across, -4 * PIXEL_M - 2 * along), sin, cos)
    side_offset = turned((-0.4 * jnp.sign(side) - 3 * across, -along), sin, cos)
    # The unequal 17 and 14 are a slip in the original, kept so that policies carry over.
    side_mount = (-17 * PIXEL_M * sin, 14 * PIXEL_M * cos)
    for gain, offset, mount in (
        (13 * main, main_offset, (0, 0)),
        (0.6 * abs(side), side_offset, side_mount),
    ):
        impulse = (-gain * offset[0], -gain * offset[1])
        arm = (mount[0] - centre[0], mount[1] - centre[1])  # the offset is along the impulse
        body = body.kicked(impulse, arm[0] * impulse[1] - arm[1] * impulse[0])
    return body


def gust(index: Array) -> Array:
    """The wind's share of its full strength."""
    return jnp.tanh(sincos(0.02 * index)[0] + sincos(0.01 * math.pi * index)[0])


def blown(body: Body, force_n: Array, torque_n_m: Array) -> Body:
    """The force is horizontal, at the hull's own centre of mass."""
    arm_m = (HULL_CENTRE_M - CENTRE_M) * sincos(body.angle_rad)[1]
    return body.kicked((force_n * STEP_S, 0), (torque_n_m - arm_m * force_n) * STEP_S)
