"""Signals as arrays: a table of them, one drawn for an episode, and its value at a step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import devices, noise
from safehelm.core.series import sincos
from safehelm.core.task import AnyTask
from safehelm.disturbances.channels import amplitudes, channel_of
from safehelm.disturbances.parameters import PREFIX
from safehelm.disturbances.settings import KINDS, Signal

_USUAL_START = {"step": 2, "impulse": 3}  # as in Glossop's review
_NEVER = 1e9
_WIDE = 16  # components. With fewer, each is an array of its own, which a CPU vectorises


class Part(NamedTuple):
    """One component of a channel, or all of a wide one."""

    channel: str
    place: int | None

    def of(self, values: Any) -> Any:
        return values if self.place is None else values[self.place]


class Timing(NamedTuple):
    start: Any
    period: Any
    phase: Any


class Row(NamedTuple):
    """One signal or, with a leading axis on every array, a table of them."""

    kind: Any
    timing: Timing
    spreads: Any  # how far above `timing` an episode's may be drawn; None once it has been
    duration: Any
    log_decay: Any
    flips: Any  # each component's sign is drawn
    amplitudes: tuple[Any, ...]  # by part
    delays: dict[str, Any]  # by channel


@dataclass(frozen=True)
class Source:
    """What the rows of a table may hold. A compiled program serves any table of one source."""

    task: AnyTask
    kinds: frozenset[str]
    parts: tuple[Part, ...]
    widths: tuple[int, ...]  # of each part's channel
    longest_delays: dict[str, int]
    drawn: bool  # some row's timing or signs are random

    @staticmethod
    def of(task: AnyTask, signals: Sequence[Signal]) -> Source:
        parts: dict[Part, int] = {}
        delays: dict[str, int] = {}
        for signal in signals:
            found, channel = amplitudes(task, signal), str(signal.channel)
            for place in np.flatnonzero(found).tolist():
                parts[Part(channel, place if len(found) <= _WIDE else None)] = len(found)
            if signal.kind == "delay" and signal.level:
                delays[channel] = max(delays.get(channel, 0), int(np.max(signal.level)))
        drawn = any(
            signal.sign == "random"
            or np.ptp([signal.start or (0, 0), signal.period, signal.phase], 1).any()
            for signal in signals
        )
        kinds = frozenset(str(signal.kind) for signal in signals)
        return Source(task, kinds, tuple(parts), tuple(parts.values()), delays, drawn)

    def name(self, part: Part) -> str:
        return part.of(channel_of(self.task, part.channel).names)

    def table(self, signals: Sequence[Signal]) -> Row:
        return jax.tree.map(lambda *rows: np.array(rows, np.float32), *map(self._row, signals))

    def _row(self, signal: Signal) -> Row:
        assert signal.kind
        found = amplitudes(self.task, signal)
        first, last = signal.start or (_USUAL_START.get(signal.kind, 0),) * 2
        least, most = zip((first, last + 1), signal.period, signal.phase, strict=True)
        delay = signal.level if signal.kind == "delay" else 0
        return Row(
            kind=KINDS.index(signal.kind),
            timing=Timing(*least),
            spreads=Timing(*np.subtract(most, least)),
            duration=signal.duration or (1 if signal.kind == "impulse" else _NEVER),
            log_decay=math.log(max(signal.decay, 1e-30)),
            flips=signal.sign == "random",
            amplitudes=tuple(
                part.of(found if part.channel == signal.channel else np.zeros(width))
                for part, width in zip(self.parts, self.widths, strict=True)
            ),
            delays={name: delay * (name == signal.channel) for name in self.longest_delays},  # type: ignore[operator]
        )

    def _shares(self, key: Array) -> list[Array]:
        """A uniform number for each component. A row has one channel, so channels share them."""
        return [
            noise.uniform_at(key, part.of(np.arange(width)))
            for part, width in zip(self.parts, self.widths, strict=True)
        ]

    def draw(self, row: Row, strength: Any, key: Any) -> Row:
        """The signal of one episode."""
        timing, sizes = row.timing, [strength * amplitude for amplitude in row.amplitudes]
        if self.drawn:
            shares = noise.uniform(key, len(timing))
            start, *rest = (x + s * u for x, s, u in zip(timing, row.spreads, shares, strict=True))
            timing, coins = Timing(jnp.floor(start), *rest), self._shares(noise.subkey(key, 0))
            sizes = [jnp.where(u < row.flips / 2, -x, x) for x, u in zip(sizes, coins, strict=True)]
        delays = {
            name: jnp.minimum(jnp.round(strength * steps), self.longest_delays[name])
            for name, steps in row.delays.items()
        }
        return row._replace(timing=timing, spreads=None, amplitudes=tuple(sizes), delays=delays)

    def _by_kind(self, row: Row, otherwise: Any, **forms: Any) -> Array:
        for kind, form in forms.items():
            if kind in self.kinds:
                otherwise = jnp.where(row.kind == KINDS.index(kind), form(), otherwise)
        return otherwise

    def held(self, row: Row, key: Array) -> dict[Part, Array]:
        """The values of parameters, which hold for a whole episode."""
        each = zip(self.parts, row.amplitudes, self._shares(key), strict=True)
        return {p: x * self._by_kind(row, 1.0, uniform=lambda u=u: 2 * u - 1) for p, x, u in each}

    def values(self, row: Row, step: Array, key: Array) -> dict[Part, Array]:
        since = step - row.timing.start
        # The nudge keeps a whole number of periods from rounding to just short of one.
        turns = since / row.timing.period + row.timing.phase
        turn = jnp.maximum(turns - jnp.floor(turns * (1 + 2.0**-22)), 0)
        shape = self._by_kind(
            row,
            1.0,
            impulse=lambda: jnp.exp(row.log_decay * abs(since - jnp.floor((row.duration - 1) / 2))),
            sine=lambda: sincos(math.tau * turn)[0],
            sawtooth=lambda: turn,
            triangle=lambda: 1 - abs(2 * turn - 1),
        )
        on = (since >= 0) & (since < row.duration)

        def value(amplitude: Array, share: Array) -> Array:
            forms = {"white": lambda: noise.as_normal(share), "uniform": lambda: 2 * share - 1}
            return jnp.where(on, amplitude * self._by_kind(row, shape, **forms), 0)

        return dict(
            zip(self.parts, map(value, row.amplitudes, self._shares(key), strict=True), strict=True)
        )


def sketches(task: AnyTask, signals: Sequence[Signal]) -> np.ndarray:
    """Each one's shape over a typical episode. A delay is shown on a sine, 5 steps late."""

    def plain(signal: Signal) -> Signal:
        if signal.kind == "delay":
            signal = Signal(kind="sine", start=(5, 5))
        if str(signal.channel).startswith(PREFIX):
            signal = Signal(kind="step", start=(0, 0))
        first = task.observation_names[:1]
        return signal.but(channel="observation", level=(1,) * size, size=None, sign=1, mask=first)

    size, key = len(task.observation_names), jax.device_put(np.zeros(2, np.uint32))
    source = Source.of(task, shown := [plain(signal) for signal in signals])

    def at(row: Row, step: Array) -> Array:
        values = source.values(source.draw(row, 1.0, key), step, noise.subkey(key, step))
        return jnp.ravel(values[source.parts[0]])[0]

    program = devices.briefly_used(jax.vmap(jax.vmap(at, (None, 0)), (0, None)))
    return np.asarray(program(source.table(shown), np.arange(task.typical_steps, dtype="i4")))
