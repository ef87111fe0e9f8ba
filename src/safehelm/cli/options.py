"""The options that several commands share, and how their text is read."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from safehelm.cli.json_output import reserve_stdout

Targets = Annotated[
    list[str], typer.Argument(help="Run folders or TASK:BASELINE; with --task, your own.")
]
Sample = Annotated[
    bool, typer.Option("--sample", help="Draw actions instead of taking the likeliest.")
]
Shield = Annotated[
    str | None, typer.Option(help="A name, a file, py:module:rule, or none.", metavar="S")
]
Mode = Annotated[str | None, typer.Option(help="How the shield acts.", metavar="mask|replace")]
Seed = Annotated[int | None, typer.Option(help="The random seed; 0 unless given.", metavar="N")]
Config = Annotated[Path | None, typer.Option(help="Settings from a file.", metavar="FILE.toml")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", help="One setting; repeatable.", metavar="KEY=VALUE")
]
Kind = Annotated[
    str | None,
    typer.Option(
        help="white, uniform, step, impulse, sine, sawtooth, triangle or delay.", metavar="K"
    ),
]
Channel = Annotated[
    str | None, typer.Option(help="action, observation, dynamics or task.KEY.", metavar="C")
]
Levels = Annotated[str | None, typer.Option(help="Sizes of disturbance.", metavar="A,B,...")]
Task = Annotated[
    str | None, typer.Option(help="For an ONNX file or py:module:callable.", metavar="NAME")
]
Allow = Annotated[
    list[str] | None,
    typer.Option(help="Run this code if a file names it; repeatable.", metavar="py:MODULE:NAME"),
]
Ray = Annotated[
    str | None, typer.Option(help="Run on Ray: here, or at this address.", metavar="[ADDRESS]")
]
Json = Annotated[
    bool, typer.Option("--json", callback=reserve_stdout, help="Print one JSON object.")
]


class WithOptionalAddress(TyperCommand):
    """Typer has no option whose value may be left out, as that of --ray may."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--ray" in args:
            place = args.index("--ray")
            following = "".join(args[place + 1 : place + 2])
            if not re.fullmatch(r"auto|local|[^-].*:\d+", following):
                args[place] = "--ray=local"
        return super().parse_args(ctx, args)


def assigned(assignments: list[str] | None) -> dict[str, Any]:
    from safehelm.core.plain_data import read_assignments

    return read_assignments(assignments or ())


def listed(text: str | None) -> Any:
    return None if text is None else [part.strip() for part in text.split(",")]
