"""When, in one orbit segment, places are in view and the satellite is in the umbra.

Each is the time for which the satellite is within some angle of a direction, so one solver
serves all three. An interval belongs to the segment in which it ends.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from safehelm.core.fusion import staged
from safehelm.core.series import atan2, sincos
from safehelm.tasks.satellite.constants import (
    EARTH_RADIUS_M,
    EARTH_SPIN_RAD_S,
    ELLIPSOID_ECCENTRICITY_SQUARED,
    NEVER_S,
    SUN_RADIUS_M,
)
from safehelm.tasks.satellite.orbit import SEGMENT_S, Track
from safehelm.tasks.satellite.vectors import Frame, Vec3

_SHORTEST_S = 0.1
_PROBE_S = 30.0
_OVERLAP_S = 1.0  # with the segment before, so that rounding cannot lose an interval between them
_SCREEN_MARGIN_RAD = math.radians(0.4)  # for what a fixed circular orbit leaves out
_SCREEN_MARGIN_S = 60.0


class Intervals(NamedTuple):
    """Seconds from the segment's start. Both are NEVER_S where there is none."""

    opens: Array
    closes: Array


class Sites(NamedTuple):
    """Each stands on a sphere whose centre is `sunk_m` south of the Earth's.

    With the sphere that touches the ellipsoid along its parallel, its vertical is the true one.
    """

    up: Vec3  # Earth-fixed unit vectors
    radius_m: Any
    elevation_rad: Any
    sunk_m: Any = None
    usable: Any = None  # `Intervals`, in the episode's seconds
    off_nadir_sine: Any = None  # of the greatest angle from the satellite's geocentric nadir

    @staticmethod
    def on_ellipsoid(position_m: Vec3, elevation_rad: Array) -> Sites:
        normal_m = position_m._replace(z=position_m.z / (1 - ELLIPSOID_ECCENTRICITY_SQUARED))
        return Sites(normal_m.unit(), normal_m.norm(), elevation_rad, normal_m.z - position_m.z)

    @property
    def position_m(self) -> Vec3:
        x, y, z = self.up * self.radius_m
        return Vec3(x, y, z - self.sunk_m)

    def reach(self, orbit_radius_m: Array) -> Array:
        """The sine of the angle, at the Earth's centre, within which a site sees the satellite."""
        return _compute_reach(
            *sincos(jnp.asarray(self.elevation_rad)), self.radius_m / orbit_radius_m
        )


def _compute_reach(elevation_sine: Array, elevation_cosine: Array, radius_ratio: Array) -> Array:
    nadir_cosine = jnp.sqrt(1 - (radius_ratio * elevation_cosine) ** 2)
    return elevation_cosine * (nadir_cosine - radius_ratio * elevation_sine)


def _compute_depth(direction: Vec3, up: Vec3, reach: Array) -> Array:
    """Positive while `direction` is within the angle from `up` whose sine is `reach`."""
    sine_squared = reach**2
    chord = direction - up  # keeps small angles precise, unlike a cosine
    return 2 * sine_squared / (1 + jnp.sqrt(1 - sine_squared)) - chord.dot(chord)


def _compute_off_nadir_depth(position: Vec3, sites: Sites) -> Array:
    """An off-nadir limit is a least geocentric elevation, by the law of sines."""
    ratio = sites.position_m.norm() / position.norm()
    cosine = jnp.minimum(sites.off_nadir_sine / ratio, 1)
    reach = _compute_reach(jnp.sqrt(1 - cosine * cosine), cosine, ratio)
    return _compute_depth(position.unit(), sites.position_m.unit(), reach)


def orbit_plane(position: Vec3, velocity: Vec3) -> tuple[Frame, Array]:
    """The Hill frame, and its rate in rad/s."""
    momentum = position.cross(velocity)
    radial, normal = position.unit(), momentum.unit()
    return Frame(radial, normal.cross(radial), normal), momentum.norm() / position.dot(position)


def _solve(depth: Callable[[Array], Array], guess_s: Array, refinements: int) -> Intervals:
    """Where `depth`, which is close to a parabola with its top near the guess, is positive."""
    probes = guess_s + jnp.array([-_PROBE_S, 0, _PROBE_S])[:, None]
    before, middle, after = staged(depth)(probes)
    curvature = jnp.maximum(2 * middle - before - after, 1e-9) / (2 * _PROBE_S**2)
    shift = jnp.clip((after - before) / (4 * _PROBE_S * curvature), -4 * _PROBE_S, 4 * _PROBE_S)
    top_s, height = guess_s + shift, jnp.maximum(middle + curvature * shift * shift, 0)

    @staged
    def refine(_: Array, offsets: Array) -> Array:
        fall = jnp.maximum(height - depth(top_s + offsets), height / 4 + 1e-20)
        return offsets * jnp.sqrt(height / fall)

    offsets = jnp.array([-1.0, 1.0])[:, None] * jnp.sqrt(height / curvature)
    opens, closes = top_s + lax.fori_loop(0, refinements, refine, offsets)
    real = (closes - opens > _SHORTEST_S) & (closes > -_OVERLAP_S) & (closes <= SEGMENT_S)
    return Intervals(jnp.where(real, opens, NEVER_S), jnp.where(real, closes, NEVER_S))


