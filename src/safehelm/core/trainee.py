"""A network with its optimiser."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from safehelm.core.devices import AXIS
from safehelm.core.fusion import apart

Figures = dict[str, Array]

_KEEP_MEAN, _KEEP_SQUARE, _EPSILON = 0.9, 0.999, 1e-5


def _flat(network: Any) -> Array:
    return apart(lambda tree: ravel_pytree(tree)[0], network)


class Trainee(eqx.Module):
    """As one vector, the weights cross between devices in one go."""

    weights: Array
    mean: Array  # of the gradient
    square: Array
    count: Array
    network_of: Callable[[Array], Any] = eqx.field(static=True)

    @staticmethod
    def of(network: Any) -> Trainee:
        weights, network_of = ravel_pytree(network)
        zeros = jnp.zeros_like(weights)
        return Trainee(weights, zeros, zeros, jnp.float32(0), network_of)

    @property
    def network(self) -> Any:
        return self.network_of(self.weights)

    def holding(self, network: Any) -> Trainee:
        return eqx.tree_at(lambda trainee: trainee.weights, self, ravel_pytree(network)[0])

    def gradient(self, loss: Callable[[Any], tuple[Array, Figures]]) -> tuple[Array, Figures]:
        slopes, figures = jax.grad(loss, has_aux=True)(self.network)
        return _flat(slopes), figures

    def descended(self, gradient: Array, rate: Array, clip: float) -> Trainee:
        """A step of Adam on the mean of the devices' gradients, clipped by its norm.

        Optax's gives the same, but XLA then works out its scalars anew for each weight.
        """
        summed, count = lax.psum(gradient, AXIS), self.count + 1

        def scalars(squared_norm: Array, count: Array, rate: Array) -> Array:
            scale = clip / jnp.maximum(jnp.sqrt(squared_norm), clip * lax.axis_size(AXIS))
            root = jnp.sqrt(1 - _KEEP_SQUARE**count)
            return jnp.stack([scale, rate * root / (1 - _KEEP_MEAN**count), _EPSILON * root])

        scale, rate, epsilon = apart(scalars, (summed * summed).sum(), count, rate)
        mean = _KEEP_MEAN * self.mean + (1 - _KEEP_MEAN) * scale * summed
        square = _KEEP_SQUARE * self.square + (1 - _KEEP_SQUARE) * (scale * summed) ** 2
        weights = self.weights - rate * mean / (jnp.sqrt(square) + epsilon)
        return Trainee(weights, mean, square, count, self.network_of)
