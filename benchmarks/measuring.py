"""Running one measurement in a process of its own, so that its peak memory is its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext

CACHES = ("JAX_COMPILATION_CACHE_DIR", "XDG_CACHE_HOME")


@contextmanager
def _on_one_core():
    """A process started in here inherits that, with no Python run after the fork."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run_alone(arguments, one_core=False, cache=None):
    """Run Python with an empty compile `cache`, or this one. Returns its JSON, time and memory."""
    pinned = _on_one_core if one_core and hasattr(os, "sched_setaffinity") else nullcontext
    with tempfile.TemporaryDirectory() as empty, pinned():
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | dict.fromkeys(CACHES, str(cache or empty)),
            stdout=subprocess.PIPE,
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, arguments))}")
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    figures = {"wall_seconds": time.perf_counter() - started, "peak_mb": peak_mb}
    return json.loads(output.splitlines()[-1]) | figures


def verdict(ratio, goal):
    digits = 0 if ratio >= 100 else 1
    return f"{ratio:,.{digits}f}× (goal {goal}×: {'met' if ratio >= goal else 'MISSED'})"
