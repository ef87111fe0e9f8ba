"""Sweeping disturbances over policies, and finding the level at which each breaks."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from safehelm.agents.policy import Policy
from safehelm.core.errors import InputError, unknown
from safehelm.core.figures import describe_shield
from safehelm.core.plain_data import Data
from safehelm.core.registry import task_of
from safehelm.core.settings import Real, Several, Whole
from safehelm.core.task import AnyTask, Metric, SafetySignals
from safehelm.disturbances import channels
from safehelm.disturbances.parameters import PREFIX
from safehelm.disturbances.settings import MOST_DELAY, Conditions, Kind, Signal
from safehelm.evaluation import breaking
from safehelm.evaluation.bench import Bench
from safehelm.evaluation.evaluate import common_settings
from safehelm.evaluation.metrics import Totals, drop_unmeasured, episode_metrics, metric_names
from safehelm.evaluation.statistics import Estimate, estimate_metrics

FAILURE_SHARE, USUAL_LOSS = 0.1, 0.1
_FEWEST_STARTS, _HEADROOM, _MOST_EPISODES = 500, 8, 10**8
_ALWAYS = ("return", "failure_rate", "violation_rate", "intervention_rate", "review_score")

Levels = Annotated[
    tuple[Annotated[Real, Field(ge=0, le=1e6)], ...], Field(min_length=1, max_length=1000)
]


class Sweep(Conditions):
    """The other keys of `disturbance` shape the swept signal, and its `signals` add to it."""

    kind: Several[Kind] | None = None
    channel: Several[str] | None = None
    levels: Levels | None = None
    sample: bool = False

    def signals(self, task: AnyTask) -> list[Signal]:
        """One for each kind and channel, without a level."""
        shape = self.disturbance.first
        if shape.level is not None:
            raise InputError("a sweep takes --levels, not disturbance.level")
        kinds = self.kind or (shape.kind and (shape.kind,))
        places = self.channel or (shape.channel and (shape.channel,))
        pairs = dict.fromkeys(channels.pairs(task, kinds, places))
        return [shape.but(kind=kind, channel=channel) for kind, channel in pairs]


class StressSettings(Sweep):
    episodes: Whole = Field(500, ge=1, le=1_000_000)  # at each level
    ceiling: Real | None = Field(None, gt=0, le=1e6)
    loss: Real | None = Field(None, gt=0, le=100)  # breaking is losing this share of the return
    metric: str = "return"  # to show beside the failures


class Level(NamedTuple):
    level: float
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Cell:
    target: str
    signal: Signal
    breaking_level: float | None  # None if nothing breaks
    ceiling: float
    levels: list[Level]
    shield: str  # its description

    @property
    def kind(self) -> str:
        return str(self.signal.kind)

    @property
    def channel(self) -> str:
        return str(self.signal.channel)

    def plain(self) -> Data:
        names = ("target", "kind", "channel", "breaking_level", "ceiling", "shield")
        levels = [
            {"level": level, "metrics": {name: x._asdict() for name, x in metrics.items()}}
            for level, metrics in self.levels
        ]
        return {name: getattr(self, name) for name in names} | {"levels": levels}


@dataclass(frozen=True)
class Stress:
    cells: list[Cell]
    criterion: str  # what breaking means
    steps: int
    compile_seconds: float
    run_seconds: float
    settings: Data
    task: AnyTask
    picture: Path | None = None

    def plain(self) -> Data:
        """As `--json` prints it."""
        names = ("criterion", "steps", "compile_seconds", "run_seconds", "settings")
        picture = {"picture": str(self.picture)} if self.picture else {}
        cells = {"cells": [cell.plain() for cell in self.cells]}
        return cells | {name: getattr(self, name) for name in names} | picture


class _Plan(NamedTuple):
    signal: Signal
    levels: tuple[float, ...]
    rungs: list[float]


def _plan(task: AnyTask, signal: Signal, settings: StressSettings) -> _Plan:
    usual = channels.sweep(task, signal)
    levels = tuple(dict.fromkeys(settings.levels or usual))
    bounded = str(signal.channel).startswith(PREFIX)
    ceiling = max(*levels, max(usual) * (1 if bounded else _HEADROOM))
    ceiling = settings.ceiling or (min(ceiling, MOST_DELAY) if signal.kind == "delay" else ceiling)
    if not ceiling:
        raise InputError(f"{signal.channel} is zero, so it suggests no levels; give --levels")
    for level in {*levels, ceiling} if bounded or signal.kind == "delay" else {ceiling}:
        channels.amplitudes(task, signal.but(level=level))
    return _Plan(signal, levels, breaking.ladder([*levels, *usual], ceiling))


def _metrics(task: AnyTask, totals: Totals, wanted: str) -> dict[str, Estimate]:
    every = episode_metrics(task, totals)
    every["review_score"] = Metric(totals["return"] / totals["steps"], "score")
    names = dict.fromkeys([*_ALWAYS, "steps", *task.headline_metrics, wanted])
    return estimate_metrics({name: every[name] for name in names})


class _Sweeper:
    """One policy's flights. No signal is flown twice, and level zero is the same for all."""

    def __init__(self, bench: Bench, policy: int, report: Callable[[int], None]) -> None:
        self._bench, self._policy, self._report, self.steps = bench, policy, report, 0
        self._known: dict[tuple[Signal | None, int], Any] = {}

    def fly(self, signals: Sequence[Signal], episodes: int, summed: Callable[[Totals], Any]) -> Any:
        keys = [(signal if signal.level else None, episodes) for signal in signals]
        new = {key: x for key, x in zip(keys, signals, strict=True) if key not in self._known}
        flown = self._bench.fly(self._policy, list(new.values()), episodes, self._report)
        for key, totals in zip(new, flown, strict=True):
            self._known[key], self.steps = summed(totals), self.steps + int(totals["steps"].sum())
        return [self._known[key] for key in keys]


