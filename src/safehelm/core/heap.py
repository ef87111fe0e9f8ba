"""Handing freed memory back to the system, which glibc is slow to do."""

import contextlib
import ctypes
import platform
import threading
from collections.abc import Iterator

_TRIM_EVERY_S = 0.25
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def trim() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextlib.contextmanager
def kept_trim() -> Iterator[None]:
    """XLA's scratch for matrix products can scatter gigabytes of holes within a single call."""
    done = threading.Event()

    def keep_trimming() -> None:
        while not done.wait(_TRIM_EVERY_S):
            trim()

    threading.Thread(target=keep_trimming, daemon=True).start()
    try:
        yield
    finally:
        done.set()
