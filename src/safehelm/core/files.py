"""Atomic file writes, and the rule that decides which existing files a command may replace.

A command replaces only a file that the same command wrote earlier, that has not been modified since
and that is not one of its inputs. A hidden manifest in the output directory records the checksums.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from safehelm.core.errors import InputError, SafehelmError

_LOCK = ".lock"
OUTPUT_MANIFEST = ".safehelm-outputs"


def unused(stem: str, suffix: str = "", folder: str = "") -> Path:
    stem = re.sub(r"[^\w-]+", "-", stem)  # the names of users' tasks hold colons and slashes
    paths = (Path(folder, f"{stem}-{number}{suffix}") for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _check_location(path: Path, suffix: str = "", option: str = "--out") -> None:
    """Refuse a place that could not be written, before the work is done."""
    if not path.name.lower().endswith(suffix) or path.is_dir() or not path.parent.is_dir():
        kind = f"{suffix} file".strip()
        raise InputError(f"{option} {path}: name a {kind} in a folder that exists")


def check_new(path: Path, suffix: str = "") -> None:
    _check_location(path, suffix)
    if os.path.lexists(path):
        raise InputError(f"{path} exists already; choose another --out")


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _format_manifest_entry(path: Path, command: str) -> bytes:
    return json.dumps([command, path.name, hash_file(path)]).encode()


def _is_recorded(path: Path, command: str) -> bool:
    manifest = path.with_name(OUTPUT_MANIFEST)
    entries = manifest.read_bytes().splitlines() if manifest.is_file() else []
    return _format_manifest_entry(path, command) in entries


def check_output(
    path: Path,
    command: str,
    suffix: str = "",
    *,
    option: str = "--out",
    inputs: Iterable[Path] = (),
) -> None:
    """Raise `InputError` unless `command` may write `path`. Call it before the work starts.

    `inputs` are the files that the command reads. An empty file, as `mktemp` creates, is replaced.
    """
    _check_location(path, suffix, option)
    if not os.path.lexists(path):
        return
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{option} would overwrite the input file {path}; choose another {option}")
    if not (path.is_file() and (path.stat().st_size == 0 or _is_recorded(path, command))):
        raise InputError(
            f"{path} exists already, and `safehelm {command}` did not write it or it has been "
            f"modified since; remove it, or choose another {option}"
        )


@contextlib.contextmanager
def open_output(
    path: Path, command: str, mode: str = "w", *, option: str = "--out"
) -> Iterator[IO[Any]]:
    """Write `path` atomically, and record it so that a repeated `command` may replace it."""
    with replacing(path, mode) as file:
        yield file
        check_output(path, command, option=option)  # the file may have appeared during the work
    if not _is_recorded(path, command):
        with path.with_name(OUTPUT_MANIFEST).open("ab") as manifest:
            manifest.write(_format_manifest_entry(path, command) + b"\n")


@contextlib.contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Open a file that takes `path`'s place only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        with draft.open(mode, **text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise SafehelmError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def as_cell(value: Any) -> Any:
    """Keep a spreadsheet from taking a name for a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if risky else value


def holds_nothing(path: Path) -> bool:
    """But for what a start that was killed can leave."""
    if not path.is_dir():
        return not path.exists()
    return all(
        entry.name in (_LOCK, OUTPUT_MANIFEST) or entry.match(".*.part") for entry in path.iterdir()
    )


@contextlib.contextmanager
def locked(folder: Path, job: str) -> Iterator[None]:
    """Keep a second job out. The lock goes with the process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another {job} is using {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    with held:
        for leftover in (path for path in folder.glob(".*.part") if path.is_file()):
            leftover.unlink()
        yield
