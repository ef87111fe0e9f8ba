"""The rollout loop, compiled and spread over devices."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax

from safehelm.core import devices
from safehelm.core.acting import Pilot
from safehelm.core.devices import AXIS, SHARED, SPLIT
from safehelm.core.episodes import Schedule
from safehelm.core.lanes import PARKED, Lanes, Transition
from safehelm.core.rollout import Rollout


class Fleet:
    """`rollout.lanes` lanes on each device. A call's transitions are shaped (device × round, row).

    `keep` drops the fields that the caller will not read, so that they are never stored. With
    None, only the episodes' ends are kept.
    """

    def __init__(
        self,
        rollout: Rollout,
        device_count: int,
        rounds: int,
        pilot: Pilot,
        keep: Callable[[Transition], Transition] | None,
    ) -> None:
        self.mesh = devices.mesh(device_count)
        self.lanes = rollout.lanes * device_count
        self._params = devices.place(rollout.task.params, self.mesh, SHARED)

        def open_lanes(params: Any, pilot: Pilot, schedule: Schedule) -> Lanes:
            return rollout.open(params, pilot, schedule, lax.axis_index(AXIS) * rollout.lanes)

        def collect(params: Any, pilot: Pilot, schedule: Schedule, lanes: Lanes) -> Any:
            if keep is None:
                return rollout.collect_ends(params, pilot, schedule, lanes, rounds)
            lanes, transitions = rollout.collect(params, pilot, schedule, lanes, rounds)
            return lanes, keep(transitions)

        shared = (self._params, *self._shared(pilot, self.schedule(np.zeros(2, np.uint32), 1)))
        program = devices.spread(open_lanes, self.mesh, SHARED, SPLIT, like=shared)
        self._open = devices.compiled(program, *shared)
        given, takes = (*shared, self._open.out_info), (SHARED,) * 3 + (SPLIT,)
        long = rollout.task.single_kernels
        program = devices.spread(collect, self.mesh, takes, SPLIT, (3,), given, long_kernels=long)
        self._collect = devices.compiled(program, *given)
        self.transition_shapes = self._collect.out_info[1]

    def schedule(self, key: Any, episodes: int, stagger_steps: int = 0) -> Schedule:
        return Schedule(key, *np.array([episodes, self.lanes, stagger_steps], np.int32))

    def open(self, pilot: Pilot, schedule: Schedule) -> Lanes:
        return self._open(self._params, *self._shared(pilot, schedule))

    def collect(
        self, pilot: Pilot, schedule: Schedule, lanes: Lanes, params: Any = None
    ) -> tuple[Lanes, Transition]:
        """Run the next rounds. `lanes` is used up. Other `params` must be placed already."""
        return self._collect(self._params if params is None else params, pilot, schedule, lanes)

    def fly_all(self, pilot: Pilot, schedule: Schedule, params: Any = None) -> Iterator[Transition]:
        """Finish every scheduled episode, with other parameters than the task's if given."""
        params, pilot, schedule = self._shared(
            self._params if params is None else params, pilot, schedule
        )
        lanes = self.open(pilot, schedule)
        while (jax.device_get(lanes.log.phase) != PARKED).any():
            lanes, transitions = self._collect(params, pilot, schedule, lanes)
            yield transitions

    def resumed(self, lanes: Lanes) -> Lanes:
        """From stored arrays."""
        return devices.place(lanes, self.mesh, SPLIT)

    def _shared(self, *trees: Any) -> Any:
        return devices.place(trees, self.mesh, SHARED)
