"""Momentum balance of the hull and the two legs, which `Body` approximates as one rigid body.

Box2D gives each of the three bodies its own velocity, solved for the pose at the start of a step.
When the pose has changed, the joints exchange the momentum that no longer fits it. That exchange
is largest after a reset, which moves the legs by 0.54 rad without changing their velocities.
"""

import jax.numpy as jnp
from jax import Array

from safehelm.core.series import sincos
from safehelm.tasks.lander.body import (
    CENTRE_M,
    HULL_CENTRE_M,
    INERTIA_KG_M2,
    MASS_KG,
    PIXEL_M,
    STEP_S,
    Body,
    Pair,
    turned,
)
from safehelm.tasks.lander.legs import LEG_KG, SIDES, Leg

_HULL_KG = MASS_KG - len(SIDES) * LEG_KG
_HINGE_INERTIA_KG_M2 = INERTIA_KG_M2 + MASS_KG * CENTRE_M**2  # the same for every bend


def _locate_leg_centre(angle_rad: Array, bend_rad: Array, side: int) -> Pair:
    """Return a leg's centre of mass in m, from the hinge and in world axes."""
    return turned(
        (side * 20 * PIXEL_M, -18 * PIXEL_M), *sincos(angle_rad + side * (bend_rad - 0.05))
    )


def _cross(first: Pair, second: Pair) -> Array:
    return first[0] * second[1] - first[1] * second[0]


def _subtract(first: Pair, second: Pair) -> Pair:
    return first[0] - second[0], first[1] - second[1]


def _compute_velocity(spin_rad_s: Array, position_m: Pair) -> Pair:
    """Return the velocity in m/s of a point that rotates about the origin."""
    return -spin_rad_s * position_m[1], spin_rad_s * position_m[0]


def balance_momentum(body: Body, loaded: Body, legs: tuple[Leg, ...], after_reset: Array) -> Body:
    """Return `body` after the external impulses and the joints' impulses of one step.

    `loaded` is `body` after the external impulses alone, as a rigid body with straight legs.
    `after_reset` is true if the previous step was the reset, which had the legs locked at 0 rad.
    """
    spin_rad_s = body.spin_rad_s
    previous_angle_rad = body.angle_rad - STEP_S * spin_rad_s
    rotation, previous_rotation = sincos(body.angle_rad), sincos(previous_angle_rad)

    def compute_velocity_change(height_m: float) -> Pair:
        """Of a point on the hull's axis, relative to the hinge, since the previous step."""
        current = _compute_velocity(spin_rad_s, turned((0, height_m), *rotation))
        previous = _compute_velocity(spin_rad_s, turned((0, height_m), *previous_rotation))
        return _subtract(current, previous)

    # Each part's mass, its centre, and the change of its velocity that the new pose requires.
    hull_m, reference_m = (turned((0, y_m), *rotation) for y_m in (HULL_CENTRE_M, CENTRE_M))
    parts = [(_HULL_KG, hull_m, compute_velocity_change(HULL_CENTRE_M))]
    for leg, side in zip(legs, SIDES, strict=True):
        leg_spin_rad_s = spin_rad_s + side * leg.rate_rad_s
        previous_bend_rad = jnp.where(after_reset, 0, leg.bend_rad - STEP_S * leg.rate_rad_s)
        leg_m = _locate_leg_centre(body.angle_rad, leg.bend_rad, side)
        previous_m_s = _compute_velocity(
            jnp.where(after_reset, spin_rad_s, leg_spin_rad_s),
            _locate_leg_centre(previous_angle_rad, previous_bend_rad, side),
        )
        change_m_s = _subtract(_compute_velocity(leg_spin_rad_s, leg_m), previous_m_s)
        parts.append((LEG_KG, leg_m, change_m_s))

    centre_x_m, centre_y_m = centre_m = (
        sum(mass_kg / MASS_KG * position_m[0] for mass_kg, position_m, _ in parts),
        sum(mass_kg / MASS_KG * position_m[1] for mass_kg, position_m, _ in parts),
    )
    offset_m = _subtract(reference_m, centre_m)
    added_m_s = (loaded.vx_m_s - body.vx_m_s, loaded.vy_m_s - body.vy_m_s)
    angular_n_m_s = INERTIA_KG_M2 * (loaded.spin_rad_s - spin_rad_s)
    angular_n_m_s += MASS_KG * _cross(offset_m, added_m_s)
    for mass_kg, position_m, (change_x_m_s, change_y_m_s) in parts:
        arm_m = _subtract(position_m, centre_m)
        angular_n_m_s -= mass_kg * _cross(arm_m, (change_x_m_s, change_y_m_s))
        fraction = mass_kg / MASS_KG
        added_m_s = _subtract(added_m_s, (fraction * change_x_m_s, fraction * change_y_m_s))

    inertia_kg_m2 = _HINGE_INERTIA_KG_M2 - MASS_KG * (centre_x_m**2 + centre_y_m**2)
    added_spin_rad_s = angular_n_m_s / inertia_kg_m2
    rotating_m_s = _compute_velocity(added_spin_rad_s, offset_m)
    reference_change_m_s = compute_velocity_change(CENTRE_M)
    return body._replace(
        vx_m_s=body.vx_m_s + added_m_s[0] + rotating_m_s[0] + reference_change_m_s[0],
        vy_m_s=body.vy_m_s + added_m_s[1] + rotating_m_s[1] + reference_change_m_s[1],
        spin_rad_s=spin_rad_s + added_spin_rad_s,
    )
