"""A task's channels, which signals fit them, and at which levels."""

import contextlib
from typing import Any

import numpy as np

from safehelm.core.channel import Channel
from safehelm.core.errors import InputError, unknown
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask
from safehelm.disturbances import parameters
from safehelm.disturbances.parameters import PREFIX
from safehelm.disturbances.settings import KINDS, MOST_DELAY, Kind, Signal

# Roughly how much larger than a steady offset each kind must be to do as much harm.
_TOLERATED = {"white": 3, "uniform": 5, "impulse": 20, "sine": 2, "sawtooth": 2, "triangle": 2}
_USUAL_KINDS: tuple[Kind, ...] = ("white", "step", "impulse", "sawtooth", "triangle")
_SWEEP = (0, 0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
_DELAYS, _HARD_DELAY = (0, 1, 2, 3, 4, 6, 8, 12), 3
_PARAMETER_SWEEP = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 2)  # of its nominal value


def channels_of(task: AnyTask) -> dict[str, Channel]:
    """Those that the task declares, and a plain one for its actions and its observations."""
    actions, usual = task.actions, {}
    if isinstance(actions, Continuous):
        half_range = (
            min(high - low for low, high in zip(actions.low, actions.high, strict=True)) / 2
        )
        usual["action"] = Channel(actions.names, half_range / 2)
    else:
        usual["action"] = Channel((), 0)
    return usual | {"observation": Channel(task.observation_names, 0.1)} | dict(task.channels)


def channel_of(task: AnyTask, name: str) -> Channel:
    if name.startswith(PREFIX):
        return Channel((name,), float(np.max(np.abs(parameters.nominal(task, name)))))
    known = channels_of(task)
    if name == "dynamics" and name not in known:
        raise InputError("this task has no dynamics channel; choose from action, observation")
    if name not in known:
        keys = (PREFIX + key for key in parameters.get_nominal_values(task))
        raise unknown("channel", name, [*known, *(k for k in keys if k == PREFIX + name)])
    return known[name]


def fitting_kinds(task: AnyTask, channel: str) -> tuple[Kind, ...]:
    if channel.startswith(PREFIX):
        return ("step", "uniform")
    if not channel_of(task, channel).names:
        return ("delay",)
    return tuple(kind for kind in KINDS if kind != "delay" or channel != "dynamics")


def check_fits(task: AnyTask, kind: Kind, channel: str) -> None:
    if kind in (fitting := fitting_kinds(task, channel)):
        return
    others = [name for name in channels_of(task) if kind in fitting_kinds(task, name)]
    what = "discrete actions" if fitting == ("delay",) else f"the {channel} channel"
    raise InputError(
        f"{kind} does not fit {what}; choose from {', '.join(fitting)}, or put it on the "
        f"{' or '.join(others)} channel"
    )


def pairs(task: AnyTask, kinds: Any, channels: Any) -> list[tuple[Kind, str]]:
    """Each kind on each channel. Where one side is left to us, only the pairs that fit."""
    found = []
    for channel in channels or channels_of(task):
        fitting = fitting_kinds(task, channel)
        chosen = (
            kinds or [kind for kind in _USUAL_KINDS if kind in fitting] or fitting * bool(channels)
        )
        for kind in chosen:
            if kinds and channels:
                check_fits(task, kind, channel)
            if kind in fitting:
                found.append((kind, channel))
    return found


def sweep(task: AnyTask, signal: Signal) -> tuple[float, ...]:
    """Levels from harmless to well past what a plain controller bears."""
    assert signal.kind and signal.channel
    channel = channel_of(task, signal.channel)
    if signal.kind == "delay":
        return _DELAYS
    if signal.channel.startswith(PREFIX):
        possible = []
        for level in (float(f"{channel.level * share:.6g}") for share in _PARAMETER_SWEEP):
            with contextlib.suppress(parameters.OutOfRangeError):
                amplitudes(task, signal.but(level=level))
                possible.append(level)
        return tuple(dict.fromkeys(possible))
    unit = channel.level * _TOLERATED.get(signal.kind, 1)
    return channel.sweeps.get(signal.kind) or tuple(float(f"{unit * x:.6g}") for x in _SWEEP)


def hard_level(task: AnyTask, kind: Kind, name: str) -> float:
    """The most that is worth training under."""
    channel = channel_of(task, name)
    if name.startswith(PREFIX):
        return channel.level / 5
    usual = _HARD_DELAY if kind == "delay" else channel.level * _TOLERATED.get(kind, 1)
    return channel.hard.get(kind, usual)


def _check_delay(signal: Signal) -> None:
    if signal.level not in range(MOST_DELAY + 1):
        raise InputError(f"a delay is 0 to {MOST_DELAY} whole steps, not {signal.level}")
    for key in ("size", "sign", "mask", "start", "duration"):
        if getattr(signal, key) is not None:
            raise InputError(f"a delay covers its whole channel and episode; it takes no {key}")


def amplitudes(task: AnyTask, signal: Signal) -> np.ndarray:
    """Of each of the channel's components. A signal that does not fit is refused."""
    needs = {"kind": ", ".join(KINDS), "channel": ", ".join(channels_of(task)), "level": "a number"}
    for key, choices in needs.items():
        if getattr(signal, key) is None:
            raise InputError(f"a disturbance needs disturbance.{key} ({choices})")
    assert signal.kind and signal.channel
    check_fits(task, signal.kind, signal.channel)
    channel = channel_of(task, signal.channel)
    names = channel.names
    if signal.kind == "delay":
        _check_delay(signal)
        return np.zeros(len(names), np.float32)

    def each(key: str, value: Any) -> np.ndarray:
        if np.shape(value) not in ((), (len(names),)):
            listed = ", ".join(names[:12]) + ", …" * (len(names) > 12)
            raise InputError(
                f"disturbance.{key} has {len(value)} entries, but the {signal.channel} channel "
                f"has {len(names)}: {listed}"
            )
        return np.broadcast_to(np.float32(value), len(names))

    spelled_out = signal.size is not None or isinstance(signal.level, tuple)
    mask: Any = signal.mask or (names if spelled_out else channel.usual or names)
    if isinstance(mask[0], str):
        for name in set(mask) - set(names):
            raise unknown(f"{signal.channel} component", name, names)
        mask = [name in mask for name in names]
    sizes = 1 if spelled_out else [channel.sizes.get(name, 1) for name in names]
    ramp = channel.ramps_alternate and signal.kind in ("sawtooth", "triangle")
    sign: Any = signal.sign or ("alternating" if ramp else 1)
    signs = {"alternating": (-1) ** np.arange(len(names)), "random": 1}.get(sign, sign)
    found = each("level", signal.level) * each(
        "size", sizes if signal.size is None else signal.size
    )
    found = found * each("sign", signs) * each("mask", mask)
    if signal.channel.startswith(PREFIX):
        both_ways = signal.kind == "uniform" or sign == "random"
        for change in (found[0], -found[0])[: 1 + both_ways]:
            values = parameters.offset_value(task, signal.channel, float(f"{change:.6g}"))
            parameters.params_with(task, values)
    return found
