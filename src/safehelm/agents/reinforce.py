"""REINFORCE (Williams, 1992): the policy gradient from whole episodes, less a moving baseline."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.agents.learning import GradientLearner, Learning, discounted, goes_on
from safehelm.agents.networks import Network
from safehelm.agents.on_policy import Samples, Stochastic, summed_back
from safehelm.agents.settings import ReinforceSettings
from safehelm.core.devices import AXIS
from safehelm.core.lanes import Transition
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures
from safehelm.core.trees import blank, select

_SUMS = ("steps", "episodes", "return", "policy_loss", "entropy")


class Backlog(NamedTuple):
    """What the later parts of the episodes have given. Their batches come last first."""

    returns: Array  # by lane
    gradient: Array
    sums: Figures


class Reinforce(GradientLearner[ReinforceSettings]):
    def __init__(self, task: AnyTask, settings: ReinforceSettings) -> None:
        super().__init__(task, settings)
        self.episodes_per_update = settings.envs * settings.episodes_per_env

    def build(self, key: Array) -> tuple[Network, Any]:
        return Stochastic(key, self.task, self.settings, "none"), jnp.float32(0)  # the baseline

    def memory(self, batch: Transition) -> Backlog:
        weights = blank(jax.eval_shape(self.init, jnp.zeros(2, jnp.uint32)).policy.weights)
        sums = dict.fromkeys(_SUMS, jnp.float32(0))
        return Backlog(jnp.zeros(self.settings.envs), weights, sums)

    def update(self, state: Learning, memory: Backlog, batch: Transition) -> Any:
        settings, baseline, valid = self.settings, state.own, batch.valid
        reward, discount = discounted(batch, settings)
        terms, weights = jnp.where(valid, reward, 0), jnp.where(goes_on(batch), discount, 0)
        later, returns = summed_back(batch.lane, terms, weights, memory.returns)
        samples = Samples.of(batch, returns - baseline, returns)
        samples = samples._replace(inputs=state.policy.network.body.encode(samples.inputs))

        def loss(network: Network) -> tuple[Array, Figures]:
            log_probability, entropy, _ = samples.rated(network)
            first = (batch.step == 0).ravel()
            parts = (samples.valid, first, samples.target, -log_probability * samples.advantage)
            rows = jnp.stack([*parts, entropy])
            sums = dict(zip(_SUMS, rows @ samples.valid.astype(jnp.float32), strict=True))
            bonus = settings.entropy * self.share(state) * sums["entropy"]
            return sums["policy_loss"] - bonus, sums

        gradient, sums = state.policy.gradient(loss)
        sums = jax.tree.map(jnp.add, memory.sums, sums)
        memory = Backlog(later, memory.gradient + gradient, sums)

        sums = lax.psum(sums, AXIS)
        steps = jnp.maximum(sums["steps"], 1)
        policy = self.descend(state, state.policy, memory.gradient * lax.axis_size(AXIS) / steps)
        if settings.baseline:  # it moves only after use, or the gradient would be biased
            rate = jnp.maximum(settings.baseline_rate, 1 / (state.batches + 1))
            baseline += rate * (sums["return"] / steps - baseline)
        learned = self.after(state._replace(policy=policy, own=baseline), batch)
        learned = learned._replace(steps=state.steps + steps)
        figures = {name: sums[name] / steps for name in ("policy_loss", "entropy")}
        whole = sums["episodes"] == self.episodes_per_update
        state, memory = select(whole, (learned, blank(memory)), (state, memory))
        return state, memory, figures | {"baseline": state.own}
