"""Optional dependencies."""

import importlib.util

from safehelm.core.errors import InputError

_FIRST = {"box2d": "install SWIG and a C++ compiler, and "}


def require(module: str, extra: str, needed_by: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"{needed_by} needs {module}; {_FIRST.get(extra, '')}"
            f"run pip install '.[{extra}]' in safehelm's folder"
        )
