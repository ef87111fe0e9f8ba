"""Policies with memory: an estimator turns an episode's past into the network's inputs."""

import copy
import functools
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.agents.kalman import Kalman
from safehelm.core.acting import Decision
from safehelm.core.errors import InputError
from safehelm.core.lanes import Transition
from safehelm.core.registry import declared
from safehelm.core.settings import EstimatorSettings
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask, SlotFeatures
from safehelm.core.trees import select
from safehelm.disturbances.channels import channel_of, channels_of


class Estimator(Protocol):
    names: tuple[str, ...]  # of its features; the first are the observation, or an estimate of it
    size: int  # of its state

    def __call__(
        self, observations: Array, actions: Array, state: Array, started: Array
    ) -> tuple[Array, Array]:
        """Features and the next state, given the actions last executed. All is batch first."""


class History:
    """The last readings of the task's sensors, as changes from step to step, and the actions."""

    def __init__(self, task: AnyTask, steps: int) -> None:
        names, self._actions = task.observation_names, task.actions
        sensors = channel_of(task, "observation").usual or names
        self._places = np.array([names.index(name) for name in sensors])
        step = [*(f"change_{name}" for name in sensors), *task.actions.names]
        self.names = (*names, *(f"{name}_{age + 1}" for age in range(steps) for name in step))
        self.size = len(sensors) + steps * len(step)

    def __call__(self, observations: Array, actions: Array, state: Array, started: Array) -> Any:
        now, space = observations[:, self._places], self._actions
        before, past = jnp.split(state, [len(self._places)], axis=1)
        discrete = isinstance(space, Discrete)
        acted = jax.nn.one_hot(actions, len(space.names)) if discrete else space.to_unit(actions)  # type: ignore[union-attr]
        past = jnp.concatenate([now - before, acted, past], axis=1)[:, : past.shape[1]]
        past = jnp.where(started[:, None], past, 0)
        return jnp.concatenate([observations, past], axis=1), jnp.concatenate([now, past], axis=1)


@functools.lru_cache(maxsize=8)  # policies that share one share their compiled program
def estimator_of(task: AnyTask, settings: EstimatorSettings) -> Estimator | None:
    if settings.kind == "none":
        return None
    if settings.kind == "history":
        return History(task, settings.steps)
    if task.model is None:
        raise InputError("estimator.kind = 'kalman': this task has no model; use 'history'")
    return Kalman(declared(task, "model", "the Kalman filter"), task.observation_names)


def as_learned(task: AnyTask, estimator: Estimator | None) -> AnyTask:
    """The task as a learner sees it: its observations are the estimator's features."""
    if estimator is None:
        return task
    view, size = copy.copy(task), len(task.observation_names)
    view.channels, view.observation_names = channels_of(task), estimator.names
    if plain := task.slot_features:

        def features(inputs: Array) -> SlotFeatures:
            found = plain(inputs[:, :size])
            return found._replace(shared=jnp.concatenate([found.shared, inputs[:, size:].T]))

        view.slot_features = features
    return view


class Recall(NamedTuple):
    state: Array  # (batch, numbers): whether the episode has started, the action, the estimator's
    inputs: Array
    inner: Any


class EstimatingPilot(eqx.Module):
    """The actor gets the first `fed` features. The shield still gets the observation."""

    pilot: Any
    estimator: Estimator = eqx.field(static=True)
    fed: int = eqx.field(static=True)
    task: AnyTask = eqx.field(static=True)

    @property
    def state_size(self) -> int:
        return 1 + self.task.actions.blank().size + self.estimator.size

    def __call__(self, observations: Array, keys: Any, memory: Any = None) -> Decision:
        batch, blank = len(observations), self.task.actions.blank()
        state = jnp.zeros((batch, self.state_size)) if memory is None else memory.state
        started, actions, state = jnp.split(state, [1, 1 + blank.size], axis=1)
        actions = actions.reshape(batch, *blank.shape).astype(blank.dtype)
        inputs, state = self.estimator(observations, actions, state, started[:, 0] > 0)
        inputs = inputs[:, : self.fed]
        decision = self.pilot(observations, keys, memory and memory.inner, inputs)
        columns = [jnp.ones((batch, 1)), decision.executed.reshape(batch, -1), state]
        return decision._replace(
            memory=Recall(jnp.concatenate(columns, 1), inputs, decision.memory)
        )


def on_inputs(batch: Transition) -> Transition:
    """An `EstimatingPilot`'s transitions, as if its features had been observed."""
    before, after = batch.decision.memory, batch.next_memory
    if not isinstance(before, Recall):
        return batch
    return batch._replace(
        observation=select(batch.valid, before.inputs, after.inputs),
        next_observation=after.inputs,
        decision=batch.decision._replace(memory=before.inner),
        next_memory=after.inner,
    )
