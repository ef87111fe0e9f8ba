"""The simulator, set up for one stretch of a real mission.

Its programs have the same shapes for any targets and horizon, so they are compiled only once.
Targets go through them a roster at a time.
"""

import datetime
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from safehelm.core import devices
from safehelm.core.acting import Shield
from safehelm.core.errors import InputError
from safehelm.core.times import stamp
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite.access import Intervals, Sites
from safehelm.tasks.satellite.attitude import Body
from safehelm.tasks.satellite.earth import STATIONS, Instant, Rotation, sun_position_m
from safehelm.tasks.satellite.mission import elements
from safehelm.tasks.satellite.mission.places import Station, Targets, station_sites
from safehelm.tasks.satellite.orbit import NODE_S, NODE_TIMES_S, SEGMENT_NODES, SEGMENT_TICKS
from safehelm.tasks.satellite.params import params_of
from safehelm.tasks.satellite.planning.branching import Brancher
from safehelm.tasks.satellite.scene import FLOWN_SEGMENTS, Scene
from safehelm.tasks.satellite.scheduling.request import Request
from safehelm.tasks.satellite.search import MOST_SEGMENTS
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.start import Start
from safehelm.tasks.satellite.state import State
from safehelm.tasks.satellite.task import Satellite
from safehelm.tasks.satellite.vectors import Quaternion, Vec3

ROSTER = 8192
ALWAYS = (-c.NEVER_S, c.NEVER_S)
_TABLE_S = NODE_TIMES_S[0] + NODE_S * np.arange(MOST_SEGMENTS * SEGMENT_NODES + len(NODE_TIMES_S))
_SITES_AT_A_TIME = 16
_compiled: dict[Any, Brancher] = {}  # the latest, for the next plan in this process


def _tabulated(cursor: Array, earth: Rotation, sun_m: Vec3) -> tuple[Vec3, Vec3, Array]:
    """An `OrbitSource` whose cursor is the Earth-fixed states at the nodes ahead."""
    frame, states = earth.frame(jax.numpy.asarray(NODE_TIMES_S)), cursor[:, : len(NODE_TIMES_S)]
    position, velocity = (frame.outward(Vec3(*axes)) for axes in (states[:3], states[3:]))
    return position, velocity, jax.numpy.roll(cursor, -SEGMENT_NODES, axis=1)


class Duty(NamedTuple):
    """A station between two of its outages."""

    station: Station
    usable_s: tuple[float, float]


def _get_stations(settings: SatelliteSettings) -> tuple[Station, ...]:
    if isinstance(settings.stations, tuple):
        return settings.stations
    if settings.stations is None and settings.real_orbit:
        raise InputError(
            "a plan on a real orbit needs its ground stations: give --stations FILE, "
            "--stations bsk-rl for the seven of bsk_rl's scenario, or --stations none"
        )
    rows = () if settings.stations == "none" else STATIONS.items()
    return tuple(
        Station(name=name, latitude=latitude, longitude=longitude, height_m=height_m)
        for name, (latitude, longitude, height_m) in rows
    )


