"""Which episodes are flown, where their randomness comes from, and what is summed over each."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from safehelm.core import folds
from safehelm.core.acting import Decision
from safehelm.core.noise import folded, subkey
from safehelm.core.task import Outcome

ENDLESS = np.iinfo(np.int32).max


class Stream(IntEnum):
    """Uses of one seed that never share a random number, so that tests meet unseen episodes."""

    TESTING = 0
    TRAINING = 1
    MONITORING = 2
    LEARNING = 3
    DERIVING = 4
    FALSIFYING = 5

    def key(self, seed: int) -> Array:
        return jax.random.fold_in(jax.random.PRNGKey(seed), self.value)


class Schedule(NamedTuple):
    """Lane i flies episodes i, i + stride, … An episode depends on its index, not on its lane."""

    key: Array
    episodes: ArrayLike
    stride: ArrayLike  # the number of lanes on all devices together
    stagger_steps: ArrayLike = 0  # cut each lane's first episode after up to this many steps

    def episode_key(self, episode: ArrayLike) -> Array:
        return folded(self.key, episode)

    def step_limit(self, episode: Array) -> Array:
        first = (episode < self.stride) & (jnp.asarray(self.stagger_steps) > 0)
        return jnp.where(first, 1 + episode * self.stagger_steps // self.stride, ENDLESS)


def reset_key(episode_key: Array) -> Array:
    return subkey(episode_key, 0)


def pilot_key(episode_key: Array, step: ArrayLike) -> Array:
    return subkey(episode_key, 2 * step + 1)


def task_key(episode_key: Array, step: ArrayLike) -> Array:
    return subkey(episode_key, 2 * step + 2)


def tally(outcome: Outcome, decision: Decision) -> dict[str, Array]:
    """What a step adds to its episode's totals."""
    violated = jnp.zeros_like(outcome.failed)
    undefined = jnp.zeros_like(violated)
    for margin in outcome.margins.values():
        violated |= margin <= 0
        undefined |= jnp.isnan(margin)
    changed = decision.executed != decision.proposed
    amounts = {
        "return": outcome.reward,
        "duration": outcome.duration,
        "steps": jnp.ones_like(outcome.reward),
        "failures": outcome.failed,
        "violations": jnp.where(undefined, jnp.nan, violated),  # NaN totals raise an error
        "interventions": folds.some(changed.reshape(*violated.shape, -1)),
        "restricted": decision.restricted,
        "cornered": decision.cornered,
        "shield_penalty": decision.penalty,
        **(decision.faults or {}),
        **outcome.counts,
    }
    return {name: amount.astype(jnp.float32) for name, amount in amounts.items()}