@staged
def overflights(ground_track: Track, sites: Sites, eccentricity: float) -> tuple[Array, Array]:
    """Roughly when each site is abeam, and whether it might be in view then."""
    swing = 1.004 + 2 * eccentricity  # of the orbit's radius
    if sites.sunk_m is not None:
        sites = Sites(sites.position_m.unit(), sites.position_m.norm(), sites.elevation_rad)
        swing += 0.003  # makes up for the tilt of the vertical
    position, _ = ground_track.at(jnp.float32(SEGMENT_S / 2))
    reach = sites.reach(position.norm() * swing)
    half_pass_s = jnp.max(reach) * 1000  # a radian of a low orbit takes about 1000 s
    centre_s = (SEGMENT_S - half_pass_s) / 2
    position, velocity = ground_track.at(centre_s)
    spin = Vec3(-position.y, position.x, jnp.zeros(())) * EARTH_SPIN_RAD_S
    plane, rate = orbit_plane(position, velocity + spin)
    x, y, z = sites.up
    seen = plane.inward(sites.up)
    for _ in range(2):  # the site moves on while the satellite gets there
        turn = atan2(seen.y, seen.x) * (EARTH_SPIN_RAD_S / rate)
        sin, cos = turn - turn**3 / 6, 1 - turn**2 / 2
        seen = plane.inward(Vec3(x * cos - y * sin, y * cos + x * sin, z))
    offset_s = atan2(seen.y, seen.x) / rate
    # A pass that ends at the segment's start was abeam up to this long before it.
    lead_s = atan2(jnp.max(reach), jnp.sqrt(1 - jnp.max(reach) ** 2)) / (rate - EARTH_SPIN_RAD_S)
    abeam_s = centre_s + offset_s
    timely = (abeam_s > -lead_s - _SCREEN_MARGIN_S) & (abeam_s < SEGMENT_S + _SCREEN_MARGIN_S)
    return abeam_s, timely & (abs(seen.z) < reach + _SCREEN_MARGIN_RAD)


def passes(ground_track: Track, sites: Sites, abeam_s: Array, likely: Array) -> Intervals:
    """The exact windows around the results of `overflights`."""

    def depth(seconds: Array) -> Array:
        position = geocentric = ground_track.at(seconds)[0]
        if sites.sunk_m is not None:
            position = position._replace(z=position.z + sites.sunk_m)
        radius = position.norm()
        above_mask = _compute_depth(position * (1 / radius), sites.up, sites.reach(radius))
        if sites.off_nadir_sine is None:
            return above_mask
        return jnp.minimum(above_mask, _compute_off_nadir_depth(geocentric, sites))

    return Intervals(*(jnp.where(likely, edge, NEVER_S) for edge in _solve(depth, abeam_s, 2)))


def within(found: Intervals, usable: Intervals) -> Intervals:
    opens, closes = jnp.maximum(found.opens, usable.opens), jnp.minimum(found.closes, usable.closes)
    real = closes - opens > _SHORTEST_S
    return Intervals(jnp.where(real, opens, NEVER_S), jnp.where(real, closes, NEVER_S))


def umbra_cosine(radius_m: Array, sun_distance_m: Array) -> tuple[Array, Array]:
    """The cosine of the Earth's angular radius, and how much the Sun's radius changes it."""
    sine = EARTH_RADIUS_M / radius_m
    return jnp.sqrt(1 - sine * sine), sine * SUN_RADIUS_M / sun_distance_m


def eclipse(track: Track, sun_m: Callable[[Array], Vec3]) -> Intervals:
    """The one umbra, if any, that ends in the segment."""

    def depth(seconds: Array) -> Array:
        position, _ = track.at(seconds)
        sight = sun_m(seconds) - position
        limb, sun_size = umbra_cosine(position.norm(), sight.norm())
        second_order = limb * (SUN_RADIUS_M / sight.norm()) ** 2 / 2
        return -position.unit().dot(sight.unit()) - (limb + sun_size - second_order)

    centre_s = jnp.full(1, SEGMENT_S / 2)
    position, velocity = track.at(centre_s)
    plane, rate = orbit_plane(position, velocity)
    shade = plane.inward(-sun_m(centre_s).unit())
    limb, _ = umbra_cosine(position.norm(), sun_m(centre_s).norm())
    half_angle = atan2(jnp.sqrt(jnp.maximum(1 - shade.z**2 - limb**2, 0)), limb)
    exit_angle = (atan2(shade.y, shade.x) + half_angle + math.pi) % (2 * math.pi) - math.pi
    return _solve(depth, centre_s + (exit_angle - half_angle) / rate, 5)
