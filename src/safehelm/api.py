"""The Python front. JAX and the rest are imported only when a call needs them."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from safehelm import lazy_types
from safehelm.core import user_code
from safehelm.core.errors import InputError, ungarbled
from safehelm.core.extras import require
from safehelm.core.registry import ALGORITHMS, TASKS, resolve, task_of
from safehelm.studies import shipped

Place = str | os.PathLike[str]
Code = Any  # a name, or a user's own function or class
type Target = Place | lazy_types.Policy | Callable[..., Any]
Changes = Mapping[str, Any] | None


@contextlib.contextmanager
def _run_command() -> Iterator[None]:
    """Discard what was built from users' code earlier, and restore errors raised in callbacks."""
    user_code.clear_caches()
    with ungarbled():
        yield


def _asked(config: Place | None, settings: Changes, named: Mapping[str, Any]) -> dict[str, Any]:
    """A settings file, overlaid with `settings`, overlaid with the named arguments."""
    from safehelm.core.plain_data import dotted, merge_settings, read_toml

    spoken = merge_settings(settings, named)
    flat = dotted(spoken)
    code_names = {key: allow(x) for key, x in flat.items() if key in ("algo", "shield.kind")}
    return merge_settings(read_toml(Path(config)) if config else None, spoken, code_names)


def allow(code: Any) -> Any:
    """Let run folders, settings and study files run this `py:module:callable`."""
    return user_code.allow(code)


