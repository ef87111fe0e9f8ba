"""One compiled program that flies policies through many signals, on the same episodes."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from safehelm.agents.policy import Policy
from safehelm.core.episodes import Stream
from safehelm.core.task import AnyTask, SafetySignals
from safehelm.disturbances.build import scaled
from safehelm.disturbances.settings import Conditions, DisturbanceSettings, Signal
from safehelm.disturbances.task import Disturbed
from safehelm.evaluation.metrics import Totals, completed_totals, counted
from safehelm.evaluation.simulators import Compiled

_ROWS = 256
_MOST_AT_ONCE = 2**18  # episodes, so that memory does not grow with the grid


@functools.lru_cache(maxsize=4)
def swept(
    task: AnyTask,
    settings: DisturbanceSettings,
    signals: tuple[Signal, ...],
    rows: int,
    repeat: int,
) -> Disturbed:
    """A task that flies `repeat` episodes under each signal, on top of the listed ones."""
    steady = [[scaled(signal, settings.strength)] for signal in settings.signals]
    flown = Disturbed(task, [signals, *steady], settings)
    flown.params = flown.flying(signals, rows, repeat)
    return flown


class Bench:
    def __init__(
        self,
        task: AnyTask,
        policies: Sequence[Policy],
        conditions: Conditions,
        extremes: Sequence[Signal],
        episodes: int,
        sample: bool,
    ) -> None:
        """`extremes` holds each signal that will be flown, at its highest level."""
        self._task = swept(task, conditions.disturbance, tuple(extremes), _ROWS, 1)
        self._key = Stream.TESTING.key(conditions.seed)
        pilots = [policy.pilot(task, sample=sample) for policy in policies]
        self._simulator = Compiled(self._task, pilots, episodes, traced=False)

    @property
    def safety_signals(self) -> SafetySignals:
        return self._simulator.safety_signals

    def fly(
        self, policy: int, signals: Sequence[Signal], episodes: int, report: Callable[[int], None]
    ) -> list[Totals]:
        """`report` is told of each further lot of episodes."""
        found: list[Totals] = []
        at_once = int(np.clip(_MOST_AT_ONCE // episodes, 1, _ROWS))
        for first in range(0, len(signals), at_once):
            some = signals[first : first + at_once]
            params = self._task.flying(some, _ROWS, episodes)
            batches = self._simulator.fly(policy, self._key, params, len(some) * episodes)
            totals = completed_totals(counted(batches, report))
            rows = {name: column.reshape(-1, episodes) for name, column in totals.items()}
            found += [{name: x[row] for name, x in rows.items()} for row in range(len(some))]
        return found
