"""Those who choose actions, and their records: actors, shields and the pilots made of both."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import folds
from safehelm.core.choices import Categorical, Flat, Gaussian
from safehelm.core.errors import InputError

INVALID_POLICY_ACTION, INVALID_SHIELD_ACTION = "invalid_policy_action", "invalid_shield_action"


class Preference(NamedTuple):
    choices: Categorical | Gaussian | Flat
    value: Array  # (batch,); zero without a critic


class Actor(Protocol):
    """Rates the actions for a batch of observations. It is a pytree, with its weights as leaves."""

    def __call__(self, observations: Array) -> Preference: ...


@runtime_checkable
class MaskableActor(Protocol):
    """An actor that reads the shield's mask to rate the allowed actions."""

    def bind_mask(self, allowed: Array) -> Actor: ...


class Verdict(NamedTuple):
    allowed: Array  # (batch, actions); may be all false
    fallback: Array  # (batch,); the safest action
    stand_ins: Array | None = None  # (batch, actions); what replaces each, if not the fallback
    # (batch,); replaces `fallback` in rows whose observation is not finite
    non_finite_fallback: Array | None = None

    def replacement(self, action: Array) -> Array:
        return self.fallback if self.stand_ins is None else folds.pick(self.stand_ins, action)

    def cornered(self) -> Array:
        return ~folds.some(self.allowed)

    def mask(self) -> Array:
        """The allowed actions or, with none, the fallback alone."""
        is_fallback = self.fallback[:, None] == jnp.arange(self.allowed.shape[-1])
        return jnp.where(self.cornered()[:, None], is_fallback, self.allowed)


class Shield(Protocol):
    """Judges a batch of observations. It is a pytree, and sees nothing that is hidden on board."""

    def __call__(self, observations: Array) -> Verdict: ...


class Correction(NamedTuple):
    action: Array  # in the task's units; a safe one is returned as it is
    cornered: Array  # no safe one was found
    fallback: Array | None = None  # for rows whose observation or proposed action is not finite


class Corrector(Protocol):
    """A `Shield` for continuous actions."""

    def __call__(self, observations: Array, actions: Array) -> Correction: ...


class Decision(NamedTuple):
    proposed: Array  # what the actor would do with no shield
    executed: Array  # like `proposed`, in the task's units
    learned: Array  # what the learner is credited with; if continuous, in its units and unclipped
    log_probability: Array  # of `learned`, under `mask`, when it was chosen
    value: Array
    mask: Array  # the actions that the actor could choose from; never all false
    creditable: Any  # those of them that `learned` can be
    penalty: Array
    restricted: Array  # the shield forbade some action
    cornered: Array  # the shield found no safe action
    memory: Any = None  # handed back at the episode's next decision
    push: Any = None  # an adversary's, from -1 to 1
    faults: dict[str, Array] | None = None  # flags by row, for `check_faults`; None in training


def check_faults(counts: Mapping[str, Any] | None) -> None:
    """Raise if `Decision.faults`, or episode totals that include it, flag an invalid action."""
    for key, source in ((INVALID_POLICY_ACTION, "policy"), (INVALID_SHIELD_ACTION, "shield")):
        if counts and np.any(counts.get(key, 0)):
            raise InputError(
                f"the {source} returned an invalid action: NaN, infinite, or not the index of one "
                "of the task's discrete actions"
            )


class Opposed(NamedTuple):
    """What a task is handed as its action when an adversary acts too."""

    action: Array
    push: Array


class Pilot(Protocol):
    """An actor behind its shield: all that is needed to act."""

    def __call__(self, observations: Array, keys: Any, memory: Any = None) -> Decision:
        """At an episode's start, `memory` is None or all zero. With no `keys`, nothing is drawn."""


class Dispatcher(Protocol):
    """A policy, as a task's scheduler sees it."""

    @property
    def searches(self) -> bool:
        """It is a planner, which follows the scheduler's own advice."""

    def built_shield(self) -> Any: ...

    def decider(self) -> Callable[[Any, Any, int | None], tuple[int, int, Any]]:
        """From an observation, a memory and any advice, to the actions executed and proposed."""
