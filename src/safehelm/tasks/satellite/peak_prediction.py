"""Predict the peak wheel speed of every action from one observation.

The prediction runs the simulator's own control law and rigid-body model at a longer time step.
Its inertial frame is the Hill frame at the time of the observation. Arrays are shaped
(actions, batch), and peaks are fractions of the wheel speed limit.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core.fusion import staged
from safehelm.core.series import atan2, sincos
from safehelm.core.trees import select
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import control, foresight, thrusters
from safehelm.tasks.satellite.attitude import Body, integrate
from safehelm.tasks.satellite.observation import (
    RATE_UNIT_RAD_S,
    WINDOW_UNIT_S,
    by_batch,
    orbit_frame,
    vector,
)
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Frame, Quaternion, Vec3, choose

# A torque held for 1.5 s has the same mean delay as the flight software's two-tick pipeline.
_STEP_S = 1.5
_SLEW_S = 60.0  # integrated in full; after that the spacecraft is assumed to track its goal
_TRACKING_POINTS = 3
_MIN_RATE_RAD_S, _MAX_RATE_MISMATCH = 3e-7, 0.02  # for the roll angle to count as known
_MAX_ALIGNED_RATE_ERROR, _MIN_ALIGNED_COSINE = 0.05, math.cos(math.radians(0.2))
# Near a half turn, a small error can change a slew's whole path. Beyond each of these angles, in
# degrees, the peak is taken to be at least the value beside it, which the default shield forbids.
_MIN_PEAKS = {150: 0.855, 177: 0.96}
_SETTLED_ERROR = math.tan(math.radians(10) / 4)
# The servo's pending torques and integral are not observed, and matter when a slew is cut short.
_INTERRUPTED_ALLOWANCE = 0.15
_MODES = np.minimum(np.arange(c.ACTIONS), c.IMAGE)[:, None]


class PredictedPeaks(NamedTuple):
    action: Array  # during the action
    recovery: Array  # during a desaturation that follows it
    roll_known: Array  # (batch,); where False, the peaks are meaningless


class _Command(NamedTuple):
    mode: Array
    sight: Vec3  # the camera's goal at time 0
    sight_velocity: Vec3  # per second
    sight_acceleration: Array  # radial, per second squared
    orbit_rate_rad_s: Array
    capture_s: Array  # from this time on, the action ends as soon as the pointing is steady
    end_s: Array

    def get_sight(self, time_s: Array) -> Vec3:
        sight = self.sight + self.sight_velocity * time_s
        return sight._replace(x=sight.x + self.sight_acceleration * time_s**2 / 2)

    def get_hill_frame(self, time_s: Array) -> Quaternion:
        return _rotate_about_z(self.orbit_rate_rad_s * time_s)


class _Slew(NamedTuple):
    body: Body
    peak_rad_s: Array
    ended: Array
    settled: Array  # it has come within `_SETTLED_ERROR` of its goal


def _rotate_about_z(angle_rad: Array) -> Quaternion:
    sin, cos = sincos(angle_rad / 2)
    return Quaternion(cos, Vec3(0 * sin, 0 * sin, sin))


def _convert_to_quaternion(frame: Frame) -> Quaternion:
    """Through z-y-z Euler angles, which stay accurate at every attitude."""
    camera = frame.z
    sin, cos = sincos(atan2(jnp.sqrt(camera.x**2 + camera.y**2), camera.z) / 2)
    tilt = Quaternion(cos, Vec3(0 * sin, sin, 0 * sin))
    swing = _rotate_about_z(atan2(camera.y, camera.x)).then(tilt)
    x_axis = swing.inward(frame.x)
    return swing.then(_rotate_about_z(atan2(x_axis.y, x_axis.x)))


def _get_momentum_n_m_s(craft: Spacecraft, body: Body) -> Vec3:
    return craft.inertia_kg_m2 * body.rate_rad_s + body.wheels_rad_s * craft.wheel_inertia_kg_m2


def _simulate_slew(craft: Spacecraft, command: _Command, body: Body) -> _Slew:
    """Integrate until the command ends, or for `_SLEW_S`."""
    zeros = jnp.zeros_like(command.end_s)
    still = Vec3(zeros, zeros, zeros)
    last_ticks = thrusters.last_pulse_ticks(craft, body.wheels_rad_s)
    last_ticks = tuple(jnp.where(command.mode == c.DESAT, last, -1) for last in last_ticks)

    def guide(body: Body, time_s: Array, error: Vec3) -> control.Guidance:
        pointing = control.point_camera(body, command.get_sight(time_s), error, zeros > 0, _STEP_S)
        aligning = control.align(body, command.get_hill_frame(time_s), command.orbit_rate_rad_s)
        return select(command.mode == c.DOWNLINK, aligning, pointing)

    @staged
    def step(index: Array, carry: tuple) -> tuple:
        before, motor_n_m, integral_rad, error, peak_rad_s, ended = carry
        time_s = zeros + (index + 1) * _STEP_S
        thrust_n_m = thrusters.get_mean_torque(craft, last_ticks, (time_s - _STEP_S / 2) / c.TICK_S)
        after = integrate(craft, before, motor_n_m, thrust_n_m, _STEP_S)
        guidance = guide(after, time_s, error)
        motor_n_m, integral_rad = control.servo(craft, after, guidance, integral_rad, _STEP_S)
        after, error = select(ended, (before, error), (after, guidance.error))
        captured = control.is_steady(craft, guidance) & (time_s >= command.capture_s)
        peak_rad_s = jnp.maximum(peak_rad_s, after.wheels_rad_s.largest())
        ended |= captured | (time_s >= command.end_s)
        return after, motor_n_m, integral_rad, error, peak_rad_s, ended

    error = guide(body, zeros, still).error
    peak_rad_s = zeros
    for angle_deg, min_peak in _MIN_PEAKS.items():
        is_beyond = error.dot(error) > math.tan(math.radians(angle_deg) / 4) ** 2
        peak_rad_s = jnp.where(is_beyond, min_peak * craft.wheel_limit_rad_s, peak_rad_s)
    start = (body, still, still, error, peak_rad_s, zeros > 0)
    body, _, _, error, peak_rad_s, ended = lax.fori_loop(0, round(_SLEW_S / _STEP_S), step, start)
    # The rest of a longer slew is bounded: it is braking, and its axis may align with the momentum.
    settled = error.dot(error) < _SETTLED_ERROR**2
    hub_n_m_s = (craft.inertia_kg_m2 * body.rate_rad_s).norm()
    bound_rad_s = (_get_momentum_n_m_s(craft, body).norm() + hub_n_m_s) / craft.wheel_inertia_kg_m2
    return _Slew(
        body, jnp.maximum(peak_rad_s, jnp.where(ended | settled, 0, bound_rad_s)), ended, settled
    )


def _track_goal(craft: Spacecraft, command: _Command, body: Body) -> tuple[Body, Array]:
    """Follow the goal exactly from `_SLEW_S` to the action's end, conserving momentum."""
    end_s = jnp.minimum(jnp.maximum(command.capture_s, _SLEW_S), command.end_s)
    interval_s, downlinks = (end_s - _SLEW_S) / _TRACKING_POINTS, command.mode == c.DOWNLINK

    @staged
    def step(index: Array, carry: tuple[Body, Array]) -> tuple[Body, Array]:
        before, peak_rad_s = carry
        attitude, time_s = before.attitude, _SLEW_S + (index + 1) * interval_s
        momentum = _get_momentum_n_m_s(craft, before) + craft.disturbance_n_m * interval_s
        momentum = attitude.inverse().inward(momentum)
        sight = command.get_sight(time_s)
        line = attitude.inward(sight).unit()
        scale = lax.rsqrt(2 * (1 + line.z) + 1e-12)
        swing = Quaternion((1 + line.z) * scale, Vec3(-line.y, line.x, 0 * line.z) * scale)
        attitude = select(downlinks, command.get_hill_frame(time_s), attitude.then(swing))
        rate = attitude.inward(sight.cross(command.sight_velocity) * (1 / sight.dot(sight)))
        rate = rate._replace(z=rate.z + jnp.where(downlinks, command.orbit_rate_rad_s, 0))
        stored = attitude.inward(momentum) - craft.inertia_kg_m2 * rate
        wheels = stored * (1 / craft.wheel_inertia_kg_m2)
        return Body(attitude, rate, wheels), jnp.maximum(peak_rad_s, wheels.largest())

    return lax.fori_loop(0, _TRACKING_POINTS, step, (body, jnp.zeros_like(end_s)))


