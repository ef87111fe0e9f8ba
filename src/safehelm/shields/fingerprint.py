"""Digests of the code that a shield was made from, by which an outdated shield is detected."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from safehelm.core import fusion, user_code
from safehelm.core.registry import declared
from safehelm.core.settings import LayerSettings, MadeSettings
from safehelm.core.task import AnyTask

_PACKAGE = Path(__file__).parents[1]


def hash_package_sources(task: AnyTask) -> bytes:
    """Digest a built-in task's package, `core` and `shields`, with their subpackages and data."""
    digest = hashlib.sha256()
    task_directory = Path(inspect.getfile(type(task))).parent
    for directory in (task_directory, _PACKAGE / "core", _PACKAGE / "shields"):
        for path in sorted(directory.rglob("*")):
            if path.suffix in (".py", ".csv", ".npy"):
                digest.update(path.read_bytes())
    return digest.digest()


def _simulate_step(task: AnyTask, key: Any, action: Any) -> Any:
    """Run each part of a step once. The reward is left out, since no shield depends on it."""
    params = task.params
    scene, state, flight = task.reset(params, key)
    scene, state = task.refresh(params, scene, state)
    state, flight = task.begin(params, scene, state, flight, action, key)
    flight = task.advance(params, state, flight)
    ready = task.ready(flight)
    state, flight, outcome = task.finish(params, scene, state, flight)
    ends = (outcome.terminated, outcome.truncated, outcome.failed)
    return ready, state, task.observe(params, scene, state, flight), outcome.margins, ends


def _lower_to_text(function: Callable[..., Any], *arguments: Any) -> str:
    """Return the StableHLO of a function, which includes the constants that it closes over."""
    program = jax.jit(lambda *inputs: jax.tree.leaves(function(*inputs)))
    with fusion.plainly(), jax.default_matmul_precision("highest"):  # the same text on any device
        return program.trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()


def _describe_step(task: AnyTask) -> str:
    key, action = np.zeros(2, np.uint32), task.actions.blank()
    return _lower_to_text(lambda *inputs: _simulate_step(task, *inputs), key, action)


def _describe_safety(task: AnyTask) -> list[Any]:
    safety = declared(task, "safety", "a derived shield")
    observations = np.zeros((2, len(task.observation_names)), np.float32)
    parts: list[Any] = [_describe_step(safety.trial)]
    parts += [value for name, value in safety._asdict().items() if name not in ("trial", "hazards")]
    for hazard in safety.hazards:
        grids = [grid for grid in (hazard.grid, hazard.finer) if grid]
        parts += [hazard.constraint, float(hazard.limit)]
        parts += [_lower_to_text(grid.cells, observations) for grid in grids]
    return parts


def _describe_forecast(task: AnyTask) -> list[Any]:
    forecast = declared(task, "forecast", "the safety layer")

    def predict(observation: Any, action: Any) -> Any:
        state, margins = forecast.advance(forecast.believed(observation), action)
        return state, margins, forecast.backup(state), forecast.settled and forecast.settled(state)

    observation = np.zeros(len(task.observation_names), np.float32)
    return [forecast.steps, _lower_to_text(predict, observation, task.actions.blank())]


@user_code.cache_per_command
def _hash_model(task: AnyTask, describe: Callable[[AnyTask], list[Any]]) -> str:
    if task.settings.scenario:
        task = type(task)(task.settings.usual_scenario())  # type: ignore[call-arg]
    parts = [task.actions, _describe_step(task), *describe(task)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def hash_user_model(task: AnyTask, settings: MadeSettings) -> str:
    """Digest the traced programs of a user's task that a shield of this kind depends on.

    Tracing covers the source, globals, `params` and data files alike, and ignores unrelated edits.
    """
    uses_forecast = isinstance(settings, LayerSettings)
    return _hash_model(task, _describe_forecast if uses_forecast else _describe_safety)
