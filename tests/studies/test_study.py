"""Studies of toy tasks, in real worker processes and on a real Ray."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import toys

import safehelm
from safehelm.core.arrays import Stored
from safehelm.studies import shipped
from safehelm.studies.cells import cells_of
from safehelm.studies.file import Study

STUDY = """
task = "sensor"
seeds = [3, 5]
[settings]
steps = 2000
evaluate_every = 1000
learner = { envs = 16, rollout = 16, network = "mlp", hidden = [4] }
[[arm]]
name = "=A1 <b>$x$"
algo = "a2c"
[[arm]]
baseline = "highest-alert"
[[evaluate]]
name = "exact"
on = "reference"
"""
QUIET = {"progress": False}


def weights(folder):
    return [Stored.read(path).arrays for path in sorted(folder.glob("runs/*/*/checkpoints/*"))]


def workers(driver):
    return [p for p in psutil.Process(driver).children(True) if "LokyProcess" in str(p.cmdline())]


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "toy.toml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("os.fork")  # pitfall 19: a copy of a process that runs JAX can hang
        return safehelm.study(folder / "toy.toml", out=folder / "out", workers=1, **QUIET)


def test_results_are_tidy_and_names_stay_text(done):
    results = pd.read_csv(done.path / "results.csv").query("metric == 'return'")
    assert (done.cells, done.failures) == (5, [])
    assert results.arm.tolist() == ["'=A1 <b>$x$"] * 2 + ["highest-alert"]
    assert results["mean"].iloc[2] == pytest.approx(100.239786)
    summary = pd.read_csv(done.path / "summary.csv").query("metric == 'return'").iloc[0]
    own = results["mean"][:2]
    assert list(summary[["iqm", "least", "most"]]) == pytest.approx([own.mean(), *sorted(own)])
    assert summary.high - own.mean() >= 12.7062 * own.std() / 2**0.5 - 1e-6  # Student's t
    seeds = safehelm.evaluate(next(done.path.glob("runs/*")), on="reference", **QUIET)
    assert [result.metrics["return"].mean for result in seeds] == pytest.approx(list(own))


@pytest.mark.slow
def test_killing_a_worker_and_then_the_driver_loses_and_repeats_nothing(done):
    Path("toy.toml").write_text(STUDY)
    driver = toys.launch("study", "toy.toml", "--out", "out", "--workers", 1)
    until(lambda: workers(driver.pid))[0].kill()
    first = until(lambda: list(Path("out").glob("runs/*/seed-3/run.json")))[0]
    with pytest.raises(safehelm.InputError, match="another study is using"):
        safehelm.study("toy.toml", out="out", **QUIET)
    orphans = workers(driver.pid)
    driver.kill()
    driver.wait()
    until(lambda: all(not p.is_running() or p.status() == "zombie" for p in orphans))
    written = first.stat().st_mtime_ns
    again = safehelm.study("toy.toml", out="out", workers=1, **QUIET)
    assert 1 <= again.skipped < again.cells
    assert first.stat().st_mtime_ns == written
    assert Path("out/results.csv").read_text() == (done.path / "results.csv").read_text()


def test_a_failed_cell_is_recorded_and_the_rest_are_kept(done):
    shutil.copytree(done.path, "out")
    diverging = '[[arm]]\nname = "wild"\nalgo = "a2c"\nsettings.learner.learning_rate = 1e30\n'
    Path("toy.toml").write_text(STUDY.replace("=A1 <b>$x$", "renamed") + diverging)
    again = safehelm.study("toy.toml", out="out", workers=1, **QUIET)
    errors = pd.read_csv("out/failures.csv").error.tolist()
    assert (again.skipped, len(errors), errors[1]) == (5, 4, "its training failed")
    assert "non-finite" in errors[0]
    assert set(again.summary.arm) == {"renamed", "highest-alert"}
    Path("other.toml").write_text(STUDY)
    with pytest.raises(safehelm.InputError, match="holds the study 'toy'"):
        safehelm.study("other.toml", out="out")


CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.mark.slow
def test_two_ray_nodes_give_the_same_results_though_a_worker_dies(done, monkeypatch):
    private = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    for name, value in (private | {"RAY_USAGE_STATS_ENABLED": "0"}).items():
        monkeypatch.setenv(name, value)
    on_loopback = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    Path("toy.toml").write_text(STUDY)
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=on_loopback, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        driver = toys.launch("study", "toy.toml", "--ray", address, "--out", "out", "--json")

        def busy():
            ours = {p.pid for p in psutil.Process(cluster.pid).children(recursive=True)}
            named = (p for p in psutil.process_iter(["cmdline"]) if p.pid in ours)
            return [p for p in named if "ray::perform" in str(p.info["cmdline"])]

        try:
            until(lambda: len(busy()) == 2)
            busy()[0].kill()
            output, errors = driver.communicate(timeout=200)
        finally:
            driver.kill()
    assert json.loads(output or "{}").get("failures") == [], errors
    assert Path("out/results.csv").read_text() == (done.path / "results.csv").read_text()
    np.testing.assert_equal(weights(Path("out")), weights(done.path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "seed =", "unknown setting 'seed'; did you mean 'seeds'?"),
        ('algo = "a2c"', 'alg = "a2c"', "did you mean 'arm[1].algo'?"),
        ('algo = "a2c"', 'algo = "sac"', "arm[1] (=A1 <b>$x$): sac does not suit sensor"),
        ('algo = "a2c"', "grid.learner.gama = [1]", "did you mean 'learner.gamma'?"),
        ('algo = "a2c"', "grid.learner.gamma = [0.9, 2]", "learner.gamma = 2"),
        ('algo = "a2c"', "grid.learner.gamma = 0.9", "arm[1].grid.learner.gamma should be a list"),
        ('algo = "a2c"', 'name = "x"', "is not a TOML file"),
        ('algo = "a2c"', "".join(f"grid.k{n} = [1, 2, 3]\n" for n in range(30)), "limit is 20,000"),
        ("highest-alert", "highest", "arm[2] (highest): unknown sensor baseline"),
        ('on = "reference"', "episodes = 0", "evaluate[1] (exact) of arm =A1 <b>$x$: episodes = 0"),
        ('on = "reference"', 'arms = ["highest"]', "evaluate[1].arms: unknown arm 'highest'"),
        ('on = "reference"', '[[stress]]\nsettings.channel = "dynamics"', "no dynamics channel"),
        ('on = "reference"', "quick.epsiodes = 1", "'evaluate[1].quick.episodes'?"),
        ("[[evaluate]]", "[evaluate]", "begin each with [[evaluate]]"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_before_anything_runs(old, new, message):
    Path("toy.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(safehelm.InputError) as error:
        safehelm.study("toy.toml", **QUIET)
    assert message in str(error.value)
    assert os.listdir() == ["toy.toml"]  # noqa: PTH208


@pytest.mark.parametrize("name", shipped())
def test_each_shipped_study_is_sound_and_has_a_smaller_quick_form(name):
    full, quick = (cells_of(Study.from_file(shipped()[name], q), Path(), q) for q in (False, True))
    assert len({cell.labels.get("seed") for cell in full} - {None}) >= 3
    assert 0 < len(quick) < len(full)
