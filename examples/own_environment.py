"""Train on your own Gymnasium environment, behind a rule of your own.

On the command line: safehelm train py:own_environment:Tank --shield py:own_environment:never_full
"""

import gymnasium
import numpy as np

import safehelm


class Tank(gymnasium.Env):
    """Keep a leaking tank nearly full. An overflow is a failure."""

    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Box(0, 0.2, (1,))  # the inflow

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(0.2, 0.8), 0
        return np.array([self.level], np.float32), {}

    def step(self, action):
        self.level += action[0] - self.level * self.np_random.uniform(0, 0.1)
        self.steps += 1
        observation, overflowed = np.array([self.level], np.float32), bool(self.level > 1)
        reward = 1 - abs(self.level - 0.9)
        return observation, reward, overflowed, self.steps >= 50, {"failed": overflowed}


def never_full(observation, action):
    return action.clip(0, 0.999 - observation[0])


if __name__ == "__main__":
    run = safehelm.train(Tank, steps=40_000, shield=never_full)
    random = safehelm.load(f"{safehelm.load(run).task_name}:random")
    for result in safehelm.evaluate([run, random], 100):
        means = {name: result.metrics[name].mean for name in ("return", "failure_rate")}
        print(result.target, means)
