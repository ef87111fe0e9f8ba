"""Moments along a user's orbit, which episodes start from."""

import datetime
from typing import Any, NamedTuple

import jax
import numpy as np

from safehelm.core import devices
from safehelm.tasks.satellite.constants import DAY_S
from safehelm.tasks.satellite.earth import Instant, Rotation
from safehelm.tasks.satellite.mission import elements
from safehelm.tasks.satellite.orbit import elements_of
from safehelm.tasks.satellite.settings import SatelliteSettings

ANY_YEAR = datetime.datetime(2026, 1, 1)  # for an orbit with no date
_COUNT = 2048


class Starts(NamedTuple):
    """A row for each."""

    epoch: Instant
    orbit: Any
    late_s: Any  # after the elements' epoch


def starts_of(settings: SatelliteSettings) -> Starts:
    random, dated = np.random.default_rng(0), elements.epoch_of(settings)
    late_s = np.floor(random.random(_COUNT) * DAY_S * (settings.start_days if dated else 365))
    times = [(dated or ANY_YEAR) + datetime.timedelta(seconds=seconds) for seconds in late_s]
    orbits = (elements.orbit_of(settings, t, None if dated else random.random(3)) for t in times)
    states = [
        elements.earth_fixed(o, t, np.zeros(1))[0] for o, t in zip(orbits, times, strict=True)
    ]
    epochs = jax.tree.map(lambda *column: np.array(column), *map(Instant.of, times))
    frames = devices.briefly_used(jax.vmap(lambda instant: Rotation.at(instant).frame(0.0)))(epochs)
    axes = np.array(jax.device_get(frames), float)  # (axis, inertial component, start)
    inertial = np.einsum("ais,ska->ski", axes, np.reshape(states, (-1, 2, 3)))
    return Starts(epochs, np.array([elements_of(*state) for state in inertial]), late_s)
