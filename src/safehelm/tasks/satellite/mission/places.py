"""Targets and stations from users' files, and where they are on the WGS-84 ellipsoid."""

import datetime
import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from safehelm.core.errors import InputError
from safehelm.core.input_files import InputFile
from safehelm.core.settings import Real, Settings
from safehelm.core.sheets import FileReport, Sheet, read_sheet
from safehelm.core.times import parse_interval
from safehelm.tasks.satellite.access import Sites
from safehelm.tasks.satellite.constants import (
    ANY_SUN_SINE,
    EARTH_RADIUS_M,
    ELLIPSOID_ECCENTRICITY_SQUARED,
    ELLIPSOID_RADIUS_M,
    NEVER_S,
)
from safehelm.tasks.satellite.earth import upward
from safehelm.tasks.satellite.mission import columns
from safehelm.tasks.satellite.vectors import Vec3

UserColumns = tuple[tuple[str, str], ...]  # `task.columns`, as (heading, column) pairs

HEADING_VERSION = 2
_LAST_SECOND_S = 1.0  # an image is stored this long after its window closes, at most
_MAX_PRIORITY = 1e100  # sums stay finite


class Station(Settings):
    name: str
    latitude: Real = Field(ge=-90, le=90)
    longitude: Real = Field(ge=-180, le=360)
    height_m: Real = Field(0.0, ge=-500, le=9000)
    elevation_deg: Real | None = Field(None, ge=0, le=85)  # the least; else the task's


class Targets(NamedTuple):
    names: list[str]
    latitude: np.ndarray
    longitude: np.ndarray
    priority: np.ndarray  # in the user's units
    earliest: np.ndarray  # datetime64, and NaT for none
    deadline: np.ndarray
    max_off_nadir_deg: np.ndarray  # NaN for none
    min_sun_elevation_deg: np.ndarray  # NaN for the task's rule
    cloudy: np.ndarray  # its cloud_cover exceeds its max_cloud
    report: FileReport

    @property
    def timed(self) -> bool:
        return not (np.isnat(self.earliest).all() and np.isnat(self.deadline).all())

    @property
    def has_angle_limits(self) -> bool:
        return not (np.isnan(self.max_off_nadir_deg) & np.isnan(self.min_sun_elevation_deg)).all()

    def rows(self, origin: datetime.datetime, sun_elevation_deg: float | None = None) -> np.ndarray:
        """Those of `Scene.targets`, with times in s from `origin`.

        `sun_elevation_deg` is the least for a target that states none.
        """
        times = (self.earliest, self.deadline)
        since_s = [(x - np.datetime64(origin)) / np.timedelta64(1, "s") for x in times]
        earliest_s = np.where(self.cloudy, NEVER_S, np.nan_to_num(since_s[0], nan=-NEVER_S))
        deadline_s = np.nan_to_num(since_s[1], nan=NEVER_S) - _LAST_SECOND_S
        sites = _on_ellipsoid(self.latitude, self.longitude, 0.0, 0.0)
        place = [axis / EARTH_RADIUS_M for axis in sites.position_m]
        shares = self.priority / max(self.priority.max(), np.finfo(float).tiny)
        off_nadir_sine = np.nan_to_num(np.sin(np.radians(self.max_off_nadir_deg)), nan=1)
        default_sine = (
            ANY_SUN_SINE if sun_elevation_deg is None else math.sin(math.radians(sun_elevation_deg))
        )
        sun_sine = np.nan_to_num(np.sin(np.radians(self.min_sun_elevation_deg)), nan=default_sine)
        limits = (earliest_s, deadline_s, off_nadir_sine, sun_sine)
        return np.column_stack([*place, shares, *limits]).astype("f4")


def _on_ellipsoid(
    latitude: np.ndarray, longitude: np.ndarray, height_m: Any, elevation_deg: Any
) -> Sites:
    up = Vec3(*upward(latitude, longitude).T)
    normal_m = ELLIPSOID_RADIUS_M / np.sqrt(1 - ELLIPSOID_ECCENTRICITY_SQUARED * up.z**2)
    sunk_m = ELLIPSOID_ECCENTRICITY_SQUARED * normal_m * up.z
    return Sites(up, normal_m + height_m, np.radians(elevation_deg), sunk_m)


def station_sites(stations: Sequence[Station], elevation_deg: float) -> Sites:
    rows = [
        (
            s.latitude,
            s.longitude,
            s.height_m,
            elevation_deg if s.elevation_deg is None else s.elevation_deg,
        )
        for s in stations
    ]
    return _on_ellipsoid(*np.array(rows).T)


