"""The satellite scenario, assembled from bsk_rl's parts."""

import datetime
from typing import Any, ClassVar

import numpy as np
from bsk_rl import SatelliteTasking, act, data, obs, sats, scene
from bsk_rl.scene.targets import Target
from bsk_rl.sim import dyn, fsw

from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import observation as ours
from safehelm.tasks.satellite import orbit
from safehelm.tasks.satellite.earth import J2000, tdb_minus_utc_s
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.start import Start

_MASS_KG = 330.0
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905


def _sun_in_hill_frame(satellite: Any) -> np.ndarray:
    world, dynamics = satellite.simulator.world, satellite.dynamics
    sun = world.gravFactory.spiceObject.planetStateOutMsgs[world.sun_index].read().PositionVector
    sight = np.array(sun) - dynamics.r_BN_N
    return dynamics.HN @ sight / np.linalg.norm(sight)


class _Density(obs.Observation):
    def get_obs(self) -> np.ndarray:
        satellite, now_s = self.satellite, self.simulator.sim_time
        span_s = c.DENSITY_BINS * c.DENSITY_BIN_S
        # A little further, as bsk_rl cuts windows off where its search ends.
        wanted_s = now_s + span_s + c.DENSITY_BIN_S
        satellite.calculate_additional_windows(wanted_s - satellite.window_calculation_time)
        bins, available = np.zeros(c.DENSITY_BINS), satellite.default_access_filter
        for window in satellite.upcoming_opportunities:
            ahead_s = window["window"][1] - now_s
            if ahead_s >= span_s:
                break
            if window["type"] == "target" and available(window):
                bins[int(ahead_s // c.DENSITY_BIN_S)] += window["object"].priority
        return bins / ours.DENSITY_UNIT


class _Satellite(sats.ImagingSatellite):
    dyn_type = dyn.FullFeaturedDynModel
    fsw_type = fsw.SteeringImagerFSWModel
    action_spec: ClassVar[list[Any]] = [
        act.Charge(duration=c.MODE_TICKS[c.CHARGE] * c.TICK_S),
        act.Downlink(duration=c.MODE_TICKS[c.DOWNLINK] * c.TICK_S),
        act.Desat(duration=c.MODE_TICKS[c.DESAT] * c.TICK_S),
        act.Image(n_ahead_image=c.SLOTS),
    ]
    observation_spec: ClassVar[list[Any]] = [
        obs.SatProperties(
            {"prop": "omega_BN_B", "norm": ours.RATE_UNIT_RAD_S},
            {"prop": "c_hat_H"},
            {"prop": "r_BN_P", "norm": c.EARTH_RADIUS_M},
            {"prop": "v_BN_P", "norm": ours.SPEED_UNIT_M_S},
            {"prop": "battery_charge_fraction"},
            {"prop": "storage_level_fraction"},
            {"prop": "wheel_speeds_fraction"},
            {"prop": "sun", "fn": _sun_in_hill_frame},
        ),
        obs.OpportunityProperties(
            {"prop": "opportunity_open", "norm": c.ORBIT_S},
            {"prop": "opportunity_close", "norm": c.ORBIT_S},
            type="ground_station",
            n_ahead_observe=1,
        ),
        obs.Eclipse(norm=c.ORBIT_S),
        _Density(name="density"),
        obs.OpportunityProperties(
            {"prop": "priority"},
            {"prop": "r_LB_H", "norm": c.EARTH_RADIUS_M},
            {"prop": "target_angle", "norm": ours.ANGLE_UNIT_RAD},
            {"prop": "target_angle_rate", "norm": ours.RATE_UNIT_RAD_S},
            {"prop": "opportunity_open", "norm": ours.WINDOW_UNIT_S},
            {"prop": "opportunity_close", "norm": ours.WINDOW_UNIT_S},
            n_ahead_observe=c.SLOTS,
        ),
    ]


class _GivenTargets(scene.UniformTargets):
    """Targets named by their row."""

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__(len(rows))
        self._rows = rows.astype(np.float64)

    def regenerate_targets(self) -> None:
        self.targets = [
            Target(str(index), row[:3] * (c.EARTH_RADIUS_M / np.linalg.norm(row[:3])), row[3])
            for index, row in enumerate(self._rows)
        ]


def _utc(start: Start) -> str:
    tdb = J2000 + datetime.timedelta(days=int(start.epoch.day), seconds=float(start.epoch.second))
    utc = tdb - datetime.timedelta(seconds=tdb_minus_utc_s(tdb))
    return f"{utc.year} {_MONTHS[utc.month - 1]} {utc:%d %H:%M:%S.%f} (UTC)"


def _arguments(params: Params, start: Start) -> dict[str, Any]:
    craft, body = params.craft, start.body
    # bsk_rl derives the inertia from the sides of a uniform box.
    inertia = np.array(craft.inertia_kg_m2, np.float64)
    height, width, depth = np.sqrt(6 * (inertia.sum() - 2 * inertia) / _MASS_KG)
    position, velocity = orbit.state_of(start.orbit)
    numbers = {
        "mass": _MASS_KG,
        "width": width,
        "depth": depth,
        "height": height,
        "rN": position,
        "vN": velocity,
        "sigma_init": body.attitude.mrp(),
        "omega_init": body.rate_rad_s,
        "wheelSpeeds": np.array(body.wheels_rad_s) / c.RAD_S_PER_RPM,
        "maxWheelSpeed": craft.wheel_limit_rad_s / c.RAD_S_PER_RPM,
        "u_max": craft.wheel_torque_n_m,
        "rwBasePower": craft.wheel_power_w / 3,
        "disturbance_vector": craft.disturbance_n_m,
        "K1": craft.steering_linear,
        "K3": craft.steering_cubic,
        "omega_max": craft.slew_limit_rad_s,
        "servo_P": craft.servo_gain_n_m_s,
        "servo_Ki": craft.servo_integral_gain_n_m,
        "imageAttErrorRequirement": craft.shutter_error,
        "imageRateErrorRequirement": craft.shutter_rate_rad_s,
        "imageTargetMinimumElevation": params.camera_elevation_rad,
        "panelEfficiency": craft.panel_m2,  # its area, which also sets the drag, stays at 1 m²
        "batteryStorageCapacity": craft.battery_j,
        "storedCharge_Init": start.battery_j,
    }
    return {name: np.array(value, np.float64).tolist() for name, value in numbers.items()} | {
        "oe": None,
        "dataStorageCapacity": int(craft.buffer_bits),
        "storageInit": int(start.stored_bits),
        "transmitterPacketSize": 0,
    }


def environment(params: Params, start: Start) -> Any:
    """A bsk_rl environment whose every reset gives this start."""
    return SatelliteTasking(
        satellite=_Satellite("satellite", _arguments(params, start)),
        scenario=_GivenTargets(np.asarray(start.targets)[: int(start.target_count)]),
        rewarder=data.UniqueImageReward(),
        world_args={"utc_init": _utc(start)},
        sim_rate=c.TICK_S,
        max_step_duration=c.LONGEST_STEP_S,
        time_limit=int(params.time_limit_ticks) * c.TICK_S,
        failure_penalty=0.0,
        log_level="ERROR",
    )
