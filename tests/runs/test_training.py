import csv
import json
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
import toys

import safehelm
from safehelm.agents.ppo import Ppo
from safehelm.core.arrays import Stored
from safehelm.runs.folder import RunFolder


def train(out, steps=2000, **options):
    return safehelm.train("errands", out=out, steps=steps, progress=False, **options)


def log_of(folder):
    """The log without what depends on the clock, or on where the run was stopped."""
    with (Path(folder) / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [{k: v for k, v in row.items() if not k.startswith(("eval", "train"))} for row in rows]


def assert_same_training(a, b):
    assert log_of(a) == log_of(b)
    states = (Stored.read(Path(folder) / "state.safetensors").arrays for folder in (a, b))
    np.testing.assert_equal(*states)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished")).path


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished, "run"))


def test_a_run_folder_holds_its_settings_versions_checkpoints_and_log(run):
    record = json.loads((run / "run.json").read_text())
    assert (record["safehelm_run_format"], record["versions"]["jax"]) == (1, jax.__version__)
    assert RunFolder(run).settings().learner.envs == 16
    with (run / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {"value_loss", "entropy", "return", "intervention_rate", "eval_return"} <= set(rows[0])
    tested = [int(row["steps"]) for row in rows if row["eval_return"]]
    assert [steps // 1000 for steps in tested] == [1, 2]
    assert list(RunFolder(run).checkpoints()) == [0, *tested]


def test_an_extended_run_equals_an_unbroken_one(run):  # pitfall 13
    train(run, 4000, resume=True)
    train("unbroken", 4000)
    assert_same_training(run, "unbroken")
    assert RunFolder(run).settings().steps == 4000


def test_another_process_with_no_testing_learns_the_same(run):  # pitfall 11
    process = toys.launch("train", "errands", "--out", "other", "--set", "evaluate_every=0")
    assert process.wait() == 0, process.stderr.read()
    assert_same_training(run, "other")
    assert log_of(train("seeded", seed=1)) != log_of(run)


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_result(kind):
    process = toys.launch("train", "errands", "--out", "run", "--steps", 10**9)
    deadline = time.monotonic() + 120
    while len(RunFolder(Path("run")).checkpoints()) < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    process.send_signal(kind)
    _, errors = process.communicate(timeout=60)
    if kind == signal.SIGINT:
        assert process.returncode == 1
        assert errors.splitlines()[-1].endswith("go on with --out run --resume")
    steps = max(RunFolder(Path("run")).checkpoints()) + 2000
    assert_same_training(train("run", steps, resume=True), train("unbroken", steps))


def test_a_run_killed_before_its_first_update_resumes(run, finished):
    for path in [run / "state.safetensors", run / "metrics.csv"]:
        path.unlink()
    for path in list(RunFolder(run).checkpoints().values())[1:]:
        path.unlink()
    assert_same_training(train(run, resume=True), finished)


def test_resuming_a_finished_run_changes_nothing(run):
    before = contents(run)
    assert train(run, resume=True).steps == max(RunFolder(run).checkpoints())
    assert contents(run) == before


def test_several_seeds_equal_single_runs_and_resume_together(finished):
    runs = train("group", 1000, seeds=2)
    assert runs.score.low <= runs.score.mean == pytest.approx(np.mean(runs.returns))
    shutil.rmtree("group/seed-1")  # as if it was stopped before that seed began
    assert train("group", seeds=2, resume=True).plain()["runs"][1]["run"] == "group/seed-1"
    assert_same_training("group/seed-0", finished)
    assert_same_training("group/seed-1", train("alone", seed=1))
    assert len(safehelm.evaluate("group", 4, progress=False)) == 2
    with pytest.raises(safehelm.InputError, match="already holds a run"):
        train("group", seeds=2)
    with pytest.raises(safehelm.InputError, match="several seeds, such as group/seed-0"):
        safehelm.load("group")


def test_tensorboard_gets_the_log_and_changes_nothing(finished):  # pitfall 11
    pytest.importorskip("tensorboardX")
    assert_same_training(train("run", tensorboard=True), finished)
    events = next(Path("run/tensorboard").iterdir()).read_bytes()
    assert events.count(b"value_loss") == len(log_of("run"))


def test_a_new_run_can_start_from_anothers_weights(run):
    train("next", 1, start_from=run, seed=5)
    np.testing.assert_equal(
        RunFolder(Path("next")).policy(0).arrays, RunFolder(run).policy().arrays
    )
    with pytest.raises(safehelm.InputError, match=r"does not fit.*\[16\], not float32\[8\]"):
        train("narrow", 1, start_from=run, settings={"learner.hidden": [8]})
    assert not Path("narrow").exists()


def test_a_run_that_turns_non_finite_stops_and_keeps_its_last_good_checkpoint(monkeypatch):
    update = Ppo.update

    def poisoned(self, state, memory, batch):
        poison = jax.numpy.where(state.batches == 6, np.nan, 0)
        return update(self, state, memory, batch._replace(next_value=batch.next_value + poison))

    monkeypatch.setattr(Ppo, "update", poisoned)
    with pytest.raises(safehelm.SafehelmError, match="non-finite") as error:
        train("run")
    kept = RunFolder(Path("run")).policy()
    assert f"at {kept.notes['steps']} steps" in str(error.value)
    assert kept.notes["steps"] >= 1000
    assert all(np.isfinite(array).all() for array in kept.arrays.values())


def test_a_failed_write_leaves_the_old_files(run, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = contents(run)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(safehelm.SafehelmError, match="No space left"):
        train(run, 3000, resume=True)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already holds a run"),
        ({"resume": True, "seed": 1}, "its seed is 0, not 1"),
        ({"resume": True, "settings": {"learner.gamma": 0.5}}, "learner.gamma is 0.99, not 0.5"),
        ({"resume": True, "shield": "fixed"}, "a resumed run keeps its settings"),
        ({"resume": True, "start_from": "other"}, "did not start from other"),
    ],
)
def test_a_run_is_never_overwritten(run, options, message):
    before = contents(run)
    with pytest.raises(safehelm.InputError, match=message):
        train(run, 4000, **options)
    assert contents(run) == before


def test_two_trainings_cannot_share_a_folder(run):
    with filelock.FileLock(run / ".lock"), pytest.raises(safehelm.InputError, match="another"):
        train(run, 4000, resume=True)


def cut(data):
    return data[: len(data) // 2]


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("latest", cut, "cut off"),
        ("latest", flip, "damaged"),
        ("latest", lambda _: pickle.dumps({"weights": [1]}), "not written by safehelm"),
        ("latest", None, "lacks the latest checkpoint"),
        ("run.json", cut, "damaged"),
        ("run.json", lambda _: b'{"name": "from another tool"}', "not written by safehelm"),
        ("run.json", lambda data: data.replace(b'format": 1', b'format": 2'), "run format 2"),
        ("run.json", None, "not a safehelm run folder"),
        ("settings.toml", lambda data: data[: data.index(b"gamma")], "cut off"),
        ("settings.toml", None, "cannot read"),
    ],
)
def test_a_damaged_folder_is_refused(run, name, damage, message):  # pitfall 12
    path = RunFolder(run).policy().path if name == "latest" else run / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(safehelm.InputError, match=message):
        safehelm.load(run)


