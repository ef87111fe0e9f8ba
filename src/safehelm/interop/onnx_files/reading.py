"""An ONNX file as a policy."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import onnxruntime
from jax import Array

from safehelm.agents import foreign
from safehelm.agents.baselines import Rule
from safehelm.core import host_calls
from safehelm.core.errors import InputError
from safehelm.core.task import AnyTask


def session_of(model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class _Model:
    """For a file with state, an `Estimator` whose features are the action."""

    def __init__(self, path: str, session: Any, task: AnyTask) -> None:
        self._session = session
        shapes = {each.name: each.shape for each in self._session.get_inputs()}
        outputs, size = (
            [each.name for each in self._session.get_outputs()],
            len(task.observation_names),
        )
        # A model's only input is its observation, whatever its name.
        self.size = shapes.pop("state")[-1] if len(shapes) > 1 and "state" in shapes else 0
        if not isinstance(self.size, int) or (self.size and "next_state" not in outputs):
            raise InputError(
                f"{path} has a second input, `state`, so it should have a fixed size and an "
                "output `next_state`"
            )
        if len(shapes) != 1 or len(shape := next(iter(shapes.values()))) != 2 or shape[1] != size:
            raise InputError(
                f"{path} takes {shapes}, but should take one input, shaped [batch, {size}]"
            )
        self._path, self._actions, self._input = path, task.actions, next(iter(shapes))
        first_output = next((x for x in outputs if x != "next_state"), outputs[0])
        self._outputs = [
            "action" if "action" in outputs else first_output,
            *["next_state"] * bool(self.size),
        ]
        self._one_by_one = shape[0] == 1
        self.names = task.actions.names[: foreign.blank_action(task.actions).size]

    def run(self, observations: np.ndarray, *state: np.ndarray) -> list[np.ndarray]:
        if self._one_by_one and len(observations) > 1:
            rows = (
                self.run(*(x[None] for x in row)) for row in zip(observations, *state, strict=True)
            )
            return [np.vstack(column) for column in zip(*rows, strict=True)]
        given = zip((self._input, "state"), (observations, *state), strict=False)
        actions, *next_state = self._session.run(self._outputs, dict(given))
        # A shield in the file must see a non-finite observation. Idle lanes can hold one too, so
        # a non-finite action for such a row is no error.
        is_ordinary = (foreign.finite(observations) == observations).all(axis=1)
        if not is_ordinary.all():
            actions = actions.reshape(len(observations), -1)
            actions = np.where(is_ordinary[:, None] | np.isfinite(actions), actions, 0)
        return [actions, *next_state]

    def __call__(self, observations: Array, actions: Array, state: Array, started: Array) -> Any:
        def step(*rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chosen, later = self.run(*rows)
            chosen = foreign.checked_batch(chosen, self._actions, len(later))
            return chosen.reshape(len(later), -1).astype(np.float32), later

        shapes = [
            jax.ShapeDtypeStruct((len(state), n), np.float32) for n in (len(self.names), self.size)
        ]
        return host_calls.on_host(self._path, step, tuple(shapes), observations, state)


def load_adapter(path: str) -> Callable[[AnyTask], Rule | _Model]:
    """Read the file. The result adapts it to a task."""
    try:
        session = session_of(path)
    except Exception as error:  # onnxruntime's errors share no base class
        raise InputError(f"{path} is not an ONNX model that can be run: {error}") from None
    return functools.partial(_adapt_model, path, session)


def _adapt_model(path: str, session: Any, task: AnyTask) -> Rule | _Model:
    model = _Model(path, session, task)
    return (
        model if model.size else foreign.batch_rule(path, lambda x: model.run(x)[0], task.actions)
    )
