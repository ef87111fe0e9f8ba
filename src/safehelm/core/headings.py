"""Which column each heading of a user's table stands for."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from safehelm.core.errors import InputError
from safehelm.core.times import utc

IGNORE = "ignore"  # in `task.columns`

# Dropping a column of these kinds would change the result. Each pattern is matched against a
# heading's words, in lower case and joined by spaces.
_CONSTRAINT_PATTERNS = {
    "a time": re.compile(
        r"deadline|expir|\b(date|time|due|start|end|stop)(s|date|stamp|time|zone)?\b|"
        r"\b(until|till|before|after|since|begins?|finish|earliest|latest|window|valid(ity)?|"
        r"when|days?|hours?|utc|tz|epoch|cutoff|duration|interval|period)\b"
    ),
    "a priority": re.compile(
        r"priori|importan|urgenc|\b(prio?|rank(ing)?|weight|score|value|reward|tier|precedence)\b"
    ),
    "an angle": re.compile(
        r"nadir|azimuth|incidence|horizon\b|zenith|(angle|mask)s?\b|°|"
        r"\b(deg|degrees?|rad|radians?|az|ona|roll|tilt|sun)\b|"
        r"\b(min|max)?(el|elev|elevation)\b(?!.*\b(m|km|ft|feet|meters|metres)\b)"
    ),
}
_SCALE = re.compile(r"[(\[]?\s*[01]\s*(-|–|\.\.|to)\s*\d+\s*[)\]]?$")  # as in "Priority (1-10)"
_SAMPLE_SIZE = 20  # cells of an unknown column that are examined


def normalise_heading(heading: Any) -> str:
    return re.sub(r"[\W_]", "", str(heading or "").casefold())


def _is_time(cell: Any) -> bool:
    if isinstance(cell, int | float) or str(cell).isdecimal():
        return False  # an order number can be a valid YYYYMMDD
    try:
        return bool(utc(cell))
    except InputError:
        return bool(re.match(r"\d{4}-\d\d-\d\d|\d\d?([/.-])\d\d?\1\d{4}\b", str(cell)))


def _classify_column(heading: str, cells: Sequence[Any]) -> str | None:
    """The kind of constraint that an unknown column seems to hold."""
    sample = cells[:_SAMPLE_SIZE]
    if heading == "time" and all(type(cell) is int for cell in sample):
        return None  # the Unix time of the event, in the USGS feeds
    nested = (json.dumps(cell) for cell in sample if isinstance(cell, dict))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join([heading, *nested])).casefold()
    words = " ".join(re.findall(r"[^\W\d_]+|°", text))
    kinds = (kind for kind, pattern in _CONSTRAINT_PATTERNS.items() if pattern.search(words))
    return next(kinds, "a time" if all(map(_is_time, sample)) else None)


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, tuple[str, ...]]  # each one's normalised headings, the preferred first
    required: tuple[str, ...]
    max_rows: int
    labels: tuple[str, ...] = ("name", "id")  # columns for which several headings may compete
    user_columns: Mapping[str, str] = field(default_factory=dict)  # `task.columns`
    constrains: bool = True  # its rows can carry constraints, so an unknown one is an error
    strict: bool = True  # if not, as for a stored run's file, nothing is refused as ambiguous

    def get_user_column(self, heading: Any) -> str | None:
        """What `task.columns` maps it to, which may be a column of another kind of file."""
        key = normalise_heading(heading)
        names = (name for text, name in self.user_columns.items() if normalise_heading(text) == key)
        return next(names, None)

    def _rank_columns(self, heading: Any) -> dict[str, int]:
        """The columns that `heading` can stand for, each with a rank; the lowest rank wins."""
        if (name := self.get_user_column(heading)) == IGNORE:
            return {}
        if name and name in self.columns:
            return {name: -1}
        key = normalise_heading(_SCALE.sub("", str(heading or "")) if self.strict else heading)
        return {name: known.index(key) for name, known in self.columns.items() if key in known}

    def is_header(self, row: Sequence[Any]) -> bool:
        names = {name for heading in row for name in self._rank_columns(heading)}
        return len(names & {*self.required}) >= min(len(self.required), 2)

    def find_indices(self, header: Sequence[Any]) -> dict[str, int]:
        """The index in `header` of each column that it has."""
        candidates: dict[str, list[tuple[int, int]]] = {}
        for index, heading in enumerate(header):
            for name, rank in self._rank_columns(heading).items():
                candidates.setdefault(name, []).append((rank, index))
        for name, ranked in candidates.items():
            (rank, index), *others = sorted(ranked, key=lambda pair: pair[0])
            if others and (others[0][0] == rank or (rank >= 0 and name not in self.labels)):
                raise InputError(
                    f"both {header[index]!r} and {header[others[0][1]]!r} give the {name}; "
                    f'map one to "{IGNORE}" in task.columns'
                )
        return {name: min(ranked)[1] for name, ranked in candidates.items()}

    def check_unused(self, heading: str, cells: Sequence[Any], found: Sequence[str]) -> None:
        """Refuse a misspelt heading, or an unknown constraint. `cells` holds no empty cell."""
        if not self.strict or self.get_user_column(heading) or self._rank_columns(heading):
            return
        absent = [name for name in self.columns if name not in found]
        missing = {x: name for name in absent if name != "id" for x in self.columns[name]}
        fix = f"--set 'task.columns={{{json.dumps(heading, ensure_ascii=False)} = \"COLUMN\"}}'"
        fix = f"Map it with {fix}, where COLUMN is one of: {', '.join([*absent, IGNORE])}"
        if self.constrains and cells and (kind := _classify_column(heading, cells)):
            raise InputError(f"unknown column {heading!r}, which looks like {kind}. {fix}")
        for near in difflib.get_close_matches(normalise_heading(heading), missing, 1, 0.85):
            raise InputError(f"unknown column {heading!r}; did you mean {missing[near]!r}? {fix}")