@pytest.mark.parametrize("damage", [cut, flip])
def test_a_damaged_state_is_not_resumed(run, damage):
    state = run / "state.safetensors"
    state.write_bytes(damage(state.read_bytes()))
    with pytest.raises(safehelm.InputError, match=r"state\.safetensors is"):
        train(run, 4000, resume=True)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
@pytest.mark.slow
def test_memory_levels_off_over_a_long_training():  # pitfall 20
    from safehelm.runs.settings import RunSettings
    from safehelm.runs.trainer import Trainer

    def resident_mb_after(updates):
        for _ in range(updates):
            trainer.update()
        return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    trainer = Trainer(RunSettings.for_new_run("errands", {"learner": {"envs": 256, "epochs": 1}}))
    trainer.begin()
    settled = resident_mb_after(50)
    assert resident_mb_after(400) - settled < 30  # keeping every batch would take 150


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's peak memory")
def test_many_wide_gradient_steps_in_one_call_stay_within_a_gigabyte():
    wide = {"hidden": [256, 256], "batch": 256, "updates_per_step": 1, "warmup": 100}
    options = {"steps": 1000, "settings": {"learner": wide, "evaluate_every": 0}}
    code = f"import safehelm; safehelm.train('lander-continuous', 'sac', **{options})"
    code += "; print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 2**20  # untrimmed, it takes three


def test_a_loaded_policy_has_the_statistics_that_it_was_trained_with():  # pitfall 5
    run = train("normalised", settings={"learner.normalise": True})
    policy = safehelm.load(run)
    before = jax.tree.map(np.array, policy.network.body.normaliser)
    assert 10 < before.mean[0] < 20  # legs left, from 30 down to 1
    safehelm.evaluate(policy, 16, progress=False)
    np.testing.assert_equal(policy.network.body.normaliser, before)
