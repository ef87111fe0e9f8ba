import os
from pathlib import Path

import psutil
import pytest

import safehelm
from safehelm.core import resource_limits
from safehelm.interop.ray_cluster import get_default_worker_count

GIB = 2**30
V1_MEMBERSHIP = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n"


@pytest.fixture
def mock_cgroups(monkeypatch):
    """Simulate a host with 64 CPUs and 256 GiB."""

    def write_cgroups(membership, files):
        for name, text in ({"membership": membership} | files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}")

    memory = psutil.virtual_memory()._replace(total=256 * GIB)
    monkeypatch.setattr(resource_limits, "_MEMBERSHIP_FILE", Path("membership"))
    monkeypatch.setattr(resource_limits, "_CGROUP_ROOT", Path())
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    return write_cgroups


@pytest.mark.parametrize(
    ("membership", "files", "cpu_count", "memory_gib"),
    [
        ("", {}, 64, 256),
        ("0::/\n", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, 64, 256),
        ("0::/\n", {"cpu.max": "150000 100000\n", "memory.max": 4 * GIB}, 2, 4),
        ("0::/\n", {"cpu.max": "9900000 100000\n", "memory.max": 999 * GIB}, 64, 256),
        (
            "0::/job/step\n",
            {
                "job/cpu.max": "300000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": 8 * GIB,
                "job/step/memory.max": 6 * GIB,
                "other/memory.max": GIB,
            },
            3,
            6,
        ),
        (
            V1_MEMBERSHIP,
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/job/step/cpu.cfs_quota_us": 10000,
                "cpu/job/step/cpu.cfs_period_us": 100000,
                "memory/job/memory.limit_in_bytes": 2 * GIB,
                "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
            },
            1,
            2,
        ),
        # Docker with cgroup v1 mounts the container's own cgroup at the root.
        (V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": 3 * GIB}, 64, 3),
    ],
)
def test_the_lowest_limit_applies(mock_cgroups, membership, files, cpu_count, memory_gib):
    mock_cgroups(membership, files)
    assert resource_limits.get_cpu_count() == cpu_count
    assert resource_limits.get_memory_bytes() == memory_gib * GIB


@pytest.mark.parametrize(("memory_gib", "worker_count"), [(1, 1), (8, 4), (100, 6)])
def test_the_default_workers_fit_both_limits(mock_cgroups, memory_gib, worker_count):
    mock_cgroups("0::/\n", {"cpu.max": "600000 100000", "memory.max": memory_gib * GIB})
    assert get_default_worker_count() == worker_count


def test_training_refuses_a_replay_buffer_above_the_memory_limit(mock_cgroups):
    mock_cgroups("0::/\n", {"memory.max": GIB})
    with pytest.raises(safehelm.InputError, match="the limit is 1 GiB"):
        safehelm.train("cartpole", "sac", settings={"learner.replay": 20_000_000}, progress=False)
