"""What the slot network is shown: the observation, rescaled, and quantities derived from it.

Stored policies depend on these, so a change here needs a new run format.
"""

import jax.numpy as jnp
from jax import Array

from safehelm.core.fusion import apart, as_one_kernel, staged
from safehelm.core.task import SlotFeatures
from safehelm.tasks.satellite import foresight
from safehelm.tasks.satellite.constants import (
    CHARGE,
    DENSITY_BINS,
    DOWNLINK,
    IMAGE,
    LONGEST_STEP_S,
    NO_ECLIPSE_ORBITS,
    ORBIT_S,
)
from safehelm.tasks.satellite.observation import (
    ANGLE_UNIT_RAD,
    RATE_UNIT_RAD_S,
    WINDOW_UNIT_S,
    Entries,
    by_batch,
    orbit_frame,
    vector,
)
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.risk import assess
from safehelm.tasks.satellite.sequels import PATIENCE_S, Chances, likelihood, sequels
from safehelm.tasks.satellite.vectors import Frame, Vec3


def _soft(x: Array) -> Array:
    """Squeeze into (-1, 1), keeping detail near zero."""
    return x / (1 + abs(x))


def _ramp(x: Array, low: float, high: float) -> Array:
    return jnp.clip((x - low) / (high - low), 0, 1)


def _harmonics(cos: Array, sin: Array, count: int) -> list[Array]:
    terms = [cos, sin]
    for _ in range(count - 1):
        terms += [terms[-2] * cos - terms[-1] * sin, terms[-1] * cos + terms[-2] * sin]
    return terms


def _danger(peak: Array) -> list[Array]:
    return [_ramp(peak, 0.4, 1.2), 3 * _ramp(peak, 0.85, 1.05)]


def _slot_features(slot: Entries, peak: Array, velocity: Vec3) -> list[Array]:
    opens_s, closes_s = slot["opens"] * WINDOW_UNIT_S, slot["closes"] * WINDOW_UNIT_S
    priority, offset = slot["priority"], vector(slot, "offset")
    slew_s = foresight.slew_seconds(slot["angle"] * ANGLE_UNIT_RAD)
    wait_s = jnp.maximum(slew_s, opens_s)
    slack_s = jnp.minimum(closes_s, LONGEST_STEP_S) - wait_s
    likely = likelihood(slack_s)
    chances = Chances(offset, opens_s, closes_s, priority * likelihood(closes_s - slew_s))
    after = sequels(chances, velocity, wait_s)
    direction = offset.unit()
    return [
        jnp.ones_like(priority),
        4 * priority - 2,
        2 * likely * priority,
        4 * likely * priority * PATIENCE_S / (wait_s + PATIENCE_S),
        2 * likely - 1,
        2 * _soft(slack_s / 30),
        slew_s / 25 - 1.5,
        4 * _soft(wait_s / 60) - 2,
        2 * _soft((opens_s - slew_s) / 40),
        4 * _soft(closes_s / 200) - 2,
        4 * _soft(closes_s / 2000) - 1,
        2 * direction.y,
        3 * direction.z,
        _soft(slot["rate"] * 3) * 2 - 1,
        *_danger(peak),
        8 * after.best_next - 1,
        4 * _soft(after.all_next) - 1,
        3 * after.worst_loss - 1,
        4 * _soft(after.all_losses / 2) - 1,
    ]


def _shared_features(craft: Spacecraft, seen: Entries, hill: Frame) -> list[Array]:
    camera, sun, wheels = (vector(seen, name) for name in ("camera", "sun", "wheel"))
    total = foresight.momentum(craft, vector(seen, "rate") * RATE_UNIT_RAD_S, wheels).norm()
    room = (1 - seen["buffer"]) * (craft.buffer_bits / craft.image_bits)  # in images
    opens_s, closes_s = seen["pass_opens"] * ORBIT_S, seen["pass_closes"] * ORBIT_S
    eclipse_free = seen["eclipse_starts"] == seen["eclipse_ends"]
    starts, ends = (
        jnp.where(eclipse_free, NO_ECLIPSE_ORBITS, jnp.clip(seen[name], 0, NO_ECLIPSE_ORBITS))
        for name in ("eclipse_starts", "eclipse_ends")
    )
    # The node's longitude and the angle from it fix the ground track, and so the passes ahead.
    tilt = jnp.hypot(hill.z.x, hill.z.y) + 1e-6
    densities = [seen[f"density_{index}"] for index in range(DENSITY_BINS)]
    return [
        *(_soft(axis) for axis in vector(seen, "rate")),
        *camera,
        *sun,
        camera.dot(sun),
        *wheels * 2.0,
        3 * wheels.largest() - 1,
        4 * total - 1,
        3 * _ramp(total, 0.2, 0.45),
        4 * seen["battery"] - 2,
        2 * _ramp(seen["battery"], 0.15, 0),
        2 * _ramp(seen["battery"], 0.4, 0.15),
        4 * seen["buffer"] - 2,
        2 * _ramp(room, 10, 0),
        2 * (room < 0.9999),
        *(2 * _soft(opens_s / scale_s) - 1 for scale_s in (100, 600, 3000)),
        2 * _ramp(opens_s, 300, 200),
        2 * _soft(closes_s / 100) - 1,
        _ramp(closes_s - opens_s, 0, 600),
        2 * starts - 1,
        2 * ends - 1,
        2.0 * (ends < starts),
        *hill.x * 1.5,
        *_harmonics(hill.y.z / tilt, hill.x.z / tilt, 2),
        *_harmonics(-hill.z.y / tilt, hill.z.x / tilt, 6),
        *(2 * _soft(density) for density in densities),
        *(
            3 * _soft(sum(densities[1:count], densities[0]) / count) - 1
            for count in (3, 8, DENSITY_BINS)
        ),
    ]


def slot_features(craft: Spacecraft, observations: Array) -> SlotFeatures:
    return as_one_kernel(lambda: _features(craft, observations))


@staged
def _features(craft: Spacecraft, observations: Array) -> SlotFeatures:
    seen, slot = apart(by_batch, observations)
    hill, ground_velocity = orbit_frame(seen)
    peaks, risk, roll_known = assess(craft, seen, slot, hill, ground_velocity)
    dangers = [*_danger(peaks[CHARGE]), *_danger(peaks[DOWNLINK]), 1.0 * roll_known]
    return SlotFeatures(
        shared=jnp.stack([*_shared_features(craft, seen, hill), *dangers]),
        slots=jnp.stack(_slot_features(slot, peaks[IMAGE:], hill.inward(ground_velocity))),
        risk=risk,
    )