def _parse_places(sheet: Sheet) -> tuple[list[str], list[float], list[float]]:
    """Rows with one name and position must differ in their id, which then joins the name."""
    if not sheet.rows:
        raise InputError(f"{sheet.path} has no rows below its header")
    names = sheet.texts("name")
    if sheet.layout.strict and re.fullmatch(r"(grand )?(totals?|sum):?", names[-1], re.IGNORECASE):
        raise sheet.fault(-1, f"{names[-1]!r} looks like a row of totals; remove or rename it")
    latitude = sheet.numbers("latitude", -90, 90)
    longitude = [
        round(x - 360, 10) if x > 180 else x for x in sheet.numbers("longitude", -180, 360)
    ]
    places, ids = list(zip(names, latitude, longitude, strict=True)), sheet.texts("id", True)
    first_indices: dict[Any, int] = {}
    for index, key in enumerate(zip(places, ids, strict=True)):
        if (first := first_indices.setdefault(key, index)) != index:
            raise sheet.fault(
                index,
                f"it repeats {sheet.get_row_label(first)} with other values; "
                "give each its own name or id",
            )
    counts = Counter(places)
    names = [
        f"{place[0]} ({row_id})" if row_id and counts[place] > 1 else place[0]
        for place, row_id in zip(places, ids, strict=True)
    ]
    return names, latitude, longitude


def _parse_time_limits(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    """The intersection of `window` with `earliest` and `deadline`."""
    windows = zip(
        *sheet.parse_column("window", parse_interval, parse_interval("../..")), strict=True
    )
    times = (*windows, sheet.times("earliest"), sheet.times("deadline", end_of_day=True))
    opens, closes, earliest, deadline = (np.array(column, "datetime64[ms]") for column in times)
    earliest, deadline = np.fmax(earliest, opens), np.fmin(deadline, closes)
    for index in np.flatnonzero(deadline <= earliest):
        raise sheet.fault(int(index), "its deadline is not after its earliest time")
    return earliest, deadline


def _find_cloudy(sheet: Sheet) -> tuple[np.ndarray, FileReport]:
    """Each of `cloud_cover` and `max_cloud` is unused without the other."""
    names = ("cloud_cover", "max_cloud")
    if not all(name in sheet.indices for name in names):
        present = [str(sheet.table.header[sheet.indices[x]]) for x in names if x in sheet.indices]
        notes = ["max_cloud applies only with a cloud_cover forecast"] * len(present)
        return np.zeros(len(sheet.rows), bool), sheet.report.extend(present, notes)
    cover, limit = (np.array(sheet.numbers(name, 0, 1, allow_empty=True)) for name in names)
    count = int((np.isnan(cover) & (limit < 1)).sum())
    notes = [f"targets with a max_cloud but no cloud_cover forecast: {count:,}"] * bool(count)
    return cover > limit, sheet.report.extend([], notes)


@functools.lru_cache(maxsize=4)
def _read_targets(file: InputFile, _path: Path, user_columns: UserColumns, version: int) -> Targets:
    """`_path` is part of the cache key, since the report names it."""
    sheet = read_sheet(file.path, columns.get_target_layout(dict(user_columns), version), "targets")
    names, latitude, longitude = _parse_places(sheet)
    return Targets(
        names,
        np.array(latitude),
        np.array(longitude),
        np.array(sheet.numbers("priority", 0, _MAX_PRIORITY, default=1)),
        *_parse_time_limits(sheet),
        np.array(sheet.numbers("max_off_nadir_deg", 0, 90, allow_empty=True)),
        np.array(sheet.numbers("min_sun_elevation_deg", -90, 90, allow_empty=True)),
        *_find_cloudy(sheet),
    )


def read_targets(
    file: InputFile, user_columns: UserColumns = (), version: int = HEADING_VERSION
) -> Targets:
    return _read_targets(file, file.path, user_columns, version)


def read_stations(path: Path, user_columns: UserColumns = ()) -> tuple[list[Station], FileReport]:
    sheet = read_sheet(path, columns.get_station_layout(dict(user_columns)), "stations")
    values = (
        *_parse_places(sheet),
        sheet.numbers("height_m", -500, 9000, default=0),
        [None if math.isnan(x) else x for x in sheet.numbers("elevation_deg", 0, 85)],
    )
    rows = (zip(Station.model_fields, row, strict=True) for row in zip(*values, strict=True))
    return [Station(**dict(row)) for row in rows], sheet.report


def read_names(path: Path, user_columns: UserColumns = ()) -> tuple[list[str], FileReport]:
    sheet = read_sheet(path, columns.get_name_layout(dict(user_columns)), "imaged")
    return sheet.texts("name"), sheet.report
