"""The `safehelm` command."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from safehelm import api
from safehelm.cli import tables
from safehelm.cli.json_output import print_json
from safehelm.cli.options import (
    Allow,
    Assignments,
    Channel,
    Config,
    Json,
    Kind,
    Levels,
    Mode,
    Ray,
    Sample,
    Seed,
    Shield,
    Targets,
    Task,
    WithOptionalAddress,
    assigned,
    listed,
)
from safehelm.core import user_code
from safehelm.core.errors import InputError, SafehelmError

app = typer.Typer(
    help="Train a controller for a vehicle, keep it safe with a shield, and show the evidence.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@contextlib.contextmanager
def _reporting_errors(allowed: list[str] | None = None) -> Iterator[None]:
    """One line on standard error, and status 2 for bad input or 1 for the rest."""
    for name in allowed or ():
        api.allow(name)
    try:
        yield
    except (SafehelmError, OSError, KeyboardInterrupt) as error:
        print(f"safehelm: {str(error) or 'interrupted'}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


@app.command("list")
def list_everything(as_json: Json = False) -> None:
    """Show the tasks, baselines, shields, algorithms and studies."""
    (print_json if as_json else tables.print_catalogue)(api.catalogue())


@app.command(cls=WithOptionalAddress)
def train(
    task: Annotated[
        str, typer.Argument(help="See `safehelm list`; or gym:ID, py:module:callable.")
    ],
    algo: Annotated[str | None, typer.Option(help="ppo unless given.", metavar="A")] = None,
    steps: Annotated[int | None, typer.Option(help="Decisions to train on.", metavar="N")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train so many seeds.", metavar="N")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder.", metavar="DIR")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", help="Start from this run's weights.", metavar="RUN")
    ] = None,
    on: Annotated[
        str | None, typer.Option(help="Train in the reference simulator.", metavar="reference")
    ] = None,
    ray: Ray = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Log there too.")] = False,
    shield: Shield = None,
    mode: Mode = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Train a policy and write a run folder."""
    with _reporting_errors(allow):
        run = api.train(
            task,
            algo,
            steps=steps,
            seeds=seeds,
            tensorboard=tensorboard,
            seed=seed,
            out=out,
            resume=resume,
            start_from=start_from,
            on=on,
            ray=ray or False,
            shield=shield,
            mode=mode,
            config=config,
            settings=assigned(assignments),
        )
    if as_json:
        print_json(run.plain())
    else:
        tables.print_training(run.plain())


