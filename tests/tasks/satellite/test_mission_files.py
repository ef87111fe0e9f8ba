import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skyfield.api import wgs84

from safehelm import InputError
from safehelm.core.input_files import InputFile
from safehelm.core.times import utc
from safehelm.runs.settings import RunSettings
from safehelm.tasks.satellite.constants import EARTH_RADIUS_M
from safehelm.tasks.satellite.mission.places import read_stations, read_targets
from safehelm.tasks.satellite.settings import SatelliteSettings

CLEAN = """name,latitude,longitude,priority,deadline
Quito,-0.22,-78.5,2.5,2027-01-31T12:00:00Z
São Tomé,0.125,6.73,1,
"""
TLE = """CBERS 2
1 28057U 03049A   06177.78615833  .00000060  00000-0  35940-4 0  1836
2 28057  98.4283 247.6961 0000884  88.1964 271.9322 14.35478080140550
"""


def written(text, name="t.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def read(name):
    return [np.asarray(column).tolist() for column in read_targets(InputFile(name))[:6]]


WANTED = [
    ["Quito", "São Tomé"],
    [-0.22, 0.125],
    [-78.5, 6.73],
    [2.5, 1],
    [None, None],
    [datetime.datetime(2027, 1, 31, 12), None],
]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Targets for January\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace("latitude,longitude", "Lat , LNG"),
        CLEAN.replace("latitude,longitude", "LATITUDE (deg),Long"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("-78.5", "281.5"),
        CLEAN.replace("2027-01-31T12:00:00Z", "31.01.2027 13:00 +01:00"),
        CLEAN.replace("2027-01-31T12:00:00Z", '"Jan 31, 2027 7:00 AM UTC-5"'),
        CLEAN.replace("ã", "a\u0303"),
        "id," + CLEAN.replace("\nQ", "\n7,Q").replace("\nS", "\n8,S"),
    ],
)
def test_ordinary_forms_read_alike(text):
    assert read(written(text)) == WANTED


def test_excel_and_geojson_read_alike():
    book, header = openpyxl.Workbook(), CLEAN.split("\n")[0].split(",")
    rows = [row[:4] + row[5:] for row in zip(*WANTED, strict=True)]
    sheet = book.create_sheet()
    for row in (["A title"], [], header, *rows):
        sheet.append(row)
    book.save("t.xlsx")
    features = [
        {
            "geometry": {"type": "Point", "coordinates": [longitude, latitude]},
            "properties": {"Name": name, "priority": priority, "deadline": due and str(due)},
        }
        for name, latitude, longitude, priority, due in rows
    ]
    assert read("t.xlsx") == WANTED
    assert read(written(json.dumps({"features": features}), "t.geojson")) == WANTED


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.125", "95", "row 3: latitude is 95, but should be from -90 to 90"),
        ("6.73", "", "row 3: longitude is empty"),
        ("2.5", "-1", "row 2: priority is -1"),
        ("2.5", '"1,200"', "row 2: priority '1,200' is ambiguous"),
        ("2.5", "nan", "row 2: priority 'nan' is not a decimal number"),
        ("-78.5", "78.5W", "row 2: longitude '78.5W' is not a decimal number"),
        ("Quito", "Quito, EC", "row 2: it has more cells"),
        ("2027-01-31T12:00:00Z", "01/02/2027", "row 2: deadline .* is ambiguous"),
        ("2027-01-31T12:00:00Z", "2027-01-31 12:00 EST", "row 2: deadline .* EST is ambiguous"),
        ("São Tomé,0.125,6.73", "Quito,-0.22,281.5", "row 3: it repeats row 2"),
        ("priority", "priorty", "did you mean 'priority'"),
        ("priority", "lat", "both 'latitude' and 'lat'"),
        ("longitude", "x", "no column 'longitude'"),
    ],
)
def test_a_bad_row_is_named_with_its_file_and_cause(old, new, cause):
    with pytest.raises(InputError, match=f"^t.csv.*{cause}"):
        read(written(CLEAN.replace(old, new)))


def test_too_many_targets_are_refused():
    with pytest.raises(InputError, match="limit is 100,000 rows"):
        read(written("name,lat,lon\n" + "a,0,0\n" * 100_001))


