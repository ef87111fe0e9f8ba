"""Where the cart-pole can be disturbed. The sweeps are those of Glossop's 2022 review."""

from safehelm.core.channel import Channel
from safehelm.tasks.cartpole.physics import Motion

_ACTION_NOISE = (0, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 3.5, 4)
_SENSOR_NOISE = (0, 0.01, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15)
_RAMPS = ("sawtooth", "triangle")
_SWEEPS = {
    "dynamics": {
        "white": (0, 0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 1, 1.5),
        "step": (0, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3),
        "impulse": (0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7),
        **dict.fromkeys(_RAMPS, (0, 0.1, 0.3, 0.5, 0.75, 1, 1.25, 1.5)),
    },
    "action": {
        "step": (0, 0.5, 1, 1.5, 2, 3, 3.5, 4.5, 5, 5.5, 6),
        "impulse": (0, 10, 25, 50, 60, 70, 80, 90, 100, 110),
        **dict.fromkeys(("white", *_RAMPS), _ACTION_NOISE),
    },
    "observation": {
        **dict.fromkeys(("white", "step"), _SENSOR_NOISE),
        "impulse": (0, 10, 25, 50, 75, 100, 200, 300, 400),
        **dict.fromkeys(_RAMPS, (0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5)),
    },
}
_HARD_KINDS = ("white", "step", "impulse", *_RAMPS)
_HARD = {
    "dynamics": (1.2, 0.55, 9, 1.3, 1.3),
    "action": (16, 8, 110, 16, 12),
    "observation": (0.6, 0.6, 10, 1, 1),
}


def channels(observation_names: tuple[str, ...], newtons_per_unit: float) -> dict[str, Channel]:
    def channel(name: str, names: tuple[str, ...], level: float, unit: float = 1) -> Channel:
        return Channel(
            names,
            level / unit,
            usual=Motion._fields if name == "observation" else None,
            sweeps={kind: tuple(x / unit for x in sweep) for kind, sweep in _SWEEPS[name].items()},
            hard={kind: x / unit for kind, x in zip(_HARD_KINDS, _HARD[name], strict=True)},
            ramps_alternate=True,
        )

    return {
        "action": channel("action", ("force",), 4, newtons_per_unit),
        "observation": channel("observation", observation_names, 0.1),
        "dynamics": channel("dynamics", ("along_n", "up_n"), 0.15),
    }
