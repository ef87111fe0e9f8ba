"""The variables that a derived shield is made over, each worked out from one observation.

They only sort situations. How risky each cell is, simulation tells.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from safehelm.core.fusion import as_one_kernel, staged
from safehelm.core.safety import Axis, Grid, Hazard, Safety
from safehelm.core.series import sincos
from safehelm.core.trees import compute_selected_rows, select
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import foresight
from safehelm.tasks.satellite.foresight import by_action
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
from safehelm.tasks.satellite.peak_prediction import predict_peaks
from safehelm.tasks.satellite.task import Satellite
from safehelm.tasks.satellite.trial import Trial
from safehelm.tasks.satellite.vectors import Vec3

_MODES = (*c.MODE_NAMES[: c.IMAGE], *["image"] * c.SLOTS)
_POWER_MODES = tuple("face the Sun" if mode in ("charge", "desat") else mode for mode in _MODES)
_WEIGHTS = (2.0, 1.5, 2.5, *[4 / c.SLOTS] * c.SLOTS)
_LONGEST_NIGHT_S = 2400.0  # an eclipse, and a step before it
_FAINTEST_SUN = 0.967  # at aphelion
_HARMLESS_BOUND, _DOWNLINK_PEAKS = 0.95, (0.58, 0.9)  # in wheel limits
_GYROSCOPIC_GAIN = 0.3
_SURVIVABLE_PEAK = 1.03  # the wheel limit, plus the error of a prediction
_AWAY = (0, 1, 0, 1)  # by mode: whether it turns the panel away from the Sun
_FINE_STEP_S = 2.0
_LIKELY_SHARE_OF_WORST = 0.8  # spreads slews about an unknown axis over the bins of the peak


def _column(by_mode: tuple[Array | float, ...]) -> Array:
    """A row for each action."""
    return jnp.array([[by_mode[min(action, c.IMAGE)]] for action in range(c.ACTIONS)], jnp.float32)


def _longest_s(slot: Entries) -> Array:
    """That each action can last."""
    closes_s = jnp.pad(slot["closes"] * WINDOW_UNIT_S, ((c.IMAGE, 0), (0, 0)), constant_values=1e9)
    return jnp.clip(closes_s, 0, _column(tuple(ticks * c.TICK_S for ticks in c.MODE_TICKS)))


def reserve(craft: Spacecraft, observations: Array) -> list[Array]:
    """The lowest charge ahead if the action gains nothing, and the panel then faces the Sun."""
    seen, slot = by_batch(observations)
    starts_s, ends_s = (seen[name] * c.ORBIT_S for name in ("eclipse_starts", "eclipse_ends"))
    sunlit_s = jnp.where(ends_s < starts_s, 0, jnp.maximum(starts_s, 0))
    dark_s = jnp.where(ends_s < starts_s, ends_s, ends_s - starts_s)
    idle_w, longest_s = craft.wheel_power_w, _longest_s(slot)
    away_s = longest_s * _column(_AWAY)
    extra_w = _column((0, craft.transmitter_power_w, 0, craft.camera_power_w))
    panel_w = _FAINTEST_SUN * c.SOLAR_FLUX_W_M2 * craft.panel_m2
    stored_j = seen["battery"] * craft.battery_j
    after_j = stored_j - (idle_w + extra_w) * away_s
    at_dusk_j = after_j + (panel_w - idle_w) * jnp.maximum(sunlit_s - away_s, 0)
    dark_left_s = jnp.maximum(dark_s - jnp.maximum(away_s - sunlit_s, 0), 0)
    at_dawn_j = jnp.minimum(at_dusk_j, craft.battery_j) - idle_w * dark_left_s
    # The slew to the Sun gains nothing either.
    facing = -vector(seen, "camera").dot(vector(seen, "sun"))
    turning_s = foresight.slew_seconds(math.pi) * jnp.where(away_s > 0, 1, (1 - facing) / 2)
    lost_j = turning_s * jnp.where(sunlit_s > 0, panel_w, 0)
    filled = at_dusk_j - lost_j > craft.battery_j
    lowest_j = jnp.minimum(after_j - idle_w * turning_s, at_dawn_j - jnp.where(filled, 0, lost_j))
    return [lowest_j / craft.battery_j]


def _momentum(craft: Spacecraft, seen: Entries, slot: Entries) -> tuple[Vec3, Array]:
    """The whole spacecraft's now, and the most that each action may have to reckon with."""
    rate, wheels = vector(seen, "rate") * RATE_UNIT_RAD_S, vector(seen, "wheel")
    total, capacity_n_m_s = foresight.momentum(craft, rate, wheels), foresight.capacity_n_m_s(craft)
    # In mid-slew, thrusters fired against the wheels' speeds add momentum. And gyroscopic torque
    # saturates the motors, so that the next slew overshoots as if there were more.
    turning = (total - wheels).norm()
    kick = _column((0, 0, craft.pulse_efficiency, 0)) * turning + _GYROSCOPIC_GAIN * turning**2
    drift = _longest_s(slot) * (
        Vec3(*map(jnp.asarray, craft.disturbance_n_m)).norm() / capacity_n_m_s
    )
    return total, total.norm() + kick + drift


