"""Flying pilots through a number of episodes, in a fleet of a fitting size."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from safehelm.agents.foreign import Copies
from safehelm.core import devices
from safehelm.core.acting import Decision, Pilot
from safehelm.core.fleet import Fleet
from safehelm.core.host_fleet import HostFleet
from safehelm.core.host_task import HostTask
from safehelm.core.lanes import Transition, lane_bytes
from safehelm.core.rollout import Rollout
from safehelm.core.task import AnyTask, SafetySignals
from safehelm.core.trees import blank
from safehelm.core.wrapper import unwrapped

# Few sizes, so that compiled programs are reused; odd multiples of 16 spread best in a cache.
_LANES_PER_DEVICE = (16, 80, 272)
_MORE_FOR_FIXED_STEPS = (1040, 3088)
_EPISODES_PER_EXTRA_LANE = 8  # with fewer, lanes that finish early leave too much of a batch idle
_LANE_MEMORY_BYTES = 2**29
_LANES_PER_GPU, _GPU_MEMORY_SHARE = (128, 1024, 8192, 32_768), 1 / 6
_ROUNDS = 64


class _Lineup(eqx.Module):
    """Several kinds of pilot in one program, since compiling takes longer than most evaluations."""

    pilots: tuple[Pilot, ...]
    flying: ArrayLike

    def __call__(self, observations: Array, keys: Array, memory: Any = None) -> Decision:
        kept = memory or [
            blank(jax.eval_shape(p.__call__, observations, keys).memory) for p in self.pilots
        ]

        def decide(index: int) -> Decision:
            decision = self.pilots[index](observations, keys, kept[index])
            return decision._replace(memory=[*kept[:index], decision.memory, *kept[index + 1 :]])

        return lax.switch(self.flying, [functools.partial(decide, i) for i in range(len(kept))])


def _lineups(pilots: Sequence[Pilot]) -> list[_Lineup]:
    """One for each pilot, all of one structure. Pilots that differ only in data share a place."""
    kinds = [(jax.tree.structure(p), [np.shape(x) for x in jax.tree.leaves(p)]) for p in pilots]
    firsts = [kinds.index(kind) for kind in kinds]
    places = sorted(set(firsts))
    return [
        _Lineup(
            tuple(pilot if p == first else pilots[p] for p in places), np.int32(places.index(first))
        )
        for pilot, first in zip(pilots, firsts, strict=True)
    ]


def _traced(batch: Transition) -> Transition:
    batch = batch._replace(decision=batch.decision._replace(memory=None))
    return batch._replace(next_observation=None, next_mask=None, next_memory=None)


@functools.lru_cache(maxsize=4)  # tracing alone takes seconds, even for a cached program
def _fleet(rollout: Rollout, device_count: int, structure: Any, shapes: Any, traced: bool) -> Fleet:
    pilot = jax.tree.unflatten(structure, [np.zeros(*shape) for shape in shapes])
    return Fleet(rollout, device_count, _ROUNDS, pilot, _traced if traced else None)


def get_safety_signals(task: AnyTask, fleet: Fleet | HostFleet) -> SafetySignals:
    """Those that `task` declares, and those that it has reported so far in `fleet`."""
    return (fleet if isinstance(fleet, HostFleet) else unwrapped(task)[0]).safety_signals


class Compiled:
    def __init__(self, task: AnyTask, pilots: Sequence[Pilot], episodes: int, traced: bool) -> None:
        device_count = min(devices.available(), math.ceil(episodes / _LANES_PER_DEVICE[0]))
        if any(isinstance(getattr(pilot, "estimator", None), Copies) for pilot in pilots):
            device_count = 1  # so that its episodes take turns evenly
        # A trace is written in order of episode, so all episodes in flight wait in memory.
        most = 0 if traced else _LANE_MEMORY_BYTES / (lane_bytes(task) * device_count)
        busy = episodes / (_EPISODES_PER_EXTRA_LANE * device_count) * task.fixed_step
        offered = (*_LANES_PER_DEVICE, *(size for size in _MORE_FOR_FIXED_STEPS if size <= busy))
        sizes = [size for size in offered if size <= most] or offered[:1]
        if devices.on_gpu():
            most = 0 if traced else devices.memory_bytes() * _GPU_MEMORY_SHARE / lane_bytes(task)
            sizes = [size for size in _LANES_PER_GPU if size <= most] or _LANES_PER_DEVICE[:1]
        lanes = next((size for size in sizes if size * device_count >= episodes), sizes[-1])

        self._task, self._episodes, self._lineups = task, episodes, _lineups(pilots)
        if isinstance(host := unwrapped(task)[0], HostTask):
            rollout, keep = (
                Rollout(task, min(episodes, host.side_by_side)),
                _traced if traced else None,
            )
            self._fleet: Fleet | HostFleet = HostFleet(rollout, _ROUNDS, self._lineups[0], keep)
            return
        leaves, structure = jax.tree.flatten(self._lineups[0])
        shapes = tuple((np.shape(leaf), jax.typeof(leaf).dtype) for leaf in leaves)
        self._fleet = _fleet(Rollout(task, lanes), device_count, structure, shapes, traced)

    @property
    def safety_signals(self) -> SafetySignals:
        return get_safety_signals(self._task, self._fleet)

    def fly(
        self, pilot: int, key: Array, params: Any = None, episodes: int | None = None
    ) -> Iterator[Transition]:
        schedule = self._fleet.schedule(key, episodes or self._episodes)
        return self._fleet.fly_all(self._lineups[pilot], schedule, params)
