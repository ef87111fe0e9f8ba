"""Building a user's task: a Gymnasium environment, or a JAX task of theirs."""

import copy
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, Self

import gymnasium
import jax
import numpy as np

from safehelm.core import devices, user_code
from safehelm.core.errors import InputError
from safehelm.core.plain_data import Data
from safehelm.core.settings import TaskSettings
from safehelm.core.task import AnyTask, SafetySignals, Task
from safehelm.evaluation import checking
from safehelm.interop import gym_host
from safehelm.interop.constructors import Constructor


class OwnSettings(TaskSettings):
    """Keywords for whatever makes the task."""

    keywords: str = "{}"  # as JSON, so that they can be hashed

    @classmethod
    def read(cls, data: Mapping[str, Any], section: str = "") -> Self:
        try:
            return cls(keywords=json.dumps(dict(data), sort_keys=True))
        except TypeError, ValueError:
            raise InputError(
                "task.KEY holds numbers, text, truth values, or lists of them"
            ) from None

    def plain(self) -> Data:
        return json.loads(self.keywords)


def _given(thing: Any) -> Any:
    return thing


def maker_of(name: str) -> Callable[..., Any]:
    user_code.require(name)
    if name.startswith("gym:"):
        return functools.partial(gymnasium.make, name.removeprefix("gym:"))
    maker = user_code.imported(name)
    if isinstance(maker, Task):
        return functools.partial(_given, maker)
    if not callable(maker):
        raise InputError(
            f"{name} should be a function or class that makes a new environment or task"
        )
    return maker


def _get_margins(task: AnyTask) -> dict[str, Any]:
    world = jax.eval_shape(task.reset, task.params, np.zeros(2, np.uint32))
    return jax.eval_shape(task.finish, task.params, *world)[2].margins


def build(name: str, settings: OwnSettings) -> AnyTask:
    devices.start()
    keywords = {key: x for key, x in settings.plain().items() if key not in gym_host.OUR_KEYS}
    make = functools.partial(maker_of(name), **keywords)
    with user_code.running(name, InputError):
        task = make()
        if isinstance(task, gymnasium.Env):
            task = gym_host.task_of(name, make, task, settings.plain())
        elif not isinstance(task, Task):
            kind = type(task).__name__
            raise InputError(f"{name} gave a {kind}, not a gymnasium.Env or a safehelm task")
        elif ours := sorted(settings.plain().keys() & gym_host.OUR_KEYS):
            raise InputError(f"task.{ours[0]} is for Gymnasium environments")
        else:  # a new identity, since the caches of compiled programs are keyed by it
            task = copy.copy(task)
    if not isinstance(getattr(task, "settings", None), TaskSettings):
        task.settings = settings
    task.constructor = Constructor(name, make)
    checking.refuse(name, checking.faults_of_form(task))
    if not _get_margins(task):
        task.safety_signals &= ~SafetySignals.VIOLATION
    return task
