"""Every command works on a user's JAX task and on a Gymnasium environment. Pitfall 29."""

import importlib.util
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import safehelm
from safehelm.cli.main import app

POLICY, RULE = "py:user_tanks:fill", "py:user_tanks:stop_near_rim"
TRAINING = (
    "--algo a2c --set evaluate_every=0 --set learner.envs=16 --set learner.hidden=[8] "
    "--set learner.learning_rate=0.05 --set learner.decay_steps=100000"
)
STUDY = """
task = "{task}"
seeds = 1
settings.task.inflow = 0.05
[[arm]]
name = "unshielded"
baseline = "{policy}"
[[evaluate]]
episodes = 64
"""


def run_command(line, exit_code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, f"{line}\n{result.output}"
    return json.loads(result.stdout) if "--json" in line else result.output


def get_means(line):
    (result,) = run_command(f"{line} --json")["results"]
    return {name: estimate["mean"] for name, estimate in result["metrics"].items()}


@pytest.mark.parametrize("task", ["py:user_tanks:TankTask", "py:user_tanks:TankEnv"])
def test_every_command(task, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")  # for the worker
    run_command(f"check {task}")

    training = f"train {task} {TRAINING} --shield {RULE} --out run"
    run_command(f"{training} --steps 2000")
    run_command(f"{training} --steps 4000 --resume")
    step_counts = pd.read_csv("run/metrics.csv").steps
    assert step_counts.is_monotonic_increasing
    assert step_counts.iloc[-1] >= 4000

    run = f"run --task {task} --allow {RULE}"
    means = get_means(f"evaluate {run} --episodes 32 --set task.inflow=0.05")
    assert means["failure_rate"] == 0 < means["intervention_rate"]

    sweep = "--kind step --channel task.inflow"
    (cell,) = run_command(f"stress {POLICY} --task {task} {sweep} --levels 0,0.04 --json")["cells"]
    rates = [level["metrics"]["failure_rate"]["mean"] for level in cell["levels"]]
    assert rates == pytest.approx([0, 0.5], abs=0.07)
    assert cell["breaking_level"] == pytest.approx(0.008, abs=0.003)
    run_command(f"watch {run} {sweep} --levels 0,0.04 --out sweep.gif")
    assert Image.open("sweep.gif").n_frames > 2

    # The rule holds for an inflow of up to 0.1.
    search = f"--shield {RULE} --set ranges.inflow=[0.02,0.15] --out case.toml"
    printed = run_command(f"falsify {task}:random {search}").splitlines()
    evaluation, watching = (line.strip().removeprefix("safehelm ") for line in printed[-2:])
    assert get_means(f"{evaluation} --trace case.csv")["failure_rate"] == 1
    assert pd.read_csv("case.csv").iloc[-1].failed
    run_command(f"{watching} --out case.gif")
    assert Image.open("case.gif").n_frames > 1

    if task.endswith("Env"):  # a shield is derived from a declared `safety`
        assert "safety" in run_command(f"shield {task} --out tank.safetensors", exit_code=2)
    else:
        run_command(f"shield {task} --out tank.safetensors")
        shielded = safehelm.load(POLICY, task=task, shield="tank.safetensors")
        assert shielded.act([[0.5], [0.99]]).tolist() == [1, 0]

    Path("tank.toml").write_text(STUDY.format(task=task, policy=POLICY))
    run_command(f"study tank.toml --allow {task} --allow {POLICY} --workers 1 --out study")
    summary = pd.read_csv("study/summary.csv").set_index("metric")
    assert summary.loc["failure_rate", "mean"] == pytest.approx(0.375, abs=0.2)
    run_command("report study --out study.html")
    assert "unshielded" in Path("study.html").read_text()
    run_command(f"report run --allow {task} --allow {RULE} --episodes 32 --out run.html")
    assert RULE in Path("run.html").read_text()

    if importlib.util.find_spec("onnxruntime"):
        run_command(f"export {run} --out tank.onnx")
        levels = np.linspace(0, 1, 9)[:, None]
        exported, original = (safehelm.load(name, task=task) for name in ("tank.onnx", "run"))
        np.testing.assert_array_equal(exported.act(levels), original.act(levels))
