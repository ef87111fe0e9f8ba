"""For the predictive filter: the tanker in the channel as it sees it, backed by the autopilot."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from safehelm.core.forecast import Forecast
from safehelm.core.series import sincos
from safehelm.tasks.ship.baselines import pd
from safehelm.tasks.ship.channel import SightedChannel
from safehelm.tasks.ship.task import LENGTHS_AHEAD, UNITS, Ship, State

_SECONDS = 450.0
_ALLOWANCE_M = 30.0  # for the bends between sightings, the current along the channel and the wind


def forecast(task: Ship) -> Forecast:
    params, settings, decide = task.params, task.settings, pd(task)

    def believed(observation: Array) -> State:
        seen = {name: x * UNITS[name] for name, x in zip(UNITS, observation, strict=True)}
        (sin, cos), zero = sincos(seen["heading_error"]), jnp.zeros_like(seen["offset"])
        sightings = ((n * params.ship.length_m, seen[f"curvature_{n}"]) for n in LENGTHS_AHEAD)
        channel: Any = SightedChannel(tuple(sightings))
        return State(
            along_m=zero,
            offset_m=seen["offset"],
            error_rad=seen["heading_error"],
            speeds=(seen["surge"], seen["sway"], seen["turn_rate"]),
            rudder_rad=seen["rudder"],
            shaft=seen["shaft"],
            channel=channel,
            current_m_s=(zero, seen["offset_rate"] - seen["surge"] * sin - seen["sway"] * cos),
            wind_m_s=(zero, zero),
            steps=jnp.int32(0),
        )

    def advance(state: State, action: Array) -> tuple[State, dict[str, Array]]:
        state = task.sailed(params, state, task.helm.orders(action))
        clearance_m = task.bank_clearance_m(params, state) - _ALLOWANCE_M
        return state, {"bank": clearance_m / settings.half_width_m}

    def backup(state: State) -> Array:
        return decide(task.view(params, state)[None])[0]

    return Forecast(believed, advance, backup, math.ceil(_SECONDS / settings.step_s))
