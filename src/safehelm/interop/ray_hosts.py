"""A slow simulator's copies, spread over Ray workers."""

import contextlib
import operator
import sys
import sysconfig
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from safehelm.core import user_code
from safehelm.core.errors import SafehelmError
from safehelm.core.host_task import Arguments, Hosting, Simulators
from safehelm.interop.ray_cluster import ONE_CORE, connect


class _Worker:
    def __init__(self, make: Callable[[], Any], count: int) -> None:
        self._making, self._simulators = (make, count), None

    def exchange(self, *orders: Any) -> list[Any]:
        with user_code.running("the simulator"):
            self._simulators = self._simulators or Simulators.of(*self._making)  # type: ignore[assignment]
            return self._simulators(*orders)  # type: ignore[misc]


class _Spread:
    """A `Pool`, with a worker for each CPU or each copy, whichever is fewer."""

    def __init__(self, ray: Any, make: Callable[[], Any], count: int) -> None:
        workers = max(min(count, int(ray.available_resources().get("CPU", 1))), 1)
        self._ray, self._lanes = ray, np.array_split(np.arange(count), workers)
        variables = ONE_CORE | {"JAX_PLATFORMS": "cpu"}
        worker = ray.remote(num_cpus=1, runtime_env={"env_vars": variables})(_Worker)
        self._workers = [worker.remote(make, len(lanes)) for lanes in self._lanes]

    def __call__(
        self, orders: np.ndarray, keys: np.ndarray, actions: np.ndarray, arguments: Arguments
    ) -> list[Any]:
        columns = (orders, keys, actions, arguments)
        asked = [
            worker.exchange.remote(*jax.tree.map(operator.itemgetter(lanes), columns))
            for worker, lanes in zip(self._workers, self._lanes, strict=True)
        ]
        try:
            return [row for rows in self._ray.get(asked) for row in rows]
        except self._ray.exceptions.RayError as error:
            cause = " ".join(str(getattr(error, "cause", None) or error).split())[:300]
            raise SafehelmError(f"a Ray worker failed: {cause}; --resume goes on") from None


def _send_along(ray: Any, name: str) -> None:
    """A user's own module is not installed on the workers, so it travels with the simulator."""
    module = sys.modules.get(getattr(user_code.imported(name), "__module__", ""))
    if module and not getattr(module, "__file__", "").startswith(sysconfig.get_path("purelib")):
        ray.cloudpickle.register_pickle_by_value(module)


@contextlib.contextmanager
def hosting(address: str, task_name: str) -> Iterator[Hosting]:
    ray, ours = connect(address, None)
    try:
        if task_name.startswith("py:"):
            _send_along(ray, task_name)
        with contextlib.redirect_stdout(sys.stderr):  # Ray prints there, and that is for results
            yield lambda make, count: _Spread(ray, make, count)
    finally:
        if ours:
            ray.shutdown()
