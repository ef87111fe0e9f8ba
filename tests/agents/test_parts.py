"""The pieces that the algorithms share, against hand calculations and outside references."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from safehelm.agents.normaliser import Normaliser
from safehelm.agents.replay import Replay, experience
from safehelm.agents.settings import DqnSettings
from safehelm.core import folds
from safehelm.core.acting import Preference
from safehelm.core.choices import EpsilonGreedy, Gaussian, Squashed
from safehelm.core.devices import AXIS
from safehelm.core.episodes import Schedule
from safehelm.core.rollout import Rollout
from safehelm.core.trainee import Trainee
from safehelm.shields.pilot import ContinuousPilot

KEYS = jax.random.split(jax.random.PRNGKey(0), 20_000)


def on_one_device(function):
    return jax.tree.map(lambda x: x[0], jax.vmap(function, axis_name=AXIS, axis_size=1)())


def test_adam_matches_optax_with_two_devices():
    gradients = (
        np.random.default_rng(0).normal(size=(2, 20, 5)) * np.geomspace(0.01, 9, 20)[:, None]
    )

    def descend(gradients):
        trainee = Trainee.of(jnp.zeros(5))
        return jax.lax.scan(lambda t, g: (t.descended(g, 0.1, 2.0), None), trainee, gradients)[0]

    adam = optax.chain(optax.clip_by_global_norm(2.0), optax.adam(0.1, eps=1e-5))
    weights, state = jnp.zeros(5), adam.init(jnp.zeros(5))
    for gradient in gradients.mean(axis=0):
        step, state = adam.update(gradient, state)
        weights += step
    found = jax.vmap(descend, axis_name=AXIS)(gradients).weights
    np.testing.assert_allclose(found, [weights] * 2, atol=1e-4)


def test_n_step_rows_by_hand_across_lanes_and_both_kinds_of_end():  # pitfalls 1 and 2
    batch = toys.rounds(
        (0, 8.0, 2.0, 0, 0, ""),
        (1, 1.0, 1.0, 0, 0, ""),
        (0, 4.0, 1.0, 0, 0, "cut"),
        (1, 16.0, 3.0, 0, 0, "dead"),
        (0, 99.0, 1.0, 0, 0, "invalid"),
        (0, 10.0, 1.0, 0, 0, ""),
    )
    rows = experience(batch, DqnSettings(gamma=0.5, n_step=3, envs=2))
    found = np.c_[rows.reward, rows.discount, rows.next_observation][batch.valid.ravel()]
    expected = [[4 + 1, 0.125, 2.5], [1 + 2, 0, 3.5], [4, 0.5, 2.5], [4, 0, 3.5], [10, 0.5, 5.5]]
    assert found.tolist() == expected


@pytest.mark.parametrize(("replay", "kept"), [(3, [0, 2, 2]), (0, [0, 2])])
def test_replay_keeps_the_latest_valid_steps(replay, kept):
    task = toys.Dial(toys.CounterSettings())
    task.observation_names = ("number",)
    buffer = Replay(task, DqnSettings(envs=1, rollout=3, replay=replay, batch=6000))
    batch = toys.rounds(*((0, 1.0, 1.0, 0, 0, end) for end in ("dead", "invalid", "")))

    def draw():
        ring = buffer.add(buffer.add(buffer.empty(batch), batch), batch)
        return buffer.draw(ring, KEYS[0]).observation

    shares = np.bincount(on_one_device(draw).ravel().astype(int)) / 6000
    np.testing.assert_allclose(shares, np.bincount(kept) / len(kept), atol=0.02)


def test_epsilon_greedy_explores_only_allowed_actions():  # pitfall 8
    values, allowed = jnp.tile(jnp.float32([1, 9, 2, 0]), (len(KEYS), 1)), np.arange(4) != 1
    choices = EpsilonGreedy(values, allowed, epsilon=0.3)
    shares = np.bincount(choices.likeliest(choices.noise(KEYS))) / len(KEYS)
    np.testing.assert_allclose(shares, [0.1, 0, 0.8, 0.1], atol=0.01)
    np.testing.assert_allclose(jnp.exp(choices.log_probabilities()[0]) * allowed, shares, atol=0.01)


def test_a_squashed_density_matches_the_change_of_variables():
    nudges = np.float32([[-2], [0.3], [1], [60]])
    actions, found = Squashed(jnp.full((4, 1), 0.4), jnp.log(0.5)).drawn(nudges)
    inner = 0.4 + 0.5 * nudges[:, 0].astype(float)
    np.testing.assert_allclose(actions[:, 0], np.tanh(inner), 1e-5)
    expected = stats.norm.logpdf(inner, 0.4, 0.5) + 2 * np.log(np.cosh(inner))
    np.testing.assert_allclose(found, expected, 1e-4)


def test_ornstein_uhlenbeck_noise_persists_within_an_episode_and_not_across():
    def actor(seen):
        return Preference(Gaussian(jnp.zeros((len(seen), 1)), jnp.float32(0), 0.8), seen[:, 0])

    task = toys.Dial(toys.CounterSettings(length=20))
    rollout, schedule = Rollout(task, 4000), Schedule(KEYS[0], 10**6, 4000)
    pilot = ContinuousPilot(actor, True, task.actions)
    lanes = rollout.open(task.params, pilot, schedule, 0)
    batch = rollout.collect(task.params, pilot, schedule, lanes, 23)[1]
    before, last, first = batch.decision.learned[np.array([19, 20, 22]), :, 0]
    assert (batch.step[20, 0], batch.step[22, 0]) == (19, 0)
    assert (last.std(), first.std()) == pytest.approx((1, 0.6), abs=0.04)
    assert np.corrcoef([last, before, first])[0, 1:] == pytest.approx([0.8, 0], abs=0.05)


def test_the_normaliser_pools_its_batches():
    batches = np.random.default_rng(0).normal([5, 1e3], [2, 0.5], (3, 100, 2)).astype(np.float32)
    batches[1] += 4

    def pooled():
        normaliser = Normaliser.neutral(2)
        for number, batch in enumerate(batches):
            normaliser = normaliser.after(batch, jnp.ones(100, bool), number)
        return normaliser

    expected = batches.mean((0, 1), float), batches.var((0, 1), float)
    np.testing.assert_allclose(on_one_device(pooled), expected, 1e-3)


@given(st.sampled_from([1, 5, 13]).flatmap(lambda n: st.tuples(*[st.integers(-3, 3)] * n)))
def test_folds_equal_numpys_reductions(row):
    values = jnp.float32([row])
    found = [fold(values).item() for fold in (folds.total, folds.largest, folds.argmax)]
    assert found == [sum(row), max(row), np.argmax(row)]
