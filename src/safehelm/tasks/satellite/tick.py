"""Half a second of flight: the loop in which nearly all simulation time is spent."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.core.series import horner
from safehelm.tasks.satellite import control, thrusters
from safehelm.tasks.satellite.attitude import Body, integrate
from safehelm.tasks.satellite.constants import DOWNLINK, MODE_TICKS, TICK_S
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Quaternion, Vec3, choose

Curve = tuple[Array, ...]  # a polynomial in `phase`, constant term first
CURVE_DEGREE = 4  # follows the orbit to half a metre
CONTACTS = 3  # separate ones in a step; the stations are too far apart for more than two
HALF_SPAN_TICKS = max(MODE_TICKS) / 2


class Manoeuvre(NamedTuple):
    """What is settled when a step begins. Ticks count from that moment."""

    mode: Array
    restarts: Array  # guidance forgets its previous error
    first_of_episode: Array
    last_tick: Array
    # The inertial direction for the camera or, for downlink, the Hill frame's quaternion.
    aim: tuple[Curve, Curve, Curve, Curve]
    orbit_rate_rad_s: Curve
    sunlight_w: Vec3  # toward the Sun, as long as the panel's output when it faces there
    sun_height: Curve  # of the Sun's centre above the Earth's limb, in Sun radii, a tick earlier
    load_w: Array
    battery_j: Array  # at the start
    shutter_ticks: tuple[Array, Array]  # the target is high enough between these
    contact_ticks: tuple[tuple[Array, Array], ...]  # a station hears the downlink between these
    last_pulse_ticks: tuple[Array, ...]

    @staticmethod
    def none() -> Manoeuvre:
        """What an episode's first manoeuvre follows."""
        zero, no = jnp.float32(0), jnp.asarray(False)
        quartic, pair = (zero,) * (CURVE_DEGREE + 1), (zero, zero)
        return Manoeuvre(
            mode=jnp.int32(-1),
            restarts=no,
            first_of_episode=no,
            last_tick=zero,
            aim=(quartic, quartic, quartic, quartic),
            orbit_rate_rad_s=pair,
            sunlight_w=Vec3(zero, zero, zero),
            sun_height=quartic,
            load_w=zero,
            battery_j=zero,
            shutter_ticks=pair,
            contact_ticks=(pair,) * CONTACTS,
            last_pulse_ticks=(zero,) * thrusters.THRUSTERS,
        )


class Motion(NamedTuple):
    """What changes on every tick."""

    tick: Array  # of this step; a small whole number, held as a float to spare conversions
    body: Body
    motor_n_m: Vec3  # latched: acts during the next tick
    command_n_m: Vec3  # acts during the tick after that
    integral_rad: Vec3
    pointing_error: Vec3
    # Relative to the step's start, so that a huge battery does not round a tick's energy away.
    energy_gain_j: Array
    least_gain_j: Array  # in this step, over the ticks on which failure is tested
    fastest_wheel_rad_s: Array  # the same
    old_bits: Array  # data that the episode started with
    image_bits: Array
    shutter: Array
    ready: Array


ARMED, EXPOSED, STORED, IDLE = range(4)  # the shutter's states


def sunlit_share(height: Array) -> Array:
    """The share of the Sun's disc above a straight limb, within 0.002."""
    x = jnp.clip(height, -1, 1)
    return 0.5 + x * horner((0.6309, -0.0683, -0.0626), x * x)


def has_room(craft: Spacecraft, motion: Motion) -> Array:
    return motion.old_bits + motion.image_bits <= craft.buffer_bits - craft.image_bits


def _between(tick: Array, interval: tuple[Array, Array]) -> Array:
    return (interval[0] < tick) & (tick < interval[1])


