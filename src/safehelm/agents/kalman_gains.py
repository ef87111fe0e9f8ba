"""The gains of the Kalman filters, worked out once from the model's slopes at rest.

A filter's state is the observation's entries and the steady pushes, each in its own spread, and
then any offsets of the sensors and their slopes.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its parts load on first use

_SCHEDULE_STEPS, _SETTLING_STEPS = 64, 400


class Hypothesis(NamedTuple):
    """Where surprises come from, as variances per step. Only their ratios matter."""

    noise: float  # white, on the sensors
    passing_push: float  # lasts for one step
    lasting_push: float
    offsets: tuple[float, ...] = ()  # the change in the sensors' offsets, and in their slopes
    start: float = 0.0  # of the first state
    gated: bool = True  # a sudden large surprise is put down to the sensors
    exact: bool = False  # it is believed only while it predicts to within the model's error


HYPOTHESES = (
    Hypothesis(1e-5, 1, 0.15, gated=False),
    Hypothesis(1, 100, 3, gated=False),
    Hypothesis(1, 1e-2, 1e-5, start=1),
    Hypothesis(1e-6, 1e-2, 0, offsets=(0, 1), exact=True),
)


class Gains(NamedTuple):
    schedule: np.ndarray  # (steps since the start, state, entries); the last one is steady
    whitening: np.ndarray  # of a steady surprise, with determinant 1


def gains(slopes: np.ndarray, count: int, hypothesis: Hypothesis) -> Gains:
    """`slopes` takes the entries and pushes a step on. The first `count` are the entries."""
    own, effects, eye = np.arange(len(slopes)) < count, slopes[:, count:], np.eye(count)
    passing, chain = effects * own[:, None], np.tri(len(hypothesis.offsets)).T
    pushes = hypothesis.lasting_push * effects @ effects.T
    pushes += hypothesis.passing_push * passing @ passing.T
    ahead = scipy.linalg.block_diag(slopes, np.kron(chain, eye))
    wander = scipy.linalg.block_diag(
        pushes, np.kron(chain @ np.diag(hypothesis.offsets) @ chain.T, eye)
    )
    measured = np.eye(count, len(ahead)) + np.eye(count, len(ahead), len(slopes))
    covariance, schedule = np.diag((np.arange(len(ahead)) < count) * hypothesis.start), []
    for _ in range(_SETTLING_STEPS):
        covariance = ahead @ covariance @ ahead.T + wander
        surprise = measured @ covariance @ measured.T + hypothesis.noise * eye
        schedule.append(np.linalg.solve(surprise, measured @ covariance).T)
        covariance -= schedule[-1] @ measured @ covariance
        covariance = (covariance + covariance.T) / 2
    early = schedule[: _SCHEDULE_STEPS - 1] if hypothesis.start else []
    whitening = np.linalg.inv(np.linalg.cholesky(surprise))
    whitening /= np.linalg.det(whitening) ** (1 / count)
    return Gains(np.array([*early, schedule[-1]], np.float32), whitening.astype(np.float32))
