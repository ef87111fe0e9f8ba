"""The satellite's settings and those of its hand-made shield."""

import functools
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, PlainSerializer, Tag, model_validator

from safehelm.core.errors import InputError, blaming, unknown
from safehelm.core.input_files import InputFile
from safehelm.core.plain_data import Data, dotted, merge
from safehelm.core.settings import Range, Real, Share, ShieldSettings, TaskSettings, Whole
from safehelm.core.sheets import FileReport
from safehelm.core.times import Time
from safehelm.tasks.satellite.constants import (
    ELLIPSOID_RADIUS_M,
    MEAN_RADIUS_KM,
    MOST_ECCENTRICITY,
    MOST_STATIONS,
    MOST_TARGETS,
    ORBIT_S,
)
from safehelm.tasks.satellite.mission import elements
from safehelm.tasks.satellite.mission.columns import COLUMN_NAMES
from safehelm.tasks.satellite.mission.element_files import Tle, check_tle, read_element_set
from safehelm.tasks.satellite.mission.places import (
    HEADING_VERSION,
    Station,
    Targets,
    UserColumns,
    read_stations,
    read_targets,
)

CITIES = 44_691
STATION_SETS = ("bsk-rl", "none")
_SUN_ELEVATION_DEG = 10.0


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | InputFile)


def _read_tle(value: Any) -> Tle:
    if isinstance(value, str | os.PathLike):
        return read_element_set(Path(value))
    if isinstance(value, list | tuple) and len(value) == 2:
        lines = [str(line).strip() for line in value]
        return check_tle(lines, ["task.tle, line 1", "task.tle, line 2"])
    raise InputError("task.tle is a file, or a list of the two lines")


def _parse_columns(value: Any) -> UserColumns:
    """`dotted` restores a heading that `merge` split at a full stop."""
    if not isinstance(value, Mapping):
        raise InputError('write a table of headings, such as {"Due by" = "deadline"}')
    for heading, name in dotted(value).items():
        if name not in COLUMN_NAMES:
            raise InputError(f"heading {heading!r}: {unknown('column', str(name), COLUMN_NAMES)}")
    return tuple(sorted(dotted(value).items()))


@functools.lru_cache(maxsize=8)
def _log_report(report: FileReport) -> None:
    """Once, though a command validates its settings many times."""
    if text := report.describe():
        logging.getLogger(__name__).warning(text)


def _find_unused_keys(data: Mapping[str, Any]) -> dict[str, str]:
    """The keys that differ from their defaults but have no effect, each with what it needs."""
    requirements = {
        "failure_penalty": (
            data.get("variant") == "failure-penalty",
            "task.variant=failure-penalty",
        ),
        "least_sun_elevation_deg": (data.get("daylight_only", True), "task.daylight_only=true"),
        "start_days": ("epoch" in data or "tle" in data, "task.epoch or task.tle"),
        "places": (not _is_file(data.get("targets")), "a number in task.targets"),
        "station_elevation_deg": (data.get("stations") != "none", "stations"),
    }
    return {
        key: requirement
        for key, (is_met, requirement) in requirements.items()
        if not is_met and key in data and data[key] != SatelliteSettings.model_fields[key].default
    }


_Count = Annotated[Whole, Field(ge=1, le=MOST_TARGETS)]
_Inertia = Annotated[Real, Field(ge=40, le=1e4)]  # the servo's fixed gains need this much
_Torque = Annotated[Real, Field(ge=-0.05, le=0.05)]
_Angle = Annotated[Real, Field(ge=-360, le=360)]
_Targets = Annotated[
    Annotated[Range[_Count], Tag("count")] | Annotated[InputFile, Tag("file")],
    Discriminator(lambda x: "file" if _is_file(x) else "count"),
]
_Stations = Annotated[
    Annotated[tuple[Station, ...], Field(min_length=1, max_length=MOST_STATIONS), Tag("list")]
    | Annotated[Literal["bsk-rl", "none"], Tag("name")],
    Discriminator(lambda x: "name" if isinstance(x, str) else "list"),
]
_Columns = Annotated[
    UserColumns,
    BeforeValidator(_parse_columns, json_schema_input_type=dict[str, str]),
    PlainSerializer(lambda pairs: dict(pairs)),
]
_PHASE = ("epoch", "node_deg", "node_local_time_h", "perigee_deg", "anomaly_deg")
_ELEMENTS = ("altitude_km", "altitude_reference", "inclination_deg", "eccentricity", *_PHASE)
_SUPERSEDES = {  # the inherited keys that a changed key replaces
    "tle": _ELEMENTS,
    "altitude_km": ("altitude_reference",),
    "targets": ("heading_version",),
}


