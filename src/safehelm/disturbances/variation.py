"""A task's params as a traceable function of the amounts by which its parameters are varied.

A constructor cannot run inside a compiled episode, so it is sampled beforehand. Most params are
affine in a parameter. Any other, such as 1 / mass, is interpolated in a table.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.errors import InputError
from safehelm.core.host_task import HostTask
from safehelm.core.task import AnyTask
from safehelm.core.wrapper import moved
from safehelm.disturbances import parameters

_RELATIVE_TOLERANCE = 1e-4
_MAX_KNOT_COUNT = 2000
_PROBE_FRACTIONS = (0.382, 0.618)  # not the midpoint, at which an odd function looks affine

Variation = Callable[[Any, Sequence[Array]], Any]  # from the base params and an amount per axis


class Axis(NamedTuple):
    get_values: Callable[[float], Mapping[str, Any]]  # for an amount; 0 gives the base values
    low: float  # amount, at most 0
    high: float  # amount, at least 0

    @property
    def extreme(self) -> float:
        return self.high or self.low


def _name_keys(values: Mapping[str, Any]) -> str:
    return " and ".join(parameters.PREFIX + key for key in values)


def _get_leaves(params: Any) -> list[np.ndarray]:
    return [np.asarray(leaf, float) for leaf in jax.tree.leaves(params)]


def _is_close(actual: np.ndarray, expected: np.ndarray, change: np.ndarray) -> bool:
    """Compare relative to `expected` or, where that is near zero, to its `change` over an axis."""
    with np.errstate(invalid="ignore"):
        scale = np.maximum(abs(expected), abs(change) / 100)
        within = abs(actual - expected) <= _RELATIVE_TOLERANCE * scale
    return bool((within | (actual == expected)).all())


def _tabulate(task: AnyTask, base: Mapping[str, Any], axis: Axis) -> dict[float, list[np.ndarray]]:
    """Return params' leaves at enough amounts for linear interpolation between them."""

    def sample(amount: float) -> list[np.ndarray]:
        return _get_leaves(parameters.build_params(task, {**base, **axis.get_values(amount)}))

    table = {amount: sample(amount) for amount in sorted({axis.low, 0, axis.high})}
    changes = list(map(np.subtract, table[axis.high], table[axis.low], strict=True))
    intervals = [(axis.low, axis.high)]
    knots = {axis.low, axis.high}
    while intervals:
        start, end = intervals.pop()
        for fraction in _PROBE_FRACTIONS:
            amount = start + fraction * (end - start)
            table[amount] = sample(amount)
            estimates = [
                a + fraction * (b - a) for a, b in zip(table[start], table[end], strict=True)
            ]
            if not all(map(_is_close, estimates, table[amount], changes, strict=True)):
                intervals += [(start, amount), (amount, end)]
                knots |= {0, amount}
                break
        if len(knots) > _MAX_KNOT_COUNT or end - start < 1e-6 * (axis.high - axis.low):
            raise InputError(
                f"{_name_keys(axis.get_values(axis.extreme))} cannot be varied over this range: "
                f"the task's params are not continuous near {axis.get_values(start)}"
            )
    return {amount: table[amount] for amount in sorted(knots)}


class _CompiledVariation:
    def __init__(self, task: AnyTask, base: Mapping[str, Any], axes: Sequence[Axis]) -> None:
        def build_params(values: Mapping[str, Any]) -> Any:
            return parameters.params_with(task, {**base, **values})

        origin, corner = build_params({}), dict[str, Any]()
        self._spans: list[Any] = []  # by axis: the change of params per unit of its amount
        # The non-affine remainders: an axis index, a leaf index, knots, and a row for each knot.
        self._tables: list[tuple[int, int, np.ndarray, np.ndarray]] = []
        for index, axis in enumerate(axes):
            corner |= (values := axis.get_values(axis.extreme))
            change = jax.tree.map(np.subtract, build_params(values), origin)
            parameters.check_only_params_change(task, values)
            self._spans.append(
                jax.tree.map(lambda x, axis=axis: np.asarray(x / axis.extreme, np.float32), change)
            )
            table = _tabulate(task, base, axis)
            self._add_remainders(index, table, _get_leaves(origin))
        if len(axes) > 1:
            estimates = _get_leaves(self(origin, [np.float32(axis.extreme) for axis in axes]))
            exact = _get_leaves(build_params(corner))
            changes = map(np.subtract, exact, _get_leaves(origin), strict=True)
            if not all(map(_is_close, estimates, exact, changes, strict=True)):
                raise InputError(
                    f"{_name_keys(corner)} cannot be varied together: one of the task's params "
                    "depends on more than one of them. Vary one at a time"
                )

    def _add_remainders(
        self, axis_index: int, table: dict[float, list[np.ndarray]], origin: list[np.ndarray]
    ) -> None:
        knots = np.array(list(table))
        for leaf_index, span in enumerate(_get_leaves(self._spans[axis_index])):
            exact = np.array([leaves[leaf_index] for leaves in table.values()])
            affine = origin[leaf_index] + np.multiply.outer(knots, span)
            if not _is_close(affine, exact, np.ptp(exact, axis=0)):
                rows = np.float32(exact - affine).reshape(len(knots), -1)
                self._tables.append((axis_index, leaf_index, knots.astype(np.float32), rows))

    def __call__(self, params: Any, amounts: Sequence[Any]) -> Any:
        leaves, structure = jax.tree.flatten(moved(params, self._spans, amounts))
        for axis_index, leaf_index, knots, rows in self._tables:
            remainder = jax.vmap(jnp.interp, (None, None, 1))(amounts[axis_index], knots, rows)
            leaves[leaf_index] += remainder.reshape(jnp.shape(leaves[leaf_index]))
        return jax.tree.unflatten(structure, leaves)


def _build_hosted_variation(
    task: HostTask, base: Mapping[str, Any], axes: Sequence[Axis]
) -> Variation:
    """The params are constructor arguments, and the environment is rebuilt from them."""
    spans = []
    for index, axis in enumerate(axes):
        for key, value in axis.get_values(axis.extreme).items():
            parameters.params_with(task, {**base, key: value})
            start = base.get(key, parameters.nominal(task, key))
            span = np.subtract(value, start) / axis.extreme
            spans.append((index, key, np.float32(start), np.float32(span)))

    def vary_arguments(params: Any, amounts: Sequence[Array]) -> Any:
        arguments = dict(params or {})
        for index, key, start, span in spans:
            arguments[key] = arguments.get(key, start) + span * amounts[index]
        return arguments or None

    return vary_arguments


def build_variation(task: AnyTask, base: Mapping[str, Any], axes: Sequence[Axis]) -> Variation:
    """`base` holds the values that differ from the nominal ones where every amount is 0."""
    if isinstance(task, HostTask):
        return _build_hosted_variation(task, base, axes)
    parameters.check_only_params_change(task, base)
    return _CompiledVariation(task, base, axes)
