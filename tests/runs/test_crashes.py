"""Whenever a training or a study is cut off, nothing finished is lost and the rest can go on."""

import itertools
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import toys

import safehelm
from safehelm.core.arrays import Stored
from safehelm.runs import train
from safehelm.runs.folder import RunFolder

TRAINERS = train.LastTrainer()
STUDY = """
task = "sensor"
seeds = 80
settings = { steps = 2000, learner = { envs = 16, rollout = 16, network = "mlp", hidden = [4] } }
arm = [{ algo = "a2c" }]
evaluate = [{ episodes = 16 }]
"""


def finish(folder, steps=2000):
    """As a user would: resume it if it is a run, and else start again."""
    go = train.resume if (folder / "run.json").exists() else train.start
    go(train.Job("errands", {"steps": steps}, None, lambda *_: None), folder, TRAINERS)
    return Stored.read(folder / "state.safetensors").arrays


def read_all(folder):
    if (folder / "run.json").exists():
        for steps in RunFolder(folder).checkpoints():
            safehelm.load(folder, checkpoint=steps)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("unbroken"))


def test_a_kill_beside_any_write(unbroken, monkeypatch):
    moments, replace = [], Path.replace

    def keep_moment():
        moments.append(Path(shutil.copytree("run", f"moment-{len(moments)}")))

    def watched(draft, path):
        keep_moment()
        replace(draft, path)
        keep_moment()

    with monkeypatch.context() as patches:
        patches.setattr(Path, "replace", watched)
        finish(Path("run"))
    assert len(moments) >= 18
    for folder in moments:
        read_all(folder)
        np.testing.assert_equal(finish(folder), unbroken)


@pytest.mark.parametrize("writes", range(9))
def test_a_disk_that_fills_at_any_write(writes, unbroken, monkeypatch):
    count = itertools.count()

    def filling(file):
        if next(count) >= writes:
            os.ftruncate(file, 10)
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patches, pytest.raises(safehelm.SafehelmError, match="No space"):
        patches.setattr(os, "fsync", filling)
        finish(Path("run"))
    read_all(Path("run"))
    np.testing.assert_equal(finish(Path("run")), unbroken)


def content(path):
    """A checkpoint may be written again, and safetensors orders its header at random."""
    if path.suffix != ".safetensors":
        return path.read_bytes()
    stored = Stored.read(path)
    return stored.notes, {name: array.tobytes() for name, array in stored.arrays.items()}


def kill_soon_after_a_write(chance, pattern, *command):
    """The files that match `pattern` already must stay as they are."""
    before = {path: content(path) for path in Path().glob(pattern)}
    process, deadline = toys.launch(*command), time.monotonic() + 120
    while len(list(Path().glob(pattern))) == len(before) and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)
    time.sleep(chance.uniform(0, 0.05))
    process.kill()
    assert process.wait() < 0, process.stderr.read()
    assert {path: content(path) for path in before} == before


@pytest.mark.slow
def test_killing_a_training_at_25_random_moments():
    chance, folder = random.Random(0), Path("run")
    for _ in range(25):
        again = ["--resume"] * (folder / "run.json").exists()
        command = ["train", "errands", "--out", folder, "--steps", 10**9, *again]
        kill_soon_after_a_write(chance, "run/checkpoints/0*", *command)
        read_all(folder)
    steps = max(RunFolder(folder).checkpoints()) + 2000
    np.testing.assert_equal(finish(folder, steps), finish(Path("unbroken"), steps))


@pytest.mark.slow
def test_killing_a_study_at_25_random_moments():
    chance = random.Random(0)
    Path("toy.toml").write_text(STUDY)
    for _ in range(25):
        command = ["study", "toy.toml", "--out", "out", "--workers", 1]
        kill_soon_after_a_write(chance, "out/runs/*/*/run.json", *command)
    for out in ("out", "unbroken"):
        assert safehelm.study("toy.toml", out=out, workers=1, progress=False).failures == []
    assert Path("out/results.csv").read_text() == Path("unbroken/results.csv").read_text()
