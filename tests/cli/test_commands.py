"""The command line, with the real satellite."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toys
from typer.testing import CliRunner

import safehelm
from safehelm.cli.main import app
from safehelm.core.arrays import Stored
from safehelm.runs.folder import RunFolder

SMALL = ["--set", "task.targets=300", "--set", "task.orbits=0.5", "--set", "learner.envs=32"]
BESIDE_RANDOM = ["satellite:random", "--shield", "rule", "--episodes", 32, "--trace", "steps.csv"]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def printed(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("satellite") / "[bold]run"
    trained = printed("train", "satellite", "--out", folder, "--steps", 60_000, *SMALL)
    assert trained["run"] == str(folder)
    assert trained["steps"] >= 60_000
    assert RunFolder(folder).settings().shield.kind == "q-optimal"
    assert min(trained["compile_seconds"], trained["train_seconds"]) > 0
    return folder


def test_list_needs_no_jax():
    code = "from safehelm.cli.main import app; app(['list'], standalone_mode=False)"
    code += "; import sys; assert not {'jax', 'numpy'} & set(sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    expected_words = ("satellite", "greedy", "q-optimal (default)", "ppo")
    assert all(word in shown.stdout for word in expected_words)
    assert printed("list")["tasks"]["satellite"]["baselines"] == ["random", "greedy", "planner"]


def test_a_short_training_beats_random_and_the_shield_reaches_the_physics(run):  # defect 1
    targets = [run, *BESIDE_RANDOM]
    forcing = ["--set", "shield.battery_floor=1", "--set", "task.start_charge=0.1"]
    trained, random = (r["metrics"] for r in printed("evaluate", *targets)["results"])
    assert trained["return"]["mean"] > 1.5 * random["return"]["mean"]
    assert safehelm.load("satellite:random").shield.kind == "none"  # unless asked
    assert all(m["low"] <= m["mean"] <= m["high"] for m in trained.values())

    for mode in ("mask", "replace"):
        printed("evaluate", *targets, *forcing, "--mode", mode)
        with Path("steps.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["target"] == "satellite:random"]
        sunlit = [r for r in rows if float(r["eclipse_ends"]) >= float(r["eclipse_starts"])]
        sunlit = [row for row in sunlit if float(row["battery"]) < 1]
        assert len({row["proposed_action"] for row in sunlit}) == 35
        assert {(row["action_name"], row["charge_actions"]) for row in sunlit} == {("charge", "1")}
        assert max(float(row["duration"]) for row in sunlit) == 60


def test_the_table_shows_intervals_and_keeps_names_as_text(run):
    shown = command("evaluate", run, *BESIDE_RANDOM).stdout
    assert "[bold]run" in shown
    failures = next(line for line in shown.splitlines() if line.startswith("failure_rate"))
    assert failures.count("% [") == 2


@pytest.mark.slow
def test_a_loaded_policy_acts_alike_in_a_new_process_and_in_any_batch(run):  # pitfall 5
    with np.load(Path(toys.__file__).parent / "reference/satellite/greedy_dense.npz") as recorded:
        np.save("seen.npy", observations := recorded["obs"])
    policy = safehelm.load(run)
    actions = policy.act(observations)
    assert len(set(actions)) > 3
    assert [policy.act(one) for one in observations[:20]] == actions[:20].tolist()
    assert policy.step(observations[0], None) == (actions[0], None)
    code = "import sys, numpy, safehelm; policy = safehelm.load(sys.argv[1])"
    code += "; print(*policy.act(numpy.load('seen.npy')))"
    output = subprocess.run([sys.executable, "-c", code, run], capture_output=True, check=True)
    assert list(map(int, output.stdout.split())) == actions.tolist()


@pytest.mark.slow
def test_a_satellite_run_resumes_exactly(run):  # pitfall 13
    steps = ["--steps", 60_000, *SMALL]
    printed("train", "satellite", "--out", "halves", "--steps", 30_000, *SMALL)
    printed("train", "satellite", "--out", "halves", "--resume", *steps)
    latest = (max((folder / "checkpoints").iterdir()) for folder in (run, Path("halves")))
    np.testing.assert_equal(*(Stored.read(path).arrays for path in latest))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(299), r"shaped \(300,\)"),
        ("north", "array of 300 numbers"),
        (np.where(np.arange(300) == 12, np.nan, 0), "'battery' is not finite"),
    ],
)
def test_a_bad_observation_is_refused(observation, message):
    with pytest.raises(safehelm.InputError, match=message):
        safehelm.load("satellite:greedy").act(observation)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train satelite", "unknown task 'satelite'; did you mean 'satellite'?"),
        ("train satellite --algo dqm", "did you mean 'dqn'?"),
        ("train satellite --algo sac", "are discrete; choose from ppo, dqn, reinforce, a2c"),
        ("train cartpole --algo dqn", "choose from ppo, reinforce, a2c, ddpg, sac"),
        ("train lander --algo dqn --set learner.replay=1000000000", "learner.replay = 1000000000"),
        ("train lander --seeds 0", "--seeds should be from 1"),
        ("train satellite --steps 0", "steps = 0: should be greater than or equal to 1"),
        ("train satellite --seed -1", "seed = -1"),
        ("train satellite --set learner.gama=0.9", "did you mean 'learner.gamma'?"),
        ("train satellite --set lerner.gamma=0.9", "did you mean 'learner'?"),
        ("train satellite --set learner.gamma=2", "learner.gamma = 2: should be less than"),
        ("train satellite --set learner.gamma=nan", "should be a finite number"),
        ("train satellite --set learner.envs=true", "should be a number"),
        ("train satellite --set learner.rollout=100000", "learner.rollout = 100000 needs about"),
        ("train satellite --set task=3", "task is a group of settings"),
        ("train satellite --set task.targets", "--set takes KEY=VALUE"),
        ("train satellite --set task.targets=[9,2]", "the least should come first"),
        ("train satellite --set task.targets=50000", "there are 44691 cities"),
        ("train satellite --set task.variant=free", "'unlimited-power'"),
        ("train satellite --set preset=per", "did you mean 'peer'?"),
        ("train satellite --shield ruler", "did you mean 'rule'?"),
        ("train satellite --mode hide", "'mask' or 'replace'"),
        ("train satellite --config absent.toml", "cannot read absent.toml"),
        ("train satellite --config notes/kept.txt", "is not a TOML file"),
        ("train satellite --out notes", "not an empty folder"),
        ("train satellite --out notes/kept.txt/run", "cannot write to"),
        ("train satellite --resume", "--resume needs --out"),
        ("train satellite --resume --out absent", "there is no run folder absent"),
        ("train satellite --from notes", "not a safehelm run folder"),
        ("train satellite --shield absent.safetensors", "absent.safetensors is missing"),
        ("train satellite --shield notes/kept.txt", "was not written by safehelm"),
        ("train ship --shield q-optimal --set shield.limits.bnak=0.2", "'shield.limits.bank'?"),
        ("train ship --shield safety-layer --set task.actions=discrete", "needs continuous"),
        ("shield lander --out s", "no shield can be made for lander; choose from satellite"),
        ("shield satellite --kind rule --out s", "choose from one-step, two-step, q-optimal"),
        ("shield satellite --out notes/kept.txt", "exists already"),
        ("shield satellite --out absent/s", "a folder that exists"),
        ("shield satellite --out s --set shield.risk=0", "shield.risk = 0"),
        ("falsify cartpole:lqr --out case.txt", "name a .toml file"),
        ("falsify cartpole:lqr --set ranges.cart=[1,2]", "did you mean 'cart_kg'?"),
        ("falsify cartpole:lqr --set ranges.x_limit_m=[1,2]", "is not a physical parameter"),
        ("falsify lander:heuristic --set ranges.gravity_m_s2=[5,20]", "less than 12"),
        ("stress satellite:greedy --kind white --channel action", "actions; choose from delay"),
        ("stress sensor:random --channel dynamics", "choose from action, observation"),
        ("stress cartpole:lqr --kind whyte", "should be 'white', 'uniform'"),
        ("stress cartpole:lqr --channel actoin", "did you mean 'action'?"),
        ("stress cartpole:lqr --channel cart_kg", "did you mean 'task.cart_kg'?"),
        ("stress cartpole:lqr --levels 1,x", "should be a valid number"),
        ("stress cartpole:lqr --levels 1,-1", "greater than or equal to 0"),
        ("stress cartpole:lqr --kind delay --levels 0.5", "whole steps, not 0.5"),
        ("stress cartpole:lqr --episodes 1000000", "the limit is 100,000,000"),
        ("stress cartpole:lqr --metric retrun", "did you mean 'return'?"),
        ("stress cartpole:lqr --out curves.jpg", "name a .png file"),
        ("stress cartpole:lqr --set disturbance.size=[1,2]", "the action channel has 1: force"),
        (
            "stress cartpole:lqr --channel task.cart_kg --kind uniform --levels 2",
            "task.cart_kg = [-1.0, -1.0]",
        ),
        ("watch cartpole:lqr --levels 1,2", "give one --kind and one --channel"),
        ("evaluate cartpole:lqr --set disturbance.kind=white", "needs disturbance.channel"),
        ("evaluate cartpole:lqr --set disturbance.curriculum=ramped", "for training only"),
        ("evaluate cartpole:lqr --set disturbance.signals=[{knid=1}]", "signals[0].kind'?"),
        ("train cartpole --set disturbance.curriculum=ramped", "needs a disturbance.kind"),
        ("train satellite --set estimator.kind=kalman", "no model; use 'history'"),
        ("train sensor --algo rarl --set learner.channel=action", "choose from delay"),
        ("evaluate absent", "there is no run folder absent"),
        ("evaluate satellite", "satellite is a task"),
        ("evaluate satellite:gready", "did you mean 'greedy'?"),
        ("evaluate satellite:greedy --episodes 0", "episodes = 0"),
        ("evaluate satellite:greedy --on basilisk", "'reference'"),
        ("evaluate satellite:greedy --set task.orbits=1e9", "less than or equal to 1000"),
        ("evaluate satellite:greedy --set learner.gamma=1", "unknown setting 'learner'"),
        ("evaluate satellite:greedy --trace absent/steps.csv", "a folder that exists"),
        ("evaluate satellite:greedy errands:random", "different tasks"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(line, message):
    Path("notes").mkdir()
    Path("notes/kept.txt").write_text("my own notes")
    result = command(*line.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert sorted(map(str, Path().rglob("*"))) == ["notes", "notes/kept.txt"]


def test_set_overrides_a_settings_file_and_options_override_both():
    text = "seed = 4\r\nsteps = 9\r\n[task]\r\nlength = 7\r\nduration = 2\r\n"
    Path("mine.toml").write_bytes(text.encode("utf-8-sig"))  # as Notepad saves it
    options = ["--config", "mine.toml", "--set", "task.length=5", "--set", "seed=5", "--seed", 6]
    folder = Path(printed("train", "counter", *options, "--set", "evaluate_every=0")["run"])
    settings = RunFolder(folder).settings()
    assert folder == Path("runs/counter-ppo-1")
    assert (settings.seed, settings.steps) == (6, 9)
    assert (settings.task.length, settings.task.duration) == (5, 2)
