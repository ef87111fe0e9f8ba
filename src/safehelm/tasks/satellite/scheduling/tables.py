"""The rows of a schedule, of its passes, and of the targets that it leaves out."""

import datetime
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from safehelm.core.plain_data import Data
from safehelm.core.times import stamp
from safehelm.tasks.satellite.constants import DOWNLINK, IMAGE, MODE_NAMES
from safehelm.tasks.satellite.observation import SHARED_NAMES
from safehelm.tasks.satellite.scheduling import survey
from safehelm.tasks.satellite.scheduling.campaign import Campaign
from safehelm.tasks.satellite.scheduling.flight import Step
from safehelm.tasks.satellite.scheduling.survey import Views

PASS_COLUMNS = ("station", "start", "end")
_PLACE = ("latitude", "longitude", "priority")
LEFT_OUT_COLUMNS = ("name", *_PLACE, "reason")
_BATTERY, _BUFFER, _WHEEL = map(SHARED_NAMES.index, ("battery", "buffer", "wheel_x"))
# What a target's windows fell on. The first that applies to any of them is given.
_OBSTACLES = (
    "the policy chose other targets",
    "the policy chose to charge or desaturate",
    "the satellite was downlinking",
    "the shield or a repair kept the satellite safe",
    "the buffer was full",
)
_FULL_BUFFER_FRACTION = 0.98  # above it greedy stops imaging, though one more image may fit
_LIMIT_REASONS = {  # for a target that has a window once this limit and those above are removed
    "sun": "it is in view only without daylight",
    "time": "it is in view only before its earliest time or after its deadline",
    "off_nadir": "it is in view only beyond its max_off_nadir_deg",
}


class _StepRow(NamedTuple):
    activity: tuple[str, str, int]  # the action, the stations and the target's index
    replaced: str  # the mode that the policy proposed, if it was not flown
    row: Data


def when(campaign: Campaign, seconds: float) -> str:
    return stamp(campaign.start + datetime.timedelta(seconds=seconds))


def _described(campaign: Campaign, target: int) -> Data:
    return {name: float(getattr(campaign.targets, name)[target]) for name in _PLACE}


def _stations(campaign: Campaign, passes: Views, start_s: float, end_s: float) -> str:
    heard = passes.owner[(passes.opens < end_s) & (passes.closes > start_s)]
    return " and ".join(dict.fromkeys(campaign.duties[duty].station.name for duty in heard))


def _build_step_rows(campaign: Campaign, steps: list[Step], passes: Views) -> Iterator[_StepRow]:
    """Levels are those at the step's end."""
    limit_rpm = float(campaign.params.craft.wheel_limit_rad_s) * 30 / np.pi
    for before, step in itertools.pairwise(steps):
        seen, action = step.reached.observation.astype(float), MODE_NAMES[min(step.action, IMAGE)]
        row: Data = {"start": when(campaign, before.seconds), "end": when(campaign, step.seconds)}
        row |= {"action": action, "target": "", "station": ""}
        place: Data = dict.fromkeys(_PLACE, "")
        note = ""
        if step.imaged:
            row["target"], place = (
                campaign.targets.names[step.target],
                _described(campaign, step.target),
            )
        elif step.action >= IMAGE:
            aim = campaign.targets.names[step.target] if step.target >= 0 else "the ground below"
            row["action"], note = "point", f"at {aim}, with no image"
        elif step.action == DOWNLINK:
            row["target"] = row["station"] = _stations(
                campaign, passes, before.seconds, step.seconds
            )
        wheels = zip("xyz", seen[_WHEEL : _WHEEL + 3] * limit_rpm, strict=True)
        levels = {"battery": round(seen[_BATTERY], 4), "buffer": round(seen[_BUFFER], 4)}
        levels |= {f"wheel_{axis}_rpm": round(rpm, 1) + 0.0 for axis, rpm in wheels}
        levels["peak_wheel_rpm"] = round(
            (1 - float(step.reached.outcome.margins["wheels"])) * limit_rpm, 1
        )
        stepped_in = "repair" if step.repaired else "shield" * (step.action != step.proposed)
        replaced = MODE_NAMES[min(step.proposed, IMAGE)] if stepped_in else ""
        activity = (row["action"], row["station"], step.target)
        row |= place | levels | {"intervention": stepped_in, "note": note}
        yield _StepRow(activity, replaced, row)


