"""Finding a task's shield by name or in a file, and making it if need be."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from safehelm.core import devices, user_code
from safehelm.core.errors import InputError, SafehelmError, unknown
from safehelm.core.plain_data import Data, merge
from safehelm.core.registry import TASKS, MadeShield, resolve
from safehelm.core.settings import MadeSettings, ShieldSettings
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask
from safehelm.shields import own_rule
from safehelm.shields.fingerprint import hash_package_sources, hash_user_model
from safehelm.shields.made import Recipe, ShieldFile

_user_shields: dict[str, ShieldFile] = {}  # by recipe, which includes the digest of the model


def shield_settings(task: str, data: Mapping[str, Any]) -> ShieldSettings:
    """A file, named as the kind, brings the settings that it was made with."""
    shields = TASKS[task].shields
    kind = str(data.get("kind", "none")) if isinstance(data, Mapping) else "none"
    if kind == "none" or user_code.is_code(kind):
        return ShieldSettings.read(data, "shield")
    if kind in shields:
        return shields[kind].read(data, "shield")
    if not (Path(kind).is_file() or Path(kind).stem != kind):
        raise unknown(f"{task} shield", kind, ["none", *shields])
    recipe = ShieldFile.read(Path(kind)).recipe
    if misfit := recipe.misfit(recipe._replace(task=task)):
        raise InputError(f"{kind} {misfit}")
    own = {"kind": recipe.shield["kind"], "file": kind}
    return shield_settings(task, {**recipe.shield, **data, **own})


def merge_shield_changes(current: ShieldSettings, changes: Mapping[str, Any]) -> Data:
    """Lay `changes` over `current`. Another kind keeps only the keys that all kinds share."""
    data = {k: v for k, v in current.plain().items() if k in current.model_fields_set}
    if kind := changes.get("kind"):
        keys = data.keys() - {"file"} if kind == current.kind else ShieldSettings.model_fields
        data = {key: value for key, value in data.items() if key in keys}
    return merge(data, changes)


def names_new_file(
    current: ShieldSettings, new: ShieldSettings, changes: Mapping[str, Any]
) -> bool:
    """Whether `changes` name a shield file, which then takes precedence over a run's own copy.

    The copy still stands in for its original, if that has been deleted.
    """
    file = getattr(new, "file", None)
    if not file or changes.keys().isdisjoint(("kind", "file")):
        return False
    return file != getattr(current, "file", None) or Path(file).exists()


def check_same_shield(settings: ShieldSettings, kept: Path | None) -> None:
    """Refuse a named file that has been replaced since a run took its copy, `kept`."""
    file = getattr(settings, "file", None)
    if not (file and kept and Path(file).exists()):
        return
    named, own = ShieldFile.read(Path(file)), ShieldFile.read(kept)
    if misfit := own.recipe.misfit(named.recipe):
        raise InputError(
            f"a resumed run keeps its shield, which {misfit}; to use {file}, start a new run with "
            "--from"
        )


def _cached_path(task: AnyTask, recipe: Recipe) -> Path:
    """Named by the code too, so that a changed model never meets an old shield."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode())
    digest.update(hash_package_sources(task))
    return user_cache_path("safehelm") / "shields" / f"{digest.hexdigest()[:32]}.safetensors"


def _recipe(name: str, task: AnyTask, settings: MadeSettings) -> Recipe:
    model = None if name in TASKS else hash_user_model(task, settings)
    return Recipe(name, task.settings.vehicle(), settings.recipe(), model)


def make_shield(name: str, task: AnyTask, settings: MadeSettings) -> ShieldFile:
    entry = TASKS[name].shields[settings.kind]
    assert isinstance(entry, MadeShield)
    devices.start()
    return ShieldFile(_recipe(name, task, settings), resolve(entry.maker)(task, settings))


def _on_demand(name: str, task: AnyTask, settings: MadeSettings) -> ShieldFile:
    """The one that ships with the task, a cached one, or a new one."""
    recipe = _recipe(name, task, settings)
    if name not in TASKS:  # a user's task gets no entry on disk, so this process remembers it
        key = json.dumps(recipe, sort_keys=True)
        if key not in _user_shields:
            _user_shields[key] = make_shield(name, task, settings)
        return _user_shields[key]
    cached = _cached_path(task, recipe)
    for path in filter(None, (TASKS[name].shipped_shield, cached)):
        with contextlib.suppress(InputError):
            if not (found := ShieldFile.read(path)).recipe.misfit(recipe):
                return found
    found = make_shield(name, task, settings)
    with contextlib.suppress(OSError, SafehelmError):  # without a cache it is only slower
        cached.parent.mkdir(parents=True, exist_ok=True)
        found.write(cached)
    return found


def _shield_file(
    name: str, task: AnyTask, settings: ShieldSettings, kept: Path | None = None
) -> ShieldFile | None:
    """A run's own if it fits; else the named file, which must; else one made on demand."""
    if not isinstance(settings, MadeSettings):
        return None
    recipe = _recipe(name, task, settings)
    if kept:
        own = ShieldFile.read(kept)
        if not (misfit := own.recipe.misfit(recipe)):
            return own
        if own.recipe.shield["kind"] == settings.kind:
            logging.getLogger(__name__).warning(f"{kept} is not used: it {misfit}")
    if not settings.file:
        return _on_demand(name, task, settings)
    named = Path(settings.file)
    found = ShieldFile.read(kept if kept and not named.exists() else named)  # `kept` is its copy
    if misfit := found.recipe.misfit(recipe):
        raise InputError(f"{named} {misfit}; --shield {settings.kind} makes a new one")
    return found


def check_shield(name: str, task: AnyTask, settings: ShieldSettings) -> None:
    user_code.require(settings.kind)
    if settings.kind != "none" and settings.mode == "mask" and isinstance(task.actions, Continuous):
        raise InputError(
            f"{name} has continuous actions, which cannot be masked; use --mode replace"
        )


def shield_and_file(
    name: str, task: AnyTask, settings: ShieldSettings, kept: Path | None = None
) -> tuple[Any, ShieldFile | None]:
    """A `Shield` for discrete actions, a `Corrector` for continuous ones, or None."""
    if settings.kind == "none":
        return None, None
    check_shield(name, task, settings)
    if user_code.is_code(settings.kind):
        return own_rule.build(task, settings.kind), None
    entry, file = TASKS[name].shields[settings.kind], _shield_file(name, task, settings, kept)
    return entry.build(task, settings, *([file.made] if file else [])), file
