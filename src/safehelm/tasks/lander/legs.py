"""The legs on the ground.

Each is hinged at the hull's origin and held by a motor. It is rigid until the ground asks for more
than the motor's torque, gives way at that torque, and then creeps back. Contact follows Box2D's
margins and order of events, since a policy sees when a leg touches.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.core.fusion import staged
from safehelm.core.series import sincos
from safehelm.tasks.lander.body import (
    CENTRE_M,
    INERTIA_KG_M2,
    MASS_KG,
    PIXEL_M,
    STEP_S,
    Body,
    Pair,
    turned,
)
from safehelm.tasks.lander.terrain import Ground

SIDES = (1, -1)  # of the hull, along its x axis
_OVERSTRETCHED_RAD, STRAIGHT_RAD, _FOLDED_RAD = 0.365, 0.4, 0.9
_CREEP_RAD_S, _MOTOR_N_M_S = 0.3, 40.0 * STEP_S
# Box2D's solver does not converge on the motor: in a step, its impulse moves by only this much per
# unit of error in the rate. That makes a leg springy, and often decides whether the hull touches.
_MOTOR_GAIN_KG_M2 = 0.35
LEG_KG, _LEG_KG_M2 = 0.071111, 0.059  # about the hinge
_FRICTION = math.sqrt(0.1 * 0.2)
# Box2D's gaps: shapes touch, come to rest, and are stopped in mid-step.
TOUCHING_M, _RESTING_M, STOPPED_M = 0.02, 0.015, 0.00625
_UNSTOPPED_RAD_S = 100.0
_SWEEPS = 6


class Leg(NamedTuple):
    bend_rad: Array
    rate_rad_s: Array
    motor_n_m_s: Array
    normal_n_s: Array  # the ground's impulses in the last step, which the next one starts from
    friction_n_s: Array
    touching: Array

    @staticmethod
    def free(bend_rad: float) -> Leg:
        zero = jnp.float32(0)
        straight = bend_rad <= STRAIGHT_RAD  # then the motor has wound up against the stop
        rate_rad_s = jnp.where(straight, zero, -_CREEP_RAD_S)
        motor_n_m_s = jnp.where(straight, _MOTOR_N_M_S, zero)
        return Leg(jnp.float32(bend_rad), rate_rad_s, motor_n_m_s, zero, zero, jnp.asarray(False))


def corners(angle_rad: Array, bend_rad: Array, side: int) -> list[Pair]:
    """From the hinge. The last is too near the hull to meet the ground first."""
    sin, cos = sincos(angle_rad + side * (bend_rad - 0.05))
    box = ((18, -26), (22, -26), (22, -10), (18, -10))
    return [turned((side * x * PIXEL_M, y * PIXEL_M), sin, cos) for x, y in box]


class _Axis(NamedTuple):
    """A direction at a foot: the foot's speed along it per unit of each of the craft's speeds."""

    x: Array
    y: Array
    spin: Any
    bend: Any

    def speed(self, body: Body) -> Array:
        return self.x * body.vx_m_s + self.y * body.vy_m_s + self.spin * body.spin_rad_s

    def give(self) -> Array:
        """The speed that a unit impulse adds, if the leg is rigid."""
        return 1 / MASS_KG + self.spin**2 * (1 / INERTIA_KG_M2)

    def push(self, body: Body, impulse_n_s: Array) -> Body:
        return body.kicked((self.x * impulse_n_s, self.y * impulse_n_s), self.spin * impulse_n_s)


class _Foot(NamedTuple):
    """A leg's lowest corner."""

    gap_m: Array
    normal: _Axis
    tangent: _Axis
    swing: _Axis  # the momentum of the leg, per unit of its rate


def _foot(body: Body, leg: Leg, side: int, ground: Ground) -> _Foot:
    sin, cos = sincos(body.angle_rad)
    hinge = (CENTRE_M * sin, -CENTRE_M * cos)
    box = corners(body.angle_rad, leg.bend_rad, side)
    found = [
        (*ground.gap((body.x_m + hinge[0] + x, body.y_m + hinge[1] + y)), x, y) for x, y in box[:3]
    ]
    lowest = found[0]
    for other in found[1:]:
        lower = other[0] < lowest[0]
        lowest = jax.tree.map(
            lambda new, old, lower=lower: jnp.where(lower, new, old), other, lowest
        )
    gap_m, (nx, ny), x, y = lowest

    def axis(dx: Array, dy: Array) -> _Axis:
        return _Axis(dx, dy, (x + hinge[0]) * dy - (y + hinge[1]) * dx, side * (x * dy - y * dx))

    out, up = (side * LEG_KG * (a + b) / 2 for a, b in zip(box[0], box[2], strict=True))
    swing = _Axis(-up, out, side * _LEG_KG_M2, _LEG_KG_M2)
    return _Foot(gap_m, axis(nx, ny), axis(ny, -nx), swing)


