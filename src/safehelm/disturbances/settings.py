"""What a user asks for under `disturbance`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field

from safehelm.core.errors import InputError
from safehelm.core.settings import Range, Real, Seed, Settings, Several, Share, Whole

Kind = Literal["white", "uniform", "step", "impulse", "sine", "sawtooth", "triangle", "delay"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MOST_DELAY = 100  # steps

Level = Annotated[Real, Field(ge=-1e6, le=1e6)]
_Step = Annotated[Whole, Field(ge=0, le=10**7)]


class Signal(Settings):
    """A component's amplitude is level × size × sign. Times are in steps, from 0."""

    kind: Kind | None = None
    channel: str | None = None  # action, observation, dynamics or task.KEY
    level: Level | tuple[Level, ...] | None = None
    size: tuple[Level, ...] | None = None
    sign: Literal[1, -1, "alternating", "random"] | tuple[Literal[1, -1], ...] | None = None
    mask: Several[str] | tuple[bool, ...] | None = None

    start: Range[_Step] | None = None
    duration: Annotated[_Step, Field(ge=1)] | None = None  # 1 for an impulse; else to the end
    decay: Share = 1.0  # of an impulse, per step away from its middle
    period: Range[Annotated[Real, Field(ge=2, le=1e7)]] = (50.0, 50.0)
    phase: Range[Share] = (0.0, 0.0)  # in periods

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class DisturbanceSettings(Signal):
    """One signal, given by its own keys, and any more in `signals`."""

    signals: tuple[Signal, ...] = Field((), max_length=64)
    clip: Literal["command", "sum"] = "command"
    strength: Real = Field(1.0, ge=0, le=1e3)  # multiplies every level

    curriculum: Literal["constant", "clean-first", "ramped", "alternating", "randomised"] = (
        "constant"
    )
    curriculum_steps: Whole | None = Field(None, ge=1)
    # Randomised. With no signal given, it draws among these, or the usual ones that fit.
    kinds: Several[Kind] | None = None
    channels: Several[str] | None = None
    clean_share: Share = 0.2  # of the episodes

    @classmethod
    def read(cls, data: Any, section: str = "disturbance") -> Self:
        data = {"signals": data} if isinstance(data, list) else data
        if isinstance(data, Mapping) and isinstance(data.get("signals"), list):
            for index, signal in enumerate(data["signals"]):
                Signal.read(signal, f"{section}.signals[{index}]")
        return super().read(data, section)

    @classmethod
    def for_testing(cls, data: Any) -> Self:
        settings = cls.read(data)
        for key in ("curriculum_steps", "kinds", "channels", "clean_share", "curriculum"):
            if getattr(settings, key) != cls.model_fields[key].default:
                raise InputError(f"disturbance.{key} is for training only")
        return settings

    @property
    def first(self) -> Signal:
        return Signal.model_construct(**{key: getattr(self, key) for key in Signal.model_fields})

    def listed(self) -> list[Signal]:
        return [*([self.first] if self.first != Signal() else []), *self.signals]

    def plain(self) -> dict[str, Any]:
        return {} if self == DisturbanceSettings() else super().plain()


class Conditions(Settings):
    """What every kind of test can be told."""

    seed: Seed = 0
    disturbance: DisturbanceSettings = DisturbanceSettings()

    @classmethod
    def read(cls, data: Mapping[str, Any], section: str = "") -> Self:
        disturbance = DisturbanceSettings.for_testing(data.get("disturbance", {}))
        return super().read({**data, "disturbance": disturbance}, section)

    def plain(self) -> dict[str, Any]:
        return super().plain() | {"disturbance": self.disturbance.plain()}
