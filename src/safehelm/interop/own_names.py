"""Registry entries for users' own tasks and algorithms. Looking a task up imports nothing."""

import functools
from typing import Any

from safehelm.core import user_code
from safehelm.core.errors import InputError
from safehelm.core.registry import (
    ALGORITHMS,
    DERIVED,
    PREDICTIVE,
    SAFETY_LAYER,
    TASKS,
    AlgorithmEntry,
    TaskEntry,
    resolve,
)

_HERE = "safehelm.interop.own_tasks"


def _build(name: str, settings: Any) -> Any:
    return resolve(f"{_HERE}:build")(name, settings)


def _task(name: str) -> TaskEntry:
    modelled = {"predictive": PREDICTIVE, "safety-layer": SAFETY_LAYER, **DERIVED}
    return TaskEntry(
        summary="A task of your own",
        settings=f"{_HERE}:OwnSettings",
        factory=functools.partial(_build, name),
        shields=modelled if name.startswith("py:") else {},
        suggested="safehelm.interop.own_presets:suggested",
    )


def _algorithm(name: str) -> AlgorithmEntry:
    learner = user_code.imported(name)
    if not (hasattr(learner, "Settings") and hasattr(learner, "update")):
        raise InputError(f"{name} should be a learner class, with `Settings` and `update`")
    suits = getattr(learner, "suits", ("discrete", "continuous"))
    return AlgorithmEntry("", learner.Settings, learner, suits, getattr(learner, "based_on", None))


def register() -> None:
    TASKS.families.update(gym=_task, py=_task)
    ALGORITHMS.families.update(py=_algorithm)
