"""Shields as Gymnasium wrappers. A forbidden action is replaced; `action_masks` says which are.

During its calls, a wrapper installs its shield in the innermost environment. The shield therefore
reads the task's own observation and filters the action that reaches the task, whatever wrappers
are in between.
"""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorWrapper
from jax import Array

from safehelm.core import user_code
from safehelm.core.errors import InputError, ungarbled
from safehelm.core.spaces import Continuous
from safehelm.shields.catalogue import shield_and_file, shield_settings
from safehelm.shields.pilot import correct_actions, find_finite_rows, sanitize_verdict


class _Guard:
    """A compiled shield, and what it did in the current call of its wrapper."""

    def __init__(self, name: str, episodes: Any, kind: Any, settings: dict[str, Any]) -> None:
        user_code.clear_caches()
        self._name, self._episodes, self._kind, self._settings = name, episodes, kind, settings
        checked = shield_settings(name, {"kind": user_code.allow(kind), **settings})
        shield, _ = shield_and_file(name, episodes.task, checked)
        if shield is None:
            raise InputError(f"{kind!r} is no shield to wrap {name} in")
        space = episodes.task.actions

        def tabulate_replacements(observations: Array) -> Array:
            """For each row: what is executed for each action, and then whether none is safe."""
            verdict = sanitize_verdict(shield(observations), find_finite_rows(observations))
            indices = jnp.arange(len(space.names))
            replacements = jax.vmap(verdict.replacement, 0, -1)(indices[:, None])
            executed = jnp.where(verdict.mask(), indices, replacements)
            return jnp.concatenate([executed, verdict.cornered()[:, None]], axis=1)

        def correct_proposals(observations: Array, proposed: Array) -> tuple[Array, Array]:
            correction, _ = correct_actions(shield, space, observations, proposed)
            return space.clipped(correction.action), correction.cornered

        self._penalty, self._is_continuous = checked.penalty, isinstance(space, Continuous)
        self._program: Any = jax.jit(
            correct_proposals if self._is_continuous else tabulate_replacements
        )
        self._tabulated_observations: np.ndarray | None = None
        self._info: dict[str, np.ndarray] = {}
        self._intervention_count: np.ndarray = np.zeros(1, int)

    @staticmethod
    def create(environment: Any, kind: Any, settings: dict[str, Any]) -> _Guard:
        task_environment = environment.unwrapped
        if not hasattr(task_environment, "episodes"):
            raise InputError("a shield wraps a safehelm environment")
        return _Guard(task_environment.task_name, task_environment.episodes, kind, settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Guard:
        """The copy shares the compiled shield."""
        clone = object.__new__(_Guard)
        vars(clone).update(vars(self), _episodes=copy.deepcopy(self._episodes, memo))
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return _Guard, (self._name, self._episodes, self._kind, self._settings)

    def _get_replacements(self) -> np.ndarray:
        """`tabulate_replacements` for the latest observations, computed once for each step."""
        if (observations := self._episodes.observations) is None:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        if observations is not self._tabulated_observations:
            with ungarbled():
                self._replacements = np.asarray(self._program(observations))
            self._tabulated_observations = observations
        return self._replacements

    def get_masks(self, environment: Any) -> np.ndarray:
        """`environment` is the one that the shield wraps."""
        if self._is_continuous:
            raise InputError("continuous actions have no masks")
        while environment is not environment.unwrapped:
            is_action_wrapper = isinstance(
                environment, gymnasium.ActionWrapper | VectorActionWrapper
            )
            if is_action_wrapper or environment.action_space != environment.env.action_space:
                raise InputError(
                    f"action_masks() is over the task's actions, which {type(environment).__name__}"
                    " transforms; apply that wrapper outside the shield"
                )
            environment = environment.env
        executed = self._get_replacements()[:, :-1]
        return executed == np.arange(executed.shape[1])

    def _filter_actions(self, proposed: np.ndarray, is_stepping: np.ndarray) -> np.ndarray:
        if self._is_continuous:
            with ungarbled():
                results = self._program(self._episodes.observations, proposed)
                executed, no_safe_action = jax.device_get(results)
        else:
            table = self._get_replacements()
            executed, no_safe_action = table[np.arange(len(table)), proposed], table[:, -1] > 0
        intervened = (executed != proposed).reshape(len(proposed), -1).any(axis=1) & is_stepping
        # An inner wrapper may step several times in one call.
        self._info = {
            "executed_action": executed,
            "intervened": intervened | self._info.get("intervened", False),
            "no_safe_action": no_safe_action | self._info.get("no_safe_action", False),
        }
        self._is_stepping = is_stepping
        self._intervention_count = self._intervention_count + intervened
        return executed

    def call_shielded(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a method of the wrapped environment with the shield installed."""
        self._info, self._intervention_count = {}, np.zeros(1, int)
        self._episodes.action_filters.append(self._filter_actions)
        try:
            return method(*arguments, **keywords)
        finally:
            self._episodes.action_filters.pop()

    def step(self, environment: Any, actions: Any) -> Any:
        observations, reward, *endings, info = self.call_shielded(environment.step, actions)
        penalty, shield_info = self._penalty * self._intervention_count, dict(self._info)
        if isinstance(environment, VectorEnv):
            shield_info |= {f"_{name}": self._is_stepping for name in shield_info}
            return observations, reward - penalty, *endings, info | shield_info
        first_row = {name: values[0] for name, values in shield_info.items()}
        return observations, reward - float(penalty[0]), *endings, info | first_row


class Shielded(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Keywords are the shield's settings."""

    def __init__(self, env: gymnasium.Env[Any, Any], kind: str, **settings: Any) -> None:
        RecordConstructorArgs.__init__(self, kind=kind, **settings)
        super().__init__(env)
        self._guard = _Guard.create(env, kind, settings)

    def action_masks(self) -> np.ndarray:
        return self._guard.get_masks(self.env)[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._guard.call_shielded(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self._guard.step(self.env, action)


class VectorShielded(VectorWrapper):
    def __init__(self, env: VectorEnv, kind: str, **settings: Any) -> None:
        super().__init__(env)
        self._guard = _Guard.create(env, kind, settings)

    def action_masks(self) -> np.ndarray:
        return self._guard.get_masks(self.env)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        return self._guard.call_shielded(self.env.reset, seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self._guard.step(self.env, actions)
