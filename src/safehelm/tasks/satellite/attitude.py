"""The rigid body with three reaction wheels."""

from typing import NamedTuple

import jax.numpy as jnp

from safehelm.tasks.satellite.constants import TICK_S
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Quaternion, Vec3


class Body(NamedTuple):
    attitude: Quaternion  # of the body frame in the inertial one
    rate_rad_s: Vec3
    wheels_rad_s: Vec3  # relative to the body


def integrate(
    craft: Spacecraft, body: Body, motor_n_m: Vec3, thrust_n_m: Vec3, step_s: float = TICK_S
) -> Body:
    """One step of classical RK4 with the motor and thruster torques held."""
    wheel = craft.wheel_inertia_kg_m2
    inertia = Vec3(*(axis - wheel for axis in craft.inertia_kg_m2))
    compliance = Vec3(*(1 / axis for axis in inertia))
    # A wheel's own momentum grows linearly with its motor's torque, so it needs no stages.
    spin = (body.wheels_rad_s + body.rate_rad_s) * wheel
    half_spin = spin + motor_n_m * (step_s / 2)
    full_spin = spin + motor_n_m * step_s
    # A pulse fills the first stage (a sixth of the tick, all that Basilisk gives), then the rest.
    steady = craft.disturbance_n_m - motor_n_m
    first = steady + thrust_n_m * jnp.minimum(6 * craft.pulse_efficiency, 1)
    later = steady + thrust_n_m * jnp.maximum((6 * craft.pulse_efficiency - 1) / 5, 0)

    def slope(q: Quaternion, rate: Vec3, spin: Vec3, torque: Vec3) -> tuple[Quaternion, Vec3]:
        doubled = Quaternion(-q.vector.dot(rate), rate * q.scalar + q.vector.cross(rate))
        return doubled, (torque - rate.cross(inertia * rate + spin)) * compliance

    def moved(
        start: tuple[Quaternion, Vec3], by: tuple[Quaternion, Vec3], seconds: float
    ) -> tuple[Quaternion, Vec3]:
        (q, rate), (doubled, acceleration) = start, by
        half = seconds / 2
        q = Quaternion(q.scalar + doubled.scalar * half, q.vector + doubled.vector * half)
        return q, rate + acceleration * seconds

    start = (body.attitude, body.rate_rad_s)
    k1 = slope(*start, spin, first)
    k2 = slope(*moved(start, k1, step_s / 2), half_spin, later)
    k3 = slope(*moved(start, k2, step_s / 2), half_spin, later)
    k4 = slope(*moved(start, k3, step_s), full_spin, later)
    end = start
    for stage, weight in ((k1, 1), (k2, 2), (k3, 2), (k4, 1)):
        end = moved(end, stage, step_s * weight / 6)
    q, rate = end
    unit = 1.5 - 0.5 * (q.scalar * q.scalar + q.vector.dot(q.vector))  # 1/|q|, as |q| is near 1
    wheels = body.wheels_rad_s + motor_n_m * (step_s / wheel) - (rate - body.rate_rad_s)
    return Body(Quaternion(q.scalar * unit, q.vector * unit), rate, wheels)
