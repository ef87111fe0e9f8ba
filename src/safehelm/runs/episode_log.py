"""Selecting the training episodes for a row of the log, without favouring short ones."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from safehelm.core.lanes import Transition
from safehelm.evaluation.metrics import Totals, check_finite


class EpisodeLog:
    """Releases an episode once every episode that started no later has ended too.

    Short episodes, which are often the failures, end first. Selecting by start time makes an
    episode's inclusion independent of its own outcome. Each environment's first episode is
    excluded, because it is cut at a staggered step and so completes only if it is short.
    """

    def __init__(self, env_count: int, rounds_per_batch: int) -> None:
        self._rounds_per_batch, self._round = rounds_per_batch, 0
        self._starts = np.zeros(env_count, np.int64)  # the round of each running episode's start
        self._pending: Totals = {}  # of ended episodes, with the column `start_round`

    def discard_running(self) -> None:
        """Call when the running episodes are abandoned; those that ended meanwhile are biased."""
        self._starts[:], self._pending = self._round, {}

    def collect_totals(self, batches: Sequence[Transition]) -> Totals:
        """Record the episodes that ended in `batches`, and return those that are now released."""
        parts = [self._pending] if self._pending else []
        parts += [self._record_batch(batch) for batch in batches]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[-1]}
        released = columns["start_round"] < self._starts.min()
        self._pending = {name: column[~released] for name, column in columns.items()}
        del columns["start_round"]
        return {name: column[released] for name, column in columns.items()}

    def _record_batch(self, batch: Transition) -> Totals:
        completed, episodes, totals = jax.device_get((batch.completed, batch.episode, batch.totals))
        check_finite({name: column[completed] for name, column in totals.items()})
        rows, slots = np.nonzero(completed & (episodes >= self._starts.size))
        order = np.lexsort((episodes[rows, slots], episodes[rows, slots] % self._starts.size))
        rows, slots = rows[order], slots[order]  # by environment, and then by time
        envs = episodes[rows, slots] % self._starts.size
        ends = self._round + 1 + rows % self._rounds_per_batch  # rows are (device × round)
        starts = np.where(np.diff(envs, prepend=-1) == 0, np.roll(ends, 1), self._starts[envs])
        np.maximum.at(self._starts, envs, ends)
        self._round += self._rounds_per_batch
        columns = {name: column[rows, slots].astype(np.float64) for name, column in totals.items()}
        return columns | {"start_round": starts}

    def get_state(self) -> dict[str, np.ndarray]:
        pending = {f"pending/{name}": column for name, column in self._pending.items()}
        return {"round": np.array(self._round), "starts": self._starts, **pending}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._round, self._starts = int(state["round"]), state["starts"].copy()
        self._pending = {
            name.removeprefix("pending/"): column
            for name, column in state.items()
            if name.startswith("pending/")
        }
