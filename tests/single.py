"""One episode, a whole step at a time."""

import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from safehelm.core.fusion import fused_loop, staged
from safehelm.core.task import AnyTask, Outcome


class World(NamedTuple):
    scene: Any
    state: Any
    flight: Any


class SingleEpisode:
    """The pieces of a task's step, put together and compiled for one environment."""

    def __init__(self, task: AnyTask) -> None:
        self._task = task
        self._reset = jax.jit(task.reset)
        self._refresh = jax.jit(task.refresh)
        self._observe = jax.jit(staged(task.observe))
        self._begin = jax.jit(self._begin_step)
        self._complete = jax.jit(self._complete_step)

    def reset(self, params: Any, key: Array) -> tuple[World, Array]:
        """A new episode and its first observation."""
        return self.enter(params, *self._reset(params, key))

    def enter(self, params: Any, scene: Any, state: Any, flight: Any) -> tuple[World, Array]:
        """Like `reset`, from what the task's own `reset` would return."""
        scene, state = self._refresh(params, scene, state)
        world = World(scene, state, flight)
        return world, self._observe(params, *world)

    def step(
        self, params: Any, world: World, action: Array | int, key: Array
    ) -> tuple[World, Array, Outcome]:
        scene = world.scene
        state, flight, stale = self._begin(params, world, action, key)
        if stale:
            scene, state = self._refresh(params, scene, state)
        state, flight, outcome = self._complete(params, World(scene, state, flight))
        return World(scene, state, flight), self._observe(params, scene, state, flight), outcome

    def _begin_step(self, params: Any, world: World, action: Array, key: Array) -> Any:
        state, flight = staged(self._task.begin)(params, *world, action, key)
        return state, flight, self._task.stale(params, world.scene, state)

    def _complete_step(self, params: Any, world: World) -> Any:
        task, (scene, state, flight) = self._task, world
        advance = functools.partial(task.advance, params, state)
        flight = fused_loop(lambda f: ~task.ready(f), advance, flight, task.single_kernels)
        return task.finish(params, scene, state, flight)
