"""The safety layer: learned models of the constraints, each linear in the action."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from safehelm.core import noise
from safehelm.core.acting import Correction
from safehelm.core.arrays import filled
from safehelm.core.errors import InputError
from safehelm.core.forecast import Forecast
from safehelm.core.layers import Dense, Layers
from safehelm.core.settings import LayerSettings
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask
from safehelm.core.trees import select
from safehelm.shields import projection
from safehelm.shields.made import Made
from safehelm.shields.predictive import forecast_of

_LEAST_GAIN = 0.1  # of the slack: by this much an unsafe action must beat the backup's
_HIDDEN = (64, 64)


class ConstraintModels(eqx.Module):
    layers: Layers
    head: Dense
    centre: Array  # of the observations
    spread: Array
    scales: Array  # of the outputs: (constraints, 1 + action entries)

    def __init__(self, key: Array, centre: Array, spread: Array, scales: Array) -> None:
        self.layers = Layers(noise.subkey(key, 0), (len(centre), *_HIDDEN), "relu")
        self.head = Dense(noise.subkey(key, 1), _HIDDEN[-1], scales.size, 0.1)
        self.centre, self.spread, self.scales = centre, spread, scales

    def __call__(self, observations: Array) -> Array:
        """For each constraint, the margin ahead at mid-range, then its slope in each entry."""
        centre, spread, scales = jax.lax.stop_gradient((self.centre, self.spread, self.scales))
        outputs = self.head(self.layers(((observations - centre) / spread).T))
        return outputs.reshape(*scales.shape, -1) * scales[..., None]


class SafetyLayer(eqx.Module):
    models: ConstraintModels
    slack: ArrayLike
    actions: Continuous = eqx.field(static=True)
    form: str = eqx.field(static=True)
    forecast: Forecast = eqx.field(static=True)

    def __call__(self, observations: Array, actions: Array) -> Correction:
        terms, proposed = self.models(observations), self.actions.to_unit(actions).T.clip(-1, 1)
        project = projection.onto_all if self.form == "all" else projection.onto_largest
        nearest, cornered = project(proposed, terms[:, 0] - self.slack, terms[:, 1:])
        kept = (nearest == proposed).all(axis=0)[:, None]
        corrected = jnp.where(kept, actions, self.actions.from_unit(nearest.T))
        if self.form != "all":  # the original has no backup
            return Correction(corrected, cornered)
        # The least shortfall would chatter on slopes that are mostly error, and creep over a limit.
        backup = jax.vmap(self.forecast.backup)(jax.vmap(self.forecast.believed)(observations))

        def least_margin(unit: Array) -> Array:
            return (terms[:, 0] + (terms[:, 1:] * unit).sum(axis=1)).min(axis=0)

        gain = least_margin(nearest) - least_margin(self.actions.to_unit(backup).T)
        backs_up = cornered & (gain < _LEAST_GAIN * self.slack)
        return Correction(select(backs_up, backup, corrected), cornered, backup)


def continuous_actions(task: AnyTask) -> Continuous:
    if not isinstance(task.actions, Continuous):
        raise InputError("the safety layer needs continuous actions; use --shield predictive")
    return task.actions


def build(task: AnyTask, settings: LayerSettings, made: Made) -> SafetyLayer:
    sizes = (made.arrays[name] for name in ("centre", "spread", "scales"))
    template = jax.eval_shape(ConstraintModels, np.zeros(2, np.uint32), *sizes)
    models, slack = filled(template, made.arrays, "this shield"), np.float32(settings.slack)
    actions, forecast = continuous_actions(task), forecast_of(task, None)
    return SafetyLayer(models, slack, actions, settings.projection, forecast)
