"""Times as users write them. All are UTC unless they state an offset.

A time is split into date, time of day and zone. Each part must match a listed format exactly.
"""

import contextlib
import datetime
import functools
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from safehelm.core.errors import InputError

_EXAMPLE = "write it like 2027-01-31T14:30:00Z"
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d"),
)
_WEEKDAY = re.compile(r"^(MON|TUES?|WED(NES)?|THU(RS)?|FRI|SAT(UR)?|SUN)(DAY)?\b")
_ZONE = r" ?(?P<zone>[A-Z]{1,5})? ?(?P<offset>[+-]\d\d?(:?\d\d)?)?"
_DATE_TIME_PATTERNS = (
    re.compile(
        r"(?P<date>.+?)(T|_|,? (AT )?)"
        r"(?P<clock>\d\d?((:\d\d){1,2}|H(\d\d)?|(?= ?[AP]M)))"
        r"(?P<fraction>(?<=:\d\d:\d\d)[.,]\d+)? ?(?P<meridiem>[AP]M)?" + _ZONE
    ),
    re.compile(  # ISO 8601's basic format
        r"(?P<date>\d{4}-\d\d-\d\d(?=[T _])|\d{8}(?=[T _]|\d{4}))[T _]?(?P<clock>(\d\d){1,3})"
        r"(?P<fraction>(?<=\d{6})[.,]\d+)?" + _ZONE
    ),
)
_UTC_NAMES = (None, "Z", "UT", "UTC", "GMT")


@functools.lru_cache(maxsize=4096)
def _parse_dates(text: str) -> frozenset[datetime.date]:
    """Every date that `text` can mean: two if the order of day and month is open."""
    with contextlib.suppress(ValueError):
        return frozenset([datetime.date.fromisoformat(text)])
    formats = ("%Y %j",) if re.fullmatch(r"\d{4}-\d{3}", text) else _DATE_FORMATS
    text = re.sub(r"(?<=\d)(ST|ND|RD|TH)\b", "", _WEEKDAY.sub("", text))
    fields, dates = " ".join(re.split(r"[-/., ]+", text)).strip(), set()
    for date_format in formats:
        with contextlib.suppress(ValueError):
            dates.add(datetime.date.strptime(fields, date_format))
    return frozenset(dates)


def _parse_clock(clock: str, fraction: str | None, meridiem: str | None) -> datetime.timedelta:
    fields = re.findall(r"\d\d?", clock)
    hours, minutes, seconds = (*map(int, fields), 0, 0)[:3]
    if meridiem:
        hours = datetime.time.strptime(f"{hours}{meridiem}", "%I%p").hour
    iso_clock = f"{hours:02}:{minutes:02}:{seconds:02}{fraction or ''}"
    return datetime.datetime.fromisoformat(f"0001-01-01T{iso_clock}") - datetime.datetime.min


@functools.lru_cache(maxsize=64)
def _parse_offset(zone: str | None, offset: str | None) -> datetime.timedelta:
    # POSIX reverses the sign of "EST+5", so beside a name only a full offset is unambiguous.
    if zone not in _UTC_NAMES and len(offset or "") < len("+0100"):
        raise InputError(f"the time zone {zone} is ambiguous; write an offset, such as +01:00")
    sign, digits = (offset or "+")[0], (offset or "+0")[1:].replace(":", "")
    digits = digits.zfill(2) + "00" if len(digits) <= 2 else digits.zfill(4)
    if not -1200 <= int(sign + digits) <= 1400:  # "09:00-17:00" is a range
        raise ValueError(offset)
    return datetime.time.strptime(sign + digits, "%z").utcoffset() or datetime.timedelta()


def _split_time(text: str, end_of_day: bool) -> tuple[frozenset[datetime.date], datetime.timedelta]:
    """The possible dates, and the time from their start in UTC."""
    text = " ".join(text.upper().replace("−", "-").replace(".M.", "M").split())
    for pattern in _DATE_TIME_PATTERNS:
        if (match := pattern.fullmatch(text)) and (dates := _parse_dates(match["date"])):
            clock = _parse_clock(
                match["clock"], match["fraction"], match.groupdict().get("meridiem")
            )
            return dates, clock - _parse_offset(match["zone"], match["offset"])
    if dates := _parse_dates(re.sub(r" ?(Z|UTC|GMT)$", "", text)):
        return dates, datetime.timedelta(days=end_of_day)
    raise ValueError(text)


def utc(value: Any, end_of_day: bool = False) -> datetime.datetime:
    """Without a zone attached. A bare date is its start or, with `end_of_day`, its end."""
    text = (value.isoformat() if isinstance(value, datetime.date) else str(value)).strip()
    try:
        (date, *other_dates), time_of_day = _split_time(text, end_of_day)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{text!r} is not a time; {_EXAMPLE}") from None
    if other_dates:
        raise InputError(f"the date {text!r} is ambiguous; {_EXAMPLE}")
    if not 1957 <= date.year <= 2100:
        raise InputError(f"{text!r} is not between 1957 and 2100")
    return datetime.datetime.combine(date, datetime.time()) + time_of_day


def parse_interval(value: Any) -> tuple[datetime.datetime | None, datetime.datetime | None]:
    """An ISO 8601 interval, `START/END`. An end that is `..` or empty is open."""
    ends = [end.strip() for end in str(value).split("/")]
    if len(ends) != 2:
        raise InputError(f"{str(value)!r} is not an interval; write START/END")
    start, end = (None if text in ("", "..") else text for text in ends)
    return utc(start) if start else None, utc(end, end_of_day=True) if end else None


def stamp(time: datetime.datetime) -> str:
    return f"{time.isoformat(timespec='milliseconds')}Z"


Time = Annotated[datetime.datetime, BeforeValidator(lambda value: utc(value))]
EndTime = Annotated[datetime.datetime, BeforeValidator(lambda value: utc(value, end_of_day=True))]
