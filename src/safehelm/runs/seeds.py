"""Training several seeds in one go. Each gets a run folder of its own, as if trained alone."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safehelm.core.errors import InputError
from safehelm.core.plain_data import merge
from safehelm.core.task import MetricKind
from safehelm.evaluation.evaluate import EvaluationSettings, evaluate
from safehelm.evaluation.statistics import Estimate, average_policies, estimate_over_seeds
from safehelm.runs import loading, train
from safehelm.runs.folder import RunFolder
from safehelm.runs.train import Job, Run

MOST_SEEDS = 1000
_REPORTED: dict[str, MetricKind] = {"return": "score", "failure_rate": "event"}


@dataclass(frozen=True)
class Runs(Run):
    """Steps and seconds are summed over the seeds."""

    runs: tuple[Run, ...]
    metrics: tuple[dict[str, Estimate], ...]  # each seed's, over the same unseen episodes

    @property
    def returns(self) -> tuple[float, ...]:
        return tuple(metrics["return"].mean for metrics in self.metrics)

    @property
    def score(self) -> Estimate:
        """The mean return, with its 95 % interval over seeds and episodes."""
        return estimate_over_seeds([metrics["return"] for metrics in self.metrics], "score")

    def plain(self) -> dict[str, Any]:
        kinds = {name: kind for name, kind in _REPORTED.items() if name in self.metrics[0]}
        runs = [
            run.plain() | {name: metrics[name].mean for name in kinds}
            for run, metrics in zip(self.runs, self.metrics, strict=True)
        ]
        by_seed = {name: [metrics[name] for metrics in self.metrics] for name in kinds}
        overall = {
            name: estimate_over_seeds(by_seed[name], kinds[name])._asdict() for name in kinds
        }
        trained = {name: average_policies(by_seed[name])._asdict() for name in kinds}
        return super().plain() | {"runs": runs, "trained_policies": trained} | overall


def train_seeds(
    job: Job, count: int, out: Path | None, resume: bool, trainer_for: train.TrainerFor
) -> Runs:
    if not 1 <= count <= MOST_SEEDS:
        raise InputError(f"--seeds should be from 1 to {MOST_SEEDS}, not {count}")
    if resume and out:
        if not (begun := RunFolder(out).seeds()):
            raise InputError(f"{out} holds no seeds to resume")
        first = RunFolder(begun[0])
        settings = first.settings().resumed(job.task_name, job.asked)
        source = job.source or first.record().get("from")
        job = dataclasses.replace(job, asked=settings.plain(), source=source and Path(source))
    else:
        settings = job.settings()
        out = out or RunFolder.unused(f"{job.task_name}-{settings.algo}").path
        RunFolder(out).check_empty()
    runs = []
    for index, seed in enumerate(range(settings.seed, settings.seed + count)):

        def report(done: int, total: int, score: float, index: int = index) -> None:
            job.report(index * total + min(done, total), count * total, score)

        asked, folder = merge(job.asked, {"seed": seed}), out / f"seed-{seed}"
        one = dataclasses.replace(
            job, asked=asked, report=report, group=f"--seeds {count} --out {out}"
        )
        go = train.resume if folder in RunFolder(out).seeds() else train.start
        runs.append(go(one, folder, trainer_for))

    results = evaluate([loading.load(run.path) for run in runs], EvaluationSettings())
    return Runs(
        path=out,
        steps=sum(run.steps for run in runs),
        compile_seconds=sum(run.compile_seconds for run in runs),
        train_seconds=sum(run.train_seconds for run in runs),
        runs=tuple(runs),
        metrics=tuple(result.metrics for result in results),
    )
