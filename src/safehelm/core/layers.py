"""Dense layers. The batch is the last axis, which runs faster on a CPU."""

import itertools
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from safehelm.core import noise
from safehelm.core.fusion import with_stored_gradient

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"tanh": jnp.tanh, "relu": jax.nn.relu}


class Dense(eqx.Module):
    weight: Array
    bias: Array

    def __init__(self, key: Array, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        draws = noise.normal(key, outputs * inputs).reshape(outputs, inputs)
        self.weight = draws * (gain / math.sqrt(inputs))
        self.bias = jnp.zeros(outputs)

    def __call__(self, x: Array) -> Array:
        y = self.weight @ x + self.bias[:, None]
        return with_stored_gradient(y) if len(y) == 1 else y  # a wider product is a kernel anyway


class Layers(eqx.Module):
    """Dense layers, each followed by the activation."""

    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)

    def __init__(self, key: Array, widths: Sequence[int], activation: str) -> None:
        shapes = list(itertools.pairwise(widths))
        keys = noise.subkeys(key, len(shapes))
        gain = math.sqrt(2) if activation == "relu" else 1.0
        self.layers = tuple(Dense(k, *shape, gain) for k, shape in zip(keys, shapes, strict=True))
        self.activation = activation

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = ACTIVATIONS[self.activation](layer(x))
        return x