def _energy_gain_j(craft: Spacecraft, plan: Manoeuvre, motion: Motion, body: Body) -> Array:
    phase = (motion.tick + 1) / HALF_SPAN_TICKS - 1
    facing_w = jnp.maximum(0, -body.attitude.z_axis().dot(plan.sunlight_w))
    x, y, z = (jnp.maximum(0, power) for power in body.wheels_rad_s * motion.command_n_m)
    net_w = (
        facing_w * sunlit_share(horner(plan.sun_height, phase))
        - (x + y + z) * (1 / craft.wheel_efficiency)
        - plan.load_w
    )
    gain = motion.energy_gain_j + TICK_S * net_w
    return jnp.clip(gain, -plan.battery_j, craft.battery_j - plan.battery_j)


def _move_data(craft: Spacecraft, plan: Manoeuvre, motion: Motion) -> tuple[Array, Array, Array]:
    """Store a waiting image and downlink: the two piles of data, and whether it was stored."""
    stored = (motion.shutter == EXPOSED) & has_room(craft, motion)
    old, images = motion.old_bits, motion.image_bits + jnp.where(stored, craft.image_bits, 0)
    heard = jnp.asarray(False)
    for contact in plan.contact_ticks:
        heard |= _between(motion.tick, contact)
    sent = jnp.where(heard, craft.downlink_bits_per_tick, 0)
    sent_old = jnp.where(old > images, sent, 0)
    return jnp.maximum(old - sent_old, 0), jnp.maximum(images - (sent - sent_old), 0), stored


def _guide(plan: Manoeuvre, motion: Motion, body: Body) -> control.Guidance:
    phase = (motion.tick + 1) / HALF_SPAN_TICKS - 1
    scalar, x, y, z = (horner(curve, phase) for curve in plan.aim)
    aim = Vec3(x, y, z)
    restarted = plan.restarts & (motion.tick == 0)
    pointing = control.point_camera(body, aim, motion.pointing_error, restarted)
    aligning = control.align(body, Quaternion(scalar, aim), horner(plan.orbit_rate_rad_s, phase))
    return control.Guidance(
        *(choose(plan.mode == DOWNLINK, a, b) for a, b in zip(aligning, pointing, strict=True))
    )


def advance(craft: Spacecraft, plan: Manoeuvre, motion: Motion, *, watchful: bool) -> Motion:
    """Fly one tick. If `watchful`, a flat battery or a runaway wheel ends the step at once."""
    tick = motion.tick + 1
    thrust = thrusters.pulse_torque(craft, plan.last_pulse_ticks, tick)
    body = integrate(craft, motion.body, motion.motor_n_m, thrust)
    gain_j = _energy_gain_j(craft, plan, motion, body)
    old_bits, image_bits, stored = _move_data(craft, plan, motion)

    guidance = _guide(plan, motion, body)
    integrate_s = jnp.where(plan.first_of_episode & (motion.tick == 0), 0, TICK_S)
    command, integral = control.servo(craft, body, guidance, motion.integral_rad, integrate_s)
    steady = control.is_steady(craft, guidance)
    fires = (motion.shutter == ARMED) & steady & _between(motion.tick, plan.shutter_ticks)
    spent = jnp.where(stored, STORED, IDLE)
    shutter = jnp.where(motion.shutter == EXPOSED, spent, jnp.where(fires, EXPOSED, motion.shutter))

    ready = stored | (tick >= plan.last_tick)
    least_j, fastest_rad_s = gain_j, body.wheels_rad_s.largest()
    if watchful:
        ready |= (gain_j <= -plan.battery_j) | (fastest_rad_s >= craft.wheel_limit_rad_s)
        least_j = jnp.minimum(least_j, motion.least_gain_j)
        fastest_rad_s = jnp.maximum(fastest_rad_s, motion.fastest_wheel_rad_s)
    return Motion(
        tick=tick,
        body=body,
        motor_n_m=motion.command_n_m,
        command_n_m=command,
        integral_rad=integral,
        pointing_error=guidance.error,
        energy_gain_j=gain_j,
        least_gain_j=least_j,
        fastest_wheel_rad_s=fastest_rad_s,
        old_bits=old_bits,
        image_bits=image_bits,
        shutter=shutter,
        ready=ready,
    )