def _breaking_levels(
    plans: Sequence[_Plan], fly: Callable[[list[Signal]], Any], loss: float | None
) -> list[float | None]:
    """All cells are searched side by side."""
    calm = fly([plans[0].signal.but(level=0)])[0]["return"].mean

    def broken(metrics: dict[str, Estimate]) -> bool:
        if loss is None:
            return metrics["failure_rate"].mean > FAILURE_SHARE
        return metrics["return"].mean < calm - loss * abs(calm)

    searches = [breaking.search(plan.rungs, plan.signal.kind == "delay") for plan in plans]
    trying, found = dict(enumerate(map(next, searches))), {}
    while trying:
        results = fly([plans[index].signal.but(level=level) for index, level in trying.items()])
        for index, metrics in zip(list(trying), results, strict=True):
            try:
                trying[index] = searches[index].send(broken(metrics))
            except StopIteration as end:
                found[index], _ = end.value, trying.pop(index)
    return [found[index] for index in range(len(plans))]


def check(
    policies: Sequence[Policy], settings: StressSettings
) -> tuple[AnyTask, list[_Plan], int, int]:
    """The task, the sweeps, the starts for each step of a search, and each policy's episodes."""
    task = task_of(policies[0].task_name, common_settings(policies))
    plans = [_plan(task, signal, settings) for signal in settings.signals(task)]
    starts, shown = max(settings.episodes, _FEWEST_STARTS), sum(len(plan.levels) for plan in plans)
    each = shown * settings.episodes + len(plans) * starts * (
        5 if starts == settings.episodes else 12
    )
    if each * len(policies) > _MOST_EPISODES:
        raise InputError(
            f"that is about {each * len(policies):,} episodes; the limit is {_MOST_EPISODES:,}"
        )
    if settings.metric not in (names := [*metric_names(task), "review_score"]):
        raise unknown("metric", settings.metric, names)
    for policy in policies:
        policy.check_acts()
    return task, plans, starts, each


def stress(
    policies: Sequence[Policy],
    settings: StressSettings,
    report: Callable[[int, int], None] = lambda done, total: None,
) -> Stress:
    """`report` is told how many episodes have been flown, and about how many will be."""
    started, task_settings = time.perf_counter(), common_settings(policies)
    task, plans, starts, each = check(policies, settings)
    extremes = [plan.signal.but(level=max(*plan.rungs, *plan.levels)) for plan in plans]
    bench = Bench(task, policies, settings, extremes, len(plans) * starts, settings.sample)
    compiled, done = time.perf_counter(), 0

    def count(episodes: int) -> None:
        nonlocal done
        done += episodes
        report(done, max(each * len(policies), done + 1))

    def summed(totals: Totals) -> dict[str, Estimate]:
        return _metrics(task, totals, settings.metric)

    def select_loss() -> float | None:
        measured = task.can_fail and SafetySignals.FAILURE in bench.safety_signals
        return settings.loss or (None if measured else USUAL_LOSS)

    def search_levels(loss: float | None) -> list[list[float | None]]:
        runners = (functools.partial(x.fly, episodes=starts, summed=summed) for x in sweepers)
        return [_breaking_levels(plans, run, loss) for run in runners]

    sweepers = [_Sweeper(bench, index, count) for index in range(len(policies))]
    grid = [plan.signal.but(level=level) for plan in plans for level in plan.levels]
    grids = [iter(sweeper.fly(grid, settings.episodes, summed)) for sweeper in sweepers]
    found = search_levels(loss := select_loss())
    if loss != select_loss():  # the environment first reported a failure during the search
        found = search_levels(loss := select_loss())
    cells, steps = [], sum(sweeper.steps for sweeper in sweepers)
    for policy, results, limits in zip(policies, grids, found, strict=True):
        for (signal, levels, rungs), limit in zip(plans, limits, strict=True):
            rows = [Level(x, drop_unmeasured(next(results), bench.safety_signals)) for x in levels]
            shield = describe_shield(policy.shield.plain())
            cells.append(Cell(policy.name, signal, limit, rungs[-1], rows, shield))
    criterion = (
        f"more than {FAILURE_SHARE * 100:g} % of {starts:,} episodes fail"
        if loss is None
        else f"the mean return of {starts:,} episodes falls by more than {loss * 100:g} %"
    )
    seconds = (compiled - started, time.perf_counter() - compiled)
    told = settings.plain() | {"task": task_settings.plain()}
    return Stress(cells, criterion, steps, *seconds, told, task)
