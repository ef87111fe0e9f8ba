"""DDPG (Lillicrap et al., 2016), with the changes of TD3 (Fujimoto et al., 2018) as settings."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from safehelm.agents.learning import Learning, ramp
from safehelm.agents.networks import ActionCritics, Network, build_body
from safehelm.agents.off_policy import OffPolicyLearner
from safehelm.agents.replay import Experience
from safehelm.agents.settings import DdpgSettings
from safehelm.core import noise
from safehelm.core.acting import Preference
from safehelm.core.choices import Gaussian
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures, Trainee


class Deterministic(Network):
    log_spread: Array  # of the exploration
    persistence: Array

    def __init__(self, key: Array, task: AnyTask, settings: DdpgSettings) -> None:
        self.body = build_body(key, task, settings, len(task.actions.names), "none")
        self.log_spread, self.persistence = jnp.float32(math.log(settings.spread)), jnp.float32(0)

    def rate(self, inputs: Any) -> Preference:
        scores, value = self.body(inputs)
        return Preference(Gaussian(jnp.tanh(scores), self.log_spread, self.persistence), value)


class Own(NamedTuple):
    critics: Trainee
    target_critics: Array
    target_policy: Array
    since_policy: Array  # updates


class Ddpg(OffPolicyLearner[DdpgSettings]):
    def build(self, key: Array) -> tuple[Network, Own]:
        network = Deterministic(noise.subkey(key, 0), self.task, self.settings)
        count = 2 if self.settings.twin else 1
        critics = Trainee.of(ActionCritics(noise.subkey(key, 1), self.task, self.settings, count))
        return network, Own(critics, critics.weights, Trainee.of(network).weights, jnp.int32(0))

    def adopt(self, state: Learning, actor: Network) -> Learning:
        state = super().adopt(state, actor)
        return state._replace(own=state.own._replace(target_policy=state.policy.weights))

    def explorer(self, state: Learning) -> Network:
        kept = (1 - self.settings.ou_theta) * (self.settings.exploration == "ou")
        return eqx.tree_at(lambda net: net.persistence, state.policy.network, jnp.float32(kept))

    def scheduled(self, state: Learning) -> tuple[Learning, Figures]:
        settings = self.settings
        now = ramp(settings.spread, settings.final_spread, state.steps, settings.explore_steps)
        network = eqx.tree_at(lambda net: net.log_spread, state.policy.network, jnp.log(now))
        return state._replace(policy=state.policy.holding(network)), {"spread": now}

    def improve(self, state: Learning, drawn: Experience, key: Array) -> tuple[Learning, Figures]:
        settings, policy, own = self.settings, state.policy, state.own
        action = jnp.tanh(policy.network_of(own.target_policy).body(drawn.next_observation)[0])
        if settings.target_noise:
            blur = settings.target_noise * noise.normal(key, action.size).reshape(action.shape)
            blur = blur.clip(-settings.target_noise_clip, settings.target_noise_clip)
            action = (action + blur).clip(-1, 1)
        later = own.critics.network_of(own.target_critics).least(drawn.next_observation, action)
        wanted, taken = drawn.reward + drawn.discount * later, drawn.action.clip(-1, 1)
        gradient, figures = own.critics.gradient(
            lambda critics: critics.loss(drawn.observation, taken, wanted)
        )
        critics = self.descend(state, own.critics, gradient)

        def policy_loss(network: Deterministic) -> tuple[Array, Figures]:
            scores = network.body(drawn.observation)[0]
            value = critics.network(drawn.observation, jnp.tanh(scores))[0].mean()
            return settings.saturation_cost * (scores**2).mean() - value, {"policy_loss": -value}

        def with_policy_step() -> tuple[Trainee, Own, Figures]:
            gradient, figures = policy.gradient(policy_loss)
            better = self.descend(state, policy, gradient, settings.actor_rate_share)
            target_critics = self.trailing(own.target_critics, critics.weights)
            target_policy = self.trailing(own.target_policy, better.weights)
            figures = {name: x * settings.policy_delay for name, x in figures.items()}
            return better, Own(critics, target_critics, target_policy, jnp.int32(0)), figures

        def without() -> tuple[Trainee, Own, Figures]:
            waiting = own._replace(critics=critics, since_policy=own.since_policy + 1)
            return policy, waiting, {"policy_loss": jnp.float32(0)}

        due = settings.policy_delay == 1 or own.since_policy + 1 == settings.policy_delay
        better, kept, more = lax.cond(due, with_policy_step, without)
        return state._replace(policy=better, own=kept), figures | more
