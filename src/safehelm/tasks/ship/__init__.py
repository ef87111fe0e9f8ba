"""A tanker in a channel: on the MMG manoeuvring model, and as a well-known tutorial has it."""

from safehelm.core.registry import DERIVED, PREDICTIVE, SAFETY_LAYER, TaskEntry
from safehelm.tasks.presets import lengthened, tuned

_TANKER = {"gamma": 0.97, "reward_scale": 0.2, "final_share": 0.1}
_STOCHASTIC = {"gae_lambda": 0.9, "spread": 0.4, "entropy": 0.02, "averaging": 0.9}
_REPLAYING = _TANKER | {
    "steps": 2_000_000,
    "n_step": 3,
    "tau": 0.03,
    "learning_rate": 5e-3,
    "activation": "tanh",
}
_PRESETS = tuned(
    ppo=_TANKER | _STOCHASTIC | {"steps": 5_000_000, "minibatch": 1024, "learning_rate": 2e-3},
    a2c=_TANKER | _STOCHASTIC | {"steps": 10_000_000, "learning_rate": 1e-3},
    reinforce=_TANKER | {"steps": 6_000_000, "rollout": 76, "gamma": 0.95},
    dqn=_REPLAYING,
    ddpg=_REPLAYING | {"spread": 0.4, "saturation_cost": 1e-4},
    sac=_REPLAYING | {"temperature": 0.05},
)
_POINT = {"steps": 6_000_000, "reward_scale": 0.05}
_POINT_REPLAYING = {
    "steps": 2_000_000,
    "reward_scale": 0.1,
    "tau": 0.03,
    "replay": 200_000,
    "averaging": 0.9,
}
_STEADY = {"gamma": 0.98, "replay": 500_000}  # or a single critic diverges on some seeds
_TUTORIAL_PRESETS = tuned(
    ppo=_POINT,
    a2c=_POINT,
    reinforce=_POINT | {"gamma": 0.95, "spread": 0.3, "envs": 32, "learning_rate": 5e-3},
    dqn=_POINT_REPLAYING,
    ddpg=_POINT_REPLAYING | {"final_spread": 0.2, "explore_steps": 1_000_000} | _STEADY,
    sac=_POINT_REPLAYING | {"steps": 1_000_000},
)

ENTRY = TaskEntry(
    summary="Steering a tanker through a channel, by rudder and propeller",
    settings=f"{__name__}.settings:ShipSettings",
    factory=f"{__name__}.task:Ship",
    gymnasium_name="Ship",
    shields={"predictive": PREDICTIVE, "safety-layer": SAFETY_LAYER, **DERIVED},
    drawing=f"{__name__}.drawing:draw",
    baselines={"pd": f"{__name__}.baselines:pd"},
    presets=_PRESETS,
    robust={
        "all": {
            "disturbance.channels": ["dynamics", "dynamics", "dynamics", "observation"],
            "disturbance.kinds": ["step", "step", "step", "white"],
            "learner": {"failure_cost": 1000.0, "gamma": 0.99, "reward_scale": 0.01},
        },
        "ppo": lengthened(10_000_000, gae_lambda=0.95),
    },
)
TUTORIAL_ENTRY = TaskEntry(
    summary="A tutorial's unphysical ship, kept for comparison",
    settings=f"{__name__}.settings:TutorialSettings",
    factory=f"{__name__}.tutorial:TutorialShip",
    gymnasium_name="ShipTutorial",
    drawing=f"{__name__}.drawing:draw_tutorial",
    baselines={"pd": f"{__name__}.baselines:tutorial_pd"},
    presets=_TUTORIAL_PRESETS,
)
