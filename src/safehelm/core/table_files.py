"""The cells of a CSV, Excel, JSON or GeoJSON file, before any column has a meaning."""

import csv
import datetime
import io
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from safehelm.core.errors import InputError
from safehelm.core.files import read_text

Row = tuple[int, Sequence[Any]]  # its number as the user's program shows it, and its cells
HeaderTest = Callable[[Sequence[Any]], bool]

_MAX_FILE_BYTES, _MAX_SHEET_CELLS, _MAX_TITLE_ROWS = 2**26, 10**7, 30
_COORDINATE_HEADINGS = ("longitude", "latitude", "height_m")
_GEOJSON_MEMBERS = ("type", "geometry", "properties", "bbox", "crs")


@dataclass(frozen=True)
class UnreadableCell:
    """It is an error only in a column that is used."""

    cause: str


class Table(NamedTuple):
    header: Sequence[Any]
    rows: Iterable[Row]
    row_word: str = "row"
    decimal_mark: str | None = None  # where the file's format implies one
    sheet_name: str = ""
    hidden: bool = False
    other_sheets: tuple[str, ...] = ()  # those that are not empty


def _find_header(rows: Iterator[Row], is_header: HeaderTest) -> Row | None:
    """Consumes `rows` up to the header, which may stand below a title."""
    return next((row for row in itertools.islice(rows, _MAX_TITLE_ROWS) if is_header(row[1])), None)


def _parse_csv_rows(
    lines: list[str], delimiter: str, first_number: int, width: int
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for number in itertools.count(first_number):
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"row {number} has an unmatched quote ({error})") from None
        # Two unmatched quotes make one valid cell of all the rows between them.
        for line in (line for cell in cells for line in cell.split("\n")[1:]):
            if line.count(delimiter) >= max(width - 1, 2) and re.search(r"\d", line):
                raise InputError(f"row {number} has an unmatched quote, which encloses {line!r}")
        yield number, cells


def read_csv(path: Path, is_header: HeaderTest) -> Iterator[Table]:
    lines = io.StringIO(read_text(path)).readlines()
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            header_row = _find_header(enumerate(reader, 1), is_header)
        except csv.Error:
            continue
        if header_row:
            number, header = header_row
            rows = _parse_csv_rows(lines[reader.line_num :], delimiter, number + 1, len(header))
            yield Table(header, rows, decimal_mark="." if delimiter == "," else None)
            return


def _get_excel_value(cell: Any, formula_cell: Any) -> Any:
    from openpyxl.styles.numbers import STRIP_RE

    if cell.data_type == "e":
        return UnreadableCell(f"holds the error {cell.value}")
    if formula_cell.data_type == "f" and cell.value is None and cell.data_type == "n":
        return UnreadableCell("is a formula with no stored value; open the file and save it")
    # Excel stores a bare date as midnight, so only its format tells them apart.
    if isinstance(cell.value, datetime.datetime) and cell.value.time() == datetime.time():
        format_codes = re.sub(r"\\.", "", STRIP_RE.sub("", cell.number_format))
        return cell.value if "h" in format_codes.lower() else cell.value.date()
    return cell.value


def _load_workbook(path: Path, data_only: bool) -> Any:
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            return openpyxl.load_workbook(content, data_only=data_only)
    except Exception as error:  # zipfile, zlib and the XML parser each raise their own
        raise InputError(f"it is not a well-formed Excel file: {error}") from None


