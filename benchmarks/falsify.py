"""How many episodes `falsify` needs beside random search, where failures are rare.

Random search over the same space fails at a rate p, so its median search takes ln 2 / p episodes.
"""

import argparse
import math

import numpy as np
from measuring import verdict

import safehelm
from safehelm.evaluation import search
from safehelm.evaluation.falsify import Falsifier, FalsifySettings
from safehelm.evaluation.statistics import exact_rate

# The target, its settings, the search's settings, and the episodes that measure p.
PROBLEMS = {
    "unshielded": ("cartpole:lqr", {"task.start_spread": [0.5, 0.5, 0.5, 0.15]}, {}, 1_000_000),
    "parameters": (
        "ship:pd",
        {"task.start_heading_deg": [-2.4, 2.4], "task.start_offset_m": [-34, 34]},
        {"ranges": {"resistance": [0.018, 0.026]}},
        300_000,
    ),
    "weakened": (
        "cartpole:random",
        {"shield.kind": "safety-layer", "shield.slack": 0.083, "task.start_spread": [0.2] * 4},
        {"goal": "violation"},
        400_000,
    ),
}
WIDE = 2048


def measure(name, searches, first_seed):
    target, settings, options, trials = PROBLEMS[name]
    policy = safehelm.load(target, settings=settings)
    asked = FalsifySettings.read(options | {"episodes": 20_000})
    wide = Falsifier(policy, asked.model_copy(update={"population": WIDE}))
    draws = search.at_random(np.random.default_rng(first_seed), WIDE, wide.coordinates)
    hits = [wide.fly(next(draws))[f"{asked.goal}s"] > 0 for _ in range(trials // WIDE)]
    rate = exact_rate(int(np.sum(hits)), np.size(hits))
    print(f"{name}: {np.sum(hits)} of {np.size(hits):,} random episodes fail", flush=True)
    falsifier = Falsifier(policy, asked)
    findings = [falsifier.search(first_seed + seed) for seed in range(searches)]
    median = np.median([each.episodes if each.found else math.inf for each in findings])
    ratios = [math.log(2) / p / median if p else math.inf for p in (rate.mean, rate.high)]
    print(
        f"  {sum(each.found for each in findings)} of {searches} searches found and replayed one, "
        f"median {median:.0f} episodes: {verdict(ratios[0], 10)}, at least {ratios[1]:.0f}×",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--searches", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    for problem in options.problems:
        measure(problem, options.searches, options.first_seed)
