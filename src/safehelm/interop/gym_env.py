"""Any task as a Gymnasium environment, single or vectorised. Keywords are the task's settings."""

import copy
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from safehelm.core import devices
from safehelm.core.canvas import Moment, picture
from safehelm.core.episodes import Stream
from safehelm.core.errors import InputError, unknown
from safehelm.core.lanes import lane_bytes
from safehelm.core.lockstep import Lockstep, Report
from safehelm.core.registry import TASKS
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask
from safehelm.disturbances.build import disturbed
from safehelm.disturbances.settings import DisturbanceSettings
from safehelm.interop.gym_shield import Shielded, VectorShielded

if TYPE_CHECKING:
    from safehelm.core.window import Window

_RENDER_MODES = ["rgb_array", "human"]
_STREAMS_BY_SPLIT = {"train": Stream.TRAINING, "test": Stream.TESTING}
_MOST_BYTES = 8 * 2**30
_SEEDS = 2**32
_LARGEST = float(np.finfo(np.float32).max)


class _Episodes:
    """What the single and the vector environment share."""

    def __init__(
        self, name: str, lanes: int, render_mode: str | None, split: str, settings: Any
    ) -> None:
        self._arguments = (name, lanes, render_mode, split, copy.deepcopy(settings))
        if split not in _STREAMS_BY_SPLIT:
            raise unknown("split", str(split), _STREAMS_BY_SPLIT)
        if render_mode not in (None, *_RENDER_MODES):
            raise unknown("render mode", str(render_mode), _RENDER_MODES)
        settings = dict(settings)
        disturbance = DisturbanceSettings.for_testing(settings.pop("disturbance", None) or {})
        checked = TASKS[name].read(settings, "task")
        devices.start()
        self.task: AnyTask = TASKS[name].build(checked)
        most = _MOST_BYTES // (2 * lane_bytes(self.task))
        if not 1 <= lanes <= most:
            raise InputError(f"num_envs should be from 1 to {most:,} for this task, not {lanes}")
        self.lockstep = Lockstep(disturbed(self.task, disturbance), lanes, _STREAMS_BY_SPLIT[split])
        self.observations: np.ndarray | None = None  # the latest; None before the first reset
        # Installed by shield wrappers during their calls, outermost first. Each takes the actions
        # and which of them are not ignored, and returns the actions to execute.
        self.action_filters: list[Callable[[np.ndarray, np.ndarray], np.ndarray]] = []
        self._name, self._render_mode = name, render_mode
        self._window: Window | None = None
        self._histories: list[list[Moment]] = [[] for _ in range(lanes if render_mode else 0)]

        actions, size = self.task.actions, len(self.task.observation_names)
        self.observation_space = spaces.Box(-_LARGEST, _LARGEST, (size,), np.float32)
        self.action_space: spaces.Space[Any] = (
            spaces.Discrete(len(actions.names))
            if isinstance(actions, Discrete)
            else spaces.Box(np.float32(actions.low), np.float32(actions.high))
        )
        self.metadata = {"render_modes": _RENDER_MODES, "render_fps": self.task.frames_per_second}

    def __deepcopy__(self, memo: dict[int, Any]) -> _Episodes:
        clone = object.__new__(_Episodes)
        vars(clone).update(vars(self), action_filters=[], _window=None)
        clone.lockstep, clone._histories = self.lockstep.clone(), [*map(list, self._histories)]
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled programs cannot be pickled, so the task is built again from its settings."""
        state = (self.lockstep.get_state(), self.observations, self._histories, self._render_mode)
        return _Episodes, self._arguments, state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        lockstep_state, self.observations, self._histories, self._render_mode = state
        self.lockstep.set_state(lockstep_state)

    @property
    def started(self) -> bool:
        return self.observations is not None

    def reset(self, seed: int | None, random: np.random.Generator, lanes: np.ndarray) -> Report:
        if seed is not None or not self.started:
            self.lockstep.seed(int(random.integers(_SEEDS)) if seed is None else seed % _SEEDS)
        return self._advance(0, 0, lanes)

    def step(self, proposed: np.ndarray, restart: np.ndarray | None) -> Report:
        if not self.started:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        actions = proposed
        for action_filter in self.action_filters:
            actions = action_filter(actions, np.ones(1, bool) if restart is None else ~restart)
        return self._advance(actions, proposed, restart)

    def _advance(self, actions: Any, proposed: Any, restart: np.ndarray | None) -> Report:
        report = self.lockstep.step(actions, restart)
        self.observations = report.observations.copy()  # the caller may modify the report's
        for lane, history in enumerate(self._histories):
            moment = Moment(*self.lockstep.truth(report, lane))
            if restart is not None and restart[lane]:
                history[:] = [moment]
            else:
                outcome = self.lockstep.outcome(report, lane)
                history.append(
                    moment._replace(action=actions[lane], proposed=proposed[lane], outcome=outcome)
                )
        if self._render_mode == "human":
            self.render()
        return report

    def results(self, figures: Any) -> tuple[Any, Any, Any, dict[str, Any]]:
        """Reward, the two endings and the info, from the rows of a report."""
        rows = self.lockstep.rows
        info = {"duration": figures[rows.duration], "failed": figures[rows.failed] > 0}
        for name, row in rows.margins.items():
            info[f"{name}_margin"] = figures[row]
        for name, row in rows.counts.items():
            info[name] = figures[row]
        reward = figures[rows.reward] - figures[rows.penalty]
        return reward, figures[rows.terminated] > 0, figures[rows.truncated] > 0, info

    def render(self) -> list[np.ndarray] | None:
        """A picture of each lane or, for a human, the first lane in a window."""
        if self._render_mode is None or not self.started:
            return None
        shown = self._histories if self._render_mode == "rgb_array" else self._histories[:1]
        pictures = [
            picture(self._name, self.task, self.lockstep.scene(lane), history)
            for lane, history in enumerate(shown)
        ]
        if self._render_mode == "rgb_array":
            return [np.array(one) for one in pictures]
        from safehelm.core import window

        if not window.has_screen():
            logging.getLogger(__name__).warning(
                "render_mode='human' shows nothing without a screen"
            )
            self._render_mode, self._histories = None, []
            return None
        self._window = self._window or window.Window(
            self._name, pictures[0].size, self.task.frames_per_second
        )
        self._window.show(pictures[0])
        return None

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None


class TaskEnv(gymnasium.Env[np.ndarray, Any]):
    """With `split="test"`, a seed gives the episodes of `evaluate`; by default, training's."""

    def __init__(
        self, task: str, render_mode: str | None = None, split: str = "train", **settings: Any
    ) -> None:
        self.task_name, self.render_mode = task, render_mode
        self.episodes = episodes = _Episodes(task, 1, render_mode, split, settings)
        self.observation_space, self.action_space = (
            episodes.observation_space,
            episodes.action_space,
        )
        self.metadata, self._over = episodes.metadata, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._over = False
        return self.episodes.reset(seed, self.np_random, np.ones(1, bool)).observations[0], {}

    def step(self, action: Any) -> Any:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode has ended; call reset()")
        report = self.episodes.step(self.episodes.task.actions.checked(action)[None], None)
        reward, terminated, truncated, info = self.episodes.results(report.figures[:, 0].tolist())
        self._over = terminated or truncated
        return report.observations[0], reward, terminated, truncated, info

    def render(self) -> Any:
        pictures = self.episodes.render()
        return pictures[0] if pictures else None

    def close(self) -> None:
        self.episodes.close()


