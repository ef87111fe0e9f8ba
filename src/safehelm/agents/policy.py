"""A policy: all that is needed to act on a task's raw observations."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from safehelm.agents.baselines import Rule, Uniform
from safehelm.agents.estimators import EstimatingPilot, Estimator, Recall, as_learned, estimator_of
from safehelm.core import devices, fusion, noise, user_code
from safehelm.core.acting import (
    INVALID_POLICY_ACTION,
    INVALID_SHIELD_ACTION,
    Actor,
    check_faults,
)
from safehelm.core.errors import InputError, blaming, ungarbled, unknown
from safehelm.core.plain_data import Data
from safehelm.core.reference import PlanningSimulator
from safehelm.core.registry import TASKS, resolve, task_of
from safehelm.core.settings import EstimatorSettings, ShieldSettings, TaskSettings
from safehelm.core.task import AnyTask
from safehelm.core.trees import blank
from safehelm.core.wrapper import Wrapper
from safehelm.shields.catalogue import shield_and_file
from safehelm.shields.pilot import AnyPilot, pilot_of

_FAULT_KEYS = (INVALID_POLICY_ACTION, INVALID_SHIELD_ACTION)


@dataclass(frozen=True)
class Policy:
    """A trained network or a baseline, with its shield. Get one from `safehelm.load`."""

    name: str
    task_name: str
    task_settings: TaskSettings
    shield: ShieldSettings
    actor_for: Callable[[AnyTask], Actor]
    trained: bool = False
    random: bool = False  # it has no likeliest action, so it always draws one
    kept_shield: Path | None = None  # the file of the shield that it was trained with
    estimator: EstimatorSettings = field(default_factory=EstimatorSettings)
    learned_on_estimates: bool = False  # if not, an estimator only cleans its observations
    planner: str | None = None  # it sees hidden state, so only its own simulator can fly it
    own_memory: Estimator | None = None  # its features are the action
    stand_in: AnyTask | None = None  # has the spaces of a user's task, and needs none of their code
    is_external: bool = False  # a user's function, controller, model or ONNX file

    @functools.cached_property
    def task(self) -> AnyTask:
        devices.start()
        plain = self.shield.kind == "none" or user_code.is_code(self.shield.kind)
        if self.stand_in and plain and self.estimator.kind == "none":
            return self.stand_in
        return task_of(self.task_name, self.task_settings)

    def fittings(self) -> Data:
        """Its settings besides the task's, by section."""
        estimating = {"estimator": self.estimator.plain()} if self.estimator.kind != "none" else {}
        return {"shield": self.shield.plain()} | estimating

    @property
    def has_state(self) -> bool:
        return self.estimator.kind != "none" or self.own_memory is not None

    @property
    def searches(self) -> bool:
        return self.planner is not None

    def built_shield(self, task: AnyTask | None = None) -> Any:
        return shield_and_file(self.task_name, task or self.task, self.shield, self.kept_shield)[0]

    def _bare_pilot(self, task: AnyTask, view: AnyTask, samples: bool = False) -> AnyPilot:
        shield = self.built_shield(task)
        # An invalid action is an error if the user's code returns it, or if no shield replaces it.
        switches = {
            INVALID_POLICY_ACTION: np.bool_(self.is_external or shield is None),
            INVALID_SHIELD_ACTION: np.bool_(user_code.is_code(self.shield.kind)),
        }
        actor = self.actor_for(view)
        return pilot_of(task, actor, shield, self.shield, samples=samples, fault_switches=switches)

    def decider(self) -> Callable[[np.ndarray, Any, int | None], tuple[int, int, Any]]:
        """For one discrete decision after another. It starts to compile at once."""
        pilot: Any = self._bare_pilot(self.task, self.task) if self.planner else self._pilot

        def decide(seen: Array, memory: Any, *advice: Array) -> Any:
            decision = pilot(seen, self._keys(seen), memory, *advice)
            flags = [decision.faults[key] for key in _FAULT_KEYS]
            return jnp.concatenate([decision.executed, decision.proposed, *flags]), decision.memory

        seen = np.zeros((1, len(self.task.observation_names)), np.float32)
        first = blank(jax.eval_shape(decide, seen, None)[1]) if self.has_state else None
        hints = [np.zeros(1, np.int32)] * self.searches
        with fusion.plainly():
            lowered = devices.lowered(devices.hastily, decide, seen, first, *hints)
        program = devices.in_background(lowered)

        def call(seen: np.ndarray, memory: Any, advice: int | None) -> tuple[int, int, Any]:
            hint = [] if advice is None else [np.array([advice], np.int32)]
            actions, memory = program(seen[None], memory or first, *hint)
            executed, proposed, *flags = np.asarray(actions).tolist()
            self._check_faults(flags)
            return executed, proposed, memory

        return call

    def planning(self, task: AnyTask) -> tuple[PlanningSimulator, AnyPilot]:
        """A planner's simulator, and a pilot whose `inputs` are that simulator's advice."""
        if isinstance(task, Wrapper) or self.has_state:
            raise InputError(
                f"{self.name} knows its whole episode; it takes no disturbance or case"
            )
        assert self.planner
        pilot = self._bare_pilot(task, task)
        return resolve(self.planner)(task, pilot.shield), pilot

    def check_acts(self) -> None:
        if self.planner:
            raise InputError(
                f"{self.name} plans from hidden state, so it cannot act on observations; it can be "
                "evaluated and watched"
            )

    def pilot(self, task: AnyTask, *, sample: bool = False) -> AnyPilot | EstimatingPilot:
        self.check_acts()
        if self.own_memory:
            pilot, fed = self._bare_pilot(task, task), task.actions.blank().size
            return EstimatingPilot(pilot, self.own_memory, fed, task)
        estimator = estimator_of(task, self.estimator)
        view = as_learned(task, estimator) if self.learned_on_estimates else task
        pilot, fed = (
            self._bare_pilot(task, view, sample or self.random),
            len(view.observation_names),
        )
        return EstimatingPilot(pilot, estimator, fed, task) if estimator else pilot

    def act(self, observation: ArrayLike) -> Any:
        """The shielded action for one observation, or an array of them for a batch.

        The same observation always gives the same action.
        """
        if self.has_state:
            raise InputError(
                f"{self.name} has state; call `action, state = "
                "policy.step(observation, state)`, with state None at an episode's start"
            )
        return self.step(observation)[0]

    def step(self, observation: ArrayLike, state: ArrayLike | None = None) -> tuple[Any, Any]:
        """`act` for any policy. Its state is None, or a row of zeros, at an episode's start."""
        observations = self._checked(observation)
        batch, states = observations.reshape(-1, observations.shape[-1]), None
        if self.state_size:
            shape = (*observations.shape[:-1], self.state_size)
            states = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
            if states.shape != shape:
                raise InputError(f"the state should be shaped {shape}, not {states.shape}")
            states = states.reshape(len(batch), -1)
        with ungarbled():
            actions, states, flags = self._decide(batch, states)
            actions, one = np.array(actions), observations.ndim == 1
        self._check_faults(np.asarray(flags).tolist())
        actions = actions.astype(np.int64) if actions.ndim == 1 else actions
        states = None if states is None else np.array(states).reshape(shape)
        return actions[0] if one else actions, states

    def _check_faults(self, flags: list[Any]) -> None:
        """`flags` has a truth value for each of `_FAULT_KEYS`."""
        if any(flags):
            with blaming(self.name):
                check_faults(dict(zip(_FAULT_KEYS, flags, strict=True)))

    def _checked(self, observation: ArrayLike) -> np.ndarray:
        size = len(self.task.observation_names)
        try:
            observations = np.asarray(observation, np.float32)
        except TypeError, ValueError:
            raise InputError(f"an observation is an array of {size} numbers") from None
        if observations.ndim not in (1, 2) or observations.shape[-1] != size:
            shapes = f"({size},) or (batch, {size}), not {observations.shape}"
            raise InputError(f"{self.task_name} observations are shaped {shapes}")
        if not np.isfinite(observations).all():
            bad = self.task.observation_names[np.argwhere(~np.isfinite(observations))[0, -1]]
            raise InputError(f"the observation's entry {bad!r} is not finite")
        return observations

    @functools.cached_property
    def _pilot(self) -> AnyPilot | EstimatingPilot:
        return self.pilot(self.task)

    @property
    def network(self) -> Actor:
        pilot = self._pilot
        return (pilot.pilot if isinstance(pilot, EstimatingPilot) else pilot).actor

    @property
    def state_size(self) -> int:
        return self._pilot.state_size if isinstance(self._pilot, EstimatingPilot) else 0

    def _keys(self, observations: Array) -> Array | None:
        """A random policy draws from the observation, so that it too repeats itself."""

        def key_of(words: Array) -> Array:
            pairs = jnp.stack([words, ~words], 1)
            return jax.vmap(noise.subkey)(pairs, jnp.arange(len(words))).sum(0)

        words = lax.bitcast_convert_type(observations, jnp.uint32)
        return jax.vmap(key_of)(words) if self.random else None

    def _run_pilot(self, observations: Array, state: Array | None) -> tuple[Array, Any, Any]:
        """The actions, the next state and `Decision.faults`."""
        memory: Any = None if state is None else Recall(state, observations, None)
        decision = self._pilot(observations, self._keys(observations), memory)
        return decision.executed, None if state is None else decision.memory.state, decision.faults

    def traceable_step(self, seen: Array, state: Array | None) -> tuple[Array, Array | None]:
        """`step` for a batch, unchecked."""
        return self._run_pilot(seen, state)[:2]

    @functools.cached_property
    def _decide(self) -> Callable[[np.ndarray, Any], Any]:
        def decide(observations: Array, state: Array | None) -> tuple[Array, Any, Array]:
            actions, next_state, faults = self._run_pilot(observations, state)
            return actions, next_state, jnp.stack([faults[key].any() for key in _FAULT_KEYS])

        return jax.jit(decide)


@functools.lru_cache(maxsize=8)  # the same function finds the same compiled program
def _rule(builder: str, task: AnyTask) -> Rule:
    return Rule(task.actions, resolve(builder)(task))


def baseline(
    task_name: str, name: str, task_settings: TaskSettings, shield: ShieldSettings
) -> Policy:
    known, planners = TASKS[task_name].baselines, TASKS[task_name].planners
    if name not in (names := ["random", *known, *planners]):
        raise unknown(f"{task_name} baseline", name, names)

    def actor_for(task: AnyTask) -> Actor:
        if name == "random":
            return Uniform(task.actions)
        if name in planners:
            return Rule(task.actions, lambda advice: advice)
        return _rule(known[name], task)

    parts = (f"{task_name}:{name}", task_name, task_settings, shield, actor_for)
    return Policy(*parts, random=name == "random", planner=planners.get(name))