def _merge_rows(step_rows: list[_StepRow]) -> Data:
    """Levels are those of the last step. A repair takes precedence over the shield."""
    rows, replaced = [x.row for x in step_rows], [x.replaced for x in step_rows if x.replaced]
    interventions, note = {row["intervention"] for row in rows}, rows[-1]["note"]
    if replaced:
        note = f"in place of {' and '.join(dict.fromkeys(replaced))}"
        note += f" in {len(replaced)} of {len(rows)} steps" * (len(rows) > 1)
    return rows[-1] | {
        "start": rows[0]["start"],
        "peak_wheel_rpm": max(row["peak_wheel_rpm"] for row in rows),
        "intervention": "repair" if "repair" in interventions else max(interventions),
        "note": note,
        "step_count": len(rows),
    }


def schedule(campaign: Campaign, steps: list[Step], passes: Views) -> Iterator[Data]:
    """A row for each run of consecutive steps of one activity."""
    step_rows = _build_step_rows(campaign, steps, passes)
    for _, group in itertools.groupby(step_rows, lambda step_row: step_row.activity):
        yield _merge_rows(list(group))


def pass_rows(campaign: Campaign, passes: Views) -> Iterator[Data]:
    for duty, *edges in zip(*passes.where(np.argsort(passes.opens, kind="stable")), strict=True):
        times = (when(campaign, min(edge, campaign.seconds)) for edge in edges)
        yield dict(zip(PASS_COLUMNS, (campaign.duties[duty].station.name, *times), strict=True))


def _obstacles(campaign: Campaign, steps: list[Step], views: Views) -> np.ndarray:
    """For each target, its entry of `_OBSTACLES`; past the end if it has no window."""
    craft = campaign.params.craft

    def obstacle(before: Step, step: Step) -> int:
        full = before.reached.stored + 1 > craft.buffer_bits / craft.image_bits
        full |= step.action < IMAGE and before.reached.observation[_BUFFER] > _FULL_BUFFER_FRACTION
        overruled = step.repaired or step.action != step.proposed
        return (
            4 if full else 3 if overruled else 2 if step.action == DOWNLINK else step.action < IMAGE
        )

    by_step = np.array([obstacle(*pair) for pair in itertools.pairwise(steps)])
    middle_s = (views.opens + np.minimum(views.closes, campaign.seconds)) / 2
    during = np.searchsorted([step.seconds for step in steps[1:]], middle_s)
    found = np.full(len(campaign.rows), len(_OBSTACLES))
    np.minimum.at(found, views.owner, by_step[during])
    return found


def left_out(
    campaign: Campaign, steps: list[Step], views: Views, wanted: np.ndarray
) -> Iterator[Data]:
    def in_time(views: Views) -> Views:
        return views.where(views.opens < campaign.seconds)

    found = _obstacles(campaign, steps, in_time(views))
    reasons = np.array([*_OBSTACLES, "it is never in view"], object)[found]
    unseen = np.flatnonzero(wanted & (found == len(_OBSTACLES)))
    unseen, ignored_limits = unseen[~campaign.targets.cloudy[unseen]], []
    for limit, reason in _LIMIT_REASONS.items():
        ignored_limits.append(limit)
        rows = campaign.rows[unseen]
        limited = unseen[(survey.remove_limits(rows, [limit]) != rows).any(axis=1)]
        in_view = in_time(survey.windows(campaign, limited, ignored_limits)).owner
        reasons[in_view], unseen = reason, np.setdiff1d(unseen, in_view)
    reasons[campaign.targets.cloudy] = "its cloud_cover exceeds its max_cloud"
    reasons[~wanted] = "it was imaged already"
    reasons[[step.target for step in steps if step.imaged]] = None
    for target in np.flatnonzero(reasons).tolist():
        name = {"name": campaign.targets.names[target]}
        yield name | _described(campaign, target) | {"reason": reasons[target]}
