"""Tiny tasks with known answers. As a script, this is the `safehelm` command with them added."""

import os
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from safehelm.core import noise
from safehelm.core.acting import Preference, Verdict
from safehelm.core.channel import Channel
from safehelm.core.choices import Categorical
from safehelm.core.registry import DERIVED, TASKS, Component, TaskEntry
from safehelm.core.safety import Axis, Grid, Hazard, Safety
from safehelm.core.settings import ShieldSettings, TaskSettings
from safehelm.core.spaces import Continuous, Discrete
from safehelm.core.task import FixedStepTask, Outcome, Task


def outcome(reward, duration=1.0, terminated=False, truncated=False):
    no = jnp.asarray(False)
    floats = (jnp.float32(reward), jnp.float32(0), jnp.float32(duration))
    return Outcome(*floats, no | terminated, no | truncated, no, {}, {})


class CounterSettings(TaskSettings):
    length: int = 4
    terminates: bool = False
    duration: float = 1.0
    rewards: tuple[float, float, float] = (1.0, 1.0, 1.0)
    counts_visibly: bool = True
    pickiness: float = 1.0


class Counter(FixedStepTask):
    """Counts its steps, and pays each action a fixed reward."""

    observation_names = ("count", "draw")
    actions = Discrete(("a", "b", "c"))
    typical_steps = 4

    def __init__(self, settings):
        self.settings, self.params = settings, np.float32(settings.rewards)

    def start(self, params, key):
        return jnp.float32(0), jax.random.uniform(key)

    def step(self, params, state, action, key):
        count, terminates = state[0] + 1, self.settings.terminates
        over = count >= self.settings.length
        ending = (over & terminates, over & (not terminates))
        return (count, state[1]), outcome(
            jnp.asarray(params)[action], self.settings.duration, *ending
        )

    def view(self, params, state):
        return jnp.stack(state) * self.settings.counts_visibly


class Dial(Counter):
    """A counter with one continuous action, from 0 to 4. It pays 1 for 3, and less for others."""

    actions = Continuous(("turn",), (0,), (4,))

    def step(self, params, state, action, key):
        state, paid = super().step(params, state, 0, key)
        return state, paid._replace(reward=1 - self.settings.pickiness * (action[0] - 3) ** 2)


class Echo(Counter):
    """It pays 1 for naming the third of the range that the draw before last fell in."""

    def start(self, params, key):
        return jnp.float32(0), *noise.uniform(key, 2)

    def step(self, params, state, action, key):
        paid = outcome(action == jnp.floor(3 * state[2]), truncated=state[0] >= 8)
        return (state[0] + 1, noise.uniform(key, 1)[0], state[1]), paid

    def view(self, params, state):
        return jnp.stack([state[0] / 8, jnp.floor(3 * state[1]) - 1])


class ProbeSettings(TaskSettings):
    mass: float = 2.0
    width: int = 3
    pays_push: bool = False


class Probe(FixedStepTask):
    """Counts what reaches it. It fails if its mass passes 3, or a push its grip of 1 to 2."""

    actions = Continuous(("a", "b"), (-9, -9), (9, 9))
    channels = MappingProxyType({"dynamics": Channel(("along", "up"), 1)})
    typical_steps, tells = 40, False

    def __init__(self, settings):
        self.settings, self.params = settings, (np.float32(settings.mass), np.zeros(2, "f4"))
        self.observation_names = tuple(f"s{index}" for index in range(settings.width))

    def pushed(self, params, push):
        return params[0], jnp.stack([push.get(name, 0.0) for name in ("along", "up")])

    def start(self, params, key):
        return jnp.float32(0), 1 + noise.uniform(key, 1)[0]

    def step(self, params, state, action, key):
        (mass, push), steps = jax.tree.map(jnp.asarray, params), state[0] + 1
        felt = {"action": action, "dynamics": push, "mass": mass}
        ends = (False, steps >= 40, (push[0] > state[1]) | (mass > 3))
        paid = 1 + push[0] * self.settings.pays_push
        return (steps, state[1]), Outcome.of_fixed_step(paid, *ends, {}, felt if self.tells else {})

    def view(self, params, state):
        return jnp.full(self.settings.width, state[0])


class TellingProbe(Probe):
    tells = True


class CliffSettings(TaskSettings):
    scenario = ("start",)
    start: tuple[float, float] = (2.0, 5.0)
    stride: float = 1.0
    steps: int = 30


class Cliff(FixedStepTask):
    """It pays to walk towards an edge at 0. A step goes up to half a stride further than meant."""

    observation_names = ("place",)
    actions = Discrete(("back", "wait", "on"))
    typical_steps = 30
    safety = "toys:cliff_safety"

    def __init__(self, settings):
        self.settings, self.params = settings, np.float32(settings.stride)

    def start(self, params, key):
        return noise.between(key, *np.float32(self.settings.start)[:, None])[0], jnp.int32(0)

    def step(self, params, state, action, key):
        moved = params * (action - 1) * (1 + noise.uniform(key, 1)[0] / 2)
        place, steps = jnp.minimum(state[0] - moved, 6), state[1] + 1
        ends = (False, steps >= self.settings.steps, place <= 0)
        return (place, steps), Outcome.of_fixed_step(6 - place, *ends, {"edge": place / 10}, {})

    def view(self, params, state):
        return state[0][None]


