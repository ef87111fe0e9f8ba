"""Repairing JAX's persistent compilation cache, which never replaces a damaged entry itself."""

import contextlib
import functools
import logging
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache


@functools.cache
def enable_repair() -> None:
    """Delete an entry that cannot be read, so that JAX compiles the program and stores it again.

    JAX writes entries in place, so a kill or a full disk truncates one. It has no public hook here.
    """
    if zstd := compilation_cache.zstd:  # without a checksum, a flipped bit could go unnoticed
        options = {zstd.CompressionParameter.checksum_flag: 1}
        compilation_cache.compress_executable = functools.partial(zstd.compress, options=options)
    read_entry = compilation_cache.get_executable_and_time

    def read_or_delete_entry(cache_key: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            return read_entry(cache_key, *arguments, **keywords)
        except Exception as error:
            logging.getLogger(__name__).debug(f"deleting cache entry {cache_key}: {error}")
            directory = Path(jax.config.values["jax_compilation_cache_dir"])
            with contextlib.suppress(OSError):  # a read-only cache only makes commands slower
                (directory / f"{cache_key}-cache").unlink()
            return None, None

    compilation_cache.get_executable_and_time = read_or_delete_entry
