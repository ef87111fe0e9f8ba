"""A channel's centre line. Its curvature is the sum of two waves, so it needs no table."""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import noise
from safehelm.core.series import atan, sincos
from safehelm.tasks.ship.settings import ShipSettings


class _Wave(NamedTuple):
    height_per_m: Array
    rad_per_m: Array
    phase_rad: Array


class Channel(NamedTuple):
    """A place is a distance along the line and an offset to starboard of it."""

    waves: tuple[_Wave, ...]

    @staticmethod
    def draw(settings: ShipSettings, key: Array) -> Channel:
        if settings.channel == "straight":
            return Channel(())
        lengths, phases = settings.bend_length_m, (0, math.tau)
        ranges = np.array([(0, 1), lengths, phases, lengths, phases], np.float32)
        share, *draws = noise.between(key, *ranges.T)
        parts = zip((share, 1 - share), draws[::2], draws[1::2], strict=True)
        radius_m = settings.least_radius_m
        return Channel(tuple(_Wave(h / radius_m, math.tau / m, phase) for h, m, phase in parts))

    def curvature(self, along_m: Any) -> Array:
        """Per metre; positive in a bend to starboard."""
        parts = (height * sincos(rate * along_m + phase)[0] for height, rate, phase in self.waves)
        return sum(parts, jnp.zeros_like(along_m))

    def direction(self, along_m: Any) -> Array:
        """In radians from that at the start."""
        parts = (
            height / rate * (sincos(phase)[1] - sincos(rate * along_m + phase)[1])
            for height, rate, phase in self.waves
        )
        return sum(parts, jnp.zeros_like(along_m))


class SightedChannel(NamedTuple):
    """A channel as the ship sees it: curvature is linear between sightings, and steady beyond."""

    sightings: tuple[tuple[Any, Array], ...]  # distance ahead and curvature, from zero on

    def curvature(self, along_m: Any) -> Array:
        total = self.sightings[0][1]
        for (near_m, near), (far_m, far) in itertools.pairwise(self.sightings):
            total += (far - near) / (far_m - near_m) * jnp.clip(along_m - near_m, 0, far_m - near_m)
        return total

    def direction(self, along_m: Any) -> Array:
        total = self.sightings[0][1] * along_m
        for (near_m, near), (far_m, far) in itertools.pairwise(self.sightings):
            past_m = jnp.clip(along_m - near_m, 0, far_m - near_m)
            total += (far - near) / (far_m - near_m) * past_m * (along_m - near_m - past_m / 2)
        return total


def locate(
    channel: Channel | SightedChannel, along_m: Array, ahead_m: Array, aside_m: Array
) -> tuple[Array, Array]:
    """The place of a point so far along and across the line's tangent at `along_m`."""
    bend = channel.curvature(along_m + ahead_m / 3)  # there, a circle departs as the line does
    inward, forward = 1 - bend * aside_m, bend * ahead_m
    offset_m = (2 * aside_m - bend * (ahead_m**2 + aside_m**2)) / (
        1 + jnp.sqrt(inward**2 + forward**2)
    )
    tangent = jnp.maximum(abs(forward / inward), 1e-6)
    return along_m + ahead_m / inward * atan(tangent) / tangent, offset_m
