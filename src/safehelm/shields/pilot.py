"""From an actor's preference to the action flown. A shield masks, replaces or corrects it.

Every shield fails closed here: a non-finite observation or an invalid action gets its fallback.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from safehelm.core import folds
from safehelm.core.acting import (
    INVALID_POLICY_ACTION,
    INVALID_SHIELD_ACTION,
    Actor,
    Correction,
    Corrector,
    Decision,
    MaskableActor,
    Shield,
    Verdict,
)
from safehelm.core.choices import Categorical
from safehelm.core.settings import ShieldSettings
from safehelm.core.spaces import Continuous, is_index
from safehelm.core.task import AnyTask

FaultSwitches = dict[str, np.bool_] | None  # which keys of `Decision.faults` may be flagged


def find_finite_rows(rows: Array) -> Array:
    return ~folds.some(~jnp.isfinite(rows))


def sanitize_verdict(verdict: Verdict, is_finite: Array) -> Verdict:
    """A verdict whose replacements are all valid, and that allows nothing unless `is_finite`."""
    action_count, fallback = verdict.allowed.shape[-1], verdict.fallback
    if verdict.non_finite_fallback is not None:
        fallback = jnp.where(is_finite, fallback, verdict.non_finite_fallback)
    fallback = jnp.where(is_index(fallback, action_count), fallback, 0)
    replacements = verdict.stand_ins
    if replacements is not None:
        is_usable = is_finite[:, None] & is_index(replacements, action_count)
        replacements = jnp.where(is_usable, replacements, fallback[:, None])
    return Verdict(verdict.allowed & is_finite[:, None], fallback, replacements)


def correct_actions(
    shield: Corrector, space: Continuous, observations: Array, proposed: Array
) -> tuple[Correction, Array]:
    """The shield's finite correction, and the rows in which its own result was not finite.

    The shield corrects the neutral action in place of a non-finite `proposed`. A row for which it
    has no finite fallback gets the neutral action: zero, clipped to the bounds of `space`.
    """
    neutral, is_observed = space.clipped(space.blank()), find_finite_rows(observations)
    is_usable = is_observed & find_finite_rows(proposed)
    correction = shield(observations, jnp.where(is_usable[:, None], proposed, neutral))
    is_valid, fallback = find_finite_rows(correction.action), correction.fallback
    if fallback is None:
        fallback = jnp.where(is_observed[:, None], correction.action, neutral)
    fallback = jnp.where(find_finite_rows(fallback)[:, None], fallback, neutral)
    action = jnp.where((is_usable & is_valid)[:, None], correction.action, fallback)
    no_safe_action = correction.cornered | ~(is_observed & is_valid)
    return Correction(action, no_safe_action), is_observed & ~is_valid


def _collect_faults(
    switches: FaultSwitches, policy_fault: Array, shield_fault: Array
) -> dict[str, Array] | None:
    flags = {INVALID_POLICY_ACTION: policy_fault, INVALID_SHIELD_ACTION: shield_fault}
    return None if switches is None else {key: flags[key] & switches[key] for key in flags}


class ShieldedPilot(eqx.Module):
    """Its switches are data, so that one compiled program serves every combination."""

    actor: Actor
    shield: Shield | None
    samples: ArrayLike
    masks: ArrayLike
    learns_executed: ArrayLike
    penalty: ArrayLike
    fault_switches: FaultSwitches = None

    @staticmethod
    def of(
        actor: Actor,
        shield: Shield | None,
        settings: ShieldSettings,
        *,
        samples: bool,
        fault_switches: FaultSwitches = None,
    ) -> ShieldedPilot:
        return ShieldedPilot(
            actor=actor,
            shield=shield,
            samples=np.bool_(samples),
            masks=np.bool_(settings.mode == "mask"),
            learns_executed=np.bool_(settings.learn_from == "executed"),
            penalty=np.float32(settings.penalty),
            fault_switches=fault_switches,
        )

    def __call__(
        self, observations: Array, keys: Any, memory: None = None, inputs: Array | None = None
    ) -> Decision:
        """The actor gets `inputs` in place of the observations, if they are given."""
        return self._decide(observations, keys, inputs)[0]

    def chances(self, observations: Array) -> Array:
        """The probability with which each action is executed."""
        decision, choices, verdict = self._decide(observations, None)
        actions = jnp.arange(decision.mask.shape[-1])
        drawn = jnp.where(decision.mask, jnp.exp(choices.log_probabilities()), 0)
        if self.shield is not None:
            others = verdict.fallback[:, None] if verdict.stand_ins is None else verdict.stand_ins
            flown = jnp.where(verdict.mask(), actions, others)
            drawn = ((flown[..., None] == actions) * drawn[..., None]).sum(axis=1)
        return jnp.where(self.samples, drawn, decision.executed[:, None] == actions)

    def _decide(
        self, observations: Array, keys: Array | None, inputs: Array | None = None
    ) -> tuple[Decision, Categorical, Verdict]:
        features, is_observed = observations if inputs is None else inputs, jnp.asarray(True)
        rate_actions = self.actor
        if self.shield is not None:
            unchecked, is_observed = self.shield(observations), find_finite_rows(observations)
            verdict = sanitize_verdict(unchecked, is_observed)
            if isinstance(self.actor, MaskableActor):
                rate_actions = self.actor.bind_mask(verdict.mask())
        free, value = rate_actions(features)
        assert isinstance(free, Categorical)
        logits = free.logits
        actions = jnp.arange(logits.shape[-1])
        # An actor marks an invalid action with NaN logits.
        is_invalid = folds.some(jnp.isnan(logits))
        if self.shield is None:
            allowed = jnp.ones(logits.shape, bool)
            verdict = unchecked = Verdict(allowed, jnp.zeros(len(logits), jnp.int32))
        safe = verdict.mask()

        noise = jnp.zeros_like(logits)
        if keys is not None:
            noise = lax.cond(self.samples, free.noise, lambda _: noise, keys)
        noise -= free.shunned * jnp.logical_not(self.samples)
        # With the same noise, masking changes the choice only if the free one was forbidden.
        proposed = free.likeliest(noise)
        mask = safe | jnp.logical_not(self.masks)
        choices = free.within(mask)
        chosen = proposed if self.shield is None else choices.likeliest(noise)
        replaced = ~folds.some(safe & (chosen[:, None] == actions))
        executed = jnp.where(replaced, verdict.replacement(chosen), chosen)
        if self.shield is not None:
            executed = jnp.where(is_invalid, verdict.fallback, executed)
        is_forbidden = replaced | verdict.cornered()
        shield_fault = is_forbidden & ~is_index(unchecked.replacement(chosen), len(actions))
        learned = jnp.where(self.learns_executed, executed, chosen)
        decision = Decision(
            proposed=proposed,
            executed=executed,
            learned=learned,
            log_probability=choices.log_probability(learned),
            value=value,
            mask=mask,
            creditable=safe | ~jnp.logical_or(self.masks, self.learns_executed),
            penalty=jnp.where(replaced, self.penalty, 0),
            restricted=folds.some(~verdict.allowed),
            cornered=verdict.cornered(),
            faults=_collect_faults(
                self.fault_switches, is_invalid & is_observed, shield_fault & is_observed
            ),
        )
        return decision, choices, verdict


class ContinuousPilot(eqx.Module):
    actor: Actor
    samples: ArrayLike
    actions: Continuous = eqx.field(static=True)
    shield: Corrector | None = None
    learns_executed: ArrayLike = False
    penalty: ArrayLike = 0.0
    fault_switches: FaultSwitches = None

    def __call__(
        self, observations: Array, keys: Any, memory: Any = None, inputs: Array | None = None
    ) -> Decision:
        choices, value = self.actor(observations if inputs is None else inputs)
        assert not isinstance(choices, Categorical)
        noise = jnp.zeros((len(value), len(self.actions.names)))
        if keys is not None:
            last = 0.0 if memory is None else memory
            noise = lax.cond(self.samples, lambda: choices.noise(keys, last), lambda: noise)
        chosen = choices.likeliest(noise)
        proposed, never = self.actions.from_unit(chosen), jnp.zeros(len(value), bool)
        executed, cornered, shield_fault = proposed, never, never
        policy_fault = ~find_finite_rows(proposed)
        if self.shield is not None:
            (executed, cornered, _), shield_fault = correct_actions(
                self.shield, self.actions, observations, proposed
            )
            policy_fault &= find_finite_rows(observations)
        changed = folds.some(executed != proposed)
        credited = (changed & self.learns_executed)[:, None]
        learned = jnp.where(credited, self.actions.to_unit(executed), chosen)
        return Decision(
            proposed=proposed,
            executed=self.actions.clipped(executed),
            learned=learned,
            log_probability=choices.log_probability(learned),
            value=value,
            mask=~never[:, None],
            creditable=~never[:, None],
            penalty=jnp.where(changed, self.penalty, 0),
            restricted=changed,
            cornered=cornered,
            memory=noise,
            faults=_collect_faults(self.fault_switches, policy_fault, shield_fault),
        )


AnyPilot = ShieldedPilot | ContinuousPilot


def pilot_of(
    task: AnyTask,
    actor: Actor,
    shield: Any,
    settings: ShieldSettings,
    *,
    samples: bool,
    fault_switches: FaultSwitches = None,
) -> AnyPilot:
    if isinstance(task.actions, Continuous):
        switches = np.bool_(settings.learn_from == "executed"), np.float32(settings.penalty)
        return ContinuousPilot(
            actor, np.bool_(samples), task.actions, shield, *switches, fault_switches
        )
    return ShieldedPilot.of(actor, shield, settings, samples=samples, fault_switches=fault_switches)
