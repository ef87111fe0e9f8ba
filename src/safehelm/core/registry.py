"""What exists, by name. Entries hold "module:attribute" strings, so that listing imports no JAX."""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safehelm.core import user_code
from safehelm.core.errors import InputError, unknown


@dataclass(frozen=True)
class Component:
    """Something that is built from its own kind of settings."""

    summary: str
    settings: Any  # a reference, or the class itself
    factory: Any

    def read(self, data: Mapping[str, Any], section: str) -> Any:
        return resolve(self.settings).read(data, section)

    def build(self, *arguments: Any) -> Any:
        return resolve(self.factory)(*arguments)


@dataclass(frozen=True)
class AlgorithmEntry(Component):
    actions: tuple[str, ...] = ("discrete", "continuous")  # the kinds that it suits
    based_on: str | None = None  # the algorithm whose presets it starts from


@dataclass(frozen=True)
class MadeShield(Component):
    """Its factory also takes what `maker` made from the task and the settings."""

    maker: str


@dataclass(frozen=True)
class TaskEntry(Component):
    gymnasium_name: str | None = None  # as in safehelm/NAME-v0
    drawing: str | None = None  # called with a canvas, the task, its scene and the moments so far
    # Besides `random`. Each builds, from the task, a function from observations to actions.
    baselines: Mapping[str, str] = field(default_factory=dict)
    planners: Mapping[str, str] = field(default_factory=dict)  # each a `PlanningSimulator`
    shields: Mapping[str, Component] = field(default_factory=dict)  # built from task and settings
    default_shield: str = "none"
    shipped_shield: Path | None = None  # a shield file for the default settings
    reference: str | None = None  # builds a `ReferenceSimulator` from the task
    exact: str | None = None  # an `ExactScorer`, which serves as the reference instead
    scheduler: str | None = None  # writes what `safehelm plan` asks for
    suggested: str | None = None  # makes `presets` from the task, where there can be no tuned ones
    # Run settings by algorithm and preset name. "default" is what `train` uses unless told.
    presets: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    # What `robust = true` lays over a preset: for every algorithm under "all", and by algorithm.
    robust: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    on_reference: Mapping[str, Any] = field(default_factory=dict)  # the same, for training there


class Registry[Entry](dict[str, Entry]):
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.families: dict[str, Callable[[str], Entry]] = {}  # users' own, by prefix

    def __missing__(self, name: str) -> Entry:
        prefix, colon, _ = name.partition(":")
        if colon and prefix in self.families:
            return self.families[prefix](name)
        raise unknown(self._kind, name, self)


def resolve(reference: Any) -> Any:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


def declared(task: Any, part: str, needed_by: str) -> Any:
    """A task's `forecast`, `safety` or `model`: a method, or a reference to a function of it."""
    if (builder := getattr(task, part)) is None:
        raise InputError(
            f"{needed_by} needs a task that declares a `{part}`, and this one does not"
        )
    return resolve(builder)(task) if isinstance(builder, str) else builder()


PREDICTIVE = Component(
    summary="Look ahead with the model, and step in while a backup controller still can",
    settings="safehelm.core.settings:PredictiveSettings",
    factory="safehelm.shields.predictive:build",
)
DERIVED = {
    kind: MadeShield(
        summary=f"Forbid what simulation shows to be risky {when}",
        settings="safehelm.core.settings:DerivedSettings",
        factory="safehelm.shields.derived:build",
        maker="safehelm.shields.derived:make",
    )
    for kind, when in {
        "one-step": "in this step",
        "two-step": "in this step, or to leave no way out",
        "q-optimal": "within a horizon",
    }.items()
}
SAFETY_LAYER = MadeShield(
    summary="Project each action onto learned models of the constraints",
    settings="safehelm.core.settings:LayerSettings",
    factory="safehelm.shields.layer:build",
    maker="safehelm.shields.layer_fitting:make",
)
TASKS: Registry[TaskEntry] = Registry("task")
ALGORITHMS: Registry[AlgorithmEntry] = Registry("algorithm")


def _build_task(name: str, settings: Any) -> Any:
    return TASKS[name].build(settings)


_get_registered_task = functools.lru_cache(maxsize=8)(_build_task)
_get_user_task = user_code.cache_per_command(_build_task)


def task_of(name: str, settings: Any) -> Any:
    """The same object for the same settings, so that what was compiled for it is found again.

    A user's task is built again in each command, since its code and parameters may have changed.
    """
    return (_get_registered_task if name in TASKS else _get_user_task)(name, settings)
