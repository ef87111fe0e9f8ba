"""The examples that tests elsewhere do not run."""

import ast
import runpy
from pathlib import Path

import pytest


def printed(name, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    return [ast.literal_eval(line[line.index("{") :]) for line in lines if "{" in line] or lines


def test_own_environment(capsys):
    trained, random = printed("own_environment.py", capsys)
    assert (trained["failure_rate"], random["failure_rate"] > 0.9) == (0, True)
    assert trained["return"] > 42


def test_own_task(capsys):
    trained, shielded, random = printed("own_task.py", capsys)
    assert (trained["failure_rate"], shielded["failure_rate"], random["failure_rate"] > 0.2) == (
        0,
        0,
        True,
    )
    assert trained["return"] > 3 * random["return"]


@pytest.mark.slow
def test_own_algorithm(capsys):
    trained, random = printed("own_algorithm.py", capsys)
    assert trained["return"] > 3 * random["return"]


def test_stress_stable_baselines(capsys):
    pytest.importorskip("stable_baselines3")
    assert 0 < float(printed("stress_stable_baselines.py", capsys)[-1].split()[3].strip(",")) < 4
