"""Snapshots of users' code for a study, so that a cell's key changes when that code does.

A snapshot covers the source of the module and of the user's modules that it imports, and their
variables. Workers import the source from disk, and take the variables from the snapshot.
"""

import hashlib
import inspect
import logging
import operator
import pickle
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from safehelm.core import user_code, user_modules
from safehelm.core.errors import SafehelmError
from safehelm.core.host_task import HostTask
from safehelm.core.task import AnyTask

_MAX_DEPTH = 32


class Variable(NamedTuple):
    digest: str
    pickled: bytes | None  # None if it cannot be pickled


class Snapshot(NamedTuple):
    digest: str
    variables: dict[tuple[str, str], Variable]  # by module and qualified name
    added_paths: frozenset[str] = frozenset()  # a worker inherits them in the driver's sys.path


def _describe(value: Any, visited: dict[int, Any], depth: int) -> Iterator[bytes]:
    """Yield the data in `value`, in a form that does not depend on the process."""
    yield type(value).__qualname__.encode()
    if value is None or isinstance(value, int | float | complex | str | bytes):
        yield ascii(value).encode()
        return
    is_code = inspect.isroutine(value) or isinstance(value, type | ModuleType | logging.Logger)
    if is_code or id(value) in visited or depth > _MAX_DEPTH:
        return
    visited[id(value)] = value  # the reference keeps the id from being reused
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
        return
    for child in _list_children(value):
        yield from _describe(child, visited, depth + 1)


def _list_children(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(map(_hash_value, value))
    if isinstance(value, Mapping):
        return [x for item in value.items() for x in item]
    if isinstance(value, list | tuple):
        return list(value)
    for method in ("tolist", "to_numpy"):  # arrays of JAX and PyTorch; tables of pandas
        if hasattr(type(value), method):
            try:
                return [getattr(value, method)()]
            except TypeError, AttributeError, NotImplementedError:  # a random key has no list
                return [repr(value)]
    slots = [x for x in getattr(type(value), "__slots__", ()) if not x.startswith("__")]
    children = [getattr(value, "__dict__", None), *(getattr(value, x, None) for x in slots)]
    module = sys.modules.get(type(value).__module__)
    if module and module.__name__ != "__main__" and user_modules.is_user_module(module):
        children.append(_hash_sources(module))
    return children


def _hash_value(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _describe(value, {}, 0):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()


@user_code.cache_per_command
def _hash_sources(module: ModuleType) -> str:
    sources = user_modules.read_current_sources(module)
    return _hash_value(sorted(source.digest for source in sources.values()))


def _list_variables(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield a module's variables and those of its classes, by qualified name."""
    classes = {
        f"{name}.": value
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
    }
    for prefix, owner in {"": module, **classes}.items():
        for name, value in vars(owner).items():
            is_code = isinstance(value, type | ModuleType) or hasattr(type(value), "__get__")
            if not (is_code or name.startswith(("__", "_abc_"))):
                yield prefix + name, value


def _pickle_value(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:  # a user's `__reduce__` may raise anything
        return None


@user_code.cache_per_command
def take_snapshot(name: str) -> Snapshot:
    """Describe the code that `py:module:attribute` or `gym:module:ID` names."""
    if (module := user_code.get_module(name)) is None:
        return Snapshot("", {})
    values = {
        (each.__name__, key): value
        for each in user_modules.list_loaded_dependencies(module)
        for key, value in _list_variables(each)
    }
    digests = {key: _hash_value(value) for key, value in values.items()}
    digest = _hash_value([_hash_sources(module), sorted((k[1], x) for k, x in digests.items())])
    # On the command line, no program can have changed a variable.
    sent = {} if user_code.process_is_ours else values
    variables = {key: Variable(digests[key], _pickle_value(value)) for key, value in sent.items()}
    return Snapshot(digest, variables, frozenset(user_modules.added_paths))


def restore_variables(name: str, snapshot: Snapshot) -> None:
    """In a worker, import `name` and give its variables the values that they have in the driver."""
    user_modules.added_paths.update(snapshot.added_paths)
    if (root := user_code.get_module(name)) is None:
        return
    for module in user_modules.list_loaded_dependencies(root):
        for key, value in list(_list_variables(module)):
            expected = snapshot.variables.get((module.__name__, key))
            if expected is None or expected.digest == _hash_value(value):
                continue
            if expected.pickled is None:
                raise SafehelmError(
                    f"{module.__name__}.{key} was changed after import, and cannot be pickled for "
                    "a study's workers; set it in the module's file"
                )
            class_name, _, attribute = key.rpartition(".")
            owner = operator.attrgetter(class_name)(module) if class_name else module
            setattr(owner, attribute, pickle.loads(expected.pickled))


@user_code.cache_per_command
def hash_task_instance(task: AnyTask) -> str:
    """Digest the attributes of a user's task, which include what it read from data files."""
    if not isinstance(task, HostTask):
        return _hash_value(task)
    first, second = _hash_value(task.make()), _hash_value(task.make())
    return first if first == second else ""  # its constructor draws random numbers
