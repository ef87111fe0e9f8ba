"""Orders, each from -1 to 1, as a task's continuous or discrete actions."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from safehelm.core.spaces import Actions, Continuous, Discrete, even_levels


class Helm:
    def __init__(self, levels: Mapping[str, int], discrete: bool) -> None:
        """`levels` says, for each order, how many evenly spaced values a discrete action offers."""
        self.levels, self._discrete = tuple(levels.values()), discrete
        self.actions: Actions = Continuous(tuple(levels), (-1,) * len(levels), (1,) * len(levels))
        if discrete:
            self._orders = even_levels(self.levels)
            names = (zip(levels, row, strict=True) for row in self._orders)
            self.actions = Discrete(
                tuple("_".join(f"{n}{x:+.2f}" for n, x in row) for row in names)
            )

    def orders(self, action: Array) -> Array:
        return jnp.asarray(self._orders)[action] if self._discrete else action

    def nearest(self, *orders: Any) -> Array:
        """The batch of actions nearest to these orders. Those that the helm lacks are left out."""
        orders = tuple(order.clip(-1, 1) for order in orders[: len(self.levels)])
        if not self._discrete:
            return jnp.stack(orders, axis=1)
        index = jnp.zeros(len(orders[0]), jnp.int32)
        for order, count in zip(orders, self.levels, strict=True):
            index = index * count + jnp.round((order + 1) / 2 * (count - 1)).astype(jnp.int32)
        return index