def _press(body: Body, leg: Leg, before: Leg, foot: _Foot, aloft: Body) -> tuple[Body, Leg]:
    """One Gauss-Seidel pass over a foot: friction, then the ground and the motor together."""
    normal, tangent = foot.normal, foot.tangent
    slip_m_s, grip_n_s = (
        tangent.speed(body) + tangent.bend * leg.rate_rad_s,
        _FRICTION * leg.normal_n_s,
    )
    friction_n_s = jnp.clip(leg.friction_n_s - slip_m_s / tangent.give(), -grip_n_s, grip_n_s)
    body = tangent.push(body, friction_n_s - leg.friction_n_s)

    # The leg's rate is a line in the ground's impulse, which line depending on what holds the leg:
    # the motor, the motor at its limit, or either stop. A line is its start and its slope.
    jolt = foot.swing.speed(body) - foot.swing.speed(aloft)
    twist = _LEG_KG_M2 * before.rate_rad_s + tangent.bend * friction_n_s - jolt
    wound = before.motor_n_m_s + _MOTOR_GAIN_KG_M2 * _CREEP_RAD_S
    give, lever_m = normal.give(), normal.bend
    driven, yielding = (
        ((twist - motor) * (1 / inertia), lever_m * (1 / inertia))
        for motor, inertia in ((wound, _LEG_KG_M2 + _MOTOR_GAIN_KG_M2), (_MOTOR_N_M_S, _LEG_KG_M2))
    )
    straight = jnp.where(before.bend_rad > STRAIGHT_RAD, -_UNSTOPPED_RAD_S, 0)
    folded = jnp.maximum(_FOLDED_RAD - before.bend_rad, 0) * (1 / STEP_S)
    sinking_m_s = give * leg.normal_n_s - normal.speed(body)

    def holding(start: Array, slope: Array | float = 0.0) -> Array:
        return (sinking_m_s - lever_m * start) / (give + lever_m * slope)

    bending = jnp.minimum(jnp.minimum(holding(*driven), holding(*yielding)), holding(straight))
    normal_n_s = jnp.where(lever_m > 0, jnp.maximum(bending, holding(folded)), sinking_m_s / give)
    normal_n_s = jnp.where(foot.gap_m < TOUCHING_M, jnp.maximum(normal_n_s, 0), 0)
    rates = (start + slope * normal_n_s for start, slope in (driven, yielding))
    rate_rad_s = jnp.clip(jnp.maximum(*rates), straight, folded)
    pressed = leg._replace(rate_rad_s=rate_rad_s, normal_n_s=normal_n_s, friction_n_s=friction_n_s)
    body = foot.swing.push(body, leg.rate_rad_s - rate_rad_s)
    return normal.push(body, normal_n_s - leg.normal_n_s), pressed


def _lift(body: Body, leg: Leg, foot: _Foot) -> tuple[Body, Leg]:
    """Take a foot out of the ground. The leg is light, so it is mostly the leg that moves."""
    normal, depth_m = foot.normal, jnp.maximum(_RESTING_M - foot.gap_m, 0)
    depth_m *= jnp.where(foot.gap_m < STOPPED_M, 0.94, 0.2)
    lever_m = jnp.where(leg.bend_rad < _FOLDED_RAD, jnp.maximum(normal.bend, 0), 0)
    shove = depth_m / (normal.give() + lever_m**2 * (1 / _LEG_KG_M2))
    body = body._replace(
        x_m=body.x_m + normal.x * shove * (1 / MASS_KG),
        y_m=body.y_m + normal.y * shove * (1 / MASS_KG),
        angle_rad=body.angle_rad + normal.spin * shove * (1 / INERTIA_KG_M2),
    )
    bend_rad = jnp.minimum(leg.bend_rad + lever_m * shove * (1 / _LEG_KG_M2), _FOLDED_RAD)
    return body, leg._replace(bend_rad=bend_rad)


def advance(body: Body, legs: tuple[Leg, ...], ground: Ground) -> tuple[Body, tuple[Leg, ...]]:
    """One step, for a body that already has this step's gravity and thrust in its velocity."""
    feet = [_foot(body, leg, side, ground) for leg, side in zip(legs, SIDES, strict=True)]
    aloft, guesses = body, []
    for leg, foot in zip(legs, feet, strict=True):
        normal_n_s, friction_n_s = (
            jnp.where(foot.gap_m < TOUCHING_M, last, 0)
            for last in (leg.normal_n_s, leg.friction_n_s)
        )
        body = foot.tangent.push(foot.normal.push(body, normal_n_s), friction_n_s)
        guesses.append(leg._replace(normal_n_s=normal_n_s, friction_n_s=friction_n_s))

    def sweep(_: Array, guess: tuple[Body, list[Leg]]) -> tuple[Body, list[Leg]]:
        body, better = guess[0], []
        for leg, before, foot in zip(guess[1], legs, feet, strict=True):
            body, leg = _press(body, leg, before, foot, aloft)
            better.append(leg)
        return body, better

    body, solved = lax.fori_loop(0, _SWEEPS, staged(sweep), (body, guesses))
    moved = body = body.moved()
    settled = []
    for leg, side, earlier in zip(solved, SIDES, feet, strict=True):
        motor_n_m_s = leg.motor_n_m_s + _MOTOR_GAIN_KG_M2 * (leg.rate_rad_s + _CREEP_RAD_S)
        leg = leg._replace(
            bend_rad=jnp.maximum(leg.bend_rad + STEP_S * leg.rate_rad_s, _OVERSTRETCHED_RAD),
            motor_n_m_s=jnp.minimum(motor_n_m_s, _MOTOR_N_M_S),
        )
        foot = _foot(moved, leg, side, ground)
        body, leg = _lift(body, leg, foot)
        settled.append(
            leg._replace(touching=(earlier.gap_m < TOUCHING_M) | (foot.gap_m < STOPPED_M))
        )
    return body, tuple(settled)
