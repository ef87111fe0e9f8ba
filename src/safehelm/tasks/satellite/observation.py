"""The 300 numbers that the agent sees, and their names."""

import math

import jax.numpy as jnp
from jax import Array

from safehelm.tasks.satellite import windows
from safehelm.tasks.satellite.access import orbit_plane
from safehelm.tasks.satellite.constants import (
    DENSITY_BINS,
    EARTH_RADIUS_M,
    EARTH_SPIN_RAD_S,
    LOOKAHEAD_S,
    NEVER_S,
    NO_ECLIPSE_ORBITS,
    ORBIT_S,
    SLOTS,
)
from safehelm.tasks.satellite.earth import ground_velocity
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.scene import Scene
from safehelm.tasks.satellite.state import State
from safehelm.tasks.satellite.tick import Motion
from safehelm.tasks.satellite.vectors import Frame, Vec3, choose

RATE_UNIT_RAD_S = 0.03
SPEED_UNIT_M_S = 7616.5
DENSITY_UNIT = 5.0
ANGLE_UNIT_RAD = math.pi / 2
WINDOW_UNIT_S = 300.0


def _axes(name: str) -> tuple[str, ...]:
    return tuple(f"{name}_{axis}" for axis in "xyz")


SHARED_NAMES = (
    *_axes("rate"),
    *_axes("camera"),
    *_axes("position"),
    *_axes("velocity"),
    "battery",
    "buffer",
    *_axes("wheel"),
    *_axes("sun"),
    "pass_opens",
    "pass_closes",
    "eclipse_starts",
    "eclipse_ends",
    *(f"density_{index}" for index in range(DENSITY_BINS)),
)
SLOT_NAMES = ("priority", *_axes("offset"), "angle", "rate", "opens", "closes")
NAMES = (*SHARED_NAMES, *(f"slot_{k}_{name}" for k in range(SLOTS) for name in SLOT_NAMES))


Entries = dict[str, Array]


def vector(entries: Entries, name: str) -> Vec3:
    return Vec3(*(entries[axis] for axis in _axes(name)))


def named(observations: Array) -> tuple[Entries, Entries]:
    """Split observations into the shared entries and the slots' (with a last axis of slots)."""
    shared = {name: observations[..., index] for index, name in enumerate(SHARED_NAMES)}
    first, width = len(SHARED_NAMES), len(SLOT_NAMES)
    slots = {name: observations[..., first + i :: width] for i, name in enumerate(SLOT_NAMES)}
    return shared, slots


def by_batch(observations: Array) -> tuple[Entries, Entries]:
    """`named`, but with the batch as the last axis, which lets XLA vectorise over it."""
    shared, slots = jnp.split(observations.T, [len(SHARED_NAMES)])
    by_name = slots.reshape(SLOTS, len(SLOT_NAMES), -1).swapaxes(0, 1)
    return dict(zip(SHARED_NAMES, shared, strict=True)), dict(zip(SLOT_NAMES, by_name, strict=True))


def orbit_frame(seen: Entries) -> tuple[Frame, Vec3]:
    """The Hill frame, and the ground velocity in Earth radii a second, in Earth-fixed axes."""
    place = vector(seen, "position")
    velocity = vector(seen, "velocity") * (SPEED_UNIT_M_S / EARTH_RADIUS_M)
    spin = Vec3(-place.y, place.x, jnp.zeros_like(place.z)) * EARTH_SPIN_RAD_S
    return orbit_plane(place, velocity + spin)[0], velocity


def observe(params: Params, scene: Scene, state: State, motion: Motion) -> Array:
    craft, body, now_s = params.craft, motion.body, state.now_s
    position, velocity = scene.track.at(now_s)
    earth = state.sky.earth.frame(now_s)
    hill, _ = orbit_plane(position, velocity)
    camera = body.attitude.z_axis()
    place, motion_over_ground = earth.inward(position), ground_velocity(earth, position, velocity)

    def until(seconds: Array) -> Array:
        return jnp.where(seconds < NEVER_S, seconds - now_s, LOOKAHEAD_S)

    def next_of(instants: Array) -> Array:
        soonest_s = jnp.where(instants > now_s, instants, NEVER_S).min()
        return jnp.minimum((soonest_s - now_s) / ORBIT_S, NO_ECLIPSE_ORBITS)

    next_pass = (scene.passes.closes[:] <= now_s).sum()
    shared = [
        *body.rate_rad_s * (1 / RATE_UNIT_RAD_S),
        *hill.inward(camera),
        *place * (1 / EARTH_RADIUS_M),
        *motion_over_ground * (1 / SPEED_UNIT_M_S),
        state.battery_j / craft.battery_j,
        (motion.old_bits + motion.image_bits) / craft.buffer_bits,
        *body.wheels_rad_s * (1 / craft.wheel_limit_rad_s),
        *hill.inward((state.sky.sun_m(now_s) - position).unit()),
        *(until(edge[next_pass]) / ORBIT_S for edge in scene.passes),
        *(next_of(edge[:]) for edge in scene.eclipses),
    ]

    slots = windows.slots(scene.windows, state.offer, now_s)
    offered = slots.target >= 0  # if not, the slots point at the ground below, for nothing
    sight = choose(offered, slots.place, place.unit()) - place * (1 / EARTH_RADIUS_M)
    camera = earth.inward(camera)
    body_rate = earth.inward(body.attitude.inverse().inward(body.rate_rad_s))
    body_rate = body_rate._replace(z=body_rate.z - EARTH_SPIN_RAD_S)
    sight_rate = motion_over_ground.cross(sight) * (1 / (EARTH_RADIUS_M * sight.dot(sight)))
    per_slot = [
        slots.priority,
        *(earth.inward(axis).dot(sight) for axis in hill),
        camera.angle_to(sight) / ANGLE_UNIT_RAD,
        (body_rate - sight_rate).norm() / RATE_UNIT_RAD_S,
        until(slots.opens) / WINDOW_UNIT_S,
        until(slots.closes) / WINDOW_UNIT_S,
    ]
    density = windows.density(scene.windows, state.offer, now_s) / DENSITY_UNIT
    return jnp.concatenate([jnp.stack(shared), density, jnp.stack(per_slot, axis=1).ravel()])
