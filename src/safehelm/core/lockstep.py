"""Episodes that a caller drives a whole step at a time, as Gymnasium does."""

import copy
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.episodes import ENDLESS, Schedule, Stream, task_key
from safehelm.core.errors import SafehelmError
from safehelm.core.fusion import as_one_kernel
from safehelm.core.lanes import FLYING, NEW, Lanes, Log
from safehelm.core.packing import packed, unpacked, word_count
from safehelm.core.rollout import Rollout, on_lanes
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask, Outcome
from safehelm.core.trees import blank, select
from safehelm.core.wrapper import unwrapped

_GOES_ON = -1
_FEW_LANES = 8


class Report(NamedTuple):
    observations: np.ndarray  # (lanes, entries)
    figures: np.ndarray  # (the leaves of an `Outcome`, lanes); all zero in a lane that started anew


class LockstepState(NamedTuple):
    """A copy of everything that stepping changes."""

    table: np.ndarray
    scene: Any
    next_episodes: np.ndarray


class Lockstep:
    """Lane i flies episodes i, i + lanes, … of a seed's `stream`: by default, `evaluate`'s."""

    def __init__(self, task: AnyTask, lanes: int, stream: Stream = Stream.TESTING) -> None:
        self.task, self._lanes, self._stream = task, lanes, stream
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        scene, state, flight = jax.eval_shape(task.reset, task.params, key)
        self._outcome = jax.eval_shape(task.finish, task.params, scene, state, flight)[2]
        self._shapes = (state, flight, key, jax.ShapeDtypeStruct((), jnp.int32))
        self._scene = blank(scene, lanes)
        self._size = size = word_count(self._shapes)
        discrete = isinstance(task.actions, Discrete)
        # All that a call reads: the lanes' words, the key, the episode to start if any, the action.
        row_count = size + 3 + (1 if discrete else len(task.actions.names))
        self._set_table(np.zeros((row_count, lanes), np.uint32))
        small = task.fixed_step and lanes <= _FEW_LANES

        def program(*arrays: Any) -> Any:
            return as_one_kernel(lambda: self._step(*arrays)) if small else self._step(*arrays)

        self._program = jax.jit(program, donate_argnums=() if task.fixed_step else 0)
        self.seed(0)

    def _set_table(self, table: np.ndarray) -> None:
        """Store `table`, and the views through which its parts are written."""
        self._table, size = table, self._size
        self._words, self._key, starts, actions = np.split(table, [size, size + 2, size + 3])
        self._starts, discrete = starts[0].view(np.int32), isinstance(self.task.actions, Discrete)
        self._actions = actions[0] if discrete else actions.view(np.float32).T

    def get_state(self) -> LockstepState:
        return jax.tree.map(np.array, LockstepState(self._table, self._scene, self._next_episodes))

    def set_state(self, state: LockstepState) -> None:
        self._set_table(state.table.copy())
        self._scene = jax.tree.map(jnp.array, state.scene)
        self._next_episodes = state.next_episodes.copy()

    def clone(self) -> Lockstep:
        """An independent copy that shares the compiled program."""
        clone = copy.copy(self)
        clone.set_state(self.get_state())
        return clone

    @functools.cached_property
    def rows(self) -> Outcome:
        """Where each field of an outcome is in `Report.figures`."""
        leaves, structure = jax.tree.flatten(self._outcome)
        return jax.tree.unflatten(structure, range(len(leaves)))

    def seed(self, seed: int, first_episode: int = 0) -> None:
        self._key[...] = np.asarray(self._stream.key(seed))[:, None]
        self._next_episodes = first_episode + np.arange(self._lanes)

    def step(self, actions: np.ndarray | float, restart: np.ndarray | None = None) -> Report:
        """Lanes marked in `restart` begin their next episode instead."""
        self._actions[...], self._starts[...] = actions, _GOES_ON
        if restart is not None:
            self._starts[restart] = self._next_episodes[restart]
            self._next_episodes[restart] += self._lanes
        self._scene, answer = self._program(self._scene, self._table)
        table, seen = np.asarray(answer), self._size + len(self.task.observation_names)
        numbers = table.view(np.float32)
        if not table[-1, 0]:
            name = self._find_non_finite_name(numbers[self._size : -1])
            raise SafehelmError(f"the simulation turned non-finite, in {name}")
        self._words[...] = table[: self._size]
        return Report(numbers[self._size : seen].T.copy(), numbers[seen:-1])

    def _find_non_finite_name(self, rows: np.ndarray) -> str:
        """`rows` holds the observation's components, and then the leaves of an `Outcome`."""
        paths = [path for path, _ in jax.tree.leaves_with_path(self._outcome)]
        names = [f"the observation's entry {name!r}" for name in self.task.observation_names]
        names += [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]
        return names[np.argmin(np.isfinite(rows).all(axis=1))]

    def scene(self, lane: int) -> Any:
        return jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[lane]), self._scene)

    def truth(self, report: Report, lane: int) -> tuple[Any, np.ndarray]:
        """The state and observation of the vehicle itself, whatever wraps it."""
        words = self._words[:, lane, None].copy()
        state, flight = jax.tree.map(lambda leaf: leaf[0], unpacked(words, self._shapes)[:2])
        vehicle, state = unwrapped(self.task, state)
        if vehicle is self.task:
            return state, report.observations[lane].copy()
        return state, np.asarray(self._observe(vehicle.params, self.scene(lane), state, flight))

    @functools.cached_property
    def _observe(self) -> Any:
        return jax.jit(unwrapped(self.task)[0].observe)

    def outcome(self, report: Report, lane: int) -> Outcome:
        figures = report.figures[:, lane]
        return jax.tree.map(lambda row, x: figures[row].astype(x.dtype), self.rows, self._outcome)

    def _step(self, scene: Any, table: Array) -> Any:
        task, params, rollout = self.task, self.task.params, Rollout(self.task, self._lanes)
        key, orders = table[self._size : self._size + 2, 0], table[self._size + 2 :].view(jnp.int32)
        state, flight, keys, steps = unpacked(table, self._shapes)
        stepping, discrete = orders[0] == _GOES_ON, isinstance(task.actions, Discrete)
        actions = orders[1] if discrete else orders[1:].view(jnp.float32).T

        def on_all(method: Any, scene: Any, *args: Any) -> Any:
            return on_lanes(method, params, scene, jnp.arange(self._lanes), *args)

        step_keys = jax.vmap(task_key)(keys, steps)
        state, flight = on_all(task.begin, scene, state, flight, actions, step_keys)
        log = Log(
            phase=jnp.where(stepping, FLYING, NEW).astype(jnp.int32),
            stale=stepping & on_all(task.stale, scene, state),
            passed_over=stepping,
            episode=orders[0],
            key=keys,
            steps=steps,
            step_limit=steps,
        )
        schedule = Schedule(key, ENDLESS, self._lanes)
        lanes = rollout.prepare(params, schedule, Lanes(scene, state, flight, log))
        scene, state, flight, log = rollout.fly(params, lanes, self._lanes)
        *finished, outcome = on_all(task.finish, scene, state, flight)
        state, flight = select(stepping, tuple(finished), (state, flight))
        observations = on_all(task.observe, scene, state, flight)
        figures = jnp.stack([leaf.astype(jnp.float32) for leaf in jax.tree.leaves(outcome)])
        report = jnp.concatenate([observations.T, jnp.where(stepping, figures, 0)])
        words = packed((state, flight, log.key, log.steps + stepping), self._lanes)
        finite = jnp.full((1, self._lanes), jnp.isfinite(report).all(), jnp.uint32)
        return scene, jnp.concatenate([words, report.view(jnp.uint32), finite])
