"""The mission's per-episode metrics."""

from collections.abc import Mapping

import numpy as np

from safehelm.core.task import Metric
from safehelm.tasks.satellite.constants import MODE_NAMES, ORBIT_S
from safehelm.tasks.satellite.params import Spacecraft


def mission_metrics(craft: Spacecraft, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
    reward, images, failed = totals["return"], totals["images"], totals["failures"] > 0
    attempts, orbits = images + totals["missed"], totals["duration"] / ORBIT_S
    counts = {
        "reward": reward,
        "images": images,
        "attempts": attempts,
        **{f"{mode}_actions": totals[f"{mode}_actions"] for mode in MODE_NAMES},
        "actions": totals["steps"],
    }
    echoed = {
        "battery_capacity_j": craft.battery_j,
        "buffer_capacity_bits": craft.buffer_bits,
        "disturbance_n_m": np.linalg.norm(craft.disturbance_n_m),
    }
    return {
        **{name: Metric(values) for name, values in counts.items()},
        **{f"{name}_per_orbit": Metric(values / orbits) for name, values in counts.items()},
        "orbits": Metric(orbits),
        "missed": Metric(totals["missed"]),
        "success_rate": Metric(images / np.maximum(attempts, 1), "share"),
        "mean_target_value": Metric(reward / np.where(images > 0, images, np.nan)),
        "alive": Metric(~failed, "event"),
        "battery_valid": Metric(totals["battery_failures"] == 0, "event"),
        "wheels_valid": Metric(totals["wheel_failures"] == 0, "event"),
        "orbits_until_failure": Metric(np.where(failed, orbits, np.nan)),
        **{name: Metric(np.full_like(reward, value), "constant") for name, value in echoed.items()},
    }
