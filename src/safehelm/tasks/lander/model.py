"""For the Kalman filter: the lander in free flight, under an unknown force and torque."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.model import Model
from safehelm.core.spaces import Continuous
from safehelm.tasks.lander import scoring
from safehelm.tasks.lander.body import STEP_S, Body, blown, fired
from safehelm.tasks.lander.scoring import Seen
from safehelm.tasks.lander.task import Lander


def model(task: Lander) -> Model:
    def predict(observation: Array, action: Array, pushes: Array) -> Array:
        main, side = scoring.powers(action, isinstance(task.actions, Continuous))
        body = blown(Body.of_hull(*Seen(*observation).hull()), pushes[0], pushes[2])
        body = fired(body.kicked((0, pushes[1] * STEP_S), 0), main, side, (0.0, 0.0))
        body = body._replace(vy_m_s=body.vy_m_s - task.params.gravity_m_s2 * STEP_S).moved()
        return jnp.stack(Seen.of(body.hull(), 0, 0)[:6])

    def aloft(observation: Array) -> Array:
        return observation[6] + observation[7] < 1 / 2

    pushes = {"sideways_n": 15.0, "upward_n": 15.0, "torque_n_m": 1.5}
    rest = (np.zeros(len(Seen._fields)), np.asarray(task.actions.blank()))
    return Model(predict, (0.3, 0.7, 0.4, 0.4, 0.2, 0.2), pushes, rest, 1e-3, aloft)
