"""Flight software: guidance, the steering law and the rate servo. All vectors are in the body."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.core.series import atan
from safehelm.tasks.satellite.attitude import Body
from safehelm.tasks.satellite.constants import TICK_S
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Quaternion, Vec3


class Guidance(NamedTuple):
    error: Vec3  # MRP of the body in the reference frame
    rate_error_rad_s: Vec3


def _kinematics(sigma: Vec3, rate: Vec3, handedness: float) -> Vec3:
    """B(σ) rate for handedness +1, and its transpose for -1."""
    return (
        rate * (1 - sigma.dot(sigma))
        + sigma.cross(rate) * (2 * handedness)
        + sigma * (2 * sigma.dot(rate))
    )


def point_camera(
    body: Body, sight: Vec3, previous_error: Vec3, restarted: Array, step_s: float = TICK_S
) -> Guidance:
    """Turn +z along `sight`, an inertial direction. Roll about it is damped, not steered.

    `previous_error` is the attitude error `step_s` earlier.
    """
    line = body.attitude.inward(sight).unit()
    # Exactly opposite, every axis across the camera serves; take x.
    across = jnp.where(line.x * line.x + line.y * line.y < 1e-12, line.y + 1e-6, line.y)
    chord = jnp.sqrt(line.x * line.x + across * across + (1 + line.z) ** 2)  # 2 cos(φ/2)
    size = 2 / (chord * (2 + chord))  # tan(φ/4) / sin φ
    error = Vec3(across * size, -line.x * size, jnp.zeros_like(size))
    gain = jnp.where(restarted, 0, 4 / step_s) / (1 + error.dot(error)) ** 2
    turning = _kinematics(error, error - previous_error, -1) * gain
    return Guidance(error, line * body.rate_rad_s.dot(line) + turning)


def align(body: Body, frame: Quaternion, rate_rad_s: Array) -> Guidance:
    """Match a frame that turns about its own z axis."""
    relative = frame.inverse().then(body.attitude)
    return Guidance(relative.mrp(), body.rate_rad_s - relative.inverse().z_axis() * rate_rad_s)


def is_steady(craft: Spacecraft, guidance: Guidance) -> Array:
    """Whether the attitude and rate errors are small enough to take an image."""
    return (guidance.error.dot(guidance.error) <= craft.shutter_error**2) & (
        guidance.rate_error_rad_s.dot(guidance.rate_error_rad_s) <= craft.shutter_rate_rad_s**2
    )


def steer(craft: Spacecraft, error: Vec3) -> tuple[Vec3, Vec3]:
    """The rate, relative to the reference, that closes an attitude error, and its derivative."""
    reach = craft.slew_limit_rad_s * (2 / math.pi)
    linear, cubic = craft.steering_linear, craft.steering_cubic
    demand = Vec3(*(sigma * (linear + cubic * sigma * sigma) * (1 / reach) for sigma in error))
    rate = Vec3(*(-reach * atan(x) for x in demand))
    gain = Vec3(
        *(
            -0.25 * (linear + 3 * cubic * sigma * sigma) / (1 + x * x)
            for sigma, x in zip(error, demand, strict=True)
        )
    )
    return rate, gain * _kinematics(error, rate, 1)


def servo(
    craft: Spacecraft,
    body: Body,
    guidance: Guidance,
    integral_rad: Vec3,
    integrate_s: Array | float,
) -> tuple[Vec3, Vec3]:
    """The motor torque to command, and the servo's new integral.

    The reference's own acceleration is left out: on a low orbit it is below 1e-7 rad/s².
    """
    wanted, wanted_change = steer(craft, guidance.error)
    rate = body.rate_rad_s
    reference = rate - guidance.rate_error_rad_s
    lag = guidance.rate_error_rad_s - wanted
    integral_rad = (integral_rad + lag * integrate_s).clip(craft.servo_integral_limit_rad)
    momentum = craft.inertia_kg_m2 * rate + (rate + body.wheels_rad_s) * craft.wheel_inertia_kg_m2
    torque = (
        lag * craft.servo_gain_n_m_s
        + integral_rad * craft.servo_integral_gain_n_m
        - (wanted + reference).cross(momentum)
        - craft.inertia_kg_m2 * (wanted_change - rate.cross(reference))
    )
    return torque.clip(craft.wheel_torque_n_m), integral_rad
