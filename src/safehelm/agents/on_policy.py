"""What PPO, A2C and REINFORCE share: a stochastic policy, and sums along each lane's episode."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from safehelm.agents.learning import discounted, flattened, goes_on
from safehelm.agents.networks import Critic, Network, build_body
from safehelm.agents.settings import A2cSettings, OnPolicySettings
from safehelm.core.acting import Preference
from safehelm.core.choices import Categorical, Gaussian
from safehelm.core.devices import AXIS
from safehelm.core.fusion import apart
from safehelm.core.lanes import Transition
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures


class Stochastic(Network):
    log_spread: Array | None
    extra_caution: float = eqx.field(static=True)

    def __init__(self, key: Array, task: AnyTask, settings: OnPolicySettings, critic: Critic):
        size = len(task.actions.names)
        self.extra_caution = settings.extra_caution * (settings.network == "slots")
        self.body = build_body(key, task, settings, size, critic)
        log_spread = jnp.full(size, math.log(settings.spread), jnp.float32)
        self.log_spread = log_spread if isinstance(task.actions, Continuous) else None

    def rate(self, inputs: Any) -> Preference:
        scores, value = self.body(inputs)
        if self.log_spread is not None:
            return Preference(Gaussian(scores, self.log_spread), value)
        shunned = self.extra_caution * inputs.risk.T if self.extra_caution else 0.0
        return Preference(Categorical(scores, shunned=shunned), value)


class Samples(NamedTuple):
    inputs: Any  # observations, until they are encoded
    mask: Array
    action: Array
    log_probability: Array
    advantage: Array
    target: Array
    valid: Array

    @staticmethod
    def of(batch: Transition, advantage: Array, target: Array) -> Samples:
        decision, valid = batch.decision, batch.valid
        chosen = (decision.mask | ~valid[..., None], decision.learned, decision.log_probability)
        return flattened(Samples(batch.observation, *chosen, advantage, target, valid))

    def rated(self, network: Network) -> tuple[Array, Array, Array]:
        """Each action's log-probability now, the entropy and the value."""
        choices, value = network.rate(self.inputs)
        assert isinstance(choices, Categorical | Gaussian)
        choices = choices.within(self.mask)
        return choices.log_probability(self.action), choices.entropy(), value

    def means(self, per_sample: Figures) -> Figures:
        weight = self.valid / jnp.maximum(self.valid.sum(), 1)
        rows = apart(jnp.stack, [weight * values for values in per_sample.values()])
        return dict(zip(per_sample, rows.sum(axis=1), strict=True))


def summed_back(lanes: Array, terms: Array, weights: Array, later: Array) -> tuple[Array, Array]:
    """sum = term + weight × the same lane's next sum. Returns each lane's first, and all."""

    def back(later: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        lane, term, weight = row
        total = term + weight * later[lane]
        return later.at[lane].set(total), total

    return lax.scan(back, later, (lanes, terms, weights), reverse=True)


def advantages(batch: Transition, settings: A2cSettings) -> Array:
    """Generalised advantage estimates."""
    reward, discount = discounted(batch, settings)
    errors = jnp.where(batch.valid, reward + discount * batch.next_value - batch.decision.value, 0)
    carried = jnp.where(goes_on(batch), settings.gae_lambda * discount, 0)
    return summed_back(batch.lane, errors, carried, jnp.zeros(settings.envs))[1]


def critic_samples(batch: Transition, settings: A2cSettings) -> Samples:
    """With advantages standardised over all devices."""
    advantage, valid = advantages(batch, settings), batch.valid

    def mean(values: Array) -> Array:
        total, count = lax.psum((jnp.where(valid, values, 0).sum(), valid.sum()), AXIS)
        return total / jnp.maximum(count, 1)

    centred = advantage - mean(advantage)
    standard = centred / (jnp.sqrt(mean(centred**2)) + 1e-8)
    return Samples.of(batch, standard, advantage + batch.decision.value)


def actor_critic_loss(losses: Figures, settings: A2cSettings, share: Array) -> Array:
    bonus = settings.entropy * share * losses["entropy"]
    return losses["policy_loss"] + settings.value_weight * losses["value_loss"] - bonus
