"""Neural networks. Inside them the batch is the last axis, which runs faster on a CPU."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from safehelm.agents.normaliser import Normaliser
from safehelm.agents.settings import GradientSettings
from safehelm.core import folds, fusion, noise
from safehelm.core.acting import Preference
from safehelm.core.errors import InputError
from safehelm.core.fusion import with_stored_gradient
from safehelm.core.layers import ACTIVATIONS, Dense, Layers
from safehelm.core.task import AnyTask, SlotFeatures

_QUIET = 0.01  # the gain of a layer of logits, so that a new policy is close to uniform


Critic = Literal["separate", "shared", "none"]  # whether a value has layers of its own


class MlpBody(eqx.Module):
    layers: Layers
    head: Dense
    critic: Layers | None
    value: Dense | None
    normaliser: Normaliser | None

    def __init__(
        self, key: Array, task: AnyTask, settings: GradientSettings, outputs: int, critic: Critic
    ) -> None:
        keys, widths = noise.subkeys(key, 4), (len(task.observation_names), *settings.hidden)
        self.layers = Layers(keys[0], widths, settings.activation)
        self.head = Dense(keys[1], widths[-1], outputs, _QUIET)
        self.critic = Layers(keys[2], widths, settings.activation) if critic == "separate" else None
        self.value = None if critic == "none" else Dense(keys[3], widths[-1], 1, 1.0)
        self.normaliser = Normaliser.neutral(widths[0]) if settings.normalise else None

    def encode(self, observations: Array) -> Array:
        """The inputs for a batch of raw observations. No learned weights are involved."""
        return (observations if self.normaliser is None else self.normaliser(observations)).T

    def __call__(self, inputs: Array) -> tuple[Array, Array]:
        """Scores, batch first, and a value."""
        hidden = self.layers(inputs)
        scores = self.head(hidden).T
        if self.value is None:
            return scores, jnp.zeros(len(scores))
        return scores, self.value(hidden if self.critic is None else self.critic(inputs))[0]


class SlotBody(eqx.Module):
    """Encode every slot alike, pool them into a context, and score each slot in that context."""

    encoder: Array
    trunk: Layers
    outlook: Dense
    scorer: Array
    score: Array
    plain: Dense  # the logits of the actions that pick no slot
    value: Dense
    features: Callable[[Array], SlotFeatures] = eqx.field(static=True)
    caution: float = eqx.field(static=True)

    def __init__(self, key: Array, task: AnyTask, settings: GradientSettings) -> None:
        if task.slot_features is None:
            raise InputError("learner.network = 'slots': this task has no slots; use 'mlp'")
        self.features, self.caution = task.slot_features, settings.caution
        with fusion.plainly():  # quicker, and only shapes are wanted
            seen = jax.ShapeDtypeStruct((1, len(task.observation_names)), jnp.float32)
            shared, slots, _ = jax.eval_shape(self.features, seen)
        keys, width, context = noise.subkeys(key, 7), settings.slot_hidden, settings.hidden[-1]
        self.encoder = Dense(keys[0], slots.shape[0], width, 1.0).weight
        self.trunk = Layers(
            keys[1], (shared.shape[0] + width, *settings.hidden), settings.activation
        )
        self.outlook = Dense(keys[2], context, width, 0.5)
        self.scorer = Dense(keys[3], width, width).weight
        self.score = Dense(keys[4], width, 1, _QUIET).weight[0]
        self.plain = Dense(keys[5], context, len(task.actions.names) - slots.shape[1], _QUIET)
        self.value = Dense(keys[6], context, 1, _QUIET)

    def encode(self, observations: Array) -> SlotFeatures:
        return self.features(observations)

    def __call__(self, inputs: SlotFeatures) -> tuple[Array, Array]:
        activation, (shared, slots, risk) = ACTIVATIONS[self.trunk.activation], inputs
        by_slot = (-1, *slots.shape[1:])
        codes = activation(self.encoder @ slots.reshape(len(slots), -1))
        context = self.trunk(jnp.concatenate([shared, codes.reshape(by_slot).mean(axis=1)]))
        judged = activation((self.scorer @ codes).reshape(by_slot) + self.outlook(context)[:, None])
        scores = with_stored_gradient((judged * self.score[:, None, None]).sum(axis=0))
        logits = jnp.concatenate([self.plain(context), scores]) - self.caution * risk
        return logits.T, self.value(context)[0]


def build_body(
    key: Array, task: AnyTask, settings: GradientSettings, outputs: int, critic: Critic
) -> MlpBody | SlotBody:
    if settings.network == "slots":
        return SlotBody(key, task, settings)
    return MlpBody(key, task, settings, outputs, critic)


class Network(eqx.Module):
    """An `Actor` in two parts, so that training can encode an observation once and reuse it."""

    body: Any

    @abstractmethod
    def rate(self, inputs: Any) -> Preference: ...

    def __call__(self, observations: Array) -> Preference:
        return self.rate(self.body.encode(observations))

    def seasoned(self, observations: Array, valid: Array, batches_before: Array) -> Self:
        """The network once it has taken note of a training batch's observations."""
        if getattr(self.body, "normaliser", None) is None:
            return self
        updated = self.body.normaliser.after(observations, valid, batches_before)
        return eqx.tree_at(lambda network: network.body.normaliser, self, updated)


class ActionCritics(eqx.Module):
    """Independent estimates of a continuous action's value."""

    critics: tuple[tuple[Layers, Dense], ...]

    def __init__(self, key: Array, task: AnyTask, settings: GradientSettings, count: int) -> None:
        widths = (len(task.observation_names) + len(task.actions.names), *settings.hidden)
        self.critics = tuple(
            (Layers(first, widths, settings.activation), Dense(second, widths[-1], 1, _QUIET))
            for first, second in noise.subkeys(key, 2 * count).reshape(count, 2, 2)
        )

    def __call__(self, inputs: Array, actions: Array) -> list[Array]:
        joined = jnp.concatenate([inputs, actions.T])
        return [head(layers(joined))[0] for layers, head in self.critics]

    def least(self, inputs: Array, actions: Array) -> Array:
        return folds.least(self(inputs, actions))

    def loss(self, inputs: Array, actions: Array, wanted: Array) -> tuple[Array, dict[str, Array]]:
        values = jnp.stack(self(inputs, actions))
        error = ((values - wanted) ** 2).mean()
        return error, {"q_loss": error, "q_value": values.mean()}
