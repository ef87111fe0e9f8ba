"""The risk that each action ends in a wheel overspeed, in its own slew or in a forced one after it.

It is an estimate that makes the slot network cautious. It guarantees nothing.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.tasks.satellite import foresight
from safehelm.tasks.satellite.foresight import HALF_TURN_RAD, by_action
from safehelm.tasks.satellite.observation import RATE_UNIT_RAD_S, WINDOW_UNIT_S, Entries, vector
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Frame, Vec3

_SAFE_PEAK = 0.85  # of the wheel limit; below this a foreseen slew almost never passes it
_LEFT_FAST_MARGIN = 0.18  # a wheel left fast makes the next slew risky, and a shield may force one
_LIKELY_SHARE_OF_WORST = 0.85  # the worst axis and the worst momentum seldom coincide
_NEXT_SLEW_WEIGHT = 0.4  # the next slew may never be forced


class Assessment(NamedTuple):
    peaks: Array  # (actions, batch): how near each slew takes a wheel to its limit, which is 1
    risk: Array  # (actions, batch): 0 if safe, about 1 where failure becomes likely
    roll_known: Array


def _excess(peak: Array) -> Array:
    return jnp.maximum(peak - _SAFE_PEAK, 0) / (1 - _SAFE_PEAK)


def assess(
    craft: Spacecraft, seen: Entries, slot: Entries, hill: Frame, ground_velocity: Vec3
) -> Assessment:
    """`hill` and `ground_velocity` (Earth radii per second) are in Earth-fixed axes."""
    camera, rate = vector(seen, "camera"), vector(seen, "rate") * RATE_UNIT_RAD_S
    offset, sunless = vector(slot, "offset"), -vector(seen, "sun")
    body, known = roll = foresight.roll_of(seen, slot, hill, ground_velocity)
    total = foresight.momentum(craft, rate, vector(seen, "wheel"))
    across = foresight.swing_inertia(craft)

    def blind(angle: Array | float, inertia: Array) -> Array:
        return _LIKELY_SHARE_OF_WORST * (total.norm() + foresight.slew_share(craft, angle, inertia))

    goals = Vec3(*map(foresight.before, sunless, offset.unit(), strict=True))
    angle = camera.angle_to(goals)
    slews = foresight.slew(craft, rate, total, foresight.pointing_error, body.inward(goals))
    closes_s = jnp.pad(slot["closes"] * WINDOW_UNIT_S, ((1, 0), (0, 0)), constant_values=math.inf)
    left = jnp.where(closes_s < foresight.slew_seconds(angle), slews.peak, slews.at_rest)
    foreseen = jnp.maximum(slews.peak, left + _LEFT_FAST_MARGIN)
    pointing = jnp.where(known & (angle < HALF_TURN_RAD), foreseen, blind(angle, across))

    foreseen, sure = foresight.downlink(craft, rate, total, roll)
    downlink = jnp.where(sure, foreseen, blind(math.pi, craft.inertia_kg_m2.largest()))

    peaks = by_action(pointing, downlink)
    back_to_sun = by_action(sunless.angle_to(goals), sunless.angle_to(Vec3.of((0.0, 0.0, 1.0))))
    risk = _excess(peaks) + _NEXT_SLEW_WEIGHT * _excess(blind(back_to_sun, across))
    return Assessment(peaks, risk, known)
