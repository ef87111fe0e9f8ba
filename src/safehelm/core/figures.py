"""Formatting results for people to read."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

NOT_MEASURED = "not measured"
_MAX_DECIMALS = 6


def _count_decimals(value: float, significant_digits: int) -> int:
    return significant_digits - 1 - math.floor(math.log10(abs(value))) if value else 0


def written(name: str, estimate: tuple[Any, ...] | None) -> str:
    """A mean and its interval, which is rounded outward. Rates are in percent.

    It shows two digits of the interval's width, and more if the mean would lose its own.
    """
    if estimate is None:
        return NOT_MEASURED
    scale, unit = (100, " %") if name.endswith("_rate") else (1, "")
    mean, low, high = (math.nan if value is None else value * scale for value in estimate)
    if not high > low:
        return f"{mean:.7g}{unit}"
    width_decimals = _count_decimals(high - low, 2)
    mean_decimals = min(_count_decimals(mean, 3), width_decimals + 2)
    decimals = min(max(width_decimals, mean_decimals, 0), _MAX_DECIMALS)
    factor = 10**decimals
    low = math.floor(round(low * factor, 6)) / factor
    high = math.ceil(round(high * factor, 6)) / factor
    return f"{mean:.{decimals}f}{unit} [{low:.{decimals}f}, {high:.{decimals}f}]"


def describe_shield(settings: Mapping[str, Any]) -> str:
    """The kind and mode of a shield, from its settings as plain data."""
    if settings["kind"] == "none":
        return "none"
    file = f" ({PurePath(settings['file']).name})" if settings.get("file") else ""
    return f"{settings['kind']}{file}, {settings['mode']}"
