"""The training driver: it keeps a run folder up to date while a trainer works."""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safehelm.core import devices, heap
from safehelm.core.errors import InputError, SafehelmError
from safehelm.core.host_task import Hosting
from safehelm.core.registry import TASKS
from safehelm.runs.folder import RunFolder
from safehelm.runs.inheritance import get_inherited_shield_file, inherit_settings
from safehelm.runs.settings import RunSettings
from safehelm.runs.trainer import Trainer
from safehelm.shields.catalogue import check_same_shield

_SAVE_EVERY_S = 60.0

# Told the steps done, the steps wanted and the latest mean return (NaN before there is one).
Report = Callable[[int, int, float], None]


@dataclass(frozen=True)
class Run:
    """A finished training. It can be given wherever a run folder's path can."""

    path: Path
    steps: int
    compile_seconds: float
    train_seconds: float  # over all resumptions; without compiling, testing or saving

    def __fspath__(self) -> str:
        return str(self.path)

    def plain(self) -> dict[str, Any]:
        """As `--json` prints it."""
        names = ("steps", "compile_seconds", "train_seconds")
        return {"run": str(self.path)} | {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Job:
    """What a user asked for."""

    task_name: str
    asked: Mapping[str, Any]
    source: Path | None  # the run whose weights to start from
    report: Report
    tensorboard: bool = False
    group: str | None = None  # the options that name all seeds, if there are several

    def settings(self) -> RunSettings:
        """Those of a new run."""
        if self.source is None:
            return RunSettings.for_new_run(self.task_name, self.asked, devices.on_gpu())
        inherited = RunFolder(self.source).settings()
        if inherited.task_name != self.task_name:
            raise InputError(
                f"--from {self.source}: that run trains {inherited.task_name}, not {self.task_name}"
            )
        return RunSettings.for_new_run(self.task_name, inherit_settings(inherited, self.asked))


TrainerFor = Callable[[RunSettings, Path | None], Trainer]  # also takes the run's shield file


class LastTrainer:
    """A `TrainerFor` that compiles once for runs that differ only in their seed."""

    def __init__(self, hosting: Hosting | None = None) -> None:
        self._hosting = hosting
        self._kept: tuple[Any, Trainer] | None = None

    def __call__(self, settings: RunSettings, kept_shield: Path | None) -> Trainer:
        file = kept_shield or getattr(settings.shield, "file", None)
        shape = (dataclasses.replace(settings, seed=0), file and Path(file).read_bytes())
        if self._kept and self._kept[0] == shape:
            self._kept[1].seed(settings.seed)
        else:
            self._kept = None  # first, so that two are never in memory
            self._kept = (shape, Trainer(settings, kept_shield, self._hosting))
        return self._kept[1]


def start(job: Job, out: Path | None, trainer_for: TrainerFor = Trainer) -> Run:
    settings, weights = job.settings(), job.source and RunFolder(job.source).policy()
    folder = RunFolder(out) if out else RunFolder.unused(f"{job.task_name}-{settings.algo}")
    folder.check_empty()
    started = time.perf_counter()
    shield_file = job.source and get_inherited_shield_file(
        RunFolder(job.source), settings, job.asked
    )
    trainer = trainer_for(settings, shield_file)
    if weights:
        trainer.adopt(weights)
    with folder.locked():
        facts: dict[str, Any] = {
            "devices": trainer.device_count,
            "from": job.source and str(job.source),
        }
        facts |= {} if job.task_name in TASKS else {"spaces": trainer.spaces}
        folder.create(settings, trainer.actor, trainer.shield_file, facts)
        trainer.begin()
        return _drive(trainer, settings, Run(folder.path, 0, _since(started), 0.0), job)


def resume(job: Job, out: Path, trainer_for: TrainerFor = Trainer) -> Run:
    """Go on with a run. The command that started it, repeated, is accepted."""
    folder = RunFolder(out)
    if job.source and folder.record().get("from") != str(job.source):
        raise InputError(f"{out} did not start from {job.source}; leave out --from to resume it")
    settings = folder.settings().resumed(job.task_name, job.asked)
    with folder.locked():
        stored = folder.state()
        if job.asked.get("shield"):
            check_same_shield(settings.shield, folder.kept_shield(settings))
        steps, seconds = (stored.notes["steps"], stored.notes["seconds"]) if stored else (0, 0.0)
        if steps >= settings.steps:
            return Run(folder.path, steps, 0.0, seconds)
        started = time.perf_counter()
        trainer = trainer_for(settings, folder.kept_shield(settings))
        trainer.adopt(folder.policy(0))
        trainer.begin()
        if stored:
            trainer.restore(stored)
            del stored
        folder.save_settings(settings)
        return _drive(trainer, settings, Run(out, steps, _since(started), seconds), job)


def _since(started: float) -> float:
    return time.perf_counter() - started


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and a polite kill into a flag, so that the current update is saved."""
    requested = threading.Event()

    def request(*_: Any) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    in_main = threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {kind: signal.signal(kind, request) for kind in kinds}
    try:
        yield requested
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)


@contextlib.contextmanager
def _board(so_far: Run, wanted: bool) -> Iterator[Any]:
    if not wanted:
        yield None
        return
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(so_far.path / "tensorboard"), purge_step=so_far.steps + 1) as board:
        yield board


def _drive(trainer: Trainer, settings: RunSettings, so_far: Run, job: Job) -> Run:
    folder, report = RunFolder(so_far.path), job.report
    steps, seconds, score = so_far.steps, so_far.train_seconds, math.nan
    log, saved_steps, saved_at = folder.log(steps), steps, time.perf_counter()
    every = settings.evaluate_every
    report(steps, settings.steps, score)
    with _stop_requests() as stopping, _board(so_far, job.tensorboard) as board, heap.kept_trim():
        while steps < settings.steps:
            started = time.perf_counter()
            try:
                new_steps, figures = trainer.update()
            except FloatingPointError as error:
                raise SafehelmError(
                    f"training turned non-finite after {steps} steps ({error}); {folder.path} "
                    f"keeps its last good checkpoint, at {saved_steps} steps"
                ) from None
            steps, seconds = steps + new_steps, seconds + _since(started)
            score = figures["return"] if figures["episodes"] else score
            last = steps >= settings.steps
            testing = every > 0 and (last or steps // every > (steps - new_steps) // every)
            if testing:
                figures |= {f"eval_{name}": value for name, value in trainer.test().items()}
            cells = {name: "" if math.isnan(x) else f"{x:.6g}" for name, x in figures.items()}
            log.append({"steps": steps, "train_seconds": f"{seconds:.3f}", **cells})
            for name, figure in figures.items():
                if board and not math.isnan(figure):
                    board.add_scalar(name, figure, steps)
            stop = stopping.is_set() and not last
            if last or testing or stop or _since(saved_at) > _SAVE_EVERY_S:
                # The state goes last: resuming from an older one only writes the others again.
                folder.save_log(log)
                folder.save_policy(steps, trainer.actor)
                folder.save_state(trainer.snapshot(), {"steps": steps, "seconds": seconds})
                saved_steps, saved_at = steps, time.perf_counter()
            report(steps, settings.steps, score)
            if stop:
                place = job.group or f"--out {folder.path}"
                raise KeyboardInterrupt(
                    f"stopped and saved at {steps} steps; go on with {place} --resume"
                )
    return Run(folder.path, steps, so_far.compile_seconds, seconds)