def _read_excel(path: Path, is_header: HeaderTest) -> Iterator[Table]:
    formulas = _load_workbook(path, data_only=False)
    if any(s.max_row * s.max_column > _MAX_SHEET_CELLS for s in formulas.worksheets):
        raise InputError(f"the limit is {_MAX_SHEET_CELLS:,} cells in a sheet")
    cells = (cell for sheet in formulas.worksheets for row in sheet.iter_rows() for cell in row)
    has_formulas = any(cell.data_type == "f" for cell in cells)
    values = _load_workbook(path, data_only=True) if has_formulas else formulas
    titles = [sheet.title for sheet in formulas.worksheets if any(map(any, sheet.values))]
    for sheet, formula_sheet in zip(values.worksheets, formulas.worksheets, strict=True):
        row_pairs = zip(sheet.iter_rows(), formula_sheet.iter_rows(), strict=True)
        grid = [list(map(_get_excel_value, *pair, strict=True)) for pair in row_pairs]
        for merged in sheet.merged_cells.ranges:
            for row, column in merged.cells:
                grid[row - 1][column - 1] = grid[merged.min_row - 1][merged.min_col - 1]
        rows = enumerate(grid, 1)
        if header_row := _find_header(rows, is_header):
            hidden = sheet.sheet_state != "visible"
            others = tuple(title for title in titles if title != sheet.title)
            yield Table(header_row[1], rows, "row", None, sheet.title, hidden, others)


def _flatten_feature(feature: dict[str, Any]) -> dict[str, Any]:
    geometry, properties = feature["geometry"], feature.get("properties") or {}
    if not isinstance(geometry, dict) or geometry.get("type") != "Point":
        raise InputError("its geometry should be a Point")
    if not (isinstance(geometry.get("coordinates"), list) and isinstance(properties, dict)):
        raise InputError("its coordinates should be a list, and its properties an object")
    members = {key: value for key, value in feature.items() if key not in _GEOJSON_MEMBERS}
    point = dict(zip(_COORDINATE_HEADINGS, geometry["coordinates"], strict=False))
    for key, value in properties.items():  # the geometry has precedence over a copy of it
        is_copy = re.fullmatch(r"(lat|lon|lng)(g|g?itude)?", key, re.IGNORECASE)
        members[f"properties.{key}" if is_copy else key] = value
    return dict.fromkeys(_COORDINATE_HEADINGS[:2]) | point | members


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value and members[key] != value:
            raise InputError(f"an object has two values for {key!r}")
    return members


def parse_json_records(text: str) -> list[dict[str, Any]]:
    """A list of objects, a FeatureCollection, an object around one such list, or one object."""
    try:
        data = json.loads(text, object_pairs_hook=_build_json_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not well-formed JSON: {error}") from None
    if isinstance(data, dict):
        if not re.search(r"CRS84|4326|^None$", str(data.get("crs"))):
            raise InputError("its coordinates should be WGS-84 degrees, but it names another `crs`")
        lists = [x for x in data.values() if isinstance(x, list) and x and isinstance(x[0], dict)]
        is_wrapper = len(lists) == 1 and "geometry" not in data
        data = data.get("features", lists[0] if is_wrapper else [data])
    if not (isinstance(data, list) and all(isinstance(record, dict) for record in data)):
        raise InputError("it should hold a list of objects")
    return data


def _read_json(path: Path, is_header: HeaderTest) -> Iterator[Table]:
    records = parse_json_records(read_text(path))
    row_word = "feature" if any("geometry" in record for record in records) else "record"
    headings: dict[str, str] = {}  # the first spelling of each key
    for index, record in enumerate(records):
        try:
            members = _flatten_feature(record) if "geometry" in record else record
        except InputError as error:
            raise InputError(f"{path}, feature {index + 1}: {error}") from None
        records[index] = {}
        for key, value in members.items():
            heading = headings.setdefault(key.casefold(), key)
            if records[index].get(heading) is None:
                records[index][heading] = value
            elif value not in (None, records[index][heading]):  # keep both spellings
                records[index][headings.setdefault(f" {key}", f" {key}")] = value
    if is_header(header := list(headings.values())):
        rows = ([record.get(heading) for heading in header] for record in records)
        yield Table(header, enumerate(rows, 1), row_word, decimal_mark=".")


_READERS = {".xlsx": _read_excel, ".xlsm": _read_excel, ".json": _read_json, ".geojson": _read_json}


def read_tables(path: Path, is_header: HeaderTest) -> list[Table]:
    """Those with a row that passes `is_header`. Only a workbook can hold several."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError("save it as .xlsx or .csv")
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"the limit is {_MAX_FILE_BYTES >> 20} MiB")
        return list(_READERS.get(suffix, read_csv)(path, is_header))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
