"""Presets for a task that nobody has tuned for."""

import functools
import itertools
from typing import Any

import numpy as np

from safehelm.core import user_code
from safehelm.core.host_task import HostTask
from safehelm.core.task import AnyTask
from safehelm.evaluation.wandering import simulator_of, wander
from safehelm.tasks.presets import tuned

_GAMMA, _PROBE_STEPS = 0.993, 2000


def _return_size(task: AnyTask) -> float:
    """How widely discounted returns range under random actions."""
    sums = [0.0]
    for each in itertools.islice(wander(task, simulator_of(task)), _PROBE_STEPS):
        sums.append(float(each.outcome.reward) + _GAMMA * sums[-1] * (each.step > 0))
    return float(np.std(sums))


@functools.lru_cache(maxsize=4)
def suggested(task: AnyTask) -> dict[str, dict[str, Any]]:
    with user_code.running(getattr(task, "name", "the task")):
        size = _return_size(task)
    usual: dict[str, Any] = {
        "gamma": _GAMMA,
        "reward_scale": float(f"{1 / size:.1g}") if size > 0 else 1.0,
    }
    on_policy = usual | {"entropy": 0.01, "final_share": 0.05, "averaging": 0.8}
    if not isinstance(task, HostTask):
        on_policy, off_policy = on_policy | {"steps": 3_000_000}, usual | {"steps": 1_000_000}
        ppo = on_policy | {"rollout": 32, "minibatch": 1024}
        return tuned(
            ppo=ppo,
            a2c=on_policy,
            reinforce=on_policy,
            **dict.fromkeys(("dqn", "ddpg", "sac"), off_policy),
        )
    # Hosted steps are dear, so each is learned from more.
    on_policy |= {"steps": 1_000_000, "envs": 32}
    off_policy = usual | {
        "steps": 300_000,
        "envs": 16,
        "updates_per_step": 1 / 8,
        "n_step": 3,
        "learning_rate": 1e-3,
    }
    exploring = off_policy | {"explore_steps": 60_000}
    return tuned(
        ppo=on_policy | {"rollout": 128, "minibatch": 512, "epochs": 6, "learning_rate": 2e-3},
        a2c=on_policy | {"learning_rate": 2e-3},
        reinforce=on_policy | {"envs": 16},
        dqn=exploring,
        ddpg=exploring,
        sac=off_policy,
    )