@given(st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2090, 1, 1)))
def test_a_time_is_read_rightly_or_refused(time):
    time = time.replace(microsecond=0)
    for form in ("%Y/%m/%d %H:%M:%S", "%d %b %Y %H:%M:%S UTC"):
        assert utc(time.strftime(form)) == time
    for form in ("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p"):
        if time.day > 12 or time.day == time.month:
            assert utc(time.strftime(form)) == time
        else:
            with pytest.raises(InputError, match="ambiguous"):
                utc(time.strftime(form))
    assert utc(time.date(), end_of_day=True).date() == time.date() + datetime.timedelta(1)


def test_places_lie_on_the_ellipsoid():
    rows = read_targets(InputFile(written("name,lat,lon\na,45,10\nb,-80,200\n"))).rows(
        utc("2027-01-01")
    )
    wanted = wgs84.latlon(np.array([45, -80]), np.array([10, 200])).itrs_xyz.m.T
    assert rows[:, :3] * EARTH_RADIUS_M == pytest.approx(wanted, abs=1)


def test_a_stations_bare_elevation_is_not_guessed():
    with pytest.raises(InputError, match="unknown column 'elevation'"):
        read_stations(Path(written("name,lat,lon,elevation\na,45,10,5\n")))


def test_a_missions_settings_are_plain_data_and_follow_their_files_content():
    task = {"tle": written(TLE, "s.tle"), "targets": written(CLEAN)}
    asked = {"task": task | {"stations": written("name,lat,lon\na,1,2\n", "s.csv")}}
    settings = RunSettings.for_new_run("satellite", asked)
    assert (settings.task.altitude_km, settings.task.inclination_deg) == (780, 98)
    assert RunSettings.read("satellite", settings.plain()) == settings
    assert settings.resumed("satellite", {"task.targets": written(CLEAN, "copy.csv")}) == settings
    with pytest.raises(InputError, match=r"keeps its settings, and its task\.targets"):
        settings.resumed("satellite", {"task.targets": written(CLEAN.replace("2.5", "3"), "u.csv")})
    with pytest.raises(InputError, match=r"needs task\.epoch or task\.tle"):
        SatelliteSettings.read({"targets": "t.csv"})


def read_row(**cells):
    header, row = (",".join(f'"{x}"' for x in part) for part in (cells, cells.values()))
    return read_targets(InputFile(written(f"name,lat,lon,{header}\na,1,2,{row}\n")))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2027-03-20", "2027-03-21T00:00"),
        ("20270320", "2027-03-21T00:00"),
        ("Saturday, March 20th, 2027", "2027-03-21T00:00"),
        ("20-Mar-2027 UTC", "2027-03-21T00:00"),
        ("2027-03-20 0100Z", "2027-03-20T01:00"),
        ("2027-03-20 1430", "2027-03-20T14:30"),
        ("2027-03-20 14h30", "2027-03-20T14:30"),
        ("2027-03-20 2 p.m.", "2027-03-20T14:00"),
        ("2027-03-20 12:15 am", "2027-03-20T00:15"),
        ("2027-03-20T00:00", "2027-03-20T00:00"),
        ("2027-03-20T24:00Z", "2027-03-21T00:00"),
        ("20270131143000", "2027-01-31T14:30"),
        ("20270131T143000+0530", "2027-01-31T09:00"),
        ("2027-079T14:30:00.25", "2027-03-20T14:30:00.25"),
        ("2027-03-20 14:30 EST-05:00", "2027-03-20T19:30"),
        ("2027-03-20 14:30 GMT+2", "2027-03-20T12:30"),
    ],
)
def test_deadline_formats(text, expected):
    assert read_row(deadline=text).deadline[0] == np.datetime64(expected)


@pytest.mark.parametrize(
    "text",
    [
        *("1430", "14:30", "March 2027", "20/03/27", "46466", "1805553000", "2027-02-30"),
        *("2027-03-20+01:00", "2027-03-20 14.30", "2027-03-20 14:30 EST+5", "2027-03-20 14:61"),
        *("2027-03-20 14:30 pm", "2027-03-20 09:00-17:00 CET", "2027-03-20 09:00-17:00"),
    ],
)
def test_ambiguous_times_are_refused(text):
    with pytest.raises(InputError, match=r"not a time|ambiguous"):
        utc(text)


