"""One telescope, shared among satellites whose alert levels rise while nobody looks."""

from safehelm.core.registry import TaskEntry
from safehelm.tasks.presets import tuned

_GAME = {
    "network": "slots",
    "slot_hidden": 16,
    "hidden": [32, 32],
    "activation": "relu",
    "gamma": 1.0,
    "reward_scale": 0.02,
}
_ON_POLICY = _GAME | {"steps": 4_000_000, "entropy": 0.01, "gae_lambda": 0.7}
_PRESETS = tuned(
    ppo=_ON_POLICY | {"rollout": 32},
    a2c=_ON_POLICY | {"steps": 10_000_000, "rollout": 8, "entropy": 0.03, "learning_rate": 1e-2},
    reinforce=_GAME | {"steps": 8_000_000, "envs": 512, "rollout": 51, "gamma": 0.95},
    dqn=_GAME
    | {
        "steps": 3_000_000,
        "envs": 256,
        "replay": 3_000_000,
        "batch": 1024,
        "updates_per_step": 1 / 512,
        "n_step": 1,
        "tau": 0.05,
        "learning_rate": 3e-3,
        "final_epsilon": 0.2,
    },
)

ENTRY = TaskEntry(
    summary="Pointing one telescope at the right satellite",
    settings=f"{__name__}.settings:SensorSettings",
    factory=f"{__name__}.task:Sensor",
    gymnasium_name="Sensor",
    drawing=f"{__name__}.drawing:draw",
    baselines={
        "highest-alert": f"{__name__}.baselines:highest_alert",
        "round-robin": f"{__name__}.baselines:round_robin",
        "optimal": f"{__name__}.baselines:optimal",
    },
    exact=f"{__name__}.scoring:score",
    presets=_PRESETS,
)
