"""Time, the Earth-fixed frame, the Sun and the ground stations."""

import datetime
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from safehelm.core.series import sincos
from safehelm.tasks.satellite.constants import AU_M, DAY_S, EARTH_SPIN_RAD_S, TICK_S
from safehelm.tasks.satellite.vectors import Frame, Vec3

STATIONS = {  # latitude and longitude in degrees, height in metres
    "Boulder": (40.009971, -105.243895, 1624.0),
    "Merritt": (28.3181, -80.666, 0.9144),
    "Singapore": (1.3521, 103.8198, 15.0),
    "Weilheim": (47.8407, 11.1421, 563.0),
    "Santiago": (-33.4489, -70.6693, 570.0),
    "Dongara": (-29.2452, 114.9326, 34.0),
    "Hawaii": (19.8968, -155.5828, 9.0),
}
J2000 = datetime.datetime(2000, 1, 1, 12)
_LEAP_SECONDS = [
    datetime.datetime(*d, 1) for d in ((2006, 1), (2009, 1), (2012, 7), (2015, 7), (2017, 1))
]
_DEGREE = math.pi / 180
_OBLIQUITY_RAD = 23.43929 * _DEGREE
_CENTURY_DAYS = 36_525
_DAY_TICKS = round(DAY_S / TICK_S)


def tdb_minus_utc_s(utc: datetime.datetime) -> float:
    """Since 1999, to two milliseconds."""
    return 64.184 + sum(utc >= leap for leap in _LEAP_SECONDS)


class Instant(NamedTuple):
    """TDB since J2000, in two parts because float32 cannot hold it in one."""

    day: Any
    second: Any

    @staticmethod
    def of(utc: datetime.datetime) -> Instant:
        days, rest = divmod(utc - J2000, datetime.timedelta(days=1))
        return Instant(np.int32(days), np.float32(rest.total_seconds() + tdb_minus_utc_s(utc)))

    def after(self, ticks: Array) -> Instant:
        days, rest = jnp.divmod(ticks, _DAY_TICKS)
        return Instant(self.day + days, self.second + rest * TICK_S)

    def centuries(self) -> Array:
        return (self.day + self.second / DAY_S) / _CENTURY_DAYS


class Rotation(NamedTuple):
    """The IAU model of the Earth's orientation around an instant."""

    equator: Frame  # of date; it drifts by metres a week
    angle_rad: Array

    @staticmethod
    def at(instant: Instant) -> Rotation:
        sin_node, cos_node = sincos((90 - 0.641 * instant.centuries()) * _DEGREE)
        sin_tilt, cos_tilt = sincos(0.557 * instant.centuries() * _DEGREE)
        equator = Frame(
            Vec3(cos_node, sin_node, jnp.zeros_like(sin_node)),
            Vec3(-sin_node * cos_tilt, cos_node * cos_tilt, sin_tilt),
            Vec3(sin_node * sin_tilt, -cos_node * sin_tilt, cos_tilt),
        )
        # 360.9856235° a day, with the whole turns taken out before they cost precision.
        whole_days = (instant.day + 190) % 360 - 180 + (0.147 - 0.0143765 * instant.day)
        return Rotation(equator, (whole_days + 180) * _DEGREE + EARTH_SPIN_RAD_S * instant.second)

    def frame(self, seconds: Array | float) -> Frame:
        """The Earth-fixed axes so many seconds later."""
        sin, cos = sincos(self.angle_rad + EARTH_SPIN_RAD_S * seconds)
        x, y, z = self.equator
        return Frame(x * cos + y * sin, y * cos - x * sin, z)


def ground_velocity(frame: Frame, position: Vec3, velocity: Vec3) -> Vec3:
    """Inertial motion as seen from the turning Earth, in Earth-fixed axes."""
    return frame.inward(velocity - frame.z.cross(position) * EARTH_SPIN_RAD_S)


def sun_position_m(instant: Instant) -> Vec3:
    """A low-order series, within 0.004° of the JPL ephemeris."""
    # 35999.0503° a century is 1° - 0.0143997° a day.
    degrees = (instant.day + 357) % 360 + (0.5291 - 0.01439972 * instant.day)
    anomaly = (degrees + 0.98560028 / DAY_S * instant.second) * _DEGREE
    sin, cos = sincos(anomaly)
    centre = 1.9146 * sin + 0.04 * sin * cos
    sin_sun, cos_sun = sincos(
        anomaly + (282.9373 - 360 + 0.3226 * instant.centuries() + centre) * _DEGREE
    )
    distance = (1.00014 - 0.01671 * cos - 0.00014 * (cos * cos - sin * sin)) * AU_M
    tilted = Vec3(cos_sun, sin_sun * math.cos(_OBLIQUITY_RAD), sin_sun * math.sin(_OBLIQUITY_RAD))
    return tilted * distance


def upward(latitude_deg: ArrayLike, longitude_deg: ArrayLike) -> np.ndarray:
    """Earth-fixed unit vectors of places on the sphere, a row each."""
    latitude, longitude = (np.radians(np.asarray(x)) for x in (latitude_deg, longitude_deg))
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], -1)
