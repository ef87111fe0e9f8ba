"""What a run started with --from inherits from its source run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safehelm.core.plain_data import Data, merge
from safehelm.core.registry import ALGORITHMS, resolve
from safehelm.core.settings import check_group
from safehelm.runs.folder import RunFolder
from safehelm.runs.settings import RunSettings
from safehelm.shields.catalogue import merge_shield_changes, names_new_file

_NETWORK_KEYS = {
    "network",
    "hidden",
    "slot_hidden",
    "caution",
    "extra_caution",
    "activation",
    "normalise",
    "dueling",
}
_OBJECTIVE_KEYS = {"gamma", "reward_scale", "failure_cost"}  # they define what the critic predicts


def inherit_settings(source: RunSettings, asked: Mapping[str, Any]) -> Data:
    """Lay `asked` over the source's problem and network. The preset supplies the other keys."""
    task, shield = asked.get("task", {}), asked.get("shield", {})
    check_group(task, "task")
    check_group(shield, "shield")
    algo, robust = str(asked.get("algo", source.algo)), asked.get("robust", source.robust)
    same_objective = (algo, robust) == (source.algo, source.robust) and "preset" not in asked
    keys = _NETWORK_KEYS | _OBJECTIVE_KEYS if same_objective else _NETWORK_KEYS
    keys = keys & resolve(ALGORITHMS[algo].settings).model_fields.keys()
    disturbance = source.disturbance.model_dump(
        mode="json",
        exclude_defaults=True,
        exclude={"curriculum_steps"},  # it is derived from the run's length
    )
    inherited = {
        "algo": algo,
        "robust": robust,
        "learner": {key: value for key, value in source.learner.plain().items() if key in keys},
        "estimator": source.estimator.plain(),
        "disturbance": {} if source.robust and not robust else disturbance,
    }
    return merge(inherited, asked) | {
        "task": source.task.merge_changes(task),
        "shield": merge_shield_changes(source.shield, shield),
    }


def get_inherited_shield_file(
    source: RunFolder, settings: RunSettings, asked: Mapping[str, Any]
) -> Path | None:
    """Return the source's stored shield, unless `asked` names another file."""
    stored = source.settings()
    if names_new_file(stored.shield, settings.shield, asked.get("shield", {})):
        return None
    return source.kept_shield(stored)
