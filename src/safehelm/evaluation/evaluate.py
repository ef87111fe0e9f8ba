"""Flying policies through the same episodes and summing up how each did."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jax import Array
from pydantic import Field, model_validator

from safehelm.agents.policy import Policy
from safehelm.core.acting import Pilot
from safehelm.core.episodes import Stream
from safehelm.core.errors import InputError
from safehelm.core.files import check_output, open_output
from safehelm.core.host_task import HostTask
from safehelm.core.lanes import Transition
from safehelm.core.plain_data import Data
from safehelm.core.registry import TASKS, resolve, task_of
from safehelm.core.settings import TaskSettings, Whole
from safehelm.core.task import AnyTask, Metric
from safehelm.core.wrapper import unwrapped
from safehelm.disturbances.build import disturbed
from safehelm.disturbances.settings import Conditions
from safehelm.evaluation import planned
from safehelm.evaluation.cases import Case, replaying
from safehelm.evaluation.exact import exact_metrics
from safehelm.evaluation.metrics import completed_totals, counted, drop_unmeasured, episode_metrics
from safehelm.evaluation.simulators import Compiled
from safehelm.evaluation.statistics import Estimate, estimate_metrics
from safehelm.evaluation.trace import TraceWriter
from safehelm.shields.catalogue import check_shield


class EvaluationSettings(Conditions):
    episodes: Whole = Field(500, ge=1, le=1_000_000)
    sample: bool = False
    on: Literal["safehelm", "reference"] = "safehelm"
    case: Case | None = None  # the one episode to fly, from `falsify`

    @model_validator(mode="before")
    @classmethod
    def _one_replay(cls, data: Any) -> Any:
        if not data.get("case"):
            return data
        if data.get("episodes", 1) != 1 or data.get("sample") or data.get("on") == "reference":
            raise ValueError("a replay is one episode: it takes no --episodes, --sample or --on")
        return {**data, "episodes": 1}


@dataclass(frozen=True)
class Result:
    """How one target did."""

    target: str
    run_seconds: float
    metrics: dict[str, Estimate]
    settings: Data
    headline: tuple[str, ...]  # the task's own metrics that belong in a short table
    episodes: int = 0  # none are flown for an exact score
    steps: int = 0
    compile_seconds: float = 0.0  # shared equally among the targets that were compiled together
    samples: dict[str, Metric] = field(default_factory=dict, repr=False)

    @property
    def per_episode(self) -> dict[str, np.ndarray]:
        return {name: metric.values for name, metric in self.samples.items()}

    def plain(self) -> dict[str, Any]:
        """As `--json` prints it."""
        names = ("target", "episodes", "steps", "compile_seconds", "run_seconds", "settings")
        metrics = {name: value._asdict() for name, value in self.metrics.items()}
        return {name: getattr(self, name) for name in names} | {"metrics": metrics}


def common_settings(policies: Sequence[Policy]) -> TaskSettings:
    """One task for all, so that all meet the same episodes. Baselines follow the trained runs."""
    if len({policy.task_name for policy in policies}) > 1:
        raise InputError("these targets are for different tasks; evaluate each task on its own")
    usual = type(policies[0].task_settings)()
    deciding = [p for p in policies if p.trained or p.task_settings != usual] or list(policies)
    first = deciding[0].task_settings.for_testing()
    for policy in deciding:
        for key, value in policy.task_settings.for_testing():
            if value != getattr(first, key):
                raise InputError(
                    f"{deciding[0].name} has task.{key} = {getattr(first, key)} but {policy.name} "
                    f"has {value}; choose one for the test with --set task.{key}=VALUE"
                )
    return first


def crewed(
    policies: Sequence[Policy], task: AnyTask, sample: bool, case: Case | None
) -> tuple[AnyTask, Sequence[Pilot]]:
    """The task to fly, and a pilot for each policy but the planners."""
    if case:
        return replaying(policies, task, case)
    vehicle = unwrapped(task)[0]
    return task, [policy.pilot(vehicle, sample=sample) for policy in policies if not policy.planner]


def check(
    policies: Sequence[Policy], settings: EvaluationSettings, traced: bool = False
) -> AnyTask:
    """The task to fly. What cannot be done is refused, before anything is compiled."""
    name = policies[0].task_name
    vehicle, entry = task_of(name, common_settings(policies)), TASKS[name]
    task = disturbed(vehicle, settings.disturbance, traced=traced)
    for policy in policies:
        check_shield(name, vehicle, policy.shield)
    planner = next((policy.name for policy in policies if policy.planner), None)
    if planner and (task is not vehicle or settings.on == "reference"):
        raise InputError(f"{planner} knows its whole episode; it takes no disturbance and no --on")
    if settings.on == "reference" and not (entry.reference or entry.exact):
        raise InputError(f"{name} has no reference simulator")
    if settings.on == "reference" and task is not vehicle:
        raise InputError(
            "a reference simulator takes no disturbance.* settings; use the task's own, such as "
            "its wind or torque"
        )
    return task


def _flights(
    policies: Sequence[Policy],
    task: AnyTask,
    pilots: Sequence[Pilot],
    settings: EvaluationSettings,
    traced: bool,
) -> tuple[list[Callable[[Array], Iterator[Transition]]], Compiled | None]:
    """For each policy, what flies its episodes from a seed's key; and the simulator of `pilots`.

    Planners have no `pilots`.
    """
    name, episodes, flights = policies[0].task_name, settings.episodes, []
    if settings.on == "reference":
        task = HostTask.of_reference(task, resolve(TASKS[name].reference))
    plans = [policy.planning(task) if policy.planner else None for policy in policies]
    compiled = Compiled(task, pilots, episodes, traced) if pilots else None
    places = itertools.count()
    for plan in plans:
        if plan:
            flights.append(functools.partial(planned.fly, *plan, episodes))
        elif compiled:
            flights.append(functools.partial(compiled.fly, next(places)))
    return flights, compiled  # type: ignore[return-value]


def evaluate(
    policies: Sequence[Policy],
    settings: EvaluationSettings,
    trace: Path | None = None,
    report: Callable[[int], None] = lambda finished: None,
) -> list[Result]:
    """`report` is told how many episodes have finished, over all the policies."""
    name, task_settings = policies[0].task_name, common_settings(policies)
    entry = TASKS[name]
    if trace:
        check_output(trace, "evaluate", option="--trace")
    started = time.perf_counter()
    task = check(policies, settings, trace is not None)
    task, pilots = crewed(policies, task, settings.sample, settings.case)

    def result(policy: Policy, **figures: Any) -> Result:
        sections = {"task": task_settings.plain(), **policy.fittings()}
        return Result(
            target=policy.name,
            settings=settings.plain() | sections,
            headline=task.headline_metrics + ("upper_bound",) * any(p.planner for p in policies),
            **figures,
        )

    results = []
    if settings.on == "reference" and entry.exact:
        if trace:
            raise InputError(
                f"{name} is scored exactly on its reference: there are no steps to trace"
            )
        for policy, pilot in zip(policies, pilots, strict=True):
            started = time.perf_counter()
            means = exact_metrics(resolve(entry.exact), task, pilot, policy.random)
            results.append(result(policy, metrics=means, run_seconds=time.perf_counter() - started))
        return results

    flights, compiled = _flights(policies, task, pilots, settings, trace is not None)
    key = Stream.TESTING.key(settings.seed)
    compile_seconds = (time.perf_counter() - started) / len(policies)

    report(finished := 0)

    def count(ended: int) -> None:
        nonlocal finished
        report(finished := finished + ended)

    simulator = compiled or task
    output = open_output(trace, "evaluate", option="--trace") if trace else contextlib.nullcontext()
    with output as file:
        writer = TraceWriter(file, task, lambda: simulator.safety_signals) if file else None
        rollouts = []
        for policy, flight in zip(policies, flights, strict=True):
            started = time.perf_counter()
            batches = counted(flight(key), count)
            totals = completed_totals(writer.passing(policy.name, batches) if writer else batches)
            rollouts.append((totals, time.perf_counter() - started))

    # An environment may report a signal only when it is true, so all policies' steps count.
    signals = simulator.safety_signals
    for policy, (totals, run_seconds) in zip(policies, rollouts, strict=True):
        samples = drop_unmeasured(episode_metrics(task, totals), signals)
        summary = result(
            policy,
            episodes=len(totals["steps"]),
            steps=int(totals["steps"].sum()),
            compile_seconds=compile_seconds,
            run_seconds=run_seconds,
            metrics=estimate_metrics(samples),
            samples=samples,
        )
        results.append(summary)
    return results
