"""Tables for the terminal."""

import shlex
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

from safehelm.core.figures import NOT_MEASURED, describe_shield, written

if TYPE_CHECKING:
    from safehelm.evaluation.evaluate import Result
    from safehelm.evaluation.stress import Cell, Stress
    from safehelm.studies.running import Studied

_ALWAYS = ("return", "failure_rate", "violation_rate", "intervention_rate")
_SEED_METRICS = ("return", "failure_rate")
_UNWRAPPED = 1000  # columns, for output that no terminal limits
_OVER_SEEDS = (
    "Means with 95 % intervals. With several seeds, an interval allows for a failing seed that was "
    "not drawn; that of the trained policies does not."
)
_SIGNAL_SOURCES = {
    "failure_rate": 'info["failed"], or --set task.failure=terminated',
    "violation_rate": 'info["cost"], or a JAX task with margins',
}


def _print(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box  # here, so that --help does not wait for it
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)  # names from users stay text
    if not console.is_terminal:
        console.width = _UNWRAPPED
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(table)


def print_catalogue(catalogue: dict[str, Any]) -> None:
    def shields(task: dict[str, Any]) -> str:
        default = task["default_shield"]
        return ", ".join(
            f"{name} (default)" if name == default else name for name in task["shields"]
        )

    tasks = catalogue["tasks"].items()
    rows = [(name, t["summary"], ", ".join(t["baselines"]), shields(t)) for name, t in tasks]
    _print(("task", "about", "baselines", "shields"), rows)
    print()
    _print(("algorithm", "about"), list(catalogue["algorithms"].items()))
    print(f"\nStudies: {', '.join(catalogue['studies'])}")


def print_training(run: dict[str, Any]) -> None:
    print(
        f"{run['run']}: {run['steps']:,} steps in {run['train_seconds']:.0f} s, "
        f"after {run['compile_seconds']:.0f} s of compiling"
    )
    if "runs" in run:

        def format_row(label: str, estimates: dict[str, Any]) -> tuple[str, ...]:
            values = {x: tuple(estimates[x].values()) for x in _SEED_METRICS if x in estimates}
            return (label, *(written(name, values.get(name)) for name in _SEED_METRICS))

        rows = [
            (
                one["run"],
                *(written(x, (one[x], None, None) if x in one else None) for x in _SEED_METRICS),
            )
            for one in run["runs"]
        ]
        rows.append(format_row("mean over seeds", run))
        rows.append(format_row("the trained policies", run["trained_policies"]))
        _print(("run", *_SEED_METRICS), rows)
        print(f"\n{_OVER_SEEDS}")


def print_shield(made: dict[str, Any]) -> None:
    print(
        f"{made['file']}: {made['kind']}, from {made['samples']:,} steps in {made['seconds']:.0f} s"
    )
    if "hazards" not in made:
        rows = [(name, f"{errors[0]:.2g}") for name, errors in made["errors"].items()]
        _print(("constraint", "error of its margin on unseen states"), rows)
        return
    counts = ("cells", "visited_cells", "allowed_cells")
    table = [
        (n, f"{h['limit']:g}", *(f"{h[key]:,}" for key in counts))
        for n, h in made["hazards"].items()
    ]
    _print(("constraint", "margin kept", "cells", "visited", "allowed"), table)
    print(f"\nThe safe set is drawn in {made['picture']}.")


def print_finding(finding: dict[str, Any]) -> None:
    effort = (
        f"{finding['episodes']:,} episodes ({finding['steps']:,} steps, {finding['seconds']:.0f} s)"
    )
    margins = ", ".join(f"{name} {margin:.3g}" for name, margin in finding["least_margins"].items())
    if not finding["found"]:
        print(f"No {finding['goal']} in {effort}. That is no proof that there is none.")
        if margins:
            print(f"The least margins were: {margins}.")
        return
    least = f" Its least margins: {margins}." if margins else ""
    print(f"Found a {finding['goal']} within {effort}.{least}")
    arguments = [
        finding["target"],
        *finding.get("replay_options", ()),
        "--config",
        finding["replay"],
    ]
    for command in ("evaluate", "watch"):
        print(" ", shlex.join(["safehelm", command, *arguments]))


def print_plan(made: dict[str, Any]) -> None:
    state = made["state"]
    print(
        f"{made['file']}: {made['images']:,} of {made['targets']:,} targets, with a priority of "
        f"{made['priority']:.6g}, from {made['start']} to {made['end']}.\n"
        f"It starts with the battery at {state['battery']:.0%}, the buffer at "
        f"{state['buffer']:.0%} and the wheels at {state['wheels_rpm']} rpm.\n"
        f"The battery falls to {made['least_battery']:.0%}, and a wheel reaches "
        f"{made['peak_wheel_rpm']:.0f} rpm. The shield changed {made['interventions']} rows, and "
        f"repairs {made['repairs']}."
    )
    if not made["real_orbit"]:
        print("The orbit is notional; for a real one give --tle, or elements with task.epoch.")
    for note in made["notes"]:
        print(note)
    if made["left_out"]:
        print()
        _print(("left out", "because"), [(f"{n:,}", why) for why, n in made["left_out"].items()])
    print(f"\nBeside it are {made['map']}, {made['left_out_file']} and {made['passes_file']}.")


