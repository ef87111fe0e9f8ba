"""Every window and pass of a campaign, found by the simulator's own search."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from safehelm.tasks.satellite.constants import ANY_SUN_SINE, LOOKAHEAD_S, TICK_S
from safehelm.tasks.satellite.scene import (
    DENSITY_SPAN_S,
    LAST_START_S,
    OFF_NADIR_SINE,
    SUN_SINE,
    TIME_LIMITS,
)
from safehelm.tasks.satellite.scheduling.campaign import ALWAYS, ROSTER, Campaign

# The policy sees only the 32 windows that close next. In a crowd those would all be about to close.
_CROWD_S, _MOST_IN_A_CROWD = 90.0, 16
# The columns of each limit, and their values where a target has none.
_NEUTRAL_LIMITS: dict[str, tuple[int | slice, Any]] = {
    "sun": (SUN_SINE, ANY_SUN_SINE),
    "time": (TIME_LIMITS, ALWAYS),
    "off_nadir": (OFF_NADIR_SINE, 1.0),
}


class Views(NamedTuple):
    """In order of closing, in seconds from the start."""

    owner: np.ndarray  # the target, or the duty
    opens: np.ndarray
    closes: np.ndarray

    def where(self, chosen: np.ndarray) -> Views:
        return Views(*(column[chosen] for column in self))

    @staticmethod
    def joined(parts: list[Views]) -> Views:
        none = Views(np.zeros(0, int), np.zeros(0), np.zeros(0))
        whole = Views(*map(np.concatenate, zip(none, *parts, strict=True)))
        return whole.where(np.lexsort((whole.owner, whole.closes)))


def _stretches(campaign: Campaign, rows: np.ndarray, stations: bool) -> Iterator[Views]:
    (blank, state, _), now_s = campaign.world, 0.0
    while now_s < campaign.seconds + DENSITY_SPAN_S:
        offered = campaign.offering(blank, state._replace(tick=np.int32(now_s / TICK_S)), rows)
        scene, built = jax.device_get(campaign.brancher.refresh(campaign.params, *offered))
        found = (scene.pass_stations, *scene.passes) if stations else scene.windows.listed[:3]
        origin_s = float(built.scene_tick) * TICK_S
        known_s = LAST_START_S if stations else min(int(built.coverage.complete_s), LOOKAHEAD_S)
        now_s = origin_s + known_s - 1
        owner, opens, closes = (np.ravel(column) for column in found)
        views = Views(owner, opens.astype(float) + origin_s, closes.astype(float) + origin_s)
        yield views.where(views.closes <= now_s)


def remove_limits(rows: np.ndarray, limits: Collection[str]) -> np.ndarray:
    """A copy of the targets' `rows` without these of "sun", "time" and "off_nadir"."""
    rows = rows.copy()
    for columns, value in map(_NEUTRAL_LIMITS.__getitem__, limits):
        rows[:, columns] = value
    return rows


def windows(campaign: Campaign, chosen: np.ndarray, ignored_limits: Collection[str] = ()) -> Views:
    parts = []
    for first in range(0, len(chosen), ROSTER):
        some = chosen[first : first + ROSTER]
        found = _stretches(campaign, remove_limits(campaign.rows[some], ignored_limits), False)
        parts += [views._replace(owner=some[views.owner]) for views in found]
    return Views.joined(parts)


def passes(campaign: Campaign) -> Views:
    found = _stretches(campaign, campaign.rows[:0], stations=True)
    whole = Views.joined(list(found))
    return whole.where(whole.opens < campaign.seconds)


def roster(campaign: Campaign, views: Views, wanted: np.ndarray, now_s: float) -> np.ndarray:
    """The targets to offer next: where windows crowd, the most valuable and most urgent."""
    views = views.where((views.closes > now_s) & wanted[views.owner])
    crowd, (priority, _, deadline_s) = views.closes // _CROWD_S, campaign.rows[views.owner, 3:6].T
    order = np.lexsort((views.opens - views.closes, deadline_s, -priority, crowd))
    rank = np.arange(len(order)) - np.searchsorted(crowd, crowd[order])
    owners = views.owner[np.sort(order[rank < _MOST_IN_A_CROWD])]
    return np.sort(owners[np.sort(np.unique(owners, return_index=True)[1])][:ROSTER])
