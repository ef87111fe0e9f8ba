"""A pole on a cart, to be held upright at a goal or along a path."""

from safehelm.core.registry import PREDICTIVE, SAFETY_LAYER, TaskEntry
from safehelm.tasks.presets import lengthened, tuned

# Without an entropy bonus the spread collapses, and the policy gets worse again.
_ON_POLICY = {
    "reward_scale": 0.05,
    "spread": 0.3,
    "entropy": 0.02,
    "final_share": 0.1,
    "averaging": 0.9,
}
_OFF_POLICY = {"steps": 800_000, "reward_scale": 0.1, "tau": 0.04, "learning_rate": 3e-3}
_PRESETS = tuned(
    ppo=_ON_POLICY
    | {"steps": 3_000_000, "rollout": 32, "minibatch": 1024, "epochs": 4, "learning_rate": 2e-3},
    a2c=_ON_POLICY | {"steps": 5_000_000},
    reinforce=_ON_POLICY | {"steps": 5_000_000, "gamma": 0.98},
    ddpg=_OFF_POLICY | {"spread": 0.3, "explore_steps": 100_000, "averaging": 0.9},
    sac=_OFF_POLICY | {"temperature": 0.05, "averaging": 0.9},
)
_ROBUST = {
    "all": {
        "estimator.kind": "kalman",
        # The filter removes most of what is done to the sensors, so forces get the practice.
        "disturbance.channels": ["dynamics", "dynamics", "action", "observation"],
        "disturbance.clean_share": 0.15,
        # Far from the goal the reward is flat; these costs show the way back.
        "learner": {"failure_cost": 80.0, "excess_cost": 1.5},
    },
    "ppo": lengthened(
        30_000_000,
        envs=128,
        rollout=128,
        epochs=3,
        gae_lambda=0.975,
        entropy=0.01,
        reward_scale=0.02,
    ),
}

ENTRY = TaskEntry(
    summary="Balancing a pole on a cart",
    settings=f"{__name__}.settings:CartPoleSettings",
    factory=f"{__name__}.task:CartPole",
    gymnasium_name="CartPole",
    shields={"predictive": PREDICTIVE, "safety-layer": SAFETY_LAYER},
    drawing=f"{__name__}.drawing:draw",
    baselines={"lqr": f"{__name__}.baselines:lqr"},
    presets=_PRESETS,
    robust=_ROBUST,
)
