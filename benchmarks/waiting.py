"""How long a user waits, and how time and memory grow with the job. Leave the machine idle."""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from measuring import run_alone

COMMAND = ["-m", "safehelm"]
OBSERVATIONS = Path(__file__).parents[1] / "tests/reference/satellite/greedy_dense.npz"
# A command in which {} is a size, and the sizes.
JOBS = {
    "train cartpole --steps {}": (500_000, 5_000_000),
    "train cartpole --steps 1000000 --set learner.envs={}": (16, 16_384),
    "evaluate lander:heuristic --episodes {}": (10_000, 100_000),
    "evaluate satellite:greedy --shield rule --episodes {}": (1000, 10_000),
    "evaluate satellite:random --shield rule --episodes 16 --set task.orbits={}": (90, 900),
    "evaluate satellite:greedy --episodes 64 --set task.places=uniform --set task.targets={}": (
        10,
        100_000,
    ),
}


def shown(label, seconds, goal_s):
    outcome = "met" if seconds <= goal_s else "MISSED"
    print(f"{label}: {seconds * 1e3:.4g} ms (goal {goal_s * 1e3:g}: {outcome})", flush=True)


def median_seconds(call, number=1):
    return np.median(timeit.repeat(call, number=number, repeat=5)) / number


def waits(options, scratch):
    import safehelm

    for word in ("--help", "list"):
        words = [sys.executable, *COMMAND, word]
        seconds = median_seconds(lambda x=words: subprocess.run(x, check=True, capture_output=True))
        shown(word, seconds, 0.3)
    small = safehelm.train("lander", steps=20_000, out=scratch / "lander", progress=False).path
    for run in (small, *options.runs):
        words = [*COMMAND, "evaluate", run, "--episodes", 20, "--json"]
        times = [run_alone(words, cache=scratch / "cache")["wall_seconds"] for _ in range(4)]
        shown(f"evaluate {run} again", np.median(times[1:]), 3)
        policy = safehelm.load(run)
        seen = np.zeros(8, "f4") if run == small else np.load(OBSERVATIONS)["obs"][20]
        seconds = median_seconds(lambda act=policy.act, seen=seen: act(seen), 500)
        shown(f"act, {policy.task_name}", seconds, 1e-4 if run == small else 1e-3)


def growth(_, scratch):
    for job, sizes in JOBS.items():
        for size in sizes:
            words = job.format(size).split()
            out = ["--out", tempfile.mkdtemp(dir=scratch) + "/run"] * (words[0] == "train")
            ran = run_alone([*COMMAND, *words, *out, "--json"])
            own = ran.get("results", [ran])[0]
            print(
                f"{' '.join(words)}: {own.get('run_seconds') or own['train_seconds']:.2f} s, "
                f"compiling {own['compile_seconds']:.0f} s, {ran['peak_mb']:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    parts = {"waits": waits, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("runs", nargs="*", help="trained satellites")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))
