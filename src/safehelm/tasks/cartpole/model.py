"""For the Kalman filter: the middle parameters, with pushes at the pole and the cart."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.model import Model
from safehelm.core.series import atan
from safehelm.tasks.cartpole.physics import GRAVITY_M_S2, Motion
from safehelm.tasks.cartpole.task import CartPole


def model(task: CartPole) -> Model:
    def predict(observation: Array, action: Array, pushes: Array) -> Array:
        params = task.pushed(task.params, {"along_n": pushes[0]})
        force_n = action[0] * task.newtons_per_unit + pushes[1]
        return jnp.stack(task.moved(params, task.middle, Motion(*observation[:4]), force_n))

    def trim(pushes: Array) -> Array:
        """The pole leans into the push."""
        lean_rad = -atan(pushes[0] / (task.middle.pole_kg * GRAVITY_M_S2))
        return lean_rad * np.array([0, 0, 1, 0], np.float32)

    rest = (np.zeros(len(task.observation_names)), np.zeros(1))
    return Model(predict, (0.4,) * 4, {"pole_n": 0.3, "cart_n": 5.0}, rest, 1e-4, trim=trim)
