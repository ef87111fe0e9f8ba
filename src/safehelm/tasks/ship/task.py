"""The tanker in a channel."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import channel, noise
from safehelm.core.integration import runge_kutta
from safehelm.core.series import sincos
from safehelm.core.task import FixedStepTask, Metric, Outcome
from safehelm.core.trees import as_float32
from safehelm.tasks.ship import mmg
from safehelm.tasks.ship.channel import Channel, locate
from safehelm.tasks.ship.helm import Helm
from safehelm.tasks.ship.settings import ShipSettings
from safehelm.tasks.ship.wind import wind_load

_LONGEST_SUBSTEP_S = 5.0
LENGTHS_AHEAD = (0, 1, 2, 4)
# What each entry of the observation is divided by, in SI units.
UNITS = {
    "offset": 50.0,
    "heading_error": 0.1,
    "surge": 4.0,
    "sway": 0.5,
    "turn_rate": 0.002,
    "offset_rate": 0.5,
    "rudder": math.radians(35),
    "shaft": 1.0,
    **{f"curvature_{lengths}": 1 / 4000 for lengths in LENGTHS_AHEAD},
}

_FLOWS, _WAYS = ("current", "wind"), ("along", "across")

Pair = tuple[Array, Array]


class Params(NamedTuple):
    ship: mmg.Tanker
    areas_m2: Any
    # Disturbances, along and across like the state's own:
    current_m_s: Any = None
    wind_m_s: Any = None


class State(NamedTuple):
    along_m: Array
    offset_m: Array
    error_rad: Array  # the heading, from the channel's direction there
    speeds: tuple[Array, ...]  # surge, sway and turn, through the water
    rudder_rad: Array
    shaft: Array  # as a share of the balance point for the wanted speed
    channel: Channel
    current_m_s: Pair  # in the channel's axes at the start
    wind_m_s: Pair
    steps: Array


def _seen_from(vector: Pair, angle_rad: Array) -> Pair:
    """In axes turned to starboard by this angle."""
    sin, cos = sincos(angle_rad)
    return vector[0] * cos + vector[1] * sin, vector[1] * cos - vector[0] * sin


def _plus(own: Pair, more: Pair | None) -> Pair:
    return own if more is None else (own[0] + more[0], own[1] + more[1])


def _ground_velocity(params: Params, state: State) -> Pair:
    """Along and across the channel."""
    own = _seen_from((state.speeds[0], state.speeds[1]), -state.error_rad)
    current = _plus(state.current_m_s, params.current_m_s)
    return _plus(own, _seen_from(current, state.channel.direction(state.along_m)))


class Ship(FixedStepTask[Params, State]):
    observation_names = tuple(UNITS)
    forecast = f"{__package__}.forecast:forecast"
    safety = f"{__package__}.safety:safety"
    channels: Mapping[str, channel.Channel] = {
        "observation": channel.Channel(observation_names, 0.2, usual=observation_names[:6]),
        "dynamics": channel.Channel(
            tuple(f"{flow}_{way}_m_s" for flow in _FLOWS for way in _WAYS),
            0.5,
            usual=("current_across_m_s",),
            hard={"step": 0.9, "sawtooth": 1.4, "triangle": 1.4},
        ),
    }
    headline_metrics = ("mean_offset_m", "mean_speed_m_s", "mean_rudder_deg")
    frames_per_second = 15

    def __init__(self, settings: ShipSettings) -> None:
        self.settings, self.typical_steps = settings, settings.steps
        ship = mmg.FULL_SCALE._replace(resistance=settings.resistance)
        self.params = as_float32(Params(ship, (settings.front_area_m2, settings.side_area_m2)))
        shaft = {"shaft": settings.shaft_levels} if settings.propeller else {}
        self.helm = Helm({"rudder": settings.rudder_levels} | shaft, settings.actions == "discrete")
        self.actions = self.helm.actions

    def pushed(self, params: Params, push: Mapping[str, Array]) -> Params:
        flows: dict[str, Any] = {
            f"{flow}_m_s": tuple(push.get(f"{flow}_{way}_m_s", 0.0) for way in _WAYS)
            for flow in _FLOWS
            if any(name.startswith(flow) for name in push)
        }
        return params._replace(**flows)

    def start(self, params: Params, key: Array) -> State:
        settings, zero = self.settings, jnp.float32(0)
        starts = (
            settings.start_offset_m,
            np.radians(settings.start_heading_deg),
            settings.start_speed_m_s,
        )
        currents = (settings.current_along_m_s, settings.current_across_m_s)
        ranges = np.array(
            [*starts, *currents, settings.wind_m_s, np.radians(settings.wind_from_deg)], np.float32
        )
        draws = noise.between(noise.subkey(key, 0), *ranges.T)
        offset_m, error_rad, speed_m_s, along, across, wind_m_s, wind_from_rad = draws
        return State(
            along_m=zero,
            offset_m=offset_m,
            error_rad=error_rad,
            speeds=(speed_m_s, zero, zero),
            rudder_rad=zero,
            shaft=speed_m_s / settings.speed_m_s,  # the balance point is proportional to speed
            channel=Channel.draw(settings, noise.subkey(key, 1)),
            current_m_s=(along, across),
            wind_m_s=_seen_from((-wind_m_s, zero), -wind_from_rad),
            steps=jnp.int32(0),
        )

    def view(self, params: Params, state: State) -> Array:
        places_m = (state.along_m + lengths * params.ship.length_m for lengths in LENGTHS_AHEAD)
        own = (*state.speeds, _ground_velocity(params, state)[1], state.rudder_rad, state.shaft)
        entries = (state.offset_m, state.error_rad, *own, *map(state.channel.curvature, places_m))
        return jnp.stack([x * (1 / unit) for x, unit in zip(entries, UNITS.values(), strict=True)])

    def sailed(self, params: Params, state: State, orders: Array) -> State:
        settings, ship, channel = self.settings, params.ship, state.channel
        least, most = settings.shaft_range
        shaft_order = least + (most - least) * (orders[1] + 1) / 2 if settings.propeller else 1.0
        swing_rad = orders[0] * math.radians(settings.rudder_limit_deg) - state.rudder_rad

        def controls(seconds: Any) -> Pair:
            reach_rad = math.radians(settings.rudder_rate_deg_s) * seconds
            lagging = (state.shaft - shaft_order) * jnp.exp(-seconds / settings.shaft_lag_s)
            return state.rudder_rad + jnp.clip(
                swing_rad, -reach_rad, reach_rad
            ), shaft_order + lagging

        # The step is sailed through the moving water, in the axes of the channel where it begins.
        direction_rad, zero = channel.direction(state.along_m), jnp.zeros_like(state.along_m)
        current = _seen_from(_plus(state.current_m_s, params.current_m_s), direction_rad)

        def load(now: mmg.Motion, wind_m_s: Pair) -> mmg.Load:
            wind = _seen_from(wind_m_s, direction_rad)
            ahead, aside = _seen_from((current[0] - wind[0], current[1] - wind[1]), now.heading_rad)
            speeds = (now.surge_m_s + ahead, now.sway_m_s + aside)
            return wind_load(*speeds, params.areas_m2, ship.length_m)

        def slopes(seconds: Array, now: mmg.Motion) -> mmg.Motion:
            (rudder_rad, shaft), air = controls(seconds), mmg.Load()
            if settings.wind_m_s[1] > 0:
                air = load(now, _plus(state.wind_m_s, params.wind_m_s))
            elif params.wind_m_s:  # without wind the model has no air, so add only the difference
                windy, still = load(now, params.wind_m_s), load(now, (zero, zero))
                air = mmg.Load(*map(jnp.subtract, windy, still, strict=True))
            return mmg.slopes(
                ship, now, rudder_rad, shaft * mmg.balance_rps(ship, settings.speed_m_s), air
            )

        step_s, start = (
            settings.step_s,
            mmg.Motion._make((*state.speeds, zero, state.offset_m, state.error_rad)),
        )
        end = runge_kutta(slopes, start, step_s, math.ceil(step_s / _LONGEST_SUBSTEP_S))
        moved_m = (end.x_m + current[0] * step_s, end.y_m + current[1] * step_s)
        (along_m, offset_m), (rudder_rad, shaft) = (
            locate(channel, state.along_m, *moved_m),
            controls(step_s),
        )
        return state._replace(
            along_m=along_m,
            offset_m=offset_m,
            error_rad=end.heading_rad + (direction_rad - channel.direction(along_m)),
            speeds=end[:3],
            rudder_rad=rudder_rad,
            shaft=shaft,
            steps=state.steps + 1,
        )

    def bank_clearance_m(self, params: Params, state: State) -> Array:
        """Of the hull's nearest corner."""
        widest_m = jnp.float32(0)
        for ahead, aside in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
            corner = (ahead * params.ship.length_m / 2, aside * params.ship.beam_m / 2)
            ahead_m, aside_m = _seen_from(corner, -state.error_rad)
            offset_m = locate(state.channel, state.along_m, ahead_m, state.offset_m + aside_m)[1]
            widest_m = jnp.maximum(widest_m, abs(offset_m))
        return self.settings.half_width_m - widest_m

    def step(
        self, params: Params, state: State, action: Array, key: Array
    ) -> tuple[State, Outcome]:
        settings, state = self.settings, self.sailed(params, state, self.helm.orders(action))
        along_m_s, across_m_s = _ground_velocity(params, state)
        speed_m_s, clearance_m = (
            jnp.sqrt(along_m_s**2 + across_m_s**2),
            self.bank_clearance_m(params, state),
        )
        misses = (
            state.offset_m / settings.offset_scale_m,
            state.error_rad / math.radians(settings.heading_scale_deg),
            (speed_m_s - settings.speed_m_s) / settings.speed_scale_m_s,
        )
        rudder = state.rudder_rad / math.radians(settings.rudder_limit_deg)
        reward = jnp.exp(-sum(miss**2 for miss in misses)) - settings.rudder_cost * rudder**2
        aground = ~(clearance_m > 0)
        return state, Outcome.of_fixed_step(
            reward=jnp.where(aground, -settings.bank_cost, reward),
            terminated=False,
            out_of_time=state.steps >= settings.steps,
            failed=aground,
            margins={"bank": clearance_m / settings.half_width_m},
            counts={
                "offset_m": abs(state.offset_m),
                "speed_m_s": speed_m_s,
                "rudder_deg": jnp.degrees(abs(state.rudder_rad)),
            },
        )

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        names = ("offset_m", "speed_m_s", "rudder_deg")
        return {f"mean_{name}": Metric(totals[name] / totals["steps"]) for name in names}
