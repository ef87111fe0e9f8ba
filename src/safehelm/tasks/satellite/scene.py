"""Everything about the next three orbits that does not depend on the actions.

A scene has a fixed size. A longer flight rebuilds it as it goes, so memory does not grow with
the horizon.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.tasks.satellite.access import Intervals
from safehelm.tasks.satellite.constants import (
    DENSITY_BIN_S,
    DENSITY_BINS,
    LONGEST_STEP_S,
)
from safehelm.tasks.satellite.earth import Instant, Rotation, sun_position_m
from safehelm.tasks.satellite.orbit import (
    SEGMENT_NODES,
    SEGMENT_S,
    SEGMENT_TICKS,
    Track,
)
from safehelm.tasks.satellite.vectors import Vec3
from safehelm.tasks.satellite.windows import Table

TIME_LIMITS, OFF_NADIR_SINE, SUN_SINE = slice(4, 6), 6, 7  # columns of `Scene.targets`
FLOWN_SEGMENTS = 4
LAST_START_S = FLOWN_SEGMENTS * SEGMENT_S - 2 * LONGEST_STEP_S  # of a step and the one after it
DENSITY_SPAN_S = DENSITY_BINS * DENSITY_BIN_S


class Sky(NamedTuple):
    """The Earth and the Sun, as functions of the seconds since some instant."""

    earth: Rotation
    sun_start_m: Vec3
    sun_velocity_m_s: Vec3

    @staticmethod
    def at(instant: Instant, segments: int) -> Sky:
        """Good for so many segments."""
        first = sun_position_m(instant)
        last = sun_position_m(instant.after(jnp.int32(segments * SEGMENT_TICKS)))
        return Sky(Rotation.at(instant), first, (last - first) * (1 / (segments * SEGMENT_S)))

    def sun_m(self, seconds: Array) -> Vec3:
        return self.sun_start_m + self.sun_velocity_m_s * seconds

    def sun_sine(self, up: Vec3, seconds: Array) -> Array:
        """Of its elevation, at places with this Earth-fixed vertical."""
        return self.earth.frame(seconds).outward(up).dot(self.sun_m(seconds).unit())


class Scene(NamedTuple):
    """Times are seconds from the scene's start; unused entries hold NEVER_S."""

    # A row each: the Earth-fixed place in Earth radii, and the priority. A user's own targets lie
    # on the ellipsoid, and add the earliest and the latest second of the episode. They may also
    # add the sines of the greatest off-nadir angle and of the Sun's least elevation.
    targets: Array
    cursors: Array  # of the orbit source, at the start of each flown segment
    cubics: Array  # of the inertial track
    windows: Table
    passes: Intervals  # over stations, in order of closing
    pass_stations: Array
    contacts: Intervals  # the passes, merged where they overlap
    eclipses: Intervals

    @property
    def track(self) -> Track:
        return Track(self.cubics, 0.0, FLOWN_SEGMENTS * SEGMENT_NODES)


class Coverage(NamedTuple):
    """How far a scene's table of windows can be trusted."""

    complete_s: Array  # no window that closes before this is missing
    exhaustive: Array  # the whole look-ahead was searched
    most_windows: Array  # of any one target
