"""What programs rely on: JSON on standard output, signatures, and files that are left alone."""

import inspect
import json
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import safehelm
from safehelm.cli.main import app
from safehelm.runs.train import Run

PRINTING = """
import atexit, os, subprocess, sys
print("at import")
print("to the original stream", file=sys.__stdout__)
subprocess.run([sys.executable, "-c", "print('from a child process')"])
atexit.register(print, "at exit")
def act(observation):
    os.write(1, b"to the descriptor")
    return 0.0
"""


def test_a_user_s_output_never_reaches_the_json():
    Path("printing.py").write_text(PRINTING)
    arguments = ["evaluate", "py:printing:act", "--task", "cartpole", "--episodes", "2", "--json"]
    command = [sys.executable, "-m", "safehelm", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(process.stdout)["results"][0]["metrics"]["failure_rate"]["mean"] == 1
    for text in ("at import", "original stream", "child process", "at exit", "descriptor"):
        assert text in process.stderr


@pytest.mark.parametrize("name", [x for x in safehelm.__all__ if x.islower()])
def test_a_public_function_can_be_inspected(name):
    function = getattr(safehelm, name)
    assert typing.get_type_hints(function).keys() == {
        *inspect.signature(function).parameters,
        "return",
    }


def test_a_type_hint_is_the_class_itself():
    assert typing.get_type_hints(safehelm.train)["return"] is Run


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate cartpole:lqr --trace settings.toml", "settings.toml"),
        ("stress cartpole:lqr --out photo.png", "photo.png"),
        ("watch cartpole:lqr --out film.gif", "film.gif"),
        ("report cartpole:lqr --out index.html", "index.html"),
        ("falsify cartpole:lqr --out settings.toml", "settings.toml"),
        ("shield ship --out ship.safetensors", "ship.png"),
        *[
            ("plan satellite:greedy --shield rule --targets targets.csv --out day.csv", name)
            for name in ("day.csv", "day-passes.csv", "day-left-out.csv", "day-map.png")
        ],
    ],
)
def test_no_command_replaces_a_user_s_file(command, name):
    Path("targets.csv").write_text("name,lat,lon\nOslo,59.9,10.7\n")
    Path(name).write_text("the user's own")
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 2
    assert f"{name} exists already" in result.stderr
    assert Path(name).read_text() == "the user's own"
