"""Advantage actor-critic (Mnih et al., 2016): one gradient step on each fresh batch."""

from typing import Any

from jax import Array

from safehelm.agents.learning import GradientLearner, Learning, averaged
from safehelm.agents.networks import Network
from safehelm.agents.on_policy import Stochastic, actor_critic_loss, critic_samples
from safehelm.agents.settings import A2cSettings
from safehelm.core.lanes import Transition
from safehelm.core.trainee import Figures


class A2c(GradientLearner[A2cSettings]):
    def build(self, key: Array) -> tuple[Network, Any]:
        return Stochastic(key, self.task, self.settings, "separate"), ()

    def update(self, state: Learning, memory: Any, batch: Transition) -> Any:
        samples = critic_samples(batch, self.settings)
        samples = samples._replace(inputs=state.policy.network.body.encode(samples.inputs))

        def loss(network: Network) -> tuple[Array, Figures]:
            log_probability, entropy, value = samples.rated(network)
            per_sample = {
                "policy_loss": -log_probability * samples.advantage,
                "value_loss": (value - samples.target) ** 2,
                "entropy": entropy,
            }
            losses = samples.means(per_sample)
            return actor_critic_loss(losses, self.settings, self.share(state)), losses

        gradient, losses = state.policy.gradient(loss)
        policy = self.descend(state, state.policy, gradient)
        return self.after(state._replace(policy=policy), batch), memory, averaged(losses)
