"""Making a schedule, and writing its files."""

import csv
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from safehelm.core.acting import Dispatcher
from safehelm.core.errors import SafehelmError
from safehelm.core.files import as_cell, check_output, open_output
from safehelm.core.plain_data import Data
from safehelm.tasks.satellite.planning.branching import LANES
from safehelm.tasks.satellite.scheduling import chart, survey, tables
from safehelm.tasks.satellite.scheduling.campaign import Campaign
from safehelm.tasks.satellite.scheduling.flight import Failure, Flight, Step
from safehelm.tasks.satellite.scheduling.inputs import read_inputs
from safehelm.tasks.satellite.settings import SatelliteSettings

_COMMAND = "plan"
_FAILURES = {
    "battery": "its battery runs flat",
    "wheels": "a wheel passes its limit",
    "altitude": "it re-enters",
}
_BESIDE = {"left_out_file": "left-out.csv", "passes_file": "passes.csv", "map": "map.png"}


def _write(path: Path, columns: Sequence[str], rows: Iterable[Data]) -> None:
    with open_output(path, _COMMAND) as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([as_cell(row[name]) for name in columns] for row in rows)


def _flown(
    campaign: Campaign, dispatcher: Dispatcher, wanted: np.ndarray
) -> tuple[list[Step], survey.Views]:
    searches = dispatcher.searches
    campaign.launch(dispatcher.built_shield() if searches else None, LANES if searches else 1)
    decide, views = dispatcher.decider(), survey.windows(campaign, np.flatnonzero(wanted))
    try:
        return Flight(campaign, views, wanted, decide, searches).fly(), views
    except Failure as failure:
        tried = ", even if it rests for long before" * campaign.request.repair
        raise SafehelmError(
            f"the spacecraft fails at {tables.when(campaign, failure.seconds)}: "
            f"{_FAILURES[failure.constraint]}{tried}. No schedule was written"
        ) from None


def write(
    settings: SatelliteSettings,
    dispatcher: Dispatcher,
    targets: Any,
    asked: Mapping[str, Any],
    out: Path,
    task_changes: Mapping[str, Any] | None = None,
) -> Data:
    """`task_changes` holds the task keys that this call sets, as opposed to a stored run."""
    inputs = read_inputs(settings, targets, asked, task_changes or {})
    settings, request = inputs.settings, inputs.request
    check_output(out, _COMMAND, ".csv", inputs=inputs.paths)
    files = {key: out.with_name(f"{out.stem}-{ending}") for key, ending in _BESIDE.items()}
    for path in files.values():
        check_output(path, _COMMAND, inputs=inputs.paths)
    campaign, imaged = Campaign(settings, inputs.targets, request), set(request.state.imaged)
    wanted = np.array([name not in imaged for name in campaign.targets.names])
    steps, views = _flown(campaign, dispatcher, wanted)
    passes = survey.passes(campaign)
    rows = list(tables.schedule(campaign, steps, passes))
    omitted = list(tables.left_out(campaign, steps, views, wanted))

    with open_output(files["map"], _COMMAND, "wb") as file:
        chart.draw(campaign, steps).save(file, "PNG", compress_level=3)
    _write(files["left_out_file"], tables.LEFT_OUT_COLUMNS, omitted)
    _write(files["passes_file"], tables.PASS_COLUMNS, tables.pass_rows(campaign, passes))
    _write(out, list(rows[0]), rows)
    margins = [step.reached.outcome.margins for step in steps[1:]]
    return {name: str(path) for name, path in {"file": out, **files}.items()} | {
        "start": rows[0]["start"],
        "end": rows[-1]["end"],
        "real_orbit": settings.real_orbit,
        "stations": [station.name for station in campaign.stations],
        "state": request.state.model_dump(mode="json", include={"battery", "buffer", "wheels_rpm"}),
        "targets": len(wanted),
        "images": sum(step.imaged for step in steps),
        "priority": sum(row["priority"] or 0 for row in rows),
        "left_out": dict(Counter(row["reason"] for row in omitted).most_common()),
        "interventions": sum(row["intervention"] == "shield" for row in rows),
        "repairs": sum(row["intervention"] == "repair" for row in rows),
        "least_battery": min(float(each["battery"]) for each in margins),
        "peak_wheel_rpm": max(row["peak_wheel_rpm"] for row in rows),
        **inputs.summary,
    }
