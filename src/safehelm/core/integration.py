"""Integrating equations of motion."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core.fusion import staged

# Per stage of the classical method, in steps: its time, its weight, and the next stage's time.
_STAGES = np.array([(0, 1 / 6, 0.5), (0.5, 1 / 3, 0.5), (0.5, 1 / 3, 1), (1, 1 / 6, 0)], np.float32)


def runge_kutta[T](
    slope: Callable[[Array, T], T], start: T, seconds: Array | float, steps: int
) -> T:
    """Fourth order, in equal steps. `slope` is told the time since `start`, and is traced once."""
    step_s = seconds / steps

    def stage(carry: tuple[T, T, T], row: Any) -> tuple[tuple[T, T, T], None]:
        (base, total, probe), (time, weight, ahead) = carry, row
        rates = slope(time * step_s, probe)
        total = jax.tree.map(lambda x, rate: x + weight * step_s * rate, total, rates)
        base = jax.tree.map(lambda done, old: jnp.where(ahead == 0, done, old), total, base)
        probe = jax.tree.map(lambda x, rate: x + ahead * step_s * rate, base, rates)
        return (base, total, probe), None

    rows = np.concatenate([_STAGES + np.array([step, 0, 0], np.float32) for step in range(steps)])
    return lax.scan(staged(stage), (start, start, start), rows)[0][0]
