"""From a target's name to a policy."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from pydantic import Field

from safehelm.agents.baselines import Uniform
from safehelm.agents.policy import Policy, baseline
from safehelm.core import devices
from safehelm.core.acting import Actor
from safehelm.core.errors import InputError
from safehelm.core.host_task import HostTask
from safehelm.core.plain_data import Data, merge
from safehelm.core.registry import ALGORITHMS, TASKS, task_of
from safehelm.core.settings import EstimatorSettings, Settings, ShieldSettings, check_group
from safehelm.core.task import AnyTask
from safehelm.core.user_code import is_code
from safehelm.runs.folder import RunFolder
from safehelm.runs.settings import RunSettings
from safehelm.shields.catalogue import merge_shield_changes, names_new_file, shield_settings


class Changes(Settings):
    task: Any = Field(default_factory=dict)
    shield: Any = Field(default_factory=dict)
    estimator: Any = Field(default_factory=dict)


def split(asked: Mapping[str, Any]) -> tuple[Data, Data]:
    """What changes a policy, and what is for the test."""
    own = {key: value for key, value in asked.items() if key in Changes.model_fields}
    return own, {key: value for key, value in asked.items() if key not in own}


def changed(policy: Policy, asked: Mapping[str, Any]) -> Policy:
    """The policy with other task, shield or estimator settings."""
    changes = Changes.read(asked)
    for section, data in changes:
        check_group(data, section)
    shield = shield_settings(policy.task_name, merge_shield_changes(policy.shield, changes.shield))
    task = policy.task_settings.merge_changes(changes.task)
    estimator_data = merge(policy.estimator.plain(), changes.estimator)
    estimator = EstimatorSettings.read(estimator_data, "estimator")
    if policy.learned_on_estimates and estimator != policy.estimator:
        raise InputError(f"{policy.name} was trained with its estimator, which cannot be changed")
    if policy.own_memory and estimator.kind != "none":
        raise InputError(f"{policy.name} has state of its own, so it takes no estimator")
    if estimator.kind == "history" and not policy.learned_on_estimates:
        raise InputError(f"{policy.name} was not trained with a history, so it cannot use one")
    return replace(
        policy,
        estimator=estimator,
        task_settings=TASKS[policy.task_name].read(task, "task"),
        shield=shield,
        kept_shield=None
        if names_new_file(policy.shield, shield, changes.shield)
        else policy.kept_shield,
    )


def apply_default_shield(policy: Policy) -> Policy:
    """Give an untrained policy its task's default shield, unless a shield or "none" was named."""
    if policy.trained or "kind" in policy.shield.model_fields_set:
        return policy
    return changed(policy, {"shield": {"kind": TASKS[policy.task_name].default_shield}})


def beside(run: Policy, policy: Policy) -> Policy:
    """A baseline with no task settings of its own takes those of the run that it is tested with."""
    own = policy.trained or policy.task_settings != type(policy.task_settings)()
    if own or policy.task_name != run.task_name:
        return policy
    return replace(policy, task_settings=run.task_settings)


def stages(target: str | Path, count: int) -> list[Policy]:
    """A run's policy at `count` evenly spread checkpoints, from the first to the last."""
    latest = load(target)
    if not latest.trained:
        return [latest]
    stored = list(RunFolder(Path(target)).checkpoints())
    wanted = (stored[-1] * index / (count - 1) for index in range(count))
    nearest = {min(stored, key=lambda steps: abs(steps - aim)) for aim in wanted}
    return [load(target, steps) for steps in sorted(nearest)]


def outline(name: str, settings: RunSettings) -> Policy:
    """What a run's policy will be, but for its weights."""
    return Policy(
        name,
        settings.task_name,
        settings.task,
        settings.shield,
        lambda task: Uniform(task.actions),
        trained=True,
        estimator=settings.estimator,
        learned_on_estimates=settings.estimator.kind != "none",
    )


def load(target: str | Path, checkpoint: int | None = None) -> Policy:
    """A run folder, or TASK:BASELINE."""
    devices.start()
    path = Path(target)
    if isinstance(target, str) and not path.exists():
        task_name, colon, name = target.rpartition(":")
        if target.partition(":")[0] in TASKS.families and name != "random":
            raise InputError(
                f"{target}: a policy of your own needs --task, and a task's one baseline is "
                f"{target}:random"
            )
        if colon and (path.name == target or target.partition(":")[0] in TASKS.families):
            return baseline(
                task_name, name, TASKS[task_name].read({}, "task"), ShieldSettings.read({})
            )
        if target in TASKS:
            raise InputError(
                f"{target} is a task; name a run folder, or a baseline like {target}:random"
            )

    folder = RunFolder(path)
    settings, stored = folder.settings(), folder.policy(checkpoint)

    def actor_for(task: AnyTask) -> Actor:
        learner = ALGORITHMS[settings.algo].build(task, settings.learner)
        return stored.into(
            jax.eval_shape(lambda: learner.actor(learner.init(jax.random.PRNGKey(0))))
        )

    name = str(target) if checkpoint is None else f"{target} at {checkpoint:,} steps"
    kept = folder.kept_shield(settings)
    spaces, plain = folder.record().get("spaces"), getattr(settings.learner, "network", "") == "mlp"
    stand_in = HostTask.of_spaces(settings.task_name, spaces) if spaces and plain else None
    return replace(
        outline(name, settings), actor_for=actor_for, kept_shield=kept, stand_in=stand_in
    )


def moved(policy: Policy, task_name: str) -> Policy:
    """The policy for another task with the same spaces."""
    if task_name == policy.task_name:
        return policy
    if not policy.trained or not (policy.shield.kind == "none" or is_code(policy.shield.kind)):
        part = f"its {policy.shield.kind} shield" if policy.trained else "it"
        raise InputError(f"{policy.name}: {part} is for {policy.task_name}, not {task_name}")
    settings = TASKS[task_name].read({}, "task")
    own, other = policy.task, task_of(task_name, settings)
    outlines = [
        (len(t.observation_names), replace(t.actions, names=("",) * len(t.actions.names)))
        for t in (own, other)
    ]
    if outlines[0] != outlines[1]:
        raise InputError(f"{policy.name} has other observations or actions than {task_name}")
    return replace(policy, task_name=task_name, task_settings=settings, stand_in=None)
