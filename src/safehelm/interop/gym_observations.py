"""The inverse of `gymnasium.spaces.flatten`, for batches and for observations with noise."""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces


def _cast(values: Any, dtype: Any) -> Any:
    """JAX has no 64-bit types, and warns if it is asked for one."""
    is_jax_array = isinstance(values, jax.Array)
    return values.astype(jax.dtypes.canonicalize_dtype(dtype) if is_jax_array else dtype)


def _split(flat: Any, sizes: Any) -> list[Any]:
    ends = np.cumsum(sizes).tolist()
    return [flat[..., start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _unflatten_subspaces(subspaces: list[spaces.Space[Any]], flat: Any) -> list[Any]:
    parts = _split(flat, [spaces.flatdim(subspace) for subspace in subspaces])
    return list(map(unflatten_observation, subspaces, parts, strict=True))


def unflatten_observation(space: spaces.Space[Any], flat: Any) -> Any:
    """The member of `space` that is nearest to the last axis of `flat`, a NumPy or JAX array.

    Leading axes are kept in each leaf. A `Box` of floats is not clipped to its bounds.
    """
    batch_shape, module = flat.shape[:-1], flat.__array_namespace__()
    match space:
        case spaces.Box() if np.issubdtype(space.dtype, np.floating):
            return _cast(flat.reshape(batch_shape + space.shape), space.dtype)
        case spaces.Box():
            rounded = flat.reshape(batch_shape + space.shape).round()
            return _cast(rounded.clip(np.float32(space.low), np.float32(space.high)), space.dtype)
        case spaces.MultiBinary():
            return _cast(flat.reshape(batch_shape + space.shape) > 0.5, space.dtype)
        case spaces.Discrete():
            return _cast(flat.argmax(axis=-1) + int(space.start), space.dtype)
        case spaces.MultiDiscrete():
            indices = [one_hot.argmax(axis=-1) for one_hot in _split(flat, space.nvec.ravel())]
            stacked = module.stack(indices, axis=-1).reshape(batch_shape + space.shape)
            return _cast(stacked + space.start, space.dtype)
        case spaces.Tuple():
            return tuple(_unflatten_subspaces(list(space.spaces), flat))
        case spaces.Dict():
            values = _unflatten_subspaces(list(space.spaces.values()), flat)
            return dict(zip(space.spaces, values, strict=True))
    return spaces.unflatten(space, flat)
