"""JAX's primitives, but for control flow, in ONNX operators. All shapes are fixed."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from safehelm.interop.onnx_files.graph import Graph, Shape, Value

# Each takes the graph, the result's shape and dtype, the operands and the parameters.
RULES: dict[str, Callable[..., Any]] = {}

_PLAIN = {
    **{name: name.capitalize() for name in ("add", "sub", "pow", "max", "min", "neg", "abs")},
    **{name: name.capitalize() for name in ("sign", "floor", "ceil", "sqrt", "exp", "log", "erf")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh")},
    "logistic": "Sigmoid",
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


class UnsupportedError(Exception):
    pass


def _rule(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _number(graph: Graph, number: float, like: Value) -> Value:
    return graph.constant(np.asarray(number, like.dtype))


def _elementwise(kind: str, graph: Graph, out: Any, *operands: Value, **_: Any) -> Value:
    logical = kind in ("And", "Or", "Not", "Xor")
    if logical and out.dtype != bool:
        raise UnsupportedError("bitwise arithmetic, as in drawing random numbers")
    if not logical and kind != "Equal":
        operands = tuple(graph.cast(x, np.int64) if x.dtype == bool else x for x in operands)
    result = graph.each(
        kind, *operands, dtype=bool if kind in _COMPARISONS.values() else operands[0].dtype
    )
    return graph.cast(result, out.dtype)


for _name, _kind in (
    _PLAIN | _COMPARISONS | {x: x.capitalize() for x in ("and", "or", "not", "xor")}
).items():
    RULES[_name] = functools.partial(_elementwise, _kind)

RULES |= {
    "stop_gradient": lambda g, out, x, **_: x,
    "copy": lambda g, out, x, **_: x,
    "ne": lambda g, out, x, y: g.each("Not", g.each("Equal", x, y, dtype=bool)),
    "square": lambda g, out, x: g.each("Mul", x, x),
    "rsqrt": lambda g, out, x, **_: g.each("Reciprocal", g.each("Sqrt", x)),
    "clamp": lambda g, out, low, x, high: g.each("Min", g.each("Max", x, low), high),
    "is_finite": lambda g, out, x: g.each(
        "Less", g.each("Abs", x), _number(g, math.inf, x), dtype=bool
    ),
    "broadcast_in_dim": lambda g, out, x, broadcast_dimensions, **_: g.spread(
        x, out.shape, broadcast_dimensions
    ),
    "iota": lambda g, out, dimension, **_: g.spread(
        g.constant(np.arange(out.shape[dimension], dtype=out.dtype)), out.shape, [dimension]
    ),
}


@_rule("convert_element_type")
def _convert(graph: Graph, out: Any, x: Value, **_: Any) -> Value:
    """From float to integer, XLA saturates and maps NaN to 0. ONNX leaves both undefined."""
    if out.dtype.kind not in "fiub":
        raise UnsupportedError(f"numbers of type {out.dtype}")
    if x.dtype.kind != "f" or out.dtype.kind not in "iu":
        return graph.cast(x, out.dtype)
    limits = np.iinfo(out.dtype)
    x = where(graph, _is_nan(graph, x), _number(graph, 0, x), x)
    x = graph.each("Max", x, _number(graph, limits.min, x))
    # float32 may round `limits.max` up, so that bound is applied again to the integer.
    integer = graph.cast(graph.each("Min", x, _number(graph, limits.max, x)), out.dtype)
    return graph.each("Min", integer, _number(graph, limits.max, integer))


def _is_nan(graph: Graph, x: Value) -> Value:
    return graph.each("IsNaN", x, dtype=bool)


def _equals(graph: Graph, x: Value, number: float) -> Value:
    return graph.each("Equal", x, _number(graph, number, x), dtype=bool)


def flush_subnormals(graph: Graph, x: Value) -> Value:
    """XLA reads a subnormal number as a zero of the same sign."""
    smallest_normal = _number(graph, float(np.finfo(np.float32).tiny), x)
    is_normal = graph.each("GreaterOrEqual", graph.each("Abs", x), smallest_normal, dtype=bool)
    return graph.each("Mul", x, graph.cast(is_normal, np.float32))


@_rule("mul")
def _multiply(graph: Graph, out: Any, x: Value, y: Value, **_: Any) -> Value:
    """XLA turns a product with a converted boolean array into a selection: NaN × False is 0."""
    for factor, mask in ((x, y), (y, x)):
        if factor.name == _number(graph, 1, factor).name:
            return mask
        is_broadcast = math.prod(mask.held) != math.prod(out.shape)
        if factor.dtype.kind == "f" and mask.name in graph.cast_booleans and not is_broadcast:
            condition = mask._replace(name=graph.cast_booleans[mask.name], dtype=np.dtype(bool))
            return where(graph, condition, factor, _number(graph, 0, factor))
    return _elementwise("Mul", graph, out, x, y)


def _divide(kind: str, graph: Graph, out: Any, x: Value, y: Value) -> Value:
    """For an integer `y` of 0, XLA's quotient is -1 and its remainder is `x`; a runtime raises."""
    attributes = {"fmod": 1} if kind == "Mod" else {}
    if x.dtype.kind == "f":
        return graph.each(kind, x, y, **attributes)
    is_zero = _equals(graph, y, 0)
    result = graph.each(kind, x, where(graph, is_zero, _number(graph, 1, y), y), **attributes)
    return where(graph, is_zero, x if kind == "Mod" else _number(graph, -1, x), result)


