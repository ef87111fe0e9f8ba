"""What a page shows: read from a study, or gathered by testing runs."""

import json
import logging
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
from pydantic import Field

from safehelm.agents.policy import Policy
from safehelm.core.figures import describe_shield
from safehelm.core.host_task import HostTask
from safehelm.core.plain_data import Data, dotted, merge
from safehelm.core.registry import TASKS, task_of
from safehelm.core.settings import Seed, Settings, Whole
from safehelm.core.task import AnyTask
from safehelm.evaluation import stress
from safehelm.evaluation.evaluate import EvaluationSettings, evaluate
from safehelm.interop import targets
from safehelm.runs import loading
from safehelm.runs.folder import RunFolder, versions
from safehelm.studies.folder import StudyFolder
from safehelm.studies.rows import (
    Pairings,
    build_evaluation_rows,
    build_stress_rows,
    collect_pairings,
)
from safehelm.studies.summary import summarised, tidy


class ReportSettings(Settings):
    episodes: Whole = Field(500, ge=1, le=1_000_000)
    seed: Seed = 0
    stress: bool = True
    animation: bool = True


@dataclass(frozen=True)
class Evidence:
    title: str
    summary: pd.DataFrame
    pairings: Pairings
    runs: dict[str, list[Path]]  # each trained arm's seeds
    commands: list[str]  # that repeat it
    sources: dict[str, str]  # settings files, by name
    versions: Mapping[str, str]
    question: str = ""
    cautions: list[str] = field(default_factory=list)
    shown: list[Policy] = field(default_factory=list)  # to animate

    def logs(self) -> pd.DataFrame:
        """Every training's log, with its arm, seed and task."""
        logs = []
        for arm, paths in self.runs.items():
            for seed, folder in enumerate(map(RunFolder, paths)):
                log = pd.DataFrame(folder.log(max(folder.checkpoints()))).apply(pd.to_numeric)
                logs.append(log.assign(arm=arm, seed=seed, task=folder.record()["task"]))
        return pd.concat(logs) if logs else pd.DataFrame()


def of_study(folder: StudyFolder) -> Evidence:
    record, rows, runs = folder.record(), folder.read_rows(), dict[str, list[Path]]()
    summary = summarised(tidy(rows))
    done = [cell for cell in record["cells"] if (folder.path / cell["place"]).exists()]
    for cell in (cell for cell in done if cell["kind"] == "train"):
        runs.setdefault(cell["labels"]["arm"], []).append(folder.path / cell["place"])
    cautions = [f"Failed: {each['cell']}. {each['error']}" for each in folder.failures()[:10]]
    if missing := len(record["cells"]) - len(done):
        cautions.insert(
            0, f"The study is unfinished: {missing} of {len(record['cells'])} cells have no result."
        )
    if record["quick"]:
        cautions.insert(
            0, "This is the quick form. It shows that the study runs, not what it finds."
        )
    scores = summary[(summary.metric == "return") & summary.level.isna() & summary.arm.isin(runs)]
    best = scores.arm[scores["mean"].idxmax()] if len(scores) else next(iter(runs), None)
    return Evidence(
        title=record["title"],
        question=record["question"],
        summary=summary,
        pairings=collect_pairings(rows),
        runs=runs,
        commands=[record["command"]],
        sources={"The study file": record["source"]},
        versions=record["versions"],
        cautions=cautions,
        shown=[replace(loading.load(runs[best][0]), name=best)] if best else [],
    )


def _add_baselines(entrants: list[tuple[str, Policy]]) -> list[tuple[str, Policy]]:
    """The task's baselines behind each entrant's shield, and random actions with none."""
    first, entrants = entrants[0][1], list(entrants)
    by_shield: dict[str, Policy] = {}
    for _, policy in entrants:
        by_shield.setdefault(_describe_shield(policy), policy)
    names = (f"{first.task_name}:{x}" for x in (*TASKS[first.task_name].baselines, "random"))
    unshielded = [loading.beside(first, loading.load(name)) for name in names]
    shielded = [
        replace(baseline, shield=policy.shield, kept_shield=policy.kept_shield)
        for policy in by_shield.values()
        for baseline in unshielded
    ]
    for baseline in (*shielded, unshielded[-1]):
        shield = _describe_shield(baseline)
        used = [_describe_shield(x) for _, x in entrants if x.name == baseline.name]
        if shield not in used:
            suffix = ", no shield" if shield == "none" else f", behind {shield}"
            entrants.append((baseline.name + suffix * bool(used), baseline))
    return entrants


