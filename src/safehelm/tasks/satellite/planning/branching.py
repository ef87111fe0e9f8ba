"""Flying one step of many futures of one episode, which share its scene."""

import copy
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import devices
from safehelm.core.acting import Shield
from safehelm.core.fusion import fused_loop, staged
from safehelm.core.packing import Layout, packed, row_shapes, unpacked, word_count, words_of
from safehelm.core.task import Outcome
from safehelm.core.trees import select
from safehelm.tasks.satellite import foresight, windows
from safehelm.tasks.satellite.constants import ACTIONS, CHARGE, TICK_S
from safehelm.tasks.satellite.observation import RATE_UNIT_RAD_S, by_batch, vector
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.safety import reserve
from safehelm.tasks.satellite.scene import Scene
from safehelm.tasks.satellite.start import Start
from safehelm.tasks.satellite.state import State
from safehelm.tasks.satellite.task import Satellite
from safehelm.tasks.satellite.tick import Motion

LANES, STAY = 32, -1


class Reached(NamedTuple):
    """Where each future is after its step."""

    observation: Any
    outcome: Outcome
    targets: Any  # in the slots
    allowed: Any
    seconds: Any
    stored: Any  # in images
    reserve: Any  # the lowest charge ahead, if it now faces the Sun
    momentum: Any  # in wheel limits
    stale: Any


class Brancher:
    """A future is a column of words."""

    def __init__(
        self, task: Satellite, shield: Shield | None, start: Start, lanes: int = LANES
    ) -> None:
        """`start` gives only its shapes. With one lane there is no search, so it compiles fast."""
        self._lanes, self._params = lanes, (params := jax.device_put(task.params))
        launch = devices.lowered(devices.briefly_used, task.launch, params, start)
        scene, state, flight = launch.out_info
        self._shapes, jit = (state, flight), devices.alone if lanes > 1 else devices.hastily
        self._launch = devices.in_background(launch)
        refresh = devices.lowered(jit, task.refresh, params, scene, state)
        self.refresh = devices.in_background(refresh)
        words = np.zeros((word_count(self._shapes), lanes), np.uint32)
        stepped = functools.partial(_stepped, task, shield, self._shapes)
        step = devices.lowered(jit, stepped, params, scene, words, np.zeros(lanes, np.int32))
        self._step, self._reached = devices.in_background(step), step.out_info[1].shapes

    def using(self, params: Params) -> Brancher:
        """The same programs, with other parameters of the same shapes."""
        other = copy.copy(self)
        other._params = jax.device_put(params)
        return other

    def launch(self, start: Start) -> tuple[Scene, State, Motion]:
        return jax.device_get(self._launch(self._params, start))

    def refreshed(self, scene: Scene, state: State, flight: Motion) -> tuple[Scene, np.ndarray]:
        scene, state = self.refresh(self._params, scene, state)
        return scene, words_of((state, flight))

    def world(self, future: np.ndarray) -> tuple[State, Motion]:
        return jax.tree.map(lambda leaf: leaf[0], unpacked(future[:, None].copy(), self._shapes))

    def state(self, future: np.ndarray) -> State:
        return self.world(future)[0]

    def step(
        self, scene: Scene, futures: list[np.ndarray], actions: list[int]
    ) -> tuple[np.ndarray, Reached]:
        """Returns a row for each. The action STAY only looks."""
        spare = self._lanes - len(futures)
        words = np.stack(futures + futures[:1] * spare, axis=1)
        chosen = np.array(actions + [STAY] * spare, np.int32)
        table = np.asarray(self._step(self._params, scene, words, chosen)[0])[:, : len(futures)]
        return table[: len(words)].T.copy(), unpacked(table[len(words) :].copy(), self._reached)


def _stepped(
    task: Satellite,
    shield: Shield | None,
    shapes: Any,
    params: Params,
    scene: Scene,
    words: Array,
    actions: Array,
) -> tuple[Array, Layout]:
    """The new futures and then what they reached, packed, and the layout of the latter."""
    before, going, lanes = unpacked(words, shapes), actions != STAY, len(actions)

    def each(method: Any, *arguments: Any) -> Any:
        return staged(jax.vmap(lambda *row: method(params, scene, *row)))(*arguments)

    keys = jnp.zeros((lanes, 2), jnp.uint32)
    state, flight = each(task.begin, *before, jnp.maximum(actions, 0), keys)

    def tick(now: Any) -> Any:
        return select(now.ready, now, jax.vmap(task.advance, (None, 0, 0))(params, state, now))

    flight = flight._replace(ready=~going)
    flight = fused_loop(lambda now: ~now.ready.all(), tick, flight, task.single_kernels)
    *after, outcome = each(task.finish, state, flight)
    state, flight = select(going, tuple(after), before)

    observations, craft = each(task.observe, state, flight), params.craft
    seen, _ = by_batch(observations)
    rate = vector(seen, "rate") * RATE_UNIT_RAD_S
    slots = jax.vmap(windows.slots, (None, 0, 0))(scene.windows, state.offer, state.now_s)
    shielded = shield and shield(observations).mask()
    reached = Reached(
        observation=observations,
        outcome=outcome,
        targets=slots.target,
        allowed=jnp.ones((lanes, ACTIONS), bool) if shielded is None else shielded,
        seconds=state.tick * TICK_S,
        stored=(flight.old_bits + flight.image_bits) / craft.image_bits,
        reserve=reserve(craft, observations)[0][CHARGE],
        momentum=foresight.momentum(craft, rate, vector(seen, "wheel")).norm(),
        stale=each(task.stale, state),
    )
    return packed(((state, flight), reached), lanes), Layout(row_shapes(reached))
