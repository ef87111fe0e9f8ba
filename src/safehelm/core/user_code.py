"""Users' own code, by name. A name that only a file gave is never imported."""

import contextlib
import functools
import itertools
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from safehelm.core import user_modules
from safehelm.core.errors import InputError, SafehelmError

_allowed: dict[str, Any] = {}  # the object that was passed, or None for a name to import
_directories: dict[str, Path] = {}  # the working directory in which each name was last given
_cache_clearers: list[Callable[[], None]] = []
process_is_ours = False  # a command or a worker; in any other, a module of ours may be patched


def is_code(name: str) -> bool:
    """Gymnasium imports the module of `gym:module:ID`; its GymV2 shims do the like."""
    return name.startswith(("py:", "gym:GymV2")) or (name.startswith("gym:") and ":" in name[4:])


def _is_redefined(name: str, given: Any) -> bool:
    """Whether `py:module:attribute` now refers to an object other than `given`."""
    module, _, attribute = name.removeprefix("py:").rpartition(":")
    try:
        return operator.attrgetter(attribute)(sys.modules[module]) is not given
    except KeyError, AttributeError:
        return False


def allow(given: Any) -> Any:
    """Take note that the user named this code, or handed it over. An object gets a name."""
    if given is None or isinstance(given, Path):
        return given and str(given)
    if isinstance(given, str):
        if is_code(given):
            if not (process_is_ours and given in _directories):  # a worker changes directory
                _directories[given] = Path.cwd()
            if given not in _allowed or _is_redefined(given, _allowed[given]):
                _allowed[given] = None
        return given
    kind = given if hasattr(given, "__qualname__") else type(given)
    usual = f"py:{kind.__module__}:{kind.__qualname__}"
    numbered = (f"{usual}#{number}" for number in itertools.count(1))
    plain = kind is given and not _is_redefined(usual, given)
    for name in itertools.chain([usual] * plain, numbered):
        if _allowed.get(name) is None or _allowed[name] is given:
            _allowed[name] = given
            return name


def allowed() -> list[str]:
    return list(_allowed)


def require(name: str) -> None:
    if is_code(name) and name not in _allowed:
        raise InputError(
            f"{name} is code that only a file has named; to run it, add --allow {name} (in Python, "
            f"call safehelm.allow({name!r}))"
        )


def cache_per_command[F: Callable[..., Any]](function: F) -> F:
    """Memoise a function whose result depends on users' code, until `clear_caches` is called."""
    cached = functools.lru_cache(maxsize=64)(function)
    _cache_clearers.append(cached.cache_clear)
    return cast(F, cached)


def clear_caches() -> None:
    """Call this as a command starts: users' files, globals and objects may have changed since."""
    for clear in _cache_clearers:
        clear()


@cache_per_command
def _import_module(reference: str, directory: Path) -> ModuleType:
    return user_modules.import_module(reference, directory)


def get_module(name: str) -> ModuleType | None:
    """Return the module of `py:module:attribute` or `gym:module:ID`, or of a named object."""
    require(name)
    if (given := _allowed[name]) is not None:
        return sys.modules.get(getattr(given, "__module__", ""))
    module, colon, attribute = name.partition(":")[2].rpartition(":")
    if not (module and colon and attribute):
        raise InputError(f"{name} should be written py:module:callable")
    with running(name, InputError):
        return _import_module(module, _directories[name])


def imported(name: str) -> Any:
    """`py:module:attribute` or `py:path/file.py:attribute`. The current folder is searched too."""
    require(name)
    if _allowed[name] is not None:
        return _allowed[name]
    module = get_module(name)
    with running(name, InputError):
        return operator.attrgetter(name.rpartition(":")[2])(module)


@contextlib.contextmanager
def running(name: str, kind: type[SafehelmError] = SafehelmError) -> Iterator[None]:
    """Turn what a user's code raises into one message, with the line of theirs that raised it."""
    try:
        yield
    except SafehelmError:
        raise
    except (Exception, SystemExit) as error:
        ours = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
        ]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        cause = str(error).strip().split("\n")[0]
        raise kind(f"{name} raised {type(error).__name__}: {cause}{place}") from error
