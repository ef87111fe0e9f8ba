"""The cross-entropy method, over standard normal coordinates and a random key."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

_ELITE_SHARE = 1 / 8
_LEAST_SPREAD, _SPREAD_KEPT = 0.3, 0.6
_FARTHEST = 5.0
_PATIENCE = 6  # rounds without progress, after which it starts afresh
_PROGRESS = 0.02  # in the first round's standard deviations


class Draws(NamedTuple):
    points: np.ndarray  # (count, coordinates)
    keys: np.ndarray  # (count, 2)


# It is sent each draw's least margins, (count, constraints), and seeks to bring one far down.
Search = Generator[Draws, np.ndarray]


def _fresh(random: np.random.Generator, count: int, size: int) -> Draws:
    keys = random.integers(2**32, size=(count, 2), dtype=np.uint32)
    return Draws(random.standard_normal((count, size)), keys)


def at_random(random: np.random.Generator, count: int, size: int) -> Search:
    while True:
        yield _fresh(random, count, size)


def _descent(random: np.random.Generator, count: int, size: int, turn: int) -> Search:
    """Down one constraint's margin: the most promising, or on a later turn the next."""
    draws = _fresh(random, count, size)
    margins = yield draws
    if not np.ptp(margins, axis=0).any():
        return  # no margin ranks these draws, so the search stays random
    spreads = margins.std(axis=0) + 1e-9
    order = np.argsort(margins.min(axis=0) / spreads)
    aim = order[turn % max((margins.min(axis=0) / spreads < 20).sum(), 1)]
    elite, scores = Draws(draws.points[:0], draws.keys[:0]), margins[:0, aim]
    centre, spread, best, waited = np.zeros(size), np.ones(size), np.inf, 0
    while waited < _PATIENCE:
        scores = np.concatenate([margins[:, aim] / spreads[aim], scores])
        kept = np.argsort(scores, kind="stable")[: max(round(count * _ELITE_SHARE), 2)]
        elite = Draws(*(np.concatenate(both)[kept] for both in zip(draws, elite, strict=True)))
        scores = scores[kept]
        best, waited = (scores[0], 0) if scores[0] < best - _PROGRESS else (best, waited + 1)
        move, centre = elite.points.mean(axis=0) - centre, elite.points.mean(axis=0)
        spread = _SPREAD_KEPT * spread + (1 - _SPREAD_KEPT) * elite.points.std(axis=0)
        # Around the elites themselves, not their mean: failures often lie in opposite corners.
        parents, draws = random.integers(len(kept), size=count), _fresh(random, count, size)
        points = elite.points[parents] + draws.points * np.maximum(spread, _LEAST_SPREAD)
        points += move * (random.random((count, 1)) < 0.5)  # half repeat the elite's last move
        keys = np.where(random.random((count, 1)) < 0.75, elite.keys[parents], draws.keys)
        draws = Draws(points.clip(-_FARTHEST, _FARTHEST), keys)
        margins = yield draws


def cross_entropy(random: np.random.Generator, count: int, size: int) -> Search:
    turn = 0
    while True:
        yield from _descent(random, count, size, turn)
        turn += 1
