"""Searching starts, physical parameters and action sequences for an episode that fails."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomli_w
from pydantic import Field
from scipy import special

from safehelm.agents.policy import Policy
from safehelm.core import user_code
from safehelm.core.episodes import Stream
from safehelm.core.errors import InputError, SafehelmError
from safehelm.core.files import check_new, replacing, unused
from safehelm.core.plain_data import Data
from safehelm.core.registry import task_of
from safehelm.core.settings import Real, Whole
from safehelm.core.task import SafetySignals
from safehelm.disturbances.build import disturbed
from safehelm.disturbances.settings import Conditions
from safehelm.evaluation import search
from safehelm.evaluation.cases import (
    Case,
    Cases,
    Directed,
    Scripted,
    replaying,
    start_draws,
)
from safehelm.evaluation.metrics import Totals, completed_totals
from safehelm.evaluation.simulators import Compiled

_End = Real | list[Real]
_METHODS = {"cross-entropy": search.cross_entropy, "random": search.at_random}
_SIGNAL_HINTS = {
    "failure": 'An environment reports one in info["failed"]; or add --set task.failure=terminated',
    "violation": 'An environment reports one in info["cost"]',
}
_EDGE = 2.0**-24  # a share stays strictly between 0 and 1


class FalsifySettings(Conditions):
    episodes: Whole = Field(10_000, ge=1, le=10**8)  # at most
    goal: Literal["failure", "violation"] = "failure"
    method: Literal["cross-entropy", "random"] = "cross-entropy"
    population: Whole = Field(32, ge=8, le=4096)
    ranges: dict[str, tuple[_End, _End]] = Field({})  # of task settings
    script: Whole = Field(16, ge=1, le=1000)  # actions, in place of a random policy's


@dataclass(frozen=True)
class Finding:
    target: str
    goal: str
    episodes: int  # searched
    steps: int
    seconds: float
    least_margins: dict[str, float]  # of the case or, with none, over all that was searched
    case: Case | None
    replay: Path | None = None
    replay_options: tuple[str, ...] = ()  # what a replay's command line needs beside --config

    @property
    def found(self) -> bool:
        return self.case is not None

    def plain(self) -> dict[str, Any]:
        """As `--json` prints it."""
        names = ("target", "goal", "found", "episodes", "steps", "seconds", "least_margins")
        replay = {"replay": str(self.replay), "replay_options": list(self.replay_options)}
        return {name: getattr(self, name) for name in names} | (replay if self.replay else {})


class Falsifier:
    """It compiles once, for any number of searches."""

    def __init__(self, policy: Policy, settings: FalsifySettings) -> None:
        self._policy, self._settings, name = policy, settings, policy.task_name
        vehicle = task_of(name, policy.task_settings.for_testing())
        self._task = task = disturbed(vehicle, settings.disturbance)
        lows = {key: low for key, (low, _) in settings.ranges.items()}
        for key, (low, high) in settings.ranges.items():
            if np.shape(low) != np.shape(high):
                raise InputError(f"ranges.{key}: both ends should have the same shape")
        highest = [lows | {key: high} for key, (_, high) in settings.ranges.items()]
        self._script = (settings.script, task.actions.blank().size * policy.random)
        self._sizes = (start_draws(task), len(lows), int(np.prod(self._script)), int(policy.random))
        self.coordinates = sum(self._sizes)
        self._key, blank = Stream.FALSIFYING.key(0), self._cases(next(self._search(0)))
        self._directed = Directed(task, lows, highest, blank)
        pilot = Scripted.of(policy, self._directed)
        self._simulator = Compiled(self._directed, [pilot], settings.population, traced=False)
        self._replayer: Compiled | None = None

    def _search(self, seed: int) -> search.Search:
        settings = self._settings
        random = np.random.default_rng(seed)
        method = _METHODS[settings.method] if self.coordinates else search.at_random
        return method(random, settings.population, self.coordinates)

    def _cases(self, draws: search.Draws) -> Cases:
        shares = special.ndtr(draws.points).clip(_EDGE, 1 - _EDGE).astype(np.float32)
        starts, parameters, scripts, pace = np.split(shares, np.cumsum(self._sizes[:-1]), axis=1)
        longest = max(self._task.typical_steps / self._script[0], 1) + 1
        holds = (longest ** pace.sum(axis=1)).astype(np.int32)
        return Cases(
            draws.keys,
            starts,
            parameters,
            scripts.reshape(len(shares), *self._script),
            holds,
        )

    def fly(self, draws: search.Draws) -> Totals:
        params = self._directed.params._replace(cases=self._cases(draws))
        return completed_totals(self._simulator.fly(0, self._key, params))

    def _case(self, draws: search.Draws, row: int) -> Case:
        key, start, shares, script, hold = (field[row] for field in self._cases(draws))
        ranges = zip(self._settings.ranges.items(), shares.tolist(), strict=True)
        values = {
            key: (low + np.subtract(high, low) * x).tolist() for (key, (low, high)), x in ranges
        }
        chosen = {"start": start.tolist(), "script": script.ravel().tolist(), "hold": int(hold)}
        return Case.read({"key": key.tolist(), "parameters": values} | chosen)

    def _replays(self, case: Case) -> bool:
        """A replay is compiled apart, so it could round a narrow failure away."""
        task, pilots = replaying([self._policy], self._task, case)
        self._replayer = self._replayer or Compiled(task, pilots, 1, traced=False)
        totals = completed_totals(self._replayer.fly(0, self._key, task.params))
        return bool(totals[f"{self._settings.goal}s"][0])

    def _check_absence(self, episode_count: int, unreplayed_count: int) -> None:
        """Raise unless the search supports the result "none found"."""
        name, goal = self._policy.task_name, self._settings.goal
        if unreplayed_count:
            raise SafehelmError(
                f"{unreplayed_count:,} of {episode_count:,} episodes had a {goal}, but none had it "
                f"again when replayed; `safehelm check {name}` tests that a seed fixes an episode"
            )
        if SafetySignals[goal.upper()] not in self._simulator.safety_signals:
            raise InputError(
                f"{goal}s are not measured: {name} gave no such signal in {episode_count:,} "
                f"episodes. {_SIGNAL_HINTS[goal]}"
            )

    def search(self, seed: int, report: Callable[[int], None] = lambda _: None) -> Finding:
        settings, started, episodes, steps = self._settings, time.perf_counter(), 0, 0
        searching, case = self._search(seed), None
        least: np.ndarray = np.array(np.inf)
        draws, unreplayed_count = next(searching), 0
        while episodes < settings.episodes and case is None:
            totals = self.fly(draws)
            names = [name for name in totals if name.startswith("least_")]
            if not names and (settings.goal == "violation" or not self._task.can_fail):
                raise InputError(f"{self._policy.task_name} has no constraints to break")
            margins = np.array([totals[name] for name in names]).reshape(-1, len(draws.keys)).T
            episodes, steps = episodes + len(margins), steps + int(totals["steps"].sum())
            least = np.minimum(least, margins.min(axis=0))
            for row in np.flatnonzero(totals[f"{settings.goal}s"]).tolist():
                if self._replays(candidate := self._case(draws, row)):
                    case, least = candidate, margins[row]
                    break
                unreplayed_count += 1
            report(episodes)
            draws = searching.send(margins)
        if case is None:
            self._check_absence(episodes, unreplayed_count)
        found = {
            name.removeprefix("least_"): float(x) for name, x in zip(names, least, strict=True)
        }
        seconds = time.perf_counter() - started
        return Finding(self._policy.name, settings.goal, episodes, steps, seconds, found, case)


def _build_replay_options(policy: Policy) -> tuple[str, ...]:
    """A replay file names neither its task nor permission to import a user's code."""
    options = [] if policy.name.startswith(f"{policy.task_name}:") else ["--task", policy.task_name]
    for name in user_code.allowed():
        if name not in (policy.name, policy.task_name):
            options += ["--allow", name]
    return tuple(options)


def falsify(
    policy: Policy, settings: FalsifySettings, out: Path | None, report: Callable[[int], None]
) -> Finding:
    if out:
        check_new(out, ".toml")
    finding = Falsifier(policy, settings).search(settings.seed, report)
    if finding.case is None:
        return finding
    out = out or unused(f"{policy.task_name}-{settings.goal}", ".toml")
    sections: Data = {"task": policy.task_settings.plain(), **policy.fittings()}
    sections["disturbance"] = settings.disturbance.plain()
    with replacing(out, "wb") as file:
        tomli_w.dump(sections | {"case": finding.case.plain()}, file)
    return replace(finding, replay=out, replay_options=_build_replay_options(policy))
