"""Fly an exported policy with onnxruntime alone: nothing here imports safehelm or JAX.

safehelm export lander:heuristic --shield predictive --out lander.onnx
python exported_policy.py lander.onnx
"""

import sys

import gymnasium
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
print(session.get_modelmeta().custom_metadata_map["inside"])

environment = gymnasium.make("LunarLander-v3")
observation, _ = environment.reset(seed=0)
total, over = 0.0, False
while not over:
    (action,) = session.run(["action"], {"observation": observation[None]})[0]
    observation, reward, terminated, truncated, _ = environment.step(action)
    total, over = total + reward, terminated or truncated
print(f"return {total:.0f}")
