import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from user_tanks import TankEnv, TankTask, fill

import safehelm
from safehelm.authoring import noise
from safehelm.evaluation.steering import StartSteering

QUIET = {"progress": False}
KEY = np.zeros(2, np.uint32)


class MixedDraws(TankTask):
    def reset(self, params, key):
        keys = jax.random.split(key, 4)
        rejected = jax.lax.while_loop(
            lambda carry: carry[1] > 0.3,
            lambda carry: (carry[0] + 1, noise.uniform(noise.subkey(keys[3], carry[0]), 1)[0]),
            (0, 1.0),
        )[1]
        return (
            jax.random.uniform(keys[0], (2,), minval=10, maxval=20),
            noise.uniform(keys[1], 1),
            jax.random.normal(keys[2]),
            rejected,
        )


class WithoutMargins(TankTask):
    def step(self, params, state, action, key):
        state, outcome = super().step(params, state, action, key)
        return state, outcome._replace(margins={})


class Unreported(TankEnv):
    def step(self, action):
        return *super().step(action)[:4], {}


class Unrepeatable(TankEnv):
    """Only one episode fails, among all instances and seeds."""

    has_failed = False

    def step(self, action):
        *result, _ = super().step(0)
        failed = self.step_count == 5 and not Unrepeatable.has_failed
        Unrepeatable.has_failed |= failed
        return *result, {"failed": failed}


class Filler:
    def __init__(self):
        self.call_count = 0

    def __call__(self, observation):
        self.call_count += 1
        return int(self.call_count <= 10)


def test_quantiles_replace_noise_and_jax_random_but_not_draws_in_a_loop():
    steering = StartSteering(MixedDraws())
    quantiles = jnp.array([0.9, 0.5, 0.25, 0.75, 0.999])
    assert steering.draw_count == len(quantiles)
    uniform, own, normal, rejected = jax.jit(steering.reset)(None, KEY, quantiles)
    np.testing.assert_allclose([*uniform, *own], [12.5, 17.5, 0.9], rtol=1e-6)
    assert normal == pytest.approx(stats.norm.ppf(0.999), rel=1e-4)
    assert rejected <= 0.3


@pytest.mark.parametrize(
    ("task", "policy", "max_episodes"),
    [
        (TankTask, fill, 320),  # random search has a median of 1400
        (TankEnv, fill, 10_000),
        pytest.param(WithoutMargins, Filler, 10_000, marks=pytest.mark.slow),
    ],
)
def test_a_failure_of_one_start_in_2000_is_found_and_replayed(task, policy, max_episodes):
    finding = safehelm.falsify(policy, max_episodes, task=task, out="case.toml", **QUIET)
    assert finding.found
    for seed in (0, 1):
        replayed = safehelm.evaluate(policy, task=task, config="case.toml", seed=seed, **QUIET)
        assert replayed.metrics["failure_rate"].mean == 1
        assert replayed.metrics["steps"].mean == 10


@pytest.mark.slow
def test_the_example_task_is_falsified_and_replayed():
    target = f"py:{Path(__file__).parents[2] / 'examples/own_task.py'}:Docking:random"
    settings = {"ranges.thrust_m_s2": [0.1, 0.3]}
    finding = safehelm.falsify(target, settings=settings, **QUIET)
    case = tomllib.loads(finding.replay.read_text())["case"]
    assert 0.1 <= case["parameters"]["thrust_m_s2"] <= 0.3
    replayed = safehelm.evaluate(target, config=finding.replay, **QUIET)
    assert replayed.metrics["failure_rate"].mean == 1


@pytest.mark.parametrize(
    ("task", "message"),
    [(Unreported, "failures are not measured"), (Unrepeatable, "none had it again when replayed")],
)
def test_an_unsupported_none_found_is_an_error(task, message, monkeypatch):
    monkeypatch.setattr(Unrepeatable, "has_failed", False)
    with pytest.raises(safehelm.SafehelmError, match=message):
        safehelm.falsify(fill, 64, task=task, **QUIET)
