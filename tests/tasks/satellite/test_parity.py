"""Our simulator against episodes recorded in bsk_rl."""

import csv

import jax
import numpy as np
import pytest
import recordings
import references
from flying import assert_same_windows
from recordings import load, replay
from scipy.spatial.transform import Rotation

import safehelm
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import earth

pytestmark = pytest.mark.parity
each_recording = pytest.mark.parametrize("name", recordings.NAMES)
PEER_SEARCH_S = 600


def errors(name):
    """The largest errors over the steps that end on the recorded tick."""
    ours, record = replay(name), load(name)
    theirs = record["states"]
    same = ours.t == theirs["t"]
    turn = Rotation.from_quat(ours.attitude).inv() * Rotation.from_mrp(theirs["sigma_BN"])
    by_step = {
        "position_m": np.linalg.norm(ours.r_N - theirs["r_N"], axis=1),
        "attitude_deg": np.degrees(turn.magnitude()),
        "wheels_rpm": abs(ours.wheels - theirs["wheels"]).max(axis=1) / c.RAD_S_PER_RPM,
        "charge": abs(ours.charge - theirs["charge"]) / record["initial"]["battery_capacity"],
    }
    return {quantity: error[same].max() for quantity, error in by_step.items()}


def test_there_are_recordings():
    assert recordings.NAMES, f"no recordings in {recordings.FOLDER}"


@each_recording
def test_images_buffer_and_ending_are_the_same(name):
    ours, record = replay(name), load(name)
    steps = record["steps"]
    assert ours.outcomes.counts["images"].tolist() == list(map(bool, steps["imaged"]))
    assert ours.outcomes.reward == pytest.approx(steps["reward"], abs=1e-6)
    assert ours.storage.tolist() == record["states"]["storage"]
    assert ours.outcomes.terminated.tolist() == steps["terminated"]
    assert (ours.outcomes.truncated | ours.outcomes.terminated).tolist() == [
        a or b for a, b in zip(steps["truncated"], steps["terminated"], strict=True)
    ]
    assert ours.outcomes.counts["battery_failures"][-1] != record["final"]["battery_valid"]
    assert ours.outcomes.counts["wheel_failures"][-1] != record["final"]["wheels_valid"]
    assert ours.outcomes.counts["missed"].sum() >= record["final"]["missed_as_counted"]


def test_steps_end_on_time():
    late_s = np.concatenate(
        [replay(n).t[1:] - load(n)["states"]["t"][1:] for n in recordings.NAMES]
    )
    assert abs(late_s).max() <= 2
    assert (late_s == 0).mean() >= 0.9


@each_recording
def test_states_are_within_tolerance(name):
    limits = {"position_m": 4000, "attitude_deg": 0.6, "wheels_rpm": 6, "charge": 0.0015}
    assert all(error <= limits[key] for key, error in errors(name).items()), errors(name)


@each_recording
@pytest.mark.skipif(references.ROOT != references.DEFAULT, reason="for our own recordings")
def test_the_published_accuracy_holds(name):
    limits = {"position_m": 20, "attitude_deg": 0.1, "wheels_rpm": 1, "charge": 1e-4}
    assert replay(name).t.tolist() == load(name)["states"]["t"]
    assert all(error <= limits[key] for key, error in errors(name).items()), errors(name)


def on_a_seam(record, opens_s, closes_s):
    """Past the time limit the peer searches in short spans, and garbles a pass that touches two."""
    seam_s = np.floor((closes_s + 0.1) / PEER_SEARCH_S) * PEER_SEARCH_S
    return (seam_s >= opens_s - 0.1) & (seam_s >= record["initial"]["time_limit"])


@each_recording
def test_observations_of_the_spacecraft_and_stations(name):
    ours, record = replay(name), load(name)
    same = ours.t == record["states"]["t"]
    error = abs(ours.obs - record["obs"])
    assert ours.obs.dtype == np.float32  # defect 3
    assert error[same, :20].max() < 0.01
    assert np.median(error[same, :20].max(axis=1)) < 2e-4
    garbled = [
        on_a_seam(record, *(ours.t + o[:, 20:22].T * c.ORBIT_S)) for o in (ours.obs, record["obs"])
    ]
    whole = same & ~np.any(garbled, axis=0)
    assert whole.sum() > same.sum() / 2
    assert error[whole, 20:22].max() * c.ORBIT_S < 1


@each_recording
def test_observations_of_eclipses(name):
    ours, record = replay(name), load(name)
    usable = ours.t == record["states"]["t"]
    usable[record["peer_defects"]["eclipse_placeholder"]] = False
    for column, kind in ((22, "umbra_entries"), (23, "umbra_exits")):
        ahead_s = ours.obs[:, column] * c.ORBIT_S
        for instant in record["windows"][kind]:  # exact, where the recording knows better
            coming = (ours.t < instant - 1) & (ours.t > instant - 0.8 * c.ORBIT_S)
            assert ours.t[coming] + ahead_s[coming] == pytest.approx(instant, abs=1)
        # The peer's times are on a 30 s grid, so for that long it may mean another eclipse.
        theirs_s = np.minimum(record["obs"][:, column], c.NO_ECLIPSE_ORBITS) * c.ORBIT_S
        assert abs(ahead_s - theirs_s)[usable & (ahead_s > 31) & (theirs_s > 31)].max() < 31


