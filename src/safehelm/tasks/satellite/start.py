"""Drawing the start of an episode."""

import datetime
import functools
import math
from importlib.resources import files
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import noise
from safehelm.core.indexing import shuffled
from safehelm.core.series import sincos
from safehelm.core.trees import take
from safehelm.tasks.satellite import orbit
from safehelm.tasks.satellite.attitude import Body
from safehelm.tasks.satellite.constants import DAY_S
from safehelm.tasks.satellite.earth import J2000, Instant, tdb_minus_utc_s, upward
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.scene import TIME_LIMITS
from safehelm.tasks.satellite.vectors import Quaternion, Vec3

_MONTHS = [datetime.datetime(year, m, 1) for year in range(2000, 2022) for m in range(1, 13)]
START_RATE_RAD_S = 1e-4


class Start(NamedTuple):
    epoch: Instant
    orbit: Any  # the orbit source's first cursor
    body: Body
    battery_j: Any
    stored_bits: Any
    targets: Any  # as in a `Scene`
    target_count: Any  # the rows in use
    visible_count: Any  # the first rows; the others are revealed in order


@functools.cache
def cities() -> np.ndarray:
    """Unit vectors of the most populous places in GeoNames, a row each."""
    with (files(__package__) / "data" / "cities.npy").open("rb") as file:
        latitude, longitude = np.load(file) / 1e4
    return upward(latitude, longitude).astype(np.float32)


def _draw_below(key: Array, limits: Array) -> Array:
    return (noise.bits(key, len(limits)) % limits.astype(jnp.uint32)).astype(jnp.int32)


def _draw_epoch(key: Array) -> Instant:
    month, day, hour, minute, second = _draw_below(key, jnp.array([len(_MONTHS), 27, 23, 59, 59]))
    first_days = jnp.array([(first - J2000).days for first in _MONTHS])  # noon of the day before
    leads_s = jnp.array([DAY_S / 2 + tdb_minus_utc_s(first) for first in _MONTHS])
    return Instant(first_days[month] + day, leads_s[month] + 3600 * hour + 60 * minute + second)


def _draw_places(key: Array, count: int, in_cities: bool) -> Array:
    if in_cities:
        return jnp.asarray(cities())[shuffled(key, len(cities()), count)]
    height, turn = 2 * noise.uniform(key, 2 * count).reshape(2, count) - 1
    sin, cos = sincos(math.pi * turn)
    ring = jnp.sqrt(1 - height * height)
    return jnp.stack([ring * cos, ring * sin, height], axis=1)


def draw(params: Params, key: Array, most_targets: int, in_cities: bool) -> Start:
    epoch_key, count_key, place_key, share_key = (noise.subkey(key, use) for use in range(4))
    shares = noise.uniform(share_key, 13 + most_targets)
    (node, along, charge, stored), sigma, rate, wheels, priority = jnp.split(shares, [4, 7, 10, 13])
    least, most = jnp.stack([params.target_range, params.visible_range], axis=1)
    targets, visible = least + _draw_below(count_key, most - least + 1)

    def within(bounds: Array, share: Array) -> Array:
        return bounds[0] + share * (bounds[1] - bounds[0])

    craft = params.craft
    stored_bits = (within(params.start_buffer, stored) * craft.buffer_bits).astype(jnp.int32)
    angles = (params.inclination_rad, 2 * math.pi * node, 2 * math.pi * (along - node))
    epoch, cursor, late_s = _draw_epoch(epoch_key), orbit.circle(params.orbit_radius_m, *angles), 0
    if params.starts is not None:
        row = (node * len(params.starts.orbit)).astype(jnp.int32)
        epoch, cursor, late_s = take(jax.tree.map(jnp.asarray, params.starts), row)
    if params.places is None:
        rows = jnp.column_stack([_draw_places(place_key, most_targets, in_cities), priority])
    else:
        rows = jnp.asarray(params.places).at[:, TIME_LIMITS].add(-late_s)
    return Start(
        epoch=epoch,
        orbit=cursor,
        body=Body(
            Quaternion.from_mrp(Vec3.of(sigma)),
            Vec3.of((2 * rate - 1) * START_RATE_RAD_S),
            Vec3.of((2 * wheels - 1) * params.start_wheels_rad_s),
        ),
        battery_j=within(params.start_charge, charge) * craft.battery_j,
        stored_bits=jnp.minimum(stored_bits, craft.buffer_bits),
        targets=rows,
        target_count=targets,
        visible_count=jnp.minimum(visible, targets),
    )
