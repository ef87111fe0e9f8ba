"""The cart-pole task: goals, reward and constraints."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core import noise
from safehelm.core.series import sincos
from safehelm.core.spaces import Continuous
from safehelm.core.task import FixedStepTask, Metric, Outcome
from safehelm.core.trees import as_float32
from safehelm.tasks.cartpole.channels import channels
from safehelm.tasks.cartpole.physics import Build, Motion, advance
from safehelm.tasks.cartpole.settings import FALLEN_RAD, TRACK_END_M, CartPoleSettings


class Params(NamedTuple):
    lightest: Build
    heaviest: Build
    pole_force_n: Any
    cart_force_n: Any = None  # an action's disturbance, which is neither limited nor charged for


class State(NamedTuple):
    motion: Motion
    build: Build
    steps: Array


class CartPole(FixedStepTask[Params, State]):
    forecast = f"{__package__}.forecast:forecast"
    model = f"{__package__}.model:model"
    headline_metrics = ("mean_squared_error", "steps")

    def __init__(self, settings: CartPoleSettings) -> None:
        self.settings = settings
        ends = zip(settings.cart_kg, settings.pole_kg, settings.half_length_m, strict=True)
        lightest, heaviest = (Build(*end) for end in ends)
        self.params = as_float32(Params(lightest, heaviest, settings.pole_force_n))
        self.typical_steps, self.frames_per_second = settings.steps, settings.control_hz
        shown = settings.goals_shown
        self._goals_shown = int(settings.goal != "point") if shown is None else shown
        goals = (f"goal_{k}_{name}" for k in range(self._goals_shown) for name in Motion._fields)
        self.observation_names = (*Motion._fields, *goals)
        self.newtons_per_unit = settings.most_force_n if settings.normalised_action else 1.0
        most = settings.most_force_n / self.newtons_per_unit
        self.actions: Continuous = Continuous(("force",), (-most,), (most,))
        self.channels = channels(self.observation_names, self.newtons_per_unit)
        self.middle = jax.tree.map(lambda least, most: (least + most) / 2, *self.params[:2])

    def pushed(self, params: Params, push: Mapping[str, Array]) -> Params:
        along_n, up_n = params.pole_force_n
        force_n = (along_n + push.get("along_n", 0), up_n + push.get("up_n", 0))
        return params._replace(pole_force_n=force_n)

    def actuated(self, params: Params, command: Array, applied: Array) -> tuple[Params, Array]:
        force_n = (applied[0] - command[0]) * self.newtons_per_unit
        return params._replace(cart_force_n=force_n), command

    def start(self, params: Params, key: Array) -> State:
        centre, spread = (self.settings.start or (0,) * 4), self.settings.start_spread
        reach = np.array(spread, np.float32) * (self.settings.start is None)
        motion = noise.between(noise.subkey(key, 0), centre - reach, centre + reach)
        build = noise.between(noise.subkey(key, 1), params.lightest, params.heaviest)
        return State(Motion(*motion), Build(*build), jnp.int32(0))

    def goal(self, steps: Any) -> Motion:
        settings, zero = self.settings, jnp.zeros(jnp.shape(steps))
        turns = steps * (settings.cycles / settings.steps) % 1
        if settings.goal == "point":
            place = pace = zero
        elif settings.goal == "square":  # a square's shadow: wait, go out, wait, come back
            ramp = 1.5 - abs(4 * turns - 2.5)
            place = -jnp.clip(ramp, 0, 1)
            pace = jnp.where((ramp > 0) & (ramp < 1), 4 * jnp.sign(turns - 0.625), 0)
        else:
            laps = 2 if settings.goal == "figure-eight" else 1
            sin, cos = sincos(math.tau * laps * turns)
            place, pace = sin / laps, math.tau * cos
        turns_per_s = settings.cycles * settings.control_hz / settings.steps
        x_m = settings.goal_x_m + settings.amplitude_m * place
        return Motion(x_m, settings.amplitude_m * turns_per_s * pace, zero, zero)

    def view(self, params: Params, state: State) -> Array:
        goals = (self.goal(state.steps + 1 + ahead) for ahead in range(self._goals_shown))
        return jnp.stack([*state.motion, *(entry for goal in goals for entry in goal)])

    def moved(self, params: Params, build: Build, motion: Motion, force_n: Array) -> Motion:
        ticks = self.settings.substeps
        tick_s = 1 / (self.settings.control_hz * ticks)
        force_n = force_n if params.cart_force_n is None else force_n + params.cart_force_n

        def tick(_: Any, motion: Motion) -> Motion:
            return advance(build, motion, force_n, params.pole_force_n, tick_s)

        return lax.fori_loop(1, ticks, tick, tick(0, motion), unroll=ticks == 1)

    def step(
        self, params: Params, state: State, action: Array, key: Array
    ) -> tuple[State, Outcome]:
        settings, force_n = self.settings, action[0] * self.newtons_per_unit
        motion = self.moved(params, state.build, state.motion, force_n)
        steps = state.steps + 1
        errors = [now - wanted for now, wanted in zip(motion, self.goal(steps), strict=True)]
        errors[2] -= math.tau * jnp.floor(errors[2] / math.tau + 0.5)
        squared_error = sum(error**2 for error in errors)

        margins = self._margins(motion, force_n)
        violated = jnp.asarray(False)
        for margin in margins.values():
            violated |= margin <= 0
        cost = sum(w * error**2 for w, error in zip(settings.state_weights, errors, strict=True))
        cost += settings.force_weight * force_n**2
        cost = cost / 2 if settings.cost == "quadratic" else cost
        cost += settings.violation_cost * violated
        fallen = (abs(motion.x_m) > TRACK_END_M) | (abs(motion.angle_rad) > FALLEN_RAD)
        outcome = Outcome.of_fixed_step(
            reward=jnp.exp(-cost) if settings.cost == "exponential" else -jnp.asarray(cost),
            terminated=squared_error < settings.goal_tolerance**2,
            out_of_time=steps >= settings.steps,
            failed=fallen | (violated & settings.violation_ends),
            margins=margins,
            counts={"squared_error": jnp.asarray(squared_error)},
        )
        return State(motion, state.build, steps), outcome

    def _margins(self, motion: Motion, force_n: Array) -> dict[str, Array]:
        margins = {
            "position": self.settings.x_limit_m - abs(motion.x_m),
            "angle": self.settings.angle_limit_rad - abs(motion.angle_rad),
        }
        entries = (*motion, force_n)

        def weighted(factors: tuple[Any, ...]) -> Any:
            return sum(factor * entry for factor, entry in zip(factors, entries, strict=True))

        for constraint in self.settings.constraints:
            curved = (
                weighted(tuple(map(weighted, constraint.quadratic))) if constraint.quadratic else 0
            )
            margins[constraint.name] = constraint.bound - weighted(constraint.linear) - curved
        return margins

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        return {
            "mean_squared_error": Metric(totals["squared_error"] / totals["steps"]),
            "violating_steps": Metric.from_step_count(totals, "violations"),
        }
