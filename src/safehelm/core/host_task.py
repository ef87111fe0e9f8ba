"""A task whose simulator Python steps. To the rollout loop it only relays actions and results."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from safehelm.core.errors import InputError
from safehelm.core.reference import ReferenceSimulator
from safehelm.core.spaces import Actions, Continuous, Discrete
from safehelm.core.task import AnyTask, Outcome, Task
from safehelm.core.trees import blank

REST, RESET, STEP = range(3)
# The constructor arguments that a sweep or a search varies, each with a row per lane.
Arguments = Mapping[str, np.ndarray] | None


class Pool(Protocol):
    def __call__(
        self, orders: np.ndarray, keys: np.ndarray, actions: np.ndarray, arguments: Arguments, /
    ) -> list[Any]:
        """For each lane: None, an observation, or a step's row.

        That row holds the observation, the leaves of an `Outcome`, and the `SafetySignals` that the
        simulator has discovered, if it has the attribute `safety_signals`.
        """


Hosting = Callable[[Callable[[], ReferenceSimulator], int], Pool]  # makes so many, somewhere


class Simulators:
    """A `Pool` in this process."""

    def __init__(self, simulators: Sequence[ReferenceSimulator]) -> None:
        self._simulators = simulators

    @staticmethod
    def of(make: Callable[[], ReferenceSimulator], count: int) -> Simulators:
        return Simulators([make() for _ in range(count)])

    def get_action_masks(self) -> list[np.ndarray | None]:
        """For a task with `has_action_masks`."""
        simulators: Sequence[Any] = self._simulators
        return [simulator.get_action_mask() for simulator in simulators]

    def __call__(
        self, orders: np.ndarray, keys: np.ndarray, actions: np.ndarray, arguments: Arguments
    ) -> list[Any]:
        rows: list[Any] = [None] * len(orders)
        for lane, order in enumerate(orders.tolist()):
            if order == STEP:
                simulator = self._simulators[lane]
                observation, outcome = simulator.step(actions[lane])
                signals = getattr(simulator, "safety_signals", 0)
                rows[lane] = [*observation.tolist(), *jax.tree.leaves(outcome), signals]
            elif order == RESET:
                if arguments:
                    values = {name: column[lane].tolist() for name, column in arguments.items()}
                    self._simulators[lane].set_arguments(values)  # type: ignore[attr-defined]
                rows[lane] = self._simulators[lane].reset(keys[lane])
        return rows


class Relay(NamedTuple):
    action: Array
    observation: Array
    outcome: Outcome


class HostTask(Task[None, None, None, Relay]):
    ready_share, fixed_step = 1.0, True
    side_by_side = 32  # in a test
    observation_space: Any = None  # of a Gymnasium environment
    has_action_masks = False
    active_pool: Any = None  # set while a `HostFleet` runs its rounds

    def __init__(
        self,
        name: str,
        make: Callable[..., Any],
        observation_names: tuple[str, ...],
        actions: Actions,
        outcome: Outcome,
    ) -> None:
        """`make` gives a `ReferenceSimulator`, whose outcomes have the shapes of `outcome`."""
        self.name, self.make, self.outcome = name, make, outcome
        self.observation_names, self.actions = observation_names, actions

    @staticmethod
    def of_reference(task: AnyTask, simulator: Any) -> HostTask:
        first = simulator(task)  # it refuses what it cannot fly
        world = jax.eval_shape(task.reset, task.params, np.zeros(2, np.uint32))
        outcome = jax.eval_shape(task.finish, task.params, *world)[2]
        make = functools.partial(_reference, simulator, type(task), task.settings)
        hosted = HostTask(
            "the reference simulator", make, task.observation_names, task.actions, outcome
        )
        hosted.settings, hosted.typical_steps = task.settings, task.typical_steps
        hosted.side_by_side = first.side_by_side
        hosted.channels = {name: x for name, x in task.channels.items() if name != "dynamics"}
        return hosted

    @staticmethod
    def of_spaces(name: str, spaces: Mapping[str, Any]) -> HostTask:
        """One that a policy can act for, but that nothing can fly."""
        try:
            names, own = tuple(spaces["observations"]), spaces["actions"]
            actions = (Continuous if "low" in own else Discrete)(
                **{k: tuple(x) for k, x in own.items()}
            )
        except LookupError, TypeError, AttributeError:
            raise InputError(f"the run's record of the spaces of {name} is damaged") from None
        return HostTask(name, NotImplementedError, names, actions, None)  # type: ignore[arg-type]

    def reset(self, params: None, key: Array) -> tuple[None, None, Relay]:
        observation = jax.numpy.zeros(len(self.observation_names))
        return None, None, Relay(self.actions.blank(), observation, blank(self.outcome))

    def observe(self, params: None, scene: None, state: None, flight: Relay) -> Array:
        return flight.observation

    def begin(
        self, params: None, scene: None, state: None, flight: Relay, action: Array, key: Array
    ) -> tuple[None, Relay]:
        return None, flight._replace(action=action)

    def advance(self, params: None, state: None, flight: Relay) -> Relay:
        return flight

    def ready(self, flight: Relay) -> Array:
        return jax.numpy.asarray(True)

    def finish(
        self, params: None, scene: None, state: None, flight: Relay
    ) -> tuple[None, Relay, Outcome]:
        return None, flight, flight.outcome

    def told(self, flight: Relay, answers: Array) -> Relay:
        """A batch of flights, with the rows that a `Pool` gave."""
        (leaves, structure), size = jax.tree.flatten(self.outcome), len(self.observation_names)
        columns = [answers[:, size + index].astype(leaf.dtype) for index, leaf in enumerate(leaves)]
        return Relay(flight.action, answers[:, :size], jax.tree.unflatten(structure, columns))


@functools.lru_cache(maxsize=1)
def _built(kind: Any, settings: Any) -> AnyTask:
    return kind(settings)


def _reference(simulator: Any, kind: Any, settings: Any) -> ReferenceSimulator:
    return simulator(_built(kind, settings))


def spaces_of(task: AnyTask) -> dict[str, Any]:
    return {"observations": task.observation_names, "actions": dataclasses.asdict(task.actions)}
