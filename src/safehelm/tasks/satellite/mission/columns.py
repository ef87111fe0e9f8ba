"""The columns of target, station and name files, and the headings that stand for each."""

from collections.abc import Mapping

from safehelm.core.headings import IGNORE, Layout
from safehelm.tasks.satellite.constants import MOST_STATIONS, MOST_TARGETS

_Columns = dict[str, tuple[str, ...]]


def _add_suffixes(suffixes: tuple[str, ...], *names: str) -> tuple[str, ...]:
    return tuple(name + suffix for name in names for suffix in ("", *suffixes))


def _extend_columns(columns: _Columns, more: _Columns) -> _Columns:
    return {name: columns.get(name, ()) + more.get(name, ()) for name in columns | more}


_DEGREES = ("deg", "degrees", "dd", "wgs84")
_TIME = ("time", "utc", "timeutc")
_DATE = (*_TIME, "date", "dateutc", "datetime", "datetimeutc")
_EARLIEST = ("earliest", "notbefore", "start", "from")
_DEADLINE = ("deadline", "latest", "notafter", "end", "until", "due")
_NAME = ("name", "targetname", "stationname", "target", "station", "site", "place", "city", "id")
_PLACE = {
    "name": _NAME,
    "latitude": _add_suffixes(_DEGREES, "latitude", "lat"),
    "longitude": _add_suffixes(_DEGREES, "longitude", "lon", "lng", "long"),
}
# A stored run reads its copy of the targets with the headings that it was trained with.
_TARGET_VERSION_1 = _PLACE | {
    "priority": ("priority", "prio", "weight", "value"),
    "earliest": _add_suffixes(_TIME, *_EARLIEST),
    "deadline": _add_suffixes(_TIME, *_DEADLINE),
}
_ID = ("id", "targetid", "stationid", "orderid", "requestid")
_LABELS = {"name": ("sitename", "placename", "title", "label", *_ID[1:]), "id": _ID}
_TARGET = _extend_columns(
    _TARGET_VERSION_1,
    _LABELS
    | {
        "priority": ("importance",),
        "earliest": _add_suffixes(_DATE, *_EARLIEST, "begin", "validfrom", "windowstart"),
        "deadline": _add_suffixes(
            _DATE, *_DEADLINE, "to", "stop", "dueby", "validuntil", "validto", "windowend"
        ),
        "window": ("window", "timewindow", "datetime"),  # the last is STAPI's
        "max_off_nadir_deg": _add_suffixes(
            _DEGREES, "maxoffnadir", "maxoffnadirangle", "offnadirmax"
        ),
        "min_sun_elevation_deg": _add_suffixes(_DEGREES, "minsunelevation", "sunelevationmin"),
        "cloud_cover": ("cloudcover",),
        "max_cloud": ("maxcloud", "maxcloudcover"),
    },
)
_MASK = (
    *("minelevation", "minimumelevation", "minelev", "minel", "elevationmin", "elevmin", "elmin"),
    *("mask", "elevationmask", "elevmask", "elmask", "minhorizon", "horizonmask"),
)
_STATION = _extend_columns(
    _PLACE,
    _LABELS
    | {
        "height_m": ("heightm", "height", "altitudem", "altitude", "altm", "alt", "elevationm"),
        "elevation_deg": (
            "elevationdeg",
            *_add_suffixes(_DEGREES, *_add_suffixes(("angle",), *_MASK)),
        ),
    },
)
COLUMN_NAMES = (*(_TARGET | _STATION), IGNORE)  # the values that `task.columns` accepts


def get_target_layout(user_columns: Mapping[str, str], version: int) -> Layout:
    strict = version > 1
    columns = _TARGET if strict else _TARGET_VERSION_1
    return Layout(columns, tuple(_PLACE), MOST_TARGETS, user_columns=user_columns, strict=strict)


def get_station_layout(user_columns: Mapping[str, str]) -> Layout:
    return Layout(_STATION, tuple(_PLACE), MOST_STATIONS, user_columns=user_columns)


def get_name_layout(user_columns: Mapping[str, str]) -> Layout:
    columns = {"name": _TARGET["name"]}
    return Layout(columns, ("name",), MOST_TARGETS, user_columns=user_columns, constrains=False)
