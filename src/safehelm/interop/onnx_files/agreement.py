"""The check that an ONNX model acts as its policy does, on every probe.

Two runtimes round differently, so they can break a tie differently. The check therefore bounds the
backward error: an action that differs from the policy's must be one that the policy takes on an
observation within rounding error of the probe.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from safehelm.agents.policy import Policy
from safehelm.core.errors import SafehelmError
from safehelm.core.spaces import Actions, Continuous
from safehelm.interop.onnx_files.reading import session_of

_PROBE_COUNT = 256
_STEPS_WITH_STATE = 3  # later actions depend on `next_state`
_ACTION_TOLERANCE = 1e-4  # a fraction of a continuous action's range
_RELATIVE_ROUNDING = 1e-5  # about 100 float32 ulps


def create_probes(step_count: int, size: int) -> np.ndarray:
    """Observations shaped (step, probe, `size`): ordinary, very large, and non-finite ones."""
    generator, quarter = np.random.default_rng(0), _PROBE_COUNT // 4
    ordinary, large = np.geomspace(0.01, 3, 2 * quarter), np.geomspace(3, 1e12, quarter)
    scales = np.concatenate([ordinary, large, ordinary[::2]])
    probes = generator.standard_normal((step_count, _PROBE_COUNT, size)) * scales[:, None]
    components = np.resize(generator.permutation(size), quarter)
    values = generator.choice([np.nan, np.inf, -np.inf], quarter)
    probes[-1, np.arange(3 * quarter, _PROBE_COUNT), components] = values
    return probes.astype(np.float32)


def _run_steps(step: Callable[..., Any], observations: np.ndarray, state_size: int) -> np.ndarray:
    """The actions of `step`, shaped (step, probe, component)."""
    state = np.zeros((_PROBE_COUNT, state_size), np.float32) if state_size else None
    actions = []
    for batch in observations:
        action, state = step(batch, state)
        actions.append(np.reshape(action, (_PROBE_COUNT, -1)))
    return np.stack(actions)


def _is_among(space: Actions, actions: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Whether each action is one of `references` (first axis) or, if continuous, in their range."""
    if not isinstance(space, Continuous):
        return (actions == references).any(axis=0)
    tolerance = _ACTION_TOLERANCE * np.subtract(space.high, space.low)
    lowest, highest = np.fmin.reduce(references), np.fmax.reduce(references)
    is_inside = (lowest - tolerance <= actions) & (actions <= highest + tolerance)
    return is_inside | (np.isnan(actions) & np.isnan(references).any(axis=0))


def check_agreement(policy: Policy, model: bytes) -> None:
    session, space, state_size = session_of(model), policy.task.actions, policy.state_size
    step_policy = jax.jit(lambda observations, state: policy.traceable_step(observations, state))

    def step_model(observations: np.ndarray, state: np.ndarray | None) -> Any:
        if state is None:
            return *session.run(["action"], {"observation": observations}), None
        return session.run(["action", "next_state"], {"observation": observations, "state": state})

    step_count = _STEPS_WITH_STATE if state_size else 1
    probes = create_probes(step_count, len(policy.task.observation_names))
    actual, expected = (_run_steps(step, probes, state_size) for step in (step_model, step_policy))
    agrees = _is_among(space, actual, expected[None]).all(axis=(0, 2))
    generator = np.random.default_rng(0)
    for index in np.flatnonzero(~agrees):
        factors = 1 + generator.uniform(-_RELATIVE_ROUNDING, _RELATIVE_ROUNDING, probes.shape)
        neighbors = (probes[:, index, None] * factors).astype(np.float32)
        references = _run_steps(step_policy, neighbors, state_size).swapaxes(0, 1)
        if not _is_among(space, actual[:, index], references).all():
            raise SafehelmError(
                f"the ONNX form of {policy.name} acts differently, so it was not written: on probe "
                f"{index} it gives {actual[:, index].ravel()}, not {expected[:, index].ravel()}"
            )
