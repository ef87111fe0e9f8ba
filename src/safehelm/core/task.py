"""What a task is: pure functions of one episode, which the rollout loop batches and compiles."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.channel import Channel
from safehelm.core.spaces import Actions, Continuous
from safehelm.core.trees import blank


class Outcome(NamedTuple):
    """How a step went."""

    reward: Array
    penalty: Array  # taken off the reward in training only
    duration: Array  # in the unit that the discount is per
    terminated: Array
    truncated: Array
    failed: Array
    margins: dict[str, Array]  # per named constraint, the step's least; zero or less is broken
    counts: dict[str, Array]  # summed over the episode for `Task.metrics`

    @staticmethod
    def of_fixed_step(
        reward: Array,
        terminated: Array | bool,
        out_of_time: Array | bool,
        failed: Array | bool,
        margins: dict[str, Array],
        counts: dict[str, Array],
    ) -> Outcome:
        """A step of one unit of time. A failure terminates, and termination wins over the clock."""
        over = jnp.logical_or(terminated, failed)
        zero, one, truncated = jnp.float32(0), jnp.float32(1), ~over & out_of_time
        return Outcome(reward, zero, one, over, truncated, jnp.asarray(failed), margins, counts)


class SafetySignals(enum.IntFlag):
    """What a task reports. The rate of a signal that it does not report is not measured."""

    NONE = 0
    FAILURE = 1
    VIOLATION = 2


# event: it happened or not; share: from 0 to 1; amount: 0 or more; score: anything; constant: a
# setting, which has no sampling error.
MetricKind = Literal["event", "share", "amount", "score", "constant"]


class Metric(NamedTuple):
    """One value per episode, NaN where it does not apply."""

    values: np.ndarray
    kind: MetricKind = "amount"
    maximum: float | None = None  # of an amount in any episode, where that is known

    @staticmethod
    def from_step_count(totals: Mapping[str, np.ndarray], name: str) -> Metric:
        """For a total that counts steps, and so cannot exceed an episode's length."""
        return Metric(totals[name], maximum=float(totals["steps"].max(initial=0)))


class SlotFeatures(NamedTuple):
    """Network inputs for a task whose last actions each pick one of some interchangeable slots."""

    shared: Array  # (features, batch)
    slots: Array  # (features, slots, batch)
    risk: Array  # (actions, batch): 0 if safe, about 1 where failure becomes likely


class Task[Params, Scene, State, Flight](ABC):
    """A control problem whose steps may differ in length.

    An episode's data has three parts, by how often each changes:

    - the *scene* holds large tables that only `reset` and `refresh` write. Other methods must
      read its arrays by indexing, since in a batch they get views rather than copies;
    - the *state* changes once a step;
    - the *flight* changes on every tick of a step.

    An episode starts with `reset` and `refresh`. A step is `begin`, `refresh` if `stale`,
    `advance` until `ready`, and `finish`.
    """

    settings: Any  # those that it was built from
    params: Params = None  # type: ignore[assignment]  # physical, and data, so they can be swept
    observation_names: tuple[str, ...]
    actions: Actions
    typical_steps: int = (
        100  # per episode, roughly; spreads training lanes over an episode's phases
    )
    frames_per_second: float = 10  # steps, when an episode is shown
    ready_share: float = 0.25  # of the lanes, which the loop waits for before it takes decisions
    fixed_step: bool = False  # see `FixedStepTask`
    single_kernels: bool = False  # faster on a CPU if its methods are many small operations
    headline_metrics: tuple[str, ...] = ()
    # Methods or, to put off an import, references to functions of the task.
    forecast: Any = None  # gives a `Forecast`
    safety: Any = None  # gives a `Safety`
    model: Any = None  # gives a `Model`
    channels: Mapping[str, Channel] = {}  # `dynamics`, and `action` or `observation` if special
    can_fail: bool = True
    # A hosted simulator may reveal more of them as it runs.
    safety_signals: SafetySignals = SafetySignals.FAILURE | SafetySignals.VIOLATION
    slot_features: Callable[[Array], SlotFeatures] | None = None  # from a batch of observations

    @abstractmethod
    def reset(self, params: Params, key: Array) -> tuple[Scene, State, Flight]: ...

    @abstractmethod
    def observe(self, params: Params, scene: Scene, state: State, flight: Flight) -> Array: ...

    @abstractmethod
    def begin(
        self, params: Params, scene: Scene, state: State, flight: Flight, action: Array, key: Array
    ) -> tuple[State, Flight]: ...

    @abstractmethod
    def advance(self, params: Params, state: State, flight: Flight) -> Flight: ...

    @abstractmethod
    def ready(self, flight: Flight) -> Array: ...

    @abstractmethod
    def finish(
        self, params: Params, scene: Scene, state: State, flight: Flight
    ) -> tuple[State, Flight, Outcome]: ...

    def episode_of(self, params: Params, number: Array) -> Array:
        """Which of a seed's episodes is flown under this number."""
        return number

    def reset_numbered(
        self, params: Params, key: Array, number: Any
    ) -> tuple[Scene, State, Flight]:
        """`reset`, for a task that flies a table of cases."""
        return self.reset(params, key)

    def holding(self, params: Any) -> Params:
        """Its parameters, given the vehicle's. They differ for a task that wraps another."""
        return params

    def pushed(self, params: Params, push: Mapping[str, Array]) -> Params:
        """With a disturbance on these components of its dynamics channel."""
        raise NotImplementedError("a task with a dynamics channel writes `pushed`")

    def actuated(self, params: Params, command: Array, applied: Array) -> tuple[Params, Array]:
        """What to step with when a disturbance turns `command` into `applied`."""
        assert isinstance(self.actions, Continuous)
        return params, self.actions.clipped(applied)

    def stale(self, params: Params, scene: Scene, state: State) -> Array:
        """Whether the scene might not last through the step that has just begun."""
        return jnp.asarray(False)

    def refresh(self, params: Params, scene: Scene, state: State) -> tuple[Scene, State]:
        return scene, state

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        """The task's own metrics, from each episode's summed counts, return, duration and steps."""
        return {}


AnyTask = Task[Any, Any, Any, Any]


class FixedStepTask[Params, State](Task[Params, None, State, Outcome]):
    """A task whose steps take one tick each. It writes `start`, `step` and `view`."""

    ready_share = 1.0
    fixed_step = True

    @abstractmethod
    def start(self, params: Params, key: Array) -> State: ...

    @abstractmethod
    def step(
        self, params: Params, state: State, action: Array, key: Array
    ) -> tuple[State, Outcome]: ...

    @abstractmethod
    def view(self, params: Params, state: State) -> Array: ...

    def reset(self, params: Params, key: Array) -> tuple[None, State, Outcome]:
        state = self.start(params, key)
        shapes = jax.eval_shape(self.step, params, state, self.actions.blank(), key)
        return None, state, blank(shapes[1])

    def observe(self, params: Params, scene: None, state: State, flight: Any) -> Array:
        return self.view(params, state)

    def begin(
        self, params: Params, scene: None, state: State, flight: Any, action: Array, key: Array
    ) -> tuple[State, Outcome]:
        return self.step(params, state, action, key)

    def advance(self, params: Params, state: State, flight: Any) -> Any:
        return flight

    def ready(self, flight: Any) -> Array:
        return jnp.asarray(True)

    def finish(
        self, params: Params, scene: None, state: State, flight: Any
    ) -> tuple[State, Outcome, Outcome]:
        return state, flight, flight
