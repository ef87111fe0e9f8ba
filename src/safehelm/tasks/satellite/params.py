"""The physical parameters, as data that can be traced, batched and swept."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from safehelm.tasks.satellite.access import Intervals, Sites
from safehelm.tasks.satellite.constants import EARTH_RADIUS_M, RAD_S_PER_RPM, TICK_S
from safehelm.tasks.satellite.earth import STATIONS, upward
from safehelm.tasks.satellite.mission.elements import epoch_of
from safehelm.tasks.satellite.mission.places import station_sites
from safehelm.tasks.satellite.mission.starts import ANY_YEAR, Starts, starts_of
from safehelm.tasks.satellite.scene import TIME_LIMITS
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.vectors import Vec3


class Spacecraft(NamedTuple):
    inertia_kg_m2: Vec3
    wheel_inertia_kg_m2: Array
    wheel_torque_n_m: Array
    wheel_limit_rad_s: Array
    wheel_power_w: Array  # the standing load of all three
    wheel_efficiency: Array
    disturbance_n_m: Vec3
    steering_linear: Array
    steering_cubic: Array
    slew_limit_rad_s: Array
    servo_gain_n_m_s: Array
    servo_integral_gain_n_m: Array
    servo_integral_limit_rad: Array
    thrust_n: Array
    pulse_efficiency: Array
    battery_j: Array
    panel_m2: Array  # area times efficiency
    camera_power_w: Array
    transmitter_power_w: Array
    shutter_error: Array  # as the size of an MRP, tan(angle / 4)
    shutter_rate_rad_s: Array
    # Data is counted in whole bits, so that the buffer's level is exact.
    buffer_bits: Array
    image_bits: Array
    downlink_bits_per_tick: Array


class Params(NamedTuple):
    craft: Spacecraft
    stations: Sites
    camera_elevation_rad: Array
    time_limit_ticks: Any
    failure_penalty: Array
    # What an episode's start is drawn from; a range is its least and its most.
    orbit_radius_m: Array
    inclination_rad: Array
    start_charge: Array
    start_buffer: Array
    start_wheels_rad_s: Array
    target_range: Array
    visible_range: Array
    # A user's own, where there are any:
    starts: Starts | None = None
    places: Any = None  # the rows of `Scene.targets`
    least_sun_sine: Any = None  # of its elevation at a target


def _build_station_sites(settings: SatelliteSettings) -> Sites:
    """bsk_rl's stations stand on its sphere. Without stations they remain, but are never usable."""
    if isinstance(settings.stations, tuple):
        return station_sites(settings.stations, settings.station_elevation_deg)
    latitude, longitude, height_m = np.array(list(STATIONS.values())).T
    up, elevation_rad = (
        Vec3(*upward(latitude, longitude).T),
        math.radians(settings.station_elevation_deg),
    )
    usable = Intervals(*np.zeros((2, len(STATIONS)))) if settings.stations == "none" else None
    return Sites(up, EARTH_RADIUS_M + height_m, elevation_rad, usable=usable)


def params_of(settings: SatelliteSettings) -> Params:
    unlimited = settings.variant == "unlimited-power"
    craft: dict[str, Any] = {
        "inertia_kg_m2": Vec3._make(settings.inertia_kg_m2),
        "wheel_inertia_kg_m2": 50 / (6000 * RAD_S_PER_RPM),
        "wheel_torque_n_m": settings.wheel_torque_n_m,
        "wheel_limit_rad_s": (15_000 if unlimited else settings.wheel_limit_rpm) * RAD_S_PER_RPM,
        "wheel_power_w": 3 * 20.0,
        "wheel_efficiency": 0.5,
        "disturbance_n_m": Vec3._make(settings.disturbance_n_m),
        "steering_linear": 0.25,
        "steering_cubic": 3.0,
        "slew_limit_rad_s": math.radians(5),
        "servo_gain_n_m_s": 30.0,
        "servo_integral_gain_n_m": 5.0,
        "servo_integral_limit_rad": 0.04,
        "thrust_n": 0.9,
        "pulse_efficiency": settings.pulse_efficiency,
        "battery_j": settings.battery_wh * 3600 * (1000 if unlimited else 1),
        "panel_m2": settings.panel_m2 * 0.2,
        "camera_power_w": 30.0,
        "transmitter_power_w": 15.0,
        "shutter_error": 0.01,
        "shutter_rate_rad_s": 0.01,
        "buffer_bits": settings.buffer_bits,
        "image_bits": 8_000_000,
        "downlink_bits_per_tick": 4_000_000,
    }
    scenario: dict[str, Any] = {
        "stations": _build_station_sites(settings),
        "camera_elevation_rad": math.radians(settings.camera_elevation_deg),
        "time_limit_ticks": round(settings.time_limit_s / TICK_S),
        "failure_penalty": settings.failure_penalty * (settings.variant == "failure-penalty"),
        "orbit_radius_m": settings.semi_major_axis_m,
        "inclination_rad": math.radians(settings.inclination_deg),
        "start_charge": np.array((0.99, 0.99) if unlimited else settings.start_charge),
        "start_buffer": np.array(settings.start_buffer),
        "start_wheels_rad_s": (1 if unlimited else settings.start_wheels_rpm) * RAD_S_PER_RPM,
        "target_range": np.array(settings.target_range),
        "visible_range": np.array(settings.visible_range),
    }
    if settings.own_orbit:
        scenario["starts"] = starts_of(settings)
    if targets := settings.own_targets:
        rows = targets.rows(epoch_of(settings) or ANY_YEAR, settings.min_sun_elevation_deg)
        scenario["places"] = rows if targets.has_angle_limits else rows[:, : TIME_LIMITS.stop]
    if settings.daylight_only:
        scenario["least_sun_sine"] = math.sin(math.radians(settings.least_sun_elevation_deg))
    return jax.tree.map(_single_precision, Params(Spacecraft(**craft), **scenario))


def _single_precision(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.int32 if array.dtype.kind == "i" else np.float32)
