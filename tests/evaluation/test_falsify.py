import csv
import json
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
import toys
from PIL import Image
from typer.testing import CliRunner

import safehelm
from safehelm.cli.main import app
from safehelm.core import noise
from safehelm.core.registry import TASKS
from safehelm.evaluation import search
from safehelm.evaluation.cases import Cases, Directed, Scripted, start_draws
from safehelm.evaluation.metrics import completed_totals
from safehelm.evaluation.simulators import Compiled

QUIET = {"progress": False}


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def test_a_rare_failure_is_found_replayed_and_shown():
    rare = "task.start_spread=[0.5,0.5,0.5,0.15]"  # about one start in 20,000 fails
    told = json.loads(command("falsify", "cartpole:lqr", "--set", rare, "--json"))
    assert (told["found"], told["replay"]) == (True, "cartpole-failure-1.toml")
    assert told["episodes"] < 700
    replay = ["cartpole:lqr", "--config", told["replay"]]
    (result,) = json.loads(command("evaluate", *replay, "--json", "--trace", "t.csv"))["results"]
    assert (result["episodes"], result["metrics"]["failure_rate"]["mean"]) == (1, 1)
    with Path("t.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert 0.4 < abs(float(rows[0]["angle_rad"])) <= 0.5
    least = min(float(row["position_margin"]) for row in rows)
    assert least == pytest.approx(told["least_margins"]["position"], abs=1e-3)
    command("watch", *replay, "--out", "case.gif")
    assert Image.open("case.gif").n_frames == -(-len(rows) // 2) + 1
    with pytest.raises(safehelm.InputError, match="one episode"):
        safehelm.evaluate("cartpole:lqr", 5, config=told["replay"])
    with pytest.raises(safehelm.InputError, match="has no script"):
        safehelm.evaluate("cartpole:random", config=told["replay"], **QUIET)


@pytest.mark.slow
def test_a_sound_shield_holds_until_a_parameter_leaves_what_it_was_made_for():
    shown = command("falsify", "cliff:random", "--shield", "q-optimal", "--episodes", "320")
    assert "No failure in 320 episodes (9,600 steps" in shown
    assert not list(Path().iterdir())

    options = {"shield": "q-optimal", "settings": {"ranges.stride": [1, 1.5]}, **QUIET}
    finding = safehelm.falsify("cliff:random", out="case.toml", **options)
    stored = tomllib.loads(Path("case.toml").read_text())
    assert stored["task"]["stride"] == 1
    assert 2 / 1.5 <= stored["case"]["parameters"]["stride"] <= 1.5  # it steps on from 2 or more
    for seed in (0, 1):
        replayed = safehelm.evaluate("cliff:random", config=finding.replay, seed=seed, **QUIET)
        assert replayed.metrics["failure_rate"].mean == 1
    with pytest.raises(safehelm.InputError, match="exists already"):
        safehelm.falsify("cliff:random", out="case.toml", **options)


@pytest.mark.parametrize("seed", range(5))
def test_the_search_reaches_a_one_in_a_million_region_despite_a_decoy(seed):
    searching = search.cross_entropy(np.random.default_rng(seed), 32, 20)
    draws, least = next(searching), []
    for _ in range(15):
        margins = np.column_stack(
            [1e-3 + 0 * draws.points[:, 0], 4.75 - draws.points[:, :4].sum(1) / 2]
        )
        least.append(margins.min())
        draws = searching.send(margins)
    assert min(least) < 0


def test_steering_replaces_draws_in_order_and_only_inside():
    key, shares = jax.random.PRNGKey(0), np.linspace(0.1, 0.9, 18, dtype=np.float32)
    with noise.steered(shares):
        pair, many = noise.uniform(key, 2), noise.uniform(key, 30)
    np.testing.assert_array_equal([*pair, *many], [*shares, *noise.uniform(key, 30)[16:]])


@pytest.mark.parametrize("name", [n for n, e in TASKS.items() if e.factory.startswith("safehelm")])
def test_every_tasks_start_can_be_steered(name):
    assert start_draws(safehelm.load(f"{name}:random").task) >= 3


def test_a_case_flies_ticks_that_are_one_kernel_and_leave_a_parameter_unread():
    class Laden(toys.Errands):
        single_kernels = True

        def __init__(self, settings):
            self.settings, self.params = settings, np.float32(settings.mass)

    key, half = np.zeros((1, 2), np.uint32), np.float32([[0.5]])
    cases = Cases(key, half[:, :0], half, np.float32([[[0.9], [0.1]]]), np.int32([1]))
    directed = Directed(Laden(toys.ProbeSettings()), {}, [{"mass": 3.0}], cases)
    pilot = Scripted.of(safehelm.load("errands:random"), directed)
    totals = completed_totals(Compiled(directed, [pilot], 1, False).fly(0, key[0]))
    assert totals["duration"][0] == {1: 11, 30: 15 * (11 + 1)}[totals["steps"][0]]
