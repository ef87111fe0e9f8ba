"""The one rollout loop, shared by training and evaluation.

A *lane* flies one episode after another. Steps differ in length, so lanes do not wait for each
other: all tick until enough of them are ready, and those alone finish a step and begin the next.
That is one *round*, and it yields a dense batch of transitions.

A GPU is no slower for many lanes than for a few. There every lane finishes a step in every round,
and lanes that need a new scene wait until there are enough of them to make a batch.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.core import devices, gpu_loop
from safehelm.core.acting import Opposed, Pilot
from safehelm.core.episodes import Schedule, pilot_key, reset_key, tally, task_key
from safehelm.core.fusion import as_one_kernel, fused_loop, staged
from safehelm.core.indexing import first_true
from safehelm.core.lanes import FLYING, FRESH, NEW, PARKED, Lanes, Log, Transition
from safehelm.core.task import AnyTask
from safehelm.core.trees import blank, lane_view, put, put_in_turn, select, take

_BLOCK_ROUNDS = 8
_BATCH_SHARE, _WAITING_SHARE = 0.125, 0.1  # of the lanes; more may join while the last ones wait
_FOR_LEARNERS = ("learned", "log_probability", "value", "mask", "creditable")


def on_lanes(method: Any, params: Any, scenes: Any, lanes: Array, *args: Any) -> Any:
    """Call a task's method for these lanes of `scenes`, each with its row of `args`."""

    def one(lane: Array, *args: Any) -> Any:
        return method(params, lane_view(scenes, lane), *args)

    return staged(jax.vmap(one))(lanes, *args)


class _Spare(NamedTuple):
    episode: Array
    key: Array
    step_limit: Array
    state: Any


