"""PPO against adversaries that are paid minus its reward.

RARL (Pinto et al., 2017) has them learn in turns. RAP (Vinitsky et al., 2020) has them learn at
once, each adversary from its own episodes.
"""

import copy
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.agents.learning import Learning
from safehelm.agents.networks import Network
from safehelm.agents.ppo import Ppo
from safehelm.agents.settings import RapSettings, RarlSettings
from safehelm.core import noise
from safehelm.core.acting import Decision
from safehelm.core.devices import AXIS
from safehelm.core.lanes import Transition
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures
from safehelm.core.trees import blank
from safehelm.disturbances.channels import amplitudes, channel_of
from safehelm.disturbances.settings import Signal
from safehelm.shields.pilot import ContinuousPilot

_STREAM = 0xAD0000  # of the pilot's key


class Duel(NamedTuple):
    number: Array  # of the episode's adversary, from 1
    decision: Decision  # the adversary's
    inner: Any


class OpposedPilot(eqx.Module):
    pilot: Any
    adversaries: Network  # stacked
    active: Any
    pushes: Continuous = eqx.field(static=True)

    def __call__(
        self, observations: Array, keys: Array, memory: Any = None, inputs: Array | None = None
    ) -> Decision:
        decision = self.pilot(observations, keys, memory and memory.inner, inputs)
        seen = observations if inputs is None else inputs
        keys = jax.vmap(noise.subkey, (0, None))(keys, _STREAM)
        each = jax.vmap(lambda actor: ContinuousPilot(actor, True, self.pushes)(seen, keys))
        offers = each(self.adversaries)._replace(memory=None)
        count = len(offers.value)
        drawn = 1 + (jax.vmap(lambda key: key[0] % count)(keys)).astype(jnp.int32)
        number = drawn if memory is None else jnp.where(memory.number > 0, memory.number, drawn)
        own = jax.tree.map(lambda rows: rows[number - 1, jnp.arange(len(seen))], offers)
        return decision._replace(
            push=own.executed * self.active, memory=Duel(number, own, decision.memory)
        )


def rival_signal(task: AnyTask, settings: RapSettings) -> Signal:
    """An adversary's pushes lie between this signal and its negative."""
    usual = "dynamics" if "dynamics" in task.channels else "observation"
    channel = settings.channel or usual
    level = settings.strength or channel_of(task, channel).level
    return Signal(kind="step", channel=channel, level=level)


class Rap(Ppo):
    settings: RapSettings

    def __init__(self, task: AnyTask, settings: RapSettings) -> None:
        super().__init__(task, settings)
        self.rival = rival_signal(task, settings)
        count = np.count_nonzero(amplitudes(task, self.rival))
        self._pushes = Continuous(tuple(map(str, range(count))), (-1,) * count, (1,) * count)
        view = copy.copy(task)
        view.actions = self._pushes
        opposite = {"network": "mlp", "normalise": True, "reward_scale": -settings.reward_scale}
        self._adversary = Ppo(view, settings.model_copy(update=opposite | {"spread": 0.6}))

    def build(self, key: Array) -> tuple[Network, Any]:
        keys = noise.subkeys(noise.subkey(key, _STREAM), self.settings.population)
        return super().build(key)[0], jax.vmap(self._adversary.init)(keys)

    def opposed(self, state: Learning, pilot: Any, active: bool) -> OpposedPilot:
        adversaries = jax.vmap(self._adversary.explorer)(state.own)
        return OpposedPilot(pilot, adversaries, np.float32(active), self._pushes)

    def needs(self, batch: Transition) -> Transition:
        duel, value = batch.decision.memory._replace(inner=None), batch.next_memory.decision.value
        batch = super().needs(batch)
        return batch._replace(decision=batch.decision._replace(memory=duel), next_memory=value)

    def _agent_learns(self, state: Learning, batch: Transition) -> tuple[Learning, Figures]:
        state, _, losses = super().update(state, (), batch)
        return state, losses

    def _adversaries_learn(self, state: Learning, batch: Transition) -> tuple[Learning, Figures]:
        duel = batch.decision.memory

        def learn(one: tuple[Learning, Array]) -> Any:
            valid = batch.valid & (duel.number == one[1])
            own = batch._replace(decision=duel.decision, next_value=batch.next_memory, valid=valid)
            return self._adversary.update(one[0], (), own)

        own, _, losses = lax.map(learn, (state.own, 1 + jnp.arange(self.settings.population)))
        # Their schedules follow the whole run, like the agent's.
        own = own._replace(steps=jnp.full_like(own.steps, state.steps))
        shown = {f"adversary_{name}": losses[name].mean() for name in ("value_loss", "entropy")}
        return state._replace(own=own), shown

    def update(self, state: Learning, memory: Any, batch: Transition) -> Any:
        state, losses = self._agent_learns(state, batch)
        state, more = self._adversaries_learn(state, batch)
        return state, memory, losses | more


class Rarl(Rap):
    settings: RarlSettings

    def update(self, state: Learning, memory: Any, batch: Transition) -> Any:
        """The side that waits logs zero losses. Both sides' steps count."""
        sides = (self._agent_learns, self._adversaries_learn)
        idle = [blank(jax.eval_shape(side, state, batch)[1]) for side in sides]

        def agent() -> tuple[Learning, Figures]:
            learned, losses = self._agent_learns(state, batch)
            return learned, losses | idle[1]

        def adversaries() -> tuple[Learning, Figures]:
            steps = state.steps + lax.psum(batch.valid.sum(), AXIS)
            learned, losses = self._adversaries_learn(state._replace(steps=steps), batch)
            return learned, idle[0] | losses

        turns = (state.batches + state.own.batches[0]) // self.settings.turn
        learned, losses = lax.cond(turns % 2 == 0, agent, adversaries)
        return learned, memory, losses
