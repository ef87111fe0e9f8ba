"""Telling the author of a task what is wrong with it."""

import random
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, subjaxprs

from safehelm.core import user_code
from safehelm.core.errors import InputError, SafehelmError
from safehelm.core.host_task import HostTask
from safehelm.core.registry import declared
from safehelm.core.spaces import Continuous, Discrete
from safehelm.core.task import AnyTask, FixedStepTask, Outcome
from safehelm.evaluation.wandering import Wandered, simulator_of, wander

_KEY = jax.ShapeDtypeStruct((2,), np.uint32)
_EPISODES, _MOST_STEPS = 16, 10_000
_MAX_TYPICAL_LENGTHS = 10  # a longer episode of a compiled task is taken to be endless


def refuse(name: str, faults: Iterator[str]) -> None:
    found: list[str] = []
    try:
        found.extend(faults)
    except InputError as error:
        found.append(str(error))
    if found:
        raise InputError(f"{name}: {'; '.join(found)}")


def _traced(label: str, method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with user_code.running(label, InputError):
            return jax.eval_shape(method, *arguments)
    except InputError as error:
        if not isinstance(error.__cause__, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            raise
        hint = "It is traced, so use jax.numpy, and jnp.where in place of `if`"
        raise InputError(f"{error}. {hint}") from error.__cause__


def _list_literals(jaxpr: Jaxpr) -> Iterator[Any]:
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for inner in subjaxprs(jaxpr):
        yield from _list_literals(inner)


def _draws_on_host(method: Callable[..., Any], *arguments: Any) -> bool:
    """Whether tracing `method` again changes its constants, or advances a global generator."""

    def trace_constants() -> tuple[Any, ...]:
        traced = jax.make_jaxpr(lambda *xs: method(*xs))(*arguments)  # a new function is not cached
        constants = [*traced.consts, *_list_literals(traced.jaxpr)]
        arrays = [np.asarray(x).tobytes() for x in constants if not _is_key(x)]
        _, numpy_words, *numpy_position = np.random.get_state()
        return arrays, random.getstate(), np.asarray(numpy_words).tolist(), numpy_position

    return trace_constants() != trace_constants()


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)


def _kind(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"


def _changes(label: str, before: Any, after: Any) -> Iterator[str]:
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        yield f"{label} returns a state of another structure than it is given"
        return
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        if _kind(old) != _kind(new):
            place = f"state{jax.tree_util.keystr(path)}"
            yield f"{label} turns {place} from {_kind(old)} to {_kind(new)}"


def _outcome_faults(outcome: Any) -> Iterator[str]:
    if not isinstance(outcome, Outcome):
        yield "a step should return the state and an Outcome"
        return
    for name in ("reward", "terminated", "truncated", "failed"):
        wanted = "float32[]" if name == "reward" else "bool[]"
        if (found := _kind(getattr(outcome, name))) != wanted:
            yield f"the outcome's {name} should be {wanted}, not {found}"
    for name, leaf in (outcome.margins | outcome.counts).items():
        if leaf.shape:
            yield f"the outcome's {name!r} should be one number, not {_kind(leaf)}"
    for name in outcome.counts.keys() & {"return", "duration", "steps", "failures", "violations"}:
        yield f"the count {name!r} has a name that safehelm uses itself"


def _declarations(task: AnyTask) -> Iterator[str]:
    names, actions = getattr(task, "observation_names", None), getattr(task, "actions", None)
    if not (isinstance(names, tuple) and names and len(set(names)) == len(names)):
        yield "observation_names should be a tuple of distinct names"
    if not isinstance(actions, Discrete | Continuous) or not all(
        isinstance(x, tuple) for x in vars(actions).values()
    ):
        yield "actions should be a Discrete or a Continuous, made of tuples"
    elif isinstance(actions, Continuous):
        low, high = np.array(actions.low), np.array(actions.high)
        if not (
            low.shape == high.shape == (len(actions.names),)
            and np.isfinite(high - low).all()
            and (low < high).all()
        ):
            yield "each action entry needs a finite low bound below a finite high one"
    if "dynamics" in task.channels and type(task).pushed is FixedStepTask.pushed:
        yield "a task with a dynamics channel should write `pushed`"


def faults_of_form(task: AnyTask) -> Iterator[str]:
    """Those that show without running it."""
    if faults := list(_declarations(task)):
        yield from faults
        return
    params, action = task.params, jax.eval_shape(task.actions.blank)

    def trace(name: str, *arguments: Any) -> Any:
        shapes = _traced(name, method := getattr(task, name), params, *arguments)
        if _draws_on_host(method, params, *arguments):
            raise InputError(
                f"{name} draws random numbers outside JAX, such as from np.random, so compiling "
                "would fix them for every episode; draw from the key, with `noise` or jax.random"
            )
        return shapes

    if isinstance(task, FixedStepTask):
        before = trace("start", _KEY)
        seen, stepped = trace("view", before), trace("step", before, action, _KEY)
        after, outcome = (
            stepped if isinstance(stepped, tuple) and len(stepped) == 2 else (before, None)
        )
    else:
        scene, *before = trace("reset", _KEY)
        seen = trace("observe", scene, *before)
        state, flight = trace("begin", scene, *before, action, _KEY)
        flight = trace("advance", state, flight)
        *after, outcome = trace("finish", scene, state, flight)
    wanted = f"float32[{len(task.observation_names)}]"
    if (found := _kind(seen) if hasattr(seen, "dtype") else type(seen).__name__) != wanted:
        yield f"the observation should be {wanted}, to fit observation_names, not {found}"
    yield from _changes("a step", before, after)
    yield from _outcome_faults(outcome)


def _flown(task: AnyTask, simulator: Any) -> list[Wandered]:
    steps: list[Wandered] = []
    # A hosted simulator enforces its own limit.
    limit = max(_MOST_STEPS, _MAX_TYPICAL_LENGTHS * task.typical_steps)
    try:
        with user_code.running("a step"):
            for each in wander(task, simulator):
                if each.episode == _EPISODES or (each.episode > 1 and len(steps) > _MOST_STEPS):
                    break
                if each.step == limit and not isinstance(task, HostTask):
                    raise InputError(
                        f"an episode ran past {limit:,} steps; it needs a time limit, or a "
                        "typical_steps that states its length"
                    )
                steps.append(each)
    except SafehelmError as error:
        raise InputError(f"under random actions, {error}") from None
    return steps


def faults_in_flight(task: AnyTask) -> Iterator[str]:
    first, again = (_flown(task, simulator) for simulator in [simulator_of(task)] * 2)
    seen, outcomes = np.array([x.observation for x in first]), [x.outcome for x in first]
    if not (np.isfinite(seen).all() and np.isfinite(np.array([x.reward for x in outcomes])).all()):
        yield "under random actions, an observation or a reward turned non-finite"
    elif not np.array_equal(seen, [x.observation for x in again]) or not np.array_equal(
        [x.reward for x in outcomes], [x.outcome.reward for x in again]
    ):
        yield "the same seed gave another episode; draw only from the key, or self.np_random"
    if any(x.failed and not x.terminated for x in outcomes):
        yield "a step that fails should terminate"
    if any(not x.duration > 0 for x in outcomes):
        yield "a step's duration should be above zero"
    if task.safety:
        with user_code.running("safety", InputError):
            safety = declared(task, "safety", "")
        choices = (
            np.prod(safety.levels)
            if isinstance(task.actions, Continuous)
            else len(task.actions.names)
        )
        for hazard in safety.hazards:
            if hazard.constraint not in outcomes[0].margins:
                yield f"the hazard {hazard.constraint!r} is not among the outcome's margins"
            if len(hazard.grid.modes) != choices:
                yield f"the grid of {hazard.constraint!r} needs {choices:g} modes, one an action"
            _traced(f"the grid of {hazard.constraint!r}", hazard.grid.cells, seen[:2].astype("f4"))
