"""From settings to a disturbed task, for testing or for training under a curriculum."""

import functools

import numpy as np

from safehelm.core.errors import InputError
from safehelm.core.task import AnyTask
from safehelm.disturbances import channels
from safehelm.disturbances.settings import DisturbanceSettings, Signal
from safehelm.disturbances.task import Disturbed

_PERIODS = (25.0, 100.0)  # steps
_TIMED = {"clean-first": 1 / 2, "ramped": 1 / 2, "alternating": 1 / 10}  # of the run, unless told


def scaled(signal: Signal, by: float) -> Signal:
    if signal.level is None or by == 1:
        return signal
    level = np.multiply(signal.level, by)
    level = (level.round() if signal.kind == "delay" else level).tolist()
    return signal.but(level=tuple(level) if isinstance(level, list) else level)


def _every(task: AnyTask, settings: DisturbanceSettings) -> list[Signal]:
    """Each kind on each channel, with random signs and timing."""
    early = {"start": (0, task.typical_steps // 10), "sign": "random"}
    varied = early | {"period": _PERIODS, "phase": (0.0, 1.0)}
    return [
        Signal(kind=kind, channel=name, level=channels.hard_level(task, kind, name)).but(
            **({} if kind == "delay" else varied)
        )
        for kind, name in channels.pairs(task, settings.kinds, settings.channels)
    ]


def acts(task: AnyTask, signal: Signal) -> bool:
    return bool(
        channels.amplitudes(task, signal).any() or (signal.kind == "delay" and signal.level)
    )


@functools.lru_cache(maxsize=8)
def disturbed(
    task: AnyTask, settings: DisturbanceSettings, rival: Signal | None = None, traced: bool = False
) -> AnyTask:
    """The task itself, if nothing disturbs it."""
    listed, randomised = settings.listed(), settings.curriculum == "randomised"
    if (settings.kinds or settings.channels) and not randomised:
        raise InputError(
            "disturbance.kinds and disturbance.channels are for curriculum=randomised; "
            "for one signal, write disturbance.kind and disturbance.channel"
        )
    if not listed and settings.curriculum in _TIMED:
        raise InputError(f"the {settings.curriculum} curriculum needs a disturbance.kind")
    listed = listed or (_every(task, settings) if randomised else [])
    signals = [scaled(signal, settings.strength) for signal in listed]
    if not any([acts(task, signal) for signal in signals]) and rival is None:  # noqa: C419
        return task
    choices = [signals] if randomised else [[signal] for signal in signals]
    return Disturbed(task, choices, settings, rival, traced)


def timed(settings: DisturbanceSettings, run_steps: int) -> DisturbanceSettings:
    """With the curriculum's length settled, so that extending the run does not change its past."""
    if settings.curriculum_steps or settings.curriculum not in _TIMED:
        return settings
    return settings.but(curriculum_steps=max(round(run_steps * _TIMED[settings.curriculum]), 1))


def strength(settings: DisturbanceSettings, steps: int) -> float:
    """Of the episodes that start after so many steps of training."""
    if settings.curriculum == "constant" or settings.curriculum_steps is None:
        return 1.0
    passed = steps / settings.curriculum_steps
    special = {"clean-first": float(passed >= 1), "alternating": int(passed) % 2}
    return special.get(settings.curriculum, min(passed, 1))
