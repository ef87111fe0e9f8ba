"""Writing every step of an evaluation as CSV, episode by episode."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import jax
import numpy as np

from safehelm.core.files import as_cell
from safehelm.core.lanes import Transition
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask, SafetySignals


class TraceWriter:
    def __init__(
        self, file: IO[str], task: AnyTask, get_signals: Callable[[], SafetySignals]
    ) -> None:
        """`get_signals` returns those reported so far. The cells of the others are left empty."""
        self._writer, self._task, self._get_signals = csv.writer(file), task, get_signals
        self._headed, self._discrete = False, isinstance(task.actions, Discrete)

    def passing(self, target: str, batches: Iterable[Transition]) -> Iterator[Transition]:
        """Hand the batches on, writing each episode once it and all before it are complete."""
        waiting: dict[int, list[np.ndarray]] = defaultdict(list)
        complete: set[int] = set()
        following = 0
        for batch in map(jax.device_get, batches):
            columns = self._columns(batch)
            table = np.column_stack([*columns.values(), batch.observation[batch.valid]])
            episodes = batch.episode[batch.valid]
            for episode in np.unique(episodes).tolist():
                waiting[episode].append(table[episodes == episode].astype(np.float32))
            complete.update(batch.episode[batch.completed].tolist())
            while following in complete:
                self._write(
                    target, following, list(columns), np.concatenate(waiting.pop(following))
                )
                following += 1
            yield batch

    def _actions(self, label: str, actions: Any) -> dict[str, np.ndarray]:
        if self._discrete:
            return {label: actions}
        names = self._task.actions.names
        return {f"{label}_{name}": actions[..., index] for index, name in enumerate(names)}

    def _columns(self, batch: Transition) -> dict[str, np.ndarray]:
        outcome, decision = batch.outcome, batch.decision
        columns: dict[str, Any] = {
            **self._actions("action", decision.executed),
            **self._actions("proposed_action", decision.proposed),
            "time": batch.totals["duration"] - outcome.duration,
            "duration": outcome.duration,
            "reward": outcome.reward,
            "terminated": outcome.terminated,
            "truncated": outcome.truncated,
            "failed": outcome.failed,
            **{f"{name}_margin": margin for name, margin in outcome.margins.items()},
            **{name: x for name, x in outcome.counts.items() if name != "upper_bound"},
        }
        return {name: column[batch.valid] for name, column in columns.items()}

    def _write(self, target: str, episode: int, names: list[str], table: np.ndarray) -> None:
        if not self._headed:
            heading = ["target", "episode", "step", *["action_name"] * self._discrete, *names]
            self._writer.writerow([*heading, *self._task.observation_names])
            self._headed = True
        signals = self._get_signals()
        unmeasured = [
            index
            for index, name in enumerate(names)
            if (name == "failed" and SafetySignals.FAILURE not in signals)
            or (name.endswith("_margin") and SafetySignals.VIOLATION not in signals)
        ]
        for step, row in enumerate(table.tolist()):
            cells = [f"{number:.9g}" for number in row]
            for index in unmeasured:
                cells[index] = ""
            labels = [as_cell(target), episode, step]
            labels += [self._task.actions.names[int(row[0])]] if self._discrete else []
            self._writer.writerow([*labels, *cells])