def _slew_shares(craft: Spacecraft, seen: Entries, slot: Entries) -> Array:
    """The most that each action's slew can add to a wheel, whatever its axis."""
    rate_rad_s, across = (
        (vector(seen, "rate") * RATE_UNIT_RAD_S).norm(),
        foresight.swing_inertia(craft),
    )
    braking_rad = rate_rad_s**2 * (across / craft.wheel_torque_n_m)  # out and back
    to_sun = vector(seen, "camera").angle_to(-vector(seen, "sun"))
    angles = foresight.before(to_sun, slot["angle"] * ANGLE_UNIT_RAD) + braking_rad
    aligning = foresight.slew_share(craft, math.pi, craft.inertia_kg_m2.largest())
    return by_action(foresight.slew_share(craft, angles, across), aligning + 0 * to_sun)


def wheel_loads(craft: Spacecraft, observations: Array) -> list[Array]:
    """The momentum, and how hard the slew is, from 0 to 1.

    That is its share beside a half turn's. A downlink may also roll the heaviest axis, which alone
    nearly fills a wheel; so unless the momentum is small, its peak is foreseen.
    """
    seen, slot = by_batch(observations)
    (total, most), shares = _momentum(craft, seen, slot), _slew_shares(craft, seen, slot)
    doubtful = most[c.DOWNLINK] + shares[c.DOWNLINK] > _HARMLESS_BOUND

    @staged
    def foreseen() -> Array:
        roll = foresight.roll_of(seen, slot, *orbit_frame(seen))
        peak, sure = foresight.downlink(craft, vector(seen, "rate") * RATE_UNIT_RAD_S, total, roll)
        least, most = _DOWNLINK_PEAKS
        return jnp.where(doubtful & sure, (peak - least) / (most - least), 1)

    downlink = lax.cond(doubtful.any(), foreseen, lambda: jnp.ones(len(doubtful)))
    hardness = shares / foresight.slew_share(craft, math.pi, foresight.swing_inertia(craft))
    return [most, jnp.where(_column((0, 1, 0, 0)), downlink, hardness)]


def get_peak_variables(craft: Spacecraft, observations: Array) -> list[Array]:
    """The peak wheel speed over an action and a desaturation after it, that over the action alone,
    and the source of both.

    The source is 1 for `predict_peaks`. It is 0 for an estimate that ignores the slew's axis, used
    where the roll angle is unknown or the momentum is too small to need a prediction.
    """
    half_turn = foresight.slew_share(craft, math.pi, foresight.swing_inertia(craft))

    @staged
    def estimate_peaks() -> tuple[list[Array], Array]:
        seen, slot = by_batch(observations)
        most = _momentum(craft, seen, slot)[1]
        action, recovery = most + _slew_shares(craft, seen, slot), most + half_turn * _column(_AWAY)
        peaks = [peak.T * _LIKELY_SHARE_OF_WORST for peak in (action, recovery)]
        return [*peaks, 0 * most.T], most[c.DESAT] + half_turn > _HARMLESS_BOUND

    def predict_variables(rows: Array, estimates: list[Array]) -> list[Array]:
        action, recovery, known = as_one_kernel(lambda: staged(predict_peaks)(craft, rows))
        return select(known, [action.T, recovery.T, jnp.ones_like(action.T)], estimates)

    estimates, needed = as_one_kernel(estimate_peaks)
    action, recovery, source = compute_selected_rows(
        predict_variables, needed, estimates, observations, estimates
    )
    return [jnp.maximum(action, recovery).T, action.T, source.T]


def get_fallback_penalty(peak_with_recovery: Array, peak: Array, source: Array) -> Array:
    """1 for each other action above `_HARMLESS_BOUND`, while a desaturation may still succeed.

    Sampled dangers are averages over a cell, and understate that risk at extreme momentum.
    """
    may_desaturate = (source[c.DESAT] > 0) & (peak[c.DESAT] < _SURVIVABLE_PEAK)
    is_penalized = may_desaturate & (peak_with_recovery > _HARMLESS_BOUND)
    return jnp.where(is_penalized, _column((1, 1, 0, 1)), 0)


