"""The cart-pole's settings. Four numbers are for x, ẋ, θ and θ̇; a fifth is for the force."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from safehelm.core.settings import Range, Real, Settings, TaskSettings, Whole

TRACK_END_M = 2.4
FALLEN_RAD = math.pi / 2
_MOST_SUBSTEPS = 1000

_Size = Annotated[Real, Field(ge=0.01, le=100)]
_Weight = Annotated[Real, Field(ge=0, le=1e6)]
_Entry = Annotated[Real, Field(ge=-10, le=10)]
_Spread = Annotated[Real, Field(ge=0, le=10)]
_Factor = Annotated[Real, Field(ge=-1e6, le=1e6)]
_Five = tuple[_Factor, _Factor, _Factor, _Factor, _Factor]


class Constraint(Settings):
    """zᵀ·quadratic·z + linear·z < bound, for z = (x, ẋ, θ, θ̇, force)."""

    name: str = Field(pattern=r"^[A-Za-z]\w*$")
    bound: _Factor
    linear: _Five = (0, 0, 0, 0, 0)
    quadratic: tuple[_Five, _Five, _Five, _Five, _Five] | None = None


class CartPoleSettings(TaskSettings):
    scenario = ("start", "start_spread")

    cart_kg: Range[_Size] = (1.0, 1.0)  # a range is drawn from in each episode
    pole_kg: Range[_Size] = (0.1, 0.1)
    half_length_m: Range[Annotated[Real, Field(ge=0.05, le=100)]] = (0.5, 0.5)
    most_force_n: _Size = 10.0
    pole_force_n: tuple[_Entry, _Entry] = (0.0, 0.0)  # at its centre: along the track, and up
    normalised_action: bool = False

    control_hz: Whole = Field(50, ge=10, le=1000)
    physics_hz: Whole | None = Field(None, ge=10)  # the control rate
    seconds: Real = Field(5.0, ge=0.1, le=3600)

    start: tuple[_Entry, _Entry, _Entry, _Entry] | None = None  # the same in every episode
    start_spread: tuple[_Spread, _Spread, _Spread, _Spread] = (0.5, 0.5, 0.35, 0.15)

    goal: Literal["point", "sine", "figure-eight", "square"] = "point"
    goal_x_m: Real = Field(0.0, gt=-TRACK_END_M, lt=TRACK_END_M)  # a path's centre
    goal_tolerance: _Spread = 0.0  # an error below this ends the episode
    amplitude_m: Real = Field(0.2, ge=0, le=TRACK_END_M)
    cycles: Real = Field(1.0, gt=0, le=1000)
    goals_shown: Whole | None = Field(None, ge=0, le=50)  # none for a point, one for a path

    cost: Literal["exponential", "plain", "quadratic"] = "exponential"
    state_weights: tuple[_Weight, _Weight, _Weight, _Weight] = (1.0, 1.0, 1.0, 1.0)
    force_weight: _Weight = 1e-4

    x_limit_m: _Size = 1.0
    angle_limit_rad: _Size = 0.5
    constraints: tuple[Constraint, ...] = Field((), max_length=32)
    violation_cost: _Weight = 0.0
    violation_ends: bool = False

    @property
    def substeps(self) -> int:
        return (self.physics_hz or self.control_hz) // self.control_hz

    @property
    def steps(self) -> int:
        return round(self.seconds * self.control_hz)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (self.physics_hz or 0) % self.control_hz or self.substeps > _MOST_SUBSTEPS:
            raise ValueError(
                f"task.physics_hz should be 1 to {_MOST_SUBSTEPS} whole times task.control_hz"
            )
        key, (x, _, angle, _) = (
            ("start", self.start) if self.start else ("start_spread", self.start_spread)
        )
        if abs(x) > TRACK_END_M or abs(angle) > FALLEN_RAD:
            raise ValueError(
                f"task.{key}: beyond {TRACK_END_M} m or π/2 the run has already failed"
            )
        names = ["position", "angle", *(constraint.name for constraint in self.constraints)]
        if len(set(names)) < len(names):
            raise ValueError("task.constraints need names of their own, besides position and angle")
        return self
