"""Trying a task out, a random action at a time."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from safehelm.core.host_task import HostTask
from safehelm.core.lockstep import Lockstep
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask, Outcome


class Wandered(NamedTuple):
    episode: int
    step: int
    observation: np.ndarray  # after it
    outcome: Outcome


class _Stepped:
    """A compiled task as a `ReferenceSimulator`."""

    def __init__(self, task: AnyTask) -> None:
        self._lockstep = Lockstep(task, 1)

    def reset(self, key: np.ndarray) -> None:
        self._lockstep.seed(0, key[0])
        self._lockstep.step(0, np.ones(1, bool))

    def step(self, action: Any) -> tuple[np.ndarray, Outcome]:
        report = self._lockstep.step(action)
        return report.observations[0], self._lockstep.outcome(report, 0)


def simulator_of(task: AnyTask) -> Any:
    return task.make() if isinstance(task, HostTask) else _Stepped(task)


def wander(task: AnyTask, simulator: Any) -> Iterator[Wandered]:
    """Endlessly, and the same each time."""
    actions, random = task.actions, np.random.default_rng(0)
    for episode in itertools.count():
        simulator.reset(np.array([2 * episode, 0]))
        for step in itertools.count():
            if isinstance(actions, Discrete):
                seen, outcome = simulator.step(random.integers(len(actions.names)))
            else:
                seen, outcome = simulator.step(random.uniform(actions.low, actions.high))
            yield Wandered(episode, step, np.array(seen), outcome)
            if outcome.terminated or outcome.truncated:
                break
