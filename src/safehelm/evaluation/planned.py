"""Flying a planner, which steps a simulator of its own."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from safehelm.core.acting import Decision
from safehelm.core.episodes import Schedule, reset_key, tally
from safehelm.core.lanes import Transition
from safehelm.core.reference import PlanningSimulator

_tally = jax.jit(tally)


def fly(
    simulator: PlanningSimulator, pilot: Any, episodes: int, key: Array
) -> Iterator[Transition]:
    """The same episodes as `Compiled.fly`, one step to a batch. `pilot` follows the advice."""

    @jax.jit
    def decide(seen: Array, advice: Array) -> Decision:
        return pilot(seen, None, None, advice)

    for episode in range(episodes):
        episode_key = Schedule(key, episodes, 1).episode_key(episode)
        seen = simulator.reset(np.asarray(reset_key(episode_key)))[None]
        totals: dict[str, np.ndarray] = {}
        step, over = 0, np.zeros(1, bool)
        while not over:
            decision = jax.device_get(decide(seen, np.array([simulator.advice])))
            stepped = simulator.step(decision.executed[0])
            following, outcome = jax.tree.map(lambda leaf: np.array([leaf]), stepped)
            amounts = jax.device_get(_tally(outcome, decision))
            totals = {name: totals.get(name, 0) + amount for name, amount in amounts.items()}
            over = outcome.terminated | outcome.truncated
            place = np.array([[0], [episode], [step]])  # the lane first
            fields = (np.ones(1, bool), *place, seen, decision, outcome, following)
            yield Transition._make((*fields, None, None, over, totals, None))
            seen, step = following, step + 1
