"""The records of the rollout loop: the episodes in flight, and the steps that they finish."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from safehelm.core import traces
from safehelm.core.acting import Decision
from safehelm.core.task import AnyTask, Outcome

NEW, FRESH, FLYING, PARKED = range(4)  # to be reset; reset; in a step; out of episodes


class Log(NamedTuple):
    """The loop's own record of a lane."""

    phase: Array
    stale: Array
    passed_over: Array  # was ready last round but did not fit into it
    episode: Array
    key: Array  # the episode's
    steps: Array  # finished in this episode
    step_limit: Array
    observation: Any = None  # at the start of the step in flight
    decision: Any = None
    totals: Any = None


class Lanes(NamedTuple):
    """Everything in flight. Each array's first axis is the lane."""

    scene: Any
    state: Any
    flight: Any
    log: Log


class Transition(NamedTuple):
    """One finished step. A collector may put None for the large fields that nobody will read."""

    valid: Array  # false for padding, and for the row that fetches an episode's first observation
    lane: Array
    episode: Array
    step: Array
    observation: Any
    decision: Decision
    outcome: Outcome
    next_observation: Any  # from before any reset
    next_mask: Any
    next_value: Array
    completed: Array  # the episode ended by the task's own rules, with `totals`
    totals: dict[str, Array]
    next_memory: Any = None  # the pilot's, once it has seen `next_observation`

    def ends(self) -> Transition:
        """Only what says which episodes were completed, and how they went."""
        return Transition.of_ends(self.episode, self.completed, self.totals)

    @staticmethod
    def of_ends(episode: Array, completed: Array, totals: dict[str, Array]) -> Transition:
        kept = {"episode": episode, "completed": completed, "totals": totals}
        return Transition._make(kept.get(name) for name in Transition._fields)


@functools.lru_cache(maxsize=8)
def lane_bytes(task: AnyTask) -> int:
    """The memory that one episode in flight takes."""
    leaves = traces.leaf_shapes(task.reset, task.params, np.zeros(2, np.uint32))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
