"""Pitfall 23: the injected signals themselves, read off a task that does nothing."""

import functools

import jax
import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

from safehelm.core import noise
from safehelm.core.errors import InputError
from safehelm.disturbances.build import disturbed, strength, timed
from safehelm.disturbances.settings import DisturbanceSettings

STEPS = np.arange(40)
PROBE = toys.TellingProbe(toys.ProbeSettings())


def flown(episodes=1, task=PROBE, **settings):
    """By channel, what arrived less what was sent: (episode, step, component)."""
    task = disturbed(task, DisturbanceSettings.read(settings))

    def episode(key):
        def step(world, number):
            command = (number / 100 + np.zeros(2)).astype("f4")
            key_now = noise.subkey(key, number + 1)
            state, flight = task.begin(task.params, None, *world, command, key_now)
            *world, outcome = task.finish(task.params, None, state, flight)
            seen = task.observe(task.params, None, *world)[:3] - (number + 1)
            felt = outcome.counts
            return tuple(world), felt | {"action": felt["action"] - command, "observation": seen}

        return jax.lax.scan(step, task.reset(task.params, key)[1:], STEPS)[1]

    keys = jax.random.split(jax.random.PRNGKey(0), episodes)
    return jax.device_get(jax.jit(jax.vmap(episode))(keys))


SHAPES = {
    "step": ({}, STEPS >= 2),
    "impulse": ({}, STEPS == 3),
    "sine": ({"period": 10, "phase": 0.25}, np.cos(STEPS * np.pi / 5)),
    "sawtooth": ({"period": 7, "start": 5}, (STEPS - 5) % 7 / 7 * (STEPS >= 5)),
    "triangle": ({"period": 4, "duration": 7}, np.pad([0, 0.5, 1, 0.5, 0, 0.5, 1], (0, 33))),
}


@pytest.mark.parametrize("kind", SHAPES)
def test_timing_size_and_axes_on_every_channel(kind):
    timing, shape = SHAPES[kind]
    parts = {
        "action": ({"level": 2, "sign": "alternating"}, [2, -2]),
        "observation": ({"level": 2, "size": [1, 5, 3], "mask": [True, False, True]}, [2, 0, 6]),
        "dynamics": ({"level": 0.5, "mask": "up", "sign": -1}, [0, -0.5]),
    }
    found = flown(
        signals=[{"kind": kind, "channel": c} | timing | x for c, (x, _) in parts.items()]
    )
    for channel, (_, amplitudes) in parts.items():
        np.testing.assert_allclose(found[channel][0], np.outer(shape, amplitudes), atol=3e-5)


def test_signals_add_up_and_an_impulse_decays_from_its_middle():
    impulse = {"kind": "impulse", "channel": "dynamics", "start": 5, "duration": 5, "decay": 0.5}
    found = flown(kind="step", channel="dynamics", level=1, signals=[impulse | {"level": [4, 0]}])
    assert found["dynamics"][0, :11, 0] == pytest.approx([0, 0, 1, 1, 1, 2, 3, 5, 3, 2, 1])


@pytest.mark.parametrize(("kind", "spread", "kurtosis"), [("white", 2, 3), ("uniform", 1.155, 1.8)])
def test_noise_is_independent_and_has_its_distribution(kind, spread, kurtosis):
    signals = [{"kind": kind, "channel": name, "level": 2} for name in ("action", "dynamics")]
    found = flown(500, signals=signals)
    values = np.concatenate([found["action"], found["dynamics"]], axis=-1)
    assert values.std(axis=(0, 1)) == pytest.approx([spread] * 4, rel=0.02)
    assert (values**4).mean() / values.var() ** 2 == pytest.approx(kurtosis, rel=0.03)
    others = [values[1:, 1:, i] for i in range(4)] + [values[:-1, 1:, 0], values[1:, :-1, 0]]
    np.testing.assert_allclose(np.corrcoef([x.ravel() for x in others]), np.eye(6), atol=0.03)


def test_drawn_timing_and_signs_hold_for_an_episode():
    found = flown(300, kind="step", channel="dynamics", level=1, start=[4, 6], sign="random")
    pushes = found["dynamics"]
    assert set((pushes[..., 0] == 0).sum(axis=1)) == {4, 5, 6}
    assert {tuple(row) for row in pushes[:, 6:].mean(axis=1)} == {
        (1, 1),
        (1, -1),
        (-1, 1),
        (-1, -1),
    }


def test_delays_add_up():
    delay = {"kind": "delay", "channel": "action", "level": 1}
    found = flown(signals=[delay, delay, {"kind": "delay", "channel": "observation", "level": 3}])
    assert found["action"][0, :5, 0] == pytest.approx([0, -0.01, -0.02, -0.02, -0.02])
    assert found["observation"][0, :5, 0].tolist() == [-1, -2, -3, -3, -3]


def test_a_wide_observation_is_disturbed_only_where_asked():
    wide = toys.TellingProbe(toys.ProbeSettings(width=40))
    found = flown(task=wide, kind="step", channel="observation", level=2, mask=["s1"])
    assert found["observation"][0, -1].tolist() == [0, 2, 0]


def test_a_parameter_is_drawn_once_an_episode():
    mass = flown(400, kind="uniform", channel="task.mass", level=0.5)["mass"]
    assert np.ptp(mass, axis=1).max() == 0
    assert [mass.min(), mass.max()] == pytest.approx([1.5, 2.5], abs=0.02)


def test_a_randomised_episode_meets_one_signal_at_a_drawn_level():
    signals = [{"kind": "step", "channel": name, "level": 4} for name in ("action", "dynamics")]
    found = flown(2000, curriculum="randomised", signals=signals, clean_share=0.2)
    action, dynamics = (found[name][:, -1, 0] for name in ("action", "dynamics"))
    assert not (action * dynamics).any()
    assert [(action > 0).mean(), (dynamics > 0).mean()] == pytest.approx([0.4, 0.4], abs=0.04)
    assert np.quantile(dynamics[dynamics > 0], [0.25, 1]) == pytest.approx([1, 4], abs=0.2)


@pytest.mark.parametrize(
    ("curriculum", "shares"),
    [
        ("constant", [1, 1, 1, 1]),
        ("clean-first", [0, 0, 0, 1]),
        ("ramped", [0, 0.3, 0.5, 1]),
        ("alternating", [0, 1, 0, 1]),
    ],
)
def test_curricula(curriculum, shares):
    settings = timed(DisturbanceSettings(curriculum=curriculum), 1000)
    assert list(map(functools.partial(strength, settings), (0, 150, 250, 950))) == shares


@given(st.sampled_from([*SHAPES, "white", "delay"]), st.sampled_from(["action", "observation"]))
def test_level_zero_is_the_task_itself(kind, channel):
    assert disturbed(PROBE, DisturbanceSettings(kind=kind, channel=channel, level=0)) is PROBE


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=6).filter(lambda sizes: len(sizes) != 2))
def test_a_wrong_size_is_refused_with_the_right_one(sizes):
    with pytest.raises(InputError, match="has 2: along, up"):
        disturbed(PROBE, DisturbanceSettings(kind="step", channel="dynamics", level=1, size=sizes))
