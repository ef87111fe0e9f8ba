"""A real orbit, through SGP4: from a two-line element set, or from mean elements."""

import datetime
import math
from typing import TYPE_CHECKING

import numpy as np
from sgp4.api import SGP4_ERRORS, WGS72, Satrec
from sgp4.propagation import gstime

from safehelm.core.errors import InputError
from safehelm.core.times import stamp
from safehelm.tasks.satellite.constants import (
    DAY_S,
    EARTH_MU_M3_S2,
    EARTH_RADIUS_M,
    EARTH_SPIN_RAD_S,
    MEAN_RADIUS_KM,
    MOST_ECCENTRICITY,
    REENTRY_RADIUS_M,
)
from safehelm.tasks.satellite.earth import J2000
from safehelm.tasks.satellite.mission.element_files import Tle, parse_tle

if TYPE_CHECKING:
    from safehelm.tasks.satellite.settings import SatelliteSettings

_J2000_JD, _SGP4_ORIGIN_JD = 2451545.0, 2433281.5
_DECAY_CHECK_STEP_S, _MAX_DECAY_SAMPLES = 300.0, 100_000
_MAX_RADIUS_M = EARTH_RADIUS_M + 1700e3  # above the highest apogee that the settings allow


def shape_of(tle: Tle) -> dict[str, float]:
    """As settings. They are rounded, so that one shield serves a satellite's later sets."""
    orbit = parse_tle(tle)
    return {
        "altitude_km": round(orbit.a * orbit.radiusearthkm - MEAN_RADIUS_KM, -1),
        "inclination_deg": round(math.degrees(orbit.inclo), 0),
        "eccentricity": round(orbit.ecco, 2) if orbit.ecco <= MOST_ECCENTRICITY else orbit.ecco,
    }


def _days(time: datetime.datetime) -> float:
    return (time - J2000) / datetime.timedelta(days=1)


def epoch_of(settings: SatelliteSettings) -> datetime.datetime | None:
    """The time at which the elements hold."""
    if settings.tle is None:
        return settings.epoch
    orbit = parse_tle(settings.tle)
    return J2000 + datetime.timedelta(days=orbit.jdsatepoch - _J2000_JD + orbit.jdsatepochF)


def orbit_of(
    settings: SatelliteSettings, epoch: datetime.datetime, turns: np.ndarray | None = None
) -> Satrec:
    """`epoch`, and the `turns` of the node, perigee and anomaly, stand in for missing settings."""
    if settings.tle:
        return parse_tle(settings.tle)
    days, given = (
        _days(settings.epoch or epoch),
        (settings.node_deg, settings.perigee_deg, settings.anomaly_deg),
    )
    node, perigee, anomaly = (
        math.tau * turn if degrees is None else math.radians(degrees)
        for degrees, turn in zip(given, np.zeros(3) if turns is None else turns, strict=True)
    )
    if settings.node_local_time_h is not None:  # of the mean Sun; J2000 is at noon
        node = gstime(_J2000_JD + days) + math.tau * (settings.node_local_time_h / 24 - 0.5 - days)
    radius_m, tilt = (
        settings.semi_major_axis_m,
        math.radians(settings.inclination_deg),
    )
    orbit, motion_rad_min = Satrec(), 60 * math.sqrt(EARTH_MU_M3_S2 / radius_m**3)
    shape = (settings.eccentricity or 0.0, perigee, tilt, anomaly, motion_rad_min, node % math.tau)
    orbit.sgp4init(WGS72, "i", 0, _J2000_JD - _SGP4_ORIGIN_JD + days, 0.0, 0.0, 0.0, *shape)
    return orbit


def check_not_decayed(orbit: Satrec, start: datetime.datetime, duration_s: float) -> None:
    """From the epoch through the horizon: SGP4 reports no error long after a decay."""
    epoch_days = orbit.jdsatepoch - _J2000_JD + orbit.jdsatepochF
    ends = (epoch_days, _days(start), _days(start) + duration_s / DAY_S)
    count = min(int(np.ptp(ends) * DAY_S / _DECAY_CHECK_STEP_S) + 2, _MAX_DECAY_SAMPLES)
    days = np.linspace(min(ends), max(ends), count)
    errors, position_km, _ = orbit.sgp4_array(np.full(count, _J2000_JD), days)
    radius_m = 1e3 * np.linalg.norm(position_km, axis=1)
    decayed = (errors != 0) | ~(radius_m > REENTRY_RADIUS_M)
    if len(invalid := np.flatnonzero(decayed | (radius_m > _MAX_RADIUS_M))):
        first = invalid[np.argmin(abs(days[invalid] - epoch_days))]
        event = "has decayed" if decayed[first] else "is not a low orbit"
        time = stamp(J2000 + datetime.timedelta(days=days[first]))
        raise InputError(f"the orbit of these elements {event} at {time}; get newer elements")


def earth_fixed(orbit: Satrec, start: datetime.datetime, seconds: np.ndarray) -> np.ndarray:
    """A row for each time: the position in m, and the inertial velocity, in Earth-fixed axes.

    UT1 is taken for UTC, which is within 0.9 s.
    """
    days = _days(start) + seconds / DAY_S
    errors, *states = orbit.sgp4_array(np.full(len(days), _J2000_JD), days)
    if errors.any():
        raise InputError(f"the orbit cannot be followed that far: {SGP4_ERRORS[errors.max()]}")
    turn = np.exp(-1j * (gstime(_J2000_JD + _days(start)) + EARTH_SPIN_RAD_S * seconds))
    level = [(x + 1j * y) * turn for x, y, _ in map(np.transpose, states)]
    axes = [(flat.real, flat.imag, state[:, 2]) for flat, state in zip(level, states, strict=True)]
    return 1e3 * np.column_stack([*axes[0], *axes[1]])