@pytest.mark.parametrize("heading", ["Priority (1-10)", "Importance"])
def test_priority_headings(heading):
    assert read_row(**{heading: 9}).priority.tolist() == [9]


@pytest.mark.parametrize("heading", ["Due date", "end_date", "Valid until", "to"])
def test_deadline_headings(heading):
    assert read_row(**{heading: "2027-03-19"}).deadline[0] == np.datetime64("2027-03-20")


@pytest.mark.parametrize("heading", ["min_horizon", "Mask angle", "min_elev", "el_min_deg"])
def test_station_mask_headings(heading):
    (station,), _ = read_stations(Path(written(f"name,lat,lon,{heading}\na,1,2,40\n")))
    assert station.elevation_deg == 40


@pytest.mark.parametrize(
    ("heading", "value", "kind"),
    [
        ("Deadline (local)", "soon", "a time"),
        ("acquisitionTime", "1805553000", "a time"),
        ("Frist", "01.02.2027", "a time"),
        ("delivery_deadline", "2027-03-20", "a time"),
        ("Priority (1 = highest)", "1", "a priority"),
        ("rank", "1", "a priority"),
        ("look_angle", "20", "an angle"),
        ("min_elevation", "20", "an angle"),
    ],
)
def test_unknown_constraint_is_refused_unless_ignored(heading, value, kind):
    with pytest.raises(InputError, match=f"looks like {kind}.*task.columns"):
        read_row(**{heading: value})
    settings = SatelliteSettings.read({"targets": "t.csv", "columns": {heading: "ignore"}})
    assert settings.own_targets.report.unused_headings == (heading,)


def test_other_unused_columns_are_reported(caplog):
    cells = {"customer": "acme", "elevation_m": 3357, "requested_by": "Ann", "max_cloud": 20}
    assert read_row(**cells).report.unused_headings == tuple(cells)
    SatelliteSettings.read({"targets": "t.csv"})
    assert "t.csv: unused columns: 'customer', 'elevation_m'" in caplog.text


def test_task_columns_maps_headings_of_both_files():
    written("Ort,y,x,Dringl. (A),Gewicht,Maske\na,1,2,7,3,25\n")
    columns = {"Ort": "name", "y": "latitude", "x": "longitude", "Dringl. (A)": "priority"}
    task = {
        "targets": "t.csv",
        "stations": "t.csv",
        "columns": columns | {"maske": "elevation_deg"},
    }
    settings = RunSettings.for_new_run("satellite", {"task": task})
    assert settings.task.own_targets.priority.tolist() == [7]
    assert (settings.task.stations[0].longitude, settings.task.stations[0].elevation_deg) == (2, 25)
    assert RunSettings.read("satellite", settings.plain()) == settings
    assert settings.task.vehicle() == SatelliteSettings().vehicle()
    with pytest.raises(InputError, match=r"task.columns.*did you mean 'priority'"):
        SatelliteSettings.read({"columns": {"Gewicht": "priorty"}}, "task")


@pytest.mark.parametrize(
    ("row", "expected"),
    [("48,137;11,575;1,200", 1.2), ("48.137;11.575;1.200", 1.2), ("48;11;1200", 1200)],
)
def test_coordinates_determine_the_decimal_mark(row, expected):
    assert read(written(f"name;lat;lon;priority\na;{row}\n"))[3] == [expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name;lat;lon;priority\na;48,137;11,575;1.200\n", "row 2: priority '1.200' is ambiguous"),
        ("name;lat;lon;priority\na;48;11;1.200\n", "row 2: priority '1.200' is ambiguous"),
        ("name,lat,lon,priority\na,1,2,1e308\n", "row 2: priority is 1e308"),
        ('name,lat,lon,note\na,1,2,\nb,1,2,"x\nc,3,4,y\n', "row 3 has an unmatched quote"),
        ('name,lat,lon,note\na,1,2,"x\nb,3,4,y"\n', "row 2 has an unmatched quote"),
        ("name,lat,lon\na,1,2\nb,3,4\nTotal,4,6\n", "row 4: 'Total' looks like a row of totals"),
    ],
)
def test_misleading_csv_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read(written(text))


