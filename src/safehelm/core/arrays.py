"""Storing a pytree's arrays, by name and with a checksum, in a safetensors file."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from safehelm.core.errors import InputError
from safehelm.core.files import replacing


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _checksum(arrays: Mapping[str, np.ndarray], notes: str) -> str:
    total = zlib.crc32(notes.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def named(tree: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(where): np.asarray(leaf, order="C") for where, leaf in leaves}


def filled[T](template: T, arrays: Mapping[str, np.ndarray], source: str) -> T:
    """The arrays in the structure of `template`, whose shapes they must have."""
    wanted = {_name(where): leaf for where, leaf in jax.tree.leaves_with_path(template)}
    for name in sorted(wanted.keys() | arrays.keys()):
        have, want = (
            f"{tree[name].dtype}{list(tree[name].shape)}" if name in tree else "absent"
            for tree in (arrays, wanted)
        )
        if have != want:
            raise InputError(
                f"{source} does not fit these settings: its {name} is {have}, not {want}"
            )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[n] for n in wanted])


def save(path: Path, tree: Any, notes: Mapping[str, Any]) -> None:
    arrays, text = named(tree), json.dumps(notes)
    metadata = {"notes": text, "checksum": _checksum(arrays, text)}
    with replacing(path, "wb") as file:
        file.write(safetensors.numpy.save(arrays, metadata))


class Stored(NamedTuple):
    path: Path
    arrays: dict[str, np.ndarray]
    notes: dict[str, Any]

    @staticmethod
    def read(path: Path) -> Stored:
        if not path.is_file():
            raise InputError(f"{path} is missing")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, OSError, TypeError) as error:
            raise InputError(
                f"{path} is cut off, or was not written by safehelm ({error})"
            ) from None
        if metadata.get("checksum") != _checksum(arrays, metadata.get("notes", "")):
            raise InputError(f"{path} is damaged, or was not written by safehelm")
        return Stored(path, arrays, json.loads(metadata["notes"]))

    def into[T](self, template: T) -> T:
        return filled(template, self.arrays, str(self.path))


def notes_of(path: Path) -> dict[str, Any]:
    """A file's notes, unchecked and without reading its arrays; none if it cannot be read."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["notes"])
    except safetensors.SafetensorError, OSError, TypeError, LookupError, ValueError:
        return {}
