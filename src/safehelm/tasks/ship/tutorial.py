"""The task of the tutorial "OpenAI Gym from scratch": a point ship in a straight channel."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import noise
from safehelm.core.channel import Channel
from safehelm.core.integration import runge_kutta
from safehelm.core.series import sincos
from safehelm.core.task import FixedStepTask, Metric, Outcome
from safehelm.tasks.ship.helm import Helm
from safehelm.tasks.ship.settings import TutorialSettings
from safehelm.tasks.ship.tutorial_model import Motion, slopes

CHANNEL_M, HALF_WIDTH_M, STEP_S = 5000.0, 150.0, 10.0
_SUBSTEPS = 2


class State(NamedTuple):
    motion: Motion
    rudder: Array  # the last one applied, not mirrored
    steps: Array


def _side(motion: Motion) -> Array:
    """The agent sees and acts as if it were on the positive side. On the line, it is."""
    return jnp.where(motion.y_m < 0, -1.0, 1.0)


def _distance_m(motion: Motion) -> Array:
    beyond_m = motion.x_m - jnp.clip(motion.x_m, 0, CHANNEL_M)
    return jnp.sqrt(beyond_m**2 + motion.y_m**2)


class TutorialShip(FixedStepTask[None, State]):
    observation_names = ("distance_m", "heading_rad", "vx_m_s", "vy_m_s", "turn_rad_s")
    headline_metrics = ("finished_rate", "mean_distance_m")
    typical_steps = 270
    frames_per_second = 25
    params = None
    channels: Mapping[str, Channel] = {
        "observation": Channel(
            observation_names,
            1.0,
            sizes=dict(zip(observation_names, (10, 0.05, 0.1, 0.1, 0.001), strict=True)),
        )
    }

    def __init__(self, settings: TutorialSettings) -> None:
        self.settings, self._detailed = settings, settings.model == "detailed"
        discrete = settings.actions == "discrete"
        self.helm = Helm({"rudder": 21} | ({"throttle": 3} if self._detailed else {}), discrete)
        self.actions = self.helm.actions
        self._lenient = self._detailed and discrete  # that original starts and may spin faster

    def start(self, params: None, key: Array) -> State:
        settings, zero = self.settings, jnp.float32(0)
        speeds = settings.start_speed_m_s or (1, 2 if self._lenient else 1.5)
        ranges = np.array(
            [settings.start_offset_m, np.radians(settings.start_heading_deg), speeds], np.float32
        )
        y_m, heading_rad, speed_m_s = noise.between(key, *ranges.T)
        sin, cos = sincos(heading_rad)
        drawn = (zero, y_m, heading_rad, speed_m_s * cos, speed_m_s * sin, zero)
        return State(Motion._make(map(jnp.float32, settings.start or drawn)), zero, jnp.int32(0))

    def view(self, params: None, state: State) -> Array:
        now, side = state.motion, _side(state.motion)
        mirrored = (side * now.heading_rad, now.vx_m_s, side * now.vy_m_s, side * now.turn_rad_s)
        return jnp.stack([_distance_m(now), *mirrored])

    def sailed(self, now: Motion, rudder: Array, throttle: Array) -> Motion:
        return runge_kutta(
            lambda _, motion: slopes(motion, rudder, throttle, detailed=self._detailed),
            now,
            STEP_S,
            _SUBSTEPS,
        )

    def step(self, params: None, state: State, action: Array, key: Array) -> tuple[State, Outcome]:
        orders = self.helm.orders(action)
        throttle = (orders[1] + 1) / 10 if self._detailed else jnp.float32(0.2)
        rudder = orders[0] * _side(state.motion)
        state = State(self.sailed(state.motion, rudder, throttle), rudder, state.steps + 1)
        return state, self.judged(state)

    def judged(self, state: State) -> Outcome:
        """The outcome of a step that led to this state."""
        now, distance_m = state.motion, _distance_m(state.motion)
        half_speed = 2 if self._detailed else 2.5
        margins = {
            "bank": 1 - distance_m / HALF_WIDTH_M,
            "heading": 1 - abs(now.heading_rad) / (math.pi / 2),
            "speed": 1 - abs(now.vx_m_s / half_speed - 1),
            "drift": 1 - abs(now.vy_m_s) / 4,
            "turning": 1 - abs(now.turn_rad_s) / (0.4 if self._lenient else 0.2),
        }
        inside = jnp.asarray(True)
        for margin in margins.values():
            inside &= margin >= 0
        finished = inside & (now.x_m > CHANNEL_M)
        return Outcome.of_fixed_step(
            reward=jnp.where(inside, self._reward(now, distance_m), -self.settings.failure_cost),
            terminated=finished | (now.x_m < -1),
            out_of_time=state.steps >= self.settings.steps,
            failed=~inside,
            margins=margins,
            counts={"finished": finished, "distance_m": distance_m},
        )

    def _reward(self, now: Motion, distance_m: Array) -> Array:
        heading_deg, turn_deg_s = (
            jnp.degrees(abs(now.heading_rad)),
            jnp.degrees(abs(now.turn_rad_s)),
        )
        if self._detailed:
            most = 15 / 24
            costs = (
                heading_deg / 144,
                turn_deg_s / 96,
                distance_m / 96,
                now.vy_m_s**2 / 120,
                (1.5 - now.vx_m_s) / 6,
            )
        else:
            most = 1
            costs = (
                heading_deg * 8 / 90,
                turn_deg_s / 20,
                distance_m / 30,
                abs(now.vy_m_s) / 4,
                abs(now.vx_m_s - 2) / 2,
            )
        names = ("heading", "turning", "distance", "drift", "speed")
        weights = (getattr(self.settings, f"{name}_weight") for name in names)
        return jnp.asarray(most - sum(w * cost for w, cost in zip(weights, costs, strict=True)))

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        return {
            "finished_rate": Metric(totals["finished"] > 0, "event"),
            "mean_distance_m": Metric(totals["distance_m"] / totals["steps"]),
        }
