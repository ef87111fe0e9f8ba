"""The predictive filter: an action is safe if the backup controller could still take over."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core import folds
from safehelm.core.acting import Correction, Verdict
from safehelm.core.forecast import Forecast
from safehelm.core.fusion import staged
from safehelm.core.registry import declared
from safehelm.core.settings import PredictiveSettings
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask


@functools.lru_cache(maxsize=8)  # policies that share one share their compiled shield
def forecast_of(task: AnyTask, horizon: int | None) -> Forecast:
    forecast = declared(task, "forecast", "this shield")
    return forecast._replace(steps=horizon or forecast.steps)


def margins_ahead(forecast: Forecast, states: Any, candidates: Array) -> dict[str, Array]:
    """Each least margin, (batch, candidate), for candidates shaped (candidate, batch, …)."""
    count, batch = candidates.shape[:2]
    advance, backup = jax.vmap(forecast.advance), jax.vmap(forecast.backup)

    def step(_: Array, carry: tuple[Any, Array, Any]) -> tuple[Any, Array, Any]:
        state, margins = advance(*carry[:2])
        return state, backup(state), jax.tree.map(jnp.minimum, carry[2], margins)

    start = (
        jax.tree.map(lambda leaf: jnp.concatenate([leaf] * count), states),
        jnp.concatenate(candidates),
    )
    ample = dict.fromkeys(
        jax.eval_shape(advance, *start)[1], jnp.full(count * batch, jnp.inf, jnp.float32)
    )
    last, _, least = lax.fori_loop(0, forecast.steps, staged(step), (*start, ample))
    if forecast.settled:
        least["settled"] = jax.vmap(forecast.settled)(last)
    return {
        name: jnp.where(jnp.isnan(x), -jnp.inf, x).reshape(count, batch).T
        for name, x in least.items()
    }


def _margins(forecast: Forecast, states: Any, candidates: Array) -> Array:
    return folds.least(margins_ahead(forecast, states, candidates).values())


class DiscreteFilter(eqx.Module):
    forecast: Forecast = eqx.field(static=True)
    count: int = eqx.field(static=True)

    def __call__(self, observations: Array) -> Verdict:
        states = jax.vmap(self.forecast.believed)(observations)
        backup = jax.vmap(self.forecast.backup)(states)
        every = jnp.broadcast_to(jnp.arange(self.count)[:, None], (self.count, len(backup)))
        margins = _margins(self.forecast, states, every)
        other = (folds.pick(margins, backup) <= 0) & (folds.largest(margins) > 0)
        return Verdict(margins > 0, jnp.where(other, folds.argmax(margins), backup))


class ContinuousFilter(eqx.Module):
    """Takes the first safe point on the line from the proposed action to the backup's."""

    forecast: Forecast = eqx.field(static=True)
    points: int = eqx.field(static=True)

    def __call__(self, observations: Array, actions: Array) -> Correction:
        states = jax.vmap(self.forecast.believed)(observations)
        backup = jax.vmap(self.forecast.backup)(states)
        change = backup - actions
        shares = np.linspace(0, 1, self.points, dtype=np.float32)
        safe = _margins(self.forecast, states, actions + shares[:, None, None] * change) > 0
        share = 1 - folds.largest(safe * (1 - shares))
        return Correction(actions + share[:, None] * change, ~folds.some(safe), backup)


def build(task: AnyTask, settings: PredictiveSettings) -> DiscreteFilter | ContinuousFilter:
    forecast = forecast_of(task, settings.horizon)
    if isinstance(task.actions, Discrete):
        return DiscreteFilter(forecast, len(task.actions.names))
    return ContinuousFilter(forecast, settings.points)
