import jax
import numpy as np
import pytest
import toys

import safehelm
from safehelm.core.episodes import ENDLESS, Schedule, Stream
from safehelm.core.fleet import Fleet
from safehelm.core.rollout import Rollout
from safehelm.core.settings import ShieldSettings
from safehelm.evaluation.metrics import completed_totals
from safehelm.shields.pilot import ShieldedPilot

RANDOM = ShieldedPilot.of(toys.Fixed(np.zeros(3)), None, ShieldSettings(), samples=True)
KEY = Stream.TESTING.key(0)


def steps_of(batches):
    """The valid transitions, in order of episode and step."""
    rows = jax.tree.map(lambda *parts: np.concatenate(parts), *jax.device_get(list(batches)))
    rows = jax.tree.map(lambda field: field[rows.valid], rows)
    order = np.lexsort((rows.step, rows.episode))
    return jax.tree.map(lambda field: field[order], rows)


def fly(task, lanes, episodes, devices=1, rounds=16, abreast=False):
    fleet = Fleet(Rollout(task, lanes, abreast), devices, rounds, RANDOM, lambda batch: batch)
    return steps_of(fleet.fly_all(RANDOM, fleet.schedule(KEY, episodes)))


def test_the_last_observation_survives_the_reset():  # pitfall 2
    steps = fly(toys.Counter(toys.CounterSettings(length=4)), lanes=2, episodes=6)
    assert steps.observation[:, 0].tolist() == [0, 1, 2, 3] * 6
    assert steps.next_observation[:, 0].tolist() == [1, 2, 3, 4] * 6
    assert steps.outcome.truncated.tolist() == [False, False, False, True] * 6


def test_every_episode_in_a_lane_is_a_new_draw():  # pitfall 3
    steps = fly(toys.Counter(toys.CounterSettings(length=1)), lanes=1, episodes=200)
    draws = steps.observation[:, 1]
    assert len(set(draws)) == 200
    assert draws.mean() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("batching", [(1, 1, 64), (7, 2, 3), (64, 2, 16), (40, 1, 5, True)])
def test_episodes_do_not_depend_on_how_they_are_batched(batching):  # pitfalls 4, 15
    ours = fly(toys.Errands(None), batching[0], 100, *batching[1:])
    usual = fly(toys.Errands(None), 16, 100)
    for a, b in zip(*(jax.tree.leaves(s._replace(lane=None)) for s in (ours, usual)), strict=True):
        np.testing.assert_array_equal(a, b)
    first = ours.observation[ours.step == 0]
    assert ours.totals["return"][ours.completed].tolist() == first[:, 0].tolist()
    assert ours.outcome.duration.tolist() == (1 + 5 * ours.decision.executed).tolist()


def test_rounds_are_full_and_no_lane_starves():
    fleet = Fleet(
        Rollout(toys.Errands(None), 32, abreast=False), 1, 2000, RANDOM, lambda batch: batch
    )
    schedule = fleet.schedule(KEY, ENDLESS)
    _, batch = fleet.collect(RANDOM, schedule, fleet.open(RANDOM, schedule))
    served = np.bincount(np.ravel(batch.lane))
    assert len(served) == 32  # no padding
    assert served.min() > 0.85 * served.mean()


def test_staggering_cuts_only_first_episodes_and_does_not_count_them():
    task = toys.Counter(toys.CounterSettings(length=8, terminates=True))
    fleet = Fleet(Rollout(task, 4), 1, 16, RANDOM, lambda batch: batch)
    steps = steps_of(fleet.fly_all(RANDOM, fleet.schedule(KEY, 8, stagger_steps=8)))
    assert np.bincount(steps.episode).tolist() == [1, 3, 5, 7, 8, 8, 8, 8]
    assert steps.episode[steps.outcome.truncated].tolist() == [0, 1, 2, 3]
    assert steps.episode[steps.completed].tolist() == [4, 5, 6, 7]


def test_one_seed_gives_each_use_its_own_episodes():
    keys = {tuple(stream.key(seed).tolist()) for stream in Stream for seed in range(4)}
    assert len(keys) == 4 * len(Stream)


@pytest.mark.parametrize("length", [1, 7, 20])
def test_keeping_only_the_ends_gives_the_same_episodes(length):
    task = toys.Counter(toys.CounterSettings(length=length, rewards=(1, 10, 100)))
    fleet = Fleet(Rollout(task, 3), 2, 2, RANDOM, None)
    found, steps = (
        completed_totals(fleet.fly_all(RANDOM, fleet.schedule(KEY, 20))),
        fly(task, 5, 20),
    )
    np.testing.assert_equal(found, {name: x[steps.completed] for name, x in steps.totals.items()})


def test_starts_are_drawn_about_once_an_episode():  # pitfall 17
    class Telling(toys.Counter):
        def start(self, params, key):
            jax.debug.callback(drawn.append, key)
            return super().start(params, key)

    drawn = []
    steps = fly(Telling(toys.CounterSettings(length=50)), lanes=4, episodes=16, rounds=204)
    assert len(steps.step) == 800
    assert 16 <= len(drawn) <= 32


def test_a_round_is_few_operations_for_any_number_of_lanes():  # pitfall 18
    def program(lanes):
        rollout, schedule = Rollout(policy.task, lanes), Schedule(KEY, 10_000, lanes)
        given = (policy.task.params, policy.pilot(policy.task), schedule)
        opened = jax.eval_shape(rollout.open, *given, 0)
        return jax.jit(rollout.serve).lower(*given, opened).as_text()

    policy = safehelm.load("cartpole:lqr")
    few, many = program(16), program(4096)
    assert few.count("stablehlo.") == many.count("stablehlo.") < 900
    assert "stablehlo.while" not in many
