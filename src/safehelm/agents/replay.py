"""The replay buffer: a ring of n-step transitions, a row each, so that a draw is one gather."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.agents.learning import discounted, flattened, goes_on
from safehelm.agents.settings import OffPolicySettings
from safehelm.core import noise
from safehelm.core.devices import AXIS
from safehelm.core.lanes import Transition
from safehelm.core.spaces import Discrete
from safehelm.core.task import AnyTask


class Experience(NamedTuple):
    """Its target is reward + discount × the value of `next_observation`."""

    observation: Array
    action: Array  # (batch, entries); a discrete one has a single entry
    reward: Array
    discount: Array
    next_observation: Array
    next_mask: Array


class Ring(NamedTuple):
    rows: Array
    cursor: Array
    size: Array


def _successors(batch: Transition, envs: int) -> Array:
    """For each row, where its episode's next step is in the flattened batch; -1 if it is not."""
    places = jnp.arange(batch.valid.size).reshape(batch.valid.shape)

    def back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        lane, place = row
        return later.at[lane].set(place), later[lane]

    found = lax.scan(back, jnp.full(envs, -1, jnp.int32), (batch.lane, places), reverse=True)[1]
    return jnp.where(goes_on(batch), found, -1).ravel()


def experience(batch: Transition, settings: OffPolicySettings) -> Experience:
    """A row for each of the batch's. It spans under n steps where its episode or batch ends."""
    rewards, discounts = flattened(discounted(batch, settings))
    successors, last = _successors(batch, settings.envs), jnp.arange(len(rewards))
    reward, discount = rewards, discounts
    for _ in range(settings.n_step - 1):
        more = successors[last] >= 0
        last = jnp.where(more, successors[last], last)
        reward += jnp.where(more, discount * rewards[last], 0)
        discount *= jnp.where(more, discounts[last], 1)
    seen, action, following, mask = flattened(
        (batch.observation, batch.decision.learned, batch.next_observation, batch.next_mask)
    )
    action = action.reshape(len(last), -1)
    return Experience(seen, action, reward, discount, following[last], mask[last])


class Replay:
    """Each device keeps its own share."""

    def __init__(self, task: AnyTask, settings: OffPolicySettings) -> None:
        seen, size = len(task.observation_names), len(task.actions.names)
        action, mask = (1, size) if isinstance(task.actions, Discrete) else (size, 1)
        self._settings, self._ends = settings, np.cumsum([seen, action, 1, 1, seen, mask])
        self.bytes = 4 * settings.replay * int(self._ends[-1])

    def empty(self, batch: Transition) -> Ring:
        capacity = max(self._settings.replay // lax.axis_size(AXIS), batch.valid.size)
        return Ring(jnp.zeros((capacity, self._ends[-1])), jnp.int32(0), jnp.int32(0))

    def add(self, ring: Ring, batch: Transition) -> Ring:
        valid, capacity = batch.valid.ravel(), len(ring.rows)
        rows = jnp.column_stack(experience(batch, self._settings))
        kept = jnp.asarray(self._settings.replay > 0) | ~valid.any()
        cursor, size, count = ring.cursor * kept, ring.size * kept, valid.sum()
        places = jnp.where(valid, (cursor + jnp.cumsum(valid) - 1) % capacity, capacity)
        rows = ring.rows.at[places].set(rows, mode="drop")
        return Ring(rows, (cursor + count) % capacity, jnp.minimum(size + count, capacity))

    def draw(self, ring: Ring, key: Array) -> Experience:
        count = max(1, self._settings.batch // lax.axis_size(AXIS))
        places = noise.bits(key, count) % jnp.maximum(ring.size, 1).astype(jnp.uint32)
        drawn = Experience(*jnp.split(ring.rows[places], self._ends[:-1], axis=1))
        return drawn._replace(
            reward=drawn.reward[:, 0], discount=drawn.discount[:, 0], next_mask=drawn.next_mask > 0
        )
