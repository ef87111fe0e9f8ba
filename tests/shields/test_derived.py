"""Derived shields and their files, on a walk by a cliff whose safe set is known."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import toys  # noqa: F401
from PIL import Image
from typer.testing import CliRunner

import safehelm
from safehelm.cli.main import app
from safehelm.core import arrays
from safehelm.core.safety import Axis, Grid, Hazard
from safehelm.core.spaces import Continuous
from safehelm.shields import catalogue
from safehelm.shields.derived import DerivedShield, HazardTables, LevelledShield
from safehelm.shields.levels import Levels

QUIET = {"progress": False}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("shield") / "cliff.safetensors"
    words = ["shield", "cliff", "--out", str(path), "--set", "shield.limits.edge=0.1", "--json"]
    told = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    assert (told["kind"], told["hazards"]["edge"]["limit"]) == ("q-optimal", 0.1)
    assert Image.open(told["picture"]).width > 500
    return str(path)


def verdict(policy, places):
    return policy.pilot(policy.task).shield(np.float32(places)[:, None])


def test_the_safe_set_keeps_the_users_limit_after_the_longest_step(file):
    found = verdict(safehelm.load("cliff:random", shield=file), [0.2, 0.7, 1.2, 2.4, 2.6, np.nan])
    assert found.allowed.tolist() == [
        [1, 0, 0],
        [1, 0, 0],
        [1, 1, 0],
        [1, 1, 0],
        [1, 1, 1],
        [0] * 3,
    ]
    assert found.fallback[:2].tolist() == [0, 0]


@pytest.mark.parametrize("mode", ["mask", "replace"])
def test_no_random_walk_falls_and_interventions_are_counted(file, mode):
    policies = ["cliff:random", safehelm.load("cliff:random", shield=file, mode=mode)]
    free, shielded = (r.metrics for r in safehelm.evaluate(policies, 160, **QUIET))
    assert free["failure_rate"].mean > 0.3
    assert shielded["failure_rate"].mean == shielded["no_safe_action_steps"].mean == 0
    assert 0.02 < shielded["intervention_rate"].mean < 1 / 3


def test_a_file_serves_other_starts_but_no_other_vehicle_task_or_settings(file):
    assert (
        safehelm.load("cliff:random", shield=file, settings={"task.start": [3, 4]}).act([0.2]) == 0
    )
    for target, settings, message in [
        ("cliff:random", {"task.stride": 2}, "was made for task.stride = 1.0, not 2.0"),
        ("cliff:random", {"shield.risk": 0.5}, "shield.risk = the default, not 0.5"),
        ("ship:pd", {}, "was made for cliff, not ship"),
    ]:
        with pytest.raises(safehelm.InputError, match=message):
            safehelm.evaluate(target, shield=file, settings=settings, **QUIET)


def test_a_damaged_foreign_or_newer_file_is_refused(file):
    stored, whole = arrays.Stored.read(Path(file)), Path(file).read_bytes()
    Path("flipped").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    arrays.save(Path("foreign"), stored.arrays, {})
    arrays.save(Path("newer"), stored.arrays, stored.notes | {"safehelm_shield_format": 2})
    for name, message in (
        ("flipped", "damaged"),
        ("foreign", "not a shield"),
        ("newer", "format 2"),
    ):
        with pytest.raises(safehelm.InputError, match=message):
            safehelm.load("cliff:random", shield=name)


def test_a_run_keeps_its_shield_when_the_file_has_gone(file):
    shutil.copy(file, "mine.safetensors")
    options = {"shield": "mine.safetensors", "mode": "mask", "out": "run", **QUIET}
    safehelm.train("cliff", "dqn", **options)
    safehelm.train("cliff", "dqn", resume=True, steps=3000, **options)
    Path("mine.safetensors").unlink()
    policy = safehelm.load("run")
    assert verdict(policy, [2.4, 2.6]).allowed[:, 2].tolist() == [False, True]
    log = np.genfromtxt("run/metrics.csv", delimiter=",", names=True)
    assert np.nanmax(log["failure_rate"]) == 0
    with pytest.raises(safehelm.InputError, match=r"task\.stride"):
        safehelm.load("run", settings={"task.stride": 2}).act([1.0])
    assert safehelm.load("run", shield="q-optimal").shield.file is None  # free to derive anew
    Path("run/shield.safetensors").unlink()
    with pytest.raises(safehelm.InputError, match="is missing"):
        safehelm.load("run").act([1.0])


def test_naming_a_kind_derives_it_once_for_that_vehicle(monkeypatch):
    options = {"shield": "two-step", "settings": {"task.stride": 2}}
    first = verdict(safehelm.load("cliff:random", **options), [3.4, 3.6]).allowed
    assert first[:, 2].tolist() == [False, True]
    monkeypatch.setattr(catalogue, "make_shield", None)
    assert (verdict(safehelm.load("cliff:random", **options), [3.4, 3.6]).allowed == first).all()


def test_a_limit_that_cannot_be_kept_is_an_error():
    with pytest.raises(safehelm.InputError, match="no action is safe anywhere for 'edge'"):
        safehelm.shield("cliff", out="s", settings={"shield.limits.edge": 0.7}, **QUIET)
    assert not list(Path().iterdir())


def by_hand(allowed, danger, remedies=(None, None), finer=False, finer_allowed=None):
    """Two hazards over three actions. The observation is the row of each table to use."""
    grid = Grid(("a", "b", "c"), (Axis("row", 0, len(allowed[0]), len(allowed[0])),), lambda x: x.T)
    hazards = tuple(Hazard("", 0, grid, grid if finer else None, remedy) for remedy in remedies)

    def tables(rows, kind):
        return tuple(np.append(np.array(each, kind).T.ravel(), kind(0)) for each in rows)

    columns = [tables(allowed, bool), tables(danger, np.float32)]
    columns += [tables(finer_allowed, bool)] if finer_allowed else []
    return DerivedShield(tuple(map(HazardTables, *columns, strict=True)), hazards)


@pytest.mark.parametrize("finer", [False, True])
def test_the_fallback_is_a_remedy_or_else_the_least_dangerous(finer):
    allowed = (
        [[1, 1, 0], [1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 0]],
        [[1, 1, 1], [1, 1, 0], [1, 0, 1], [1, 1, 1], [1, 0, 0]],
    )
    danger = (
        [[0.5, 0, 0], [0, 0.5, 0], [0.5, 0, 0.1], [0.3, 0.2, 0.1], [0.3, 0.2, 0.1]],
        [[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0.9], [0, 0.05, 0.9]],
    )
    rows = np.tile(np.arange(5, dtype=np.float32), 4)[:, None]  # more than are ranked at once
    found = by_hand(allowed, danger, (0, 1), finer)(jnp.asarray(rows))
    assert found.fallback.tolist() == [0, 1, 2, 2, 1] * 4
    assert found.cornered().tolist() == [False, False, False, True, True] * 4


def test_a_finer_grid_adds_actions_only_where_most_or_the_remedy_are_forbidden():
    allowed = ([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0]], [[1, 1, 1]] * 4)
    finer_allowed = ([[0, 0, 1], [0, 0, 1], [1, 0, 0], [0, 0, 0]], [[0, 0, 0]] * 4)
    danger = ([[0.3, 0.2, 0.1]] * 4,) * 2
    shield = by_hand(allowed, danger, (0, None), finer=True, finer_allowed=finer_allowed)
    verdict = shield(jnp.arange(4.0)[:, None])
    assert verdict.allowed.tolist() == [[1, 0, 1], [1, 1, 0], [1, 1, 1], [0, 0, 0]]
    assert verdict.fallback[np.array([0, 1, 3])].tolist() == [0, 0, 2]
    assert verdict.non_finite_fallback.tolist() == [0] * 4


def test_a_continuous_action_goes_to_the_nearest_allowed_level():  # pitfall 10
    allowed, danger = ([[1, 1, 0], [0, 0, 0]],) * 2, ([[0, 0, 0], [0.5, 0.5, 0.1]],) * 2
    shield = LevelledShield(by_hand(allowed, danger), Levels(Continuous(("x",), (2,), (10,)), (3,)))
    found = shield(jnp.float32([[0], [0], [1]]), jnp.float32([[7.9], [8.1], [3]]))
    assert found.action.ravel().tolist() == [np.float32(7.9), 6, 10]
    assert found.cornered.tolist() == [False, False, True]


@pytest.mark.slow
def test_the_same_code_keeps_a_randomly_steered_ship_off_the_banks():
    fewer = {"shield.samples": 3_000_000, "shield.risk": 0.06}
    result = safehelm.evaluate("ship:random", 160, shield="q-optimal", settings=fewer, **QUIET)
    assert result.per_episode["failure_rate"].sum() <= 2
    assert result.metrics["intervention_rate"].mean < 0.5


@pytest.mark.slow
def test_the_ships_two_step_shield_can_be_derived_with_the_defaults():
    random, pd = safehelm.evaluate(["ship:random", "ship:pd"], 500, shield="two-step", **QUIET)
    assert random.metrics["violation_rate"].mean < 0.02
    assert pd.metrics["return"].mean > 120
