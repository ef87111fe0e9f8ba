"""A rate without a signal is not measured, and an episode has its environment's own length."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import own_code
import pandas as pd
import pytest

import safehelm
from safehelm.authoring import Outcome
from safehelm.cli import tables
from safehelm.interop import episode_limit

QUIET = {"progress": False}


class Drifting(gymnasium.Env):
    """It sums its actions for `length` steps, and `reports` selects what its `info` holds."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, reports="nothing", length=4, ends="truncated"):
        self.reports, self.length, self.ends = reports, length, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.position = 0, 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count, self.position = self.step_count + 1, self.position + float(action[0])
        last, outside = self.step_count == self.length, abs(self.position) > 2
        info = {
            "failed always": {"failed": last and outside},
            "failed at the end": {"failed": outside} if last else {},
            "failed if true": {"failed": True} if last and outside else {},
            "cost at the end": {"cost": np.float32(outside)} if last else {},
            "NaN cost": {"cost": np.nan} if last else {},
        }.get(self.reports, {})
        ends = (last and self.ends == kind for kind in ("terminated", "truncated"))
        return np.float32([self.position]), 1.0, *ends, info


def make_time_limited():
    return gymnasium.wrappers.OrderEnforcing(gymnasium.wrappers.TimeLimit(Drifting(length=0), 30))


class RootMargin(own_code.Walk):
    def step(self, params, state, action, key):
        margins = {"root": jnp.sqrt(2.5 - state)}  # NaN exactly where the limit is passed
        return state + 1.0, Outcome.of_fixed_step(1.0, False, state >= 5, False, margins, {})


class HostRandom(own_code.Walk):
    def start(self, params, key):
        if self.fault == "global":
            return jnp.float32(np.random.randint(1, 2) + np.random.randint(2))
        return jnp.asarray(np.random.default_rng().random(3), jnp.float32).sum()


def hold(observation):
    return 0 * observation


def push(observation):
    return 0 * observation + 1


def evaluate_drifting(targets, **settings):
    settings = {f"task.{key}": value for key, value in settings.items()}
    return safehelm.evaluate(targets, 2, task=Drifting, settings=settings, **QUIET)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {}),
        ({"reports": "failed at the end"}, {"failure_rate": [0, 1]}),
        ({"reports": "failed if true"}, {"failure_rate": [0, 1]}),
        ({"reports": "cost at the end"}, {"violation_rate": [0, 1]}),
        ({"failure": "terminated"}, {"failure_rate": [0, 0]}),
    ],
)
def test_only_reported_signals_give_rates(settings, expected, capsys):  # pitfall 24
    results = evaluate_drifting([hold, push], **settings)
    names = {"failure_rate", "violation_rate"}
    assert names & {*results[0].plain()["metrics"], *results[0].per_episode} == expected.keys()
    assert {name: [x.metrics[name].mean for x in results] for name in expected} == expected
    tables.print_results(results)
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()[2:7]}
    assert {name for name in names if "not measured" in rows[name]} == names - expected.keys()


def test_a_jax_task_without_margins_has_no_violation_rate():
    metrics = safehelm.evaluate("py:own_code:Walk:random", 2, **QUIET).metrics
    assert "violation_rate" not in metrics


def test_stress_finds_the_same_level_however_failures_are_reported():
    def stress(reports):
        settings = {"task.reports": reports, "disturbance": {"start": 0}}
        sweep = {"kind": "step", "channel": "action", "levels": [0], "settings": settings}
        return safehelm.stress(hold, 2, task=Drifting, **sweep, **QUIET)

    for reports in ("failed at the end", "failed if true"):
        result = stress(reports)
        assert result.cells[0].breaking_level == pytest.approx(2 / 4, rel=0.03)
        assert result.cells[0].levels[0].metrics["failure_rate"].mean == 0
    result = stress("nothing")
    assert "mean return" in result.criterion
    assert "failure_rate" not in result.cells[0].levels[0].metrics


def test_a_nan_margin_or_cost_is_an_error():
    with pytest.raises(safehelm.SafehelmError, match="margin is NaN"):
        safehelm.evaluate(lambda observation: 0, 2, task=RootMargin, **QUIET)
    with pytest.raises(safehelm.InputError, match="non-finite"):
        safehelm.check(RootMargin)
    with pytest.raises(safehelm.SafehelmError, match=r'info\["cost"\] is NaN'):
        evaluate_drifting(hold, reports="NaN cost")
    with pytest.raises(safehelm.InputError, match=r'info\["cost"\] is NaN'):
        safehelm.check(Drifting, settings={"task.reports": "NaN cost"})


@pytest.mark.parametrize("fault", ["global", "unseeded"])
def test_a_jax_task_that_draws_from_numpy_is_refused(fault):
    with pytest.raises(safehelm.InputError, match="start draws random numbers outside JAX"):
        safehelm.check(HostRandom, settings={"task.fault": fault})


@pytest.fixture
def _short_limits(monkeypatch):
    monkeypatch.setattr(episode_limit, "DEFAULT_STEP_LIMIT", 10)
    monkeypatch.setattr(episode_limit, "MAX_EPISODE_STEPS", 100)


@pytest.mark.usefixtures("_short_limits")
@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        (make_time_limited, {}, 30),
        (make_time_limited, {"step_limit": 45}, 45),
        (make_time_limited, {"step_limit": 7}, 7),
        ("gym:MountainCarContinuous-v0", {"step_limit": 1003}, 1003),
        (Drifting, {"length": 25}, 25),
        (Drifting, {"length": 25, "ends": "terminated"}, 25),
        (Drifting, {"ends": "never"}, 10),
    ],
)
def test_an_episode_has_its_declared_length(task, settings, expected):
    result = safehelm.evaluate(
        lambda x: x[:1] * 0, 1, task=task, settings={"task": settings}, **QUIET
    )
    assert result.steps == expected


@pytest.mark.usefixtures("_short_limits")
def test_an_episode_that_never_ends_under_the_policy_is_an_error():
    class Falling(Drifting):
        def step(self, action):
            return super().step(action)[0], 1.0, abs(self.position) > 0.5, False, {}

    with pytest.raises(safehelm.InputError, match=r"set task\.step_limit"):
        safehelm.evaluate(hold, 1, task=Falling, **QUIET)


@pytest.mark.slow
def test_the_training_log_and_the_report_leave_out_what_was_not_measured():
    learner = {"envs": 8, "hidden": [4], "rollout": 16, "minibatch": 64}
    settings = {"learner": learner, "evaluate_every": 0, "log_every": 128}
    run = safehelm.train(Drifting, steps=500, out="run", settings=settings, **QUIET)
    log = pd.read_csv("run/metrics.csv")
    assert log[["failure_rate", "violation_rate"]].isna().all(axis=None)
    assert set(log["return"]) == {4}
    stored = run.path / "settings.toml"
    stored.write_text(stored.read_text().replace("steps = 500", "steps = 9000"))
    page = safehelm.report(run, episodes=2, settings={"animation": False}, **QUIET).read_text()
    assert page.count("<td>not measured</td>") == 4
    assert "run is unfinished: it has trained for" in page
    assert "of 9,000 steps" in page


def test_a_trace_leaves_unreported_signals_empty():
    settings = {"task.reports": "failed at the end"}
    safehelm.evaluate(push, 2, task=Drifting, settings=settings, trace="steps.csv", **QUIET)
    steps = pd.read_csv("steps.csv")
    assert steps.failed.tolist() == [0, 0, 0, 1] * 2
    assert steps.cost_margin.isna().all()
