"""The variables that a derived shield is made over, and the starts that it is sampled from."""

import math

import jax.numpy as jnp
from jax import Array

from safehelm.core import noise
from safehelm.core.safety import Axis, Grid, Hazard, Safety
from safehelm.core.spaces import even_levels
from safehelm.tasks.ship.settings import FULL_BEAM_M, ShipSettings
from safehelm.tasks.ship.task import UNITS, Params, Ship, State

# The rudder takes minutes to move the ship aside, so each variable includes where it is heading.
_OFFSET_LEAD_S, _DRIFT_LEAD_S, _TURN_LEAD_S = 60.0, 40.0, 60.0
_TURNING_RAD_S2 = 5e-5  # at full rudder, roughly
_MOST_TURN_RAD_S, _MOST_ERROR_RAD = 0.0025, 0.15


class Trial(Ship):
    """Short episodes from anywhere in the channel, in the middle of any turn."""

    def __init__(self, settings: ShipSettings) -> None:
        super().__init__(settings.usual_scenario().model_copy(update={"steps": 8}))

    def start(self, params: Params, key: Array) -> State:
        state, settings = super().start(params, key), self.settings
        offset, error, turn, rudder, speed = 2 * noise.uniform(noise.subkey(key, 2), 5) - 1
        turn_rad_s = turn * _MOST_TURN_RAD_S
        sway_m_s = -0.4 * params.ship.length_m * turn_rad_s  # it pivots near the bow
        return state._replace(
            offset_m=offset * max(settings.half_width_m - FULL_BEAM_M, 1),
            error_rad=error * _MOST_ERROR_RAD,
            speeds=(settings.speed_m_s * (1 + speed / 3), sway_m_s, turn_rad_s),
            rudder_rad=rudder * math.radians(settings.rudder_limit_deg),
        )


def safety(task: Ship) -> Safety:
    settings, levels = task.settings, task.helm.levels
    orders, *shafts = even_levels(levels).T[..., None]
    wash = 1 + shafts[0] / 2 if shafts else 1.0  # a faster propeller washes the rudder harder
    reach = settings.rudder_rate_deg_s * settings.step_s / settings.rudder_limit_deg

    def variables(observations: Array) -> list[Array]:
        seen = {name: x * UNITS[name] for name, x in zip(UNITS, observations.T, strict=True)}
        rudder = seen["rudder"] / math.radians(settings.rudder_limit_deg)
        rudder += jnp.clip(orders - rudder, -reach, reach)
        turn_rad_s = seen["turn_rate"] - seen["surge"] * seen["curvature_1"]
        return [
            seen["offset"] + _OFFSET_LEAD_S * seen["offset_rate"],
            seen["offset_rate"] + _DRIFT_LEAD_S * seen["surge"] * turn_rad_s,
            turn_rad_s + _TURN_LEAD_S * _TURNING_RAD_S2 * rudder * wash,
        ]

    room_m = settings.half_width_m - FULL_BEAM_M / 2
    axes = (
        Axis("offset ahead, m", -room_m, room_m, 16),
        Axis("drift ahead, m/s", -0.8, 0.8, 16),
        Axis("turn ahead, rad/s", -0.005, 0.005, 12),
    )
    grid = Grid(("any order",) * len(orders), axes, variables)
    hazard = Hazard("bank", 0.2, grid)
    return Safety(
        (hazard,),
        Trial(settings),
        samples=10_000_000,
        risk=0.03,
        horizon=20,
        two_step_horizon=5,
        levels=levels,
    )
