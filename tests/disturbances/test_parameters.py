"""Varying the physical parameters of users' tasks and environments."""

import math

import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from user_tanks import Params, TankEnv, TankTask, fill

import safehelm
from safehelm.core import user_code
from safehelm.disturbances import channels, parameters
from safehelm.disturbances.settings import Signal
from safehelm.disturbances.variation import Axis, build_variation


class Valve(TankTask):
    def __init__(self, resistance=50, pressure=1.0):
        super().__init__(math.sqrt(pressure) / resistance)


class Stepped(TankTask):
    def __init__(self, opening=1.0):
        super().__init__(0.02 * math.floor(opening))


class SplitInflow(TankTask):
    def __init__(self, inflow=0.02):
        super().__init__(inflow, max_start=1 - 10 * inflow)


class GrowingEnv(TankEnv):
    def __init__(self, max_inflow=1.0):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(0, max_inflow, (1,))

    def step(self, action):
        return super().step(float(action[0]))


def build_task(constructor, **settings):
    name = user_code.allow(constructor)
    return safehelm.load(f"{name}:random", settings={"task": settings}).task


def build_axis(task, key, low, high):
    return Axis(lambda offset: parameters.offset_value(task, key, offset), low, high)


def test_a_param_that_is_not_affine_follows_the_constructor():
    task = build_task(Valve)
    vary = jax.jit(build_variation(task, {}, [build_axis(task, "resistance", -45, 100)]))

    @given(st.floats(-45, 100, width=32))
    def check_inflow(offset):
        assert vary(task.params, [offset]).inflow == pytest.approx(1 / (50 + offset), rel=3e-4)

    check_inflow()


@pytest.mark.parametrize(
    ("constructor", "keys", "message"),
    [
        (Valve, ["resistance", "pressure"], "cannot be varied together"),
        (Valve, ["resistence"], "did you mean 'resistance'"),
        (Stepped, ["opening"], "not continuous"),
        (TankTask, ["max_start"], "store it as a float in self.params"),
        (SplitInflow, ["inflow"], "changes the task outside self.params"),
        (GrowingEnv, ["max_inflow"], "changes the environment's action space"),
    ],
)
def test_what_cannot_be_varied_exactly_is_refused(constructor, keys, message):
    task = build_task(constructor)
    with pytest.raises(safehelm.InputError, match=message):
        build_variation(task, {}, [build_axis(task, key, 0, 1.5) for key in keys])


def test_nominal_values_come_from_settings_defaults_and_params():
    assert parameters.nominal(build_task(TankTask, inflow=0.03), "task.inflow") == 0.03
    assert parameters.nominal(build_task("gym:Pendulum-v1"), "task.g") == 10
    assert parameters.nominal(build_task("gym:Pendulum-v1", g=3.7), "task.g") == 3.7
    instance = build_task(TankTask(0.25))
    assert parameters.nominal(instance, "task.inflow") == 0.25
    assert parameters.params_with(instance, {"inflow": 0.5}) == Params(0.5)


def test_a_default_sweep_omits_levels_that_the_constructor_refuses():
    task, signal = build_task(TankEnv), Signal(kind="uniform", channel="task.inflow")
    assert max(channels.sweep(task, signal)) == 0.02
    with pytest.raises(safehelm.InputError, match=r"task.inflow = -0.02: .*inflow is negative"):
        channels.amplitudes(task, signal.but(level=0.04))


@pytest.mark.parametrize("task", [TankTask, TankEnv])
def test_an_offset_equals_the_same_setting(task):
    offset = {"disturbance": {"kind": "step", "channel": "task.inflow", "level": 0.04}}
    actual, expected = (
        safehelm.evaluate(fill, 32, task=task, settings=settings, progress=False).per_episode
        for settings in (offset, {"task.inflow": 0.06})
    )
    np.testing.assert_array_equal(actual["steps"], expected["steps"])
    assert 0 < expected["failure_rate"].mean() < 1
