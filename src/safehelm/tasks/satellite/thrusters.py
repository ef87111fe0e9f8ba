"""Momentum dumping with eight thrusters."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.tasks.satellite.constants import TICK_S
from safehelm.tasks.satellite.params import Spacecraft
from safehelm.tasks.satellite.vectors import Vec3

_SIGNS = np.array(list(itertools.product((1.0, -1.0), repeat=3)))
_PLACES_M = _SIGNS * (0.03874945, 1.20618275, 0.85245)
_PUSHES = -_SIGNS * (1, 1, 0) / np.sqrt(2)
_ARMS_M = np.cross(_PLACES_M, _PUSHES)  # torque per newton, a row per thruster
_SHARES = np.linalg.pinv(_ARMS_M.T)
_FIRST_PULSE_TICK = 4  # ordered on the action's second tick, latched on the third
_PULSE_EVERY_TICKS = 5
THRUSTERS = len(_SIGNS)


def last_pulse_ticks(craft: Spacecraft, wheels_rad_s: Vec3) -> tuple[Array, ...]:
    """For each thruster, the tick of the action that its last whole pulse falls in."""
    surplus = wheels_rad_s * -craft.wheel_inertia_kg_m2
    impulses = [surplus.dot(Vec3(*row)) for row in _SHARES.tolist()]
    least = jnp.stack(impulses).min(axis=0)
    pulses = [jnp.floor((impulse - least) / (craft.thrust_n * TICK_S)) for impulse in impulses]
    return tuple(_FIRST_PULSE_TICK + _PULSE_EVERY_TICKS * (count - 1) for count in pulses)


def _sum_arms_m(last_ticks: Sequence[Array], tick: Array) -> Vec3:
    """The torque per newton of the thrusters whose last pulse is not before `tick`."""
    arms_m = Vec3(*[jnp.zeros_like(tick)] * 3)
    for arm, last in zip(_ARMS_M.tolist(), last_ticks, strict=True):
        arms_m += Vec3(*(jnp.where(tick <= last, axis, 0.0) for axis in arm))
    return arms_m


def get_mean_torque(craft: Spacecraft, last_ticks: Sequence[Array], tick: Array) -> Vec3:
    """The thrusters' torque, in N m, averaged over the pulse period around `tick`."""
    arms_m = _sum_arms_m(last_ticks, tick)
    return arms_m * (craft.thrust_n / _PULSE_EVERY_TICKS)


def pulse_torque(craft: Spacecraft, last_ticks: Sequence[Array], tick: Array) -> Vec3:
    """The thrusters' torque, in N m, during the action's tick `tick`."""
    cycles = jnp.floor((tick - _FIRST_PULSE_TICK + 0.5) * (1 / _PULSE_EVERY_TICKS))
    due = tick == _FIRST_PULSE_TICK + _PULSE_EVERY_TICKS * cycles
    return _sum_arms_m(last_ticks, tick) * jnp.where(due, craft.thrust_n, 0.0)
