"""Episodes whose start, physical parameters and actions are chosen instead of drawn."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from safehelm.agents.baselines import Rule
from safehelm.agents.policy import Policy
from safehelm.core.acting import Decision, Pilot
from safehelm.core.episodes import reset_key, task_key
from safehelm.core.errors import InputError
from safehelm.core.settings import EstimatorSettings, Real, Seed, Settings, Share, Whole
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask, Outcome
from safehelm.core.wrapper import Wrapper, unwrapped
from safehelm.disturbances.parameters import nominal, params_with
from safehelm.disturbances.variation import Axis, build_variation
from safehelm.evaluation.steering import StartSteering


class Case(Settings):
    """One episode, as a replay file holds it."""

    key: tuple[Seed, Seed]  # for all that is not chosen, such as targets and engine noise
    start: tuple[Annotated[Real, Field(gt=0, lt=1)], ...]  # stand in for the start's draws
    parameters: dict[str, Any] = Field({})  # task settings that the shield is not told of
    script: tuple[Share, ...] = ()  # replaces a random policy's draws, over and over
    hold: Whole = Field(1, ge=1, le=10**6)  # steps for each action of the script


class Cases(NamedTuple):
    """A row for each."""

    keys: Any
    starts: Any
    parameters: Any  # shares of their ranges
    scripts: Any  # (cases, actions, entries), as shares of the actions' range
    holds: Any


class _Params(NamedTuple):
    lowest: Any  # the vehicle's, at the low end of every range
    cases: Cases


class _State(NamedTuple):
    inner: Any
    case: Array
    parameters: tuple[Array, ...]
    steps: Array
    least: dict[str, Array]


@functools.lru_cache(maxsize=4)
def _get_steering(task: AnyTask) -> StartSteering:
    return StartSteering(task)


def start_draws(task: AnyTask) -> int:
    return _get_steering(task).draw_count


def _build_axis(task: AnyTask, lowest: Mapping[str, Any], highest: Mapping[str, Any]) -> Axis:
    ranges = {
        key: (np.array(lowest[key] if key in lowest else nominal(task, key)), np.array(high))
        for key, high in highest.items()
        if high != lowest.get(key)
    }

    def interpolate_values(fraction: float) -> dict[str, Any]:
        return {
            key: ((1 - fraction) * low + fraction * high).tolist()
            for key, (low, high) in ranges.items()
        }

    return Axis(interpolate_values, 0, 1)


class Directed(Wrapper[_Params, _State]):
    """Flies cases. A script's action is appended to the observation, for `Scripted` to read.

    When an episode ends, the count `least_NAME` holds the least margin that NAME had in it.
    `lowest` and each of `highest` are changes to the vehicle's settings.
    """

    def __init__(
        self,
        task: AnyTask,
        lowest: Mapping[str, Any],
        highest: Sequence[Mapping[str, Any]],
        cases: Cases,
    ) -> None:
        super().__init__(task)
        vehicle, self._steering = unwrapped(task)[0], _get_steering(task)
        self.params = _Params(params_with(vehicle, lowest), cases)
        axes = [_build_axis(vehicle, lowest, high) for high in highest]
        self._vary = build_variation(vehicle, lowest, axes)
        scripted = (f"script_{entry}" for entry in range(cases.scripts.shape[2]))
        self.observation_names = (*task.observation_names, *scripted)

    def own(self, params: _Params, state: _State) -> Any:
        return self.inner.holding(self._vary(params.lowest, state.parameters))

    def get_reset_key(self, params: _Params, state: _State, key: Array) -> Array:
        return reset_key(jnp.asarray(params.cases.keys)[state.case])

    def reset_numbered(self, params: _Params, key: Array, number: Any) -> tuple[Any, _State, Any]:
        cases = jax.tree.map(jnp.asarray, params.cases)
        case = jnp.minimum(number, len(cases.keys) - 1)
        shares = tuple(cases.parameters[case])
        own = self.inner.holding(self._vary(params.lowest, shares))
        key = reset_key(cases.keys[case])
        scene, state, flight = self._steering.reset(own, key, cases.starts[case])
        margins = jax.eval_shape(self.inner.finish, own, scene, state, flight)[2].margins
        least = dict.fromkeys(margins, jnp.float32(np.inf))
        return scene, _State(state, case, shares, jnp.int32(0), least), flight

    def observe(self, params: _Params, scene: Any, state: _State, flight: Any) -> Array:
        seen = self.inner.observe(self.own(params, state), scene, state.inner, flight)
        scripts, holds = jnp.asarray(params.cases.scripts), jnp.asarray(params.cases.holds)
        if not scripts.size:
            return seen
        place = state.steps // holds[state.case] % scripts.shape[1]
        return jnp.concatenate([seen, scripts[state.case, place]])

    def begin(
        self, params: _Params, scene: Any, state: _State, flight: Any, action: Array, key: Array
    ) -> tuple[_State, Any]:
        own = self.own(params, state)
        key = task_key(jnp.asarray(params.cases.keys)[state.case], state.steps)
        inner, flight = self.inner.begin(own, scene, state.inner, flight, action, key)
        return state._replace(inner=inner), flight

    def finish(
        self, params: _Params, scene: Any, state: _State, flight: Any
    ) -> tuple[_State, Any, Outcome]:
        own = self.own(params, state)
        inner, flight, outcome = self.inner.finish(own, scene, state.inner, flight)
        least = jax.tree.map(jnp.minimum, state.least, outcome.margins)
        over = outcome.terminated | outcome.truncated
        counts = {f"least_{name}": jnp.where(over, margin, 0) for name, margin in least.items()}
        state = state._replace(inner=inner, steps=state.steps + 1, least=least)
        return state, flight, outcome._replace(counts=outcome.counts | counts)


class Scripted(eqx.Module):
    """A pilot for a `Directed` task. If it `follows`, the script takes its actor's place."""

    pilot: Any
    follows: bool = eqx.field(static=True)
    task: AnyTask = eqx.field(static=True)

    @staticmethod
    def of(policy: Policy, task: Directed) -> Scripted:
        follows, vehicle = policy.random and task.params.cases.scripts.size > 0, unwrapped(task)[0]
        if policy.random and not follows:
            raise InputError(f"this case has no script, so {policy.name} cannot replay it")
        # A script reads no observation, so it has no use for an estimator.
        calm = {"random": False, "estimator": EstimatorSettings()} if follows else {}
        return Scripted(dataclasses.replace(policy, **calm).pilot(vehicle), follows, vehicle)  # type: ignore[arg-type]

    @property
    def estimator(self) -> Any:
        """`Compiled` keeps a controller with state of its own on one device."""
        return getattr(self.pilot, "estimator", None)

    def __call__(self, observations: Array, keys: Array, memory: Any = None) -> Decision:
        seen, shares = jnp.split(observations, [len(self.task.observation_names)], axis=1)
        pilot, actions = self.pilot, self.task.actions
        if self.follows:
            if isinstance(actions, Discrete):
                count = len(actions.names)
                action = jnp.minimum(shares[:, 0] * count, count - 1).astype(jnp.int32)
            else:
                action = actions.from_unit(2 * shares - 1)
            pilot = eqx.tree_at(lambda pilot: pilot.actor, pilot, Rule(actions, lambda _: action))
        return pilot(seen, keys, memory)


def replaying(
    policies: Sequence[Policy], task: AnyTask, case: Case
) -> tuple[Directed, list[Pilot]]:
    """A task whose every episode is this case, and the policies' pilots for it."""
    width, name = task.actions.blank().size, policies[0].task_name
    if len(case.start) != start_draws(task) or len(case.script) % width:
        raise InputError(f"this case was not made for {name} with these settings")
    script = np.array(case.script, np.float32).reshape(1, len(case.script) // width, width)
    key = np.array([case.key], np.uint32)
    rows = (np.array([case.start], np.float32), np.zeros((1, 0), np.float32))
    cases = Cases(
        key, *rows, script if case.script else script[..., :0], np.array([case.hold], np.int32)
    )
    directed = Directed(task, case.parameters, (), cases)
    return directed, [Scripted.of(policy, directed) for policy in policies]
