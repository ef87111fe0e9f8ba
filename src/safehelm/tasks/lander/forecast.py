"""For the predictive filter: flight over the highest terrain there can be, backed by a hover.

The ground is known only on the pad, so only there may a forecast end in a touchdown.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.core import folds
from safehelm.core.forecast import Forecast
from safehelm.core.spaces import Continuous
from safehelm.tasks.lander import scoring, terrain
from safehelm.tasks.lander.body import STEP_S, Body, fired
from safehelm.tasks.lander.task import Lander

_STEPS, _ADRIFT_M_S = 150, 1.0
_SURE_THRUST = 0.85  # the engines scatter
_STANDING_M, _FOOT_REACH_M = 0.72, 0.9  # of the centre of mass above the feet; of a foot aside
_EDGE_ALLOWANCE_M = 3.0  # too little thrust is not the worst case for drift
# The hardest touchdown, and how far from the pad's middle:
_SINK_M_S, _SLIDE_M_S, _TILT_RAD, _SPIN_RAD_S, _ASIDE_M = 0.8, 0.5, 0.07, 0.4, 1.5


class _Flight(NamedTuple):
    body: Body
    down: Array


def forecast(task: Lander) -> Forecast:
    continuous = isinstance(task.actions, Continuous)

    def believed(observation: Array) -> _Flight:
        return _Flight(Body.of_hull(*scoring.Seen(*observation).hull()), jnp.asarray(False))

    def advance(flight: _Flight, action: Array) -> tuple[_Flight, dict[str, Array]]:
        main, side = (_SURE_THRUST * power for power in scoring.powers(action, continuous))
        body = fired(flight.body, main, side, (0.0, 0.0))
        body = body._replace(vy_m_s=body.vy_m_s - task.params.gravity_m_s2 * STEP_S).moved()
        aside_m, tilt_rad = abs(body.x_m - terrain.WIDTH_M / 2), abs(body.angle_rad)
        feet_m = body.y_m - _STANDING_M - _FOOT_REACH_M * jnp.minimum(tilt_rad, 0.7)
        height_m = feet_m - terrain.highest_m(aside_m + _FOOT_REACH_M)
        measures = (-body.vy_m_s, abs(body.vx_m_s), tilt_rad, abs(body.spin_rad_s), aside_m)
        limits = (_SINK_M_S, _SLIDE_M_S, _TILT_RAD, _SPIN_RAD_S, _ASIDE_M)
        gentle = folds.least(1 - x * (1 / most) for x, most in zip(measures, limits, strict=True))
        inside_m = terrain.WIDTH_M / 2 - _EDGE_ALLOWANCE_M - aside_m
        upright = task.settings.tilt_limit_rad - tilt_rad
        margin = folds.least([jnp.maximum(height_m, gentle), inside_m, upright])
        down = flight.down | ((feet_m < terrain.highest_m(0.0)) & (gentle > 0))
        return _Flight(body, down), {"flight": jnp.where(flight.down, 1, margin)}

    def backup(flight: _Flight) -> Array:
        """Lean against the drift and towards the pad, and stop sinking."""
        body = flight.body
        lean_rad = jnp.clip(
            0.15 * body.vx_m_s + 0.03 * (body.x_m - terrain.WIDTH_M / 2), -0.45, 0.45
        )
        turn = 3 * (lean_rad - body.angle_rad) - body.spin_rad_s
        brakes = body.vx_m_s * body.angle_rad > 0.3
        lifts = ((body.vy_m_s < 0.3) | brakes) & (abs(body.angle_rad) < 1)
        if continuous:
            side = jnp.where(abs(turn) > 0.15, -jnp.sign(turn), 0)
            return jnp.stack([jnp.where(lifts, 1.0, -1.0), side]).astype(jnp.float32)
        turns = abs(turn) > jnp.where(lifts, 0.6, 0.15)
        return jnp.where(turns, jnp.where(turn > 0, 1, 3), 2 * lifts).astype(jnp.int32)

    def settled(flight: _Flight) -> Array:
        """No longer sinking, nor drifting outward."""
        body = flight.body
        outward_m_s = body.vx_m_s * jnp.sign(body.x_m - terrain.WIDTH_M / 2)
        return jnp.where(flight.down, 1, _ADRIFT_M_S - jnp.maximum(outward_m_s, -body.vy_m_s))

    return Forecast(believed, advance, backup, _STEPS, settled)
