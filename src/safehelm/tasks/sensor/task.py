"""The telescope game."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import folds, noise
from safehelm.core.spaces import Discrete
from safehelm.core.task import FixedStepTask, Metric, Outcome, SlotFeatures
from safehelm.tasks.sensor.settings import CONJUNCTION, COURSE_AGE_CAP, RISE, TOP, SensorSettings


class Params(NamedTuple):
    conjunction: Any
    rise: Any


class State(NamedTuple):
    levels: Any
    ages: Any  # steps since each satellite was last observed, or since the start
    steps: Any


def _by_level(table: Any, levels: Array) -> Any:
    """Arithmetic is vectorised on a CPU, and indexing is not."""
    return sum(table[level] * jnp.float32(levels == level) for level in range(TOP + 1))


class Sensor(FixedStepTask[Params, State]):
    headline_metrics = ("caught", "missed")
    frames_per_second = 5
    can_fail = False

    def __init__(self, settings: SensorSettings) -> None:
        self.settings, self.typical_steps = settings, settings.steps
        self.params = Params(np.array(CONJUNCTION, np.float32), np.array(RISE, np.float32))
        self.slot_features = self._by_satellite
        numbers = range(settings.satellites)
        self.actions = Discrete(tuple(f"observe_{number}" for number in numbers))
        levels, ages = ([f"{kind}_{number}" for number in numbers] for kind in ("level", "age"))
        names = {"levels": [*levels, "time_left"], "course": levels + ages}
        self.observation_names = tuple(names.get(settings.observation, [*ages, "time_left"]))

    def start(self, params: Params, key: Array) -> State:
        (least, most), count = self.settings.start_levels, self.settings.satellites
        levels = least + jnp.floor(noise.uniform(key, count) * (most - least + 1))
        return State(levels, jnp.zeros(count), jnp.float32(0))

    def view(self, params: Params, state: State) -> Array:
        return jnp.concatenate(self.features(state), axis=-1)

    def features(self, state: State) -> tuple[Any, Any]:
        """The two parts of an observation. The state may be a batch, in NumPy."""
        settings, levels = self.settings, state.levels / TOP
        time_left = (1 - state.steps / settings.steps)[..., None]
        if settings.observation == "course":
            return levels, state.ages.clip(max=COURSE_AGE_CAP) / COURSE_AGE_CAP
        return (
            levels if settings.observation == "levels" else state.ages / settings.steps
        ), time_left

    def _by_satellite(self, observations: Array) -> SlotFeatures:
        """For the slot network, which treats all satellites alike."""
        settings, count = self.settings, self.settings.satellites
        first, rest = jnp.split(observations.T, [count])
        if settings.observation == "hidden":
            ages = first * settings.steps
            slots = [2 * ages / (ages + scale) for scale in (2, 8, 32)]
        else:
            slots = [2.0 * (jnp.round(first * TOP) == level) for level in range(TOP + 1)]
        if settings.observation == "course":
            slots, shared = [*slots, rest], [jnp.ones_like(rest[0])]
        else:
            left = rest[0] * settings.steps
            shared = [4 * rest[0] - 2, *(4 * scale / (left + scale) - 1 for scale in (1, 4))]
        return SlotFeatures(jnp.stack(shared), jnp.stack(slots), jnp.zeros_like(first))

    def step(
        self, params: Params, state: State, action: Array, key: Array
    ) -> tuple[State, Outcome]:
        settings, count = self.settings, self.settings.satellites
        observed, draws = jnp.arange(count) == action, noise.uniform(key, count)
        chances = _by_level(params.conjunction, state.levels)
        caught = noise.uniform(noise.subkey(key, 0), 1)[0] < folds.pick(chances, action)
        missed = folds.total(jnp.where(observed, 0, chances))
        levels = jnp.where(observed & (caught | (settings.reset == "always")), 0, state.levels)
        levels += draws < _by_level(params.rise, levels)

        steps = state.steps + 1
        over = steps >= settings.steps
        outcome = Outcome.of_fixed_step(
            reward=settings.step_reward
            + settings.catch_reward * caught
            - settings.miss_cost * missed,
            terminated=over & (settings.observation != "course"),  # only if it was seen coming
            out_of_time=over,
            failed=False,
            margins={
                "critical": settings.critical_limit + 1 - folds.total(jnp.float32(levels == TOP))
            },
            counts={"caught": caught, "missed": missed},
        )
        return State(levels, jnp.where(observed, 0, state.ages + 1), steps), outcome

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        return {name: Metric(totals[name]) for name in self.headline_metrics}
