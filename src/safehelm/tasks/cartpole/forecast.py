"""For the predictive filter: the task's own model at its middle parameters, backed by the LQR."""

import jax.numpy as jnp
from jax import Array

from safehelm.core.forecast import Forecast
from safehelm.tasks.cartpole.baselines import lqr
from safehelm.tasks.cartpole.physics import Motion
from safehelm.tasks.cartpole.task import CartPole, State

_SECONDS = 2.0
_ROUNDING = 1e-3  # the flight and its forecast are compiled apart


def forecast(task: CartPole) -> Forecast:
    params, decide = task.params, lqr(task)

    def advance(motion: Motion, action: Array) -> tuple[Motion, dict[str, Array]]:
        state = State(motion, task.middle, jnp.int32(0))
        state, outcome = task.step(params, state, action, jnp.zeros(2, jnp.uint32))
        return state.motion, {name: x - _ROUNDING for name, x in outcome.margins.items()}

    def backup(motion: Motion) -> Array:
        return task.actions.clipped(decide(jnp.stack(motion)[None])[0])

    steps = round(_SECONDS * task.settings.control_hz)
    return Forecast(lambda observation: Motion(*observation[:4]), advance, backup, steps)