RULES |= {"div": functools.partial(_divide, "Div"), "rem": functools.partial(_divide, "Mod")}


@_rule("log1p")
def _log1p(graph: Graph, out: Any, x: Value, **_: Any) -> Value:
    """Near 0, where 1 + `x` loses the digits of `x`, it is the series x - x² / 2."""
    is_small = graph.each("Less", graph.each("Abs", x), _number(graph, 4e-3, x), dtype=bool)
    half_square = graph.each("Mul", graph.each("Mul", x, x), _number(graph, 0.5, x))
    logarithm = graph.each("Log", graph.each("Add", x, _number(graph, 1, x)))
    return where(graph, is_small, graph.each("Sub", x, half_square), logarithm)


@_rule("round")
def _round(graph: Graph, out: Any, x: Value, rounding_method: Any) -> Value:
    if rounding_method != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        raise UnsupportedError("rounding away from zero")
    return graph.each("Round", x)


@_rule("integer_pow")
def _integer_pow(graph: Graph, out: Any, x: Value, y: int) -> Value:
    power = functools.reduce(
        lambda a, b: graph.each("Mul", a, b), [x] * abs(y) or [_number(graph, 1, x)]
    )
    return graph.each("Reciprocal", power) if y < 0 else power


def where(graph: Graph, condition: Value, yes: Value, no: Value) -> Value:
    if yes.dtype != bool:
        return graph.each("Where", condition, yes, no)
    otherwise = graph.each("And", graph.each("Not", condition), no)
    return graph.each("Or", graph.each("And", condition, yes), otherwise)


@_rule("select_n")
def _select(graph: Graph, out: Any, which: Value, chosen: Value, *others: Value) -> Value:
    for index, other in enumerate(others, 1):
        here = which if which.dtype == bool else _equals(graph, which, index)
        chosen = where(graph, here, other, chosen)
    return chosen


@_rule("reshape", "squeeze")
def _reshape(graph: Graph, out: Any, x: Value, **_: Any) -> Value:
    return graph.reshaped(x, out.shape)


@_rule("transpose")
def _transpose(graph: Graph, out: Any, x: Value, permutation: tuple[int, ...]) -> Value:
    moving = [axis for axis in permutation if x.shape[axis] > 1]
    if moving == sorted(moving):
        return graph.reshaped(x, out.shape)
    return graph.node("Transpose", [graph.whole(x)], out.shape, x.dtype, perm=permutation)


@_rule("concatenate")
def _concatenate(graph: Graph, out: Any, *parts: Value, dimension: int) -> Value:
    whole = [graph.whole(part) for part in parts if math.prod(part.shape)]
    return graph.node("Concat", whole, out.shape, out.dtype, axis=dimension)


@_rule("stack")
def _stack(graph: Graph, out: Any, *parts: Value, axis: int) -> Value:
    shape = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
    return _concatenate(graph, out, *(graph.reshaped(x, shape) for x in parts), dimension=axis)