def cliff_safety(task):
    grid = Grid(task.actions.names, (Axis("place", 0, 6, 12),), lambda seen: [seen[:, 0]])
    trial = Cliff(task.settings.model_copy(update={"start": (0.0, 6.0)}))
    return Safety((Hazard("edge", 0.05, grid),), trial, samples=100_000, risk=0.02, horizon=3)


class Trip(NamedTuple):
    legs_left: jax.Array
    draw: jax.Array


class Errands(Task):
    """Episodes of 1 or 30 steps, equally likely. Action k takes 1 + 5 k ticks and pays 1."""

    observation_names = ("legs_left", "draw")
    actions = Discrete(("short", "middle", "long"))
    typical_steps = 15
    params = ()

    def __init__(self, settings):
        self.settings = settings

    def reset(self, params, key):
        draw = jax.random.uniform(key)
        trip = Trip(jnp.where(draw < 0.5, jnp.float32(1), jnp.float32(30)), draw)
        return None, trip, (jnp.float32(0), jnp.float32(0))

    def observe(self, params, scene, state, flight):
        return jnp.stack(state)

    def begin(self, params, scene, state, flight, action, key):
        return state, (jnp.float32(0), 1 + 5 * action.astype(jnp.float32))

    def advance(self, params, state, flight):
        return flight[0] + 1, flight[1]

    def ready(self, flight):
        return flight[0] >= flight[1]

    def finish(self, params, scene, state, flight):
        state = state._replace(legs_left=state.legs_left - 1)
        return state, flight, outcome(1, flight[0], terminated=state.legs_left <= 0)


class Fixed(eqx.Module):
    """An actor with the same logits everywhere."""

    logits: np.ndarray

    def __call__(self, observations):
        batch = len(observations)
        return Preference(
            Categorical(jnp.tile(jnp.float32(self.logits), (batch, 1))), jnp.zeros(batch)
        )


class Allowing(eqx.Module):
    """A shield that allows the same actions everywhere, and falls back on action 1."""

    allowed: np.ndarray

    def __call__(self, observations):
        batch = len(observations)
        return Verdict(jnp.tile(self.allowed, (batch, 1)), jnp.ones(batch, jnp.int32))


class AllowingSettings(ShieldSettings):
    allowed: tuple[bool, bool, bool] = (True, True, False)


def allowing(task, settings):
    return Allowing(np.array(settings.allowed))


_LEARNER = {"envs": 16, "rollout": 16, "hidden": [16], "learning_rate": 0.01}
_REPLAYING = {"batch": 32, "updates_per_step": 0.25, "warmup": 0, "tau": 0.1, "replay": 1500}
_LEARNERS = {"ppo": {"minibatch": 64}, "a2c": {"rollout": 4}, "reinforce": {"rollout": 3}}
_LEARNERS |= dict.fromkeys(["dqn", "ddpg", "sac"], _REPLAYING)
_RUN = {"steps": 2000, "evaluate_every": 1000}
_SHARED = {
    "shields": {"fixed": Component("", "toys:AllowingSettings", "toys:allowing")},
    "presets": {a: {"default": _RUN | {"learner": _LEARNER | x}} for a, x in _LEARNERS.items()},
}
TASKS["counter"] = TaskEntry("", "toys:CounterSettings", "toys:Counter", **_SHARED)
TASKS["dial"] = TaskEntry("", "toys:CounterSettings", "toys:Dial", presets=_SHARED["presets"])
TASKS["echo"] = TaskEntry("", "toys:CounterSettings", "toys:Echo", **_SHARED)
TASKS["probe"] = TaskEntry("", "toys:ProbeSettings", "toys:Probe", presets=_SHARED["presets"])
TASKS["cliff"] = TaskEntry(
    "", "toys:CliffSettings", "toys:Cliff", shields=DERIVED, presets=_SHARED["presets"]
)
TASKS["errands"] = TaskEntry("", "safehelm.core.settings:TaskSettings", "toys:Errands", **_SHARED)


def rounds(*rows):
    """One row a round: lane, reward, duration, value, next value, ending, and penalty if any.

    Each observes its own number, and then that number plus a half.
    """
    lane, reward, duration, value, next_value, ending, penalty = (
        np.array(column)[:, None] for column in zip(*((*row, 0.0)[:7] for row in rows), strict=True)
    )
    ends = np.isin(ending, ["dead", "both"]), np.isin(ending, ["cut", "both"])
    numbers = jnp.arange(len(rows))[:, None, None]
    return SimpleNamespace(
        lane=lane,
        valid=ending != "invalid",
        outcome=Outcome(jnp.asarray(reward), penalty, jnp.asarray(duration), *ends, None, {}, {}),
        decision=SimpleNamespace(value=value, penalty=2 * penalty, learned=numbers),
        observation=numbers,
        next_observation=numbers + 0.5,
        next_mask=numbers >= 0,
        next_value=next_value,
    )


def launch(*arguments):
    """Start the command in a new process."""
    folder = Path(__file__).parent
    return subprocess.Popen(
        [sys.executable, str(folder / "toys.py"), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


if __name__ == "__main__":
    from safehelm.cli.main import main

    main()
