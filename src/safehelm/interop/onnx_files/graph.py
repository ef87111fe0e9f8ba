"""Building an ONNX graph. A node costs more than its arithmetic here, so few are made."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

Shape = tuple[int, ...]


def stored_type(dtype: Any) -> np.dtype[Any]:
    """Runtimes support few operators on other kinds of number."""
    return np.dtype({"f": np.float32, "b": bool}.get(np.dtype(dtype).kind, np.int64))


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(stored_type(dtype))


def _squeezed_left(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


class Value(NamedTuple):
    """It stands for an array of `shape`. What is held may still need broadcasting to that."""

    name: str
    held: Shape
    shape: Shape
    dtype: np.dtype[Any]


class Graph:
    def __init__(self, outer: Graph | None = None) -> None:
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self.constants: dict[Any, TensorProto] = outer.constants if outer else {}
        self._known: dict[Any, str] = dict(outer._known) if outer else {}
        self.cast_booleans: dict[str, str] = dict(outer.cast_booleans) if outer else {}  # by result
        self._nodes: list[NodeProto] = []
        self._inputs: list[Value] = []

    def _name(self) -> str:
        return f"v{next(self._numbers)}"

    def input(self, shape: Shape, dtype: Any) -> Value:
        self._inputs.append(Value(self._name(), shape, shape, stored_type(dtype)))
        return self._inputs[-1]

    def constant(self, array: Any) -> Value:
        array = np.asarray(array)
        array = array.astype(stored_type(array.dtype))
        if (key := (array.dtype, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self._name())
        return Value(self.constants[key].name, array.shape, array.shape, array.dtype)

    def integers(self, numbers: Sequence[int]) -> Value:
        return self.constant(np.array(numbers, np.int64))

    def node(
        self, kind: str, inputs: Sequence[Value], shape: Shape, dtype: Any, **attributes: Any
    ) -> Value:
        names = [value.name for value in inputs]
        if (key := (kind, *names, repr(attributes))) not in self._known:
            self._known[key] = self._name()
            self._nodes.append(helper.make_node(kind, names, [self._known[key]], **attributes))
        return Value(self._known[key], shape, shape, stored_type(dtype))

    def nodes(
        self, kind: str, names: Sequence[str], results: Sequence[Any], **attributes: Any
    ) -> list[Value]:
        """One node with several `results`, each of which has a shape and a dtype."""
        values = [Value(self._name(), x.shape, x.shape, stored_type(x.dtype)) for x in results]
        self._nodes.append(helper.make_node(kind, names, [x.name for x in values], **attributes))
        return values

    def each(self, kind: str, *inputs: Value, dtype: Any = None, **attributes: Any) -> Value:
        """An elementwise operator."""
        held = np.broadcast_shapes(*(x.held for x in inputs))
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        result = self.node(kind, inputs, held, dtype or inputs[-1].dtype, **attributes)
        return result._replace(shape=shape)

    def cast(self, value: Value, dtype: Any) -> Value:
        if stored_type(dtype) == value.dtype:
            return value
        result = self.each("Cast", value, dtype=dtype, to=onnx_type(dtype))
        if value.dtype == bool:
            self.cast_booleans[result.name] = value.name
        return result

    def narrow(self, value: Value, dtype: Any) -> Value:
        """Wrap an integer, or round a float, to `dtype` as XLA does. It stays stored as it is."""
        if np.dtype(dtype) == value.dtype:
            return value
        narrowed = self.each("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return self.each("Cast", narrowed, to=onnx_type(value.dtype))

    def _held_as(self, value: Value, held: Shape) -> Value:
        if value.held == held:
            return value
        kind = "Reshape" if math.prod(held) == math.prod(value.held) else "Expand"
        if kind == "Expand" and len(value.held) > len(held):
            value = self._held_as(value, _squeezed_left(value.held))
        return self.node(
            kind,
            [value, self.integers(held)],
            held,
            value.dtype,
            **{"allowzero": 1} if 0 in held and kind == "Reshape" else {},
        )

    def whole(self, value: Value) -> Value:
        return self._held_as(value, value.shape)._replace(shape=value.shape)

    def spread(self, value: Value, shape: Shape, places: Sequence[int]) -> Value:
        """Broadcast it, with its axes going to these places."""
        own = ((1,) * len(value.shape) + value.held)[-len(value.shape) :] if value.shape else ()
        sizes = dict(zip(places, own, strict=True))
        held = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
        aligned = _squeezed_left(held) == _squeezed_left(value.held)
        return (value if aligned else self._held_as(value, held))._replace(shape=shape)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        if math.prod(value.held) == 1 or _squeezed_left(shape) == _squeezed_left(value.shape):
            return value._replace(shape=shape)
        value = value if math.prod(value.held) == math.prod(value.shape) else self.whole(value)
        return self._held_as(value, shape)._replace(shape=shape)

    def picked(self, value: Value, places: Value) -> Value:
        """The entries at these places of the flattened value."""
        flat = self.whole(self.reshaped(value, (math.prod(value.shape),)))
        return self.node("Gather", [flat, places], places.held, value.dtype)._replace(
            shape=places.shape
        )

    def finished(self, results: Sequence[Value]) -> GraphProto:
        """Without the nodes that no result needs."""
        outputs = [self.nodes("Identity", [self.whole(x).name], [x])[0] for x in results]
        needed, kept = {value.name for value in outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed |= names_read(node)
                kept.append(node)
        inputs, ends = (
            [helper.make_tensor_value_info(x.name, onnx_type(x.dtype), x.shape) for x in side]
            for side in (self._inputs, outputs)
        )
        return helper.make_graph(kept[::-1], self._name(), inputs, ends)


def names_read(node: NodeProto) -> set[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*map(names_read, inner))
