"""From sampled steps to each cell's risk, after Reed, Schaub and Lahijanian (2024)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse, special

from safehelm.shields.sampling import Steps

CONFIDENCE = 0.95  # of each cell's bound on its own
_NEARNESS_COST = 2e-3  # of a step that ends with no margin to speak of; a failure costs 1


def upper_bound(hits: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Clopper-Pearson, one-sided. With no trial it is 1."""
    bound, open_ = np.ones(len(trials)), hits < trials
    bound[open_] = special.betaincinv(hits[open_] + 1, (trials - hits)[open_], CONFIDENCE)
    return bound


class Chain:
    """Where each cell leads. A step whose margin falls to `limit` leads nowhere: it is a hit."""

    def __init__(self, steps: Steps, cells: int, limit: float) -> None:
        kept = steps.margin > limit
        self.visits = np.bincount(steps.cell, minlength=cells)
        self.hits = np.bincount(steps.cell[~kept], minlength=cells)
        pairs, shape = (steps.cell[kept], steps.situation[kept]), (cells, len(steps.situations))
        self.leads = sparse.csr_array((np.ones(kept.sum(), np.float32), pairs), shape)
        self._breached = (
            np.bincount(steps.cell[steps.margin < limit / 2], minlength=cells) * limit > 0
        )
        self._cells = np.ascontiguousarray(steps.situations.T)

    def bound(self, more_hits: np.ndarray | float = 0) -> np.ndarray:
        """On the chance of a hit. It is 1 where a sample went more than half way on to failure.

        A margin protects only if hits are shallow: elsewhere a rare hit can be a rare failure.
        """
        return np.where(self._breached, 1, upper_bound(self.hits + more_hits, self.visits))

    def best(self, values: np.ndarray, actions: Sequence[int] | None) -> np.ndarray:
        """In each situation, the least value among these actions' cells, or among all."""
        least, values = np.full(self._cells.shape[1], np.inf, np.float32), values.astype(np.float32)
        for cells in self._cells if actions is None else self._cells[list(actions)]:
            np.minimum(least, np.take(values, cells), out=least)
        return least


Recovery = Sequence[int] | None


def one_step(chain: Chain, level: float, horizon: int, recovery: Recovery) -> np.ndarray:
    """The chance of a hit in this step."""
    return chain.bound()


def two_step(chain: Chain, level: float, horizon: int, recovery: Recovery) -> np.ndarray:
    """The chance of a hit, or of a situation with no allowed way out.

    Those situations are grown until they stop growing, or reach `horizon` steps ahead.
    """
    risk, trapped = one_step(chain, level, horizon, recovery), np.zeros(chain.leads.shape[1], bool)
    for _ in range(horizon - 1):
        if not ((now := chain.best(risk, recovery) >= level) & ~trapped).any():
            break
        trapped |= now
        risk = chain.bound(chain.leads @ trapped)
    return risk


def q_optimal(chain: Chain, level: float, horizon: int, recovery: Recovery) -> np.ndarray:
    """The chance of a hit within `horizon` steps, if the safest way out is taken after this one.

    Hits, and landings where the risk is already too high, get a confidence bound. Smaller risks
    are bounds themselves and are only averaged, or the bounds would compound to 1.
    """
    risk = one_step(chain, level, horizon, recovery)
    for _ in range(horizon - 1):
        later = chain.best(risk, recovery)
        large, small = (chain.leads @ (later * part) for part in (later >= level, later < level))
        risk = np.minimum(chain.bound(large) + small / np.maximum(chain.visits, 1), 1)
    return risk


RISKS: dict[str, Callable[[Chain, float, int, Recovery], np.ndarray]] = {
    "one-step": one_step,
    "two-step": two_step,
    "q-optimal": q_optimal,
}


def danger(steps: Steps, cells: int, limit: float, horizon: int) -> np.ndarray:
    """Ranks forbidden actions: the chance of breaking the constraint itself within `horizon`.

    One failure is added to each cell, against trusting few samples. A small cost on small margins
    leads back to the safe set where no failure is near.
    """
    chain = Chain(steps, cells, 0.0)
    nearness = np.exp(-np.maximum(steps.margin, 0) / max(limit, 0.05))
    own = chain.hits + 1 + _NEARNESS_COST * np.bincount(steps.cell, nearness, cells)
    cost = own / (chain.visits + 1)
    for _ in range(horizon - 1):
        cost = (own + chain.leads @ chain.best(cost, None)) / (chain.visits + 1)
    return cost