def _places(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _moved(move: Callable[..., Any]) -> Callable[..., Any]:
    """A rule for what only rearranges entries: `move` is tried on their places."""

    def rule(graph: Graph, out: Any, x: Value, **parameters: Any) -> Any:
        found = move(_places(x.shape), **parameters)
        return jax.tree.map(lambda places: graph.picked(x, graph.constant(places)), found)

    return rule


RULES |= {
    "slice": _moved(
        lambda x, start_indices, limit_indices, strides: x[
            tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True))
        ]
    ),
    "split": _moved(lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis)),
    "unstack": _moved(lambda x, axis: list(np.moveaxis(x, axis, 0))),
    "rev": _moved(lambda x, dimensions: np.flip(x, dimensions)),
    "tile": _moved(lambda x, reps: np.tile(x, reps)),
}


def _with_spare(graph: Graph, x: Value, spare: Value) -> Value:
    """Flat, and with one more entry at the end."""
    size = math.prod(x.shape)
    parts = [graph.whole(graph.reshaped(v, (n,))) for v, n in ((x, size), (spare, 1))]
    return graph.node("Concat", parts, (size + 1,), x.dtype, axis=0)


@_rule("pad")
def _pad(graph: Graph, out: Any, x: Value, filler: Value, padding_config: Any) -> Value:
    places = jax.lax.pad(
        _places(x.shape).astype("i4"), np.int32(math.prod(x.shape)), padding_config
    )
    return graph.picked(_with_spare(graph, x, filler), graph.constant(places))


def _reduce(kind: str, graph: Graph, x: Value, axes: tuple[int, ...], shape: Shape) -> Value:
    numbers = graph.whole(graph.cast(x, np.float32) if x.dtype == bool else x)
    operands = [numbers, graph.integers(axes)]
    return graph.cast(
        graph.node(f"Reduce{kind}", operands, shape, numbers.dtype, keepdims=0), x.dtype
    )


def _reduction(
    kind: str, graph: Graph, out: Any, x: Value, axes: tuple[int, ...], **_: Any
) -> Value:
    if math.prod(x.shape) == math.prod(out.shape):
        return graph.reshaped(x, out.shape)
    if kind == "Prod" and x.dtype.kind == "i":  # onnxruntime's ReduceProd rounds large integers
        indices = np.moveaxis(_places(x.shape), axes, range(len(axes))).reshape(-1, *out.shape)
        factors = (graph.picked(x, graph.constant(row)) for row in indices)
        return functools.reduce(functools.partial(graph.each, "Mul"), factors, _number(graph, 1, x))
    result = _reduce(kind, graph, x, axes, out.shape)
    if kind in ("Max", "Min") and x.dtype.kind == "f":  # XLA propagates NaN; a runtime may skip it
        has_nan = _reduce("Max", graph, _is_nan(graph, x), axes, out.shape)
        return where(graph, has_nan, _number(graph, math.nan, x), result)
    return result


def _extreme(kind: str, graph: Graph, out: Any, x: Value, axes: tuple[int], **_: Any) -> Value:
    """As in XLA, the first NaN wins."""

    def find_index(kind: str, values: Value) -> Value:
        numbers = graph.whole(graph.cast(values, np.float32) if values.dtype == bool else values)
        return graph.node(kind, [numbers], out.shape, np.int64, axis=axes[0], keepdims=0)

    if x.dtype.kind != "f":
        return find_index(kind, x)
    is_nan = _is_nan(graph, x)
    has_nan = _reduce("Max", graph, is_nan, axes, out.shape)
    return where(graph, has_nan, find_index("ArgMax", is_nan), find_index(kind, x))


RULES |= {
    f"reduce_{name}": functools.partial(_reduction, kind) for name, kind in _REDUCTIONS.items()
}
RULES |= {name.lower(): functools.partial(_extreme, name) for name in ("ArgMax", "ArgMin")}


@_rule("dot_general")
def _dot(
    graph: Graph, out: Any, left: Value, right: Value, dimension_numbers: Any, **_: Any
) -> Value:
    (summed, batched), matrices = dimension_numbers, []
    for side, x in enumerate((left, right)):
        free = [axis for axis in range(len(x.shape)) if axis not in (*summed[side], *batched[side])]
        groups = (batched[side], *((summed[1], free) if side else (free, summed[0])))
        order = tuple(axis for group in groups for axis in group)
        turned = jax.ShapeDtypeStruct(tuple(x.shape[axis] for axis in order), x.dtype)
        sizes = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
        flat = graph.reshaped(
            _transpose(graph, turned, graph.cast(x, out.dtype), order), sizes[not batched[0] :]
        )
        matrices.append(graph.whole(flat))
    shape = (*matrices[0].shape[:-1], matrices[1].shape[-1])
    return graph.reshaped(graph.node("MatMul", matrices, shape, out.dtype), out.shape)


