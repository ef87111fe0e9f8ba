"""A user's function as a shield.

`rule(observation, action)` returns the action to execute. For discrete actions,
`rule(observation)` may say instead which are allowed.
"""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import folds, host_calls, user_code
from safehelm.core.acting import Correction, Verdict
from safehelm.core.errors import InputError
from safehelm.core.spaces import Continuous, is_index
from safehelm.core.task import AnyTask


class Allowing(eqx.Module):
    allowed: Callable[[Array], Array] = eqx.field(static=True)

    def __call__(self, observations: Array) -> Verdict:
        allowed = self.allowed(observations)
        return Verdict(allowed, folds.argmax(allowed * 1.0))


class Replacing(eqx.Module):
    flown: Callable[[Array], Array] = eqx.field(static=True)  # for every action

    def __call__(self, observations: Array) -> Verdict:
        flown = self.flown(observations)
        first_valid = folds.argmax(is_index(flown, flown.shape[1]) * 1.0)
        return Verdict(flown == jnp.arange(flown.shape[1]), folds.pick(flown, first_valid), flown)


class Correcting(eqx.Module):
    corrected: Callable[[Array, Array], Array] = eqx.field(static=True)

    def __call__(self, observations: Array, actions: Array) -> Correction:
        corrected = self.corrected(observations, actions)
        return Correction(corrected, jnp.zeros(len(actions), bool), fallback=corrected)


def _takes(rule: Any, count: int) -> bool:
    try:
        inspect.signature(rule).bind(*[None] * count)
    except TypeError, ValueError:
        return False
    return True


@user_code.cache_per_command
def build(task: AnyTask, name: str) -> Allowing | Replacing | Correcting:
    rule, actions = user_code.imported(name), task.actions
    count, examples = len(actions.names), [host_calls.probes(len(task.observation_names))]
    if not (_takes(rule, 2) or (_takes(rule, 1) and not isinstance(actions, Continuous))):
        raise InputError(f"{name} should take an observation and an action, and return an action")

    def batched(function: Any, checked: Any, blank: np.ndarray) -> Any:
        if not host_calls.repeats_itself(function, *examples):
            raise InputError(
                f"{name} answers differently when asked again; a shield keeps no state"
            )
        return host_calls.for_batches(name, function, checked, blank, *examples)

    def flags(answer: Any) -> np.ndarray:
        if np.shape(answer) != (count,) or not np.isin(answer, (0, 1)).all():
            raise InputError(
                f"it should give True or False for each of {count} actions, not {answer!r}"
            )
        return np.asarray(answer, bool)

    def for_every_action(observation: Any) -> list[Any]:
        return [rule(observation, action) for action in range(count)]

    def each_checked(answers: Any) -> np.ndarray:
        return np.array([actions.answered(answer) for answer in answers])

    if isinstance(actions, Continuous):
        examples.append(np.array(actions.from_unit(jnp.asarray(host_calls.probes(count)[::-1]))))
        return Correcting(batched(rule, actions.answered, np.zeros(count, np.float32)))
    if _takes(rule, 1):
        return Allowing(batched(rule, flags, np.ones(count, bool)))
    return Replacing(batched(for_every_action, each_checked, np.arange(count, dtype=np.int32)))
