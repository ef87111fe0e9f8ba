"""The step limit of a Gymnasium environment's episodes."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import gymnasium

from safehelm.core.errors import InputError

DEFAULT_STEP_LIMIT = 10_000  # for an environment that never ends an episode
MAX_EPISODE_STEPS = 1_000_000  # where no limit is declared

_logger = logging.getLogger(__name__)


def _find_time_limits(environment: gymnasium.Env[Any, Any]) -> list[Any]:
    wrappers = []
    while isinstance(environment, gymnasium.Wrapper):
        wrappers.append(environment)
        environment = environment.env
    return [x for x in wrappers if isinstance(x, gymnasium.wrappers.TimeLimit)]


class EpisodeLimit:
    """Decides when to truncate an episode. All copies of an environment share one instance."""

    def __init__(self, make: Callable[[], Any], step_limit: int | None) -> None:
        self._make, self._step_limit = make, step_limit
        self._is_endless: bool | None = None  # not known until an episode is long enough

    def apply_to(self, environment: gymnasium.Env[Any, Any]) -> int | None:
        """Return the declared limit, if any. `task.step_limit` overrides every `TimeLimit`."""
        time_limits = _find_time_limits(environment)
        for wrapper in time_limits:  # `TimeLimit` has no public attribute for its limit
            wrapper._max_episode_steps = self._step_limit or wrapper._max_episode_steps
        registered = environment.spec.max_episode_steps if environment.spec else None
        own_limit = min((wrapper._max_episode_steps for wrapper in time_limits), default=registered)
        return self._step_limit or own_limit

    def should_truncate(self, step_count: int) -> bool:
        """For an environment with no declared limit, which may still end its episodes itself."""
        if step_count < DEFAULT_STEP_LIMIT:
            return False
        if self._is_endless is None:
            self._is_endless = self._probe_endless()
            _logger.warning(
                f"the environment never ended an episode of random actions, so episodes are "
                f"truncated at {DEFAULT_STEP_LIMIT:,} steps; task.step_limit changes that"
                if self._is_endless
                else f"an episode has passed {DEFAULT_STEP_LIMIT:,} steps and continues until the "
                "environment ends it; task.step_limit truncates it sooner"
            )
        if step_count >= MAX_EPISODE_STEPS:
            raise InputError(
                f"an episode did not end within {MAX_EPISODE_STEPS:,} steps; wrap the environment "
                "in a TimeLimit, or set task.step_limit"
            )
        return self._is_endless

    def _probe_endless(self) -> bool:
        with contextlib.closing(self._make()) as environment:
            environment.reset(seed=0)
            environment.action_space.seed(0)
            # Sampling costs more than a simple step, so the actions repeat.
            actions = [environment.action_space.sample() for _ in range(1000)]
            return not any(
                any(environment.step(actions[index % len(actions)])[2:4])
                for index in range(MAX_EPISODE_STEPS)
            )
