"""Starting a Ray on this machine, or joining one."""

import os
import socket
from typing import Any
from urllib.parse import urlsplit

from safehelm.core import resource_limits
from safehelm.core.errors import InputError
from safehelm.core.extras import require

# A worker keeps to one core, so that its result does not depend on the machine's size.
ONE_CORE = dict.fromkeys(("NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_PATIENCE_S = 10  # Ray itself would try for many minutes
_WORKER_MEMORY_BYTES = 2 * 2**30  # compiling a large program takes over 1 GiB


def get_default_worker_count() -> int:
    """Return one worker per usable CPU, or fewer if they would not fit in the usable memory."""
    fitting_count = max(resource_limits.get_memory_bytes() // _WORKER_MEMORY_BYTES, 1)
    return min(resource_limits.get_cpu_count(), fitting_count)


def _host(address: str) -> str | None:
    """That of an address at which something answers."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), _PATIENCE_S).close()
    except (OSError, ValueError) as error:
        raise InputError(f"--ray {address}: no Ray answers there ({error})") from None
    return parts.hostname


def connect(address: str, cpus: int | None) -> tuple[Any, bool]:
    """The `ray` module, and whether we connected it. The address may be "local" or "auto"."""
    require("ray", "ray", "--ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local" or (address != "auto" and _host(address) in ("127.0.0.1", "localhost")):
        # On any system, this keeps Ray from swapping loopback for the machine's outward address.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        return ray, False
    local: dict[str, Any] = {
        "num_cpus": cpus or get_default_worker_count(),
        "include_dashboard": False,
    }
    try:
        own = local if address == "local" else {}
        ray.init(address, logging_level="error", log_to_driver=False, **own)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"--ray {address}: {' '.join(str(error).split())}") from None
    return ray, True
