"""The two ways of scoring a policy outside our simulator: in another one, or exactly."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from safehelm.core.task import Outcome


class Simulator(Protocol):
    """One that Python steps."""

    def reset(self, key: np.ndarray) -> np.ndarray:
        """Start the episode that belongs to this key, and observe it."""

    def step(self, action: Any) -> tuple[np.ndarray, Outcome]:
        """The outcome holds plain numbers, and the same margins and counts as the task's own."""


class ReferenceSimulator(Simulator, Protocol):
    """Another program's version of a task. It is built from the task."""

    side_by_side: int  # how many copies are worth running at once, to batch the policy's decisions


class PlanningSimulator(Simulator, Protocol):
    """A baseline that sees hidden state. Built from the task and a shield, it flies its own plans.

    A count `upper_bound` gives, over an episode, a bound on any policy's return; -1 for none.
    """

    scene: Any
    state: Any
    advice: Any  # the action that it plans to take next


class ExactScorer(Protocol):
    def __call__(
        self, task: Any, chances: Callable[[np.ndarray], np.ndarray], blind: bool
    ) -> dict[str, float]:
        """The expected value of each metric, `return`, `steps` and the two rates among them.

        `chances` gives, for a batch of observations, the probability of each action. A `blind`
        policy gives the same ones for every observation.
        """
