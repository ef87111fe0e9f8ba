"""An upper bound on an episode's reward, by linear programming.

It keeps the windows, the buffer and the passes, and that each target pays once. It drops slews,
power and wheels, and lets the satellite image while it downlinks. So no schedule can pass it.
"""

import numpy as np
from scipy import optimize, sparse

from safehelm.tasks.satellite.constants import TICK_S
from safehelm.tasks.satellite.planning.chances import Chances

_LATE_S = 3 * TICK_S  # an image is stored, and a station is heard, up to this late


def upper_bound(chances: Chances, stored: float) -> float:
    """`stored` is the buffer's level at the start, in images."""
    edges = np.unique(np.clip([*chances.span_s, *chances.contacts_s.ravel()], *chances.span_s))
    starts, ends = edges[:-1], edges[1:]
    window, period = np.nonzero(
        (chances.opens_s[:, None] - _LATE_S < ends) & (chances.closes_s[:, None] + _LATE_S > starts)
    )
    if not len(window):
        return 0.0
    heard_s = chances.heard_s(starts, ends)
    most_sent = (heard_s + _LATE_S * (heard_s > 0)) * chances.images_per_s

    # The unknowns are the share of each window used in each period, and what each period sends.
    def summing(rows: np.ndarray, count: int) -> sparse.csr_array:
        return sparse.csr_array(
            (np.ones(len(rows)), (rows, np.arange(len(rows)))), (count, len(rows))
        )

    names, owner = np.unique(chances.target[window], return_inverse=True)
    so_far = sparse.csr_array(np.tri(len(starts)))
    level = sparse.hstack([so_far @ summing(period, len(starts)), -so_far])
    once = sparse.hstack([summing(owner, len(names)), sparse.csr_array((len(names), len(starts)))])
    solution = optimize.milp(
        np.concatenate([-chances.priority[window], 0 * starts]),
        constraints=[
            optimize.LinearConstraint(level, -stored, chances.room - stored),
            optimize.LinearConstraint(once, ub=1),
        ],
        bounds=optimize.Bounds(0, np.concatenate([np.ones(len(window)), most_sent])),
    )
    return -solution.fun
