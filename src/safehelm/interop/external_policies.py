"""A user's function, controller or model as a policy, with observations in their own space."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from safehelm.agents import foreign
from safehelm.agents.baselines import Rule
from safehelm.core import host_calls
from safehelm.core.acting import Actor, Preference
from safehelm.core.choices import Categorical
from safehelm.core.errors import InputError
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask
from safehelm.interop.gym_observations import unflatten_observation


def _get_input_space(name: str, model: Any, task: AnyTask) -> spaces.Space[Any] | None:
    """The space in which `model` expects observations, or None if it takes flat ones."""
    model_space = getattr(model, "observation_space", None)
    task_space, size = getattr(task, "observation_space", None), len(task.observation_names)
    if not isinstance(model_space, spaces.Space):
        return task_space
    if spaces.flatdim(model_space) != size:
        raise InputError(
            f"{name} takes observations in {model_space}, but the task's have {size} components; "
            "give the task the observation wrappers that the model was trained with"
        )
    is_flat = isinstance(model_space, spaces.Box) and len(model_space.shape) == 1
    # For images the two differ: the model's space is channel-first, and `predict` transposes.
    return model_space if is_flat or task_space is None else task_space


def _get_normalizer(name: str, model: Any) -> Callable[[Any], Any]:
    """The observation transform of the `VecNormalize` that is attached to `model`, if any."""
    wrapper = getattr(model, "get_vec_normalize_env", lambda: None)()
    if wrapper is not None:
        return wrapper.normalize_obs
    # An on-policy model stores this observation only if it was trained with `VecNormalize`.
    if hasattr(model, "rollout_buffer") and getattr(model, "_last_original_obs", None) is not None:
        raise InputError(
            f"{name} was trained with VecNormalize, whose statistics are not saved in the model; "
            "load it with env=VecNormalize.load(path, venv)"
        )
    return lambda observations: observations


class _Predictor:
    """Calls a model's `predict`, deterministically, on a batch of flat observations."""

    def __init__(self, name: str, model: Any, task: AnyTask) -> None:
        if hasattr(getattr(model, "policy", None), "lstm_actor"):
            raise InputError("a recurrent model needs a class around it that keeps its state")
        parameters = inspect.signature(model.predict).parameters
        self._model, self._space = model, _get_input_space(name, model, task)
        self._normalize = _get_normalizer(name, model)
        self._options = {"deterministic": True} if "deterministic" in parameters else {}
        self.takes_masks = "action_masks" in parameters

    def __call__(self, observations: np.ndarray, **keywords: Any) -> Any:
        if self._space is not None:
            observations = unflatten_observation(self._space, observations)
        result = self._model.predict(self._normalize(observations), **self._options, **keywords)
        return result[0] if isinstance(result, tuple) else result


def _get_environment_masks(name: str, task: Any, shape: tuple[int, int]) -> np.ndarray:
    """`action_masks()` of the environment behind each row, or all true if it has none."""
    masks = np.ones(shape, bool)
    if not getattr(task, "has_action_masks", False):
        return masks
    if task.active_pool is None:
        raise InputError(
            f"{name} needs the environment's action_masks(), which an observation does not "
            "contain; call the model's predict(observation, action_masks=...) instead"
        )
    for row, mask in enumerate(task.active_pool.get_action_masks()):
        if mask is not None and np.any(mask):  # an ended episode may allow no action
            masks[row] = mask
    return masks


class MaskableModel(eqx.Module):
    """A `MaskableActor` for a model whose `predict` takes `action_masks`."""

    name: str = eqx.field(static=True)
    predictor: _Predictor = eqx.field(static=True)
    task: AnyTask = eqx.field(static=True)

    def _predict(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        result = self.predictor(foreign.finite(observations), action_masks=masks)
        return foreign.checked_batch(result, self.task.actions, len(observations))

    def _compute_logits(self, observations: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The model's choice ranks first, and its choice among `allowed` second."""
        masks = _get_environment_masks(self.name, self.task, allowed.shape)
        rows, logits = np.arange(len(masks)), np.where(masks, -2e3, -3e3).astype(np.float32)
        proposed = self._predict(observations, masks)
        if not allowed[rows, proposed].all():
            intersection = masks & allowed
            safe_masks = np.where(intersection.any(axis=1, keepdims=True), intersection, allowed)
            logits[rows, self._predict(observations, safe_masks)] = -1e3
        logits[rows, proposed] = 0
        return logits

    def __call__(self, observations: Array, allowed: Array | None = None) -> Preference:
        shape = (len(observations), len(self.task.actions.names))
        allowed = jnp.ones(shape, bool) if allowed is None else allowed
        result_type = jax.ShapeDtypeStruct(shape, jnp.float32)
        logits = host_calls.on_host(
            self.name, self._compute_logits, result_type, observations, allowed
        )
        return Preference(Categorical(logits), jnp.zeros(len(observations)))

    def bind_mask(self, allowed: Array) -> Actor:
        return functools.partial(self, allowed=allowed)


def load_adapter(name: str) -> Callable[[AnyTask], Any]:
    """Import the policy `name`. The result adapts it to a task."""
    return functools.partial(_adapt_policy, name, *foreign.import_policy(name))


def _adapt_policy(
    name: str, policy: Any, factory: Callable[[], Any] | None, task: AnyTask
) -> Rule | MaskableModel | foreign.Copies:
    owner = getattr(policy, "__self__", policy)
    if hasattr(owner, "predict") and policy in (owner, owner.predict):
        predictor = _Predictor(name, owner, task)
        if predictor.takes_masks and isinstance(task.actions, Discrete):
            return MaskableModel(name, predictor, task)
        return foreign.batch_rule(name, lambda rows: predictor(foreign.finite(rows)), task.actions)
    space = getattr(task, "observation_space", None)

    def convert_observation(flat: Any) -> Any:
        return flat if space is None else unflatten_observation(space, flat)

    return foreign.adapt_callable(name, policy, factory, task, convert_observation)
