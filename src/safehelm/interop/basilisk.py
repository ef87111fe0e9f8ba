"""The satellite's reference simulator: bsk_rl on Basilisk, flown from our starts and targets."""

import math
from typing import Any

import jax
import numpy as np

from safehelm.core.errors import InputError
from safehelm.core.extras import require
from safehelm.core.task import Outcome
from safehelm.tasks.satellite.constants import IMAGE, MODE_NAMES, REENTRY_RADIUS_M, TICK_S
from safehelm.tasks.satellite.start import Start
from safehelm.tasks.satellite.task import Satellite


class BasiliskSimulator:
    """The physics, rewards and observations are bsk_rl's own, defects included.

    Only the bookkeeping is ours: hidden targets, missed windows, and the failure test on each tick.
    """

    side_by_side = 1

    def __init__(self, task: Satellite) -> None:
        settings = task.settings
        require("bsk_rl", "basilisk", "--on reference")
        if not math.isclose(settings.pulse_efficiency, 1 / 6, rel_tol=1e-3):
            raise InputError("task.pulse_efficiency cannot be changed in Basilisk, where it is 1/6")
        if 2 * max(settings.inertia_kg_m2) > sum(settings.inertia_kg_m2):
            raise InputError("task.inertia_kg_m2: no axis can exceed the sum of the other two")
        own_stations = (
            settings.stations not in (None, "bsk-rl") or settings.station_elevation_deg != 10
        )
        if own_stations or settings.daylight_only or settings.own_targets:
            raise InputError("Basilisk takes no target file, stations or daylight rule of your own")
        self._task = task
        self._draw_start = jax.jit(task.draw_start)
        self._environment: Any = None

    def reset(self, key: np.ndarray) -> np.ndarray:
        return self.enter(jax.device_get(self._draw_start(self._task.params, key)))

    def enter(self, start: Start) -> np.ndarray:
        from safehelm.interop.basilisk_env import environment

        if self._environment is not None:
            self._environment.close()
        self._environment = environment(self._task.params, start)
        observation, _ = self._environment.reset(seed=0)
        self._satellite = satellite = self._environment.satellite
        if start.visible_count < start.target_count:
            visible = int(start.visible_count)

            def revealed(window: dict[str, Any]) -> bool:
                return int(window["object"].name) < visible + len(satellite.data_store.data.imaged)

            satellite.add_access_filter(revealed, types="target")
            satellite.observation_builder.obs_dict_cache = None
            observation = satellite.get_obs()
        if self._task.settings.failure_test == "tick":
            self._environment.simulator.createNewEvent(
                "failure",
                round(TICK_S * 1e9),
                True,
                conditionFunction=lambda _: min(self._margins().values()) <= 0,
                actionFunction=lambda _: None,
                terminal=True,
            )
        return np.asarray(observation, np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, Outcome]:
        action = int(action)
        satellite, mode = self._satellite, min(action, IMAGE)
        closes_s = math.inf
        if mode == IMAGE:
            slots = satellite.find_next_opportunities(n=action - IMAGE + 1, types="target")
            closes_s = next(s["window"][1] for s in slots if s["object"] is slots[-1]["object"])
        before = len(satellite.data_store.data.imaged)
        observation, reward, failed, truncated, info = self._environment.step(action)
        imaged, margins = len(satellite.data_store.data.imaged) > before, self._margins()
        fields: dict[str, Any] = {
            "reward": reward,
            "penalty": 0.0,
            "duration": info["d_ts"],
            "terminated": failed,
            "truncated": truncated and not failed,
            "failed": failed,
            "margins": margins,
            "counts": {
                "images": imaged,
                "missed": not imaged and satellite.simulator.sim_time >= closes_s,
                "battery_failures": margins["battery"] <= 0,
                "wheel_failures": margins["wheels"] <= 0,
                **{f"{name}_actions": mode == index for index, name in enumerate(MODE_NAMES)},
            },
        }
        return np.asarray(observation, np.float32), jax.tree.map(np.asarray, Outcome(**fields))

    def _margins(self) -> dict[str, Any]:
        dynamics = self._satellite.dynamics
        return {
            "battery": dynamics.battery_charge_fraction,
            "wheels": 1 - np.abs(dynamics.wheel_speeds_fraction).max(),
            "altitude": np.linalg.norm(dynamics.r_BN_N) / REENTRY_RADIUS_M - 1,
        }
