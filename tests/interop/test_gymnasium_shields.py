"""Shields around other wrappers, copies of environments, and the train and test splits."""

import copy
import pickle

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from gymnasium import wrappers

import safehelm
from safehelm.core.lockstep import Lockstep
from safehelm.interop.gym_env import TaskEnv, TaskVectorEnv
from safehelm.interop.gym_shield import Shielded, VectorShielded


def limit_turn(observation, turn):
    """For `dial`, whose observation begins with the step count, and which pays 1 - (turn - 3)²."""
    return jnp.minimum(turn, observation[0] + 1)


def forbid_approach(observation):
    """For `cliff`."""
    return jnp.array([True, True, observation[0] > 2])


class RepeatAction(gymnasium.Wrapper):
    def step(self, action):
        first_reward = self.env.step(action)[1]
        observation, reward, *rest = self.env.step(action)
        return observation, first_reward + reward, *rest


@pytest.fixture(scope="module")
def dial():
    return TaskEnv("dial")


@pytest.fixture(scope="module")
def cliff():
    return TaskEnv("cliff", steps=100)


@pytest.mark.parametrize(
    ("wrap", "action", "expected_rewards"),
    [
        (lambda env: wrappers.RescaleAction(env, np.float32(-1), np.float32(1)), [1], [-3, 0]),
        (lambda env: wrappers.DiscretizeAction(env, 2), 1, [-3, 0]),
        (lambda env: wrappers.TransformObservation(env, lambda x: x + 9, None), [4], [-3, 0]),
        (lambda env: wrappers.FrameStackObservation(env, 3), [4], [-3, 0]),
        (RepeatAction, [4], [-3 + 0, 1 + 0]),
    ],
)
def test_the_shield_filters_what_reaches_the_task(dial, wrap, action, expected_rewards):
    env = Shielded(wrap(dial), limit_turn)
    env.reset(seed=0)
    action = np.asarray(action, env.action_space.dtype)[()]
    steps = [env.step(action) for _ in expected_rewards]
    assert [step[1] for step in steps] == pytest.approx(expected_rewards)
    assert all(step[4]["intervened"] for step in steps)


def test_each_intervention_is_penalised_and_the_inner_environment_stays_unshielded(dial):
    env = Shielded(RepeatAction(dial), limit_turn, penalty=10)
    env.reset(seed=0)
    assert env.step(np.float32([4]))[1] == pytest.approx(-3 + 0 - 2 * 10)
    with pytest.raises(safehelm.InputError, match="not finite"):
        env.step(np.float32([np.nan]))
    dial.reset()
    assert dial.step(np.float32([3]))[1] == 1


def test_a_vector_shield_filters_rescaled_actions():
    rescaled = wrappers.vector.RescaleAction(
        TaskVectorEnv("dial", 2), np.float32(-1), np.float32(1)
    )
    envs = VectorShielded(rescaled, limit_turn)
    envs.reset(seed=0)
    _, rewards, *_, info = envs.step(np.float32([[1], [-1]]))
    assert info["executed_action"].tolist() == [[1], [0]]
    assert (rewards.tolist(), info["intervened"].tolist()) == ([-3, -8], [True, False])


def test_masks_are_refused_around_an_action_wrapper_but_the_shield_holds(cliff):
    env = Shielded(wrappers.TransformAction(cliff, lambda a: 2 - a, None), forbid_approach)
    env.reset(seed=0)
    assert min(env.step(0)[0][0] for _ in range(30)) > 0.5
    with pytest.raises(safehelm.InputError, match="TransformAction"):
        env.action_masks()


def test_an_invalid_action_of_a_rule_does_not_reach_the_task(cliff):
    env = Shielded(cliff, lambda x, action: jnp.where((x[0] > 1.9) & (action != 1), 9, action))
    env.reset(seed=0)
    assert env.step(2)[4]["executed_action"] == 1


def run_steps(env, action, step_count):
    return [np.array(env.step(action)[0]).tolist() for _ in range(step_count)]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_independently(cliff, clone):
    env = Shielded(cliff, forbid_approach)
    env.reset(seed=3)
    env.step(2)
    duplicate = clone(env)
    expected = [*run_steps(env, 2, 8), env.reset()[0].tolist()]
    assert [*run_steps(duplicate, 2, 8), duplicate.reset()[0].tolist()] == expected
    assert min(expected) > [0.5] and len({row[0] for row in expected}) > 5


def test_a_copy_of_a_vector_environment_with_variable_steps_continues_independently():
    envs = TaskVectorEnv("errands", 3)
    envs.reset(seed=1)
    duplicates = [copy.deepcopy(envs), pickle.loads(pickle.dumps(envs))]
    expected = run_steps(envs, [0, 1, 2], 4)
    assert expected[0] != expected[3]
    assert [run_steps(duplicate, [0, 1, 2], 4) for duplicate in duplicates] == [expected] * 2


def test_the_default_split_has_no_test_episode():
    def get_initial_draws(environment, episode_count):
        seeds = [0, *[None] * (episode_count - 1)]
        return np.ravel([environment.reset(seed=seed)[0][..., 1] for seed in seeds]).tolist()

    test_draws = get_initial_draws(TaskEnv("counter", split="test"), 32)
    train_draws = get_initial_draws(TaskEnv("counter"), 32)
    assert len({*test_draws, *train_draws}) == 64
    assert get_initial_draws(TaskVectorEnv("counter", 4), 8) == train_draws
    assert get_initial_draws(TaskVectorEnv("counter", 4, split="test"), 8) == test_draws
    with pytest.raises(safehelm.InputError, match="unknown split 'tests'"):
        TaskEnv("counter", split="tests")


def test_a_non_finite_step_is_an_error_that_names_the_quantity():
    task = toys.Counter(toys.CounterSettings())
    task.params = np.float32([1, np.nan, 1])
    lockstep = Lockstep(task, 1)
    lockstep.step(0, np.ones(1, bool))
    with pytest.raises(safehelm.SafehelmError, match="non-finite, in reward"):
        lockstep.step(1)
