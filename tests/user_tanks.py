"""One plant as a user's JAX task and as a Gymnasium environment, with known failure rates.

The level starts uniformly in [0, MAX_START], and each of 10 steps may add `inflow`. Under `fill`,
an episode overflows with probability (MAX_START + 10 inflow - 1) / MAX_START.
"""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from safehelm.authoring import Axis, Discrete, FixedStepTask, Grid, Hazard, Outcome, Safety

MAX_START, STEP_COUNT = 0.8004, 10


class Params(NamedTuple):
    inflow: jax.Array


class TankTask(FixedStepTask):
    observation_names, actions = ("level",), Discrete(("wait", "fill"))
    typical_steps = STEP_COUNT

    def __init__(self, inflow=0.02, max_start=MAX_START):
        self.params, self.max_start = Params(jnp.float32(inflow)), max_start

    def start(self, params, key):
        level_key, _ = jax.random.split(key)
        return jax.random.uniform(level_key, maxval=self.max_start), jnp.int32(0)

    def view(self, params, state):
        return state[0][None]

    def step(self, params, state, action, key):
        level, step_count = state[0] + params.inflow * action, state[1] + 1
        outcome = Outcome.of_fixed_step(
            jnp.float32(action), False, step_count >= STEP_COUNT, level > 1, {"rim": 1 - level}, {}
        )
        return (level, step_count), outcome

    def safety(self):
        grid = Grid(self.actions.names, (Axis("level", 0, 1, 10),), lambda rows: [rows[:, 0]])
        trial = TankTask(self.params.inflow, max_start=1.0)
        return Safety((Hazard("rim", 0.01, grid),), trial=trial, samples=4000, risk=0.01, horizon=1)


class TankEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, inflow=0.02):
        if inflow < 0:
            raise ValueError("inflow is negative")
        self.inflow = inflow

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.step_count = self.np_random.uniform(0, MAX_START), 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level, self.step_count = self.level + self.inflow * action, self.step_count + 1
        failed, truncated = bool(self.level > 1), self.step_count >= STEP_COUNT
        return np.float32([self.level]), float(action), failed, truncated, {"failed": failed}


def fill(observation):
    return jnp.int32(1)


def stop_near_rim(observation, action):
    return jnp.where(observation[0] > 0.9, 0, action)
