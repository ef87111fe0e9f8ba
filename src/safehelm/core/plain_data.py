"""Settings as plain data: reading them from files and the command line, and layering them."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from safehelm.core.errors import InputError
from safehelm.core.files import read_text
from safehelm.core.input_files import located

Data = dict[str, Any]


def _merge_into(merged: Data, layer: Mapping[str, Any], prefix: str) -> None:
    for dotted_key, value in layer.items():
        key, *rest = dotted_key.split(".", 1)
        value = {rest[0]: value} if rest else value
        if not isinstance(value, Mapping):
            merged |= {} if value is None else {key: value}
        elif isinstance(merged.setdefault(key, {}), dict):
            _merge_into(merged[key], value, f"{prefix}{key}.")
        elif given := [name for name, x in dotted(value).items() if x is not None]:
            name = prefix + key
            raise InputError(
                f"{name} is given both as a value, {merged[key]!r}, and as a group of settings, "
                f"with {name}.{given[0]}"
            )


def merge(*layers: Mapping[str, Any] | None) -> Data:
    """Combine settings, later layers winning. `{"a.b": 1}` means `{"a": {"b": 1}}`."""
    merged: Data = {}
    for layer in layers:
        _merge_into(merged, layer or {}, "")
    return merged


def _expand_shorthand(key: str, value: Any) -> Data:
    if key in ("shield", "estimator") and not isinstance(value, Mapping):
        return {f"{key}.kind": value}
    return {f"{key}.signals" if key == "disturbance" and isinstance(value, list) else key: value}


def merge_settings(*layers: Mapping[str, Any] | None) -> Data:
    """`merge` for settings as a user writes them, where `shield = NAME` means `shield.kind`."""
    return merge(*(_expand_shorthand(*item) for layer in layers for item in (layer or {}).items()))


def dotted(data: Mapping[str, Any], prefix: str = "") -> Data:
    """The inverse of `merge`: no value is a table."""
    flat: Data = {}
    for key, value in data.items():
        nested = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def read_toml(path: Path) -> Data:
    """A file that it names is looked for beside it first."""
    try:
        return located(tomllib.loads(read_text(path)), path.parent)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not a TOML file: {error}") from None


def read_assignments(assignments: Iterable[str]) -> Data:
    """Read KEY=VALUE pairs. A value is TOML or, failing that, bare text."""
    layers = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        try:
            layers.append({key: tomllib.loads(f"value = {text}")["value"]})
        except tomllib.TOMLDecodeError:
            layers.append({key: text})
    return merge_settings(*layers)
