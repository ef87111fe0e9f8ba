"""How fast the wheels will spin during a slew, foreseen from one observation.

A wheel can pass its limit in mid-slew, and whether it does depends on the slew's axis in the body.
The observation gives the camera's direction but not the roll about it, so that is inferred first.
Vectors are in the Hill frame unless named otherwise, and angles and rates in radians.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from safehelm.core.fusion import staged
from safehelm.core.series import atan
from safehelm.tasks.satellite.constants import EARTH_SPIN_RAD_S
from safehelm.tasks.satellite.observation import RATE_UNIT_RAD_S, Entries, vector
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Frame, Vec3, choose

HALF_TURN_RAD = math.radians(170)  # from here on, a slew may go either way round
_SLOWEST_TELLING_RATE = 3e-6
_RATE_MISMATCH = 0.1  # between the inferred and the measured rate, beyond which neither is trusted
_SLOWING_S = 52.0  # by then even a half turn is slowing down
SLEW_S_PER_ROOT_RAD = 52.0  # a fit to the time that the default spacecraft takes to an image


class Roll(NamedTuple):
    body: Frame
    known: Array


class Slew(NamedTuple):
    """The fastest wheel, as a share of the limit."""

    peak: Array
    at_rest: Array  # afterwards


def infer_roll(
    camera: Vec3,
    body_rate: Vec3,
    sight_rates: Vec3,
    rate_errors: Array,
    min_rate_rad_s: float = _SLOWEST_TELLING_RATE,
    max_mismatch: float = _RATE_MISMATCH,
) -> Roll:
    """Find the body's axes by comparing its rate as seen in the body and from the slots.

    Each slot reports the distance (`rate_errors`) between the body's rate and its own line of
    sight's (`sight_rates`), so together they locate that rate in the Hill frame. Slots are the
    first axis. The roll is known if the body's rate across the camera exceeds `min_rate_rad_s`,
    and the inferred rate differs from it by less than the fraction `max_mismatch`.
    """
    x_axis, y_axis = Vec3.of((1.0, 0.0, 0.0)), Vec3.of((0.0, 1.0, 0.0))
    # Sight rates have almost no along-track part. Keeping that direction to one unknown keeps the
    # least-squares problem well scaled.
    first = camera.cross(choose(abs(camera.y) < 0.999, y_axis, x_axis)).unit()
    second = camera.cross(first)
    sight_squared, rate_squared = sight_rates.dot(sight_rates), body_rate.dot(body_rate)
    weight = 1 / (sight_squared + rate_squared + 1e-12)
    known_part = (rate_squared + sight_squared - rate_errors**2) / 2
    measured = (known_part - body_rate.z * camera.dot(sight_rates)) * weight
    along_first, along_second = first.dot(sight_rates) * weight, second.dot(sight_rates) * weight

    def projection(values: Array, onto: Array) -> Array:
        return (values * onto).sum(axis=0) / ((onto * onto).sum(axis=0) + 1e-20)

    overlap = projection(along_second, along_first)
    share_first = projection(measured, along_first)
    b = projection(measured - share_first * along_first, along_second - overlap * along_first)
    a = share_first - overlap * b
    inferred, across = jnp.hypot(a, b), jnp.hypot(body_rate.x, body_rate.y)
    known = (across > min_rate_rad_s) & (abs(inferred - across) < max_mismatch * across)
    cos = jnp.where(known, (a * body_rate.x + b * body_rate.y) / (inferred * across), 1)
    sin = jnp.where(known, (b * body_rate.x - a * body_rate.y) / (inferred * across), 0)
    return Roll(Frame(first * cos + second * sin, second * cos - first * sin, camera), known)


def roll_of(
    seen: Entries, slot: Entries, hill: Frame, ground_velocity: Vec3, *limits: float
) -> Roll:
    """`infer_roll`, with its optional `limits`, for an observation and its `orbit_frame`."""
    offset, pole = vector(slot, "offset"), Vec3(hill.x.z, hill.y.z, hill.z.z)
    passing = hill.inward(ground_velocity).cross(offset) * (1 / offset.dot(offset))
    rate, errors = vector(seen, "rate") * RATE_UNIT_RAD_S, slot["rate"] * RATE_UNIT_RAD_S
    return infer_roll(
        vector(seen, "camera"), rate, passing + pole * EARTH_SPIN_RAD_S, errors, *limits
    )


def before(first: Array, slots: Array) -> Array:
    return jnp.concatenate([first[None], slots])


def by_action(sun_then_slots: Array, downlink: Array) -> Array:
    """Charging and desaturating both face the Sun."""
    return jnp.concatenate([sun_then_slots[:1], downlink[None], sun_then_slots])


def slew_seconds(angle: Array | float) -> Array:
    return SLEW_S_PER_ROOT_RAD * jnp.sqrt(jnp.abs(angle)) + 1


def _steering_rate(craft: Spacecraft, sigma: Array) -> Array:
    reach = craft.slew_limit_rad_s * (2 / math.pi)
    return reach * atan(sigma * (craft.steering_linear + craft.steering_cubic * sigma**2) / reach)


def momentum(craft: Spacecraft, body_rate: Vec3, wheels: Vec3) -> Vec3:
    """The whole spacecraft's, in the body. Like `wheels`, it is in units of one wheel's limit."""
    return wheels + craft.inertia_kg_m2 * body_rate * (1 / capacity_n_m_s(craft))


def capacity_n_m_s(craft: Spacecraft) -> Array:
    return craft.wheel_inertia_kg_m2 * craft.wheel_limit_rad_s


def swing_inertia(craft: Spacecraft) -> Array:
    """The larger inertia that a swing of the camera can meet."""
    return jnp.maximum(craft.inertia_kg_m2.x, craft.inertia_kg_m2.y)


def slew_share(craft: Spacecraft, angle: Array | float, inertia: Array) -> Array:
    """Roughly the most that a slew of this angle adds to a wheel, as a share of its limit."""
    reachable = jnp.sqrt(craft.wheel_torque_n_m / inertia * angle)
    rate = jnp.minimum(reachable, _steering_rate(craft, jnp.asarray(angle / 5)))
    return inertia * rate / capacity_n_m_s(craft)


def pointing_error(goal: Vec3) -> Vec3:
    """The MRP of a camera that should look along `goal`."""
    chord = jnp.sqrt(goal.x**2 + goal.y**2 + (1 + goal.z) ** 2 + 1e-12)
    return Vec3(goal.y, -goal.x, jnp.zeros_like(chord)) * (2 / (chord * (2 + chord)))


def alignment_error(x: Vec3, y: Vec3, z: Vec3) -> Vec3:
    """The MRP of a body whose axes should lie along these."""
    sine = Vec3(z.y - y.z, x.z - z.x, y.x - x.y)
    chord = jnp.sqrt(jnp.maximum(1 + x.x + y.y + z.z, sine.dot(sine) / 4) + 1e-12)
    return sine * (1 / (chord * (2 + chord)))


def slew(
    craft: Spacecraft,
    body_rate: Vec3,
    total: Vec3,
    error: Callable[..., Vec3],
    *goal: Vec3,
    step_s: float = 4.0,
) -> Slew:
    """Turn until `error(*goal)` is zero. The goal is inertial directions, given in the body.

    It is a coarse model: long steps, and a servo that is perfect until it saturates.
    """
    inertia = craft.inertia_kg_m2 * (1 / capacity_n_m_s(craft))
    most_change = craft.wheel_torque_n_m * step_s / capacity_n_m_s(craft)

    def turned(arrow: Vec3, angle: Vec3) -> Vec3:
        first_order = arrow.cross(angle)
        return arrow + first_order * (1 - angle.dot(angle) / 6) + first_order.cross(angle) * 0.5

    @staged
    def step(_: Array, carry: tuple[Vec3, list[Vec3], Array]) -> tuple[Vec3, list[Vec3], Array]:
        rate, fixed, fastest = carry
        total, *goal = ahead = [turned(arrow, rate * step_s) for arrow in fixed]
        wanted = Vec3(*(-_steering_rate(craft, sigma) for sigma in error(*goal)))
        wheels = fixed[0] - inertia * rate
        wheels += (total - inertia * wanted - wheels).clip(most_change)
        new_rate = (total - wheels) * Vec3(*(1 / axis for axis in inertia))
        extra = (new_rate - rate) * (step_s / 2)
        fixed = [arrow + arrow.cross(extra) for arrow in ahead]
        return new_rate, fixed, jnp.maximum(fastest, wheels.largest())

    zeros = jnp.zeros_like(goal[0].x)
    spread = Vec3(zeros, zeros, zeros)
    start = (body_rate + spread, [total + spread, *goal], zeros)
    _, (total, *_), fastest = lax.fori_loop(0, round(_SLOWING_S / step_s), step, start)
    return Slew(fastest, total.largest())


def downlink(craft: Spacecraft, body_rate: Vec3, total: Vec3, roll: Roll) -> tuple[Array, Array]:
    """The peak of the slew into the Hill frame, and whether it can be trusted."""
    body = roll.body
    hill_axes = (Vec3(*axis) for axis in zip(*body, strict=True))
    one_way = body.x.x + body.y.y + body.z.z > 1 + 2 * math.cos(HALF_TURN_RAD)
    return slew(craft, body_rate, total, alignment_error, *hill_axes).peak, roll.known & one_way
