"""What a task offers a predictive filter: a model, and a backup controller."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array


class Forecast(NamedTuple):
    """Functions of one episode, on nominal parameters. What is hidden, they assume to be bad."""

    believed: Callable[[Array], Any]  # the model's state, from an observation
    advance: Callable[[Any, Array], tuple[Any, dict[str, Array]]]  # also margins; safe above zero
    backup: Callable[[Any], Array]  # the action that heads for safety
    steps: int  # within which the backup gets past the worst
    settled: Callable[[Any], Array] | None = None  # a margin that the last state must keep too
