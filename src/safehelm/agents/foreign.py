"""Policies from elsewhere: a function of one observation or of a batch, or a controller."""

import copy
import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.agents.baselines import Rule
from safehelm.core import host_calls, user_code
from safehelm.core.errors import InputError, SafehelmError
from safehelm.core.spaces import Actions
from safehelm.core.task import AnyTask

_TICKETS = 2**24 - 1  # float32 holds them exactly
_FEWEST_KEPT = 1024


def blank_action(actions: Actions) -> np.ndarray:
    discrete = actions.kind == "discrete"
    return np.zeros(() if discrete else len(actions.names), np.int32 if discrete else np.float32)


def batch_rule(name: str, decide: Callable[[np.ndarray], Any], actions: Actions) -> Rule:
    """For a function that takes a whole batch on the host."""
    blank = blank_action(actions)

    def checked(observations: np.ndarray) -> np.ndarray:
        return checked_batch(decide(observations), actions, len(observations))

    def call(observations: Array) -> Array:
        shapes = jax.ShapeDtypeStruct((len(observations), *blank.shape), blank.dtype)
        return host_calls.on_host(name, checked, shapes, observations)

    return Rule(actions, call)


def finite(rows: np.ndarray) -> np.ndarray:
    """Idle lanes can hold anything."""
    return np.where(abs(rows) < 1e30, rows, np.float32(0))


def checked_batch(answer: Any, actions: Actions, count: int) -> np.ndarray:
    wanted, answer = (count, *blank_action(actions).shape), np.asarray(answer)
    return actions.checked(
        answer.reshape(wanted) if answer.size == np.prod(wanted) else answer, (count,)
    )


@functools.lru_cache(maxsize=8)
def following(task: AnyTask) -> Rule:
    """The actor of a policy whose memory has already chosen the action."""
    blank = blank_action(task.actions)
    return Rule(task.actions, lambda chosen: chosen.reshape(-1, *blank.shape).astype(blank.dtype))


class Copies:
    """An `Estimator` that gives each episode a copy of a controller. Its state is a ticket."""

    size = 1

    def __init__(
        self,
        name: str,
        fresh: Callable[[], Any],
        task: AnyTask,
        convert_observation: Callable[[Any], Any],
    ) -> None:
        self._name, self._fresh, self._actions = name, fresh, task.actions
        self._convert_observation = convert_observation
        self.names = task.actions.names[: blank_action(task.actions).size]
        self._rounds_kept = 4 if task.fixed_step else 400  # an episode is not asked in every round
        self._held: OrderedDict[int, Any] = OrderedDict()
        self._issued, self._room = 0, _FEWEST_KEPT

    def _one(self, observation: np.ndarray, ticket: float) -> np.ndarray:
        if not ticket:
            self._issued = ticket = self._issued % _TICKETS + 1
            self._held[self._issued] = self._fresh()
        elif ticket not in self._held:
            raise SafehelmError(f"{self._name}: this state is too old, and has been forgotten")
        self._held.move_to_end(int(ticket))
        controller = self._held[int(ticket)]
        action = self._actions.answered(controller(self._convert_observation(observation)))
        return np.append(action, np.float32(ticket))

    def _all(self, observations: np.ndarray, tickets: np.ndarray) -> np.ndarray:
        blank = np.zeros(len(self.names) + 1, np.float32)
        rows = host_calls.row_by_row(self._one, blank, observations, tickets[:, 0])
        self._room = max(self._room, self._rounds_kept * len(rows))
        while len(self._held) > self._room:
            self._held.popitem(last=False)
        return rows

    def __call__(self, observations: Array, actions: Array, state: Array, started: Array) -> Any:
        shapes = jax.ShapeDtypeStruct((len(observations), len(self.names) + 1), jnp.float32)
        rows = host_calls.on_host(self._name, self._all, shapes, observations, state)
        return rows[:, :-1], rows[:, -1:]


def _needs_no_argument(given: Any) -> bool:
    try:
        inspect.signature(given).bind()
    except TypeError, ValueError:
        return False
    return inspect.isclass(given) or not inspect.signature(given).parameters


def _reset_copy(controller: Any) -> Any:
    fresh = copy.deepcopy(controller)
    getattr(getattr(fresh, "__self__", fresh), "reset", lambda: None)()
    return fresh


def import_policy(name: str) -> tuple[Any, Callable[[], Any] | None]:
    """The policy and its factory, if `name` is a class or a function without parameters."""
    imported = user_code.imported(name)
    if not (callable(imported) and _needs_no_argument(imported)):
        return imported, None
    with user_code.running(name, InputError):
        return imported(), imported


def adapt_callable(
    name: str,
    policy: Any,
    factory: Callable[[], Any] | None,
    task: AnyTask,
    convert_observation: Callable[[Any], Any],
) -> Rule | Copies:
    """`policy` is called with `convert_observation` of one flat observation."""
    if not callable(policy):
        raise InputError(f"{name} should be callable with an observation, or have `predict`")

    def select_action(function: Any, observation: Any) -> Any:
        return _first(function(convert_observation(observation)))

    examples = host_calls.probes(len(task.observation_names))
    is_function = inspect.isfunction(policy)
    with user_code.running(name, InputError):
        pristine = copy.deepcopy(policy)  # a function is returned as it is
    if not hasattr(getattr(policy, "__self__", policy), "reset") and host_calls.repeats_itself(
        functools.partial(select_action, copy.deepcopy(policy)), examples
    ):
        act = functools.partial(select_action, policy)
        parts = (act, task.actions.answered, blank_action(task.actions), examples)
        return Rule(task.actions, host_calls.for_batches(name, *parts))
    if not is_function:
        factory = functools.partial(_reset_copy, pristine)
    if factory is None:
        raise InputError(
            f"{name} answers differently when asked again. Episodes are flown side by side, so "
            "make it a class with __call__; each episode then gets its own copy"
        )
    return Copies(name, factory, task, convert_observation)


def _first(answer: Any) -> Any:
    """Stable-Baselines3's `predict` gives the action with a state of None."""
    return (
        answer[0]
        if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None
        else answer
    )
