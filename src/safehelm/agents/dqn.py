"""Deep Q-learning (Mnih et al., 2015), with double, dueling and n-step forms."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from safehelm.agents.learning import Learning, ramp
from safehelm.agents.networks import Network, build_body
from safehelm.agents.off_policy import OffPolicyLearner
from safehelm.agents.replay import Experience
from safehelm.agents.settings import DqnSettings
from safehelm.core import folds
from safehelm.core.acting import Preference
from safehelm.core.choices import Categorical, EpsilonGreedy
from safehelm.core.task import AnyTask
from safehelm.core.trainee import Figures, Trainee


class QNetwork(Network):
    epsilon: Array
    dueling: bool = eqx.field(static=True)

    def __init__(self, key: Array, task: AnyTask, settings: DqnSettings) -> None:
        self.epsilon, self.dueling = jnp.float32(settings.epsilon), settings.dueling
        size = len(task.actions.names)
        self.body = build_body(key, task, settings, size, "shared" if self.dueling else "none")

    def values(self, inputs: Any) -> Array:
        scores, value = self.body(inputs)
        if not self.dueling:
            return scores
        return scores + (value - folds.total(scores) / scores.shape[-1])[:, None]

    def rate(self, inputs: Any) -> Preference:
        values = self.values(inputs)
        return Preference(EpsilonGreedy(values, epsilon=self.epsilon), folds.largest(values))


class Target(NamedTuple):
    weights: Array
    age: Array  # in updates, since it was last copied


class Dqn(OffPolicyLearner[DqnSettings]):
    def build(self, key: Array) -> tuple[Network, Target]:
        network = QNetwork(key, self.task, self.settings)
        return network, Target(Trainee.of(network).weights, jnp.int32(0))

    def adopt(self, state: Learning, actor: Network) -> Learning:
        state = super().adopt(state, actor)
        return state._replace(own=state.own._replace(weights=state.policy.weights))

    def scheduled(self, state: Learning) -> tuple[Learning, Figures]:
        settings = self.settings
        now = ramp(settings.epsilon, settings.final_epsilon, state.steps, settings.explore_steps)
        network = eqx.tree_at(lambda network: network.epsilon, state.policy.network, now)
        return state._replace(policy=state.policy.holding(network)), {"epsilon": now}

    def improve(self, state: Learning, drawn: Experience, key: Array) -> tuple[Learning, Figures]:
        settings, policy, target = self.settings, state.policy, state.own
        later = policy.network_of(target.weights).values(drawn.next_observation)
        choosing = policy.network.values(drawn.next_observation) if settings.double else later
        best = Categorical(choosing, drawn.next_mask).likeliest()
        wanted = drawn.reward + drawn.discount * folds.pick(later, best)

        def loss(network: QNetwork) -> tuple[Array, Figures]:
            value = folds.pick(network.values(drawn.observation), drawn.action[:, 0])
            error = ((value - wanted) ** 2).mean()
            return error, {"q_loss": error, "q_value": value.mean()}

        gradient, figures = policy.gradient(loss)
        policy = self.descend(state, policy, gradient)
        if settings.target == "soft":
            target = target._replace(weights=self.trailing(target.weights, policy.weights))
        else:
            age = (target.age + 1) % (settings.target_every if settings.target == "periodic" else 1)
            target = Target(jnp.where(age == 0, policy.weights, target.weights), age)
        return state._replace(policy=policy, own=target), figures
