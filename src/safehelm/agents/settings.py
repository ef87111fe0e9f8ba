"""The settings of the learning algorithms."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from safehelm.core.settings import LearnerSettings, Real, Share, Whole

_Width = Annotated[Whole, Field(ge=1, le=4096)]
_Spread = Annotated[Real, Field(ge=1e-3, le=10)]  # of continuous actions, in half ranges


class GradientSettings(LearnerSettings):
    # mlp: plain layers. slots: one small network shared by all action slots.
    network: Literal["mlp", "slots"] = "mlp"
    hidden: tuple[_Width, ...] = Field((64, 64), min_length=1, max_length=8)
    slot_hidden: Whole = Field(32, ge=1, le=256)
    caution: Real = Field(0.0, ge=0, le=1e4)  # slots: lowers a logit by this times the task's risk
    activation: Literal["tanh", "relu"] = "tanh"
    normalise: bool = False  # mlp: standardise observations by their running mean and variance

    reward_at: Literal["end", "start"] = "end"  # of its step, for discounting
    reward_scale: Real = Field(1.0, gt=0)
    failure_cost: Real = Field(0.0, ge=0, le=1e6)  # taken off the reward of a step that fails
    excess_cost: Real = Field(0.0, ge=0, le=1e6)  # the same, for each unit of negative margin
    gradient_clip: Real = Field(0.5, gt=0)  # on the norm
    learning_rate: Real = Field(3e-4, gt=0)
    # The learning rate and entropy weight fall linearly to `final_share` over `decay_steps`.
    # That is not tied to the run's length, so a run can be extended without changing its past.
    decay_steps: Whole = Field(1_000_000, ge=1)
    final_share: Share = 1.0
    averaging: Real = Field(0.0, ge=0, lt=1)  # the kept policy's weights lag by this, per batch


class OnPolicySettings(GradientSettings):
    spread: _Spread = 0.6  # at first
    entropy: Real = Field(0.0, ge=0)
    # slots: added to `caution` when not exploring. Training wears part of `caution` away.
    extra_caution: Real = Field(0.0, ge=0, le=1e4)


class ReinforceSettings(OnPolicySettings):
    episodes_per_env: Whole = Field(1, ge=1, le=1000)  # between updates
    baseline: bool = True
    baseline_rate: Real = Field(0.1, gt=0, le=1)


class A2cSettings(OnPolicySettings):
    gae_lambda: Share = 0.95  # per step
    value_weight: Real = Field(0.5, ge=0)


class PpoSettings(A2cSettings):
    minibatch: Whole = Field(1024, ge=1, le=65_536)
    epochs: Whole = Field(4, ge=1, le=100)
    clip: Real = Field(0.2, gt=0)


class RapSettings(PpoSettings):
    channel: Literal["dynamics", "action", "observation"] | None = None  # dynamics, if there is one
    strength: Real | None = Field(None, gt=0, le=1e6)  # a level; the task knows one that matters
    population: Whole = Field(2, ge=1, le=32)


class RarlSettings(RapSettings):
    population: Whole = Field(1, ge=1, le=32)
    turn: Whole = Field(10, ge=1)  # batches that one side learns from while the other waits


class OffPolicySettings(GradientSettings):
    envs: Whole = Field(16, ge=1, le=16_384)
    rollout: Whole = Field(16, ge=1, le=100_000)
    activation: Literal["tanh", "relu"] = "relu"
    gradient_clip: Real = Field(10.0, gt=0)
    replay: Whole = Field(200_000, ge=0, le=2 * 10**9)  # steps; with 0, only the latest batch
    warmup: Whole = Field(1000, ge=0)  # steps before the first update
    batch: Whole = Field(256, ge=1, le=65_536)
    updates_per_step: Real = Field(1.0, gt=0, le=100)
    n_step: Whole = Field(1, ge=1, le=100)
    tau: Real = Field(0.005, gt=0, le=1)  # of a soft target update

    @property
    def updates_per_batch(self) -> int:
        return round(self.updates_per_step * self.envs * self.rollout)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.updates_per_batch < 1:
            raise ValueError("learner.updates_per_step × envs × rollout should be at least 1")
        if 0 < self.replay < self.envs * self.rollout:
            raise ValueError("learner.replay should be 0, or at least learner.envs × rollout")
        if self.n_step > self.rollout:
            raise ValueError("learner.n_step should be at most learner.rollout")
        return self


class DqnSettings(OffPolicySettings):
    target: Literal["soft", "periodic", "none"] = "soft"
    target_every: Whole = Field(200, ge=1)  # updates, if periodic
    double: bool = False
    dueling: bool = False
    epsilon: Share = 1.0
    final_epsilon: Share = 0.05
    explore_steps: Whole = Field(100_000, ge=1)  # over which ε falls


class DdpgSettings(OffPolicySettings):
    actor_rate_share: Real = Field(1.0, gt=0, le=100)  # of the critic's learning rate
    exploration: Literal["gaussian", "ou"] = "gaussian"
    ou_theta: Real = Field(0.15, gt=0, le=1)  # the share of the noise that is forgotten in a step
    spread: _Spread = 0.3
    final_spread: _Spread = 0.1
    explore_steps: Whole = Field(100_000, ge=1)  # over which the spread falls
    saturation_cost: Real = Field(1e-3, ge=0)  # on the square of the actor's output before tanh
    # TD3 has twin = true, policy_delay = 2 and target_noise = 0.2.
    twin: bool = False
    policy_delay: Whole = Field(1, ge=1, le=100)
    target_noise: Share = 0.0
    target_noise_clip: Share = 0.5


class SacSettings(OffPolicySettings):
    temperature: Real = Field(0.2, gt=0)  # at first, if it is learned
    learn_temperature: bool = True
    target_entropy: Real = -1.0  # per entry of the action
