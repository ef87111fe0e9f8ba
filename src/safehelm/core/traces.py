"""Keeping traced programs on disk. JAX keeps only compiled ones, and finds them by tracing."""

import contextlib
import functools
import hashlib
import io
import pickle
import sys
import zlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import jax
import psutil
from jax import export
from platformdirs import user_cache_path

from safehelm.core import fusion, user_code
from safehelm.core.errors import SafehelmError
from safehelm.core.files import replacing

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "equinox", "numpy", "scipy")
_MOST_FILES = 200  # of up to a megabyte


@functools.cache
def _code() -> bytes | None:
    """A digest of all that is pickled by name. None if a file changed under this process."""
    digest = hashlib.sha256(repr([sys.version, *map(version, _LIBRARIES)]).encode())
    files = sorted(path for path in _PACKAGE.rglob("*.*") if path.suffix != ".pyc")
    for path in files:
        digest.update(path.read_bytes())
    newest = max(path.stat().st_mtime for path in files)
    return digest.digest() if newest < psutil.Process().create_time() else None


class _Repeatable(cloudpickle.Pickler):
    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, set | frozenset):  # their order differs between processes
            return sorted(thing, key=repr)
        if type(thing) is str:  # else it would matter which equal ones are one object
            return thing.encode(errors="backslashreplace")
        # A device cannot be pickled, and the class `Array` would get a random name.
        return repr(thing) if isinstance(thing, jax.Device) or thing is jax.Array else None


def _path(function: Any, arguments: Any) -> Path | None:
    """Named by the function, with all that it closes over, and by the shapes that it gets."""
    if not (user_code.process_is_ours and (code := _code())):
        return None
    leaves, structure = jax.tree.flatten(arguments)
    types = [(repr(jax.typeof(x)), repr(getattr(x, "sharding", None))) for x in leaves]
    setup = (jax.default_backend(), fusion.wanted(), repr(sorted(jax.config.values.items())))
    try:
        _Repeatable(pickled := io.BytesIO()).dump((function, structure, types, setup))
    except TypeError, pickle.PicklingError:
        return None
    name = hashlib.sha256(code + pickled.getvalue()).hexdigest()[:40]
    return user_cache_path("safehelm") / "traces" / name


def _read(path: Path) -> Any:
    with contextlib.suppress(OSError, zlib.error):  # zlib has a checksum
        found = pickle.loads(zlib.decompress(path.read_bytes()))
        path.touch()
        return found
    return None


def _write(path: Path, found: Any) -> None:
    with contextlib.suppress(OSError, SafehelmError):  # without a cache it is only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, "wb") as file:
            file.write(zlib.compress(cloudpickle.dumps(found), 1))
        for old in sorted(path.parent.iterdir(), key=lambda x: -x.stat().st_mtime)[_MOST_FILES:]:
            old.unlink()


def _traced(function: Callable[..., Any], arguments: Any) -> tuple[bytearray, Any]:
    (leaves, structure), found = jax.tree.flatten(arguments), []

    def flat(*leaves: Any) -> list[Any]:
        results, tree = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        found.append(tree)
        return results

    return export.export(jax.jit(flat))(*leaves).serialize(), found[0]


def leaf_shapes(function: Callable[..., Any], *arguments: Any) -> list[jax.ShapeDtypeStruct]:
    """Of what a pure function returns, which only tracing it can tell."""
    path = None if user_code.allowed() else _path(("shapes", function), arguments)
    if not (found := path and _read(path)):
        with fusion.plainly():  # quicker, and changes no shape
            leaves = jax.tree.leaves(jax.eval_shape(function, *arguments))
        found = [(leaf.shape, leaf.dtype) for leaf in leaves]
        if path:
            _write(path, found)
    return [jax.ShapeDtypeStruct(*leaf) for leaf in found]


def replayed(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """The same pure function, for arguments of these shapes, but quick to trace.

    It goes through the stored form even when that is not kept, so that commands and Python share
    their compiled programs.
    """
    if user_code.allowed() or jax.default_backend() != "cpu":  # a GPU kernel cannot be stored
        return function
    path = _path(function, arguments)
    if not (found := path and _read(path)):
        try:
            found = _traced(function, arguments)
        except NotImplementedError:  # it calls back to the host
            return function
        if path:
            _write(path, found)
    program, results = export.deserialize(found[0]), found[1]
    return lambda *arguments: results.unflatten(program.call(*jax.tree.leaves(arguments)))
