"""One training in memory: collect, update, and now and then test."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safehelm.agents.estimators import (
    EstimatingPilot,
    Estimator,
    as_learned,
    estimator_of,
    on_inputs,
)
from safehelm.core import devices
from safehelm.core.acting import Actor, Pilot
from safehelm.core.arrays import Stored
from safehelm.core.devices import AXIS, SHARED, SPLIT
from safehelm.core.episodes import ENDLESS, Stream
from safehelm.core.errors import InputError
from safehelm.core.fleet import Fleet
from safehelm.core.host_fleet import HostFleet
from safehelm.core.host_task import Hosting, HostTask, spaces_of
from safehelm.core.lanes import Transition, lane_bytes
from safehelm.core.learner import Learner
from safehelm.core.registry import ALGORITHMS, TASKS, resolve, task_of
from safehelm.core.rollout import Rollout
from safehelm.core.settings import LearnerSettings
from safehelm.core.task import AnyTask
from safehelm.core.wrapper import Wrapper, unwrapped
from safehelm.disturbances.build import disturbed, strength
from safehelm.evaluation.metrics import Totals, completed_totals, drop_unmeasured, episode_metrics
from safehelm.evaluation.simulators import get_safety_signals
from safehelm.runs.episode_log import EpisodeLog
from safehelm.runs.settings import RunSettings
from safehelm.shields.catalogue import check_shield, shield_and_file
from safehelm.shields.pilot import pilot_of

_EPISODE_LOG = "episode_log"  # the prefix of its arrays in a snapshot
_FEWEST_LANES_PER_DEVICE = 8
_MOST_BYTES = 8 * 2**30
_COPIES_OF_A_BATCH = 4  # as collected and as encoded, with room to work
_COPIES_OF_A_MEMORY = 3  # while it is saved


def _check_suits(task: AnyTask, settings: RunSettings) -> None:
    kind = task.actions.kind
    if kind not in ALGORITHMS[settings.algo].actions:
        suited = ", ".join(name for name, entry in ALGORITHMS.items() if kind in entry.actions)
        raise InputError(
            f"{settings.algo} does not suit {settings.task_name}, whose actions are {kind}; "
            f"choose from {suited}"
        )


def _check_memory(task: AnyTask, settings: LearnerSettings, learner: Learner) -> None:
    steps = settings.rollout + task.typical_steps * learner.episodes_per_update / settings.envs
    batch_bytes = _COPIES_OF_A_BATCH * steps * 4 * len(task.observation_names)
    flying = settings.envs * (2 * lane_bytes(task) + batch_bytes)
    kept = _COPIES_OF_A_MEMORY * learner.memory_bytes()
    most = min(devices.memory_bytes(), math.inf if devices.on_gpu() else _MOST_BYTES)
    if flying + kept > most:
        keys = ("replay",) if kept > flying else ("envs", "rollout")
        cause = " with ".join(f"learner.{key} = {getattr(settings, key)}" for key in keys)
        raise InputError(
            f"{cause} needs about {(flying + kept) / 2**30:.0f} GiB; "
            f"the limit is {most / 2**30:.0f} GiB"
        )


class _Parts(NamedTuple):
    task: AnyTask
    flown: AnyTask  # with its disturbances
    estimator: Estimator | None
    learner: Learner


def check_trainable(settings: RunSettings) -> _Parts:
    """Refuse settings that do not go together. It compiles and derives nothing."""
    task = task_of(settings.task_name, settings.task)
    _check_suits(task, settings)
    check_shield(settings.task_name, task, settings.shield)
    estimator = estimator_of(task, settings.estimator)
    view = as_learned(task, estimator)
    learner = ALGORITHMS[settings.algo].build(view, settings.learner)
    _check_memory(view, settings.learner, learner)
    flown = task
    if settings.on == "reference":
        if (reference := TASKS[settings.task_name].reference) is None:
            raise InputError(f"{settings.task_name} has no reference simulator to train in")
        flown = HostTask.of_reference(task, resolve(reference))
    return _Parts(task, disturbed(flown, settings.disturbance, learner.rival), estimator, learner)


class Trainer:
    """Building one is quick and checks the settings; `begin` must come before `update`."""

    def __init__(
        self, settings: RunSettings, kept_shield: Path | None = None, hosting: Hosting | None = None
    ) -> None:
        self._settings, self._hosting, most = settings, hosting, devices.available()
        self._task, self._flown, self._estimator, self._learner = check_trainable(settings)
        self._hosted = isinstance(unwrapped(self._flown)[0], HostTask)
        if hosting and not self._hosted:
            raise InputError(
                f"--ray spreads a slow simulator, and {settings.task_name} is compiled; add --on "
                "reference, or spread whole runs with `safehelm study --ray`"
            )
        envs, most = settings.learner.envs, 1 if self._hosted else most
        fitting = range(1, min(most, envs // _FEWEST_LANES_PER_DEVICE) + 1)
        self.device_count = max((count for count in fitting if envs % count == 0), default=1)
        shielding = (settings.task_name, self._task, settings.shield, kept_shield)
        self._shield, self.shield_file = shield_and_file(*shielding)
        self._init, self._compiled = devices.briefly_used(self._learner.init), False
        self._placed: tuple[float, Any] = (math.nan, None)
        self.seed(settings.seed)

    def seed(self, seed: int) -> None:
        """Start anew. What has been compiled is kept."""
        self._seed, self._state = seed, self._init(Stream.LEARNING.key(seed))

    @property
    def actor(self) -> Actor:
        return self._learner.actor(self._state)

    @property
    def spaces(self) -> dict[str, Any]:
        return spaces_of(self._task)

    def adopt(self, policy: Stored) -> None:
        self._state = self._learner.adopt(self._state, policy.into(self.actor))

    def begin(self) -> None:
        if not self._compiled:
            self._compile()
        fleet, key = self._fleet, Stream.TRAINING.key(self._seed)
        self._state, self._updates = devices.place(self._state, fleet.mesh, SHARED), 0
        self._memory, self._steps = self._empty_memory(), 0
        self._explorer = self._explorer_of(self._state)
        schedule = fleet.schedule(key, ENDLESS, self._task.typical_steps)
        self._schedule = devices.place(schedule, fleet.mesh, SHARED)
        self._lanes: Any = fleet.open(self._explorer, self._schedule)
        self._episode_log = EpisodeLog(fleet.lanes, self._rounds)

    def _compile(self) -> None:
        settings, learner = self._settings.learner, self._learner
        rollout = Rollout(self._flown, settings.envs // self.device_count)
        self._rounds = rounds = math.ceil(settings.rollout * rollout.lanes / rollout.rows)

        def explorer(state: Any) -> Pilot:
            return self._pilot(state, exploring=True)

        def needs(batch: Transition) -> Transition:
            return learner.needs(on_inputs(batch))

        self._explorer_of = devices.briefly_used(explorer)
        pilot = self._explorer_of(self._state)
        self._fleet = fleet = (
            HostFleet(rollout, rounds, pilot, needs, self._hosting)
            if self._hosted
            else Fleet(rollout, self.device_count, rounds, pilot, needs)
        )
        shapes, mesh = fleet.transition_shapes, fleet.mesh
        own = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rounds, *x.shape[1:]), x.dtype), shapes)

        def stacked(memory: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[None], memory)

        def update(state: Any, memory: Any, batch: Transition) -> Any:
            memory = jax.tree.map(lambda leaf: leaf[0], memory)
            state, memory, losses = learner.update(state, memory, batch)
            floats = [x.ravel() for x in jax.tree.leaves((state, losses)) if x.dtype == jnp.float32]
            finite = jnp.isfinite(jnp.concatenate(floats)).all()
            facts = {"finite": finite, "steps": lax.psum(batch.valid.sum(), AXIS)}
            return state, stacked(memory), explorer(state), losses | facts

        empty = devices.spread(lambda: stacked(learner.memory(own)), mesh, (), SPLIT)
        self._empty_memory = devices.compiled(empty)
        takes, gives = (SHARED, SPLIT, SPLIT), (SHARED, SPLIT, SHARED, SHARED)
        program = devices.spread(update, mesh, takes, gives, donate=(1,))
        state = devices.place(self._state, mesh, SHARED)
        self._update = devices.compiled(program, state, self._empty_memory.out_info, shapes)
        self._compiled = True

    def snapshot(self) -> dict[str, Any]:
        """All that an exact continuation needs."""
        return self._get_training_state() | {_EPISODE_LOG: self._episode_log.get_state()}

    def _get_training_state(self) -> dict[str, Any]:
        kept = {"learner": self._state, "memory": self._memory, "lanes": self._lanes}
        return kept | {"updates": np.int32(self._updates)}

    def restore(self, stored: Stored) -> None:
        prefix, arrays = f"{_EPISODE_LOG}/", dict(stored.arrays)
        log_names = [name for name in arrays if name.startswith(prefix)]
        if log_names:  # their shapes vary, and a state file need not have them
            self._episode_log.set_state({x.removeprefix(prefix): arrays.pop(x) for x in log_names})
        snapshot = stored._replace(arrays=arrays).into(self._get_training_state())
        mesh = self._fleet.mesh
        self._state = devices.place(snapshot["learner"], mesh, SHARED)
        self._memory = devices.place(snapshot["memory"], mesh, SPLIT)
        self._lanes = self._fleet.resumed(snapshot["lanes"])
        self._explorer, self._updates = self._explorer_of(self._state), int(snapshot["updates"])
        self._steps = stored.notes["steps"]

    def update(self) -> tuple[int, dict[str, float]]:
        """Learn for one row of the log: its steps, and the losses and the episodes' means."""
        ends, reports = [], []
        if isinstance(self._fleet, HostFleet) and not self._fleet.owns(self._lanes):
            self._episode_log.discard_running()
        for batch in self._batches():
            self._state, self._memory, self._explorer, report = self._update(
                self._state, self._memory, batch
            )
            ends.append(batch.ends())
            reports.append(report)
        self._updates += 1
        steps = sum(int(report["steps"]) for report in reports)
        self._steps += steps
        if not reports[-1].pop("finite"):
            raise FloatingPointError("a loss or weight is not finite")
        losses = {name: float(loss) for name, loss in reports[-1].items() if name != "steps"}
        whole_episodes = self._learner.episodes_per_update
        totals = (completed_totals if whole_episodes else self._episode_log.collect_totals)(ends)
        return steps, losses | self._means(totals)

    def _batches(self) -> Iterator[Transition]:
        fleet, learner = self._fleet, self._settings.learner
        params = self._params(strength(self._settings.disturbance, self._steps))
        if episodes := self._learner.episodes_per_update:
            key = jax.random.fold_in(Stream.TRAINING.key(self._seed), self._updates)
            batches = fleet.fly_all(self._explorer, fleet.schedule(key, episodes), params)
            yield from reversed(list(batches))
            return
        for _ in range(math.ceil(self._settings.log_every / (learner.envs * learner.rollout))):
            self._lanes, batch = fleet.collect(self._explorer, self._schedule, self._lanes, params)
            yield batch

    def test(self) -> dict[str, float]:
        """The kept policy's likeliest actions on the same undisturbed episodes, one a lane."""
        pilot = self._pilot(self._state, exploring=False)
        key = Stream.MONITORING.key(self._seed)
        schedule = self._fleet.schedule(key, self._fleet.lanes)
        return self._means(completed_totals(self._fleet.fly_all(pilot, schedule, self._params(0))))

    def _params(self, share: float) -> Any:
        """With the disturbances at this share of their levels."""
        if not isinstance(self._flown, Wrapper):
            return None
        params = self._flown.params._replace(strength=np.float32(share))
        if share != self._placed[0]:
            self._placed = (share, devices.place(params, self._fleet.mesh, SHARED))
        return self._placed[1]

    def _pilot(self, state: Any, *, exploring: bool) -> Pilot:
        learner, estimator = self._learner, self._estimator
        actor = learner.explorer(state) if exploring else learner.actor(state)
        pilot = pilot_of(self._task, actor, self._shield, self._settings.shield, samples=exploring)
        opposed = learner.opposed(state, pilot, exploring)
        if estimator is None:
            return opposed
        return EstimatingPilot(opposed, estimator, len(estimator.names), self._task)

    def _means(self, totals: Totals) -> dict[str, float]:
        returns = totals["return"]
        means = {"episodes": len(returns), "return_sd": returns.std() if len(returns) else math.nan}
        metrics = episode_metrics(self._task, totals)
        measured = drop_unmeasured(metrics, get_safety_signals(self._flown, self._fleet))
        for name, metric in metrics.items():
            values = metric.values[~np.isnan(metric.values) & (name in measured)]
            means["episode_steps" if name == "steps" else name] = (
                values.mean() if values.size else math.nan
            )
        return means
