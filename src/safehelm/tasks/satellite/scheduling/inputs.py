"""Reading all that a plan is given, and accounting for what it does not use."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from safehelm.core.errors import InputError
from safehelm.core.headings import normalise_heading
from safehelm.core.input_files import InputFile
from safehelm.core.plain_data import Data, dotted, merge
from safehelm.core.sheets import FileReport
from safehelm.tasks.satellite.mission.places import (
    Targets,
    read_names,
    read_stations,
    read_targets,
)
from safehelm.tasks.satellite.scheduling.request import Request
from safehelm.tasks.satellite.settings import STATION_SETS, SatelliteSettings

_EPISODE_KEYS = {  # task keys that shape only episodes, with what a plan takes instead
    "orbits": "--hours",
    "start_days": "--start",
    "start_charge": "state.battery",
    "start_buffer": "state.buffer",
    "start_wheels_rpm": "state.wheels_rpm",
    "visible": "--targets",
    "places": "--targets",
    "failure_penalty": "repair",
}


class PlanInputs(NamedTuple):
    settings: SatelliteSettings
    targets: Targets
    request: Request
    paths: list[Path]  # every file that was read
    summary: Data


def _summarise(
    settings: SatelliteSettings, task_changes: Mapping[str, Any], reports: list[FileReport]
) -> Data:
    unused = {
        f"task.{key}": f"a plan takes {replacement} instead"
        for key, replacement in _EPISODE_KEYS.items()
        if key in task_changes
    }
    headings = {normalise_heading(heading) for report in reports for heading in report.headings}
    for heading in dotted(task_changes.get("columns", {})):
        if normalise_heading(heading) not in headings:
            unused[f"task.columns.{heading}"] = "no file has this heading"
    notes = [text for report in reports if (text := report.describe())]
    notes += [f"{key} is unused: {reason}." for key, reason in unused.items()]
    if settings.daylight_only:
        notes.append(
            f"Images need the Sun {settings.least_sun_elevation_deg:g} degrees above the horizon; "
            "--set task.daylight_only=false lifts that."
        )
    return {
        "min_sun_elevation_deg": settings.min_sun_elevation_deg,
        "unused_columns": {str(x.path): [*x.unused_headings] for x in reports if x.unused_headings},
        "merged_rows": {str(x.path): x.merged_row_count for x in reports if x.merged_row_count},
        "unused_settings": list(unused),
        "notes": notes,
    }


def _read_plan_targets(settings: SatelliteSettings, source: Any) -> Targets:
    if isinstance(source, str | os.PathLike):
        return read_targets(InputFile(Path(source)), settings.columns or ())
    if source is None and (own := settings.own_targets):
        return own
    raise InputError("a plan needs --targets FILE")


def read_inputs(
    settings: SatelliteSettings,
    target_file: Any,
    request_data: Mapping[str, Any],
    task_changes: Mapping[str, Any],
) -> PlanInputs:
    """`task_changes` holds the task keys of this call. All but `stations` are in `settings`."""
    targets, user_columns = _read_plan_targets(settings, target_file), settings.columns or ()
    reports, changes = [targets.report], {"stations": task_changes.get("stations")}
    if isinstance(stations := changes["stations"], str | Path) and stations not in STATION_SETS:
        changes["stations"], report = read_stations(Path(stations), user_columns)
        reports.append(report)
    if settings.real_orbit and "daylight_only" not in task_changes:
        changes["daylight_only"] = True
    settings = settings.read(settings.merge_changes(changes), "task")

    state = request_data.get("state")
    imaged = state.get("imaged") if isinstance(state, Mapping) else None
    if isinstance(imaged, str | Path) and Path(imaged).suffix and imaged not in targets.names:
        names, report = read_names(Path(imaged), user_columns)
        request_data = merge(request_data, {"state.imaged": names})
        reports.append(report)

    paths = [report.path for report in reports]
    if isinstance(tle := task_changes.get("tle"), str | Path):
        paths.append(Path(tle))
    summary = _summarise(settings, task_changes, reports)
    return PlanInputs(settings, targets, Request.read(request_data), paths, summary)
