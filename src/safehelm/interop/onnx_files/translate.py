"""A traced JAX function as an ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, Literal
from onnx import helper

from safehelm.core import fusion
from safehelm.interop.onnx_files.graph import Graph, Value, names_read, onnx_type
from safehelm.interop.onnx_files.operators import RULES, UnsupportedError, flush_subnormals

OPSET, _IR_VERSION = 18, 8
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")
# Integers are stored as int64, so the results of these primitives are wrapped to their own type.
_MAY_OVERFLOW = (
    *("add", "sub", "mul", "div", "neg", "abs", "square", "integer_pow"),
    *("reduce_sum", "reduce_prod", "dot_general", "convert_element_type"),
)


def _loop(
    graph: Graph,
    turns: str,
    goes_on: Callable[..., Value],
    body: Callable[..., list[Value]],
    start: Sequence[Value],
) -> list[Value]:
    """`goes_on` takes a graph and the carried values; `body` takes the turn's number too."""
    inner = Graph(graph)
    number, _ = inner.input((), np.int64), inner.input((), bool)
    carried = body(inner, number, [inner.input(x.shape, x.dtype) for x in start])
    names = [turns, *(graph.whole(x).name for x in (goes_on(graph, start), *start))]
    return graph.nodes(
        "Loop", names, start, body=inner.finished([goes_on(inner, carried), *carried])
    )


def _while(graph: Graph, out: Any, *operands: Value, **given: Any) -> list[Value]:
    first, second = given["cond_nconsts"], given["cond_nconsts"] + given["body_nconsts"]
    return _loop(
        graph,
        "",
        lambda g, carried: _walk(g, given["cond_jaxpr"], [*operands[:first], *carried])[0],
        lambda g, _, carried: _walk(g, given["body_jaxpr"], [*operands[first:second], *carried]),
        operands[second:],
    )


def _scan(graph: Graph, out: Any, *operands: Value, **given: Any) -> list[Value]:
    """Its parts are told apart by rank, since JAX's versions name them differently."""

    def stacked(whole: Any, rows: Any) -> int:
        return sum(len(x.shape) > row.ndim for x, row in zip(whole, rows, strict=True))

    if stacked(out, given["jaxpr"].out_avals) or given["reverse"]:
        raise UnsupportedError("a scan that keeps its results, or runs backwards")
    carried = len(out)
    fixed = len(operands) - carried - stacked(operands, given["jaxpr"].in_avals)

    def body(g: Graph, number: Value, values: list[Value]) -> list[Value]:
        rows = [
            g.node("Gather", [g.whole(x), number], x.shape[1:], x.dtype)
            for x in operands[fixed + carried :]
        ]
        return _walk(g, given["jaxpr"], [*operands[:fixed], *values, *rows])

    turns = graph.constant(given["length"]).name
    return _loop(
        graph, turns, lambda g, _: g.constant(True), body, operands[fixed : fixed + carried]
    )


def _cond(
    graph: Graph, out: Any, index: Value, *operands: Value, branches: Any, **_: Any
) -> list[Value]:
    if len(branches) != 2:
        raise UnsupportedError("a switch")
    no, yes = (
        (inner := Graph(graph)).finished(_walk(inner, branch, operands)) for branch in branches
    )
    return graph.nodes(
        "If", [graph.whole(graph.cast(index, bool)).name], out, then_branch=yes, else_branch=no
    )


def _call(graph: Graph, out: Any, *operands: Value, **given: Any) -> list[Value]:
    return _walk(graph, given.get("jaxpr") or given["call_jaxpr"], operands)


_RULES = RULES | {"while": _while, "scan": _scan, "cond": _cond} | dict.fromkeys(_CALLS, _call)


def _walk(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    given = [*map(graph.constant, closed.consts), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Any) -> Value:
        literal = isinstance(atom, Literal)
        return graph.constant(np.asarray(atom.val, atom.aval.dtype)) if literal else values[atom]

    for equation in fusion.live(closed).jaxpr.eqns:
        name, several = equation.primitive.name, equation.primitive.multiple_results
        if name not in _RULES:
            raise UnsupportedError(
                "Python code that JAX cannot trace" if "callback" in name else f"JAX's {name}"
            )
        outs: Any = [var.aval for var in equation.outvars]
        found: Any = _RULES[name](
            graph, outs if several else outs[0], *map(read, equation.invars), **equation.params
        )
        for var, value, out in zip(
            equation.outvars, found if several else [found], outs, strict=True
        ):
            if name in _MAY_OVERFLOW:
                value = graph.narrow(value, out.dtype)
            values[var] = value._replace(shape=out.shape)
    return [read(atom) for atom in jaxpr.outvars]


def model_of(
    function: Callable[..., Any], inputs: Mapping[str, int], outputs: Sequence[str]
) -> onnx.ModelProto:
    """`function` takes batches of one row of so many floats. The model scans it over any batch."""
    with fusion.plainly():
        closed = jax.make_jaxpr(function)(*(np.zeros((1, size), "f4") for size in inputs.values()))
    graph = Graph()
    rows = [graph.input((size,), np.float32)._replace(shape=(1, size)) for size in inputs.values()]
    arguments = [flush_subnormals(graph, row) for row in rows]
    results = [graph.reshaped(x, x.shape[1:]) for x in _walk(graph, closed, arguments)]
    scan = helper.make_node(
        "Scan", list(inputs), outputs, body=graph.finished(results), num_scan_inputs=len(rows)
    )
    sides = (
        [
            helper.make_tensor_value_info(name, onnx_type(x.dtype), ["batch", *x.shape[skip:]])
            for name, x in zip(names, values, strict=True)
        ]
        for names, values, skip in ((inputs, rows, 1), (outputs, results, 0))
    )
    used = names_read(scan)
    constants = [tensor for tensor in graph.constants.values() if tensor.name in used]
    whole = helper.make_graph([scan], "policy", next(sides), next(sides), constants)
    return helper.make_model(
        whole,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="safehelm",
    )
