"""What every task must do, seen through Gymnasium, the rollout loop and `watch`."""

import csv
import functools
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import BRIEF_SATELLITE, KEY, build

import safehelm
from safehelm.core.registry import TASKS
from safehelm.core.spaces import Discrete

NAMES = [name for name, entry in TASKS.items() if entry.gymnasium_name]
SMALL = {"satellite": BRIEF_SATELLITE}
SLOW_TO_COMPILE = ("satellite", "lander-continuous")
every_task = pytest.mark.parametrize("name", NAMES)


@functools.cache
def environment(name):
    label = f"safehelm/{TASKS[name].gymnasium_name}-v0"
    overrides = SMALL.get(name, {})
    return gymnasium.make(label, render_mode="rgb_array", split="test", **overrides).unwrapped


@every_task
def test_a_step_keeps_the_structure_and_types_of_a_reset(name):  # pitfall 16
    task = build(name, **SMALL.get(name, {}))

    def step(params, scene, state, flight):
        state, flight = task.begin(params, scene, state, flight, task.actions.blank(), KEY)
        state, flight, _ = task.finish(params, scene, state, task.advance(params, state, flight))
        return *task.refresh(params, scene, state), flight

    world = jax.eval_shape(task.reset, task.params, KEY)
    before, after = (
        jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), shapes)
        for shapes in (world, jax.eval_shape(step, task.params, *world))
    )
    assert before == after
    seen = jax.eval_shape(task.observe, task.params, *world)
    assert (seen.shape, seen.dtype) == ((len(set(task.observation_names)),), np.float32)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW_TO_COMPILE)) for x in NAMES]
)
def test_gymnasium_and_evaluate_fly_the_same_episodes(name):
    env, policy = environment(name), safehelm.load(f"{name}:{next(iter(TASKS[name].baselines))}")
    options = {"seed": 3, "settings": {"task": SMALL.get(name, {})}, "progress": False}
    result = safehelm.evaluate(policy, 2, trace="steps.csv", **options)
    with Path("steps.csv").open() as file:
        firsts = [row for row in csv.DictReader(file) if row["step"] == "0"]
    for episode, seed in enumerate([3, None]):
        (seen, _), total, over = env.reset(seed=seed), 0, False
        traced = [float(firsts[episode][entry]) for entry in policy.task.observation_names]
        np.testing.assert_allclose(seen, traced, 1e-4, 1e-4)
        while not over:
            seen, reward, terminated, truncated, info = env.step(policy.act(seen))
            total, over = total + reward, terminated or truncated
            assert not (terminated and truncated)
            assert any(key.endswith("_margin") for key in info)
        assert total == pytest.approx(result.per_episode["return"][episode], rel=0.02)
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 20


@every_task
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32 - 1), shares=st.lists(st.floats(0, 1), min_size=2, max_size=6))
def test_an_episode_depends_only_on_its_seed_and_actions(name, seed, shares):  # pitfall 4
    env = environment(name)
    actions = env.episodes.task.actions

    def fly(seed):
        rows = [env.reset(seed=seed)[0]]
        for share in np.repeat(shares, 4):
            action = (
                round(share * (len(actions.names) - 1))
                if isinstance(actions, Discrete)
                else np.add(actions.low, share * np.subtract(actions.high, actions.low))
            )
            seen, reward, terminated, truncated, _ = env.step(action)
            rows += [seen, [reward]]
            if terminated or truncated:
                break
        return np.concatenate(rows)

    first, other, again = fly(seed), fly(seed ^ 1), fly(seed)
    assert np.isfinite(first).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@every_task
def test_a_bad_action_is_refused_and_changes_nothing(name):
    env = environment(name)
    good = np.zeros(env.action_space.shape, env.action_space.dtype)
    env.reset(seed=0)
    expected = env.step(good)[0]
    env.reset(seed=0)
    discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    for bad in [good * np.nan, [good, good], "up", None, *([-1, 0.5, 99] if discrete else [])]:
        with pytest.raises(safehelm.InputError, match="action"):
            env.step(bad)
    assert np.array_equal(env.step(good)[0], expected)


@every_task
def test_the_outside_checkers_pass(name):
    from gymnasium.utils.env_checker import check_env

    check_env(environment(name), skip_render_check=name != "sensor", skip_close_check=True)
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(environment(name))


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        ("cartpole", {"pole_kg": 0}, "task.pole_kg = 0"),
        ("cartpole", {"start": [0, 0, 2, 0]}, "already failed"),
        ("cartpole", {"start": [0, 0]}, "task.start"),
        ("cartpole", {"physics_hz": 75}, "whole times"),
        ("lander", {"gravity_m_s2": -10}, "greater than 0"),
        ("sensor", {"satellites": 0}, "task.satellites"),
        ("ship", {"half_width_m": 50}, "can put the hull on a bank"),
        ("ship-tutorial", {"start": [0, 200, 0, 1, 0, 0]}, "outside the valid box"),
    ],
)
def test_an_impossible_parameter_is_refused(name, task, message):
    with pytest.raises(safehelm.InputError, match=message):
        gymnasium.make(f"safehelm/{TASKS[name].gymnasium_name}-v0", **task)
