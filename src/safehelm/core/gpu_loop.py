"""A loop over lanes as one GPU kernel, with each lane's numbers in registers all the while.

XLA would launch kernels for every tick and ask the host whether to go on. This replays the traced
tick of one lane in Pallas instead, so the physics is still written once. The kernel is used only
after it has reproduced the result of XLA's loop for the same task on the same device.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from safehelm.core import devices, fusion, noise, series
from safehelm.core.packing import packed, row_shapes, unpacked
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask
from safehelm.core.trees import select

_BLOCK = 128  # lanes: one for each thread of a warpgroup
_TICKS_PER_CHECK = 8  # asking whether a block has finished makes its threads wait for each other
_CHECK_TOLERANCE = 1e-3  # of each quantity's largest magnitude over the checked episodes
_KNOWN = {
    *("add", "sub", "mul", "div", "neg", "abs", "max", "min", "sqrt", "rsqrt", "integer_pow"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "select_n", "round", "floor"),
    *("sin", "cos", "atan", "convert_element_type", "reshape", "broadcast_in_dim", "squeeze"),
}


def available() -> bool:
    """Whether the device is a Hopper GPU, the architecture that the kernel is written for."""
    return devices.on_gpu() and getattr(jax.devices()[0], "compute_capability", "") == "9.0"


def fits(jaxpr: Jaxpr) -> bool:
    atoms = (atom for each in jaxpr.eqns for atom in (*each.invars, *each.outvars))
    scalar = all(atom.aval.shape == () for atom in (*atoms, *jaxpr.outvars))  # type: ignore[attr-defined]
    return scalar and {each.primitive.name for each in jaxpr.eqns} <= _KNOWN


def _as(values: Array, dtype: Any) -> Array:
    """The same bits; a truth value is 0 or 1."""
    if values.dtype == dtype:
        return values
    if values.dtype == bool:
        return values.astype(dtype)
    return values != 0 if dtype == jnp.bool else lax.bitcast_convert_type(values, dtype)


def _applied(equation: JaxprEqn, inputs: Sequence[Array]) -> Array:
    """On a block of lanes, in terms of the operations that Mosaic has."""
    name, first, dtype = equation.primitive.name, inputs[0], inputs[-1].dtype
    if name in ("reshape", "broadcast_in_dim", "squeeze"):
        return first
    if name == "convert_element_type" and dtype == equation.params["new_dtype"]:
        return first
    if name == "floor":
        near = lax.round(first, lax.RoundingMethod.TO_NEAREST_EVEN)
        return jnp.where(near > first, near - 1, near)
    if name == "atan":
        return series.atan_series(first)
    if name == "select_n" and dtype == jnp.bool:
        return (first & inputs[2]) | (~first & inputs[1])
    if name == "select_n" and dtype == jnp.int32:
        otherwise, chosen = (_as(values, jnp.float32) for values in inputs[1:])
        return _as(jnp.where(first, chosen, otherwise), dtype)
    return equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))


def on_block(jaxpr: Jaxpr, inputs: Mapping[Var, Array]) -> list[Array]:
    """Replay the trace of one lane on a block of them."""
    values = dict(inputs)

    def read(atom: Any) -> Array:
        literal = isinstance(atom, Literal)
        return jnp.full(_BLOCK, atom.val, atom.aval.dtype) if literal else values[atom]

    for equation in jaxpr.eqns:
        values[equation.outvars[0]] = _applied(equation, [read(x) for x in equation.invars])
    return [read(atom) for atom in jaxpr.outvars]


def _launch(jaxpr: Jaxpr, names: Sequence[Any], words: Array) -> Array:
    """`words` has a row for each name. `jaxpr` renews the last ones, and says who is still busy."""
    from jax.experimental import pallas
    from jax.experimental.pallas import mosaic_gpu as mosaic

    carried = len(jaxpr.outvars) - 1
    layout = mosaic.Layout.WG_STRIDED((_BLOCK,), vec_size=1)

    def kept(values: Array) -> Array:
        return _as(values, jnp.int32) if values.dtype == bool else values

    def kernel(source: Any, sink: Any) -> None:
        span = pallas.ds(lax.axis_index("blocks") * _BLOCK, _BLOCK)
        inputs = {name: _as(source[i, span], name.aval.dtype) for i, name in enumerate(names)}

        def tick(_: Array, now: list[Array]) -> list[Array]:
            pairs = zip(names[-carried:], now[:-1], strict=True)
            renewed = on_block(jaxpr, inputs | {name: _as(x, name.aval.dtype) for name, x in pairs})
            return [mosaic.layout_cast(kept(values), layout) for values in renewed]

        def ticks(carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
            now = lax.fori_loop(0, _TICKS_PER_CHECK, tick, carry[0])
            return now, now[-1].sum()

        start = [kept(inputs[name]) for name in names[-carried:]]
        first = ([*start, _as(start[-1], jnp.int32)], jnp.int32(1))
        for row, values in enumerate(lax.while_loop(lambda x: x[1] > 0, ticks, first)[0][:-1]):
            sink[row, span] = _as(values, jnp.int32)

    options = mosaic.CompilerParams(lowering_semantics=mosaic.LoweringSemantics.Lane)
    launch: Any = mosaic.kernel
    return launch(
        kernel,
        out_type=jax.ShapeDtypeStruct((carried, words.shape[1]), jnp.int32),
        grid=(words.shape[1] // _BLOCK,),
        grid_names=("blocks",),
        compiler_params=options,
    )(words)


def ticked[T](task: AnyTask, shared: Any, own: Any, moving: Array, now: T) -> tuple[T, Array]:
    """One lane's flight a tick later, unless it waits, and whether it is still busy then."""
    now = select(moving & ~task.ready(now), task.advance(shared, own, now), now)
    return now, moving & ~task.ready(now)