@_run_command()
def train(
    task: Code,
    algo: Code | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    out: Place | None = None,
    resume: bool = False,
    start_from: Place | None = None,
    on: str | None = None,
    ray: str | bool = False,
    shield: Code | None = None,
    mode: str | None = None,
    config: Place | None = None,
    settings: Changes = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> lazy_types.Run:
    """Train a policy and write a run folder. What is not given comes from the task's preset.

    `settings` is like `--set`: for example `{"task.targets": 500, "learner.gamma": 0.999}`.
    With `seeds`, so many runs from `seed` on go into `out`, and the result has their `score`.
    """
    from safehelm.interop import ray_hosts
    from safehelm.progress import showing
    from safehelm.runs import train as driver
    from safehelm.runs.seeds import train_seeds

    named = {"algo": algo, "steps": steps, "seed": seed, "shield.kind": shield, "shield.mode": mode}
    asked, name = _asked(config, settings, named | {"on": on}), allow(task)
    folder, source = (Path(place) if place else None for place in (out, start_from))
    if resume and folder is None:
        raise InputError("--resume needs --out, the folder of the run to go on with")
    if tensorboard:
        require("tensorboardX", "tensorboard", "--tensorboard")
    spread = (
        ray_hosts.hosting("local" if ray is True else ray, name)
        if ray
        else contextlib.nullcontext()
    )
    with spread as hosting, showing("steps", progress) as show:
        job, trainer_for = (
            driver.Job(name, asked, source, show, tensorboard),
            driver.LastTrainer(hosting),
        )
        if seeds is not None:
            return train_seeds(job, seeds, folder, resume, trainer_for)
        if resume and folder:
            return driver.resume(job, folder, trainer_for)
        return driver.start(job, folder, trainer_for)


@_run_command()
def load(
    target: Target,
    *,
    checkpoint: int | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    settings: Changes = None,
) -> lazy_types.Policy:
    """The policy of a run folder (at `checkpoint` steps, or the latest), or of any other target."""
    from safehelm.interop.targets import policies
    from safehelm.runs import loading

    asked = _asked(None, settings, {"shield.kind": shield, "shield.mode": mode})
    if checkpoint is not None and isinstance(target, str | os.PathLike):
        target = loading.load(Path(target), checkpoint)
    return _only(policies(target, asked, task), "load")


def _tested(
    targets: Any, asked: Mapping[str, Any], task: Any, options_of: Any
) -> tuple[list[lazy_types.Policy], Any]:
    """The policies with their changes, and the rest of the settings as `options_of` reads them."""
    from safehelm.interop.targets import policies
    from safehelm.runs.loading import split

    sections, rest = split(asked)
    options = options_of.read(rest)
    return policies(targets, sections, task, getattr(options, "checkpoints", None)), options


def _only(policies: list[lazy_types.Policy], command: str) -> lazy_types.Policy:
    if len(policies) > 1:
        raise InputError(f"{command} takes one run of several seeds, such as {policies[0].name}")
    return policies[0]


@overload
def evaluate(targets: Target, episodes: int | None = None, **options: Any) -> lazy_types.Result: ...
@overload
def evaluate(
    targets: Sequence[Target], episodes: int | None = None, **options: Any
) -> list[lazy_types.Result]: ...
@_run_command()  # type: ignore[misc]
def evaluate(
    targets: Target | Sequence[Target],
    episodes: int | None = None,
    *,
    seed: int | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    sample: bool | None = None,
    on: str | None = None,
    trace: Place | None = None,
    config: Place | None = None,
    settings: Changes = None,
    progress: bool = True,
) -> lazy_types.Result | list[lazy_types.Result]:
    """Test one target, or a list of them (or a folder of several seeds) on the same episodes."""
    from safehelm.evaluation import evaluate as evaluation
    from safehelm.progress import showing

    named = {"episodes": episodes, "seed": seed, "sample": sample, "on": on}
    asked = _asked(config, settings, named | {"shield.kind": shield, "shield.mode": mode})
    policies, options = _tested(targets, asked, task, evaluation.EvaluationSettings)
    with showing("episodes", progress) as show:
        total = options.episodes * len(policies)
        results = evaluation.evaluate(
            policies,
            options,
            Path(trace) if trace else None,
            lambda done: show(done, total, math.nan),
        )
    return results if isinstance(targets, list | tuple) or len(results) > 1 else results[0]


@_run_command()
def watch(
    targets: Target | Sequence[Target],
    *,
    out: Place | None = None,
    checkpoints: int | None = None,
    seed: int | None = None,
    episode: int | None = None,
    kind: str | None = None,
    channel: str | None = None,
    levels: Sequence[float] | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    sample: bool | None = None,
    config: Place | None = None,
    settings: Changes = None,
) -> Path | None:
    """Show targets flying one episode side by side, at so many `checkpoints` or `levels`.

    With `out`, or without a screen, it writes a GIF and returns its path.
    """
    from safehelm.reports import animation, flights

    named = {"checkpoints": checkpoints, "seed": seed, "episode": episode, "sample": sample}
    sweep = {"kind": kind, "channel": channel, "levels": levels}
    asked = _asked(config, settings, named | sweep | {"shield.kind": shield, "shield.mode": mode})
    policies, options = _tested(targets, asked, task, flights.WatchSettings)
    return animation.watch(policies, options, Path(out) if out else None)


@_run_command()
def stress(
    targets: Target | Sequence[Target],
    episodes: int | None = None,
    *,
    kind: str | Sequence[str] | None = None,
    channel: str | Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    metric: str | None = None,
    out: Place | bool = False,
    seed: int | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    sample: bool | None = None,
    config: Place | None = None,
    settings: Changes = None,
    progress: bool = True,
) -> lazy_types.Stress:
    """Sweep kinds of disturbance over channels, and find the level at which each target breaks.

    `out` is a PNG file for the curves or, if True, an unused name for one.
    """
    from safehelm.core.files import check_output, unused
    from safehelm.evaluation import stress as stressing
    from safehelm.progress import showing

    named = {"episodes": episodes, "seed": seed, "sample": sample, "metric": metric}
    sweep = {"kind": kind, "channel": channel, "levels": levels}
    asked = _asked(config, settings, named | sweep | {"shield.kind": shield, "shield.mode": mode})
    policies, options = _tested(targets, asked, task, stressing.StressSettings)
    usual = unused(f"{policies[0].task_name}-stress", ".png")
    picture = (usual if out else None) if isinstance(out, bool) else Path(out)
    if picture:
        check_output(picture, "stress", ".png")
    with showing("episodes", progress) as show:
        found = stressing.stress(policies, options, lambda done, total: show(done, total, math.nan))
    if not picture:
        return found
    from safehelm.reports import curves

    curves.save(found, picture)
    return dataclasses.replace(found, picture=picture)


@_run_command()
def shield(
    task: Code,
    kind: str | None = None,
    *,
    out: Place,
    seed: int | None = None,
    config: Place | None = None,
    settings: Changes = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Make a shield for a vehicle, write it to `out` with a picture beside it, and describe it."""
    from safehelm.progress import showing
    from safehelm.reports.shielding import write_shield

    asked = _asked(config, settings, {"shield.kind": kind, "shield.seed": seed})
    with showing("", progress):
        return write_shield(allow(task), asked, Path(out))


@_run_command()
def falsify(
    target: Target,
    episodes: int | None = None,
    *,
    out: Place | None = None,
    seed: int | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    config: Place | None = None,
    settings: Changes = None,
    progress: bool = True,
) -> lazy_types.Finding:
    """Search up to `episodes` for one that fails. If one does, `out` is a file that replays it."""
    from safehelm.evaluation import falsify as falsifying
    from safehelm.progress import showing

    named = {"episodes": episodes, "seed": seed, "shield.kind": shield, "shield.mode": mode}
    asked = _asked(config, settings, named)
    policies, options = _tested(target, asked, task, falsifying.FalsifySettings)
    policy = _only(policies, "falsify")
    with showing("episodes", progress) as show:
        path = Path(out) if out else None
        return falsifying.falsify(
            policy, options, path, lambda done: show(done, options.episodes, math.nan)
        )


@_run_command()
def study(
    name: Place,
    *,
    quick: bool = False,
    out: Place | None = None,
    ray: str | bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> lazy_types.Studied:
    """Run a shipped study or a study file, skipping the cells that `out` already holds.

    `ray` is a cluster's address or, if True, a Ray on this machine.
    """
    from safehelm.progress import showing
    from safehelm.studies import running

    address = "local" if ray is True else ray or None
    with showing("cells", progress) as show:
        return running.run(
            name if isinstance(name, str) else Path(name),
            quick,
            Path(out) if out else None,
            address,
            workers,
            lambda done, total: show(done, total, math.nan),
        )


@_run_command()
def report(
    folders: Target | Sequence[Target],
    *,
    out: Place | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    config: Place | None = None,
    settings: Changes = None,
    progress: bool = True,
) -> Path:
    """Write one self-contained page about a study, or about targets, which it tests first."""
    from safehelm.progress import showing
    from safehelm.reports import page

    asked = _asked(config, settings, {"episodes": episodes, "seed": seed, "shield.kind": shield})
    listed = folders if isinstance(folders, list | tuple) else [folders]
    if any(isinstance(x, lazy_types.Policy) for x in listed):
        raise InputError("report takes a run folder, a name or a callable, not a loaded Policy")
    places = [os.fspath(x) if isinstance(x, str | os.PathLike) else allow(x) for x in listed]
    with showing("", progress):
        return page.write(places, asked, Path(out) if out else None, allow(task))


@_run_command()
def plan(
    target: Target,
    targets: Place | None = None,
    *,
    out: Place,
    stations: Place | None = None,
    tle: Place | None = None,
    start: Any = None,
    hours: float | None = None,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    config: Place | None = None,
    settings: Changes = None,
) -> dict[str, Any]:
    """Write a schedule to `out`, with its map, passes and left-out targets beside it.

    An untrained target gets the task's default shield, unless `shield` names another or "none".
    The spacecraft's present state goes in `settings`, as in `{"state.battery": 0.6}`.
    """
    from safehelm.core.settings import check_group
    from safehelm.interop.targets import policies
    from safehelm.progress import showing
    from safehelm.runs.loading import apply_default_shield, changed, split

    files = {key: x and os.fspath(x) for key, x in (("task.stations", stations), ("task.tle", tle))}
    named = {"start": start, "hours": hours, "shield.kind": shield, "shield.mode": mode}
    sections, rest = split(_asked(config, settings, named | files))
    task_changes = sections.get("task", {})
    check_group(task_changes, "task")
    read_by_scheduler = ("targets", "stations")
    sections["task"] = {k: v for k, v in task_changes.items() if k not in read_by_scheduler}
    targets = targets or task_changes.get("targets")
    shield_changes = sections.pop("shield", {})
    policy = _only(policies(target, sections, task), "plan")
    if (scheduler := TASKS[policy.task_name].scheduler) is None:
        raise InputError(f"{policy.task_name} has no schedules")
    policy = changed(apply_default_shield(policy), {"shield": shield_changes})
    with showing("", True):
        arguments = (policy.task_settings, policy, targets, rest, Path(out), task_changes)
        return resolve(scheduler)(*arguments)


@_run_command()
def export(
    target: Target,
    out: Place,
    *,
    task: Code | None = None,
    shield: Code | None = None,
    mode: str | None = None,
    config: Place | None = None,
    settings: Changes = None,
) -> dict[str, Any]:
    """Write a policy, with its shield, as one ONNX file, and say what is inside."""
    from safehelm.core.files import check_new
    from safehelm.interop.targets import policies

    for module in ("onnx", "onnxruntime"):
        require(module, "onnx", "export")
    from safehelm.interop.onnx_files import export as exporting

    check_new(Path(out), ".onnx")
    asked = _asked(config, settings, {"shield.kind": shield, "shield.mode": mode})
    return exporting.export(_only(policies(target, asked, task), "export"), Path(out))


@_run_command()
def check(task: Code, *, config: Place | None = None, settings: Changes = None) -> None:
    """Try a task or an environment out. An `InputError` says all that was found wrong with it."""
    from safehelm.evaluation import checking

    name = allow(task)
    for key in _asked(None, settings, {}).keys() - {"task"}:  # a config file may hold any section
        raise InputError(f"check takes only task.* settings, not {key}")
    built = task_of(name, TASKS[name].read(_asked(config, settings, {}).get("task", {}), "task"))
    checking.refuse(name, checking.faults_in_flight(built))


def catalogue() -> dict[str, Any]:
    """What `safehelm list` shows: tasks, with their baselines and shields; algorithms; studies."""
    tasks = {
        name: {
            "summary": entry.summary,
            "baselines": ["random", *entry.baselines, *entry.planners],
            "shields": ["none", *entry.shields],
            "default_shield": entry.default_shield,
            "presets": {algo: list(presets) for algo, presets in entry.presets.items()},
        }
        for name, entry in TASKS.items()
    }
    algorithms = {name: entry.summary for name, entry in ALGORITHMS.items()}
    return {"tasks": tasks, "algorithms": algorithms, "studies": list(shipped())}
