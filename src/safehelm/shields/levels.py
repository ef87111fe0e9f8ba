"""Continuous actions, split into ranges that a shield can judge one by one."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.spaces import Continuous, even_levels


@dataclass(frozen=True)
class Levels:
    """Each entry has evenly spaced levels from bound to bound."""

    actions: Continuous
    counts: tuple[int, ...]

    def distances(self, actions: Array) -> Array:
        """Squared, to each level: (batch, levels)."""
        entries = zip(self.actions.to_unit(actions).T, even_levels(self.counts).T, strict=True)
        return jnp.asarray(sum((entry[:, None] - levels) ** 2 for entry, levels in entries))

    def action(self, level: Array, blur: Array | float = 0.0) -> Array:
        """With `blur` from -1 to 1, any of the actions that are nearest to the level."""
        half_gaps = 1 / (np.array(self.counts, np.float32) - 1)
        units = jnp.asarray(even_levels(self.counts))[level]
        return self.actions.from_unit(units + blur * half_gaps)
