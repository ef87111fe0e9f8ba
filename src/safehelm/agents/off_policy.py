"""What DQN, DDPG and SAC share: store each batch, then take gradient steps on draws from replay."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.agents.learning import GradientLearner, Learning, averaged
from safehelm.agents.replay import Experience, Replay, Ring
from safehelm.agents.settings import OffPolicySettings
from safehelm.core.devices import AXIS
from safehelm.core.lanes import Transition
from safehelm.core.noise import subkey
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures
from safehelm.core.trees import blank


class OffPolicyLearner[S: OffPolicySettings](GradientLearner[S]):
    def __init__(self, task: AnyTask, settings: S) -> None:
        super().__init__(task, settings)
        self._replay = Replay(task, settings)

    @abstractmethod
    def improve(self, state: Learning, drawn: Experience, key: Array) -> tuple[Learning, Figures]:
        """One gradient step. The observations come encoded."""

    def scheduled(self, state: Learning) -> tuple[Learning, Figures]:
        """With exploration set for the steps taken."""
        return state, {}

    def memory(self, batch: Transition) -> Ring:
        return self._replay.empty(batch)

    def memory_bytes(self) -> int:
        return self._replay.bytes

    def needs(self, batch: Transition) -> Transition:
        decision = batch.decision._replace(creditable=None, memory=None)
        return batch._replace(decision=decision, next_memory=None)

    def trailing(self, target: Array, weights: Array) -> Array:
        return target + self.settings.tau * (weights - target)

    def update(self, state: Learning, memory: Ring, batch: Transition) -> Any:
        ring, key = self._replay.add(memory, batch), self.device_key(state)
        state, exploration = self.scheduled(self.after(state, batch))
        encode = state.policy.network.body.encode

        def step(number: Array, carry: tuple[Learning, Any]) -> tuple[Learning, Figures]:
            drawn = self._replay.draw(ring, subkey(key, 2 * number))
            drawn = drawn._replace(
                observation=encode(drawn.observation),
                next_observation=encode(drawn.next_observation),
            )
            state, figures = self.improve(carry[0], drawn, subkey(key, 2 * number + 1))
            return state, jax.tree.map(jnp.add, carry[1] or blank(figures), figures)

        # Unless the steps suffice, no gradient step is taken and the figures are zero.
        warm = (state.steps >= self.settings.warmup) & (lax.pmin(ring.size, AXIS) > 0)
        count, zeros = self.settings.updates_per_batch, jax.eval_shape(step, 0, (state, None))[1]
        state, sums = lax.fori_loop(0, warm * count, step, (state, blank(zeros)))
        return state, ring, averaged({name: x / count for name, x in sums.items()}) | exploration
