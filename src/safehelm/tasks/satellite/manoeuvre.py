"""Beginning a step: reduce all that its ticks need from the orbit to a few polynomials."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.tasks.satellite import thrusters, windows
from safehelm.tasks.satellite.access import orbit_plane, umbra_cosine
from safehelm.tasks.satellite.attitude import integrate
from safehelm.tasks.satellite.constants import (
    AU_M,
    DESAT,
    DOWNLINK,
    EARTH_RADIUS_M,
    IMAGE,
    LONGEST_STEP_S,
    MODE_TICKS,
    NEVER_S,
    SOLAR_FLUX_W_M2,
    TICK_S,
)
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.scene import Scene
from safehelm.tasks.satellite.state import State
from safehelm.tasks.satellite.tick import (
    ARMED,
    CONTACTS,
    CURVE_DEGREE,
    IDLE,
    Curve,
    Manoeuvre,
    Motion,
)
from safehelm.tasks.satellite.vectors import Frame, Quaternion, Vec3, choose

_PHASES = np.polynomial.chebyshev.chebpts1(CURVE_DEGREE + 1)
_MIDDLE = CURVE_DEGREE // 2


def _fit(samples: Array, degree: int = CURVE_DEGREE) -> Curve:
    weights = np.linalg.pinv(np.vander(_PHASES, degree + 1, increasing=True))
    # Differences from the middle sample keep the higher coefficients free of its rounding.
    middle = samples[_MIDDLE]
    terms: list[Any] = [
        sum(w * (samples[node] - middle) for node, w in enumerate(row) if node != _MIDDLE)
        for row in weights.tolist()
    ]
    return (middle + terms[0], *terms[1:])


def _orientations(hill: Frame) -> Quaternion:
    """The sampled frames as quaternions of one sign, so that a polynomial can follow them."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = hill
    # Each row is the quaternion times one of its own components; the largest is the most precise.
    rows = [
        (1 + xx + yy + zz, yz - zy, zx - xz, xy - yx),
        (yz - zy, 1 + xx - yy - zz, xy + yx, zx + xz),
        (zx - xz, xy + yx, 1 - xx + yy - zz, yz + zy),
        (xy - yx, zx + xz, yz + zy, 1 - xx - yy + zz),
    ]
    best, size = rows[0], rows[0][0]
    for index, row in enumerate(rows[1:], 1):
        larger = row[index][_MIDDLE] > size[_MIDDLE]
        best = tuple(jnp.where(larger, a, b) for a, b in zip(row, best, strict=True))  # type: ignore[assignment]
        size = jnp.where(larger, row[index], size)
    scale = 0.5 / jnp.sqrt(size)
    return Quaternion(best[0] * scale, Vec3(*best[1:]) * scale)


def begin(
    params: Params, scene: Scene, state: State, motion: Motion, action: Array
) -> tuple[State, Motion]:
    craft, now_s = params.craft, state.now_s
    mode = jnp.minimum(action, IMAGE)
    window = windows.next_window(scene.windows, state.offer, now_s, jnp.maximum(action - IMAGE, 0))
    target = jnp.where(mode == IMAGE, window.target, -1)

    def ticks_until(seconds: Array, applies: Array) -> Array:
        return jnp.where(applies, (seconds - now_s) * (1 / TICK_S), NEVER_S)

    shutter_ticks = tuple(ticks_until(edge, target >= 0) for edge in (window.opens, window.closes))
    ticks_left = params.time_limit_ticks - state.tick
    longest = jnp.minimum(jnp.array(MODE_TICKS)[mode], ticks_left)
    contact = (scene.contacts.closes[:] <= now_s).sum() + jnp.arange(CONTACTS)
    contacts = (ticks_until(edge[contact], mode == DOWNLINK) for edge in scene.contacts)

    seconds = now_s + jnp.asarray((_PHASES + 1) * (LONGEST_STEP_S / 2), jnp.float32)
    position, velocity = scene.track.at(seconds)
    hill, orbit_rate = orbit_plane(position, velocity)
    hill_turn = _orientations(hill)
    sun = state.sky.sun_m(seconds) - position
    sun_distance = sun.norm()
    sunward = sun * (1 / sun_distance)
    # The flight software knows the target's place, like the shadow, one tick late.
    site = state.sky.earth.frame(seconds - TICK_S).outward(window.place)
    sight = choose(target >= 0, site - position * (1 / EARTH_RADIUS_M), -hill.x)
    aim = choose(mode == DOWNLINK, hill_turn.vector, choose(mode == IMAGE, sight, -sunward))
    earlier = (position - velocity * TICK_S).unit()
    limb, sun_size = umbra_cosine(position.norm(), sun_distance)
    sunlight = sunward * (SOLAR_FLUX_W_M2 * craft.panel_m2 * (AU_M / sun_distance) ** 2)

    # Desaturation is planned from the wheel speeds after the first tick, whose torque is known.
    still = Vec3.of((0.0, 0.0, 0.0))
    wheels = integrate(craft, motion.body, motion.motor_n_m, still).wheels_rad_s
    last_pulses = thrusters.last_pulse_ticks(craft, wheels)
    camera_w = jnp.where(mode == IMAGE, craft.camera_power_w, 0)
    transmitter_w = jnp.where(mode == DOWNLINK, craft.transmitter_power_w, 0)

    manoeuvre = Manoeuvre(
        mode=mode,
        restarts=(mode == DESAT) | (mode != state.manoeuvre.mode) | (target != state.target),
        first_of_episode=state.tick == 0,
        last_tick=jnp.minimum(longest, shutter_ticks[1]),
        aim=(_fit(hill_turn.scalar), _fit(aim.x), _fit(aim.y), _fit(aim.z)),
        orbit_rate_rad_s=_fit(orbit_rate, 1),
        sunlight_w=Vec3(*(component[_MIDDLE] for component in sunlight)),
        sun_height=_fit((earlier.dot(sunward) + limb) / sun_size),
        load_w=craft.wheel_power_w + camera_w + transmitter_w,
        battery_j=state.battery_j,
        shutter_ticks=(shutter_ticks[0] - 1e-3, shutter_ticks[1]),  # may open on the dot, at 0
        contact_ticks=tuple(
            (opens - 1e-3, closes) for opens, closes in zip(*contacts, strict=True)
        ),
        last_pulse_ticks=tuple(jnp.where(mode == DESAT, last, -1) for last in last_pulses),
    )
    motion = motion._replace(
        tick=jnp.float32(0),
        energy_gain_j=jnp.float32(0),
        least_gain_j=jnp.float32(np.inf),
        fastest_wheel_rad_s=jnp.float32(0),
        shutter=jnp.where(target >= 0, ARMED, IDLE).astype(jnp.int32),
        ready=jnp.asarray(False),
    )
    return state._replace(target=target, manoeuvre=manoeuvre), motion
