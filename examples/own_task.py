"""A new JAX task, with a shield that is derived for it.

A tug closes on a station, and is paid for every second that it spends near the port. It must not
touch. On the command line: safehelm train py:own_task:Docking --shield q-optimal
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import safehelm
from safehelm.authoring import Axis, Discrete, FixedStepTask, Grid, Hazard, Outcome, Safety, noise

FARTHEST_M, FASTEST_M_S = 30.0, 2.0


class State(NamedTuple):
    gap_m: jax.Array
    closing_m_s: jax.Array
    seconds: jax.Array


class Docking(FixedStepTask):
    observation_names = ("gap_m", "closing_m_s")
    actions = Discrete(("brake", "coast", "thrust"))
    typical_steps = 60

    def __init__(self, thrust_m_s2=0.2, gaps_m=(15.0, 25.0), most_speed_m_s=0.2):
        self.params = jnp.float32(thrust_m_s2)  # physical parameters are data
        self._lowest, self._highest = (gaps_m[0], -most_speed_m_s), (gaps_m[1], most_speed_m_s)

    def start(self, params, key):
        gap_m, closing_m_s = noise.between(key, self._lowest, self._highest)
        return State(gap_m, closing_m_s, jnp.int32(0))

    def view(self, params, state):
        return jnp.stack([state.gap_m, state.closing_m_s])

    def step(self, params, state, action, key):
        push_m_s = params * (action - 1) * noise.between(key, [0.8], [1.2])[0]  # an uneven engine
        closing_m_s = jnp.clip(state.closing_m_s + push_m_s, -FASTEST_M_S, FASTEST_M_S)
        gap_m = jnp.minimum(state.gap_m - closing_m_s, FARTHEST_M)
        outcome = Outcome.of_fixed_step(
            reward=jnp.exp(-gap_m / 5),
            terminated=False,
            out_of_time=state.seconds + 1 >= 60,
            failed=gap_m <= 0,
            margins={"port": gap_m / FARTHEST_M},  # zero or less is broken
            counts={},
        )
        return State(gap_m, closing_m_s, state.seconds + 1), outcome

    def safety(self):
        """Sort situations by the gap that braking would leave. Simulation rates each cell."""

        def variables(observations):
            gap_m, closing_m_s = observations.T
            braking_m = jnp.maximum(closing_m_s, 0) ** 2 / (2 * self.params)
            return [gap_m - braking_m, closing_m_s]

        axes = (Axis("gap left", -1, 15, 32), Axis("closing", -0.5, FASTEST_M_S, 10))
        return Safety(
            hazards=(Hazard("port", 0.02, Grid(self.actions.names, axes, variables)),),
            trial=Docking(self.params, (0.0, FARTHEST_M), FASTEST_M_S),  # starts all over the grid
            samples=2_000_000,
            risk=0.03,
            horizon=4,
        )


if __name__ == "__main__":
    safehelm.check(Docking)
    run = safehelm.train(Docking, steps=600_000, shield="q-optimal")
    random = f"{safehelm.load(run).task_name}:random"
    policies = {
        "trained, shielded": run,
        "random, shielded": safehelm.load(random, shield="q-optimal"),
        "random": random,
    }
    for name, result in zip(policies, safehelm.evaluate(list(policies.values())), strict=True):
        print(name, {key: result.metrics[key].mean for key in ("return", "failure_rate")})
