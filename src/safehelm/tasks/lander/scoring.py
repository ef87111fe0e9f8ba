"""The observation, and what is read from it. These also take plain numbers, from Box2D."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from safehelm.core.task import Metric
from safehelm.tasks.lander.body import PIXEL_M, STEP_S, Body
from safehelm.tasks.lander.settings import LanderSettings
from safehelm.tasks.lander.terrain import HEIGHT_M, PAD_M, WIDTH_M

_X_UNIT_M, _Y_UNIT_M = WIDTH_M / 2, HEIGHT_M / 2
_LANDED_Y_M = HEIGHT_M / 4 + 18 * PIXEL_M


class Seen(NamedTuple):
    """Gymnasium's eight numbers, in its units."""

    x: Any
    y: Any
    vx: Any
    vy: Any
    angle: Any
    spin: Any
    first_leg: Any
    second_leg: Any

    @staticmethod
    def of(hull: Body, first_leg: Any, second_leg: Any) -> Seen:
        return Seen(
            x=hull.x_m * (1 / _X_UNIT_M) - 1,
            y=(hull.y_m - _LANDED_Y_M) * (1 / _Y_UNIT_M),
            vx=hull.vx_m_s * (_X_UNIT_M * STEP_S),
            vy=hull.vy_m_s * (_Y_UNIT_M * STEP_S),
            angle=hull.angle_rad,
            spin=hull.spin_rad_s * (20 * STEP_S),
            first_leg=first_leg,
            second_leg=second_leg,
        )

    def hull(self) -> Body:
        """The inverse of `of`."""
        place = ((self.x + 1) * _X_UNIT_M, self.y * _Y_UNIT_M + _LANDED_Y_M)
        speeds = (self.vx / (_X_UNIT_M * STEP_S), self.vy / (_Y_UNIT_M * STEP_S))
        return Body(*place, self.angle, *speeds, self.spin / (20 * STEP_S))


def powers(action: Any, continuous: bool) -> tuple[Any, Any]:
    """Of the main engine, and of the side engines with their direction."""
    if continuous:
        return (action[0] > 0) * (1 + action[0]) / 2, (abs(action[1]) > 0.5) * action[1]
    return (action == 2) * 1.0, (action == 3) * 1.0 - (action == 1) * 1.0


def potential(settings: LanderSettings, seen: Seen) -> Any:
    return (
        settings.leg_reward * (seen.first_leg + seen.second_leg)
        - settings.distance_weight * (seen.x**2 + seen.y**2) ** 0.5
        - settings.speed_weight * (seen.vx**2 + seen.vy**2) ** 0.5
        - settings.tilt_weight * abs(seen.angle)
    )


def bookkeeping(
    settings: LanderSettings,
    before: Seen,
    after: Seen,
    burn: Any,
    touchdown: Any,
    ends: tuple[Any, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A step's margins and counts. `touchdown` marks the episode's first contact of any kind."""
    (main, side), (asleep, crashed) = burn, ends
    speed_m_s = ((before.vx / _X_UNIT_M) ** 2 + (before.vy / _Y_UNIT_M) ** 2) ** 0.5 / STEP_S
    margins = {
        "area": 1 - abs(after.x),
        "tilt": 1 - abs(after.angle) / settings.tilt_limit_rad,
        "touchdown": 1 - touchdown * speed_m_s / settings.touchdown_limit_m_s,
    }
    counts = {
        "landings": asleep,
        "pad_landings": asleep & (abs(after.x) * _X_UNIT_M <= (PAD_M[1] - PAD_M[0]) / 2),
        "crashes": crashed,
        "touchdowns": touchdown,
        "touchdown_m_s": touchdown * speed_m_s,
        "fuel_s": (main + 0.1 * abs(side)) * STEP_S,
    }
    return margins, counts


def landing_metrics(totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
    landed, crashed, seconds = (
        totals["landings"] > 0,
        totals["crashes"] > 0,
        totals["steps"] * STEP_S,
    )
    return {
        "landed_rate": Metric(landed, "event"),
        "on_pad_rate": Metric(totals["pad_landings"] > 0, "event"),
        "crash_rate": Metric(crashed, "event"),
        "fly_away_rate": Metric((totals["failures"] > 0) & ~crashed, "event"),
        "touchdown_m_s": Metric(np.where(totals["touchdowns"], totals["touchdown_m_s"], np.nan)),
        "fuel_s": Metric(totals["fuel_s"]),
        "seconds": Metric(seconds),
        "landing_seconds": Metric(np.where(landed, seconds, np.nan)),
    }
