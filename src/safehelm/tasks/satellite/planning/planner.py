"""The planner: it searches an episode's schedule, and then flies it."""

from typing import Any

import jax
import numpy as np

from safehelm.core import devices
from safehelm.core.acting import Shield
from safehelm.core.task import Outcome
from safehelm.tasks.satellite.planning.beam import Beam
from safehelm.tasks.satellite.planning.bound import upper_bound
from safehelm.tasks.satellite.planning.branching import STAY, Brancher
from safehelm.tasks.satellite.task import Satellite


class Planner:
    """A `PlanningSimulator`. It plans within what the shield allows."""

    def __init__(self, task: Satellite, shield: Shield | None) -> None:
        self._params, self._draw = task.params, devices.briefly_used(task.draw_start)
        self._brancher = Brancher(task, shield, self._draw(task.params, np.zeros(2, np.uint32)))

    def reset(self, key: np.ndarray) -> np.ndarray:
        world = self._brancher.launch(self._draw(self._params, key))
        self.scene, self._future = self._brancher.refreshed(*world)
        reached = self._brancher.step(self.scene, [self._future], [STAY])[1]
        chances = self._plan().chances
        self._bound = upper_bound(chances, float(reached.stored[0])) if chances.whole else -1.0
        return reached.observation[0]

    def _plan(self) -> Beam:
        beam = Beam(self._params, self._brancher, self.scene, self._future)
        self._schedule = beam.search()[::-1]
        return beam

    @property
    def advice(self) -> int:
        return self._schedule[-1]

    @property
    def state(self) -> Any:
        return self._brancher.state(self._future)

    def step(self, action: Any) -> tuple[np.ndarray, Outcome]:
        (self._future,), reached = self._brancher.step(self.scene, [self._future], [int(action)])
        outcome = jax.tree.map(lambda column: column[0], reached.outcome)
        as_planned = self._schedule.pop() == action and self._schedule
        if not (as_planned or outcome.terminated or outcome.truncated):
            world = self._brancher.world(self._future)
            self.scene, self._future = self._brancher.refreshed(self.scene, *world)
            self._plan()
        counts, self._bound = outcome.counts | {"upper_bound": np.float32(self._bound)}, 0.0
        return reached.observation[0], outcome._replace(counts=counts)
