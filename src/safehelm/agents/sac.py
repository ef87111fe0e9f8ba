"""Soft actor-critic (Haarnoja et al., 2018): twin critics; a fixed or learned temperature."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from safehelm.agents.learning import Learning
from safehelm.agents.networks import ActionCritics, Network, build_body
from safehelm.agents.off_policy import OffPolicyLearner
from safehelm.agents.replay import Experience
from safehelm.agents.settings import SacSettings
from safehelm.core import noise
from safehelm.core.acting import Preference
from safehelm.core.choices import Squashed
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures, Trainee

_LOG_SPREAD_MIDDLE, _LOG_SPREAD_REACH = -2.0, 3.0


class Soft(Network):
    def __init__(self, key: Array, task: AnyTask, settings: SacSettings) -> None:
        self.body = build_body(key, task, settings, 2 * len(task.actions.names), "none")

    def choices(self, inputs: Any) -> Squashed:
        mean, raw = jnp.split(self.body(inputs)[0], 2, axis=1)
        return Squashed(mean, _LOG_SPREAD_MIDDLE + _LOG_SPREAD_REACH * jnp.tanh(raw + 0.7))

    def rate(self, inputs: Any) -> Preference:
        choices = self.choices(inputs)
        return Preference(choices, jnp.zeros(len(choices.mean)))


class Own(NamedTuple):
    critics: Trainee
    target_critics: Array
    log_temperature: Trainee


class Sac(OffPolicyLearner[SacSettings]):
    def build(self, key: Array) -> tuple[Network, Own]:
        critics = Trainee.of(ActionCritics(noise.subkey(key, 1), self.task, self.settings, 2))
        log_temperature = Trainee.of(jnp.float32(math.log(self.settings.temperature)))
        network = Soft(noise.subkey(key, 0), self.task, self.settings)
        return network, Own(critics, critics.weights, log_temperature)

    def improve(self, state: Learning, drawn: Experience, key: Array) -> tuple[Learning, Figures]:
        settings, policy, (critics, target, log_temperature) = (
            self.settings,
            state.policy,
            state.own,
        )
        temperature = jnp.exp(log_temperature.network)
        nudges = noise.normal(key, 2 * drawn.action.size).reshape(2, *drawn.action.shape)

        action, log_density = policy.network.choices(drawn.next_observation).drawn(nudges[0])
        later = critics.network_of(target).least(drawn.next_observation, action)
        wanted = drawn.reward + drawn.discount * (later - temperature * log_density)
        gradient, figures = critics.gradient(
            lambda network: network.loss(drawn.observation, drawn.action, wanted)
        )
        critics = self.descend(state, critics, gradient)

        def policy_loss(network: Soft) -> tuple[Array, Figures]:
            action, log_density = network.choices(drawn.observation).drawn(nudges[1])
            value = critics.network.least(drawn.observation, action)
            loss = (temperature * log_density - value).mean()
            return loss, {"policy_loss": loss, "entropy": -log_density.mean()}

        gradient, more = policy.gradient(policy_loss)
        if settings.learn_temperature:
            surplus = more["entropy"] - settings.target_entropy * drawn.action.shape[1]
            log_temperature = self.descend(state, log_temperature, surplus[None])
        own = Own(critics, self.trailing(target, critics.weights), log_temperature)
        state = state._replace(policy=self.descend(state, policy, gradient), own=own)
        return state, figures | more | {"temperature": temperature}
