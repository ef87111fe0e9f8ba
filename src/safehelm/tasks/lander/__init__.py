"""Gymnasium's lunar lander, without Box2D."""

from dataclasses import replace

from safehelm.core.registry import PREDICTIVE, TaskEntry
from safehelm.tasks.presets import lengthened, tuned

_ON_POLICY = {"entropy": 0.01, "reward_scale": 0.03}
# With a longer horizon, some seeds learn to hover instead.
_PPO = _ON_POLICY | {"gamma": 0.994, "rollout": 32, "minibatch": 1024, "entropy": 0.02}
_A2C = _ON_POLICY | {"steps": 12_000_000, "gamma": 0.995, "gae_lambda": 0.98, "rollout": 32}
_A2C |= {"learning_rate": 4e-3, "entropy": 0.02, "final_share": 0.1}
_PRESETS = tuned(
    ppo=_PPO | {"steps": 4_000_000},
    a2c=_A2C,
    reinforce=_ON_POLICY | {"steps": 8_000_000, "reward_scale": 0.05},
    dqn={
        "steps": 2_500_000,
        "gamma": 0.995,
        "reward_scale": 0.05,
        "learning_rate": 1.5e-3,
        "final_epsilon": 0.02,
        "averaging": 0.99,
    },
)
_CONTINUOUS_PRESETS = tuned(
    ppo=_PPO | {"steps": 6_000_000, "gamma": 0.993, "entropy": 0.008},
    a2c=_A2C,
    reinforce=_ON_POLICY | {"steps": 8_000_000, "reward_scale": 0.05},
    ddpg={"steps": 1_200_000, "reward_scale": 0.1, "n_step": 3, "final_spread": 0.2},
    sac={"steps": 1_500_000, "gamma": 0.994, "reward_scale": 0.1, "target_entropy": 0.0},
)

ENTRY = TaskEntry(
    summary="Landing on the Moon, with engines on or off",
    settings=f"{__name__}.settings:LanderSettings",
    factory=f"{__name__}.task:Lander",
    gymnasium_name="Lander",
    shields={"predictive": PREDICTIVE},
    drawing=f"{__name__}.drawing:draw",
    baselines={"heuristic": f"{__name__}.baselines:heuristic"},
    reference="safehelm.interop.box2d:Box2dSimulator",
    presets=_PRESETS,
    robust={
        "all": {
            "estimator.kind": "kalman",
            "disturbance.channels": ["dynamics", "dynamics", "dynamics", "observation"],
            "disturbance.kinds": ["white", "step", "sine", "triangle"],
            "learner.failure_cost": 100.0,
        },
        "ppo": lengthened(12_000_000),
    },
)
CONTINUOUS_ENTRY = replace(
    ENTRY,
    summary="Landing on the Moon, with throttled engines",
    factory=f"{__name__}.task:ContinuousLander",
    gymnasium_name="LanderContinuous",
    presets=_CONTINUOUS_PRESETS,
)