def _offset(
    graph: Graph, starts: list[Value], axes: Any, shape: Shape, sizes: Any
) -> tuple[Value, Value]:
    """In the flattened array, of a window that is kept inside it; and whether it was inside."""
    total, inside = graph.constant(np.int64(0)), graph.constant(True)
    for start, axis in zip(starts, axes, strict=True):
        ends = (_number(graph, end, start) for end in (0, shape[axis] - sizes[axis]))
        kept = graph.each("Min", graph.each("Max", start, next(ends)), next(ends))
        inside = graph.each("And", inside, graph.each("Equal", start, kept, dtype=bool))
        stride = _number(graph, math.prod(shape[axis + 1 :]), kept)
        total = graph.each("Add", total, graph.each("Mul", kept, stride))
    return total, inside


def _window(graph: Graph, shape: Shape, starts: Any, sizes: Any) -> Value:
    first = graph.constant(_places(shape)[tuple(map(slice, sizes))])
    return graph.each("Add", first, _offset(graph, starts, range(len(shape)), shape, sizes)[0])


def _indexed(
    graph: Graph, shape: Shape, indices: Value, numbers: Any, sizes: Any, out: Shape
) -> tuple[Value, Value]:
    """The flat places that a gather reads, and whether it was asked for those very ones."""
    at_zero = jax.lax.gather(
        _places(shape).astype("i4"), np.zeros(indices.shape, "i4"), numbers, sizes
    )
    columns = np.moveaxis(_places(indices.shape), -1, 0)
    starts = [graph.picked(indices, graph.constant(column)) for column in columns]
    batch = [axis for axis in range(len(out)) if axis not in numbers.offset_dims]
    found = _offset(graph, starts, numbers.start_index_map, shape, sizes)
    offset, inside = (graph.spread(x._replace(shape=indices.shape[:-1]), out, batch) for x in found)
    return graph.each("Add", graph.constant(at_zero), offset), inside


def _or_spare(graph: Graph, x: Value, places: Value, inside: Value) -> Value:
    return where(graph, inside, places, _number(graph, math.prod(x.shape), places))


@_rule("gather")
def _gather(graph: Graph, out: Any, x: Value, indices: Value, **given: Any) -> Value:
    places, inside = _indexed(
        graph, x.shape, indices, given["dimension_numbers"], given["slice_sizes"], out.shape
    )
    if given["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return graph.picked(x, places)
    return where(graph, inside, graph.picked(x, places), _number(graph, given["fill_value"], x))


def _written(graph: Graph, x: Value, places: Value, updates: Value) -> Value:
    size, count = math.prod(x.shape), math.prod(updates.shape)
    flat = [graph.whole(graph.reshaped(each, (count,))) for each in (places, updates)]
    longer = graph.node(
        "ScatterElements",
        [_with_spare(graph, x, _number(graph, 0, x)), *flat],
        (size + 1,),
        x.dtype,
    )
    return graph.picked(longer, graph.constant(_places(x.shape)))


@_rule("scatter")
def _scatter(
    graph: Graph, out: Any, x: Value, indices: Value, updates: Value, **given: Any
) -> Value:
    windows, inserted, mapped, *batching = given["dimension_numbers"]
    numbers = jax.lax.GatherDimensionNumbers(windows, inserted, mapped, *batching)
    lengths = iter(updates.shape[axis] for axis in windows)
    sizes = tuple(
        1 if axis in (*inserted, *batching[0]) else next(lengths) for axis in range(len(x.shape))
    )
    places, inside = _indexed(graph, x.shape, indices, numbers, sizes, updates.shape)
    clipped = given["mode"] == jax.lax.GatherScatterMode.CLIP
    return _written(graph, x, places if clipped else _or_spare(graph, x, places, inside), updates)


RULES |= {
    "dynamic_slice": lambda g, out, x, *starts, slice_sizes: g.picked(
        x, _window(g, x.shape, starts, slice_sizes)
    ),
    "dynamic_update_slice": lambda g, out, x, new, *starts: _written(
        g, x, _window(g, x.shape, starts, new.shape), new
    ),
}
