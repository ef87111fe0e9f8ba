"""Element sets from users' files: two-line sets, and OMM as JSON, CSV, XML or KVN.

An OMM becomes two lines, which is how settings store an orbit. That rounds it by metres.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from sgp4 import exporter, omm
from sgp4.api import Satrec
from sgp4.io import compute_checksum

from safehelm.core.errors import InputError, blaming
from safehelm.core.files import read_text
from safehelm.core.table_files import parse_json_records, read_csv
from safehelm.core.times import utc

Tle = tuple[str, str]

_CHECKSUM_INDEX, _EPHEMERIS_TYPE_INDEX = 68, 62
_BSTAR = r"[ +0-][ \d]{5}[ +-][ \d]|\d{5}-1\d"  # Space-Track writes a tiny value the second way
_LINE_PATTERNS = (  # they constrain the fields that SGP4 uses
    re.compile(rf"1 .{{15}} \d\d[ \d]{{3}}\.\d{{8}} .{{10}} .{{8}} ({_BSTAR}) [ \d] [ \d]{{4}}"),
    re.compile(
        r"2 .{5}( [ \d]{3}\.\d{4}){2} [ \d]{7}( [ \d]{3}\.\d{4}){2} [ \d]{2}\.\d{8}[ \d]{5}"
    ),
)
_SGP4_EPHEMERIS_TYPES = ("", "0", "1", "2", "3", "SGP", "SGP4", "SDP4")
_OMM_METADATA = {
    "MEAN_ELEMENT_THEORY": ("SGP4", "SGP/SGP4", "SGP4/SDP4", "SGP", "SDP4", "TLE"),
    "CENTER_NAME": ("EARTH",),
    "REF_FRAME": ("TEME",),
    "TIME_SYSTEM": ("UTC",),
}
_OMM_RANGES = {
    "MEAN_MOTION": (0.1, 20),  # revolutions a day
    "ECCENTRICITY": (0, 0.999),
    "INCLINATION": (0, 180),
    "RA_OF_ASC_NODE": (-360, 360),
    "ARG_OF_PERICENTER": (-360, 360),
    "MEAN_ANOMALY": (-360, 360),
    "BSTAR": (-10, 10),
}
_OMM_UNUSED_FIELDS = {"CLASSIFICATION_TYPE": "U", "OBJECT_ID": ""} | dict.fromkeys(
    ("NORAD_CAT_ID", "EPHEMERIS_TYPE", "ELEMENT_SET_NO", "REV_AT_EPOCH"), "0"
)


def _check_ephemeris_type(ephemeris_type: str) -> None:
    if ephemeris_type not in _SGP4_EPHEMERIS_TYPES:
        theory = " (SGP4-XP)" * (ephemeris_type == "4")
        raise InputError(
            f"it has ephemeris type {ephemeris_type}{theory}, which SGP4 cannot propagate; "
            "get an element set of type 0"
        )


def check_tle(lines: Sequence[str], locations: Sequence[str]) -> Tle:
    """The lines at 69 columns each. A checksum may be missing, but not wrong."""
    checked = []
    for line, location, pattern in zip(lines, locations, _LINE_PATTERNS, strict=True):
        fields, checksum = line[:_CHECKSUM_INDEX].ljust(_CHECKSUM_INDEX), line[_CHECKSUM_INDEX:]
        if not (
            fields.isascii() and pattern.fullmatch(fields) and re.match(r"\d?(\s|$)", checksum)
        ):
            raise InputError(f"{location}: it does not fit the 69 fixed columns of an element set")
        expected = str(compute_checksum(fields))
        if checksum[:1].strip() not in ("", expected):
            raise InputError(
                f"{location}: its checksum is {checksum[0]}, but its digits give {expected}"
            )
        checked.append(fields + expected)
    first, second = checked
    if first[2:7].lstrip(" 0") != second[2:7].lstrip(" 0"):
        raise InputError(f"{locations[1]}: the two lines are for different satellites")
    with blaming(locations[0]):
        _check_ephemeris_type(first[_EPHEMERIS_TYPE_INDEX].strip())
    return first, second


def parse_tle(tle: Tle) -> Satrec:
    """The library scans for whitespace, so it is given no blank or irregular field."""
    first, second = tle
    bstar = first[53:61]
    if re.fullmatch(r"\d{5}-1\d", bstar):
        bstar = " " * 8
    bstar = ("-" if bstar[0] == "-" else " ") + bstar[1:6].replace(" ", "0")
    bstar += ("-" if first[59] == "-" else "+") + first[60].replace(" ", "0")
    epoch = first[18:32].replace(" ", "0")
    return Satrec.twoline2rv(
        f"1 00000U 00000A   {epoch}  .00000000  00000-0 {bstar} 0    00",
        f"2 00000{second[7:63]}    00",
    )


def _find_tles(text: str, path: Path) -> Iterator[Tle]:
    """A name or any other text may stand around the lines."""
    lines = enumerate((line.replace("\xa0", " ").strip() for line in text.splitlines()), 1)
    found = [(n, line) for n, line in lines if re.match(r"[12]\s+\w?\d{1,5}.*\d\.\d{4}", line)]
    if len(found) % 2:
        raise InputError(f"an element set has two lines, but the file has {len(found)}")
    for pair in zip(found[::2], found[1::2], strict=True):
        yield check_tle([line for _, line in pair], [f"{path}, line {n}" for n, _ in pair])


def _parse_xml(text: str) -> Iterator[dict[str, Any]]:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"it is not well-formed XML: {error}") from None
    for segment in root.findall(".//{*}segment"):
        yield {field.tag.rpartition("}")[2]: field.text for field in segment.iter()}


def _parse_kvn(text: str) -> Iterator[dict[str, Any]]:
    """A key that occurs again begins the next message."""
    fields: dict[str, Any] = {}
    for key, value in re.findall(r"^[ \t]*(\w+)[ \t]*=([^\[\n]*)", text, re.MULTILINE):
        if key in fields:
            yield fields
            fields = {}
        fields[key] = value
    yield fields


def _parse_csv(path: Path) -> Iterator[dict[str, Any]]:
    for table in read_csv(path, lambda row: "MEAN_ANOMALY" in (x.strip().upper() for x in row)):
        for number, cells in (row for row in table.rows if any(map(str.strip, row[1]))):
            if len(cells) != len(table.header):
                raise InputError(f"row {number} has {len(cells)} cells, not {len(table.header)}")
            yield dict(zip(table.header, cells, strict=True))


def _convert_omm(record: Mapping[str, Any]) -> Tle:
    fields = {k.strip().upper(): str(x).strip() for k, x in record.items() if x not in (None, "")}
    _check_ephemeris_type(fields.get("EPHEMERIS_TYPE", "").removesuffix(".0"))
    for key, accepted in _OMM_METADATA.items():
        if fields.get(key, accepted[0]).upper() not in accepted:
            raise InputError(f"its {key} is {fields[key]}, but should be {accepted[0]}")
    if "BTERM" in fields or "AGOM" in fields:
        _check_ephemeris_type("4")
    if missing := [key for key in ("EPOCH", *_OMM_RANGES) if key not in fields]:
        raise InputError(f"its OMM has no {', '.join(missing)}")
    numbers = {"MEAN_MOTION_DOT": 0.0, "MEAN_MOTION_DDOT": 0.0}  # SGP4 does not use them
    for key, (least, most) in _OMM_RANGES.items():
        try:
            value = float(fields[key].replace(",", "."))
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise InputError(f"its {key} is {fields[key]}, but should be from {least} to {most}")
        numbers[key] = value % 360 if most == 360 else round(value, 9)
    with blaming("EPOCH"):
        epoch = utc(fields["EPOCH"])
    if epoch.year > 2056:
        raise InputError(f"its EPOCH is {fields['EPOCH']}, but should be before 2057")
    orbit, epoch_text = Satrec(), epoch.isoformat(timespec="microseconds")
    omm.initialize(orbit, _OMM_UNUSED_FIELDS | numbers | {"EPOCH": epoch_text})
    return check_tle(exporter.export_tle(orbit), ["OMM"] * 2)


def read_element_set(path: Path) -> Tle:
    """The content decides the format, since catalogues serve all of them as .txt."""
    text = read_text(path).replace("\xa0", " ")
    with blaming(str(path)):
        if not re.search(r"MEAN_ANOMALY", text, re.IGNORECASE):
            element_sets = set(_find_tles(text, path))
        elif text.lstrip().startswith(("[", "{")):
            element_sets = set(map(_convert_omm, parse_json_records(text)))
        elif text.lstrip().startswith("<"):
            element_sets = set(map(_convert_omm, _parse_xml(text.lstrip())))
        elif re.search(r"MEAN_ANOMALY\s*=", text):
            element_sets = set(map(_convert_omm, _parse_kvn(text)))
        else:
            element_sets = set(map(_convert_omm, _parse_csv(path)))
        if len(element_sets) != 1:
            raise InputError(
                f"it should hold one element set, as a TLE or an OMM, but has {len(element_sets)}"
            )
    return element_sets.pop()