def _describe_shield(policy: Policy) -> str:
    return describe_shield(policy.shield.plain())


def _list_unfinished(runs: Mapping[str, list[Path]]) -> list[str]:
    cautions = []
    for folder in (RunFolder(path) for paths in runs.values() for path in paths):
        done, planned = max(folder.checkpoints()), folder.settings().steps
        if done < planned:
            cautions.append(
                f"{folder.path} is unfinished: it has trained for {done:,} of {planned:,} steps."
            )
    return cautions


def _assignments(settings: Data) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in dotted(settings).items()]


def _commands(runs: Mapping[str, list[Path]], arguments: list[str], asked: Data) -> list[str]:
    trainings = []
    for paths in runs.values():
        record, seeds = (
            RunFolder(paths[0]).record(),
            ["--seeds", str(len(paths))] * (len(paths) > 1),
        )
        source = ["--from", record["from"]] if record["from"] else []
        config = ["--config", str(paths[0] / "settings.toml")]
        trainings.append(["train", record["task"], *config, *seeds, *source])
    options = [word for assignment in _assignments(asked) for word in ("--set", assignment)]
    return [
        shlex.join(["safehelm", *words]) for words in (*trainings, ["report", *arguments, *options])
    ]


def _sweep(task: AnyTask) -> Data:
    """Hosted steps, and steps of varying length, are costly; such a task gets only one sweep."""
    if task.fixed_step and not isinstance(task, HostTask):
        return {}
    pushed = "dynamics" in task.channels
    return {
        "kind": "step" if pushed else "white",
        "channel": "dynamics" if pushed else "observation",
    }


def of_runs(
    runs: Mapping[str, list[Path]], controllers: list[str], asked: Data, task: str | None
) -> Evidence:
    """These runs and other controllers, all of one task, beside its baselines."""
    sections, rest = loading.split(asked)
    settings, log = ReportSettings.read(rest), logging.getLogger(__name__)
    sources = [*((arm, path) for arm in runs for path in runs[arm]), *((x, x) for x in controllers)]
    loaded = targets.policies([source for _, source in sources], sections, task)
    entrants = _add_baselines([(arm, x) for (arm, _), x in zip(sources, loaded, strict=True)])
    first, trained = entrants[0][1], len(sources)
    policies = [replace(policy, name=str(index)) for index, (_, policy) in enumerate(entrants)]
    labels = [{"arm": arm, "task": first.task_name} for arm, _ in entrants]
    common, rows = {"episodes": settings.episodes, "seed": settings.seed}, []

    log.info(f"testing on {settings.episodes:,} episodes")
    results = evaluate([policy for _, policy in entrants], EvaluationSettings.read(common))
    for own, result in zip(labels, results, strict=True):
        rows += [own | {"test": "unseen episodes"} | row for row in build_evaluation_rows(result)]
    if settings.stress:
        log.info("sweeping disturbances")
        narrow = _sweep(task_of(first.task_name, first.task_settings))
        # Random actions read no sensor and have no return to lose, so they would seem most robust.
        stressed = policies[:trained] + [x for x in policies[trained:][:1] if not x.random]
        found = stress.stress(stressed, stress.StressSettings.read(merge(common, narrow)))
        for own, policy in zip(labels, stressed, strict=False):
            rows += [
                own | {"test": "stress"} | row for row in build_stress_rows(found, policy.name)
            ]
    folders = {arm: RunFolder(paths[0]) for arm, paths in runs.items()}
    return Evidence(
        title=f"{first.task_name}: {', '.join([*runs, *controllers])}",
        summary=summarised(tidy(rows)),
        pairings=collect_pairings(rows),
        runs=dict(runs),
        commands=_commands(runs, [*runs, *controllers, *(("--task", task) if task else ())], asked),
        sources={
            arm: "\n".join(_assignments(folder.settings().plain()))
            for arm, folder in folders.items()
        },
        versions=versions(),
        cautions=_list_unfinished(runs),
        shown=[first, *(policy for _, policy in entrants[trained:][:1])],
    )
