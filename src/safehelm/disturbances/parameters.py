"""Changing a task's physical parameters while its policy and its shield keep the nominal ones.

A built-in task's parameters are its settings. Those of a user's task or environment are the
arguments of its constructor, and the fields of a JAX task's `params`.
"""

import contextlib
import functools
import json
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import numpy as np

from safehelm.core.errors import InputError, unknown
from safehelm.core.host_task import HostTask
from safehelm.core.task import AnyTask

PREFIX = "task."


class OutOfRangeError(InputError):
    pass


class Constructor(Protocol):
    """The `constructor` attribute of a user's task."""

    def get_arguments(self) -> dict[str, Any]:
        """Return the nominal value of each keyword argument."""

    def build(self, arguments: Mapping[str, Any]) -> Any:
        """Return a new task or Gymnasium environment. Raise `InputError` if that fails."""


def _get_constructor(task: AnyTask) -> Constructor | None:
    return getattr(task, "constructor", None)


def _get_fields(params: Any) -> dict[str, Any]:
    return params if isinstance(params, dict) else getattr(params, "_asdict", dict)()


@functools.lru_cache(maxsize=8)
def _get_arguments(task: AnyTask) -> dict[str, Any]:
    constructor = _get_constructor(task)
    return constructor.get_arguments() if constructor else {}


@functools.lru_cache(maxsize=8)
def get_nominal_values(task: AnyTask) -> dict[str, Any]:
    """Return the value of every KEY that `task.KEY` can name, physical or not."""
    if not _get_constructor(task):
        return dict.fromkeys(type(task.settings).model_fields) | task.settings.plain()
    return _get_fields(task.params) | _get_arguments(task)


def _get_nominal_value(task: AnyTask, key: str) -> Any:
    if key not in (values := get_nominal_values(task)):
        if not values:
            raise InputError(
                f"task.{key} cannot be varied: this task has no constructor arguments and no "
                "named params"
            )
        raise unknown("task setting", key, values)
    return values[key]


def _not_physical(task: AnyTask, key: str) -> InputError:
    compiled_user_task = _get_constructor(task) and not isinstance(task, HostTask)
    hint = "; store it as a float in self.params, and read it from the params argument"
    return InputError(
        f"task.{key} is not a physical parameter that can be varied"
        + (hint if compiled_user_task else "")
    )


def _construct(task: AnyTask, values: Mapping[str, Any]) -> Any:
    """Return a new task or environment. `values` that are only fields of params are skipped."""
    constructor = _get_constructor(task)
    try:
        if constructor is None:
            settings = task.settings.read(task.settings.plain() | dict(values), "task")
        else:
            return constructor.build({k: x for k, x in values.items() if k in _get_arguments(task)})
    except InputError as error:
        assignments = "".join(f"task.{key} = {value}: " for key, value in values.items())
        raise OutOfRangeError(f"{assignments if constructor else ''}{error}") from None
    return type(task)(settings)  # type: ignore[call-arg]


def build_params(task: AnyTask, values: Mapping[str, Any]) -> Any:
    """`params_with` for a JAX task, without the check that `values` are physical parameters."""
    params = _construct(task, values).params
    if _get_constructor(task) is None:
        return params
    fields = {k: np.float32(x) for k, x in values.items() if k not in _get_arguments(task)}
    if not fields:
        return params
    return params | fields if isinstance(params, dict) else params._replace(**fields)


@functools.lru_cache(maxsize=256)
def _check_environment(task: AnyTask, values_json: str) -> None:
    """Check that the constructor accepts these values, and that the spaces still fit a policy."""
    values = json.loads(values_json)
    with (
        contextlib.closing(_construct(task, {})) as original,
        contextlib.closing(_construct(task, values)) as modified,
    ):
        shapes = {environment.observation_space.shape for environment in (original, modified)}
        if len(shapes) > 1 or original.action_space != modified.action_space:
            raise InputError(
                f"task.{', task.'.join(values)} cannot be varied: it changes the environment's "
                "action space or the shape of its observations"
            )


def params_with(task: AnyTask, values: Mapping[str, Any]) -> Any:
    """Return the task's physical parameters with `values` changed.

    Those of a `HostTask` are the changed constructor arguments alone.
    """
    if not values:
        return task.params
    if isinstance(task, HostTask):
        for key in values:
            nominal(task, key)
        _check_environment(task, json.dumps(values))
        return {key: np.float32(value) for key, value in values.items()}
    for key, value in values.items():
        if not np.array_equal(value, _get_nominal_value(task, key)):
            _check_physical(task, key, value)
    return build_params(task, values)


def _check_physical(task: AnyTask, key: str, value: Any) -> None:
    """Check that `value` changes floats in the task's params, and nothing else in them."""
    before, after = map(jax.tree.leaves, (task.params, build_params(task, {key: value})))
    if list(map(np.shape, before)) != list(map(np.shape, after)):
        raise _not_physical(task, key)
    pairs = zip(before, after, strict=True)
    kinds = {np.asarray(new).dtype.kind for old, new in pairs if not np.array_equal(old, new)}
    if kinds != {"f"} and not _rounds_to_nominal(task, key, value):
        raise _not_physical(task, key)


def _rounds_to_nominal(task: AnyTask, key: str, value: Any) -> bool:
    return np.array_equal(np.float32(value), np.float32(nominal(task, key)))


def _lower_step(task: AnyTask, params: Any) -> str:
    def run_step(params: Any, action: Any, key: Any) -> Any:
        scene, state, flight = task.reset(params, key)
        state, flight = task.begin(params, scene, state, flight, action, key)
        stale, (scene, state) = task.stale(params, scene, state), task.refresh(params, scene, state)
        finished = task.finish(params, scene, state, task.advance(params, state, flight))
        return stale, finished, task.observe(params, scene, *finished[:2])

    return jax.jit(run_step).lower(params, task.actions.blank(), np.zeros(2, np.uint32)).as_text()


def check_only_params_change(task: AnyTask, values: Mapping[str, Any]) -> None:
    """Refuse a constructor argument that a user's JAX task also reads from outside its params."""
    if isinstance(task, HostTask):
        return
    for key in values.keys() & _get_arguments(task).keys():
        modified = _construct(task, {key: values[key]})
        programs = {_lower_step(each, task.params) for each in (task, modified)}
        if modified.actions != task.actions or len(programs) > 1:
            raise InputError(
                f"task.{key} cannot be varied: it changes the task outside self.params. Store it "
                "only there, and read it from the params argument"
            )


def nominal(task: AnyTask, channel: str) -> np.ndarray:
    """Return the nominal value of the physical parameter `task.KEY`."""
    key, constructor = channel.removeprefix(PREFIX), _get_constructor(task)
    kinds = "fi" if constructor else "f"  # a user may write mass=2 for a float
    setting = _get_nominal_value(task, key)
    with contextlib.suppress(ValueError):  # a ragged list
        value = np.asarray(setting)
        is_reference = isinstance(task, HostTask) and not constructor
        if value.size and value.dtype.kind in kinds and not is_reference:
            return value.astype(float)
    raise _not_physical(task, key)


def offset_value(task: AnyTask, channel: str, offset: float) -> dict[str, Any]:
    """Return `values` for `params_with`, with `offset` added to each number of one parameter."""
    return {channel.removeprefix(PREFIX): (nominal(task, channel) + offset).tolist()}
