"""Users' policies get observations in the environment's own space, and its action masks."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys  # noqa: F401
from gymnasium import spaces

import safehelm
from safehelm.interop.gym_observations import unflatten_observation

SPACES = {
    "box": spaces.Box(-1, 1, (2, 3), np.float64),
    "image": spaces.Box(0, 255, (2, 2, 3), np.uint8),
    "discrete": spaces.Discrete(4, start=-1),
    "binary": spaces.MultiBinary((2, 2)),
    "multi": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, ())]),
}


class Matching(gymnasium.Env):
    """Each of 5 steps pays 1 for the action that equals the goal, which `encode` observes."""

    action_space = spaces.Discrete(3)

    def __init__(self, kind="dict"):
        self.observation_space, self.encode = {
            "dict": (
                spaces.Dict(goal=spaces.Discrete(3), noise=spaces.Box(0, 1, (2,))),
                lambda goal: {"goal": goal, "noise": self.np_random.random(2, np.float32)},
            ),
            "discrete": (spaces.Discrete(3), lambda goal: goal),
            "tuple": (spaces.Tuple([spaces.Discrete(3)] * 2), lambda goal: (goal, 0)),
            "matrix": (spaces.Box(0, 9, (2, 2)), lambda goal: np.float32([[9, 9], [goal, 0]])),
        }[kind]

    def observe(self):
        self.goal = int(self.np_random.integers(3))
        return self.encode(self.goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.step_count = float(action == self.goal), self.step_count + 1
        return self.observe(), reward, self.step_count == 5, False, {}


class MaskedMatching(Matching):
    """Only the mask reveals the goal."""

    def __init__(self):
        super().__init__("discrete")
        self.encode = lambda _: 0

    def action_masks(self):
        return np.arange(3) == self.goal


class HighestAllowed:
    def predict(self, observations, action_masks=None):
        return (action_masks * np.arange(1, 4)).argmax(axis=1), None


class DictModel:
    def predict(self, observations):
        return observations["goal"], None


class DictController:
    def reset(self):
        self.goals = []

    def __call__(self, observation):
        self.goals.append(observation["goal"])
        return self.goals[-1]


def get_returns(policy, task):
    return safehelm.evaluate(policy, 8, task=task, progress=False).per_episode["return"].tolist()


@pytest.mark.filterwarnings("ignore:.*length of a multi-dimensional MultiDiscrete")
@pytest.mark.parametrize("name", [*SPACES, "dict"])
def test_unflatten_inverts_gymnasium_flatten_despite_noise(name):
    space = SPACES.get(name) or spaces.Dict(SPACES)
    space.seed(0)
    samples = [space.sample() for _ in range(5)]
    flat = np.float32([spaces.flatten(space, sample) for sample in samples])
    flat += np.random.default_rng(0).uniform(-1e-4, 1e-4, flat.shape)
    expected = jax.tree.map(lambda *leaves: np.stack(leaves), *samples)
    for batch in (flat, jnp.asarray(flat)):
        actual = unflatten_observation(space, batch)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), actual, expected)
    actual = unflatten_observation(space, flat)
    assert jax.tree.map(np.result_type, actual) == jax.tree.map(np.result_type, expected)


@pytest.mark.parametrize(
    ("kind", "policy"),
    [
        ("dict", DictModel()),
        ("dict", DictController),
        ("tuple", lambda observation: observation[0]),
        ("discrete", lambda observation: {0: 0, 1: 1, 2: 2}[observation]),
        ("matrix", lambda observation: observation[1, 0].round().clip(0, 2)),
    ],
)
def test_a_policy_gets_observations_in_their_own_space(kind, policy):
    environment, goals = Matching(kind), [2, 0, 1]
    flat = [spaces.flatten(environment.observation_space, environment.encode(x)) for x in goals]
    loaded = safehelm.load(policy, task=Matching, settings={"task.kind": kind})
    assert loaded.step(flat)[0].tolist() == goals


def test_a_maskable_model_gets_the_masks_of_its_own_episode():
    assert get_returns(HighestAllowed(), MaskedMatching) == [5] * 8
    with pytest.raises(safehelm.InputError, match="needs the environment's action_masks"):
        safehelm.load(HighestAllowed(), task=MaskedMatching).act([1, 0, 0])


def test_a_maskable_model_gets_the_mask_of_the_shield():
    def get_mask(observation):
        return [True, True, observation[0] < 1]

    policy = safehelm.load(HighestAllowed(), task="counter", shield=get_mask)
    assert policy.act([[0, 0], [1, 0]]).tolist() == [2, 1]


@pytest.mark.parametrize("kind", ["dict", "discrete", "matrix"])
@pytest.mark.parametrize("normalized", [False, True])
def test_a_stable_baselines3_model_acts_as_in_its_own_environment(kind, normalized):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    envs = DummyVecEnv([lambda: Matching(kind)])
    if normalized:
        keys = ["noise"] if kind == "dict" else None
        envs = VecNormalize(envs, norm_obs=kind != "discrete", norm_obs_keys=keys)
    model = sb3.PPO("MultiInputPolicy" if kind == "dict" else "MlpPolicy", envs, n_steps=64, seed=0)
    model.learn(64)
    space, normalize = envs.observation_space, getattr(envs, "normalize_obs", lambda x: x)
    space.seed(0)
    samples = [space.sample() for _ in range(40)]
    expected = [int(model.predict(normalize(x), deterministic=True)[0]) for x in samples]
    policy = safehelm.load(model, task=Matching, settings={"task.kind": kind})
    assert policy.act([spaces.flatten(space, x) for x in samples]).tolist() == expected
    if normalized:
        model.save("model")
        with pytest.raises(safehelm.InputError, match="trained with VecNormalize"):
            safehelm.load(sb3.PPO.load("model"), task=Matching, settings={"task.kind": kind})


def test_maskable_ppo_gets_the_masks():
    model = pytest.importorskip("sb3_contrib").MaskablePPO("MlpPolicy", MaskedMatching(), seed=0)
    assert get_returns(model, MaskedMatching) == [5] * 8


def test_a_model_for_observations_of_another_size_is_refused():
    model = DictModel()
    model.observation_space = spaces.Box(0, 1, (3, 4))
    with pytest.raises(safehelm.InputError, match="the task's have 2 components"):
        safehelm.load(model, task="counter")


def test_a_loaded_function_is_traced_again_in_each_command():
    constants = {"turn": 1.0}
    policy = safehelm.load(lambda x: constants["turn"] + 0 * x[0], task="dial")
    constants["turn"] = 3.0
    assert get_returns(policy, "dial") == [4] * 8
