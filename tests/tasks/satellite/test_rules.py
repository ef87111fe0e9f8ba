"""The rules of an episode, and the peer's defects that they must not have."""

import datetime

import jax
import numpy as np
import pytest
from flying import Flight, simulator, with_targets
from hypothesis import given, settings
from hypothesis import strategies as st
from single import SingleEpisode

import safehelm
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import orbit, start, tick, windows
from safehelm.tasks.satellite.observation import named
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.task import Satellite

GREEDY = safehelm.load("satellite:greedy", shield="rule")
ROOMY = {"start_buffer": 0, "start_wheels_rpm": 0}
slots_of = jax.jit(lambda scene, state: windows.slots(scene.windows, state.offer, state.now_s))


def starts(count, **settings):
    task = Satellite(SatelliteSettings(**settings))
    keys = jax.random.split(jax.random.PRNGKey(0), count)
    return jax.device_get(jax.jit(jax.vmap(task.draw_start, (None, 0)))(task.params, keys))


def test_starts_follow_the_scenario():  # pitfall 3
    drawn = starts(2000)
    position, velocity = map(np.array, orbit.state_of(drawn.orbit.T))
    normal = np.cross(position, velocity, axis=0)
    assert np.linalg.norm(position, axis=0) == pytest.approx(7_171e3, abs=5)
    assert normal[2] / np.linalg.norm(normal, axis=0) == pytest.approx(np.sqrt(0.5), abs=1e-6)
    for values, least, most in (
        (drawn.battery_j / 576e3, 0.4, 1),
        (drawn.stored_bits / 4e8, 0, 0.99),
        (np.ravel(drawn.body.wheels_rad_s) / c.RAD_S_PER_RPM, -750, 750),
        (drawn.target_count, 100, 2999),
        (drawn.targets[0, :, 3], 0, 1),
        (np.arctan2(normal[0], normal[1]), -np.pi, np.pi),
    ):
        shares = np.quantile((values - least) / (most - least), [0, 0.25, 0.5, 0.75, 1])
        assert shares == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.035)
        assert least <= values.min() and values.max() <= most
    epochs = zip(drawn.epoch.day.tolist(), drawn.epoch.second.tolist(), strict=True)
    tdb = [start.J2000 + datetime.timedelta(*epoch) for epoch in epochs]
    utc = [t - datetime.timedelta(seconds=start.tdb_minus_utc_s(t) - 0.1) for t in tdb]
    assert {t.year for t in utc} == set(range(2000, 2022))
    assert {t.day for t in utc} == set(range(1, 28))
    assert {t.hour for t in utc} == set(range(23))
    cities = set(map(tuple, start.cities().tolist()))
    places = set(map(tuple, drawn.targets[0, :, :3].tolist()))
    assert places <= cities
    assert len(places) > 2995  # a few cities share their coordinates


def test_uniform_targets_cover_the_sphere_evenly():
    places = starts(1, places="uniform", targets=20_000).targets[0, :, :3]
    assert places.mean(axis=0) == pytest.approx(0, abs=0.02)
    assert places.T @ places / len(places) == pytest.approx(np.eye(3) / 3, abs=0.01)


