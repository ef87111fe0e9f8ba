"""An agile Earth-observing satellite that chooses what to image, and when to look after itself."""

from pathlib import Path

from safehelm.core.registry import DERIVED, Component, TaskEntry
from safehelm.tasks.presets import tuned

_PPO_LEARNER = {
    "network": "slots",
    "hidden": [128, 128],
    "activation": "relu",
    "caution": 30.0,
    "extra_caution": 100.0,
    "envs": 544,
    "rollout": 48,
    "minibatch": 512,
    "epochs": 2,
    "gamma": 0.99985,
    "gae_lambda": 0.85,
    "reward_scale": 0.15,
    "entropy": 0.01,
    "learning_rate": 1.2e-3,
    "decay_steps": 20_000_000,
    "final_share": 0.05,
    "averaging": 0.9,
}
_PPO = {"steps": 20_000_000, "evaluate_every": 4_000_000, "learner": _PPO_LEARNER}
_GPU_BATCHES = {"envs": 4096, "rollout": 16, "minibatch": 2048, "learning_rate": 2e-3}
_GPU_PPO = _PPO | {"evaluate_every": 10_000_000, "learner": _PPO_LEARNER | _GPU_BATCHES}
_SLOTS = {
    "network": "slots",
    "hidden": [128, 128],
    "activation": "relu",
    "reward_scale": 0.15,
    "learning_rate": 2e-3,
}
_ON_POLICY = _SLOTS | {"steps": 3_000_000, "caution": 30.0, "extra_caution": 100.0, "entropy": 0.01}
_OTHERS = tuned(
    a2c=_ON_POLICY | {"envs": 544, "rollout": 4, "gamma": 0.9995, "gae_lambda": 0.85},
    reinforce=_ON_POLICY
    | {
        "steps": 1_200_000,
        "envs": 32,
        "rollout": 32,
        "gamma": 0.9997,  # with a shorter horizon it never learns to downlink
        "learning_rate": 1e-2,
        "entropy": 0.003,
    },
    dqn=_SLOTS
    | {
        "steps": 1_000_000,
        "envs": 544,
        "rollout": 8,
        "gamma": 0.9995,
        "replay": 100_000,
        "updates_per_step": 1 / 128,
        "n_step": 3,
        "averaging": 0.8,
    },
)
# As in bsk_rl's shielded-training example; the minibatch is RLlib's default.
_PEER_PPO = {
    "steps": 20_000_000,
    "learner": {
        "network": "mlp",
        "hidden": [2048, 2048],
        "envs": 32,
        "rollout": 94,
        "minibatch": 128,
        "epochs": 10,
        "gamma": 0.997,
        "gae_lambda": 0.95,
        "learning_rate": 3e-5,
    },
}
# Basilisk gives tens of steps a second, which is enough only to adjust a policy.
_FINE_TUNING = {
    "steps": 20_000,
    "evaluate_every": 0,
    "learner": {"envs": 8, "rollout": 128, "learning_rate": 5e-5, "final_share": 1.0},
}

ENTRY = TaskEntry(
    summary="Tasking an agile Earth-observing satellite",
    settings=f"{__name__}.settings:SatelliteSettings",
    factory=f"{__name__}.task:Satellite",
    gymnasium_name="Satellite",
    drawing=f"{__name__}.drawing:draw",
    baselines={"greedy": f"{__name__}.baselines:greedy"},
    planners={"planner": f"{__name__}.planning.planner:Planner"},
    shields={
        "rule": Component(
            summary="Force charging before an eclipse, and desaturation of fast wheels",
            settings=f"{__name__}.settings:RuleSettings",
            factory=f"{__name__}.rule:RuleShield",
        ),
        **DERIVED,
    },
    default_shield="q-optimal",
    shipped_shield=Path(__file__).parent / "data" / "q-optimal.safetensors",
    robust={"all": {"disturbance.channels": ["dynamics"], "disturbance.kinds": ["step"]}},
    scheduler=f"{__name__}.scheduling.schedule:write",
    on_reference=_FINE_TUNING,
    reference="safehelm.interop.basilisk:BasiliskSimulator",
    presets={"ppo": {"default": _PPO, "gpu": _GPU_PPO, "peer": _PEER_PPO}, **_OTHERS},
)
