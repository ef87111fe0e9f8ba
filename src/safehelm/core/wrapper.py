"""A task around another one, which it flies with parameters of its own making."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from safehelm.core.task import AnyTask, Metric, Task

_SHARED = (
    *("settings", "observation_names", "actions", "typical_steps", "frames_per_second"),
    *("ready_share", "fixed_step", "single_kernels", "headline_metrics", "can_fail"),
)


class Wrapper[Params, State](Task[Params, Any, State, Any]):
    """Its state holds the other task's as `inner`."""

    def __init__(self, task: AnyTask) -> None:
        self.inner = task
        for name in _SHARED:
            setattr(self, name, getattr(task, name, None))

    @abstractmethod
    def own(self, params: Params, state: State) -> Any:
        """The inner task's parameters, in this episode and step."""

    @abstractmethod
    def reset_numbered(self, params: Params, key: Array, number: Any) -> tuple[Any, State, Any]: ...

    def reset(self, params: Params, key: Array) -> tuple[Any, State, Any]:
        return self.reset_numbered(params, key, np.int32(0))

    def get_reset_key(self, params: Params, state: State, key: Array) -> Array:
        """Return the key that `reset_numbered`, given `key`, passed to the inner task."""
        return key

    def advance(self, params: Params, state: Any, flight: Any) -> Any:
        return self.inner.advance(self.own(params, state), state.inner, flight)

    def ready(self, flight: Any) -> Array:
        return self.inner.ready(flight)

    def stale(self, params: Params, scene: Any, state: Any) -> Array:
        return self.inner.stale(self.own(params, state), scene, state.inner)

    def refresh(self, params: Params, scene: Any, state: Any) -> tuple[Any, State]:
        scene, inner = self.inner.refresh(self.own(params, state), scene, state.inner)
        return scene, state._replace(inner=inner)

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        return self.inner.metrics(totals)


def unwrapped(task: AnyTask, state: Any = None) -> tuple[AnyTask, Any]:
    """The innermost task, and its part of the state."""
    while isinstance(task, Wrapper):
        task, state = task.inner, state and state.inner
    return task, state


def get_reset_arguments(task: AnyTask, params: Any, state: Any, key: Array) -> tuple[Any, Array]:
    """Return the params and the key with which the innermost task was reset to its `state`."""
    while isinstance(task, Wrapper):
        params, key = task.own(params, state), task.get_reset_key(params, state, key)
        task, state = task.inner, state.inner
    return params, key


def moved(params: Any, spans: Sequence[Any], amounts: Sequence[Array]) -> Any:
    """`params` plus so much of each span, which has their structure and is known when tracing."""

    def one(value: Array, *parts: np.ndarray) -> Array:
        pairs = zip(parts, amounts, strict=True)
        return sum((part * amount for part, amount in pairs if part.any()), value)

    return jax.tree.map(one, params, *spans)
