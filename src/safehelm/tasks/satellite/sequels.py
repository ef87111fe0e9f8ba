"""What taking each slot's image leaves of the other slots: a look two images ahead."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.core import fusion
from safehelm.core.trees import take
from safehelm.tasks.satellite.foresight import slew_seconds
from safehelm.tasks.satellite.vectors import Vec3

PATIENCE_S = 15.0  # a wait this long halves an image's worth
_DOUBT_S = 10.0  # of a slew's time


class Chances(NamedTuple):
    """Each is shaped (slot, batch). Offsets are in the Hill frame."""

    offset: Vec3
    opens_s: Array
    closes_s: Array
    worth: Array


class Sequels(NamedTuple):
    """Each is shaped (slot, batch). A sum weighs each other slot by its worth once more."""

    best_next: Array
    all_next: Array
    worst_loss: Array  # of a window that closes before the camera could get there
    all_losses: Array


_FOLDS: tuple[Any, ...] = (jnp.maximum, jnp.add) * 2  # over the other slots, for each of those


def likelihood(slack_s: Array) -> Array:
    """That an image is taken, with so much time to spare."""
    return jnp.clip((slack_s + _DOUBT_S) / (2 * _DOUBT_S), 0, 1)


def sequels(chances: Chances, velocity: Vec3, taken_s: Array) -> Sequels:
    """If each slot's image is taken at `taken_s`. The flight is thought straight meanwhile."""
    place, slots = velocity * taken_s, jnp.arange(len(taken_s))
    camera = (chances.offset - place).unit()

    def followed_by(slot: Array) -> Sequels:
        other = take(chances, slot)
        chord = (other.offset - place).unit() - camera
        next_s = jnp.maximum(taken_s + slew_seconds(chord.norm()), other.opens_s)
        likely = likelihood(other.closes_s - next_s)
        worth = jnp.where(slots[:, None] == slot, 0, other.worth)
        gain = likely * worth * PATIENCE_S / (next_s - taken_s + PATIENCE_S)
        loss = (1 - likely) * worth
        return Sequels(gain, gain * worth, loss, loss * worth)

    if not fusion.wanted():
        parts = zip(_FOLDS, jax.vmap(followed_by)(slots), strict=True)
        return Sequels(*(fold.reduce(every) for fold, every in parts))

    @fusion.staged
    def consider(slot: Array, so_far: Sequels) -> Sequels:  # a CPU keeps this much in its cache
        parts = zip(_FOLDS, so_far, followed_by(slot), strict=True)
        return Sequels(*(fold(old, new) for fold, old, new in parts))

    return lax.fori_loop(0, len(slots), consider, Sequels(*[jnp.zeros_like(taken_s)] * 4))
