"""Make XLA's CPU back end run long chains of small operations at full speed.

That back end builds one loop per result and recomputes, inside each loop, all that the result
depends on. A simulator step with thirty results is then worked out many times over. Nothing
here changes a value, and a GPU needs none of it.
"""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var
from jax.typing import ArrayLike

_WORTH_STORING = 8  # operations; a shared value that costs fewer is cheaper to recompute
_COST = {"div": 4, "sqrt": 5, "broadcast_in_dim": 0, "convert_element_type": 0, "squeeze": 0}
_SCALAR_LOOPS = {"concatenate", "stack", "gather"}  # whatever is fused with these is not vectorised
_ONE_BITS = 0x3F800000
_plain = ContextVar("plain", default=False)


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """Trace with none of this, for a compiler that would not gain by it."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def wanted() -> bool:
    """Whether this trace is for XLA on a CPU."""
    return jax.default_backend() == "cpu" and not _plain.get()


def exact_product(left: ArrayLike, right: ArrayLike) -> Array:
    """In full float32. A CPU always keeps that, and asking it to makes small products slow."""
    precision = "default" if jax.default_backend() == "cpu" else "highest"
    return jnp.matmul(left, right, precision=precision)


def _store(value: Array) -> Array:
    """Divide by a 1 that only LLVM can see: XLA never repeats a division, and LLVM drops it."""
    bits = lax.bitcast_convert_type(value, jnp.int32)
    return value / lax.bitcast_convert_type((bits | _ONE_BITS) & _ONE_BITS, jnp.float32)


@jax.custom_vjp
def _storing_gradient(value: Array) -> Array:
    return value


_storing_gradient.defvjp(lambda value: (value, None), lambda _, gradient: (_store(gradient),))


def with_stored_gradient(value: Array) -> Array:
    """For a network's output, or XLA works the loss's gradient out anew for each hidden unit."""
    return _storing_gradient(value) if wanted() else value


def apart[T](function: Callable[..., T], *arrays: Any) -> T:
    """Keep XLA from fusing `function` with what comes before or after it."""

    def kept_apart(*arrays: Any) -> T:
        return function(*arrays)

    with set_xla_metadata(inlineable="false"):
        return jax.jit(kept_apart)(*arrays)


def _variables(atoms: Sequence[Any]) -> set[Var]:
    return {atom for atom in atoms if not isinstance(atom, Literal)}


def live(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Without the equations that no result depends on."""
    needed, kept = _variables(closed.jaxpr.outvars), []
    for equation in reversed(closed.jaxpr.eqns):
        if equation.effects or needed.intersection(equation.outvars):
            needed |= _variables(equation.invars)
            kept.append(equation)
    return ClosedJaxpr(closed.jaxpr.replace(eqns=kept[::-1]), closed.consts)


def _worth_storing(jaxpr: Jaxpr) -> set[Var]:
    """The costly float values that more than one loop would otherwise recompute."""
    results = _variables(jaxpr.outvars)
    uses = Counter(var for equation in jaxpr.eqns for var in _variables(equation.invars))
    uses.update(results)
    stored: set[Var] = set()
    work: dict[Var, set[tuple[int, int]]] = defaultdict(set)
    for number, equation in enumerate(jaxpr.eqns):
        own = {(number, part) for part in range(_COST.get(equation.primitive.name, 1))}
        needed = own.union(*(work[var] for var in _variables(equation.invars)))
        for var in equation.outvars:
            if uses[var] < 2 or len(needed) < _WORTH_STORING:
                work[var] = needed
            elif getattr(var.aval, "dtype", None) == jnp.float32:
                stored.add(var)

    readers: dict[Var, set[Var]] = defaultdict(set, {var: {var} for var in results})
    for equation in reversed(jaxpr.eqns):
        for var in equation.outvars:
            if len(readers[var]) < 2:
                stored.discard(var)
            for source in _variables(equation.invars):
                if equation.primitive.name in _SCALAR_LOOPS:
                    readers[source].add(source)
                else:
                    readers[source] |= {var} if var in stored else readers[var]
    return stored


def _evaluate(closed: ClosedJaxpr, arguments: Sequence[Any], stored: set[Var] | None) -> list[Any]:
    """Replay a traced function with nested `jit` calls inlined."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        primitive, inputs = equation.primitive, [read(atom) for atom in equation.invars]
        if primitive.name == "jit" and equation.params["name"] != "kept_apart":
            outputs = _evaluate(equation.params["jaxpr"], inputs, None)
        else:
            bind = functools.partial(primitive.bind, **primitive.get_bind_params(equation.params))
            with equation.ctx.manager:
                alone = stored is not None and primitive.name in _SCALAR_LOOPS
                outputs = apart(bind, *inputs) if alone else bind(*inputs)
            outputs = outputs if primitive.multiple_results else [outputs]
        for var, value in zip(equation.outvars, outputs, strict=True):
            values[var] = _store(value) if stored and var in stored else value
    return [read(atom) for atom in jaxpr.outvars]


def flat(function: Callable[..., Any], *arguments: Any) -> ClosedJaxpr:
    """Traced, with nested `jit` calls inlined and nothing that goes unused."""
    nested = jax.make_jaxpr(function)(*arguments)
    return live(jax.make_jaxpr(lambda *xs: _evaluate(nested, xs, None))(*nested.in_avals))


def staged[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compute each costly shared value once. The bodies of inner loops are left as they are."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if not wanted():
            return function(*args, **kwargs)
        nested, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        inlined = live(jax.make_jaxpr(lambda: _evaluate(nested, (), None))())
        leaves = _evaluate(inlined, (), _worth_storing(inlined.jaxpr))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return run


def as_one_kernel[T](function: Callable[[], T]) -> T:
    """Run it as one machine-code function, which spares a launch for each inner loop.

    If it holds a scatter, a sort, a large matrix product or a callback, XLA ignores the wish.
    """
    if not wanted():
        return function()
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return jax.jit(function)()


def fused_loop[T](
    goes_on: Callable[[T], Array], body: Callable[[T], T], start: T, single_kernel: bool
) -> T:
    """A `while_loop` with a staged body, as one kernel if asked."""

    def loop() -> T:
        return lax.while_loop(goes_on, staged(body), start)

    return as_one_kernel(loop) if single_kernel else loop()
