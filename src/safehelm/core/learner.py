"""What a learning algorithm is."""

from typing import Any, Protocol

from jax import Array

from safehelm.core.acting import Actor
from safehelm.core.lanes import Transition


class Learner(Protocol):
    """Pure functions of a learning state, which is a pytree of arrays."""

    # If not zero, the policy is held for so many whole episodes, whose batches come last first.
    episodes_per_update: int
    rival: Any  # the `Signal` that bounds its adversary's pushes, or None

    def init(self, key: Array) -> Any: ...

    def memory(self, batch: Transition) -> Any:
        """What each device keeps for itself between updates, as it is at first."""

    def memory_bytes(self) -> int: ...

    def explorer(self, state: Any) -> Actor:
        """The actor that collects experience."""

    def actor(self, state: Any) -> Actor:
        """The actor to keep. It has the explorer's structure."""

    def opposed(self, state: Any, pilot: Any, active: bool) -> Any:
        """The pilot with the adversary beside it, if there is one."""

    def adopt(self, state: Any, actor: Actor) -> Any:
        """Go on from another run's actor."""

    def needs(self, batch: Transition) -> Transition:
        """The transitions, with None for large fields that `update` does not read."""

    def update(
        self, state: Any, memory: Any, batch: Transition
    ) -> tuple[Any, Any, dict[str, Array]]:
        """Learn from this device's transitions, shaped (round, row); return the losses too.

        It runs once per device, and averages over `devices.AXIS` to keep their states equal.
        """
