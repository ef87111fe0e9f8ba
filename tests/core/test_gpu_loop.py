import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safehelm
from safehelm.core import devices, fusion, gpu_loop
from safehelm.core.episodes import Stream
from safehelm.core.fleet import Fleet
from safehelm.core.packing import row_shapes
from safehelm.core.plain_data import merge
from safehelm.core.rollout import Rollout
from safehelm.core.spaces import Discrete
from safehelm.core.task import Task
from safehelm.core.trees import blank
from safehelm.evaluation.metrics import completed_totals
from safehelm.runs.settings import RunSettings


def test_the_satellites_tick_fits_the_kernel():
    task = safehelm.load("satellite:greedy").task
    _, state, flight = jax.eval_shape(task.reset, task.params, jax.random.PRNGKey(0))
    lanewise = row_shapes(blank((state, jnp.bool(True), flight), 1))
    with fusion.plainly():
        tick = fusion.flat(functools.partial(gpu_loop.ticked, task), task.params, *lanewise)
    assert {equation.primitive.name for equation in tick.jaxpr.eqns} <= gpu_loop._KNOWN
    assert gpu_loop.fits(tick.jaxpr)


@pytest.mark.parametrize("function", [lambda x: jnp.stack([x, x]).sum(), jnp.log1p])
def test_vectors_and_unknown_operations_do_not_fit(function):
    assert not gpu_loop.fits(fusion.flat(function, 1.0).jaxpr)


def test_a_block_gives_what_each_lane_would():
    def lane(x):
        count = jnp.where(x > 0, jnp.floor(x).astype(jnp.int32), -7)
        return jnp.floor(x), jnp.arctan(x), count, jnp.where(x > 1, x > 2, x < -1)

    given = jnp.arange(-64.0, 64.0) / 4
    jaxpr = fusion.flat(lane, given[0]).jaxpr
    ours = gpu_loop.on_block(jaxpr, {jaxpr.invars[0]: given})
    for found, wanted in zip(ours, jax.vmap(lane)(given), strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("asked", "on_gpu", "envs"),
    [
        ({}, False, 544),
        ({"seed": 3, "steps": None}, True, 4096),
        ({"steps": 100_000}, True, 544),
        ({"task.targets": 3000}, True, 544),
        ({"preset": "default"}, True, 544),
    ],
)
def test_a_gpu_gets_its_preset_for_the_usual_training_only(asked, on_gpu, envs):
    assert RunSettings.for_new_run("satellite", merge(asked), on_gpu).learner.envs == envs


@pytest.mark.slow
def test_the_satellite_flies_the_same_in_the_form_that_a_gpu_gets(monkeypatch):
    policy = safehelm.load("satellite:greedy", shield="rule", settings={"task.orbits": 0.5})
    pilot = policy.pilot(policy.task)

    def flown(abreast):
        fleet = Fleet(Rollout(policy.task, 16, abreast), 1, 64, pilot, None)
        return completed_totals(fleet.fly_all(pilot, fleet.schedule(Stream.TESTING.key(0), 48)))

    usual = flown(abreast=False)
    monkeypatch.setattr(devices, "on_gpu", lambda: True)
    with fusion.plainly():
        other = flown(abreast=True)
    assert usual["return"].mean() > 5
    assert np.isclose(other["return"], usual["return"]).mean() > 0.9  # rounding can tip a tie


class Countdown(Task):
    """A step lasts until a position, which falls by `params` on each tick, reaches zero."""

    observation_names, actions, params = ("x",), Discrete(("short", "long")), np.float32(0.25)

    def reset(self, params, key):
        return (), jnp.float32(0), jnp.float32(0)

    def begin(self, params, scene, state, flight, action, key):
        return state, 1.1 + action.astype(jnp.float32)

    def advance(self, params, state, flight):
        return flight - params

    def ready(self, flight):
        return flight <= 0

    observe = finish = None


def raise_compile_error(values):
    raise RuntimeError("unsupported layout")


@pytest.mark.parametrize(
    ("distort", "is_used"),
    [
        (lambda values: values * (1 + 1e-6), True),
        (lambda values: values.at[77].add(0.01), False),
        (lambda values: values * jnp.nan, False),
        (raise_compile_error, False),
    ],
)
def test_the_kernel_is_used_only_after_it_has_matched_xlas_loop(monkeypatch, distort, is_used):
    calls = []

    def run_fake_kernel(*arguments):
        calls.append(len(arguments[3]))
        return distort(gpu_loop._run_xla_loop(*arguments))

    monkeypatch.setattr(gpu_loop, "available", lambda: True)
    monkeypatch.setattr(gpu_loop, "_run_kernel", run_fake_kernel)
    task, moving = Countdown(), np.array([True, False, True])
    run = jax.jit(lambda start: gpu_loop.until_ready(task, task.params, start, moving, start))
    np.testing.assert_allclose(run(np.float32([1.1, 1.1, 0.6])), [-0.15, 1.1, -0.15], rtol=1e-4)
    assert (len(moving) in calls) == is_used