def test_the_variants():
    usual, penalised = (
        Flight(battery_wh=1, panel_m2=0, variant=f"{v}failure-penalty") for v in ("no-", "")
    )
    assert [flight.step(c.DOWNLINK)[:2] for flight in (usual, penalised)] == [(0, 0), (0, 10)]
    unlimited = Flight(variant="unlimited-power", panel_m2=0)
    assert unlimited["battery"] == pytest.approx(0.99)
    assert abs(unlimited["wheel_x"]) <= 1 / 15_000
    unlimited.step(c.DOWNLINK)
    spent_j = 0.99 * 576e6 - float(unlimited.world.state.battery_j)
    assert 75 * 300 - 64 < spent_j < 75 * 300 + 3000  # not rounded away by so large a battery


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    task=st.fixed_dictionaries(
        {
            "targets": st.integers(1, 600),
            "visible": st.integers(1, 600),
            "altitude_km": st.floats(400, 1200),
            "inclination_deg": st.floats(0, 120),
            "inertia_kg_m2": st.tuples(*[st.floats(40, 500)] * 3),
            "wheel_torque_n_m": st.floats(0.01, 2),
            "wheel_limit_rpm": st.floats(1500, 15_000),
            "disturbance_n_m": st.tuples(*[st.floats(-0.005, 0.005)] * 3),
            "pulse_efficiency": st.floats(0, 1),
            "camera_elevation_deg": st.floats(10, 85),
        }
    ),
)
def test_no_flight_breaks_an_invariant(seed, task):
    flight, rng, paid, seconds = Flight(seed, orbits=1, **task), np.random.default_rng(seed), [], 0
    while True:
        action = GREEDY.act(flight.observation) if rng.random() < 0.8 else rng.integers(c.ACTIONS)
        outcome = flight.step(action)
        seconds += outcome.duration
        assert np.isfinite(flight.observation).all()
        assert 0 <= flight["battery"] <= 1 and 0 <= flight["buffer"] <= 1
        assert c.TICK_S <= outcome.duration <= c.LONGEST_STEP_S
        if outcome.counts["images"]:
            paid.append(int(flight.world.state.target))
            assert outcome.reward == flight.start.targets[paid[-1], 3]
        if outcome.terminated or outcome.truncated:
            break
    assert len(paid) == len(set(paid))
    assert outcome.terminated or seconds == 6052


@pytest.mark.slow
def test_a_long_flight_with_hidden_targets_sees_what_a_fresh_search_would():  # defects 5, 12
    flight = Flight(1, orbits=40, visible=200, targets=380, variant="unlimited-power", **ROOMY)
    task, episode, _ = simulator()
    refresh, imaged, scenes = jax.jit(task.refresh), set(), set()
    for step in range(10**6):
        outcome = flight.step(GREEDY.act(flight.observation))
        scene, state, motion = flight.world
        if outcome.counts["images"]:
            assert int(state.target) < min(200 + len(imaged), 380)
            imaged.add(int(state.target))
        assert state.revealed == min(200 + len(imaged), 380)
        scenes.add(int(state.scene_tick))
        offered = slots_of(scene, state)
        assert set(offered.target.tolist()) <= set(range(-1, int(state.revealed))) - imaged
        if step % 10 == 0:
            _, fresh = episode.enter(flight.params, *refresh(flight.params, scene, state), motion)
            # A fresh search looks further ahead, so it may fill slots that are repeats here.
            sure = np.r_[np.ones(44, bool), np.repeat(np.diff(offered.closes, prepend=-1) > 0, 8)]
            assert np.abs(fresh - flight.observation)[sure].max() < 1e-3
        if outcome.truncated:
            break
    assert len(scenes) > 10
    assert len(imaged) > 180  # so the hidden targets ran out


def test_a_crowd_of_targets_loses_no_window():
    places = [Flight().below(3000 + 0.1 * index) for index in (0, 599)]
    rows = [(place / np.linalg.norm(place), 0.5) for place in np.linspace(*places, 600)]
    flight = Flight(edit=with_targets(*rows), variant="unlimited-power", **ROOMY)
    assert sum(flight[f"density_{j}"] for j in range(20)) == pytest.approx(600 * 0.5 / 5)
    assert slots_of(*flight.world[:2]).target.tolist() == list(range(32))


def test_with_nothing_on_offer_the_slots_are_empty_and_imaging_waits():
    flight = Flight(edit=with_targets(((0, 0, 1), 1.0)), **ROOMY)  # the pole is never in view
    _, slots = named(np.asarray(flight.observation))
    assert np.isfinite(flight.observation).all()
    assert not slots["priority"].any()
    outcome = flight.step(c.IMAGE + 5)
    assert (outcome.reward, outcome.duration, outcome.counts["missed"]) == (0, 300, False)


