"""What a user might write: environments, policies, shields and a task."""

import gymnasium
import jax.numpy as jnp
import numpy as np

from safehelm.authoring import Discrete, FixedStepTask, Outcome


class Counting(gymnasium.Env):
    """It observes its count and a draw, for 2 or 6 steps. Action 1, or a force of 1, pays most."""

    observation_space = gymnasium.spaces.Box(0, 9, (2,))

    def __init__(self, continuous=False, fault=None):
        box = gymnasium.spaces.Box(-2, 2, (1,))
        self.action_space, self.fault = box if continuous else gymnasium.spaces.Discrete(3), fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = np.random.default_rng() if self.fault == "unseeded" else self.np_random
        self.state = np.array([0, random.random()], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 1
        if self.state[0] == 2 and self.fault == "raises":
            raise KeyError("valve")
        reward = np.nan if self.fault == "nan" else 1 - abs(float(np.sum(action)) - 1)
        short = bool(self.state[1] < 0.5 and self.state[0] == 2)
        return self.state.copy(), reward, short, bool(self.state[0] == 6), {"failed": short}


def traceable(observation):
    return 1 * (observation[0] < 3)


def branching(observation):
    return 1 if observation[0] < 3 else 0


class Remembering:
    """As `branching`, but by its own count."""

    def __init__(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return int(self.calls <= 3)


class Predicting:
    def predict(self, observations, deterministic=False):
        return (observations[:, 0] < 3) * deterministic * 1, None


def not_two(observation, action):
    return 1 if action == 2 else action


def only_zero_late(observation):
    return [True, observation[0] < 3, False]


class Walk(FixedStepTask):
    observation_names, actions = ("place",), Discrete(("left", "right"))

    def __init__(self, fault=None):
        self.fault = fault

    def start(self, params, key):
        return jnp.int32(0) if self.fault == "type" else jnp.float32(0)

    def view(self, params, state):
        return jnp.full(1 + (self.fault == "shape"), state, jnp.float32)

    def step(self, params, state, action, key):
        if self.fault == "if" and action:
            return None
        reward = jnp.log(state - 3.0) if self.fault == "nan" else 1.0
        over = (state >= 5) & (self.fault != "endless")
        return state + 1.0, Outcome.of_fixed_step(reward, False, over, False, {}, {})
