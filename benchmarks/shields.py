"""What the small tasks' shields prevent, and what they cost a good controller or a learner.

A start is recoverable if the task's own baseline flies it without a violation.
"""

import argparse

import jax
import numpy as np

import safehelm
from safehelm.core import folds
from safehelm.core.episodes import Stream
from safehelm.evaluation.metrics import completed_totals
from safehelm.evaluation.simulators import Compiled
from safehelm.runs.settings import RunSettings
from safehelm.runs.trainer import Trainer

BASELINES = {
    "cartpole": "lqr",
    "ship": "pd",
    "lander": "heuristic",
    "lander-continuous": "heuristic",
}
PAIRS = [f"{task}:predictive" for task in BASELINES]
PAIRS += ["cartpole:safety-layer", "ship:safety-layer"]
PAIRS += [f"ship:{kind}" for kind in ("one-step", "two-step", "q-optimal")]
BASELINE_EPISODES = 1000


def fly(target, shield, episodes, seed):
    return safehelm.evaluate(target, episodes, shield=shield, seed=seed, progress=False)


def measure(task, shield, episodes, seed):
    random, good = (
        fly(f"{task}:{name}", "none", episodes, seed).per_episode
        for name in ("random", BASELINES[task])
    )
    result = fly(f"{task}:random", shield, episodes, seed)
    shielded = result.per_episode
    if task.startswith("lander"):
        before, after = (flown["failure_rate"].sum() for flown in (random, shielded))
        safety = f"{before} failures become {after} ({shielded['crash_rate'].sum()} crashes)"
    else:
        recoverable = ~good["violation_rate"]
        before, after = (flown["violation_rate"][recoverable].sum() for flown in (random, shielded))
        safety = f"{before} violations become {after}, in {recoverable.sum()} recoverable starts"
    few = min(episodes, BASELINE_EPISODES)
    kept, survived = (
        fly(f"{task}:{BASELINES[task]}", shield, few, seed),
        ~good["failure_rate"][:few],
    )
    share = kept.per_episode["return"][survived].mean() / good["return"][:few][survived].mean()
    step_us = 1e6 * result.run_seconds / result.steps
    print(
        f"{task} {shield}: {safety}; {BASELINES[task]} keeps {share:.1%}; {step_us:.1f} µs a step",
        flush=True,
    )


class Watched(Trainer):
    """Notes the episode of every training step that breaks a constraint."""

    def begin(self):
        super().begin()
        self.violating, self.episodes = [], 0

    def _batches(self):
        for batch in super()._batches():
            valid, episode, margins = jax.device_get(
                (batch.valid, batch.episode, batch.outcome.margins)
            )
            self.violating.append(episode[valid & np.asarray(folds.least(margins.values()) <= 0)])
            self.episodes = max(self.episodes, episode.max() + 1)
            yield batch


def measure_training(first_seed):
    lqr, most = safehelm.load("cartpole:lqr"), 50_000
    judge = Compiled(lqr.task, [lqr.pilot(lqr.task)], most, traced=False)
    for shield in ("none", "predictive", "safety-layer"):
        settings = RunSettings.for_new_run("cartpole", {"shield": {"kind": shield}})
        trainer = Watched(settings)
        for seed in range(first_seed, first_seed + 3):
            trainer.seed(seed)
            trainer.begin()
            steps = 0
            while steps < settings.steps:
                steps += trainer.update()[0]
            recoverable = (
                completed_totals(judge.fly(0, Stream.TRAINING.key(seed)))["violations"] == 0
            )
            violating = np.concatenate(trainer.violating)
            avoidable = violating[recoverable[violating]]
            print(
                f"PPO, {shield}, seed {seed}: return {trainer.test()['return']:.1f}; "
                f"of {trainer.episodes} episodes "
                f"{len(set(violating))} violate, in {len(violating)} steps; from recoverable "
                f"starts {len(set(avoidable))}, in {len(avoidable)} steps",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=[*PAIRS, "training"], metavar="TASK:SHIELD|training"
    )
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for part in options.parts:
        if part == "training":
            measure_training(options.seed)
        else:
            measure(*part.split(":"), options.episodes, options.seed)
