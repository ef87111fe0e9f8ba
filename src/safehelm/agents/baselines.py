"""Actors that learn nothing."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from safehelm.core.acting import Preference
from safehelm.core.choices import Categorical, Flat
from safehelm.core.spaces import Actions, Discrete, is_index

_RULED_OUT = -1e6  # finite, so that a mask that forbids the rule's choice still leaves one


class Uniform(eqx.Module):
    actions: Actions = eqx.field(static=True)

    def __call__(self, observations: Array) -> Preference:
        zeros = jnp.zeros((len(observations), len(self.actions.names)))
        choices = Categorical(zeros) if isinstance(self.actions, Discrete) else Flat(zeros, 1.0)
        return Preference(choices, zeros[:, 0])


class Rule(eqx.Module):
    """Follows a function from a batch of observations to actions in the task's units."""

    actions: Actions = eqx.field(static=True)
    decide: Callable[[Array], Array] = eqx.field(static=True)

    def __call__(self, observations: Array) -> Preference:
        action, value = self.decide(observations), jnp.zeros(len(observations))
        if not isinstance(self.actions, Discrete):
            return Preference(Flat(self.actions.to_unit(action), 0.0), value)
        chosen = action[:, None] == jnp.arange(len(self.actions.names))
        others = jnp.where(is_index(action, len(self.actions.names)), _RULED_OUT, jnp.nan)
        return Preference(Categorical(jnp.where(chosen, 0.0, others[:, None])), value)
