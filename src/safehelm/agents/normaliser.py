"""Standardising observations. The statistics are part of a policy, and only training moves them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from safehelm.core.devices import AXIS

_MOST_DEVIATIONS = 10.0
_LEAST_VARIANCE = 1e-12


class Normaliser(NamedTuple):
    mean: Array
    variance: Array

    @staticmethod
    def neutral(size: int) -> Normaliser:
        return Normaliser(jnp.zeros(size), jnp.ones(size))

    def __call__(self, observations: Array) -> Array:
        # An entry that never varied in training says nothing, whatever it does in a test.
        varies = self.variance > _LEAST_VARIANCE * (1 + self.mean**2)
        scale = jnp.where(varies, lax.rsqrt(self.variance), 0)
        return jnp.clip((observations - self.mean) * scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def after(self, observations: Array, valid: Array, batches_before: Array) -> Normaliser:
        """With one more batch, pooled over the devices. All batches count alike."""
        count = lax.psum(valid.sum(), AXIS)

        def average(values: Array) -> Array:
            return lax.psum(valid.astype(jnp.float32) @ values, AXIS) / jnp.maximum(count, 1)

        mean = average(observations)
        mean += average(observations - mean)  # takes out the first sum's rounding
        variance, shift = average((observations - mean) ** 2), mean - self.mean
        new = jnp.where(count > 0, 1 / (batches_before + 1), 0)
        return Normaliser(
            self.mean + new * shift,
            (1 - new) * self.variance + new * variance + new * (1 - new) * shift**2,
        )
