"""The lander task: an episode's start, a step, and how it ends."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import noise
from safehelm.core.channel import Channel
from safehelm.core.spaces import Actions, Continuous, Discrete
from safehelm.core.task import FixedStepTask, Metric, Outcome
from safehelm.core.trees import as_float32
from safehelm.tasks.lander import legs, scoring, terrain
from safehelm.tasks.lander.body import MASS_KG, STEP_S, Body, Pair, blown, fired, gust
from safehelm.tasks.lander.legs import Leg
from safehelm.tasks.lander.momentum import balance_momentum
from safehelm.tasks.lander.scoring import Seen
from safehelm.tasks.lander.settings import LanderSettings

_STILL_M_S, _STILL_RAD_S, _STEPS_TO_SLEEP = 0.01, math.radians(2), 25
_LEG_REACH_M = 0.93  # to a leg's centre, whose speed also keeps the craft awake
_GUST_PHASES = 9999
# Box2D's first step snaps the legs onto their hinges. These are fitted to what that does.
_JOLT_BEND_RAD, _JOLT_RISE_M, _JOLT_SPIN_RAD_M = 0.542, 0.00614, -0.1135


class Params(NamedTuple):
    gravity_m_s2: Any
    wind_n: Any
    turbulence_n_m: Any
    dispersion: Any
    push: Any = None  # a disturbance's sideways force and torque


class State(NamedTuple):
    body: Body
    legs: tuple[Leg, ...]
    heights_m: Array
    gust_phases: Pair  # of the force and of the torque, in steps
    grazing: Array  # the hull is so near the ground that the next step is a crash
    has_touched: Array
    still_steps: Array
    steps: Array

    def seen(self) -> Seen:
        return Seen.of(self.body.hull(), *(leg.touching.astype(jnp.float32) for leg in self.legs))


def _apply_gravity(params: Params, body: Body) -> Body:
    return body._replace(vy_m_s=body.vy_m_s - params.gravity_m_s2 * STEP_S)


class Lander(FixedStepTask[Params, State]):
    observation_names = Seen._fields
    actions: Actions = Discrete(("idle", "left", "main", "right"))
    typical_steps = 100
    frames_per_second = 1 / STEP_S
    forecast = f"{__package__}.forecast:forecast"
    model = f"{__package__}.model:model"
    channels: Mapping[str, Channel] = {
        "observation": Channel(Seen._fields, 0.05, usual=Seen._fields[:6]),
        "dynamics": Channel(
            ("force_n", "torque_n_m"),
            10,
            sizes={"torque_n_m": 0.1},
            hard={"step": 25, "sine": 30, "triangle": 30},
        ),
    }
    headline_metrics = ("on_pad_rate", "touchdown_m_s", "fuel_s", "seconds")

    def __init__(self, settings: LanderSettings) -> None:
        self.settings = settings
        self.params = as_float32(Params(*(getattr(settings, name) for name in Params._fields[:-1])))

    def pushed(self, params: Params, push: Mapping[str, Array]) -> Params:
        return params._replace(push=(push.get("force_n", 0.0), push.get("torque_n_m", 0.0)))

    def start(self, params: Params, key: Array) -> State:
        settings, push_n = self.settings, self.settings.start_push_n
        pushes, phases = (-push_n, push_n), (-_GUST_PHASES, _GUST_PHASES)
        ranges = np.array(
            [settings.start_x_m, settings.start_y_m, pushes, pushes, phases, phases], np.float32
        )
        x_m, y_m, push_x, push_y, *phase = noise.between(noise.subkey(key, 0), *ranges.T)
        vx, vy = push_x * (STEP_S / MASS_KG), push_y * (STEP_S / MASS_KG)
        never, zero = jnp.asarray(False), jnp.int32(0)
        state = State(
            body=Body.of_hull(
                x_m, y_m + _JOLT_RISE_M, jnp.float32(0), vx, vy, vx * _JOLT_SPIN_RAD_M
            ),
            legs=(Leg.free(_JOLT_BEND_RAD),) * 2,
            heights_m=terrain.draw_heights(noise.subkey(key, 1)),
            gust_phases=(jnp.floor(phase[0]), jnp.floor(phase[1])),
            grazing=never,
            has_touched=never,
            still_steps=zero,
            steps=zero,
        )
        state = self._apply_wind(params, state)
        return state._replace(body=_apply_gravity(params, state.body).moved())

    def view(self, params: Params, state: State) -> Array:
        return jnp.stack(state.seen())

    def _apply_wind(self, params: Params, state: State) -> State:
        """Apply one step's wind and disturbance. Both are zero while a leg touches the ground."""
        body, aloft = state.body, ~(state.legs[0].touching | state.legs[1].touching)
        if params.push:
            body = blown(body, *(aloft * load for load in params.push))
        if not self.settings.wind:
            return state._replace(body=body)
        force, torque = state.gust_phases
        body = blown(
            body, aloft * params.wind_n * gust(force), aloft * params.turbulence_n_m * gust(torque)
        )
        return state._replace(body=body, gust_phases=(force + aloft, torque + aloft))

    def step(
        self, params: Params, state: State, action: Array, key: Array
    ) -> tuple[State, Outcome]:
        along, across = (2 * noise.uniform(key, 2) - 1) * params.dispersion
        return self.step_with(params, state, action, (along, across))

    def step_with(
        self, params: Params, state: State, action: Array, scatter: Pair
    ) -> tuple[State, Outcome]:
        """`step`, with the engines' two random numbers given."""
        settings, before = self.settings, state.seen()
        main, side = scoring.powers(action, isinstance(self.actions, Continuous))
        body, state = state.body, self._apply_wind(params, state)
        after_reset = (state.steps == 0) & (state.legs[0].bend_rad > legs.STRAIGHT_RAD)
        loaded = fired(state.body, main, side, scatter)
        body = _apply_gravity(params, balance_momentum(body, loaded, state.legs, after_reset))
        ground = terrain.Ground.near(state.heights_m, body.x_m)
        body, new_legs = legs.advance(body, state.legs, ground)
        hull_gap_m = ground.hull_gap(body)
        crashed = state.grazing | (hull_gap_m < legs.STOPPED_M)
        touching = crashed | new_legs[0].touching | new_legs[1].touching

        leg_m_s2 = body.vx_m_s**2 + (abs(body.vy_m_s) + _LEG_REACH_M * abs(body.spin_rad_s)) ** 2
        bending = jnp.maximum(*(abs(leg.rate_rad_s) for leg in new_legs)) > _STILL_RAD_S
        still = (leg_m_s2 <= _STILL_M_S**2) & ~bending
        touchdown, state = (
            touching & ~state.has_touched,
            state._replace(
                body=body,
                legs=new_legs,
                grazing=hull_gap_m < legs.TOUCHING_M,
                has_touched=state.has_touched | touching,
                still_steps=jnp.where(still, state.still_steps + 1, 0),
                steps=state.steps + 1,
            ),
        )

        after, asleep = state.seen(), state.still_steps >= _STEPS_TO_SLEEP
        failed = (crashed | (abs(after.x) >= 1)) & ~asleep
        reward = scoring.potential(settings, after) - scoring.potential(settings, before)
        reward -= settings.main_fuel_cost * main + settings.side_fuel_cost * abs(side)
        reward = jnp.where(
            asleep, settings.landing_reward, jnp.where(failed, -settings.crash_cost, reward)
        )
        ends = (asleep, crashed & failed)
        books = scoring.bookkeeping(settings, before, after, (main, side), touchdown, ends)
        reward -= settings.time_cost * STEP_S
        return state, Outcome.of_fixed_step(
            reward, asleep, state.steps >= settings.steps, failed, *books
        )

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        return scoring.landing_metrics(totals)


class ContinuousLander(Lander):
    actions = Continuous(("main", "side"), (-1, -1), (1, 1))
