"""The two kinds of action, and checking what a user hands in as one."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from safehelm.core.errors import InputError


def _numbers(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        numbers = np.asarray(actions)
    except ValueError:  # rows of unequal length
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "iuf":
        raise InputError(f"an action is made of numbers, not {actions!r}")
    if numbers.shape != shape:
        raise InputError(f"expected an action shaped {shape}, not {numbers.shape}")
    return numbers


def is_index(values: Array, count: int) -> Array:
    """Which of the integer `values` are from 0 to `count` - 1."""
    return (values >= 0) & (values < count)


@dataclass(frozen=True)
class Discrete:
    """An action is the index of one of `names`."""

    kind: ClassVar = "discrete"
    names: tuple[str, ...]

    def blank(self) -> Array:
        return jnp.int32(0)

    def answered(self, action: Any) -> np.ndarray:
        """`checked`, for what a user's function returns: it may be a truth value, or in a list."""
        numbers = np.squeeze(action)
        return self.checked(numbers.astype(int) if numbers.dtype == bool else numbers)

    def checked(self, actions: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        count = len(self.names)
        if not batch and type(actions) in (int, np.int64) and 0 <= actions < count:
            return np.asarray(actions, np.int32)  # the usual case needs no array checks
        numbers = _numbers(actions, batch)
        for number in set(numbers.ravel().tolist()):
            if number not in range(count):
                raise InputError(f"an action is a whole number from 0 to {count - 1}, not {number}")
        return numbers.astype(np.int32)


@dataclass(frozen=True)
class Continuous:
    """An action is a number for each of `names`, in the task's units.

    Actors work from -1 to 1 instead. `from_unit` and `to_unit` are the only conversions.
    """

    kind: ClassVar = "continuous"
    names: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    def blank(self) -> Array:
        return jnp.zeros(len(self.names))

    def from_unit(self, unit: Array) -> Array:
        """Clipped to the bounds."""
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        return self.clipped((high + low) / 2 + (high - low) / 2 * unit)

    def clipped(self, actions: ArrayLike) -> Array:
        return jnp.clip(actions, np.array(self.low, np.float32), np.array(self.high, np.float32))

    def to_unit(self, actions: ArrayLike) -> Array:
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        return (jnp.asarray(actions) - (high + low) / 2) / ((high - low) / 2)

    def answered(self, action: Any) -> np.ndarray:
        """`checked`, for what a user's function returns: one entry may be a bare number."""
        return self.checked(np.ravel(action))

    def checked(self, actions: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Clipped to the bounds."""
        numbers = _numbers(actions, (*batch, len(self.names)))
        if not (finite := np.isfinite(numbers)).all():
            name = self.names[np.argwhere(~finite)[0, -1]]
            raise InputError(f"the action's entry {name!r} is not finite")
        return np.minimum(np.maximum(numbers, self.low), self.high).astype(np.float32)


Actions = Discrete | Continuous


def even_levels(counts: tuple[int, ...]) -> np.ndarray:
    """Every mix of so many values from -1 to 1: (levels, entries). The last counts fastest."""
    places = np.indices(counts).reshape(len(counts), -1).T
    return (2 * places / (np.array(counts) - 1) - 1).astype(np.float32)
