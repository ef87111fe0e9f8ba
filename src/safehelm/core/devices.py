"""Setting JAX up on first use, and spreading work over CPU cores or GPUs."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from platformdirs import user_cache_path

from safehelm.core import compilation_cache, fusion, heap, resource_limits, traces, user_code

AXIS = "devices"
SPLIT, SHARED = PartitionSpec(AXIS), PartitionSpec()
_MOST_CORES = 8  # beyond this the default batches leave each core too few lanes
_CACHE_BYTES = 2**30
# Each core is a device already, so a kernel that spread itself over threads would only wait.
_ONE_CORE_EACH = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
}
_WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# Higher levels take a third longer over a very long kernel, and make it no faster.
_LONG_KERNELS = {"xla_backend_optimization_level": 1}
_HASTY = _ONE_CORE_EACH | {"xla_backend_optimization_level": 0}
_alone = False


@functools.cache
def start() -> None:
    """Make each core a device and keep compiled programs on disk, unless told otherwise."""
    compilation_cache.enable_repair()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("safehelm") / "jax"))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # a hand-over costs more than a step
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # others may share the GPU
    flagged = "device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        device_count = min(resource_limits.get_cpu_count(), _MOST_CORES)
        with contextlib.suppress(RuntimeError):  # JAX is running already; its devices stand
            jax.config.update("jax_num_cpu_devices", device_count)
    # A GPU's matrix products would keep 10 bits. A CPU's keep all, and are slowed by asking.
    if jax.default_backend() != "cpu" and jax.config.values["jax_default_matmul_precision"] is None:
        jax.config.update("jax_default_matmul_precision", "highest")


def start_alone() -> None:
    """Be one device that keeps to one core, whatever the machine has. Call it first."""
    global _alone
    if not _alone:
        _alone = True
        gc.set_threshold(100_000)  # as the command does
        jax.config.update("jax_num_cpu_devices", 1)
        user_code.process_is_ours = True
    start()


def available() -> int:
    start()
    return jax.device_count()


def on_gpu() -> bool:
    start()
    return jax.default_backend() == "gpu"


def memory_bytes() -> int:
    """Of one device."""
    if on_gpu():
        return jax.devices()[0].memory_stats()["bytes_limit"]
    return resource_limits.get_memory_bytes()


def mesh(devices: int) -> Mesh:
    return Mesh(np.array(jax.devices()[:devices]), (AXIS,))


def spread(
    function: Callable[..., Any],
    over: Mesh,
    takes: Any,
    gives: Any,
    donate: tuple[int, ...] = (),
    like: tuple[Any, ...] = (),
    long_kernels: bool = False,
) -> Any:
    """Run `function` once per device. `takes` and `gives` say what is SPLIT and what SHARED.

    With arguments `like` those that it will get, its trace is kept.
    """
    mapped = jax.shard_map(function, mesh=over, in_specs=takes, out_specs=gives, check_vma=False)
    mapped = traces.replayed(mapped, *like) if like else mapped
    on_cores = (over.size > 1 or _alone) and jax.default_backend() == "cpu"
    options = _WIDE_VECTORS | (_ONE_CORE_EACH if on_cores else {})
    options |= _LONG_KERNELS if long_kernels and fusion.wanted() else {}
    return jax.jit(mapped, donate_argnums=donate, compiler_options=options)


def alone(function: Callable[..., Any]) -> Any:
    """`jax.jit` for a program that stays on one core."""
    on_cores = _ONE_CORE_EACH if jax.default_backend() == "cpu" else {}
    return jax.jit(function, compiler_options=_WIDE_VECTORS | on_cores)


def compiled(program: Any, *arguments: Any) -> Any:
    """A jitted program, compiled for arguments of these shapes."""
    executable = program.lower(*arguments).compile()
    heap.trim()  # the compiler's scratch is over a gigabyte
    return executable


def briefly_used(function: Callable[..., Any]) -> Any:
    """`jax.jit` for what runs for less time than it would take to optimise."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def hastily(function: Callable[..., Any]) -> Any:
    """`jax.jit` for a large program that will run for about a second in all."""
    return jax.jit(function, compiler_options=_HASTY if jax.default_backend() == "cpu" else {})


def lowered(jit: Callable[..., Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Ready to compile with one of the `jit`s above, from a kept trace if there is one."""
    return jit(traces.replayed(function, *arguments)).lower(*arguments)


def in_background(lowered: Any) -> Callable[..., Any]:
    """Compile it while the caller traces the next program. The first call waits for that."""
    pool = ThreadPoolExecutor(1)
    executable = pool.submit(lowered.compile)
    pool.shutdown(wait=False)
    return lambda *arguments: executable.result()(*arguments)


def place(tree: Any, over: Mesh, how: PartitionSpec) -> Any:
    return jax.device_put(tree, NamedSharding(over, how))
