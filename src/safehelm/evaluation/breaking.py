"""The search for the lowest level of a disturbance that breaks a policy."""

import math
from collections.abc import Generator, Iterable

PRECISION = 0.02  # of the level found
_MOST_HALVINGS = 32

# It yields levels, is sent whether each breaks the policy, and returns the lowest that does.
Search = Generator[float, bool, float | None]


def ladder(levels: Iterable[float], ceiling: float) -> list[float]:
    """Zero, the levels, and then doublings up to the ceiling."""
    rungs = sorted({0.0, *(level for level in levels if level <= ceiling)})
    while rungs[-1] < ceiling:
        rungs.append(min(2 * rungs[-1], ceiling) or ceiling / 16)
    return rungs


def search(rungs: list[float], whole: bool) -> Search:
    """Climb until a rung breaks, since harm need not grow with the level; then bisect below it."""
    holds = 0.0
    for breaks in rungs:
        if (yield breaks):
            break
        holds = breaks
    else:
        return None
    for _ in range(_MOST_HALVINGS):
        if breaks - holds <= (1 if whole else PRECISION * breaks):
            break
        middle = (holds + breaks) / 2
        middle = math.floor(middle) if whole else float(f"{middle:.4g}")
        holds, breaks = (holds, middle) if (yield middle) else (middle, breaks)
    return breaks
