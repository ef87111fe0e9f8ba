"""Settings that name a data file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from safehelm.core.errors import InputError

_NAMES = ("name", "title", "arms", "grid")  # these label things, even if a file is called alike


class InputFile:
    """It is known by its content, so a copy equals it and an edited file does not."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        try:
            with self.path.open("rb") as file:
                self._digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputFile) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __str__(self) -> str:
        return str(self.path.absolute())

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls(value),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda value: str(value) if isinstance(value, cls) else value
            ),
        )


def located(data: Any, folder: Path) -> Any:
    """Settings from a file in `folder`, with the files beside it named by their whole paths."""
    if isinstance(data, Mapping):
        return {k: x if k in _NAMES else located(x, folder) for k, x in data.items()}
    if isinstance(data, list):
        return [located(value, folder) for value in data]
    named = isinstance(data, str) and len(data) < 250 and Path(data).suffix
    return str((folder / data).absolute()) if named and (folder / data).is_file() else data