def test_a_later_slot_of_a_target_means_its_earliest_window():
    probe = Flight()
    behind = probe.below(0) + (probe.below(0) - probe.below(55))
    flight = Flight(edit=with_targets((behind / np.linalg.norm(behind), 1.0)), **ROOMY)
    closes_s = flight["slot_0_closes"] * 300
    assert closes_s < 25 and flight["slot_0_opens"] == 0 and flight["slot_31_closes"] > 10
    outcome = flight.step(c.IMAGE + 31)
    assert outcome.duration == np.ceil(2 * closes_s) / 2
    assert outcome.counts["missed"] and not outcome.counts["images"]  # whatever the tick: defect 9


def test_an_image_that_does_not_fit_is_lost_and_the_step_runs_on():
    edit = with_targets((Flight().below(150), 0.75))
    fits, full = (
        Flight(edit=edit, start_buffer=share, start_wheels_rpm=0) for share in (0.97, 0.99)
    )
    stored, lost = fits.step(c.IMAGE), full.step(c.IMAGE)
    assert (stored.reward, fits["buffer"]) == pytest.approx((0.75, 0.99))
    assert (lost.reward, full["buffer"], lost.counts["missed"]) == pytest.approx((0, 0.99, True))
    assert lost.duration > stored.duration + 100


def test_an_exposure_on_a_steps_last_tick_pays_its_own_target_once():  # defect 10
    probe = Flight(**ROOMY)
    flight = Flight(edit=with_targets((probe.below(150), 0.75)), **ROOMY)
    stored_s = flight.step(c.IMAGE).duration
    # Move the target on, so that its window opens just in time for the shutter to fire at 300 s.
    for shift_s in np.arange(-2, 2, 0.25):
        rows = (probe.below(150 + 300.5 - stored_s + shift_s), 0.75), (probe.below(900), 0.25)
        flight = Flight(edit=with_targets(*rows), **ROOMY)
        first = flight.step(c.IMAGE)
        if flight.world.flight.shutter == tick.EXPOSED:
            break
    else:
        pytest.fail("the shutter never fired on the last tick")
    assert (first.reward, first.duration) == (0.75, 300)
    assert flight["slot_0_priority"] == 0.25
    assert [flight.step(action).reward for action in (c.IMAGE, c.CHARGE)] == [0, 0]
    assert flight["buffer"] == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("cause", "task"),
    [
        ("wheel_failures", {"wheel_limit_rpm": 300, "start_wheels_rpm": 0}),
        ("battery_failures", {"start_charge": 0.0005}),
    ],
)
def test_a_limit_passed_in_mid_step_is_a_failure(cause, task):  # defect 11
    for seed in range(20):
        lenient, strict = (
            Flight(seed, failure_test=t, **task).step(c.CHARGE) for t in ("step", "tick")
        )
        if strict.failed and not lenient.failed:
            assert strict.terminated and strict.counts[cause] and strict.duration < 60
            return
    pytest.fail("no start passed the limit and came back within a step")


def test_an_orbit_without_eclipses_has_bounded_times_that_the_shield_understands():  # defect 8
    task = {"altitude_km": 1200, "inclination_deg": 98, "start_charge": 1} | ROOMY
    flights = (Flight(seed, **task) for seed in range(50))
    flight = next(f for f in flights if abs(f["sun_z"]) > 0.95)
    while not flight.step(c.CHARGE).truncated:
        assert flight["eclipse_starts"] == flight["eclipse_ends"] == c.NO_ECLIPSE_ORBITS
        assert GREEDY.pilot(GREEDY.task).shield(flight.observation).allowed.all()


def test_a_step_keeps_types_so_that_it_compiles_once():  # pitfall 16
    task = simulator()[0]
    episode, key = SingleEpisode(task), jax.random.PRNGKey(0)
    fresh = jax.eval_shape(lambda: episode.reset(task.params, key)[0])
    begun = jax.eval_shape(task.begin, task.params, *fresh, np.int32(0), key)
    ticked = jax.eval_shape(task.advance, task.params, *begun)
    finished = jax.eval_shape(task.finish, task.params, fresh.scene, begun[0], ticked)

    def types(tree):
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tuple(tree))

    assert types(fresh[1:]) == types(begun) == types(finished[:2])
    assert types(ticked) == types(fresh.flight)
