"""What the small tasks' presets have in common, by algorithm."""

from typing import Any

_ALL = {"normalise": True, "final_share": 0.02}
_OFF_POLICY = {
    "envs": 64,
    "rollout": 16,
    "replay": 500_000,
    "warmup": 5000,
    "batch": 256,
    "updates_per_step": 1 / 32,
    "n_step": 5,
    "tau": 0.02,
    "learning_rate": 2e-3,
    "averaging": 0.98,
}
_USUAL: dict[str, dict[str, Any]] = {
    "ppo": {"envs": 256, "rollout": 64, "minibatch": 2048, "epochs": 3, "learning_rate": 3e-3},
    "a2c": {"envs": 256, "rollout": 16, "learning_rate": 3e-3, "averaging": 0.95},
    "reinforce": {"envs": 64, "rollout": 128, "learning_rate": 1e-2, "averaging": 0.8},
    "dqn": _OFF_POLICY | {"double": True, "dueling": True, "explore_steps": 300_000},
    "ddpg": _OFF_POLICY | {"actor_rate_share": 0.3, "spread": 0.5, "explore_steps": 500_000},
    "sac": _OFF_POLICY | {"temperature": 0.1},
}


def lengthened(steps: int, **learner: Any) -> dict[str, Any]:
    """Settings that make a preset's run so many steps long."""
    return {
        "steps": steps,
        "evaluate_every": steps // 5,
        "learner": {"decay_steps": steps} | learner,
    }


def tuned(**by_algorithm: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A task's `presets`, from each algorithm's `steps` and the learner settings that differ."""
    presets = {}
    for algo, own in by_algorithm.items():
        learner: dict[str, Any] = _ALL | _USUAL[algo] | own
        presets[algo] = {"default": lengthened(**learner) | {"log_every": 4096}}
    return presets
