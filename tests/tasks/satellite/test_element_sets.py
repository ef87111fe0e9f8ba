"""Element sets and mean elements, checked with Skyfield."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from sgp4.io import fix_checksum
from skyfield.api import EarthSatellite, load
from skyfield.framelib import itrs

import safehelm
from safehelm import InputError
from safehelm.runs.settings import RunSettings
from safehelm.tasks.satellite.mission import elements
from safehelm.tasks.satellite.settings import SatelliteSettings

TIMES = load.timescale()
LINES = (
    "1 28057U 03049A   06177.78615833  .00000060  00000-0  35940-4 0  1836",
    "2 28057  98.4283 247.6961 0000884  88.1964 271.9322 14.35478080140550",
)
TLE = "CBERS 2\n" + "\n".join(LINES) + "\n"
OMM = {
    "OBJECT_NAME": "CBERS 2",
    "OBJECT_ID": "2003-049A",
    "EPOCH": "2006-06-26T18:52:04.079712",
    "MEAN_MOTION": 14.3547808,
    "ECCENTRICITY": 0.0000884,
    "INCLINATION": 98.4283,
    "RA_OF_ASC_NODE": 247.6961,
    "ARG_OF_PERICENTER": 88.1964,
    "MEAN_ANOMALY": 271.9322,
    "EPHEMERIS_TYPE": 0,
    "CLASSIFICATION_TYPE": "U",
    "NORAD_CAT_ID": 28057,
    "ELEMENT_SET_NO": 183,
    "REV_AT_EPOCH": 14055,
    "BSTAR": 3.594e-5,
    "MEAN_MOTION_DOT": 6e-7,
    "MEAN_MOTION_DDOT": 0,
}
START, SECONDS = datetime.datetime(2006, 6, 27), np.array([0, 3000.0, 5 * 86_400])


def read_settings(text):
    Path("sat.txt").write_text(text, encoding="utf-8")
    return SatelliteSettings.read({"tle": "sat.txt"})


def compute_error_m(settings, satellite):
    """In the orbit's own frame, so that it leaves out the Earth's rotation."""
    days = np.full(3, 2453913.5), SECONDS / 86_400
    positions_km = [
        x.sgp4_array(*days)[1] for x in (elements.orbit_of(settings, START), satellite.model)
    ]
    return 1e3 * np.linalg.norm(np.subtract(*positions_km), axis=1).max()


def format_xml(fields):
    members = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
    segment = f"<segment><data>{members}</data></segment>"
    return f'<?xml version="1.0"?><ndm xmlns="urn:ccsds">{segment}</ndm>'


OMM_FORMATS = {
    "json": lambda fields: json.dumps([fields]),
    "json strings": lambda fields: json.dumps({key: str(x) for key, x in fields.items()}),
    "csv": lambda fields: f"{','.join(fields)}\r\n{','.join(map(str, fields.values()))}\r\n",
    "xml": format_xml,
    "kvn": lambda fields: (
        "CCSDS_OMM_VERS = 2.0\nCOMMENT a = b\n"
        + "".join(f"{key} = {x}{' [deg]' * ('INC' in key)}\n" for key, x in fields.items())
    ),
}


@pytest.mark.parametrize("name", OMM_FORMATS)
def test_omm_formats_give_the_tle_orbit(name):
    settings = read_settings(OMM_FORMATS[name](OMM | {"NORAD_CAT_ID": 799_500_123}))
    assert compute_error_m(settings, EarthSatellite(*LINES)) < 0.01


@given(st.floats(13, 15.5), st.floats(0, 360), st.floats(-1e-3, 1e-3), st.floats(0, 0.009))
def test_omm_rounding_stays_below_100_m(mean_motion, angle_deg, bstar, eccentricity):
    fields = OMM | {"MEAN_MOTION": mean_motion, "BSTAR": bstar, "ECCENTRICITY": eccentricity}
    fields |= dict.fromkeys(("RA_OF_ASC_NODE", "MEAN_ANOMALY"), angle_deg)
    reference = EarthSatellite.from_omm(TIMES, fields)
    assert compute_error_m(read_settings(json.dumps(fields)), reference) < 100


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  .00000060", " 0.00000060"),
        ("  .00000060  00000-0  35940-4", " +.00000060 +00000-0 +35940-4"),
        (" 35940-4", "-35940-4"),
        (" 00000-0  35940-4 0  183", " 00000 0  00000 0      "),
        ("03049A", "      "),
        ("28057", "T8057"),
        ("  98.4283", " 098.4283"),
    ],
)
@pytest.mark.parametrize("checksum", [False, True])
def test_tle_dialects_match_skyfield(old, new, checksum):
    lines = [line.replace(old, new)[:68] for line in LINES]
    reference = EarthSatellite(*map(fix_checksum, lines))
    lines = [f"{fix_checksum(line)}   0.0  2880.0" if checksum else line for line in lines]
    assert compute_error_m(read_settings("\n".join(lines)), reference) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TLE.replace("1836", "1837"), "line 2: its checksum is 7, but its digits give 6"),
        (TLE.replace("  98.4283", " 98.4283"), "line 3: it does not fit the 69 fixed columns"),
        (TLE.replace("14.35478", " 5.35478"), "not of a low, nearly circular orbit"),
        (TLE + TLE.replace("98.4283", "98.4382"), "one element set.* has 2"),
        (TLE.replace("-4 0  1836", "-4 4  1830"), r"ephemeris type 4 \(SGP4-XP\)"),
        (json.dumps(OMM | {"EPHEMERIS_TYPE": 4}), "ephemeris type 4"),
        (json.dumps(OMM | {"MEAN_ELEMENT_THEORY": "SGP4-XP"}), "MEAN_ELEMENT_THEORY is SGP4-XP"),
        (json.dumps(OMM | {"TIME_SYSTEM": "TAI"}), "TIME_SYSTEM is TAI"),
        (json.dumps(OMM | {"BSTAR": None}), "has no BSTAR"),
        (json.dumps(OMM | {"INCLINATION": "NaN"}), "INCLINATION is NaN"),
        (OMM_FORMATS["kvn"](OMM) + OMM_FORMATS["kvn"](OMM | {"BSTAR": 0}), "has 2"),
        (format_xml(OMM)[:-9], "not well-formed XML"),
    ],
)
def test_bad_element_set_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_settings(text)


def test_decay_is_found_after_sgp4_stops_reporting_it():
    settings = read_settings(json.dumps(OMM | {"MEAN_MOTION": 15.9, "BSTAR": 0.02}))
    orbit, epoch = elements.orbit_of(settings, START), elements.epoch_of(settings)
    elements.check_not_decayed(orbit, epoch, 3600)
    errors = {days: orbit.sgp4_tsince(days * 1440)[0] for days in range(100)}
    first_error_days = min(days for days, error in errors.items() if error)
    later_days = min(
        days for days, error in errors.items() if days > first_error_days and not error
    )
    with pytest.raises(InputError, match="has decayed at 2006-06"):
        elements.check_not_decayed(orbit, epoch + datetime.timedelta(later_days), 60)


def test_altitude_with_an_epoch_is_above_the_equatorial_radius():
    mean_motion = np.sqrt(398_600.4418 / (6378.137 + 500) ** 3) * 86_400 / (2 * np.pi)
    fields = OMM | {"MEAN_MOTION": mean_motion, "BSTAR": 0, "ECCENTRICITY": 0}
    task = {"epoch": OMM["EPOCH"], "altitude_km": 500, "inclination_deg": 98.4283}
    task |= {"node_deg": 247.6961, "perigee_deg": 88.1964, "anomaly_deg": 271.9322}
    orbit = elements.orbit_of(SatelliteSettings.read(task), START)
    expected = EarthSatellite.from_omm(TIMES, fields).at(TIMES.utc(2006, 6, 27, 0, 0, SECONDS))
    position_m = elements.earth_fixed(orbit, START, SECONDS)[:, :3]
    assert position_m == pytest.approx(expected.frame_xyz(itrs).m.T, abs=500)
    assert SatelliteSettings(altitude_km=500).semi_major_axis_m == 6871e3  # as in bsk_rl


@pytest.mark.parametrize(
    ("key", "value"), [("altitude_km", 800), ("inclination_deg", 45), ("epoch", "2027-01-01")]
)
def test_element_beside_a_tle_is_refused(key, value):
    for first, second in [({}, {"task.tle": LINES}), ({"task.tle": LINES}, {})]:
        policy = safehelm.load("satellite:greedy", shield="none", settings=first)
        with pytest.raises(InputError, match=f"task.{key} = .* conflicts with task.tle"):
            safehelm.load(policy, settings=second | {f"task.{key}": value})


def write_format_1_run(task):
    """A run directory whose settings hold every key, and none that was added since."""
    shutil.copytree(Path(__file__).parents[2] / "formats" / "1" / "run", "run")
    record = json.loads(Path("run/run.json").read_text()) | {"task": "satellite"}
    Path("run/run.json").write_text(json.dumps(record))
    data = RunSettings.for_new_run("satellite", {"shield": {"kind": "rule"}}).plain()
    data["task"] |= task
    Path("run/settings.toml").write_text(tomli_w.dumps(data) + "\n# end of the settings\n")


def test_stored_run_keeps_its_altitude_and_headings_until_they_are_replaced():
    write_format_1_run({"epoch": "2027-01-01T00:00:00", "altitude_km": 500.0, "targets": "t.csv"})
    Path("run/t.csv").write_text("name,lat,lon,Priority (1-10),rank\nTotal,1,2,9,1\n")
    stored = safehelm.load("run").task_settings
    assert (stored.semi_major_axis_m, stored.own_targets.priority[0]) == (6871e3, 1)
    assert (
        safehelm.load("run", settings={"task.orbits": 1}).task_settings.semi_major_axis_m == 6871e3
    )

    Path("new.csv").write_text("name,lat,lon,Priority (1-10)\na,1,2,9\n")
    changes = {"task.altitude_km": 500, "task.targets": "new.csv"}
    changed = safehelm.load("run", settings=changes).task_settings
    assert (changed.semi_major_axis_m, changed.own_targets.priority[0]) == (6878.137e3, 9)
    assert changed.read(changed.upgrade_stored(changed.plain())) == changed
    with_tle = safehelm.load("run", settings={"task.tle": LINES}).task_settings
    assert (with_tle.altitude_km, with_tle.epoch) == (780, None)


def test_stored_run_with_a_tle_opens_and_takes_another():
    write_format_1_run({"tle": list(LINES), "altitude_km": 780.0, "inclination_deg": 98.0})
    assert safehelm.load("run").task_settings.tle == LINES
    Path("sat.json").write_text(json.dumps(OMM | {"INCLINATION": 53}))
    assert (
        safehelm.load("run", settings={"task.tle": "sat.json"}).task_settings.inclination_deg == 53
    )
