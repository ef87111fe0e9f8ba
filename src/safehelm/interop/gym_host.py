"""A user's Gymnasium environment as a task."""

import functools
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from pydantic import Field

from safehelm.core.errors import InputError
from safehelm.core.host_task import HostTask
from safehelm.core.settings import Settings, Whole
from safehelm.core.spaces import Actions, Continuous, Discrete
from safehelm.core.task import Outcome, SafetySignals
from safehelm.interop.episode_limit import EpisodeLimit

_MOST_ENTRIES, _TYPICAL_STEPS = 10_000, 200
_INFO_SIGNALS = {"failed": SafetySignals.FAILURE.value, "cost": SafetySignals.VIOLATION.value}


class _Rules(Settings):
    failure: Literal["info", "terminated"] = (
        "info"  # what counts as one: info["failed"], or any end
    )
    step_limit: Whole | None = Field(None, ge=1)  # overrides the environment's own


OUR_KEYS = _Rules.model_fields.keys()


class GymSimulator:
    """A `ReferenceSimulator`."""

    side_by_side = 32

    def __init__(
        self, make: Callable[..., Any], rules: _Rules, limit: EpisodeLimit, filmed: bool = False
    ) -> None:
        self._make, self._filmed = make, filmed
        environment = self._open_environment({})
        self._space, self._ends_fail = environment.observation_space, rules.failure == "terminated"
        self._plain, self._size = isinstance(self._space, spaces.Box), spaces.flatdim(self._space)
        self._discrete = isinstance(environment.action_space, spaces.Discrete)
        self._action_type = environment.action_space.dtype
        self._is_reset = False
        self._limit, self.step_limit = limit, limit.apply_to(environment)
        # A plain integer, since operations on a flag cost as much as a simple step.
        self.safety_signals = SafetySignals.FAILURE.value if self._ends_fail else 0

    def _open_environment(self, arguments: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
        environment = self._make(**arguments)
        if self._filmed and "rgb_array" in environment.metadata.get("render_modes", ()):
            environment.unwrapped.render_mode = "rgb_array"
        self._environment, self._arguments = environment, arguments
        self._close_environment = weakref.finalize(self, environment.close)
        return environment

    def set_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Rebuild the environment if these constructor arguments differ from its present ones."""
        if arguments != self._arguments:
            self._close_environment()
            self.step_limit = self._limit.apply_to(self._open_environment(arguments))

    def _flat(self, observation: Any) -> np.ndarray:
        given = observation if self._plain else spaces.flatten(self._space, observation)
        flat = np.asarray(given).ravel()
        if len(flat) != self._size:
            raise ValueError(
                f"its observation has {len(flat)} numbers, but its space has {self._size}"
            )
        return flat

    def reset(self, key: np.ndarray) -> np.ndarray:
        self._steps, self._is_reset = 0, True
        return self._flat(self._environment.reset(seed=(int(key[0]) ^ int(key[1])) >> 1)[0])

    def step(self, action: Any) -> tuple[np.ndarray, Outcome]:
        action = int(action) if self._discrete else action.astype(self._action_type)
        observation, reward, terminated, truncated, info = self._environment.step(action)
        self._steps += 1
        failed = terminated if self._ends_fail else self._read_signal(info, "failed")
        violated = self._read_signal(info, "cost") or failed
        failed, over = bool(failed), bool(terminated or failed)
        cut = not over and bool(truncated or self._reached_limit())
        margins = {"cost": -1.0 if violated else 1.0}
        reward = reward if type(reward) is float else np.asarray(reward).item()
        return self._flat(observation), Outcome._make(
            (reward, 0.0, 1.0, over, cut, failed, margins, {})
        )

    def _read_signal(self, info: Mapping[str, Any], key: str) -> bool:
        """Whether `info[key]` is above zero. Its presence makes the signal a measured one."""
        if (value := info.get(key)) is None:
            return False
        self.safety_signals |= _INFO_SIGNALS[key]
        greatest = value if isinstance(value, float | int) else np.max(value)
        if math.isnan(greatest):
            raise ValueError(f'info["{key}"] is NaN')
        return bool(greatest > 0)

    def _reached_limit(self) -> bool:
        if self.step_limit is None:
            return self._limit.should_truncate(self._steps)
        return self._steps >= self.step_limit

    def get_action_mask(self) -> np.ndarray | None:
        """None before the first reset."""
        return self._environment.get_wrapper_attr("action_masks")() if self._is_reset else None

    def picture(self) -> np.ndarray | None:
        if self._environment.unwrapped.render_mode != "rgb_array":
            return None
        try:
            return self._environment.unwrapped.render()
        except gymnasium.error.DependencyNotInstalled:
            return None


def _actions(space: spaces.Space[Any]) -> Actions:
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Discrete(tuple(f"action_{index}" for index in range(space.n)))
    if isinstance(space, spaces.Box) and len(space.shape) == 1:
        low, high = space.low.astype(float), space.high.astype(float)
        if (
            np.issubdtype(space.dtype, np.floating)
            and (low < high).all()
            and (high - low < 1e30).all()
        ):
            names = tuple(f"action_{index}" for index in range(len(low)))
            return Continuous(names, tuple(low.tolist()), tuple(high.tolist()))
    raise InputError(
        f"its actions are {space}; they should be Discrete from 0, or a flat Box of floats with "
        "finite bounds. gymnasium.wrappers.TransformAction can convert them"
    )


def task_of(
    name: str,
    make: Callable[..., Any],
    environment: gymnasium.Env[Any, Any],
    given: Mapping[str, Any],
) -> HostTask:
    rules, space = (
        _Rules.read({k: x for k, x in given.items() if k in OUR_KEYS}, "task"),
        environment.observation_space,
    )
    if not space.is_np_flattenable or (size := spaces.flatdim(space)) > _MOST_ENTRIES:
        raise InputError(f"its observations are {space}; at most {_MOST_ENTRIES:,} numbers fit")
    actions, number, flag = (
        _actions(environment.action_space),
        *(jax.ShapeDtypeStruct((), kind) for kind in (np.float32, bool)),
    )
    outcome = Outcome._make((number, number, number, flag, flag, flag, {"cost": number}, {}))
    names = tuple(f"observation_{index}" for index in range(size))
    limit = EpisodeLimit(make, rules.step_limit)
    simulator = functools.partial(GymSimulator, make, rules, limit)
    task = HostTask(name, simulator, names, actions, outcome)

    first, second = GymSimulator(lambda: environment, rules, limit), task.make()
    if second._environment.unwrapped is environment.unwrapped:
        raise InputError(f"{name} should make a new environment each time that it is called")
    first.reset(np.zeros(2, np.uint32))
    first.step(0 if isinstance(actions, Discrete) else np.add(actions.low, actions.high) / 2)
    task.observation_space = space
    task.has_action_masks = environment.has_wrapper_attr("action_masks")
    task.safety_signals = SafetySignals(first.safety_signals)
    task.typical_steps = min(first.step_limit or _TYPICAL_STEPS, _TYPICAL_STEPS)
    task.frames_per_second = environment.metadata.get("render_fps") or 30
    return task