@app.command()
def evaluate(
    targets: Targets,
    episodes: Annotated[int | None, typer.Option(help="500 unless given.", metavar="N")] = None,
    on: Annotated[
        str | None, typer.Option(help="Fly in the reference simulator.", metavar="reference")
    ] = None,
    sample: Sample = False,
    trace: Annotated[
        Path | None, typer.Option(help="Write every step.", metavar="FILE.csv")
    ] = None,
    every_metric: Annotated[bool, typer.Option("--all", help="Show every metric.")] = False,
    task: Task = None,
    shield: Shield = None,
    mode: Mode = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Test policies on the same episodes, with 95 % intervals."""
    with _reporting_errors(allow):
        results = api.evaluate(
            targets,
            episodes,
            seed=seed,
            task=task,
            shield=shield,
            mode=mode,
            sample=sample or None,
            on=on,
            trace=trace,
            config=config,
            settings=assigned(assignments),
        )
    if as_json:
        print_json({"results": [result.plain() for result in results]})
    else:
        tables.print_results(results, every_metric=every_metric)


@app.command()
def watch(
    targets: Targets,
    out: Annotated[Path | None, typer.Option(help="Write a GIF.", metavar="FILE.gif")] = None,
    checkpoints: Annotated[
        int | None, typer.Option(help="Show each run at this many stages.", metavar="N")
    ] = None,
    episode: Annotated[int | None, typer.Option(help="0 unless given.", metavar="N")] = None,
    kind: Kind = None,
    channel: Channel = None,
    levels: Levels = None,
    sample: Sample = False,
    task: Task = None,
    shield: Shield = None,
    mode: Mode = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Show policies side by side, in a window or a GIF."""
    with _reporting_errors(allow):
        path = api.watch(
            targets,
            out=out,
            checkpoints=checkpoints,
            seed=seed,
            episode=episode,
            kind=kind,
            channel=channel,
            levels=listed(levels),
            task=task,
            shield=shield,
            mode=mode,
            sample=sample or None,
            config=config,
            settings=assigned(assignments),
        )
    if as_json:
        print_json({"file": path and str(path)})
    elif path:
        print(path)


@app.command()
def stress(
    targets: Targets,
    kind: Kind = None,
    channel: Channel = None,
    levels: Levels = None,
    episodes: Annotated[
        int | None, typer.Option(help="At each level; 500 unless given.", metavar="N")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="To show; return unless given.", metavar="NAME")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The picture.", metavar="FILE.png")] = None,
    sample: Sample = False,
    task: Task = None,
    shield: Shield = None,
    mode: Mode = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Disturb policies harder and harder, and find where each breaks."""
    with _reporting_errors(allow):
        found = api.stress(
            targets,
            episodes,
            kind=listed(kind),
            channel=listed(channel),
            levels=listed(levels),
            metric=metric,
            out=out or not as_json,
            seed=seed,
            task=task,
            shield=shield,
            mode=mode,
            sample=sample or None,
            config=config,
            settings=assigned(assignments),
        )
    if as_json:
        print_json(found.plain())
    else:
        tables.print_stress(found)


@app.command("shield")
def make_shield(
    task: Annotated[str, typer.Argument(help="See `safehelm list`.")],
    out: Annotated[Path, typer.Option(help="The shield file to write.", metavar="FILE")],
    kind: Annotated[
        str | None, typer.Option(help="one-step, two-step, q-optimal or safety-layer.", metavar="K")
    ] = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Derive a shield for a vehicle, and draw its safe set."""
    with _reporting_errors():
        made = api.shield(
            task, kind, out=out, seed=seed, config=config, settings=assigned(assignments)
        )
    (print_json if as_json else tables.print_shield)(made)


@app.command()
def falsify(
    target: Annotated[str, typer.Argument(help="A run folder, or TASK:BASELINE.")],
    episodes: Annotated[
        int | None, typer.Option(help="At most; 10,000 unless given.", metavar="N")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The replay file.", metavar="FILE.toml")] = None,
    task: Task = None,
    shield: Shield = None,
    mode: Mode = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Search for an episode that fails, and write a file that replays it."""
    with _reporting_errors(allow):
        finding = api.falsify(
            target,
            episodes,
            out=out,
            task=task,
            shield=shield,
            mode=mode,
            seed=seed,
            config=config,
            settings=assigned(assignments),
        )
    (print_json if as_json else tables.print_finding)(finding.plain())


@app.command(cls=WithOptionalAddress)
def study(
    name: Annotated[str, typer.Argument(help="A study file, or one that `safehelm list` names.")],
    quick: Annotated[bool, typer.Option("--quick", help="Run its short form.")] = False,
    ray: Ray = None,
    workers: Annotated[
        int | None,
        typer.Option(help="On this machine; one for each core unless given.", metavar="N"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The study folder.", metavar="DIR")] = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Run a grid of trainings and tests. Started again, it goes on."""
    with _reporting_errors(allow):
        done = api.study(name, quick=quick, out=out, ray=ray or False, workers=workers)
        if as_json:
            print_json(done.plain())
        else:
            tables.print_study(done)
        if done.failures:
            raise SafehelmError(
                f"{len(done.failures)} of {done.cells} cells failed; failures.csv says why"
            )


@app.command()
def report(
    folders: Annotated[
        list[str], typer.Argument(help="Run folders, study folders, or other targets.")
    ],
    out: Annotated[Path | None, typer.Option(help="The page.", metavar="FILE.html")] = None,
    episodes: Annotated[int | None, typer.Option(help="500 unless given.", metavar="N")] = None,
    task: Task = None,
    shield: Shield = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained page of evidence."""
    with _reporting_errors(allow):
        path = api.report(
            folders,
            out=out,
            episodes=episodes,
            task=task,
            shield=shield,
            seed=seed,
            config=config,
            settings=assigned(assignments),
        )
    if as_json:
        print_json({"file": str(path)})
    else:
        print(path)


@app.command()
def plan(
    target: Annotated[str, typer.Argument(help="A run folder, or TASK:BASELINE.")],
    out: Annotated[Path, typer.Option(help="The schedule.", metavar="FILE.csv")],
    targets: Annotated[
        Path | None, typer.Option(help="CSV, Excel, JSON or GeoJSON.", metavar="FILE")
    ] = None,
    stations: Annotated[
        Path | None,
        typer.Option(
            help="A file like --targets, bsk-rl or none. Required on a real orbit.", metavar="FILE"
        ),
    ] = None,
    tle: Annotated[
        Path | None,
        typer.Option(help="One element set: TLE, or OMM as JSON, CSV, XML or KVN.", metavar="FILE"),
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="UTC; the orbit's epoch unless given.", metavar="TIME")
    ] = None,
    hours: Annotated[float | None, typer.Option(help="24 unless given.", metavar="H")] = None,
    task: Task = None,
    shield: Shield = None,
    mode: Mode = None,
    seed: Annotated[int | None, typer.Option(hidden=True)] = None,  # a plan draws nothing
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Make a schedule for your own targets. Give the present state with --set state.KEY=VALUE."""
    with _reporting_errors(allow):
        made = api.plan(
            target,
            targets,
            out=out,
            stations=stations,
            tle=tle,
            start=start,
            hours=hours,
            task=task,
            shield=shield,
            mode=mode,
            config=config,
            settings=assigned(assignments),
        )
    (print_json if as_json else tables.print_plan)(made)


@app.command()
def export(
    target: Annotated[str, typer.Argument(help="A run folder, or TASK:BASELINE.")],
    out: Annotated[Path, typer.Option(help="The file to write.", metavar="FILE.onnx")],
    task: Task = None,
    shield: Shield = None,
    mode: Mode = None,
    config: Config = None,
    assignments: Assignments = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Write a policy and its shield as one ONNX file."""
    with _reporting_errors(allow):
        settings = assigned(assignments)
        made = api.export(
            target, out, task=task, shield=shield, mode=mode, config=config, settings=settings
        )
    (print_json if as_json else tables.print_export)(made)


@app.command()
def check(
    task: Annotated[str, typer.Argument(help="py:module:callable, or gym:ID.")],
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Try your own task out, and say what is wrong with it."""
    with _reporting_errors():
        api.check(task, config=config, settings=assigned(assignments))
    print(f"Nothing was found wrong with {task}.")


def main() -> None:
    gc.set_threshold(100_000)  # tracing makes millions of objects; this saves a third of its time
    user_code.process_is_ours = True
    app(prog_name="safehelm")
