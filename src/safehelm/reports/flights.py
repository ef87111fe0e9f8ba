"""Flying the one episode that an animation shows, and keeping every moment of it."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from PIL import Image, ImageOps
from pydantic import Field

from safehelm.agents.policy import Policy
from safehelm.core import canvas
from safehelm.core.acting import Pilot, check_faults
from safehelm.core.canvas import Moment
from safehelm.core.episodes import Schedule, Stream, pilot_key, reset_key
from safehelm.core.errors import InputError
from safehelm.core.host_fleet import HostFleet
from safehelm.core.host_task import Simulators
from safehelm.core.lockstep import Lockstep
from safehelm.core.rollout import Rollout
from safehelm.core.settings import Whole
from safehelm.core.task import AnyTask
from safehelm.core.trees import blank
from safehelm.core.wrapper import unwrapped
from safehelm.disturbances import channels
from safehelm.disturbances.build import disturbed
from safehelm.evaluation.bench import swept
from safehelm.evaluation.cases import Case
from safehelm.evaluation.stress import Sweep

MOST_PANELS = 12
_MOST_STEPS = 10_000
MOST_FRAMES = 200


class WatchSettings(Sweep):
    episode: Whole = Field(0, ge=0, lt=1_000_000)  # as `evaluate --trace` numbers them
    checkpoints: Whole | None = Field(None, ge=2, le=MOST_PANELS)
    case: Case | None = None  # the episode to show instead, from `falsify`


class TooLongError(InputError):
    def __init__(self) -> None:
        super().__init__(
            f"this episode runs past {_MOST_STEPS:,} steps, too long to watch; shorten it"
        )


class Flight(NamedTuple):
    name: str
    scene: Any
    history: list[Moment]
    film: dict[int, Image.Image] | None = None  # a hosted simulator's own pictures, by step


def variants_of(task: AnyTask, settings: WatchSettings) -> tuple[AnyTask, dict[str, int]]:
    """The task to fly and, for each level to show, a label and the number of its episode."""
    if not (settings.kind or settings.channel or settings.levels):
        return disturbed(task, settings.disturbance), {"": settings.episode}
    signals = settings.signals(task)
    if len(signals) > 1 or settings.case:
        raise InputError("to watch levels, give one --kind and one --channel, and no replay")
    usual = channels.sweep(task, signal := signals[0])
    levels = settings.levels or (usual[0], usual[len(usual) // 2], usual[-1])
    signals, repeat = [signal.but(level=level) for level in levels], settings.episode + 1
    flown = swept(task, settings.disturbance, tuple(signals), len(signals), repeat)
    labels = (f", {signal.channel} {signal.kind} {level:g}" for level in levels)
    return flown, {label: row * repeat + settings.episode for row, label in enumerate(labels)}


def fly_compiled(
    name: str, pilot: Pilot, lockstep: Lockstep, settings: WatchSettings, number: int
) -> Flight:
    key = Schedule(Stream.TESTING.key(settings.seed), 0, 1).episode_key(settings.episode)

    @jax.jit
    def decide(observations: Array, step: int, memory: Any) -> tuple[Array, Array, Any, Any]:
        decision = pilot(observations, pilot_key(key, step)[None], memory)
        return decision.executed[0], decision.proposed[0], decision.memory, decision.faults

    lockstep.seed(settings.seed, number)
    report = lockstep.step(0, np.ones(1, bool))
    history = [Moment(*lockstep.truth(report, 0))]
    memory = blank(jax.eval_shape(decide, report.observations, 0, None)[2])
    for step in range(_MOST_STEPS):
        decided = decide(report.observations, step, memory)
        executed, proposed, memory, faults = jax.device_get(decided)
        check_faults(faults)
        report = lockstep.step(executed)
        outcome = lockstep.outcome(report, 0)
        history.append(Moment(*lockstep.truth(report, 0), executed, proposed, outcome))
        if outcome.terminated or outcome.truncated:
            return Flight(name, lockstep.scene(0), history)
    raise TooLongError


def fly_hosted(
    name: str, pilot: Pilot, task: AnyTask, settings: WatchSettings, number: int
) -> Flight:
    host: Any = unwrapped(task)[0]
    simulator, film, history = host.make(filmed=True), {}, []
    fleet = HostFleet(
        Rollout(task, 1), 1, pilot, lambda batch: batch, lambda *_: Simulators([simulator])
    )
    schedule, every = fleet.schedule(Stream.TESTING.key(settings.seed), number + 1), 1
    lanes = fleet.open(pilot, schedule, number)
    for step in range(_MOST_STEPS):
        lanes, batch = fleet.collect(pilot, schedule, lanes)
        row = jax.tree.map(lambda leaf: leaf[0, 0], batch)
        check_faults(row.decision.faults if step else None)
        taken = (row.decision.executed, row.decision.proposed, row.outcome) if step else ()
        history.append(Moment(None, row.next_observation, *taken))
        if (row.completed or step % every == 0) and (frame := simulator.picture()) is not None:
            film[step] = ImageOps.pad(
                Image.fromarray(frame), (canvas.WIDTH, canvas.HEIGHT), color=canvas.PALE
            )
        if row.completed:
            return Flight(name, None, history, film)
        if len(film) > MOST_FRAMES:
            film, every = (
                {kept: x for kept, x in film.items() if kept % (2 * every) == 0},
                2 * every,
            )
    raise TooLongError


def fly_plan(policy: Policy, task: AnyTask, settings: WatchSettings) -> Flight:
    planner, _ = policy.planning(task)
    key = Schedule(Stream.TESTING.key(settings.seed), 0, 1).episode_key(settings.episode)
    observation = planner.reset(np.asarray(reset_key(key)))
    history = [Moment(planner.state, observation)]
    while not ((outcome := history[-1].outcome) and (outcome.terminated or outcome.truncated)):
        observation, outcome = planner.step(action := np.int32(planner.advice))
        history.append(Moment(planner.state, observation, action, action, outcome))
    return Flight(policy.name, jax.device_get(planner.scene), history)