def test_exact_repeats_are_merged_and_ids_distinguish_the_rest():
    targets = read_targets(
        InputFile(written("id,name,lat,lon\n1,a,1,2\n2,a,1,2\n1,a,1,2\n3,b,1,2"))
    )
    assert (targets.names, targets.report.merged_row_count) == (["a (1)", "a (2)", "b"], 1)


def test_json_records_and_stapi_intervals():
    records = [{"city": "a", "lat": 1, "lon": 2, "datetime": "2027-03-20T06:00:00Z/.."}]
    records += [{"city": "b", "lat": 3, "lon": 4, "datetime": "../2027-03-21T01:00:00+01:00"}]
    expected = [["a", "b"], [1, 3], [2, 4], [1, 1]]
    expected += [[datetime.datetime(2027, 3, 20, 6), None], [None, datetime.datetime(2027, 3, 21)]]
    for data in (records, {"orders": records}):
        assert read(written(json.dumps(data), "t.json")) == expected
    records[0]["filter"] = {"op": "<", "args": [{"property": "view:off_nadir"}, 20]}
    with pytest.raises(InputError, match="'filter', which looks like an angle"):
        read(written(json.dumps(records), "t.json"))
    with pytest.raises(InputError, match="list of objects"):
        read(written("[1, 2]", "t.json"))


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in (["name", "lat", "lon", "deadline"], *rows):
            sheet.append(row)
    return book


def test_excel_sheet_selection():
    book = build_workbook(Old=[["old", 1, 2]], New=[["new", 3, 4]])
    book.save("t.xlsx")
    with pytest.raises(InputError, match="sheets 'Old' and 'New' each hold a table"):
        read("t.xlsx")
    book["Old"].sheet_state, book.active = "hidden", 1
    book.save("t.xlsx")
    targets = read_targets(InputFile("t.xlsx"))
    assert (targets.names, targets.report.notes) == (["new"], ("unused sheet 'Old'",))
    build_workbook(Stations=[["s", 1, 2]], Targets=[["t", 3, 4]]).save("t.xlsx")
    assert (read("t.xlsx")[0], read_stations(Path("t.xlsx"))[0][0].name) == (["t"], "s")


def test_excel_merged_cells_locale_dates_and_formulas():
    book = build_workbook(A=[["a", 1, 2, datetime.datetime(2027, 3, 20)], ["b", 3, 4]])
    book["A"]["D2"].number_format = "[$-de-CH]dd.mm.yyyy"
    book["A"].merge_cells("D2:D3")
    book.save("t.xlsx")
    assert read("t.xlsx")[5] == [datetime.datetime(2027, 3, 21)] * 2
    book["A"].append(["c", 5, 6, "=D2+1"])
    book.save("t.xlsx")
    with pytest.raises(InputError, match="row 4: deadline is a formula with no stored value"):
        read("t.xlsx")


def test_damaged_workbook_is_an_input_error():
    build_workbook(A=[["a", 1, 2]]).save("t.xlsx")
    content = Path("t.xlsx").read_bytes()
    start = content.index(b"sheet1.xml") + 20
    Path("t.xlsx").write_bytes(content[:start] + b"\xff" * 40 + content[start + 40 :])
    with pytest.raises(InputError, match="not a well-formed Excel file"):
        read("t.xlsx")


@pytest.mark.parametrize(
    "task",
    [
        {"failure_penalty": 50},
        {"least_sun_elevation_deg": 30, "daylight_only": False},
        {"start_days": 1},
        {"places": "uniform", "targets": "t.csv"},
        {"station_elevation_deg": 5, "stations": "none"},
    ],
)
def test_setting_without_effect_is_refused_but_opens_when_stored(task):
    written("name,lat,lon\na,1,2\n")
    key = next(iter(task))
    with pytest.raises(InputError, match=f"task.{key} = .* has no effect"):
        SatelliteSettings.read(task)
    stored = SatelliteSettings.read(SatelliteSettings.upgrade_stored(task))
    assert getattr(stored, key) == getattr(SatelliteSettings(), key)


def test_sun_elevation_implies_daylight():
    default = SatelliteSettings()
    lit = default.read(default.merge_changes({"least_sun_elevation_deg": 30}))
    assert lit.min_sun_elevation_deg == 30
    assert lit.read(lit.merge_changes({"least_sun_elevation_deg": 10})).min_sun_elevation_deg == 10
    assert lit.read(lit.merge_changes({"daylight_only": False})) == default
