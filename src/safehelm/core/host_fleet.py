"""The rollout loop for a `HostTask`: each round is one compiled call, and then the simulators."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import devices, user_code
from safehelm.core.acting import Pilot
from safehelm.core.episodes import Schedule, reset_key
from safehelm.core.errors import SafehelmError
from safehelm.core.host_task import RESET, REST, STEP, Hosting, HostTask, Simulators
from safehelm.core.lanes import FLYING, FRESH, NEW, Transition
from safehelm.core.packing import packed, row_shapes, unpacked, word_count
from safehelm.core.rollout import Rollout
from safehelm.core.task import SafetySignals
from safehelm.core.wrapper import get_reset_arguments, unwrapped


class Ledger(NamedTuple):
    """The lanes, and what their simulators are to do next, as words."""

    words: np.ndarray


class HostFleet:
    """It serves as a `Fleet` of one device."""

    def __init__(
        self,
        rollout: Rollout,
        rounds: int,
        pilot: Pilot,
        keep: Callable[[Transition], Transition] | None,
        hosting: Hosting | None = None,
    ) -> None:
        host = unwrapped(rollout.task)[0]
        assert isinstance(host, HostTask)
        self.mesh, self.lanes = devices.mesh(1), rollout.lanes
        self._rollout, self._host, self._rounds = rollout, host, rounds
        self.safety_signals = host.safety_signals  # with those that any step so far has reported
        self._keep, self._params = keep or Transition.ends, rollout.task.params
        with user_code.running(host.name):
            self._pool = (hosting or Simulators.of)(host.make, self.lanes)
        self._owner: Ledger | None = None  # whose episodes the simulators are in

        shared = (self._params, pilot, self.schedule(np.zeros(2, np.uint32), 1))
        self._shapes = row_shapes(jax.eval_shape(rollout.open, *shared, 0))
        self._get_reset_arguments = functools.partial(get_reset_arguments, rollout.task)
        arguments, key = jax.eval_shape(
            self._get_reset_arguments, self._params, self._shapes.state, np.zeros(2, np.uint32)
        )
        self._orders = (np.int32(0), key, np.asarray(host.actions.blank()), arguments)
        self._ends = np.cumsum([word_count(self._shapes), word_count(self._orders)])
        self._width = len(host.observation_names) + len(jax.tree.leaves(host.outcome))
        self._open, self._again = map(devices.briefly_used, (self._opened, self._restarted))
        table = np.zeros((self._ends[0] + self._width, self.lanes), np.uint32)
        self._structure = jax.tree.structure(shared)
        self._round = devices.compiled(devices.alone(self._one_round), self._placed(*shared), table)
        self.transition_shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((rounds, self.lanes, *leaf.shape), leaf.dtype),
            self._kept,
        )

    def _placed(self, params: Any, pilot: Pilot, schedule: Schedule) -> list[Array]:
        """Flat and on the device, since they are handed over in every round."""
        leaves = jax.tree.leaves((self._params if params is None else params, pilot, schedule))
        return jax.device_put(leaves, jax.devices()[0])

    def _ordered(self, params: Any, schedule: Schedule, lanes: Any) -> Array:
        lanes = self._rollout.start_new(params, schedule, lanes)
        order = jnp.select(
            [lanes.log.phase == FLYING, lanes.log.phase == FRESH], [STEP, RESET], REST
        )
        arguments, keys = jax.vmap(self._get_reset_arguments, (None, 0, 0))(
            params, lanes.state, jax.vmap(reset_key)(lanes.log.key)
        )
        orders = (jnp.int32(order), keys, lanes.flight.action, arguments)
        return packed((lanes, orders), self.lanes)

    def _opened(self, shared: list[Array], first: Array) -> Array:
        params, pilot, schedule = jax.tree.unflatten(self._structure, shared)
        return self._ordered(params, schedule, self._rollout.open(params, pilot, schedule, first))

    def _restarted(self, shared: list[Array], words: Array) -> Array:
        params, _, schedule = jax.tree.unflatten(self._structure, shared)
        lanes = unpacked(words, self._shapes)
        episode = lanes.log.episode + schedule.stride
        log = lanes.log._replace(phase=jnp.full_like(episode, NEW), episode=episode)
        return self._ordered(params, schedule, lanes._replace(log=log))

    def _one_round(self, shared: list[Array], table: Array) -> Array:
        params, pilot, schedule = jax.tree.unflatten(self._structure, shared)
        lanes, answers = unpacked(table, self._shapes), table[self._ends[0] :].view(jnp.float32).T
        lanes = lanes._replace(flight=self._host.told(lanes.flight, answers))
        lanes, transition = self._rollout.serve(params, pilot, schedule, lanes)
        kept = self._keep(transition)
        self._kept = row_shapes(kept)
        return jnp.concatenate([self._ordered(params, schedule, lanes), packed(kept, self.lanes)])

    def schedule(self, key: Any, episodes: int, stagger_steps: int = 0) -> Schedule:
        return Schedule(key, *np.array([episodes, self.lanes, stagger_steps], np.int32))

    def open(self, pilot: Pilot, schedule: Schedule, first: int = 0, params: Any = None) -> Ledger:
        self._owner = Ledger(np.asarray(self._open(self._placed(params, pilot, schedule), first)))
        return self._owner

    def resumed(self, lanes: Ledger) -> Ledger:
        return lanes

    def _answers(self, words: np.ndarray) -> np.ndarray:
        with user_code.running(self._host.name):
            rows = self._pool(*unpacked(words[self._ends[0] : self._ends[1]].copy(), self._orders))
        answers = np.zeros((self.lanes, self._width + 1), np.float32)
        for lane, row in enumerate(rows):
            if row is not None:
                answers[lane, : len(row)] = row
        if not np.isfinite(answers).all():
            raise SafehelmError(
                f"{self._host.name} gave an observation or reward that is not finite"
            )
        self.safety_signals |= SafetySignals(int(np.bitwise_or.reduce(answers[:, -1].astype(int))))
        return answers.view(np.uint32).T[:-1]

    def owns(self, lanes: Ledger) -> bool:
        """Whether the simulators are still in the episodes of `lanes`."""
        return lanes is self._owner

    def _busy(self, words: np.ndarray) -> bool:
        return bool((words[self._ends[0]] != REST).any())

    def collect(
        self, pilot: Pilot, schedule: Schedule, lanes: Ledger, params: Any = None
    ) -> tuple[Ledger, Transition]:
        """If the simulators have flown other episodes meanwhile, the lanes start new ones."""
        shared, (own, ordered) = self._placed(params, pilot, schedule), self._ends
        words = lanes.words if self.owns(lanes) else np.asarray(self._again(shared, lanes.words))
        kept = np.zeros((word_count(self._kept), self._rounds, self.lanes), np.uint32)
        self._host.active_pool = self._pool
        try:
            for number in range(self._rounds):
                table = np.concatenate([words[:own], self._answers(words)])
                words = np.asarray(self._round(shared, table))
                kept[:, number] = words[ordered:]
                if not self._busy(words):
                    break
        finally:
            self._host.active_pool = None
        self._owner = Ledger(words[:ordered])
        rows = unpacked(kept.reshape(len(kept), -1), self._kept)
        shape = (self._rounds, self.lanes)
        return self._owner, jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), rows)

    def fly_all(self, pilot: Pilot, schedule: Schedule, params: Any = None) -> Iterator[Transition]:
        lanes = self.open(pilot, schedule, 0, params)
        while self._busy(lanes.words):
            lanes, transitions = self.collect(pilot, schedule, lanes, params)
            yield transitions