def _carried(vector: Vec3, camera: Vec3) -> Vec3:
    """A fixed direction in the body, once the camera has swung the short way to `camera`."""
    axis = Vec3(-camera.y, camera.x, jnp.zeros_like(camera.z))
    along = axis.dot(vector) / jnp.maximum(1 + camera.z, 1e-6)
    return vector * camera.z - axis.cross(vector) + axis * along


def foreseen_peaks(craft: Spacecraft, observations: Array) -> list[Array]:
    """The fastest wheel in the action's own slew, and in a slew from its end to the Sun.

    Only stored shield files that were derived over these variables use them.
    """
    seen, slot = by_batch(observations)
    hill, ground_velocity = orbit_frame(seen)
    body, known = roll = foresight.roll_of(seen, slot, hill, ground_velocity)
    rate, (total, most) = vector(seen, "rate") * RATE_UNIT_RAD_S, _momentum(craft, seen, slot)
    sunless, offset = -vector(seen, "sun"), vector(slot, "offset")
    goals = body.inward(Vec3(*map(foresight.before, sunless, offset.unit(), strict=True)))

    slew_s = foresight.slew_seconds(slot["angle"] * ANGLE_UNIT_RAD)
    end_s = jnp.minimum(
        jnp.maximum(slew_s, slot["opens"] * WINDOW_UNIT_S), _longest_s(slot)[c.IMAGE :]
    )
    ends = body.inward((offset - hill.inward(ground_velocity) * end_s).unit())
    sin, cos = sincos(jnp.float32(math.tau * c.LONGEST_STEP_S / c.ORBIT_S))

    def at_ends(fixed: Vec3) -> Vec3:
        """Given in the body now: as it will be after the downlink, and after each image."""
        x, y, z = body.outward(fixed)
        aligned = (x * cos + y * sin, y * cos - x * sin, z)
        return Vec3(*map(foresight.before, aligned, _carried(fixed, ends), strict=True))

    def both(now: Vec3, later: Vec3) -> Vec3:
        pairs = zip(now, later, strict=True)
        return Vec3(*(jnp.concatenate([a + jnp.zeros_like(b), b]) for a, b in pairs))

    still = goals * 0.0
    starts = both(rate, still), both(total, at_ends(total))
    aims = both(goals, at_ends(body.inward(sunless)))
    slews = foresight.slew(craft, *starts, foresight.pointing_error, aims, step_s=_FINE_STEP_S)
    own, back = jnp.split(slews.peak, 2)
    downlink, sure = foresight.downlink(craft, rate, total, roll)
    own, known = by_action(own, downlink), jnp.where(_column((0, 1, 0, 0)), sure, known)
    back = jnp.concatenate([0 * back[:1], back[:1], 0 * back[:1], back[1:]])
    blind = (most + _slew_shares(craft, seen, slot)) * _LIKELY_SHARE_OF_WORST
    return [jnp.where(known, own, blind), back * known, most, 1.0 * known]


def safety(task: Satellite) -> Safety:
    craft = task.params.craft
    # Only rare, nearly eclipse-free orbits get higher, so more bins would lack samples.
    fullest = max(1 - float(craft.wheel_power_w * _LONGEST_NIGHT_S / craft.battery_j), 0.2)
    reserves = (Axis("reserve", -0.1, round(fullest, 3), 60),)
    charge = Grid(_POWER_MODES, reserves, functools.partial(reserve, craft), single_kernel=True)
    loads = (Axis("momentum", 0, 0.9, 36), Axis("slew", 0, 1, 4))
    peaks = (
        Axis("peak", 0.7, 1.15, 15),
        Axis("next peak", 0.7, 1.2, 5),
        Axis("momentum", 0, 0.9, 3),
        Axis("roll known", 0, 1, 2),
    )
    wheels = Grid(_MODES, loads, functools.partial(wheel_loads, craft), single_kernel=True)
    foreseen = Grid(_MODES, peaks, functools.partial(foreseen_peaks, craft), single_kernel=True)
    predicted_axes = (
        Axis("peak with recovery", 0.6, 1.075, 19),
        Axis("peak", 0.775, 1.075, 3),
        Axis("predicted", 0, 1, 2),
    )
    variables = functools.partial(get_peak_variables, craft)
    predicted = Grid(_POWER_MODES, predicted_axes, variables, fallback_penalty=get_fallback_penalty)
    return Safety(
        hazards=(
            Hazard("battery", 0.1, charge, remedy=c.CHARGE),
            Hazard("wheels", 0.15, wheels, predicted, c.DESAT),  # this also faces the Sun
        ),
        trial=Trial(task.settings),
        samples=1_200_000,
        risk=0.01,
        horizon=6,
        recovery=(c.CHARGE, c.DESAT),
        weights=_WEIGHTS,
        retired_grids=(foreseen,),
    )
