"""The settings of the two ship tasks. A range is drawn from in each episode."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from safehelm.core.settings import Range, Real, TaskSettings, Whole

_Speed = Annotated[Real, Field(ge=0.5, le=10)]
_Weight = Annotated[Real, Field(ge=0, le=1e6)]
_Scale = Annotated[Real, Field(ge=1e-3, le=1e6)]
_Current = Range[Annotated[Real, Field(ge=-3, le=3)]]
_Heading = Range[Annotated[Real, Field(ge=-45, le=45)]]
FULL_LENGTH_M, FULL_BEAM_M = 320.0, 58.0


class ShipSettings(TaskSettings):
    scenario = ("steps", "start_offset_m", "start_heading_deg", "start_speed_m_s")

    channel: Literal["bends", "straight"] = "bends"
    half_width_m: Real = Field(150.0, gt=FULL_BEAM_M / 2, le=1000)
    least_radius_m: Real = Field(4000.0, ge=1000)
    bend_length_m: Range[Annotated[Real, Field(ge=2000, le=1e6)]] = (3000.0, 9000.0)  # a full wave
    step_s: Real = Field(10.0, ge=1, le=60)
    steps: Whole = Field(150, ge=1, le=10_000)

    start_offset_m: Range[Real] = (-40.0, 40.0)
    start_heading_deg: _Heading = (-3.0, 3.0)
    start_speed_m_s: Range[_Speed] = (3.0, 5.0)

    # Along and across are relative to the channel where the ship starts; across is to starboard.
    current_along_m_s: _Current = (-0.15, 0.15)
    current_across_m_s: _Current = (-0.15, 0.15)
    wind_m_s: Range[Annotated[Real, Field(ge=0, le=40)]] = (0.0, 0.0)
    wind_from_deg: Range[Annotated[Real, Field(ge=-360, le=360)]] = (-180.0, 180.0)
    front_area_m2: Real = Field(1200.0, ge=1, le=3000)
    side_area_m2: Real = Field(3600.0, ge=1, le=15_000)
    resistance: Real = Field(0.022, ge=0.005, le=0.05)  # the MMG model's R0

    rudder_limit_deg: Real = Field(35.0, ge=1, le=45)
    rudder_rate_deg_s: Real = Field(1.76, ge=0.01, le=100)
    propeller: bool = True  # if not, the shaft is ordered to the balance point for `speed_m_s`
    shaft_range: Range[Annotated[Real, Field(ge=0.1, le=3)]] = (0.3, 2.0)  # of that point
    shaft_lag_s: Real = Field(30.0, ge=0.1, le=1000)
    actions: Literal["continuous", "discrete"] = "continuous"
    rudder_levels: Whole = Field(7, ge=2, le=71)
    shaft_levels: Whole = Field(3, ge=2, le=21)

    speed_m_s: _Speed = 4.0
    offset_scale_m: _Scale = 30.0
    heading_scale_deg: _Scale = 6.0
    speed_scale_m_s: _Scale = 1.0
    rudder_cost: _Weight = 0.05
    bank_cost: _Weight = 50.0

    def usual_scenario(self) -> Self:
        room_m = self.half_width_m - FULL_BEAM_M / 2
        offset_m, heading_deg = room_m / 3, min(3.0, room_m / 10)
        starts = {
            "start_offset_m": (-offset_m, offset_m),
            "start_heading_deg": (-heading_deg, heading_deg),
        }
        return self.read(self.vehicle() | starts, "task")

    @model_validator(mode="after")
    def _possible(self) -> Self:
        angle_rad = math.radians(max(map(abs, self.start_heading_deg)))
        swept_m = (FULL_LENGTH_M * math.sin(angle_rad) + FULL_BEAM_M * math.cos(angle_rad)) / 2
        if max(map(abs, self.start_offset_m)) + swept_m >= self.half_width_m:
            raise ValueError(
                "task.start_offset_m and task.start_heading_deg can put the hull on a bank "
                f"{self.half_width_m:g} m from the centre line"
            )
        if self.channel == "bends" and self.least_radius_m < 4 * self.half_width_m:
            raise ValueError("task.least_radius_m should be at least 4 times task.half_width_m")
        return self


_Entry = Annotated[Real, Field(ge=-5000, le=5000)]


class TutorialSettings(TaskSettings):
    model: Literal["simple", "detailed"] = "simple"  # the detailed one adds a throttle
    actions: Literal["continuous", "discrete"] = "continuous"
    steps: Whole = Field(1000, ge=1, le=100_000)

    start: tuple[_Entry, _Entry, _Entry, _Entry, _Entry, _Entry] | None = None  # x, y, ψ, vx, vy, r
    start_offset_m: Range[Annotated[Real, Field(ge=-150, le=150)]] = (0.0, 30.0)
    start_heading_deg: _Heading = (-12.0, 12.0)
    start_speed_m_s: Range[Annotated[Real, Field(ge=0, le=4)]] | None = None  # as in the original

    # Each multiplies its term of the model's own reward.
    heading_weight: _Weight = 1.0
    turning_weight: _Weight = 1.0
    distance_weight: _Weight = 1.0
    drift_weight: _Weight = 1.0
    speed_weight: _Weight = 1.0
    failure_cost: _Weight = 1000.0

    @model_validator(mode="after")
    def _possible(self) -> Self:
        limits = (5000, 150, math.pi / 2, 5, 4, 0.2)
        if self.start and any(abs(x) > limit for x, limit in zip(self.start, limits, strict=True)):
            raise ValueError("task.start is outside the valid box")
        return self
