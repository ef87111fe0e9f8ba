"""Every task, algorithm, shield and command once, to show gaps. Leave the machine idle.

It prints the rows of the tables in docs/speed.md. Ratios to the peers are in the other scripts.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from measuring import run_alone

import safehelm
from safehelm.core.registry import ALGORITHMS, TASKS

ENVIRONMENTS, STEPPING_S = (1, 128, 16_384), 1.0
MOST_SATELLITES = 1024  # each holds its own scene
SHIELDED = {"satellite": "greedy", "ship": "pd", "lander": "heuristic", "cartpole": "lqr"}
COMMANDS = (
    "train cartpole --out {run}",
    "falsify {run} --out {run}.toml",
    "watch {run} --out {run}.gif",
    "report {run} --out {run}.html",
    "export {run} --out {run}.onnx",
    "shield cartpole --kind safety-layer --out {run}.safetensors",
)


def command(*words, cache=None):
    return run_alone(["-m", "safehelm", *words, "--json"], cache=cache)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def rate(steps, seconds):
    return f"{float(f'{steps / seconds:.2g}'):,.0f}"


def episodes_for(task):
    return 1000 if task == "satellite" else 20_000


def in_python(task):
    """The second call, and then Gymnasium's vector environments."""
    import gymnasium

    for _ in range(2):
        started = time.perf_counter()
        steps = safehelm.evaluate(f"{task}:random", episodes_for(task), progress=False).steps
    rates = [rate(steps, time.perf_counter() - started)]
    for count in ENVIRONMENTS:
        count = min(count, MOST_SATELLITES) if task == "satellite" else count
        envs = gymnasium.make_vec(f"safehelm/{TASKS[task].gymnasium_name}-v0", count)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        steps, seconds = 0, 0.0
        while seconds < STEPPING_S:
            actions, started = envs.action_space.sample(), time.perf_counter()
            envs.step(actions)
            steps, seconds = steps + count, seconds + time.perf_counter() - started
        rates.append(rate(steps, seconds))
    return {"rates": rates}


def tasks(scratch):
    for task in TASKS:
        words = ("evaluate", f"{task}:random", "--episodes", episodes_for(task))
        first, again = (command(*words, cache=scratch) for _ in range(2))
        result, python = first["results"][0], run_alone([__file__, "--time", task], cache=scratch)
        costs = (f"{result['compile_seconds']:.0f} s", f"{first['peak_mb']:.0f}")
        row(f"`{task}`", rate(result["steps"], again["wall_seconds"]), *python["rates"], *costs)


def algorithms(scratch):
    for algo, entry in ALGORITHMS.items():
        task = "cartpole" if "continuous" in entry.actions else "lander"
        run = command("train", task, "--algo", algo, "--steps", 300_000, "--out", scratch / algo)
        costs = (f"{run['compile_seconds']:.0f} s", f"{run['peak_mb']:.0f}")
        row(f"`{algo}`", f"`{task}`", rate(run["steps"], run["train_seconds"]), *costs)


def shields(_):
    for task, baseline in SHIELDED.items():
        for shield in TASKS[task].shields:
            run = command("evaluate", f"{task}:{baseline}", "--shield", shield, "--episodes", 1000)
            result = run["results"][0]
            costs = (f"{result['compile_seconds']:.0f} s", f"{run['peak_mb']:.0f}")
            row(f"`{shield}`", f"`{task}`", rate(result["steps"], result["run_seconds"]), *costs)


def commands(scratch):
    for line in COMMANDS:
        run = command(*(word.format(run=scratch / "run") for word in line.split()))
        shown = line.partition(" --out")[0].format(run="RUN")
        row(f"`{shown}`", f"{run['wall_seconds']:.1f}", f"{run['peak_mb']:.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tasks, algorithms, shields, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--time", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time:
        print(json.dumps(in_python(options.time)))
    for name in () if options.time else options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
