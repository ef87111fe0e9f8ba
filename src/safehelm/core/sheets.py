"""Users' tables as typed columns. An error names the file, the row and the cause."""

import datetime
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from safehelm.core.errors import InputError, blaming
from safehelm.core.headings import Layout, normalise_heading
from safehelm.core.table_files import Table, UnreadableCell, read_tables
from safehelm.core.times import utc

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # a decimal mark or a thousands separator


def normalise_name(value: Any) -> str:
    """Names that look alike compare equal: single spaces, no controls, composed accents."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFC", str(value))).split())


def _strip_cell(cell: Any) -> Any:
    return "" if cell is None else cell.strip() if isinstance(cell, str) else cell


class FileReport(NamedTuple):
    """What of a file did not become data."""

    path: Path
    headings: tuple[str, ...]
    unused_headings: tuple[str, ...]
    merged_row_count: int
    notes: tuple[str, ...]

    def extend(self, headings: Sequence[str], notes: Sequence[str]) -> FileReport:
        return self._replace(
            unused_headings=(*self.unused_headings, *headings), notes=(*self.notes, *notes)
        )

    def describe(self) -> str:
        """A sentence, or an empty string if all of the file was used."""
        columns = f"unused columns: {', '.join(map(repr, self.unused_headings))}"
        parts = [columns] * bool(self.unused_headings)
        parts += [f"repeated rows merged: {self.merged_row_count:,}"] * bool(self.merged_row_count)
        return f"{self.path}: {text}." if (text := "; ".join([*parts, *self.notes])) else ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    layout: Layout
    table: Table
    indices: dict[str, int]  # of each known column in a row
    row_numbers: list[int]  # as the user's program shows them
    rows: list[list[Any]]
    report: FileReport

    def get_row_label(self, index: int) -> str:
        return f"{self.table.row_word} {self.row_numbers[index]}"

    def fault(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.path}, {self.get_row_label(index)}: {cause}")

    def parse_column[T](
        self, name: str, parse: Callable[[Any], T], default: T, allow_empty: bool = True
    ) -> list[T]:
        """`default` stands for every cell of a missing column, and for an empty cell."""
        if name not in self.indices:
            return [default] * len(self.rows)
        values: list[T] = []
        try:
            for row in self.rows:
                if isinstance(cell := row[self.indices[name]], UnreadableCell):
                    raise InputError(cell.cause)
                if cell == "" and not allow_empty:
                    raise InputError("is empty")
                values.append(default if cell == "" else parse(cell))
        except InputError as error:
            raise self.fault(len(values), f"{name} {error}") from None
        return values

    def texts(self, name: str, allow_empty: bool = False) -> list[str]:
        return self.parse_column(name, normalise_name, "", allow_empty)

    def times(self, name: str, end_of_day: bool = False) -> list[datetime.datetime | None]:
        return self.parse_column(name, lambda cell: utc(cell, end_of_day), None)

    def numbers(
        self,
        name: str,
        least: float,
        most: float,
        default: float = math.nan,
        allow_empty: bool = False,
    ) -> list[float]:
        """A fraction, whose `most` is 1, may also be written with a percent sign."""

        def parse(cell: Any) -> float:
            text = str(cell).replace("−", "-").removesuffix("°")
            scale = 100 if most == 1 and text.endswith("%") else 1
            if not _NUMBER.fullmatch(text := text[:-1].rstrip() if scale > 1 else text):
                raise InputError(f"{cell!r} is not a decimal number")
            grouped = isinstance(cell, str) and most >= 1000 and _GROUPED.fullmatch(text)
            if grouped and self.layout.strict and {grouped[1]} != self._decimal_marks:
                raise InputError(f"{cell!r} is ambiguous; leave out any thousands separator")
            if not least <= (value := float(text.replace(",", ".")) / scale) <= most:
                raise InputError(f"is {cell}, but should be from {least:g} to {most:g}")
            return value

        return self.parse_column(name, parse, default, allow_empty)

    @functools.cached_property
    def _decimal_marks(self) -> set[str | None]:
        """Those of the coordinates, which are too small to have a thousands separator."""
        indices = [self.indices[x] for x in ("latitude", "longitude") if x in self.indices]
        cells = (row[index] for row in self.rows for index in indices)
        texts = "".join(cell for cell in cells if isinstance(cell, str))
        return {mark for mark in ".," if mark in texts} or {self.table.decimal_mark}


def _select_table(tables: list[Table], layout: Layout, sheet_name: str) -> Table:
    if layout.strict:
        tables = [table for table in tables if not table.hidden]
        tables = [x for x in tables if normalise_heading(x.sheet_name) == sheet_name] or tables
    if not tables:
        raise InputError(
            f"it needs a header with the columns {', '.join(layout.required)}; "
            "task.columns maps other headings to them"
        )
    if layout.strict and len(tables) > 1:
        names = " and ".join(repr(table.sheet_name) for table in tables)
        raise InputError(
            f"the sheets {names} each hold a table; combine them, or name one {sheet_name!r}"
        )
    return tables[0]


def _collect_rows(
    table: Table, header: list[Any], max_rows: int
) -> tuple[dict[int, list[Any]], int]:
    """The rows by their numbers, and how many exact repeats were merged into them."""
    rows: dict[str, tuple[int, list[Any]]] = {}
    row_count = 0
    for number, row in table.rows:
        cells = [*map(_strip_cell, row), *[""] * (len(header) - len(row))]
        cells, surplus = cells[: len(header)], cells[len(header) :]
        if any(cell != "" for cell in surplus):
            raise InputError(
                f"row {number}: it has more cells than the header; is a comma unquoted?"
            )
        if cells == header or all(cell == "" for cell in cells):
            continue
        if (row_count := row_count + 1) > max_rows:
            raise InputError(f"the limit is {max_rows:,} rows")
        rows.setdefault(repr(cells), (number, cells))
    return dict(rows.values()), row_count - len(rows)


def read_sheet(path: Path, layout: Layout, sheet_name: str) -> Sheet:
    """The table with the layout's header. `sheet_name` chooses between a workbook's sheets."""
    with blaming(str(path)):
        table = _select_table(read_tables(path, layout.is_header), layout, sheet_name)
        header = [_strip_cell(cell) for cell in table.header]
        while header[-1] == "":
            header.pop()
        indices, unused_headings = layout.find_indices(header), []
        rows, merged_row_count = _collect_rows(table, header, layout.max_rows)
        missing = [name for name in layout.required if name not in indices]
        for index in sorted(set(range(len(header))) - set(indices.values())):
            cells = [row[index] for row in rows.values() if row[index] != ""]
            if cells or header[index] != "":
                unused_headings.append(heading := str(header[index] or f"column {index + 1}"))
                layout.check_unused(heading, () if missing else cells, list(indices))
        if missing:
            raise InputError(
                f"there is no column {missing[0]!r}; task.columns maps a heading to it"
            )
    notes = tuple(f"unused sheet {name!r}" for name in table.other_sheets)
    headings = tuple(map(str, header))
    report = FileReport(path, headings, tuple(unused_headings), merged_row_count, notes)
    return Sheet(path, layout, table, indices, list(rows), list(rows.values()), report)
