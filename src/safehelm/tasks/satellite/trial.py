"""The satellite as a shield is derived on it."""

import jax.numpy as jnp
from jax import lax

from safehelm.core import noise
from safehelm.core.safety import RIGGED
from safehelm.core.task import Outcome
from safehelm.core.trees import blank, select
from safehelm.tasks.satellite.attitude import Body
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.scene import Scene
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.start import START_RATE_RAD_S
from safehelm.tasks.satellite.state import State
from safehelm.tasks.satellite.task import Satellite
from safehelm.tasks.satellite.tick import Motion
from safehelm.tasks.satellite.vectors import Quaternion, Vec3

_REDRAWN_SHARE = 0.1  # of the steps
_AT_REST_FRACTION = 0.2  # of the draws; at rest, the observation does not reveal the roll angle
_MOST_MOMENTUM = (0.35, 0.95)  # in wheel limits; each in half of the draws


class Trial(Satellite):
    """After a failure, and now and then, it draws a new attitude, momentum and charge in place.

    A new episode would cost as much as a hundred steps.
    """

    def __init__(self, settings: SatelliteSettings) -> None:
        usual = {"targets": (100, 1500), "start_wheels_rpm": settings.wheel_limit_rpm / 2}
        super().__init__(SatelliteSettings(**settings.vehicle(), **usual))

    def finish(
        self, params: Params, scene: Scene, state: State, flight: Motion
    ) -> tuple[State, Motion, Outcome]:
        craft, (state, flight, outcome) = params.craft, super().finish(params, scene, state, flight)
        second = lax.bitcast_convert_type(state.epoch.second, jnp.int32)
        key = noise.subkey(jnp.stack([state.epoch.day, second]).astype(jnp.uint32), state.tick)
        due, wide, size, charge, at_rest, *rate = noise.uniform(key, 8)
        max_rate_rad_s = jnp.where(at_rest < _AT_REST_FRACTION, 0, START_RATE_RAD_S)
        *turn, x, y, z = noise.normal(noise.subkey(key, 0), 7)
        unit = lax.rsqrt(sum(part**2 for part in turn))
        size *= jnp.where(wide < 0.5, *_MOST_MOMENTUM) * craft.wheel_limit_rad_s
        body = Body(
            Quaternion(turn[0] * unit, Vec3(*turn[1:]) * unit),
            Vec3(*((2 * share - 1) * max_rate_rad_s for share in rate)),
            Vec3(x, y, z).unit() * size,
        )
        rest = blank(flight.motor_n_m)
        manoeuvre = state.manoeuvre._replace(mode=jnp.int32(-1))
        redrawn = (
            state._replace(battery_j=charge * craft.battery_j, manoeuvre=manoeuvre),
            flight._replace(body=body, motor_n_m=rest, command_n_m=rest, integral_rad=rest),
        )
        rigged, over = due < _REDRAWN_SHARE, state.tick >= params.time_limit_ticks
        state, flight = select(rigged | outcome.failed, redrawn, (state, flight))
        going_on = outcome._replace(terminated=jnp.asarray(False), truncated=over)
        return state, flight, going_on._replace(counts={RIGGED: rigged | over})
