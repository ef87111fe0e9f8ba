"""Distributions over actions, for a batch. Continuous ones are in units of -1 to 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.core import folds, noise

_LOG_SQRT_TAU = math.log(math.tau) / 2
_DROWNING = 1e30  # noise so large that no logit matters
_NEARLY_ONE = 1 - 1e-6


def _noise(draw: Callable[[Array, int], Array], keys: Array, like: Array) -> Array:
    return jax.vmap(lambda key: draw(key, like.shape[-1]))(keys)


@dataclass(frozen=True)
class Categorical:
    """Over the last axis of `logits`, limited to `allowed`."""

    logits: Array
    allowed: Array | bool = True
    shunned: Array | float = 0.0  # taken off the logits when an action is picked, not drawn

    def likeliest(self, nudge: Array | float = 0.0) -> Array:
        """The likeliest action or, nudged by `noise`, a draw."""
        scores = jnp.nan_to_num(self.logits + nudge)  # an allowed action must beat -inf
        return folds.argmax(jnp.where(self.allowed, scores, -jnp.inf))

    def noise(self, keys: Array) -> Array:
        return _noise(noise.gumbel, keys, self.logits)

    def within(self, mask: Array) -> Self:
        return replace(self, allowed=mask)

    def log_probabilities(self) -> Array:
        """Zero, not -inf, for forbidden actions, so that no product with it is NaN."""
        logits = jnp.where(self.allowed, self.logits, -jnp.inf)
        logits -= folds.largest(lax.stop_gradient(logits))[..., None]
        logs = logits - jnp.log(folds.total(jnp.exp(logits)))[..., None]
        return jnp.where(self.allowed, logs, 0)

    def log_probability(self, action: Array) -> Array:
        return folds.pick(self.log_probabilities(), action)

    def entropy(self) -> Array:
        logs = self.log_probabilities()
        return -folds.total(jnp.exp(logs) * logs)


@dataclass(frozen=True)
class EpsilonGreedy(Categorical):
    """The allowed action with the highest logit or, with chance `epsilon`, any allowed one."""

    epsilon: Array | float = 0.0

    def noise(self, keys: Array) -> Array:
        explores = jax.vmap(lambda key: noise.uniform(noise.subkey(key, 0), 1))(keys) < self.epsilon
        return _noise(noise.uniform, keys, self.logits) * (explores * _DROWNING)

    def log_probabilities(self) -> Array:
        allowed = jnp.broadcast_to(self.allowed, self.logits.shape)
        best = self.likeliest()[..., None] == jnp.arange(self.logits.shape[-1])
        chances = self.epsilon / folds.total(allowed * 1.0)[..., None] + (1 - self.epsilon) * best
        return jnp.where(allowed, jnp.log(jnp.maximum(chances, 1 / _DROWNING)), 0)


@dataclass(frozen=True)
class Gaussian:
    """Independent along the last axis. A draw may lie outside the bounds; the pilot clips it."""

    mean: Array
    log_spread: Array
    persistence: Array | float = 0.0  # the correlation of one step's noise with the last one's

    def likeliest(self, nudge: Array | float = 0.0) -> Array:
        return self.mean + jnp.exp(self.log_spread) * nudge

    def noise(self, keys: Array, last: Array | float = 0.0) -> Array:
        fresh = _noise(noise.normal, keys, self.mean)
        return self.persistence * last + jnp.sqrt(1 - self.persistence**2) * fresh

    def within(self, mask: Array) -> Gaussian:
        return self

    def log_probability(self, action: Array) -> Array:
        deviation = (action - self.mean) * jnp.exp(-self.log_spread)
        return folds.total(-(deviation**2) / 2 - self.log_spread - _LOG_SQRT_TAU)

    def entropy(self) -> Array:
        each = jnp.broadcast_to(self.log_spread + _LOG_SQRT_TAU + 0.5, self.mean.shape)
        return folds.total(each)


@dataclass(frozen=True)
class Squashed(Gaussian):
    """The tanh of a Gaussian."""

    def likeliest(self, nudge: Array | float = 0.0) -> Array:
        return jnp.tanh(super().likeliest(nudge))

    def log_probability(self, action: Array) -> Array:
        inner = jnp.arctanh(action.clip(-_NEARLY_ONE, _NEARLY_ONE))
        return self.drawn((inner - self.mean) * jnp.exp(-self.log_spread))[1]

    def drawn(self, nudge: Array) -> tuple[Array, Array]:
        """A draw and its log-density, which stays exact where the tanh rounds to ±1."""
        inner = super().likeliest(nudge)
        log_slope = 2 * (math.log(2) - abs(inner) - jnp.log(1 + jnp.exp(-2 * abs(inner))))
        log_density = -(nudge**2) / 2 - self.log_spread - _LOG_SQRT_TAU - log_slope
        return jnp.tanh(inner), folds.total(log_density)


@dataclass(frozen=True)
class Flat:
    """Even within `reach` of `centre`. It serves baselines, which nothing learns from."""

    centre: Array
    reach: float

    def likeliest(self, nudge: Array | float = 0.0) -> Array:
        return self.centre + self.reach * nudge

    def noise(self, keys: Array, last: Array | float = 0.0) -> Array:
        return 2 * _noise(noise.uniform, keys, self.centre) - 1

    def log_probability(self, action: Array) -> Array:
        return jnp.zeros(action.shape[:-1])
