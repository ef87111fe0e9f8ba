"""Schedules, checked with Skyfield."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skyfield.api import EarthSatellite, load, wgs84

import safehelm
from safehelm.core.canvas import Canvas, can_draw
from safehelm.core.input_files import InputFile
from safehelm.core.registry import task_of
from safehelm.tasks.satellite import orbit
from safehelm.tasks.satellite.earth import Rotation, sun_position_m
from safehelm.tasks.satellite.mission.elements import epoch_of
from safehelm.tasks.satellite.mission.places import read_targets
from safehelm.tasks.satellite.scheduling import survey
from safehelm.tasks.satellite.scheduling.campaign import Campaign
from safehelm.tasks.satellite.scheduling.request import Request
from safehelm.tasks.satellite.settings import SatelliteSettings

EXAMPLES = Path(__file__).parents[3] / "examples"
TIMES = load.timescale()
# The first two are from Vallado's verification set for SGP4.
ELEMENTS = {
    "sun-synchronous": (
        "1 28057U 03049A   06177.78615833  .00000060  00000-0  35940-4 0  1836",
        "2 28057  98.4283 247.6961 0000884  88.1964 271.9322 14.35478080140550",
    ),
    "low, with drag": (
        "1 06251U 62025E   06176.82412014  .00008885  00000-0  12808-3 0  3985",
        "2 06251  58.0579  54.0425 0030035 139.1568 221.1854 15.56387291  6774",
    ),
    "space station": (
        "1 25544U 98067A   19343.69339541  .00001764  00000-0  38792-4 0  9991",
        "2 25544  51.6439 211.2001 0007417  17.6667  85.6398 15.50103472202482",
    ),
    "made eccentric": (
        "1 28057U 03049A   06177.78615833  .00000060  00000-0  35940-4 0  1836",
        "2 28057  98.4283 247.6961 0098804  88.1964 271.9322 14.35478080140559",
    ),
}
STATIONS = [
    {
        "name": f"s{i}",
        "latitude": lat,
        "longitude": 47.0 * i,
        "height_m": 300.0 * i,
        "elevation_deg": mask,
    }
    for i, (lat, mask) in enumerate([(78, 5), (45, 10), (-33, 0), (1, 20), (-50, 10), (60, 10)])
]


def scattered(count, **more):
    random = np.random.default_rng(count)
    table = {
        "latitude": random.uniform(-70, 70, count),
        "longitude": random.uniform(-180, 180, count),
    }
    table = pd.DataFrame({"name": [f"t{i}" for i in range(count)], **table, **more})
    table.to_csv("targets.csv", index=False)
    return table.set_index("name")


def elevations(lines, place, times):
    site = wgs84.latlon(place["latitude"], place["longitude"], place.get("height_m", 0))
    return (EarthSatellite(*lines, ts=TIMES) - site).at(times).altaz()[0].degrees


def instants(column):
    return TIMES.from_datetimes(list(pd.to_datetime(column, utc=True)))


def after(start, seconds):
    return TIMES.utc(*start.timetuple()[:5], start.second + start.microsecond / 1e6 + seconds)


def sky_views(lines, place, mask, start):
    """Opening, closing and highest elevation of each whole pass in 24 hours."""
    seconds = np.arange(0, 86_400, 2.0)
    satellite, site = (
        EarthSatellite(*lines, ts=TIMES),
        wgs84.latlon(place["latitude"], place["longitude"], place.get("height_m", 0)),
    )
    times, kinds = satellite.find_events(
        site, after(start, seconds[0]), after(start, seconds[-1]), mask
    )
    at_s = (times.tt - after(start, 0).tt) * 86_400
    whole = (i for i in range(len(kinds) - 2) if list(kinds[i : i + 3]) == [0, 1, 2])
    return [(at_s[i], at_s[i + 2], elevations(lines, place, times[i + 1])) for i in whole]


def edge_errors(lines, places, masks, views, start):
    errors = []
    for owner, (place, mask) in enumerate(zip(places, masks, strict=True)):
        ours = np.column_stack(views.where(views.owner == owner)[1:])
        ours = ours[(ours[:, 0] > 0) & (ours[:, 1] < 86_398)]
        for *edges, highest in sky_views(lines, place, mask, start):
            gaps = abs(ours - edges).max(axis=1)
            errors += [gaps.min(initial=np.inf)] * bool(highest > mask + 0.2)
            ours = ours[gaps > 60]
        for opens, closes in ours:  # Skyfield has no such pass
            assert elevations(lines, place, after(start, (opens + closes) / 2)) == pytest.approx(
                mask, abs=0.2
            )
    return errors


@pytest.mark.parametrize("name", ELEMENTS)
def test_passes_and_windows_are_skyfields(name):
    targets, lines = scattered(12), ELEMENTS[name]
    settings = SatelliteSettings.read(
        {"tle": lines, "stations": STATIONS, "camera_elevation_deg": 30}
    )
    campaign = Campaign(settings, read_targets(InputFile("targets.csv")), Request.read({}))
    campaign.launch(None, 1)
    masks, places = [x["elevation_deg"] for x in STATIONS], targets.to_dict("records")
    passes = edge_errors(lines, STATIONS, masks, survey.passes(campaign), campaign.start)
    windows = survey.windows(campaign, np.arange(12))
    windows = edge_errors(lines, places, [30] * 12, windows, campaign.start)
    print(f"{len(passes)} passes and {len(windows)} windows, within {max(passes + windows):.2f} s")
    assert min(len(passes), len(windows)) > 10
    assert max(passes + windows) < 2


def compute_sun_elevation_deg(place, time):
    """On 26 and 27 June."""
    hour = np.radians(time.utc.hour * 15 + time.utc.minute / 4 + place.longitude - 180.7)
    latitude, sun = np.radians([place.latitude, 23.35])
    sine = np.sin(latitude) * np.sin(sun) + np.cos(latitude) * np.cos(sun) * np.cos(hour)
    return np.degrees(np.arcsin(sine))


def planned(target="satellite:greedy", **options):
    settings = {"task.tle": ELEMENTS["sun-synchronous"], "task.stations": STATIONS}
    settings |= {"task.daylight_only": False} | options.pop("settings", {})
    options.setdefault("shield", "none")
    made = safehelm.plan(target, "targets.csv", out="plan.csv", settings=settings, **options)
    return made, *(pd.read_csv(made[key]) for key in ("file", "left_out_file", "passes_file"))


def test_a_schedule_keeps_every_rule_and_accounts_for_every_target():
    noon, random = "2006-06-27T01:00:00Z", np.random.default_rng(0)
    limits = {
        "earliest": np.where(np.arange(9000) % 3 == 1, noon, ""),
        "deadline": np.where(np.arange(9000) % 3 == 2, noon, ""),
    }
    targets = scattered(9000, priority=random.uniform(0, 50, 9000), **limits)
    state = {"battery": 0.5, "buffer": 0.3, "imaged": [f"t{i}" for i in range(500)]}
    state["outages"] = [{"station": "s0", "end": noon}]
    settings = {"state": state, "task.daylight_only": None}
    made, rows, left_out, passes = planned(
        shield="rule", start="2006-06-26 19:00", hours=12, settings=settings
    )

    assert (rows.start[0], rows.end.iloc[-1]) == (
        "2006-06-26T19:00:00.000Z",
        "2006-06-27T07:00:00.000Z",
    )
    assert list(rows.start[1:]) == list(rows.end[:-1])
    assert not (rows.action.eq("charge") & rows.action.shift().eq("charge")).any()
    assert rows.step_count.max() > 1
    assert (
        abs(rows.battery[0] - 0.5) < 0.06 * rows.step_count[0]
        and rows.battery.min() > 0
        and rows.peak_wheel_rpm.max() < 1500
    )
    images = rows[rows.action == "image"]
    assert made["images"] == len(images) > 50
    assert sorted([*images.target, *left_out.name]) == sorted(targets.index)
    assert list(left_out.name[left_out.reason == "it was imaged already"]) == state["imaged"]
    assert np.diff(rows.buffer)[images.index[images.index > 0] - 1] == pytest.approx(0.02, abs=2e-4)

    lines = ELEMENTS["sun-synchronous"]
    for row, time in zip(images.itertuples(), instants(images.end), strict=True):
        place = targets.loc[row.target]
        assert elevations(lines, place, time - 1 / 86_400) > 57.9
        assert (place.earliest or "0") <= row.end <= (place.deadline or "9")
        assert compute_sun_elevation_deg(place, time) > 9.3
    assert passes.start[passes.station == "s0"].min() >= noon[:19]
    sent = rows[rows.buffer.diff() < 0]
    assert len(sent) and set(sent.action) == {"downlink"} and sent.station.notna().all()

    day = after(pd.Timestamp("2006-06-26 19:00"), np.arange(0, 43_200, 20.0))
    for reason, seen in (("never in view", False), ("without daylight", True), ("deadline", True)):
        for place in left_out[left_out.reason.str.contains(reason)][:2].to_dict("records") or [
            None
        ]:
            assert (elevations(lines, place, day).max() > (56 if seen else 58)) == seen
    assert len(np.unique(Image.open(made["map"]))) > 50


def test_a_failure_is_repaired_or_else_refused():
    scattered(3000)
    hard = {"state.wheels_rpm": [800, -800, 800], "state.battery": 0.9}
    with pytest.raises(safehelm.SafehelmError, match=r"fails at 2006.*a wheel passes its limit"):
        planned(hours=2, settings=hard | {"repair": False})
    with pytest.raises(safehelm.SafehelmError, match="battery runs flat, even if it rests"):
        planned(hours=2, settings={"state.battery": 0.001})
    assert not list(Path().glob("plan*"))
    made, rows, *_ = planned(hours=3, settings=hard)
    assert made["repairs"] == (rows.intervention == "repair").sum() > 0
    assert made["least_battery"] > 0 and made["peak_wheel_rpm"] < 1500


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": "2027-01-01"}, "days from the start"),
        ({"start": "2006-07-10", "hours": 24}, r"14\.2 days from the end.*element_days=15"),
        ({"start": "2006-06-12", "hours": 24}, r"14\.8 days from the start"),
        ({"settings": {"task.stations": None}}, "needs its ground stations.*--stations none"),
        ({"hours": 1000}, "hours = 1000"),
        ({"settings": {"state.imaged": ["t9"]}}, "no target 't9'"),
        ({"settings": {"state.outages": [{"station": "S1"}]}}, "did you mean 's1'"),
        ({"settings": {"state.battery": 80}}, "state.battery = 80"),
        (
            {
                "target": "lander:heuristic",
                "settings": dict.fromkeys(["task.tle", "task.stations", "task.daylight_only"]),
            },
            "no schedules",
        ),
    ],
)
def test_a_bad_request_is_refused(options, cause):
    scattered(3)
    with pytest.raises(safehelm.InputError, match=cause):
        planned(**options)


def test_each_targets_own_limits_hold():
    limits = {"max_off_nadir_deg": [10, 20, None, None] * 500, "max_cloud": 0.5, "customer": "a"}
    limits |= {
        "min_sun_elevation_deg": [None, None, 50, -90] * 500,
        "cloud_cover": [0] * 1990 + [1] * 10,
    }
    targets = scattered(2000, **limits)
    settings = {"task.stations": "none", "task.daylight_only": None, "task.start_charge": 0.5}
    made, rows, left_out, passes = planned(shield="rule", hours=5, settings=settings)
    assert passes.empty and made["stations"] == [] and made["min_sun_elevation_deg"] == 10
    assert made["unused_columns"] == {"targets.csv": ["customer"]}
    assert made["unused_settings"] == ["task.start_charge"]
    assert list(left_out.name[left_out.reason.str.contains("cloud")]) == list(targets.index[1990:])

    satellite = EarthSatellite(*ELEMENTS["sun-synchronous"], ts=TIMES)

    def compute_off_nadir_deg(target, times):
        site = wgs84.latlon(target.latitude, target.longitude)
        return satellite.at(times).separation_from((satellite - site).at(times)).degrees

    images = rows[rows.action == "image"]
    angles_deg = {10: [], 20: [], None: []}
    for name, time in zip(images.target, instants(images.end), strict=True):
        target = targets.loc[name]
        limit_deg = None if np.isnan(target.max_off_nadir_deg) else target.max_off_nadir_deg
        angles_deg[limit_deg].append(compute_off_nadir_deg(target, time - 0.5 / 86_400))
        sun_deg = compute_sun_elevation_deg(target, time)
        assert sun_deg > np.nan_to_num(target.min_sun_elevation_deg, nan=10) - 1
    assert 9 < max(angles_deg[10]) < 10.3 and 19 < max(angles_deg[20]) < 20.3 < max(
        angles_deg[None]
    )
    assert (
        min(map(compute_sun_elevation_deg, images.itertuples(), instants(images.end), strict=True))
        < 0
    )
    assert left_out.reason.str.contains("beyond its max_off_nadir_deg").any()


def test_a_nearly_full_buffer_is_the_reason_for_left_out_targets():
    scattered(500)
    # One of 64 images still fits, but greedy has stopped imaging.
    settings = {"task.stations": "none", "task.buffer_bits": 512_000_000, "state.buffer": 63 / 64}
    _, rows, left_out, _ = planned(hours=1, settings=settings)
    assert list(rows.action) == ["charge"] and rows.step_count[0] == 60
    assert set(left_out.reason) == {"the buffer was full", "it is never in view"}


@pytest.mark.parametrize("name", ["stations.csv", "done.csv", "plan-passes.csv"])
def test_an_output_replaces_no_other_file(name):
    scattered(3)
    text = "name,lat,lon\nt0,1,2\n"
    for path in ("stations.csv", "done.csv", "plan-passes.csv"):
        Path(path).write_text(text)
    with pytest.raises(safehelm.InputError, match=name):
        safehelm.plan(
            "satellite:greedy",
            "targets.csv",
            stations="stations.csv",
            shield="none",
            settings={"state.imaged": "done.csv"},
            out=name.replace("-passes", ""),
        )
    assert Path(name).read_text() == text


def test_non_ascii_labels_have_their_own_glyphs():
    def draw(text):
        canvas = Canvas(80, 20)
        canvas.label((0, 0, 80, 20), text)
        return canvas.flattened().tobytes()

    assert len({draw(text) for text in ("Москва", "Казань", "Tromsø", "Tromsö")}) == 4
    assert can_draw("Tromsø Москва") and not can_draw("\U000f1234\U0010fffd")


def test_the_example_mission_is_planned(capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["own_targets.py"])
        made = runpy.run_path(str(EXAMPLES / "own_targets.py"))["made"]
    images = pd.read_csv("schedule.csv").query("action == 'image'")
    times = pd.to_datetime(images.end)
    local_h = (times.dt.hour + times.dt.minute / 60 + images.longitude / 15) % 24
    assert made["images"] >= 6 and "without daylight" in capsys.readouterr().out
    assert local_h[abs(images.latitude) < 45].between(9.4, 11.6).all()


def test_episodes_start_on_the_users_orbit_with_their_targets():
    scattered(5, deadline="2006-06-28T00:00:01Z")
    settings = SatelliteSettings.read(
        {"tle": ELEMENTS["sun-synchronous"], "targets": "targets.csv"}
    )
    task = task_of("satellite", settings)

    def drawn(key):
        start = task.draw_start(task.params, key)
        return Rotation.at(start.epoch).frame(0.0).inward(
            orbit.state_of(start.orbit)[0]
        ), start.targets

    places, rows = jax.jit(jax.vmap(drawn))(jax.random.split(jax.random.PRNGKey(0), 8))
    midnight = pd.Timestamp("2006-06-28")
    times = after(midnight, -np.array(rows[:, 0, 5], float))
    wanted = wgs84.geographic_position_of(
        EarthSatellite(*settings.tle, ts=TIMES).at(times)
    ).itrs_xyz.m
    assert np.array(places) == pytest.approx(wanted, abs=600)
    assert len(set(times.tt)) == 8 and (times.tt >= after(epoch_of(settings), -1).tt).all()


def test_a_local_time_holds_in_every_season():
    starts = task_of(
        "satellite", SatelliteSettings(node_local_time_h=15, inclination_deg=98.6)
    ).params.starts
    sun = jax.jit(jax.vmap(sun_position_m))(starts.epoch)
    ahead_rad = np.arctan2(starts.orbit[:, 3], starts.orbit[:, 4]) - np.arctan2(sun.y, sun.x)
    assert np.degrees(ahead_rad) % 360 == pytest.approx(45, abs=4.7)  # the equation of time
    assert np.ptp(starts.epoch.day) > 350
