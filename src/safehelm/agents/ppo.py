"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from safehelm.agents.learning import GradientLearner, Learning, averaged
from safehelm.agents.networks import Network
from safehelm.agents.on_policy import Samples, Stochastic, actor_critic_loss, critic_samples
from safehelm.agents.settings import PpoSettings
from safehelm.core.devices import AXIS
from safehelm.core.indexing import shuffled
from safehelm.core.lanes import Transition
from safehelm.core.noise import subkey
from safehelm.core.trainee import Figures, Trainee
from safehelm.core.trees import take

_LARGEST_LOG_RATIO = 20.0  # a shield can force an action that the policy had all but ruled out


class Ppo(GradientLearner[PpoSettings]):
    def build(self, key: Array) -> tuple[Network, Any]:
        return Stochastic(key, self.task, self.settings, "separate"), ()

    def update(self, state: Learning, memory: Any, batch: Transition) -> Any:
        settings, key = self.settings, self.device_key(state)
        samples = critic_samples(batch, settings)
        count = len(samples.valid)
        size = min(max(1, settings.minibatch // lax.axis_size(AXIS)), count)
        number = count // size

        def deal(rows: Array) -> Samples:
            dealt = take(samples, rows)
            return dealt._replace(inputs=state.policy.network.body.encode(dealt.inputs))

        # Samples are dealt into minibatches once; each epoch then visits those in a new order.
        minibatches = lax.map(deal, shuffled(key, count, number * size).reshape(number, size))
        order = lax.map(
            lambda epoch: shuffled(subkey(key, epoch), number, number), jnp.arange(settings.epochs)
        )

        def descend(policy: Trainee, index: Array) -> tuple[Trainee, Figures]:
            minibatch = take(minibatches, index)
            gradient, losses = policy.gradient(lambda net: self._loss(state, net, minibatch))
            return self.descend(state, policy, gradient), losses

        policy, losses = lax.scan(descend, state.policy, order.ravel())
        return self.after(state._replace(policy=policy), batch), memory, averaged(losses)

    def _loss(self, state: Learning, network: Network, samples: Samples) -> tuple[Array, Figures]:
        log_probability, entropy, value = samples.rated(network)
        log_ratio = jnp.minimum(log_probability - samples.log_probability, _LARGEST_LOG_RATIO)
        ratio, clip = jnp.exp(log_ratio), self.settings.clip
        clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
        per_sample = {
            "policy_loss": -jnp.minimum(ratio * samples.advantage, clipped * samples.advantage),
            "value_loss": (value - samples.target) ** 2,
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,
            "clipped_share": (ratio != clipped).astype(jnp.float32),
        }
        losses = samples.means(per_sample)
        return actor_critic_loss(losses, self.settings, self.share(state)), losses
