"""Any task, under disturbances."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import noise
from safehelm.core.acting import Opposed
from safehelm.core.episodes import ENDLESS
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask, Outcome
from safehelm.core.trees import take
from safehelm.core.wrapper import Wrapper
from safehelm.disturbances import parameters
from safehelm.disturbances.channels import amplitudes
from safehelm.disturbances.settings import DisturbanceSettings, Signal
from safehelm.disturbances.signals import Part, Row, Source
from safehelm.disturbances.variation import Axis, build_variation

_STREAM = 0x5EED0000  # subkeys from here on are ours; tasks count theirs from 0


class Params(NamedTuple):
    inner: Any
    tables: tuple[Row, ...]  # one for each source; they add up
    strength: Any
    repeat: Any  # each row of the first table flies this many episodes, and all the same ones


class State(NamedTuple):
    inner: Any
    rows: tuple[Row, ...]
    steps: Array
    changes: tuple[Array, ...]  # to the parameters
    pushes: tuple[Array, ...]  # in the latest step
    past: dict[str, Array]  # by delayed channel, the newest first


def _summed(values: Iterable[Mapping[Part, Array]], parts: Sequence[Part]) -> tuple[Array, ...]:
    given = list(values)
    return tuple(sum((one[part] for one in given if part in one), jnp.float32(0)) for part in parts)


class Disturbed(Wrapper[Params, State]):
    """Each of `choices` lists signals, of which an episode meets one.

    If randomised, it draws that one and its level. Otherwise the episode's number picks it.
    `rival` gives the amplitudes of an adversary, whose pushes come with the actions.
    """

    def __init__(
        self,
        task: AnyTask,
        choices: Sequence[Sequence[Signal]],
        settings: DisturbanceSettings,
        rival: Signal | None = None,
        traced: bool = False,
    ) -> None:
        super().__init__(task)
        self._settings, self._traced = settings, traced
        self.sources = [Source.of(task, signals) for signals in choices]
        self._rival = rival and (Source.of(task, [rival]), amplitudes(task, rival))
        every = [*self.sources, *([self._rival[0]] if self._rival else [])]
        self._names = {part: source.name(part) for source in every for part in source.parts}
        self._held = [part for part in self._names if part.channel.startswith(parameters.PREFIX)]
        self._parts = [part for part in self._names if part not in self._held]
        axes = [self._build_axis(part.channel, choices) for part in self._held]
        self._vary = build_variation(task, {}, axes)
        self._delays = {
            name: steps
            for name in ("action", "observation")
            if (steps := sum(source.longest_delays.get(name, 0) for source in self.sources))
        }
        tables = tuple(s.table(signals) for s, signals in zip(self.sources, choices, strict=True))
        self.params = Params(task.params, tables, np.float32(1), np.int32(ENDLESS))

    def _build_axis(self, channel: str, choices: Sequence[Sequence[Signal]]) -> Axis:
        """The axis covers the sum of the offsets that the signals add to this parameter."""
        least = most = 0.0
        for signals in choices:
            ends = [0.0]
            for signal in (signal for signal in signals if signal.channel == channel):
                change = float(amplitudes(self.inner, signal)[0])
                ends += [change, -change * (signal.kind == "uniform" or signal.sign == "random")]
            least, most = least + min(ends), most + max(ends)
        get_values = functools.partial(parameters.offset_value, self.inner, channel)
        return Axis(get_values, float(f"{least:.6g}"), float(f"{most:.6g}"))

    def flying(self, signals: Sequence[Signal], rows: int, repeat: int) -> Params:
        """Parameters with other signals for the first choice, padded to so many rows."""

        def padded(column: np.ndarray) -> np.ndarray:
            return np.resize(column, (rows, *column.shape[1:]))

        table = jax.tree.map(padded, self.sources[0].table(signals))
        return self.params._replace(
            tables=(table, *self.params.tables[1:]), repeat=np.int32(repeat)
        )

    def holding(self, params: Any) -> Params:
        return self.params._replace(inner=params)

    def episode_of(self, params: Params, number: Array) -> Array:
        return number % params.repeat

    def _pushes(self, rows: Sequence[Row], step: Array, key: Array) -> list[dict[Part, Array]]:
        each = enumerate(zip(self.sources, rows, strict=True))
        return [s.values(row, step, noise.subkey(key, _STREAM + i)) for i, (s, row) in each]

    def reset_numbered(self, params: Params, key: Array, number: Any) -> tuple[Any, State, Any]:
        rows, held, settings = [], [], self._settings
        for index, (source, table) in enumerate(zip(self.sources, params.tables, strict=True)):
            keys = noise.subkeys(noise.subkey(key, _STREAM - 1 - index), 3)
            place, strength = number // params.repeat, params.strength
            if settings.curriculum == "randomised":
                pick, share, clean = noise.uniform(keys[0], 3)
                place = (pick * len(table.kind)).astype(jnp.int32)
                strength *= jnp.where(clean < settings.clean_share, 0, share)
            row = take(jax.tree.map(jnp.asarray, table), place if len(table.kind) > 1 else 0)
            rows.append(source.draw(row, strength, keys[1]))
            held.append(source.held(rows[-1], keys[2]))
        changes, zero = _summed(held, self._held), jnp.int32(0)
        scene, inner, flight = self.inner.reset(self._vary(params.inner, changes), key)
        first = [
            {p: x for p, x in one.items() if p.channel == "observation"}
            for one in self._pushes(rows, zero, key)
        ]
        pushes = tuple(
            jnp.broadcast_to(push, np.shape(self._names[part]))
            for part, push in zip(self._parts, _summed(first, self._parts), strict=True)
        )
        idle, size = self.actions.blank(), len(self.observation_names)
        if isinstance(self.actions, Continuous):
            idle = self.actions.clipped(idle)
        blanks = {"action": idle, "observation": jnp.zeros(size)}
        past = {name: jnp.stack([blanks[name]] * steps) for name, steps in self._delays.items()}
        return scene, State(inner, tuple(rows), zero, changes, pushes, past), flight

    def _on(self, channel: str, state: State) -> dict[Part, Array]:
        pairs = zip(self._parts, state.pushes, strict=True)
        return {part: push for part, push in pairs if part.channel == channel}

    def _offset(self, channel: str, state: State, values: Array) -> Array:
        pushes = self._on(channel, state)
        if whole := [push for part, push in pushes.items() if part.place is None]:
            return values + whole[0]
        if not pushes:
            return values
        return jnp.stack([x + pushes.get(Part(channel, i), 0) for i, x in enumerate(values)])

    def _delayed(self, channel: str, state: State, now: Array) -> Array:
        """Until there is a past, sensors repeat their first reading and actuators are idle."""
        if channel not in self._delays:
            return now
        steps = jnp.int32(sum(row.delays.get(channel, 0) for row in state.rows))
        steps = jnp.minimum(steps, state.steps) if channel == "observation" else steps
        return jnp.where(steps > 0, take(state.past[channel], steps - 1), now)

    def own(self, params: Params, state: State) -> Any:
        inner = self._vary(params.inner, state.changes)
        push = {self._names[part]: x for part, x in self._on("dynamics", state).items()}
        return self.inner.pushed(inner, push) if push else inner

    def observe(self, params: Params, scene: Any, state: State, flight: Any) -> Array:
        truth = self.inner.observe(self.own(params, state), scene, state.inner, flight)
        return self._offset("observation", state, self._delayed("observation", state, truth))

    def begin(
        self, params: Params, scene: Any, state: State, flight: Any, action: Any, key: Array
    ) -> tuple[State, Any]:
        pushes = self._pushes(state.rows, state.steps, key)
        if isinstance(action, Opposed):
            assert self._rival
            (source, sizes), (action, units) = self._rival, action
            places = np.flatnonzero(sizes)
            push = jnp.zeros(len(sizes)).at[places].set(units * sizes[places])
            pushes.append({part: part.of(push) for part in source.parts})
        newest = {"action": action}
        if "observation" in self._delays:
            own = self.own(params, state)
            newest["observation"] = self.inner.observe(own, scene, state.inner, flight)
        action = self._delayed("action", state, action)
        past = {
            name: jnp.concatenate([newest[name][None], x[:-1]]) for name, x in state.past.items()
        }
        state = state._replace(
            pushes=_summed(pushes, self._parts), past=past, steps=state.steps + 1
        )
        own = self.own(params, state)
        if self._on("action", state):
            assert isinstance(self.actions, Continuous)
            applied = self._offset("action", state, action)
            applied = self.actions.clipped(applied) if self._settings.clip == "sum" else applied
            own, action = self.inner.actuated(own, action, applied)
        inner, flight = self.inner.begin(own, scene, state.inner, flight, action, key)
        return state._replace(inner=inner), flight

    def finish(
        self, params: Params, scene: Any, state: State, flight: Any
    ) -> tuple[State, Any, Outcome]:
        own = self.own(params, state)
        inner, flight, outcome = self.inner.finish(own, scene, state.inner, flight)
        if self._traced:
            values = zip([*self._held, *self._parts], state.changes + state.pushes, strict=True)
            counts = {
                f"{part.channel}_disturbance_{name}".removesuffix(f"_{part.channel}"): x
                for part, value in values
                for name, x in zip(np.ravel(self._names[part]), jnp.ravel(value), strict=True)
            }
            outcome = outcome._replace(counts=outcome.counts | counts)
        return state._replace(inner=inner), flight, outcome