class TaskVectorEnv(VectorEnv):
    """An environment whose episode has ended starts anew in the next step, ignoring its action."""

    def __init__(
        self,
        task: str,
        num_envs: int,
        render_mode: str | None = None,
        split: str = "train",
        **settings: Any,
    ) -> None:
        self.task_name, self.num_envs, self.render_mode = task, num_envs, render_mode
        self.episodes = episodes = _Episodes(task, num_envs, render_mode, split, settings)
        self.single_observation_space = episodes.observation_space
        self.single_action_space = episodes.action_space
        self.observation_space = batch_space(episodes.observation_space, num_envs)
        self.action_space = batch_space(episodes.action_space, num_envs)
        self.metadata = episodes.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.ended = np.ones(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if isinstance(seed, list):
            raise InputError("give one seed; each environment gets its own episodes from it")
        super().reset(seed=seed)
        if options and "reset_mask" in options:
            raise InputError("these environments reset all together; there is no reset_mask")
        self.ended = np.zeros(self.num_envs, bool)
        return self.episodes.reset(seed, self.np_random, ~self.ended).observations, {}

    def step(self, actions: Any) -> Any:
        checked = self.episodes.task.actions.checked(actions, (self.num_envs,))
        report = self.episodes.step(checked, self.ended)
        reward, terminated, truncated, info = self.episodes.results(report.figures.copy())
        stepped, self.ended = ~self.ended, terminated | truncated
        info |= {f"_{name}": stepped for name in info}
        return report.observations, reward, terminated, truncated, info

    def render(self) -> Any:
        pictures = self.episodes.render()
        return tuple(pictures) if pictures else None

    def close_extras(self, **_: Any) -> None:
        self.episodes.close()


def make(shield: str | None = None, **arguments: Any) -> gymnasium.Env[Any, Any]:
    environment = TaskEnv(**arguments)
    return Shielded(environment, shield) if shield else environment


def make_vector(shield: str | None = None, **arguments: Any) -> VectorEnv:
    environments = TaskVectorEnv(**arguments)
    return VectorShielded(environments, shield) if shield else environments


make.metadata = {"render_modes": _RENDER_MODES}  # type: ignore[attr-defined]  # read by gymnasium.make