def predict_peaks(craft: Spacecraft, observations: Array) -> PredictedPeaks:
    seen, slot = by_batch(observations)
    hill, ground_velocity = orbit_frame(seen)
    frame, roll_known = foresight.roll_of(
        seen, slot, hill, ground_velocity, _MIN_RATE_RAD_S, _MAX_RATE_MISMATCH
    )
    zeros = jnp.zeros((c.ACTIONS, len(observations)))
    still, images = Vec3(zeros, zeros, zeros), zeros + _MODES == c.IMAGE

    def by_action(slot_values: Array) -> Array:
        return jnp.pad(slot_values, ((c.IMAGE, 0), (0, 0)))

    velocity, radius = hill.inward(ground_velocity), vector(seen, "position").norm()
    orbit_rate_rad_s = zeros + np.sqrt(c.EARTH_MU_M3_S2 / c.EARTH_RADIUS_M**3) * lax.rsqrt(
        radius**3
    )
    desaturation = _Command(
        mode=zeros + c.DESAT,
        sight=still - vector(seen, "sun"),
        sight_velocity=still,
        sight_acceleration=zeros,
        orbit_rate_rad_s=orbit_rate_rad_s,
        capture_s=zeros + c.NEVER_S,
        end_s=zeros + c.MODE_TICKS[c.DESAT] * c.TICK_S,
    )
    has_room = (1 - seen["buffer"]) * craft.buffer_bits >= craft.image_bits
    longest_s = np.float32(c.MODE_TICKS)[_MODES] * c.TICK_S
    action = _Command(
        mode=zeros + _MODES,
        sight=choose(images, Vec3(*map(by_action, vector(slot, "offset"))), desaturation.sight),
        sight_velocity=choose(images, -velocity, still),
        sight_acceleration=jnp.where(images, velocity.dot(velocity) / radius, 0),
        orbit_rate_rad_s=orbit_rate_rad_s,
        capture_s=jnp.where(images & has_room, by_action(slot["opens"]) * WINDOW_UNIT_S, c.NEVER_S),
        end_s=jnp.minimum(
            jnp.where(images, by_action(slot["closes"]) * WINDOW_UNIT_S, c.NEVER_S), longest_s
        ),
    )
    # After a downlink the body turns only about the camera axis, which hides the roll angle. No
    # other action leaves it turning at the orbit's rate, so the attitude is then the Hill frame.
    rate_rad_s = still + vector(seen, "rate") * RATE_UNIT_RAD_S
    rate_error_rad_s = rate_rad_s._replace(z=rate_rad_s.z - orbit_rate_rad_s).norm()
    aligned = rate_error_rad_s < _MAX_ALIGNED_RATE_ERROR * orbit_rate_rad_s
    aligned &= seen["camera_z"] > _MIN_ALIGNED_COSINE
    attitude = _convert_to_quaternion(frame)
    body = Body(
        select(aligned, Quaternion(zeros + 1, still), attitude),
        rate_rad_s,
        still + vector(seen, "wheel") * craft.wheel_limit_rad_s,
    )

    def simulate_command(index: Array, carry: tuple) -> tuple:
        body, allowance, _, previous_peak = carry
        command = select(index == 0, action, desaturation)
        slew = _simulate_slew(craft, command, body)
        tracked, tracking_peak_rad_s = _track_goal(craft, command, slew.body)
        peak_rad_s = jnp.maximum(slew.peak_rad_s, jnp.where(slew.ended, 0, tracking_peak_rad_s))
        peak = peak_rad_s / craft.wheel_limit_rad_s + allowance
        allowance = jnp.where(images & slew.ended & ~slew.settled, _INTERRUPTED_ALLOWANCE, zeros)
        return select(slew.ended, slew.body, tracked), allowance, previous_peak, peak

    # A loop over the two commands, so that their simulation is compiled once.
    start = (body, zeros, zeros, zeros)
    *_, action_peak, recovery_peak = lax.fori_loop(0, 2, simulate_command, start)
    return PredictedPeaks(action_peak, recovery_peak, roll_known | aligned[0])
