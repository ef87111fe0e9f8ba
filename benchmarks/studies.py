"""Two workers beside one, and a trained satellite beside the planner."""

import argparse
import os
import tempfile
import timeit
from pathlib import Path

import numpy as np
from measuring import run_alone, verdict

import safehelm

STUDY = """
task = "cartpole"
seeds = 8
[[arm]]
steps = 3_000_000
"""


def workers(options):
    """Each worker has a core to itself, and each run an empty compile cache."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "seeds.toml")).write_text(STUDY)
        command = ["-m", "safehelm", "study", file, "--json", *["--ray"] * options.ray]
        one, two = (
            run_alone([*command, "--out", Path(scratch, str(count))], one_core=count == 1)
            for count in (1, 2)
        )
        tables = {Path(scratch, str(count), "results.csv").read_text() for count in (1, 2)}
    print(
        f"one worker {one['wall_seconds']:.0f} s, two {two['wall_seconds']:.0f} s:",
        verdict(one["wall_seconds"] / two["wall_seconds"], 1.7),
        f"with {'the same' if len(tables) == 1 else 'DIFFERENT'} results",
    )


def planner(options):
    greedy = safehelm.load("satellite:greedy", shield="q-optimal")
    targets = ["satellite:planner", *options.runs, greedy]
    planned, *others = safehelm.evaluate(
        targets, options.episodes, seed=options.seed, progress=False
    )
    best = planned.per_episode["return"]
    print(
        f"planner {best.mean():.1f}, {planned.per_episode['failure_rate'].sum()} fail, bound "
        f"{planned.metrics['upper_bound'].mean:.1f}; {planned.run_seconds / len(best):.1f} s each"
    )
    for result in others:
        own = result.per_episode["return"]
        share = own.mean() / best.mean()
        error = 1.96 * np.std(own - share * best) / best.mean() / len(own) ** 0.5
        print(f"{result.target}: {own.mean():.1f}, or {share:.1%} ± {error:.1%} of it")
    policy, seen = safehelm.load(options.runs[0]), np.load(options.observations)["obs"][20]
    seconds = min(timeit.repeat(lambda: policy.act(seen), number=200, repeat=3)) / 200
    print(f"a decision takes {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    parts = {"workers": workers, "planner": planner}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("runs", nargs="*", help="trained satellites")
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.set_defaults(
        observations=Path(__file__).parents[1] / "tests/reference/satellite/greedy_dense.npz"
    )
    options = parser.parse_args()
    parts[options.part](options)
