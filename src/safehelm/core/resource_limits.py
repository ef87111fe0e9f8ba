"""The CPUs and memory that this process may use, within its affinity and its cgroups (v1 or v2).

psutil and `os` report the host's. `loky.cpu_count` reads only the root cgroup's CPU quota, and so
misses a limit that systemd or a batch scheduler sets on a nested one.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_UNLIMITED = ("max", "-1")


def _read_limits(v1_controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each enclosing cgroup in which they set a limit."""
    lines = _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else []
    for line in lines:
        _, controllers, cgroup = line.split(":", 2)
        if v1_controller not in controllers.split(","):  # the v2 hierarchy lists ""
            continue
        relative_path = Path(cgroup.lstrip("/"))
        for directory in (relative_path, *relative_path.parents):
            paths = [_CGROUP_ROOT / v1_controller / directory / name for name in file_names]
            if all(os.access(path, os.R_OK) for path in paths):
                fields = [field for path in paths for field in path.read_text().split()]
                if fields[0] not in _UNLIMITED:
                    yield list(map(int, fields))


def get_cpu_count() -> int:
    """Return the number of usable CPUs. A fractional quota is rounded up."""
    quotas_us = [
        *_read_limits("", "cpu.max"),
        *_read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    counts = [math.ceil(quota_us / period_us) for quota_us, period_us in quotas_us]
    return min([os.process_cpu_count() or 1, *counts])


def get_memory_bytes() -> int:
    """Return the usable memory."""
    limits = [*_read_limits("", "memory.max"), *_read_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit_bytes for (limit_bytes,) in limits)])