@dataclass(frozen=True)
class Rollout:
    task: AnyTask
    lanes: int
    abreast: bool = field(default_factory=devices.on_gpu)

    @property
    def rows(self) -> int:
        """Transitions in a round."""
        rows = self.lanes if self.abreast else max(1, round(self.lanes * self.task.ready_share))
        return rows if rows < 8 or rows == self.lanes else rows // 8 * 8  # whole SIMD vectors

    def _kernel[T](self, function: Callable[[], T]) -> T:
        return as_one_kernel(function) if self.task.single_kernels else function()

    def open(self, params: Any, pilot: Pilot, schedule: Schedule, first_lane: Array) -> Lanes:
        """Lanes whose first round will start the episodes `first_lane`, `first_lane` + 1, …"""
        task, key = self.task, schedule.key
        world = jax.eval_shape(task.reset, params, key)
        observation = jax.ShapeDtypeStruct((1, len(task.observation_names)), jnp.float32)
        decision = jax.eval_shape(lambda seen: take(pilot(seen, key[None]), 0), observation)
        outcome = jax.eval_shape(task.finish, params, *world)[2]
        totals = jax.eval_shape(tally, outcome, decision)
        episode = first_lane + jnp.arange(self.lanes)
        zeros = jnp.zeros(self.lanes, jnp.int32)
        log = Log(
            phase=jnp.where(episode < schedule.episodes, NEW, PARKED) + zeros,
            stale=zeros > 0,
            passed_over=zeros > 0,
            episode=episode,
            key=blank(key, self.lanes),
            steps=zeros,
            step_limit=zeros,
            observation=jnp.zeros((self.lanes, observation.shape[1])),
            decision=blank(decision, self.lanes),
            totals=blank(totals, self.lanes),
        )
        scene, state, flight = blank(world, self.lanes)
        return Lanes(scene, state, flight, log)

    def collect(
        self, params: Any, pilot: Pilot, schedule: Schedule, lanes: Lanes, rounds: int
    ) -> tuple[Lanes, Transition]:
        """Run some rounds. Transitions are shaped (round, row); steps in flight stay in flight."""

        def one_round(carry: tuple[Lanes, Any], _: None) -> tuple[tuple[Lanes, Any], Transition]:
            lanes, spares = carry
            if self.task.fixed_step:
                lanes, spares = self._restart(params, schedule, lanes, spares)
            else:
                lanes = self.prepare(params, schedule, lanes, patiently=self.abreast)
                lanes = self.fly(params, lanes, self.rows)
            lanes, transitions = self.serve(params, pilot, schedule, lanes)
            return (lanes, spares), transitions

        log = lanes.log
        none = _Spare(jnp.full_like(log.episode, -1), log.key, log.step_limit, lanes.state)
        start = (lanes, none if self.task.fixed_step else None)
        (lanes, _), transitions = lax.scan(one_round, start, length=rounds)
        return lanes, transitions

    def collect_ends(
        self, params: Any, pilot: Pilot, schedule: Schedule, lanes: Lanes, rounds: int
    ) -> tuple[Lanes, Transition]:
        """Like `collect` and `Transition.ends`, but with fewer rows and less work for fixed steps.

        A lane whose episode ends waits out its block of rounds, so its totals are read only once.
        """
        if not self.task.fixed_step:
            lanes, transitions = self.collect(params, pilot, schedule, lanes, rounds)
            return lanes, transitions.ends()

        def one_round(_: Array, carry: tuple[Lanes, Array]) -> tuple[Lanes, Array]:
            lanes, transition = self.serve(params, pilot, schedule, carry[0])
            # What only a learner reads is left as it was, so that it is never worked out.
            old = carry[0].log
            unread = {name: getattr(old.decision, name) for name in _FOR_LEARNERS}
            decision = lanes.log.decision._replace(**unread)
            log = lanes.log._replace(observation=old.observation, decision=decision)
            return lanes._replace(log=log), carry[1] | transition.completed

        def block(carry: tuple[Array, Lanes, Transition]) -> tuple[Array, Lanes, Transition]:
            number, lanes, ends = carry
            lanes = self.start_new(params, schedule, lanes)
            episode, none = lanes.log.episode, blank(lanes.log.stale)
            lanes, completed = lax.fori_loop(0, _BLOCK_ROUNDS, one_round, (lanes, none))
            found = Transition.of_ends(episode, completed, lanes.log.totals)
            return number + 1, lanes, put(ends, number, found)

        def busy(carry: tuple[Array, Lanes, Transition]) -> Array:
            return (carry[0] < rounds) & (carry[1].log.phase != PARKED).any()

        ends = blank(
            Transition.of_ends(lanes.log.episode, lanes.log.stale, lanes.log.totals), rounds
        )
        return lax.while_loop(busy, block, (jnp.int32(0), lanes, ends))[1:]

    def _reset(self, params: Any, schedule: Schedule, log: Log) -> Lanes:
        key = schedule.episode_key(self.task.episode_of(params, log.episode))
        log = blank(log)._replace(
            phase=jnp.int32(FRESH),
            episode=log.episode,
            key=key,
            step_limit=schedule.step_limit(log.episode),
        )
        return Lanes(*self.task.reset_numbered(params, reset_key(key), log.episode), log)

    def start_new(self, params: Any, schedule: Schedule, lanes: Lanes) -> Lanes:
        fresh = staged(jax.vmap(lambda log: self._reset(params, schedule, log)))(lanes.log)
        return select(lanes.log.phase == NEW, fresh, lanes)

    def _restart(
        self, params: Any, schedule: Schedule, lanes: Lanes, spares: _Spare
    ) -> tuple[Lanes, _Spare]:
        """`prepare` for fixed steps. Some lane ends in almost every round, so draw starts ahead."""
        log, new = lanes.log, lanes.log.phase == NEW

        def draw(episode: Array) -> _Spare:
            key = schedule.episode_key(self.task.episode_of(params, episode))
            state = self.task.reset_numbered(params, reset_key(key), episode)[1]
            return _Spare(episode, key, schedule.step_limit(episode), state)

        spares = lax.cond(
            (new & (spares.episode != log.episode)).any(),
            lambda: staged(jax.vmap(draw))(log.episode + jnp.where(new, 0, schedule.stride)),
            lambda: spares,
        )
        fresh = log._replace(
            phase=jnp.full_like(log.phase, FRESH),
            key=spares.key,
            steps=blank(log.steps),
            step_limit=spares.step_limit,
            totals=blank(log.totals),
        )
        return select(new, lanes._replace(state=spares.state, log=fresh), lanes), spares

    def prepare(
        self, params: Any, schedule: Schedule, lanes: Lanes, patiently: bool = False
    ) -> Lanes:
        """Reset the lanes whose episode has ended, and refresh their scenes and the stale ones.

        `patiently`, they are left waiting while they are too few for a batch.
        """
        task = self.task

        def needy(lanes: Lanes) -> Array:
            return (lanes.log.phase == NEW) | lanes.log.stale

        def started(lane: Lanes) -> Lanes:
            new = lane.log.phase == NEW
            return lax.cond(new, lambda: self._reset(params, schedule, lane.log), lambda: lane)

        def refreshed(lane: Lanes) -> Lanes:
            scene, state = task.refresh(params, lane.scene, lane.state)
            log = lane.log._replace(stale=jnp.asarray(False))
            return Lanes(scene, state, lane.flight, log)

        def prepare_some(lanes: Lanes) -> Lanes:
            if not self.abreast:
                index = jnp.argmax(needy(lanes))
                lane = refreshed(self._kernel(lambda: started(take(lanes, index))))
                return self._kernel(lambda: put(lanes, index, lane))
            rows = first_true(needy(lanes), math.ceil(self.lanes * _BATCH_SHARE))
            chosen = take(lanes, jnp.where(rows < self.lanes, rows, rows[0]))
            return put(lanes, rows, jax.vmap(lambda lane: refreshed(started(lane)))(chosen))

        if task.fixed_step:
            start = functools.partial(self.start_new, params, schedule)
            return lax.cond(needy(lanes).any(), start, lambda lanes: lanes, lanes)
        fewest = _WAITING_SHARE * (lanes.log.phase != PARKED).sum()
        due = needy(lanes).sum() >= fewest if patiently else True
        return lax.while_loop(lambda lanes: due & needy(lanes).any(), prepare_some, lanes)

    def _ready(self, phase: Array, flight: Any) -> Array:
        return (phase == FRESH) | ((phase == FLYING) & jax.vmap(self.task.ready)(flight))

    def fly(self, params: Any, lanes: Lanes, enough: int) -> Lanes:
        """Tick until `enough` lanes are ready, or all that still have episodes."""
        task, phase = self.task, lanes.log.phase
        if task.fixed_step:
            return lanes
        if self.abreast:
            moving = (phase == FLYING) & ~lanes.log.stale
            flight = gpu_loop.until_ready(task, params, lanes.state, moving, lanes.flight)
            return lanes._replace(flight=flight)
        wanted = jnp.minimum(enough, (phase != PARKED).sum())

        def tick(flight: Any) -> Any:
            busy = (phase == FLYING) & ~jax.vmap(task.ready)(flight)
            advanced = jax.vmap(task.advance, (None, 0, 0))(params, lanes.state, flight)
            return select(busy, advanced, flight)

        def waiting(flight: Any) -> Array:
            return self._ready(phase, flight).sum() < wanted

        flight = fused_loop(waiting, tick, lanes.flight, task.single_kernels)
        return lanes._replace(flight=flight)

    def serve(
        self, params: Any, pilot: Pilot, schedule: Schedule, lanes: Lanes
    ) -> tuple[Lanes, Transition]:
        """Finish the steps of the ready lanes, and decide on and begin their next ones."""
        everyone = jnp.arange(self.lanes)
        if self.task.fixed_step:  # all are ready, always
            return self._turn(params, pilot, schedule, lanes, everyone, everyone < self.lanes)
        ready = self._ready(lanes.log.phase, lanes.flight)
        if self.abreast:
            ready &= ~lanes.log.stale
            served, transition = self._turn(params, pilot, schedule, lanes, everyone, ready)
            padded = transition._replace(lane=jnp.where(ready, everyone, self.lanes))
            return Lanes(lanes.scene, *select(ready, served[1:], lanes[1:])), padded
        queue = jnp.concatenate([ready & lanes.log.passed_over, ready & ~lanes.log.passed_over])
        place = first_true(queue, self.rows)
        rows = jnp.where(place < self.lanes, place, place - self.lanes)  # padding stays outside
        chosen = Lanes(lanes.scene, *self._kernel(lambda: take(lanes[1:], rows)))
        served, transition = self._turn(params, pilot, schedule, chosen, rows, rows < self.lanes)
        others = (lanes.state, lanes.flight, lanes.log._replace(passed_over=ready))
        return Lanes(lanes.scene, *put_in_turn(others, rows, served[1:])), transition

    def _turn(
        self, params: Any, pilot: Pilot, schedule: Schedule, chosen: Lanes, rows: Array, real: Array
    ) -> tuple[Lanes, Transition]:
        """`chosen` holds only these rows, except that its scene is still that of all lanes."""
        task, (scene, state, flight, log) = self.task, chosen

        def on_rows(method: Any, *args: Any) -> Any:
            return self._kernel(lambda: on_lanes(method, params, scene, rows, *args))

        stepped = real & (log.phase == FLYING)
        *finished, outcome = on_rows(task.finish, state, flight)
        state, flight = select(stepped, tuple(finished), (state, flight))
        steps = log.steps + stepped
        totals = jax.tree.map(jnp.add, log.totals, tally(outcome, log.decision))
        totals = select(
            stepped, totals, log.totals
        )  # a decision that was not executed adds nothing
        completed = stepped & (outcome.terminated | outcome.truncated)
        ended = completed | (stepped & (steps >= log.step_limit))

        observation = on_rows(task.observe, state, flight)
        memory = select(stepped, log.decision.memory, blank(log.decision.memory))
        decision = pilot(observation, jax.vmap(pilot_key)(log.key, steps), memory)
        keys = jax.vmap(task_key)(log.key, steps)
        alone = decision.push is None
        action = decision.executed if alone else Opposed(decision.executed, decision.push)
        state, flight = on_rows(task.begin, state, flight, action, keys)

        transition = Transition(
            valid=stepped,
            lane=rows,
            episode=log.episode,
            step=log.steps,
            observation=select(stepped, log.observation, observation),  # real even if not valid
            decision=log.decision,
            outcome=outcome._replace(truncated=ended & ~outcome.terminated),
            next_observation=observation,
            next_mask=decision.creditable,
            next_value=decision.value,
            completed=completed,
            totals=totals,
            next_memory=decision.memory,
        )
        episode = jnp.where(ended, log.episode + schedule.stride, log.episode)
        idle = ended | (log.phase == PARKED) | (log.phase == NEW)
        log = log._replace(
            phase=jnp.where(idle, jnp.where(episode < schedule.episodes, NEW, PARKED), FLYING),
            stale=~ended & on_rows(task.stale, state),
            passed_over=jnp.zeros_like(ended),
            episode=episode,
            steps=steps,
            observation=observation,
            decision=decision,
            totals=totals,
        )
        return Lanes(scene, state, flight, log), transition
