"""Typed settings, checked when they are built."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from safehelm.core.errors import InputError, unknown
from safehelm.core.plain_data import Data, merge


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_no_truth_value)]
Real = Annotated[float, BeforeValidator(_no_truth_value)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]


def _as_range(value: Any) -> Any:
    if isinstance(value, list | tuple):
        if len(value) != 2:
            raise ValueError("should be a number or a pair [least, most]")
        return value
    return (value, value)


def _ordered(pair: tuple[Any, Any]) -> tuple[Any, Any]:
    if pair[0] > pair[1]:
        raise ValueError("the least should come first")
    return pair


_End = TypeVar("_End")
# [least, most], or one number for both. Write Range[Real], or bound the ends with Annotated.
Range = Annotated[tuple[_End, _End], BeforeValidator(_as_range), AfterValidator(_ordered)]
# One name, or a list of them.
Several = Annotated[
    tuple[_End, ...],
    BeforeValidator(lambda x: [x] if isinstance(x, str) else x),
    Field(min_length=1),
]
Share = Annotated[Real, Field(ge=0, le=1)]


def check_group(data: Any, section: str) -> None:
    if not isinstance(data, Mapping):
        raise InputError(f"{section} is a group of settings; write {section}.KEY=VALUE")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, data: Mapping[str, Any], section: str = "") -> Self:
        """Check plain data. An error names the key, as it would be written after `--set`."""
        prefix = f"{section}." if section else ""
        check_group(data, section)
        for key in data:
            if key not in cls.model_fields:
                raise unknown("setting", f"{prefix}{key}", (prefix + n for n in cls.model_fields))
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if not problem["loc"]:
                raise InputError(reason) from None
            key = str(problem["loc"][0])
            if isinstance(problem.get("ctx", {}).get("error"), InputError):
                raise InputError(f"{prefix}{key}: {reason}") from None
            raise InputError(f"{prefix}{key} = {data.get(key)!r}: {reason}") from None

    def plain(self) -> Data:
        return self.model_dump(mode="json", exclude_none=True)


class TaskSettings(Settings):
    scenario: ClassVar[tuple[str, ...]] = ()  # keys that a shield made for the task holds across

    def vehicle(self) -> Data:
        """The settings that a shield is made for."""
        return {k: v for k, v in self.for_testing().plain().items() if k not in self.scenario}

    def usual_scenario(self) -> Self:
        """The same vehicle, with the scenario's settings at their defaults."""
        return self.read(self.vehicle(), "task")

    def merge_changes(self, changes: Mapping[str, Any]) -> Data:
        """These settings as plain data, with `changes` replacing the keys that they supersede."""
        return merge(self.plain(), changes)

    @classmethod
    def upgrade_stored(cls, data: Mapping[str, Any]) -> Data:
        """The `task` table of a stored run, with the meaning that it had when it was written."""
        return dict(data)

    def for_testing(self) -> Self:
        """The same task without what only training sees."""
        return self


class ShieldSettings(Settings):
    """How a shield is applied. Each kind of shield adds its own settings."""

    kind: str = "none"
    mode: Literal["mask", "replace"] = "replace"
    penalty: Real = Field(0.0, ge=0, le=1e6)  # taken off the training reward per replaced action
    learn_from: Literal["proposed", "executed"] = "proposed"


class PredictiveSettings(ShieldSettings):
    horizon: Whole | None = Field(None, ge=1, le=10_000)  # steps; the task knows a good one
    points: Whole = Field(6, ge=2, le=64)  # tried between a continuous action and the backup's


class MadeSettings(ShieldSettings):
    """Of a shield that is made by simulation. For a None, the task knows a good value."""

    applied: ClassVar[tuple[str, ...]] = ()  # its own keys that can change without making it anew

    file: str | None = None  # set by naming a file as the kind
    samples: Whole | None = Field(None, ge=1000, le=5 * 10**7)
    horizon: Whole | None = Field(None, ge=1, le=1000)  # steps
    seed: Seed = 0

    def recipe(self) -> Data:
        """The settings that decide what is made."""
        applying = {*ShieldSettings.model_fields, "file", *self.applied} - {"kind"}
        return {key: value for key, value in self.plain().items() if key not in applying}


class DerivedSettings(MadeSettings):
    risk: Real | None = Field(None, gt=0, lt=1)
    limits: dict[str, Annotated[Real, Field(ge=0, lt=1)]] = Field({})  # margins, by constraint


class LayerSettings(MadeSettings):
    applied = ("slack", "projection")
    slack: Real = Field(0.15, ge=0, le=1e3)  # the margin to keep
    projection: Literal["all", "largest"] = "all"


class EstimatorSettings(Settings):
    kind: Literal["none", "kalman", "history"] = "none"
    steps: Whole = Field(4, ge=1, le=64)  # history: earlier observations and actions to keep


class LearnerSettings(Settings):
    envs: Whole = Field(64, ge=1, le=16_384)  # episodes flown side by side
    rollout: Whole = Field(128, ge=1, le=100_000)  # steps per environment between updates
    gamma: Real = Field(0.99, gt=0, le=1)  # discount per unit of the task's time
