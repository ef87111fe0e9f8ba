"""Roughly what is left to earn, by time and by the buffer's level. It guides the beam search."""

import numpy as np

from safehelm.tasks.satellite.constants import DOWNLINK, MODE_TICKS, TICK_S
from safehelm.tasks.satellite.planning.chances import Chances

_CELL_S = 15.0  # it reckons with one image in each
_DOWNLINK_CELLS = round(MODE_TICKS[DOWNLINK] * TICK_S / _CELL_S)


def _prizes(chances: Chances, cells: int) -> np.ndarray:
    """Each target gets the latest free cell of its first window that has one, the best first."""
    edges = (np.array([chances.opens_s, chances.closes_s]) - chances.span_s[0]) // _CELL_S
    firsts, lasts = edges.clip(0, cells - 1).astype(int).tolist()
    prizes, placed = [0.0] * cells, set()
    for window in np.argsort(-chances.priority, kind="stable").tolist():
        free = (cell for cell in range(lasts[window], firsts[window] - 1, -1) if not prizes[cell])
        if chances.target[window] not in placed and (cell := next(free, None)) is not None:
            prizes[cell] = chances.priority[window]
            placed.add(chances.target[window])
    return np.array(prizes)


class Outlook:
    def __init__(self, chances: Chances) -> None:
        self._start_s, self._room = chances.span_s[0], chances.room
        cells = int((chances.span_s[1] - self._start_s) // _CELL_S) + 1
        prizes, times_s = _prizes(chances, cells), self._start_s + _CELL_S * np.arange(cells)
        heard_s = chances.heard_s(times_s, times_s + _CELL_S * _DOWNLINK_CELLS)
        free = np.arange(int(chances.room) + 1)  # places in the buffer
        self._values = values = np.zeros((cells + _DOWNLINK_CELLS + 1, len(free)))
        for cell in reversed(range(cells)):
            later, sent = values[cell + 1], int(heard_s[cell] * chances.images_per_s)
            values[cell] = np.maximum(
                later, values[cell + _DOWNLINK_CELLS][(free + sent).clip(max=free[-1])]
            )
            values[cell, 1:] = np.maximum(values[cell, 1:], prizes[cell] + later[:-1])

    def __call__(self, seconds: np.ndarray, stored: np.ndarray) -> np.ndarray:
        place = ((seconds - self._start_s) / _CELL_S).clip(0, len(self._values) - 2)
        cell, free = place.astype(int), (self._room - stored + 1e-4).clip(0).astype(int)
        before, after = self._values[cell, free], self._values[cell + 1, free]
        return before + (place - cell) * (after - before)