class Campaign:
    def __init__(self, settings: SatelliteSettings, targets: Targets, request: Request) -> None:
        self.settings, self.targets, self.request = settings, targets, request
        epoch, now = elements.epoch_of(settings), datetime.datetime.now(datetime.UTC)
        self.start = request.start or epoch or now.replace(tzinfo=None, microsecond=0)
        self.seconds = round(request.hours * 3600 / c.TICK_S) * c.TICK_S
        self.orbit = elements.orbit_of(settings, self.start)
        if epoch:
            self._check_element_age(epoch)
        elements.check_not_decayed(self.orbit, self.start, self.seconds)
        if max(map(abs, request.state.wheels_rpm)) >= settings.wheel_limit_rpm:
            raise InputError(f"state.wheels_rpm should be below {settings.wheel_limit_rpm:g}")
        self.stations = stations = _get_stations(settings)
        request.state.check_names(targets.names, [station.name for station in stations])
        self.duties = [duty for station in stations for duty in self._duties(station)]
        self.rows = targets.rows(self.start, settings.min_sun_elevation_deg)

        shape = {"targets": ROSTER, "places": "uniform", "eccentricity": None}
        self._vehicle = SatelliteSettings.read(settings.vehicle() | shape)
        self.params = params_of(self._vehicle)._replace(
            stations=self._sites(), time_limit_ticks=np.int32(self.seconds / c.TICK_S)
        )

    def _check_element_age(self, epoch: datetime.datetime) -> None:
        start_days = (self.start - epoch) / datetime.timedelta(days=1)
        ages = {"start": abs(start_days), "end": abs(start_days + self.seconds / c.DAY_S)}
        age_days = max(ages.values())
        if age_days > self.request.element_days:
            edge = "start" if ages["start"] > self.request.element_days else "end"
            raise InputError(
                f"the orbit's elements are for {stamp(epoch)}, {ages[edge]:.1f} days from the "
                f"{edge} of the plan; get newer ones, or trust them further with "
                f"--set element_days={math.ceil(age_days)}"
            )

    def _duties(self, station: Station) -> list[Duty]:
        def seconds(time: datetime.datetime | None, otherwise: float) -> float:
            return otherwise if time is None else (time - self.start).total_seconds()

        own = (x for x in self.request.state.outages if x.station == station.name)
        outages = sorted((seconds(x.start, ALWAYS[0]), seconds(x.end, ALWAYS[1])) for x in own)
        since_s, duties = 0.0, []
        for start_s, end_s in [*outages, (c.NEVER_S, c.NEVER_S)]:
            duties += [Duty(station, (since_s, start_s))] * (start_s > since_s)
            since_s = max(since_s, end_s)
        return duties

    def _sites(self) -> Sites:
        duties, idle = self.duties, Station(name="", latitude=0, longitude=0)
        spare = [Duty(idle, (0, 0))] * (
            -len(duties) % _SITES_AT_A_TIME if duties else _SITES_AT_A_TIME
        )
        stations, usable_s = zip(*duties, *spare, strict=True)
        sites = station_sites(stations, self.settings.station_elevation_deg)
        return jax.tree.map(np.float32, sites._replace(usable=Intervals(*np.transpose(usable_s))))

    def launch(self, shield: Shield | None, lanes: int) -> None:
        """Start compiling. `world` is the spacecraft at the start, with no scene built."""
        present, craft, epoch = self.request.state, self.params.craft, Instant.of(self.start)
        start = Start(
            epoch=epoch,
            orbit=np.zeros((6, len(_TABLE_S)), np.float32),
            body=jax.tree.map(
                np.float32,
                Body(
                    Quaternion.from_mrp(Vec3(*(present.attitude_mrp or _facing_the_sun(epoch)))),
                    Vec3(*np.zeros(3)),
                    Vec3(*np.multiply(present.wheels_rpm, c.RAD_S_PER_RPM)),
                ),
            ),
            battery_j=np.float32(present.battery * craft.battery_j),
            stored_bits=np.int32(present.buffer * int(craft.buffer_bits)),
            targets=np.zeros((ROSTER, self.rows.shape[1]), np.float32),
            target_count=np.int32(0),
            visible_count=np.int32(0),
        )
        key = (self._vehicle, len(self.params.stations.sunk_m), lanes)
        if shield or key not in _compiled:
            task = Satellite(self._vehicle, _tabulated)
            task.params, task.most_eccentricity = self.params, c.MOST_ECCENTRICITY
            _compiled.clear()
            _compiled[key := None if shield else key] = Brancher(task, shield, start, lanes)  # type: ignore[assignment]
        self.brancher, self._start = _compiled[key].using(self.params), start

    @functools.cached_property
    def world(self) -> Any:
        return self.brancher.launch(self._start)

    def offering(self, scene: Any, state: Any, rows: np.ndarray) -> tuple[Scene, State]:
        """What to refresh, for a scene around the state's time with only these targets."""
        scene_tick, count = state.tick // SEGMENT_TICKS * SEGMENT_TICKS, np.int32(len(rows))
        table = elements.earth_fixed(self.orbit, self.start, scene_tick * c.TICK_S + _TABLE_S)
        spare = np.broadcast_to(self.rows[:1], (ROSTER - len(rows), self.rows.shape[1]))
        scene = scene._replace(
            targets=np.concatenate([rows, spare]),
            cursors=np.stack([table.T] * FLOWN_SEGMENTS, dtype=np.float32),
        )
        counts = {"target_count": count, "revealed": count, "imaged": np.zeros_like(state.imaged)}
        return scene, state._replace(scene_tick=np.int32(scene_tick), **counts)


def _facing_the_sun(epoch: Instant) -> np.ndarray:
    """The MRP that turns the panel there the short way. The camera looks the other way."""
    x, y, z = -np.array(devices.briefly_used(lambda at: sun_position_m(at).unit())(epoch), float)
    return np.array([-y, x, 0]) / math.hypot(x, y) * math.tan(math.acos(z) / 4)
