"""Find where a Stable-Baselines3 policy breaks. It needs stable-baselines3."""

import gymnasium
from stable_baselines3 import PPO

import safehelm

model = PPO("MlpPolicy", gymnasium.make("CartPole-v1"), n_steps=512, seed=0).learn(1500)
found = safehelm.stress(
    model,
    task="gym:CartPole-v1",
    kind="white",
    channel="observation",
    levels=[0, 0.25, 0.5, 1],
    settings={"task.max_episode_steps": 25, "task.failure": "terminated"},
)
print(f"At sensor noise {found.cells[0].breaking_level}, {found.criterion}.")
