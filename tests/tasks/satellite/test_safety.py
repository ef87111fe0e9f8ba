"""The safety variables against flight, and the trial that a shield is derived on."""

import jax
import numpy as np
import pytest
from flying import Flight

import safehelm
from safehelm.core.registry import TASKS
from safehelm.core.safety import RIGGED
from safehelm.runs.settings import RunSettings
from safehelm.shields import catalogue
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite import safety
from safehelm.tasks.satellite.attitude import Body
from safehelm.tasks.satellite.peak_prediction import predict_peaks
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.trial import Trial
from safehelm.tasks.satellite.vectors import Quaternion, Vec3


@pytest.fixture(scope="module")
def shield():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "make_shield", None)  # the shipped file must fit the defaults
        policy = safehelm.load("satellite:random", shield="q-optimal")
        judge = policy.pilot(policy.task).shield
    return jax.jit(lambda seen: judge(seen[None]))


def test_the_shipped_shield_saves_fast_wheels_and_low_batteries_from_the_worst_choices(shield):
    assert TASKS["satellite"].shipped_shield.is_file()
    least, forbidden = {"battery": 1, "wheels": 1}, set()
    for seed in range(12):
        flight = Flight(seed, start_charge=0.35)
        for step in range(60):
            found, wanted = shield(flight.observation), (c.DOWNLINK, 34, 20)[step % 3]
            outcome = flight.step(wanted if found.allowed[0, wanted] else found.fallback[0])
            assert not outcome.failed
            if found.allowed.any():
                least = {name: min(x, outcome.margins[name]) for name, x in least.items()}
            if not found.allowed[0, wanted]:
                forbidden.add(int(found.fallback[0]))
    assert 0.09 < least["battery"] < 0.15
    assert 0.07 < least["wheels"] < 0.3
    assert {c.CHARGE, c.DESAT} <= forbidden


def test_the_reserve_is_the_lowest_charge_that_facing_the_sun_then_meets():
    craft = Flight().params.craft
    reserve = jax.jit(lambda seen: safety.reserve(craft, seen[None])[0][:, 0])
    for seed in range(8):
        flight, action = Flight(seed, start_charge=0.45, start_wheels_rpm=0), (0, 1, 34)[seed % 3]
        foreseen = reserve(flight.observation)[action]
        steps = [flight.step(action), *(flight.step(c.CHARGE) for _ in range(95))]
        lowest = min(step.margins["battery"] for step in steps)
        assert foreseen - 0.005 < lowest < foreseen + 0.2


def test_a_margin_is_the_least_within_the_step():
    flight = Flight(start_wheels_rpm=0)
    margin = flight.step(c.DOWNLINK).margins["wheels"]
    assert max(abs(flight[f"wheel_{axis}"]) for axis in "xyz") < 0.05
    assert margin < 0.7


def test_the_trial_goes_on_after_a_failure_from_a_sound_new_state():
    flight = Flight(start_wheels_rpm=0)
    flight.step(c.CHARGE)
    scene, state, motion = flight.world
    broken, trial = motion._replace(fastest_wheel_rad_s=np.float32(1e3)), Trial(SatelliteSettings())
    finish = jax.vmap(
        lambda tick: trial.finish(flight.params, scene, state._replace(tick=tick), broken)
    )
    after, moving, outcome = jax.jit(finish)(np.arange(500))
    assert outcome.failed.all()
    assert not (outcome.terminated | outcome.truncated).any()
    assert outcome.counts[RIGGED].mean() == pytest.approx(0.1, abs=0.04)
    momentum = moving.body.wheels_rad_s.norm() / flight.params.craft.wheel_limit_rad_s
    assert 0.85 < momentum.max() < 0.95
    assert np.std(after.battery_j / flight.params.craft.battery_j) == pytest.approx(0.29, abs=0.03)


def set_attitude(mrp, wheels_rpm, rate_rad_s=(5e-5, -7e-5, 2e-5)):
    """An `edit` of a start."""
    vectors = [Vec3(*np.float32(x)) for x in (mrp, rate_rad_s, np.multiply(wheels_rpm, np.pi / 30))]
    return lambda start: start._replace(body=Body(Quaternion.from_mrp(vectors[0]), *vectors[1:]))


def test_predicted_peaks_are_those_that_the_simulator_reaches():
    craft, random = Flight().params.craft, np.random.default_rng(5)
    predict, errors = jax.jit(lambda seen: predict_peaks(craft, seen[None])), []
    for seed in range(8):
        flight = Flight(seed, set_attitude(random.random(3), random.uniform(-550, 550, 3)))
        for action in (c.DOWNLINK, 12, 30, c.DESAT)[seed % 2 :]:
            peaks = jax.device_get(predict(flight.observation))
            assert peaks.roll_known[0]  # also after a downlink, with no rate across the camera
            outcome = flight.step(action)
            if outcome.failed:
                assert peaks.action[action, 0] > 0.97
                break
            errors.append(1 - outcome.margins["wheels"] - peaks.action[action, 0])
            recovery_peak = predict(flight.observation).action[c.DESAT, 0]
            errors.append(recovery_peak - peaks.recovery[action, 0])
    assert len(errors) > 40
    assert np.median(np.abs(errors)) < 0.01
    assert max(errors) < 0.05


def test_a_slew_near_a_half_turn_is_never_predicted_to_be_harmless():
    flight = Flight(3, set_attitude((0.1, 0.2, 0.3), (0, 0, 0)))
    observations = np.tile(flight.observation, (2, 1))
    camera = observations[0, 3:6]
    across = np.cross(camera, (1, 0, 0)) / np.hypot(*camera[1:])
    for row, angle_rad in zip(observations, np.radians([140, 160]), strict=True):
        row[17:20] = -camera * np.cos(angle_rad) + across * np.sin(angle_rad)  # the Sun
    peaks = jax.jit(predict_peaks)(flight.params.craft, observations).action[c.CHARGE]
    assert peaks[0] < 0.7
    assert peaks[1] > 0.85


def test_starts_with_all_wheels_at_their_extreme_survive_whenever_desaturating_does(shield):
    random, outcomes = np.random.default_rng(11), []

    def survives(flight, choose_action):
        return not any(flight.step(choose_action(flight.observation)).failed for _ in range(8))

    def choose_behind_shield(observation):
        verdict = shield(observation)
        return c.DOWNLINK if verdict.allowed[0, c.DOWNLINK] else verdict.fallback[0]

    for seed in range(24):
        edit = set_attitude(random.random(3), random.choice([-750, 750], 3))
        choosers = (lambda _: c.DESAT, choose_behind_shield)
        outcomes.append([survives(Flight(seed, edit), choose) for choose in choosers])
    desaturating, shielded = np.transpose(outcomes)
    assert shielded[desaturating].all()
    assert shielded.sum() > desaturating.sum()


def test_the_default_training_is_behind_the_derived_shield():
    assert RunSettings.for_new_run("satellite", {}).shield.kind == "q-optimal"
