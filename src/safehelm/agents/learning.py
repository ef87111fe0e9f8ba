"""What the algorithms share: gradient descent, schedules, discounting and the policy to keep."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.agents.networks import Network
from safehelm.agents.settings import GradientSettings
from safehelm.core import noise
from safehelm.core.devices import AXIS
from safehelm.core.lanes import Transition
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures, Trainee


class Learning(NamedTuple):
    policy: Trainee
    average: Network
    key: Array
    batches: Array
    steps: Array  # for the schedules, so a float will do
    own: Any  # whatever else the algorithm learns


def discounted(batch: Transition, settings: GradientSettings) -> tuple[Array, Array]:
    """The reward and the next value's weight: target = γ^(Δ-1) r + γ^Δ V′, and V′ = 0 at an end."""
    outcome, gamma = batch.outcome, settings.gamma
    reward = outcome.reward - outcome.penalty - batch.decision.penalty
    if settings.failure_cost:
        reward -= settings.failure_cost * outcome.failed
    if settings.excess_cost:
        reward += settings.excess_cost * sum(jnp.minimum(x, 0) for x in outcome.margins.values())
    reward *= settings.reward_scale
    if settings.reward_at == "end":
        reward *= gamma ** (outcome.duration - 1)
    return reward, jnp.where(outcome.terminated, 0, gamma**outcome.duration)


def goes_on(batch: Transition) -> Array:
    return batch.valid & ~batch.outcome.terminated & ~batch.outcome.truncated


def ramp(start: float, end: float, steps: Array, over_steps: int) -> Array:
    return start + (end - start) * jnp.minimum(steps / over_steps, 1)


def flattened(rounds: Any) -> Any:
    """From (round, row) to one axis."""
    return jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), rounds)


class GradientLearner[S: GradientSettings](ABC):
    """A `Learner` but for `update`."""

    episodes_per_update = 0
    rival: Any = None

    def __init__(self, task: AnyTask, settings: S) -> None:
        self.task, self.settings = task, settings

    @abstractmethod
    def build(self, key: Array) -> tuple[Network, Any]:
        """The policy's network, and the algorithm's own part of the state."""

    def init(self, key: Array) -> Learning:
        network, own = self.build(noise.subkey(key, 0))
        key, zero = noise.subkey(key, 1), jnp.int32(0)
        return Learning(Trainee.of(network), network, key, zero, jnp.float32(0), own)

    def memory(self, batch: Transition) -> Any:
        return ()

    def memory_bytes(self) -> int:
        return 0

    def explorer(self, state: Learning) -> Network:
        return state.policy.network

    def actor(self, state: Learning) -> Network:
        return state.average

    def opposed(self, state: Learning, pilot: Any, active: bool) -> Any:
        return pilot

    def adopt(self, state: Learning, actor: Network) -> Learning:
        return state._replace(policy=state.policy.holding(actor), average=actor)

    def needs(self, batch: Transition) -> Transition:
        decision = batch.decision._replace(creditable=None, memory=None, push=None)
        return batch._replace(
            decision=decision, next_observation=None, next_mask=None, next_memory=None
        )

    def share(self, state: Learning) -> Array:
        """Of the first learning rate and entropy weight."""
        return ramp(1, self.settings.final_share, state.steps, self.settings.decay_steps)

    def descend(self, state: Learning, trainee: Trainee, gradient: Array, by: float = 1) -> Trainee:
        rate = by * self.settings.learning_rate * self.share(state)
        return trainee.descended(gradient, rate, self.settings.gradient_clip)

    def device_key(self, state: Learning) -> Array:
        return noise.subkey(noise.subkey(state.key, state.batches), lax.axis_index(AXIS))

    def after(self, state: Learning, batch: Transition) -> Learning:
        """The state once a batch has been learned from."""
        observations, valid = flattened((batch.observation, batch.valid))
        network = state.policy.network.seasoned(observations, valid, state.batches)
        lag = jnp.minimum(self.settings.averaging, state.batches / (state.batches + 10))
        return state._replace(
            policy=state.policy.holding(network),
            average=jax.tree.map(lambda a, b: lag * a + (1 - lag) * b, state.average, network),
            batches=state.batches + 1,
            steps=state.steps + lax.psum(valid.sum(), AXIS),
        )


def averaged(figures: Figures) -> Figures:
    """Over the gradient steps and the devices."""
    return lax.pmean(jax.tree.map(jnp.mean, figures), AXIS)