class SatelliteSettings(TaskSettings):
    scenario = (
        *("failure_penalty", "failure_test", "orbits", "targets", "visible", "places"),
        *("start_charge", "start_buffer", "start_wheels_rpm", "start_days", "tle", *_PHASE),
        *("stations", "station_elevation_deg", "daylight_only", "least_sun_elevation_deg"),
        *("columns", "heading_version", "altitude_reference"),
    )

    variant: Literal["no-failure-penalty", "failure-penalty", "unlimited-power"] = (
        "no-failure-penalty"
    )
    failure_penalty: Real = Field(10.0, ge=0, le=1e6)  # in the failure-penalty variant
    failure_test: Literal["tick", "step"] = "tick"
    orbits: Real = Field(3.0, ge=0.01, le=1000)

    targets: _Targets | None = None  # [100, 2999], or 15,000 if `visible` is set
    visible: Range[_Count] | None = None  # all
    places: Literal["cities", "uniform"] = "cities"
    daylight_only: bool = False
    least_sun_elevation_deg: Real = Field(_SUN_ELEVATION_DEG, ge=-18, le=80)  # of daylight
    stations: _Stations | None = None  # bsk-rl
    station_elevation_deg: Real = Field(10.0, ge=0, le=85)
    columns: _Columns | None = None  # from a file's heading to a column, or to "ignore"
    heading_version: Literal[1, 2] | None = None  # 1 only in older runs, which knew fewer headings

    tle: tuple[str, str] | None = None  # it excludes the elements below
    altitude_km: Real = Field(800.0, ge=300, le=1500)  # of the semi-major axis
    altitude_reference: Literal["mean", "equatorial"] | None = None  # equatorial with an epoch
    inclination_deg: Real = Field(45.0, ge=0, le=150)
    eccentricity: Real | None = Field(None, ge=0, le=MOST_ECCENTRICITY)
    epoch: Time | None = None
    node_deg: _Angle | None = None
    node_local_time_h: Real | None = Field(None, ge=0, le=24)  # of the ascending node
    perigee_deg: _Angle | None = None
    anomaly_deg: _Angle | None = None  # the mean one
    start_days: Real = Field(7.0, ge=0, le=30)  # episodes start within so long of the epoch
    start_charge: Range[Share] = (0.4, 1.0)
    start_buffer: Range[Share] = (0.0, 0.99)
    start_wheels_rpm: Real = Field(750.0, ge=0, le=15_000)

    inertia_kg_m2: tuple[_Inertia, _Inertia, _Inertia] = (82.115, 98.395, 121.022)
    wheel_torque_n_m: Real = Field(0.4, ge=0.01, le=2)
    wheel_limit_rpm: Real = Field(1500.0, ge=100, le=15_000)
    disturbance_n_m: tuple[_Torque, _Torque, _Torque] = (0.0, 0.0, 0.0)
    pulse_efficiency: Real = Field(1 / 6, ge=0, le=1)
    battery_wh: Real = Field(160.0, ge=1, le=1e5)
    panel_m2: Real = Field(1.0, ge=0, le=100)
    buffer_bits: Whole = Field(400_000_000, ge=8_000_000, le=2_000_000_000)
    camera_elevation_deg: Real = Field(math.degrees(math.atan(1.6)), ge=10, le=85)

    @model_validator(mode="before")
    @classmethod
    def _resolve_inputs(cls, data: Any) -> Any:
        """Read the element set and the stations, and fill in the keys that depend on others."""
        data = {key: value for key, value in data.items() if value is not None}
        if "tle" in data:
            data["tle"] = tle = _read_tle(data["tle"])
            shape = elements.shape_of(tle)
            with blaming("this element set is not of a low, nearly circular orbit"):
                cls.read(shape)
            # A stored run holds the element set's own shape beside it.
            for key in (x for x in _ELEMENTS if x in data and data[x] != shape.get(x)):
                raise InputError(
                    f"task.{key} = {data[key]} conflicts with task.tle, which gives the whole "
                    "orbit; remove one of them"
                )
            data |= shape | {"eccentricity": shape["eccentricity"] or None}
        elif "epoch" in data:
            data.setdefault("altitude_reference", "equatorial")
        if _is_file(stations := data.get("stations")) and stations not in STATION_SETS:
            with blaming("task.stations"):
                user_columns = _parse_columns(data.get("columns", {}))
                data["stations"], report = read_stations(Path(stations), user_columns)
            _log_report(report)
        if _is_file(data.get("targets")):
            data.setdefault("heading_version", HEADING_VERSION)
        if data.get("least_sun_elevation_deg", _SUN_ELEVATION_DEG) != _SUN_ELEVATION_DEG:
            data.setdefault("daylight_only", True)
        return data

    def merge_changes(self, changes: Mapping[str, Any]) -> Data:
        """An inherited key gives way where `changes` supersedes it."""
        changes, inherited = merge(changes), self.plain()
        superseded = {key for change in changes for key in _SUPERSEDES.get(change, ())}
        superseded |= set() if self.daylight_only else {"daylight_only"}  # it may now be implied
        merged = merge({k: x for k, x in inherited.items() if k not in superseded}, changes)
        unused = _find_unused_keys(merged).keys() - changes.keys()
        return {key: value for key, value in merged.items() if key not in unused}

    @classmethod
    def upgrade_stored(cls, data: Mapping[str, Any]) -> Data:
        """A run that lacks `altitude_reference` or `heading_version` predates that key."""
        defaults: Data = {"altitude_reference": "mean"} if "epoch" in data else {}
        defaults |= {"heading_version": 1} if _is_file(data.get("targets")) else {}
        unused = _find_unused_keys(data)
        return defaults | {key: value for key, value in data.items() if key not in unused}

    @property
    def real_orbit(self) -> bool:
        """The satellite's position is known at every time."""
        return bool(self.tle or self.epoch)

    @property
    def semi_major_axis_m(self) -> float:
        if self.altitude_reference == "equatorial":
            return ELLIPSOID_RADIUS_M + self.altitude_km * 1e3
        return (MEAN_RADIUS_KM + self.altitude_km) * 1e3

    @property
    def min_sun_elevation_deg(self) -> float | None:
        return self.least_sun_elevation_deg if self.daylight_only else None

    @property
    def own_orbit(self) -> bool:
        return any(getattr(self, key) is not None for key in ("tle", "eccentricity", *_PHASE))

    @property
    def own_targets(self) -> Targets | None:
        if not isinstance(self.targets, InputFile):
            return None
        version = self.heading_version or HEADING_VERSION
        return read_targets(self.targets, self.columns or (), version)

    @property
    def target_range(self) -> tuple[int, int]:
        if own := self.own_targets:
            return (len(own.names),) * 2
        assert not isinstance(self.targets, InputFile)
        return self.targets or ((15_000, 15_000) if self.visible else (100, 2999))

    @property
    def visible_range(self) -> tuple[int, int]:
        return self.visible or (self.target_range[1],) * 2

    @property
    def time_limit_s(self) -> int:
        return math.floor(self.orbits * ORBIT_S)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        given = {key: value for key, value in self if value is not None}
        for key, requirement in _find_unused_keys(given).items():
            raise ValueError(f"task.{key} = {given[key]} has no effect without {requirement}")
        if own := self.own_targets:
            _log_report(own.report)
        if own and own.timed and not self.real_orbit:
            raise ValueError("these targets have times, so the orbit needs task.epoch or task.tle")
        if None not in (self.node_deg, self.node_local_time_h):
            raise ValueError("give task.node_deg or task.node_local_time_h, not both")
        if not own and self.places == "cities" and self.target_range[1] > CITIES:
            raise ValueError(
                f"task.targets: there are {CITIES} cities; for more, set task.places=uniform"
            )
        if self.variant != "unlimited-power" and self.start_wheels_rpm >= self.wheel_limit_rpm:
            raise ValueError("task.start_wheels_rpm should be below task.wheel_limit_rpm")
        return self

    def for_testing(self) -> Self:
        variant = "no-failure-penalty" if self.variant == "failure-penalty" else self.variant
        return self.model_copy(update={"variant": variant, "failure_penalty": 10.0})


class RuleSettings(ShieldSettings):
    battery_floor: Share = 0.25
    wheel_ceiling: Share = 0.7  # of the wheel limit
    charge_rate: Real = Field(1.0, ge=0, le=100)  # batteries gained per orbit of charging
    discharge_rate: Real = Field(1.0, ge=0, le=100)  # batteries lost per orbit of eclipse
