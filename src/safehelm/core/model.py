"""What a task offers a Kalman filter: its next observation, foreseen from this one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array


class Model(NamedTuple):
    """Of one episode, on nominal parameters. The observation's first entries are estimated."""

    # From an observation, an action and the steady pushes, to those entries a step later.
    predict: Callable[[Array, Array, Array], Array]
    spreads: tuple[float, ...]  # how far each of those entries usually strays
    pushes: dict[str, float]  # the unknown steady disturbances, each with a large value for it
    rest: tuple[Any, Any]  # the observation and action about which it is linearised
    error: float  # of one step's prediction, in spreads
    holds: Callable[[Array], Array] | None = None  # whether it applies to this observation
    # Where the entries must rest to balance steady pushes. Estimates are measured from there, so
    # that a controller which steers them to zero is left with no steady error.
    trim: Callable[[Array], Array] | None = None