def print_export(made: dict[str, Any]) -> None:
    shield = " It holds no shield." * (made["shield"] == "none")
    print(f"{made['file']} ({made['bytes']:,} bytes) holds {'; '.join(made['inside'])}.{shield}")
    state = f", and `state` (batch, {made['state_size']}; zeros at first) to `next_state`"
    size = len(made["observations"])
    print(f"It maps `observation` (batch, {size}) to `action`{state * bool(made['state_size'])}.")


def _print_missing_signals(measured: Container[str]) -> None:
    for name, source in _SIGNAL_SOURCES.items():
        if name not in measured:
            print(f"{name} is {NOT_MEASURED}: it needs {source}.")


def _breaking(cell: Cell) -> str:
    if cell.breaking_level is None:
        return f"none up to {cell.ceiling:g}"
    return f"{cell.breaking_level:.3g}" if cell.breaking_level else "0 (undisturbed)"


def print_stress(stress: Stress) -> None:
    """Breaking levels, with a column for each target. A single sweep also gets its levels."""
    sweeps: dict[tuple[str, str], list[Cell]] = {}
    for cell in stress.cells:
        sweeps.setdefault((cell.channel, cell.kind), []).append(cell)
    first = next(iter(sweeps.values()))
    if len(sweeps) == 1:
        names = list(dict.fromkeys([stress.settings["metric"], "failure_rate", "violation_rate"]))
        rows = [
            (cell.target, f"{level:g}", *(written(name, metrics.get(name)) for name in names))
            for cell in first
            for level, metrics in cell.levels
        ]
        _print(("target", "level", *names), rows)
        print(
            f"\nMeans and 95 % intervals over the same {stress.settings['episodes']:,} episodes.\n"
        )
    rows = [(*sweep, *map(_breaking, cells)) for sweep, cells in sweeps.items()]
    shields = [("shield", "", *(cell.shield for cell in first))]
    _print(("channel", "kind", *(cell.target for cell in first)), shields + rows)
    print(f"\nThe lowest level at which {stress.criterion}.")
    _print_missing_signals(first[0].levels[0].metrics)
    if stress.picture:
        print(f"The signals and the curves are drawn in {stress.picture}.")


def print_study(study: Studied) -> None:
    rows, several_seeds = [], (study.scores.seeds > 1).any()
    for labels, own in study.scores.groupby(["test", "arm"], sort=False):
        overall = {x.metric: (x.mean, x.low, x.high) for x in own.itertuples()}
        trained = {x.metric: (x.mean, x.trained_low, x.trained_high) for x in own.itertuples()}
        shield = own.active_shield.fillna("not recorded").iloc[0]
        shown = [overall, *[trained] * int(several_seeds)]
        figures = [written(name, by_name.get(name)) for by_name in shown for name in _SEED_METRICS]
        rows.append((*labels, shield, str(own.seeds.max()), *figures))
    if rows:
        extra = [f"{name} of the trained policies" for name in _SEED_METRICS if several_seeds]
        _print(("test", "arm", "shield", "seeds", *_SEED_METRICS, *extra), rows)
        print(f"\n{_OVER_SEEDS}")
    print(
        f"{study.path}: {study.cells} cells, {study.skipped} done before, in {study.seconds:.0f} s."
    )
    print("For the page:", shlex.join(["safehelm", "report", str(study.path)]))


def print_results(
    results: Sequence[Result], *, names: Sequence[str] = (), every_metric: bool = False
) -> None:
    """A column for each target, headed by `names` if given."""
    every = dict.fromkeys(name for result in results for name in result.metrics)
    metrics = dict.fromkeys([*_ALWAYS, *(every if every_metric else results[0].headline)])
    rows = [
        ("shield", *(describe_shield(result.settings["shield"]) for result in results)),
        *(
            (name, *(written(name, result.metrics.get(name)) for result in results))
            for name in metrics
        ),
    ]
    _print(("", *(names or [result.target for result in results])), rows)
    if "case" in results[0].settings:
        print("\nOne chosen episode, so these are no rates.")
    elif episodes := results[0].episodes:
        print(f"\nMeans and 95 % intervals over the same {episodes:,} episodes.")
    else:
        print("\nExact expected values.")
    _print_missing_signals(every)