@each_recording
def test_observations_of_targets(name):
    ours, record = replay(name), load(name)
    usable = ours.t == record["states"]["t"]
    usable[record["peer_defects"]["clipped_windows"]] = False
    our_slots, their_slots = (o[usable, 44:].reshape(-1, 32, 8) for o in (ours.obs, record["obs"]))
    alike = ours.slots[usable] == np.array(record["states"]["slots"])[usable]
    assert alike.mean() > 0.99  # windows that close almost together may swap
    assert abs(our_slots - their_slots)[alike].max() < 0.01

    # A window within a moment of a bin's edge may fall on either side of it.
    closes = np.array([window[2] for window in record["windows"]["targets"]])
    ahead_s = closes - ours.t[:, None]
    on_edge = (abs((ahead_s + 0.1) % c.DENSITY_BIN_S) < 0.2) & (ahead_s > -1) & (ahead_s < 3601)
    clear = usable & ~on_edge.any(axis=1)
    assert clear.sum() > usable.sum() / 3
    assert abs(ours.obs - record["obs"])[clear, 24:44].max() < 1e-4


@each_recording
def test_windows(name):  # whole ones: defect 12
    scene, recorded = replay(name).scene, load(name)["windows"]
    table = scene.windows.listed
    rows = zip(*(np.ravel(x) for x in (table.target, table.opens, table.closes)), strict=True)
    until_s = min(recorded["horizon"], table.closes[table.closes < c.NEVER_S].max())
    assert assert_same_windows(list(rows), recorded["targets"], until_s)
    passes, theirs = (
        [("", *edges) for edges in listed if not on_a_seam(load(name), *edges)]
        for listed in (zip(*scene.passes, strict=True), (row[1:] for row in recorded["stations"]))
    )
    assert_same_windows(passes, theirs, min(recorded["horizon"], 19_200))


@each_recording
def test_the_earths_frame_and_the_sun(name):
    record = load(name)
    day, second = divmod(record["initial"]["epoch_tdb"], c.DAY_S)
    epoch = earth.Instant(np.int32(day), np.float32(second))
    for moment, seconds in (("initial", 0), ("final", record["states"]["t"][-1])):
        instant = epoch.after(np.int32(seconds / c.TICK_S))
        frame, sun = np.array(earth.Rotation.at(instant).frame(0)), record[moment]["sun_N"]
        assert frame == pytest.approx(np.array(record[moment]["dcm_PN"]), abs=3e-6)
        miss = np.linalg.norm(np.array(earth.sun_position_m(instant)) - sun) / np.linalg.norm(sun)
        assert miss < 2e-4


@each_recording
def test_every_traced_tick(name):
    record = load(name)
    if "ticks" not in record:
        pytest.skip("this recording has no tick trace")
    (task, episode), trace = recordings.simulator(), record["ticks"]
    params, world, _ = recordings.enter(record)
    begin, advance = jax.jit(task.begin), jax.jit(task.advance)
    rows = []
    steps, queues = record["steps"], replay(name).queue[:-1]
    for action, target, queue in zip(steps["action"], steps["target"], queues, strict=True):
        action = action if target < 0 else c.IMAGE + queue.tolist().index(target)
        state, motion = begin(params, *world, action, recordings.KEY)
        while not motion.ready:
            motion = advance(params, state, motion)
            rows.append([*motion.body.rate_rad_s, *motion.body.wheels_rad_s, *motion.motor_n_m])
        world, *_ = episode.step(params, world, action, recordings.KEY)
        if len(rows) >= len(trace) or world.state.tick * c.TICK_S not in record["states"]["t"]:
            break
    count = min(len(rows), len(trace) - 1)
    error = abs(np.array(rows[:count]) - trace[1 : count + 1, 4:13]).reshape(-1, 3, 3).max((0, 2))
    assert (error < (5e-4, 0.5, 0.02)).all()  # rad/s, rad/s, N m


@pytest.mark.slow
def test_baselines_score_as_they_do_in_bsk_rl():
    table = recordings.FOLDER / "baselines.csv"
    if not table.exists():
        pytest.skip("these recordings have no baselines")
    with table.open() as file:
        rows = list(csv.DictReader(file))
    policies = {
        "random": safehelm.load("satellite:random"),
        "random_shield": safehelm.load("satellite:random", shield="rule"),
        "greedy_shield": safehelm.load("satellite:greedy", shield="rule"),
    }
    settings = {"task.failure_test": "step"}
    results = safehelm.evaluate(list(policies.values()), 500, settings=settings, progress=False)
    for name, result in zip(policies, results, strict=True):
        for column, metric in (
            ("reward", "return"),
            ("images", "images"),
            ("failed", "failure_rate"),
        ):
            theirs = np.array([float(row[column]) for row in rows if row["policy"] == name])
            ours = result.per_episode[metric]
            error = max(ours.std(), theirs.std()) * np.sqrt(1 / len(ours) + 1 / len(theirs))
            assert abs(ours.mean() - theirs.mean()) <= 3 * error, (name, column)
