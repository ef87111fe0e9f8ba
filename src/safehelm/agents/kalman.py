"""Kalman filtering of the state and of steady pushes, for noise of unknown source and size.

Several filters run side by side. Each blames its surprises on another mix of forces, sensor noise
and sensor offsets, and the one that has lately predicted best is believed. Means follow the task's
model. The batch is the last axis, and entries are in their spreads.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.agents.kalman_gains import HYPOTHESES, Gains, Hypothesis, gains
from safehelm.core import folds
from safehelm.core.fusion import staged
from safehelm.core.model import Model
from safehelm.core.trees import take

# A score sums the logarithms of squared surprises, and forgets.
_SCORE_KEPT, _LOST = 0.85, 15.0
_OUTLIER, _MOST_GROWTH = 9.0, 4.0  # of a squared surprise over the usual one; of that, in a step
_EXACT, _SUSPECT = 10.0, 30.0  # in squared model errors; below the second, sensors are trusted
_SLOW_RATE, _LARGEST_PUSH, _LARGEST = 0.05, 10.0, 1e12
_LARGEST_SQUARE = 1e30  # filters that reach it tie, so it lies beyond any state that is kept


class _Filter(NamedTuple):
    mean: Any  # (entries + pushes, batch)
    offsets: tuple[Any, ...]
    usual: Any  # the size of its squared surprises, outliers aside
    score: Any


class _Belief(NamedTuple):
    filters: tuple[_Filter, ...]
    seen: Any  # the last observation
    slow: Any  # the pushes, smoothed further
    steps: Any


def _times(matrix: Any, vectors: Any) -> Array:
    """Written out, since the matrices are small."""
    return jnp.stack([sum(a * x for a, x in zip(row, vectors, strict=True)) for row in matrix])


def _either(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


class Kalman:
    def __init__(self, model: Model, observation_names: tuple[str, ...]) -> None:
        self._model, self._count, self._floor = model, len(model.spreads), model.error**2
        self._units = np.array([*model.spreads, *model.pushes.values()], np.float32)
        steady = (f"{pace}_{name}" for pace in ("push", "steady") for name in model.pushes)
        self.names = (*observation_names, *steady, "surprise", "doubt")
        blank = jax.eval_shape(self._fresh, np.zeros((len(observation_names), 1), np.float32))
        self._leaves, self._structure = jax.tree.flatten(blank)
        self.size = sum(leaf.size for leaf in self._leaves)

        count, size, (seen, action) = self._count, len(self._units), model.rest
        at_rest = np.concatenate([seen[:count], np.zeros(size - count)]) / self._units
        with jax.ensure_compile_time_eval():
            ahead = np.asarray(jax.jit(jax.jacfwd(self._predict))(at_rest, seen, action))
        slopes = np.vstack([ahead, np.eye(size)[count:]])
        self._gains = [gains(slopes, count, hypothesis) for hypothesis in HYPOTHESES]

    def _predict(self, mean: Array, seen: Array, action: Array) -> Array:
        entries, pushes = jnp.split(mean * self._units, [self._count])
        seen = jnp.concatenate([entries, seen[self._count :]])
        return self._model.predict(seen, action, pushes) / self._units[: self._count]

    def _entries(self, seen: Array) -> Array:
        return seen[: self._count] * (1 / self._units[: self._count, None])

    def _fresh(self, seen: Array) -> _Belief:
        entries, zeros = self._entries(seen), jnp.zeros(seen.shape[-1])
        pushes = jnp.zeros((len(self._model.pushes), len(zeros)))
        mean, none = jnp.concatenate([entries, pushes]), jnp.zeros_like(entries)
        filters = tuple(
            _Filter(mean, (none,) * len(each.offsets), zeros + max(each.start, self._floor), zeros)
            for each in HYPOTHESES
        )
        return _Belief(filters, seen, pushes, zeros)

    def _corrected(
        self, hypothesis: Hypothesis, fixed: Gains, prior: _Filter, seen: Array, steps: Array
    ) -> _Filter:
        count, (mean, offsets, usual, score) = self._count, prior
        offsets = tuple(sum(offsets[order:]) for order in range(len(offsets)))
        surprise = self._entries(seen) - mean[:count] - sum(offsets[:1])
        squared = sum(x**2 for x in _times(fixed.whitening, surprise)) + self._floor
        squared = jnp.where(squared < _LARGEST_SQUARE, squared, _LARGEST_SQUARE)
        trust = jnp.minimum(_OUTLIER * usual / squared, 1) if hypothesis.gated else 1
        gain = fixed.schedule[0]
        if len(fixed.schedule) > 1:
            gain = jnp.moveaxis(take(jnp.asarray(fixed.schedule), steps.astype(jnp.int32)), 0, -1)
        starts = len(mean) + count * np.arange(len(offsets))
        change, *shifts = jnp.split(_times(gain, trust * surprise), starts)
        most = usual * _MOST_GROWTH if hypothesis.gated else None
        return _Filter(
            mean + change,
            tuple(
                x + shift + (1 - trust) * surprise for x, shift in zip(offsets, shifts, strict=True)
            ),
            jnp.clip(squared, usual / _MOST_GROWTH, most),
            _SCORE_KEPT * score + jnp.log(squared),
        )

    def _updated(self, old: _Belief, seen: Array, actions: Array) -> _Belief:
        predict = jax.vmap(jax.vmap(self._predict, (-1, -1, 0), -1), (0, None, None))
        foreseen = predict(jnp.stack([one.mean for one in old.filters]), old.seen, actions)
        filters = []
        each = zip(HYPOTHESES, self._gains, old.filters, foreseen, strict=True)
        for hypothesis, fixed, one, ahead in each:
            prior = one._replace(mean=jnp.concatenate([ahead, one.mean[self._count :]]))
            filters.append(self._corrected(hypothesis, fixed, prior, seen, old.steps))
        return _Belief(tuple(filters), seen, old.slow, old.steps + 1)

    def _judged(self, belief: _Belief) -> tuple[_Belief, Array]:
        """With the features of the best filter. One that has lost track takes up its state."""
        count, first = self._count, belief.filters[0]
        mean, usual, least = first.mean, first.usual, first.score
        suspect = first.usual > _SUSPECT * self._floor
        for hypothesis, one in zip(HYPOTHESES[1:], belief.filters[1:], strict=True):
            fit = (one.usual < _EXACT * self._floor) | (not hypothesis.exact)
            better = suspect & fit & (one.score < least)
            mean, usual, least = _either(
                better, (one.mean, one.usual, one.score), (mean, usual, least)
            )
        filters, error = [], self._entries(belief.seen) - mean[:count]
        for one in belief.filters:
            offsets = (error, 0 * error)[: len(one.offsets)]
            behind = one._replace(score=one.score - least)
            anew = _Filter(mean, offsets, one.usual, jnp.full_like(least, _LOST))
            filters.append(_either(behind.score < _LOST, behind, anew))
        pushes = mean[count:].clip(-_LARGEST_PUSH, _LARGEST_PUSH)
        slow = belief.slow + _SLOW_RATE * (pushes - belief.slow)
        moods = jnp.stack([jnp.log(usual + 1e-4) / 4, least < first.score])
        entries = mean[:count] * self._units[:count, None]
        if trim := self._model.trim:
            entries -= jax.vmap(trim, -1, -1)(slow * self._units[count:, None])
        features = jnp.concatenate([entries, belief.seen[count:], pushes, slow, moods])
        return belief._replace(filters=tuple(filters), slow=slow), features

    def __call__(self, observations: Array, actions: Array, state: Array, started: Array) -> Any:
        return staged(self._step)(observations, actions, state, started)

    def _step(self, observations: Array, actions: Array, state: Array, started: Array) -> Any:
        seen, ends = observations.T, np.cumsum([leaf.size for leaf in self._leaves])
        parts = zip(jnp.split(state.T, ends[:-1]), self._leaves, strict=True)
        leaves = [x if like.ndim > 1 else x[0] for x, like in parts]
        old = jax.tree.unflatten(self._structure, leaves)
        new = self._updated(old, seen, actions)
        if holds := self._model.holds:
            started &= jax.vmap(holds)(observations) & jax.vmap(holds)(old.seen.T)
        # A model that is driven far outside its range can overflow; then all start afresh.
        started &= sum(folds.total(abs(one.mean).T) for one in new.filters) < _LARGEST
        new, features = self._judged(_either(started, new, self._fresh(seen)))
        return features.T, jnp.vstack(jax.tree.leaves(new)).T