def _run_xla_loop[T](task: AnyTask, shared: Any, own: Any, moving: Array, start: T) -> T:
    tick = jax.vmap(functools.partial(ticked, task), (None, 0, 0, 0))
    return lax.while_loop(
        lambda x: x[1].any(), lambda x: tick(shared, own, moving, x[0]), (start, moving)
    )[0]


def _run_kernel[T](task: AnyTask, shared: Any, own: Any, moving: Array, start: T) -> T:
    tick, lanewise, lanes = functools.partial(ticked, task), (own, moving, start), len(moving)
    closed = fusion.flat(tick, shared, *row_shapes(lanewise))
    jaxpr, common = closed.jaxpr, [*closed.consts, *jax.tree.leaves(shared)]
    if not fits(jaxpr):
        raise NotImplementedError("the tick has an operation that the kernel does not support")
    used = {x for each in jaxpr.eqns for x in each.invars if not isinstance(x, Literal)}
    used.update(jaxpr.invars[1 - len(jaxpr.outvars) :])
    given = zip([*jaxpr.constvars, *jaxpr.invars], common + jax.tree.leaves(lanewise), strict=True)
    inputs = {name: jnp.broadcast_to(values, lanes) for name, values in given if name in used}
    words = jnp.pad(packed(list(inputs.values()), lanes), ((0, 0), (0, -lanes % _BLOCK)))
    ended = _launch(jaxpr, list(inputs), words.view(jnp.int32))
    return unpacked(ended[:, :lanes], row_shapes(start))


def measure_kernel_error(task: AnyTask) -> float:
    """Run the first step of a block of episodes through the kernel and through XLA's loop.

    The episodes take every action in turn. Returns the largest difference in any quantity, as a
    fraction of that quantity's largest magnitude; NaN if either result holds a NaN.
    """

    def begin_first_step(params: Any, index: Array) -> tuple[Any, Any]:
        key = noise.subkey(jnp.zeros(2, jnp.uint32), index)
        scene, state, flight = task.reset(params, key)
        scene, state = task.refresh(params, scene, state)
        action_size = len(task.actions.names)
        if isinstance(task.actions, Discrete):
            action = index % action_size
        else:
            action = task.actions.from_unit(2 * noise.uniform(key, action_size) - 1)
        return task.begin(params, scene, state, flight, action, key)

    indices = np.arange(_BLOCK, dtype=np.int32)
    begin = devices.briefly_used(jax.vmap(begin_first_step, (None, 0)))
    states, flights = begin(task.params, indices)
    actual, expected = (
        jax.tree.leaves(
            jax.jit(loop, static_argnums=0)(task, task.params, states, indices > 0, flights)
        )
        for loop in (_run_kernel, _run_xla_loop)
    )
    errors = []
    for kernel_values, xla_values in zip(actual, expected, strict=True):
        kernel_values, xla_values = (np.asarray(x, float) for x in (kernel_values, xla_values))
        differs = kernel_values != xla_values  # equal infinities have no difference
        scale = np.abs(xla_values[np.isfinite(xla_values)]).max(initial=np.finfo("f4").tiny)
        errors.append(np.abs(kernel_values[differs] - xla_values[differs]).max(initial=0) / scale)
    return float(np.max(errors))


@functools.lru_cache(maxsize=8)
def is_kernel_verified(task: AnyTask) -> bool:
    """Whether the kernel compiles for `task` on this device and matches XLA's loop there."""
    with ThreadPoolExecutor(1) as pool:  # JAX's tracing state is per thread; the caller is tracing
        check = pool.submit(measure_kernel_error, task)
    if failure := check.exception():
        reason = f"{type(failure).__name__}: {str(failure).partition('\n')[0]}"
    elif (error := check.result()) <= _CHECK_TOLERANCE:
        return True
    else:
        reason = f"its relative error is {error:.2g}, above {_CHECK_TOLERANCE:g}"
    logging.getLogger(__name__).info(f"using XLA's loop in place of the GPU kernel ({reason})")
    return False


def until_ready[T](task: AnyTask, shared: Any, own: Any, moving: Array, start: T) -> T:
    """The `moving` lanes' flights, from the task's parameters and the lanes' `own` states."""
    loop = _run_kernel if available() and is_kernel_verified(task) else _run_xla_loop
    return loop(task, shared, own, moving, start)
