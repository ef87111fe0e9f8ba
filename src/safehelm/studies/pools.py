"""Where cells run: in processes on this machine, or on Ray."""

import contextlib
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

import loky
import psutil

from safehelm.core.errors import InputError
from safehelm.core.user_code import allowed
from safehelm.interop.ray_cluster import ONE_CORE, connect, get_default_worker_count
from safehelm.studies.cells import Cell, Files
from safehelm.studies.file import Resources
from safehelm.studies.work import perform

# Loky replaces a worker that has grown by so many bytes. Compiled programs pass its usual 300 MB.
_LOKY = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1.5e9"}
_DRIVER_POLL_INTERVAL_S = 0.2


class Pool(Protocol):
    room: int  # how many cells are worth handing over at once
    retries: int  # left to the caller, after a `BrokenProcessPool`

    def submit(self, cell: Cell, run: Files) -> Future[Files]: ...


def _variables(resources: Resources) -> dict[str, str]:
    """A cell sees no GPU unless it asks for one."""
    return ONE_CORE | ({} if resources.gpus else {"JAX_PLATFORMS": "cpu"})


def _exit_with_driver(driver_pid: int) -> None:
    """A killed driver is a zombie until its parent reaps it, which `Process.wait` would await."""
    with contextlib.suppress(psutil.NoSuchProcess):
        driver = psutil.Process(driver_pid)
        while driver.is_running() and driver.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_DRIVER_POLL_INTERVAL_S)
    for child in psutil.Process().children(recursive=True):  # such as a user's simulator
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)


def _settle(driver: int, core: int | None) -> None:
    """Keep to one core, and never outlive the driver."""
    if core is not None:
        os.sched_setaffinity(0, {core})

    threading.Thread(target=_exit_with_driver, args=(driver,), daemon=True).start()


class _Local:
    """An executor for each worker, so that one's death costs only its own cell."""

    def __init__(self, workers: int | None, resources: Resources) -> None:
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self.room, self.retries = workers or get_default_worker_count(), resources.retries
        self._variables = _variables(resources) | _LOKY
        pinned = len(cores) == self.room  # with fewer workers, the system knows the idle cores
        self._cores = cores if pinned else [None] * self.room
        warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
        self._executors: dict[int, Any] = {}
        self._latest: dict[int, Future[Files]] = {}

    def submit(self, cell: Cell, run: Files) -> Future[Files]:
        idle = next(i for i in range(self.room) if i not in self._latest or self._latest[i].done())
        try:
            self._latest[idle] = self._executors[idle].submit(perform, cell, run, allowed())
        except KeyError, BrokenProcessPool:
            settling = {"initializer": _settle, "initargs": (os.getpid(), self._cores[idle])}
            self._executors[idle] = loky.ProcessPoolExecutor(1, env=self._variables, **settling)
            self._latest[idle] = self._executors[idle].submit(perform, cell, run, allowed())
        return self._latest[idle]

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)


class _Ray:
    room, retries = 2000, 0  # each cell in Ray's queue holds its run folder in memory

    def __init__(self, address: str, workers: int | None, resources: Resources) -> None:
        self._ray, self._ours = connect(address, workers)
        ray, self._submitted = self._ray, list[Any]()
        wanted = {"CPU": resources.cpus, "GPU": resources.gpus}
        if address == "local" and any(
            ray.cluster_resources().get(k, 0) < x for k, x in wanted.items()
        ):
            self.close()
            raise InputError(f"resources: this machine does not have {wanted} for one cell")
        self._perform = ray.remote(
            num_cpus=resources.cpus,
            num_gpus=resources.gpus,
            max_retries=resources.retries,
            runtime_env={"env_vars": _variables(resources)},
        )(perform)

    def submit(self, cell: Cell, run: Files) -> Future[Files]:
        reference = self._perform.remote(cell, run, allowed())
        future = reference.future()
        self._submitted = [*(x for x in self._submitted if not x[1].done()), (reference, future)]
        return future

    def close(self) -> None:
        for reference, _ in self._submitted:
            self._ray.cancel(reference, force=True)
        if self._ours:
            self._ray.shutdown()


@contextlib.contextmanager
def pool(ray: str | None, workers: int | None, resources: Resources) -> Iterator[Pool]:
    made = _Ray(ray, workers, resources) if ray else _Local(workers, resources)
    # Ray prints a worker's death on standard output, which is for results.
    with contextlib.closing(made), contextlib.redirect_stdout(sys.stderr if ray else sys.stdout):
        yield made
