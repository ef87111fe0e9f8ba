"""From whatever a user names as a target to policies."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from safehelm.agents import foreign
from safehelm.agents.baselines import Rule
from safehelm.agents.policy import Policy
from safehelm.core import user_code
from safehelm.core.acting import MaskableActor
from safehelm.core.errors import InputError
from safehelm.core.extras import require
from safehelm.core.registry import TASKS, resolve
from safehelm.core.settings import ShieldSettings
from safehelm.core.task import AnyTask
from safehelm.runs import loading
from safehelm.runs.folder import RunFolder

_PYTHON_LOADER = "safehelm.interop.external_policies:load_adapter"
_ONNX_LOADER = "safehelm.interop.onnx_files.reading:load_adapter"


@user_code.cache_per_command
def _adapt(adapter: Callable[[AnyTask], Any], task: AnyTask) -> Any:
    """Each command traces a user's function again, since the globals that it reads may change."""
    return adapter(task)


def _foreign(name: str, loader: str, task_name: str | None, changes: Any) -> Policy:
    if task_name is None:
        raise InputError(f"{name} needs --task, to say what it is a policy for")
    settings = TASKS[task_name].read(changes or {}, "task")
    policy = Policy(
        name, task_name, settings, ShieldSettings(), foreign.following, is_external=True
    )
    task, adapter = policy.task, resolve(loader)(name)
    adapted = _adapt(adapter, task)
    if isinstance(adapted, MaskableActor):
        policy = replace(policy, shield=ShieldSettings(mode="mask"))
    elif not isinstance(adapted, Rule):
        return replace(policy, own_memory=adapted)
    return replace(policy, actor_for=functools.partial(_adapt, adapter))


def _one(target: Any, task_name: str | None, changes: Any, checkpoints: int | None) -> list[Policy]:
    if isinstance(target, Policy):
        return [target]
    if not isinstance(target, str | os.PathLike):
        return [_foreign(user_code.allow(target), _PYTHON_LOADER, task_name, changes)]
    name = os.fspath(target)
    if name.lower().endswith(".onnx"):
        require("onnxruntime", "onnx", name)
        return [_foreign(name, _ONNX_LOADER, task_name, changes)]
    if name.startswith("py:") and not (name.endswith(":random") and name.count(":") > 2):
        return [_foreign(user_code.allow(name), _PYTHON_LOADER, task_name, changes)]
    if name.endswith(":random"):
        user_code.allow(name.removesuffix(":random"))
    places: Any = RunFolder(Path(name)).seeds() or [
        target if isinstance(target, str) else Path(name)
    ]
    if checkpoints:
        return [policy for place in places for policy in loading.stages(place, checkpoints)]
    return [loading.load(place) for place in places]


def policies(
    targets: Any, sections: Mapping[str, Any], task: Any = None, checkpoints: int | None = None
) -> list[Policy]:
    """With `sections` changed. Baselines take the task settings of the first trained one."""
    name, listed = (
        user_code.allow(task),
        targets if isinstance(targets, list | tuple) else [targets],
    )
    found = [x for target in listed for x in _one(target, name, sections.get("task"), checkpoints)]
    if not found:
        raise InputError("name at least one target")
    found = [loading.moved(policy, name or policy.task_name) for policy in found]
    first = next((policy for policy in found if policy.trained), found[0])
    return [loading.changed(loading.beside(first, policy), sections) for policy in found]
