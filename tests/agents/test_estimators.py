import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from references import KEY, build
from scipy import linalg

import safehelm
from safehelm.agents.estimators import History, estimator_of
from safehelm.agents.kalman_gains import Hypothesis, gains
from safehelm.core import noise
from safehelm.core.registry import TASKS, resolve
from safehelm.core.settings import EstimatorSettings

QUIET = {"progress": False}


def test_the_steady_gain_solves_the_riccati_equation():
    slopes = np.array([[1.05, 0.1, 0.0], [0, 1, 0.2], [0, 0, 1]])
    effect, measured = slopes[:, 2:], np.eye(2, 3)
    prior = linalg.solve_discrete_are(slopes.T, measured.T, 0.3 * effect @ effect.T, 2 * np.eye(2))
    wanted = prior @ measured.T @ np.linalg.inv(measured @ prior @ measured.T + 2 * np.eye(2))
    np.testing.assert_allclose(gains(slopes, 2, Hypothesis(2, 0, 0.3)).schedule[-1], wanted, 1e-4)


def tracked(name, errors, pushes, **settings):
    """A baseline flies on the truth. Returns that and the features, (step, case, entry)."""
    task = build(name, **settings)
    kalman = estimator_of(task, EstimatorSettings(kind="kalman"))
    decide, count = resolve(next(iter(TASKS[name].baselines.values())))(task), errors.shape[1]

    def step(carry, given):
        (states, actions, memory), (number, error) = carry, given
        truth = jax.vmap(task.view, (None, 0))(task.params, states)
        features, memory = kalman(truth + error, actions, memory, jnp.full(count, number > 0))

        def advance(state, action, push):
            return task.step(
                task.pushed(task.params, push), state, action, noise.subkey(KEY, number)
            )

        actions = task.actions.clipped(decide(truth))
        return (jax.vmap(advance)(states, actions, pushes)[0], actions, memory), (truth, features)

    def fly():
        states = jax.vmap(lambda _: task.start(task.params, KEY))(errors[0])
        start = (
            states,
            jnp.zeros((count, task.actions.blank().size)),
            jnp.zeros((count, kalman.size)),
        )
        return jax.lax.scan(step, start, (np.arange(len(errors)), errors))[1]

    return jax.device_get(jax.jit(fly)())


def test_the_cart_poles_filter_tells_forces_from_sensor_faults():
    steps, ones = np.arange(120)[:, None], np.ones(4)
    white = np.random.default_rng(0).normal(size=(120, 4))
    faults = [
        0 * white,
        0.3 * white,
        (steps > 5) * ones,
        (steps == 9) * 1e6 * ones,
        steps % 50 / 50 * ones,
    ]
    errors = np.stack([*faults, 0.02 * white], axis=1, dtype="f4")
    truth, features = tracked("cartpole", errors, {"along_n": np.float32([0.1, 0, 0, 0, 0, 0])})
    assert features[-1, 0, 2] == pytest.approx(truth[-1, 0, 2] + np.arctan(0.1 / 0.98), abs=1e-3)
    features = features.copy()
    features[:, 0, 2] = truth[:, 0, 2]
    misses = np.sqrt(((features[30:, :, :4] - truth[30:]) ** 2).mean(axis=(0, 2)))
    np.testing.assert_array_less(misses, [1e-3, 0.1, 5e-3, 1e-3, 5e-3, 0.01])
    assert features[-1, 0, 4:6] * (0.3, 5) == pytest.approx([0.1, 0], abs=5e-3)


def test_one_wild_reading_of_any_size_is_put_down_to_the_sensors():
    errors = np.zeros((30, 9, 4), "f4")
    errors[9] = np.logspace(0, 8, 9)[:, None]
    truth, features = tracked("cartpole", errors, {"along_n": np.zeros(9, "f4")})
    np.testing.assert_allclose(features[..., :4], truth, atol=1e-4)


def test_the_landers_filter_finds_a_steady_wind():
    pushes = {"force_n": np.float32([6]), "torque_n_m": np.float32([-0.5])}
    _, features = tracked("lander-continuous", np.zeros((60, 1, 8), "f4"), pushes, dispersion=0)
    assert features[20:, 0, 8:11].mean(axis=0) * (15, 15, 1.5) == pytest.approx(
        [6, 0, -0.5], abs=0.05
    )


def test_a_history_holds_changes_and_actions_and_starts_empty():
    history, state = History(toys.Counter(toys.CounterSettings()), 2), np.ones((1, 12))
    rows = []
    for seen, action, started in (([1, 5], 0, False), ([2, 3], 1, True), ([4, 3], 2, True)):
        inputs, state = history(np.float32([seen]), np.array([action]), state, np.array([started]))
        rows.append(inputs[0].tolist())
    assert rows[0] == [1, 5, *[0] * 10]
    assert rows[2] == [4, 3, 2, 0, 0, 0, 1, 1, -2, 0, 1, 0]


def test_a_history_solves_what_needs_memory():
    run = safehelm.train("echo", "ppo", steps=9000, settings={"estimator.kind": "history"}, **QUIET)
    ours, blind = safehelm.evaluate([run, "echo:random"], 50, **QUIET)
    assert ours.metrics["return"].mean > 6.5 > 4 > blind.metrics["return"].mean
    with pytest.raises(safehelm.InputError, match="cannot be changed"):
        safehelm.load(run, settings={"estimator.steps": 2})


@pytest.mark.slow
def test_a_robust_policy_keeps_its_filter_and_steps_as_it_is_evaluated():
    small = {
        "robust": True,
        "learner.envs": 32,
        "learner.decay_steps": 100_000,
        "evaluate_every": 0,
    }
    policy = safehelm.load(safehelm.train("cartpole", steps=100_000, settings=small, **QUIET))
    result = safehelm.evaluate(policy, 2, **QUIET)
    env = gymnasium.make("safehelm/CartPole-v0", split="test")
    for seed, wanted in zip((0, None), result.per_episode["return"], strict=True):
        (seen, _), state, total, ends = env.reset(seed=seed), None, 0, ()
        while not any(ends):
            action, state = policy.step(seen, state)
            seen, reward, *ends, _ = env.step(action)
            total += reward
        assert total == pytest.approx(wanted, rel=0.02)
    with pytest.raises(safehelm.InputError, match="has state"):
        policy.act(seen)
    with pytest.raises(safehelm.InputError, match="state should be shaped"):
        policy.step(seen, state[1:])
