"""The training log does not favour the episodes that end first."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import safehelm
from safehelm.core.lanes import Transition
from safehelm.runs.episode_log import EpisodeLog

ENV_COUNT, ROUNDS, FAILURE_RATE = 400, 16, 0.2


def simulate_batches(batch_count):
    """An episode fails after 2 steps, or else lasts 150. Two devices share the environments."""
    random = np.random.default_rng(0)
    episodes, steps = np.arange(ENV_COUNT), np.zeros(ENV_COUNT)
    fails = random.random(ENV_COUNT) < FAILURE_RATE
    for _ in range(batch_count):
        rows = []
        for _ in range(ROUNDS):
            steps = steps + 1
            completed = steps == np.where(fails, 2, 150)
            rows.append((episodes, completed, fails))
            ended = completed | (episodes < ENV_COUNT) & (steps > episodes * 50 // ENV_COUNT)
            episodes, steps = episodes + ended * ENV_COUNT, steps * ~ended
            fails = np.where(ended, random.random(ENV_COUNT) < FAILURE_RATE, fails)
        index, done, failed = (
            np.vstack(np.hsplit(np.array(x), 2)) for x in zip(*rows, strict=True)
        )
        yield Transition.of_ends(index, done, {"failures": failed, "index": index})


def test_rows_estimate_the_true_rate_and_report_each_episode_once():
    log = EpisodeLog(ENV_COUNT, ROUNDS)
    rows = [log.collect_totals([batch]) for batch in simulate_batches(60)]
    rates = [row["failures"].mean() for row in rows if len(row["failures"]) > 50]
    assert len(rates) > 10
    assert rates == pytest.approx([FAILURE_RATE] * len(rates), abs=0.12)
    reported = np.concatenate([row["index"] for row in rows])
    assert len(set(reported)) == len(reported)
    assert set(range(ENV_COUNT, 4 * ENV_COUNT)) <= set(reported)


def test_a_restored_log_continues_identically():
    first, second = EpisodeLog(ENV_COUNT, ROUNDS), EpisodeLog(ENV_COUNT, ROUNDS)
    batches = list(simulate_batches(40))
    first.collect_totals(batches[:15])
    second.set_state(first.get_state())
    np.testing.assert_equal(first.collect_totals(batches[15:]), second.collect_totals(batches[15:]))


class EarlyFailure(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.fails = 0, self.np_random.random() < FAILURE_RATE
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        info = {"failed": self.fails}
        return np.zeros(1, np.float32), 1.0, self.fails, self.step_count == 300, info


@pytest.mark.slow
def test_a_training_log_does_not_start_with_only_failures():
    learner = {"envs": 32, "hidden": [4], "rollout": 32, "epochs": 1}
    settings = {"learner": learner, "evaluate_every": 0, "log_every": 1}
    safehelm.train(EarlyFailure, steps=20_000, out="run", settings=settings, progress=False)
    first = pd.read_csv("run/metrics.csv").query("episodes > 0").iloc[0]
    assert first.episodes >= 32
    assert first.failure_rate == pytest.approx(FAILURE_RATE, abs=0.2)
