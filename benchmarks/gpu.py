"""The satellite on one GPU: simulation, its agreement with the CPU, and the default training.

The peer's times are those of `satellite.py` in docs/speed.md, unless given.
"""

import argparse
import json
import os
import tempfile
import time
from unittest import mock

from measuring import run_alone, verdict
from satellite import TARGET_COUNTS, greedy

SIMULATION_GOAL, TRAINING_GOAL_S, COMPARED = 100_000, 30, 256


def simulate(targets, episodes):
    import jax

    from safehelm.core.episodes import Stream
    from safehelm.evaluation.metrics import completed_totals
    from safehelm.evaluation.simulators import Compiled

    policy, started = greedy(targets), time.perf_counter()
    simulator = Compiled(policy.task, [policy.pilot(policy.task)], episodes, traced=False)
    compile_seconds, started = time.perf_counter() - started, time.perf_counter()
    totals = completed_totals(simulator.fly(0, Stream.TESTING.key(1)))
    device = jax.devices()[0]
    return {
        "seconds": time.perf_counter() - started,
        "compile": compile_seconds,
        "returns": totals["return"][:COMPARED].tolist(),
        "device": device.device_kind,
        "device_mb": (device.memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20,
    }


def simulation(options):
    for targets, peer_s in zip(TARGET_COUNTS, options.peer_seconds, strict=True):
        ours = run_alone([__file__, "--simulate", targets, options.episodes])
        each_s = ours["seconds"] / options.episodes
        print(
            f"{targets} targets on {ours['device']}: {each_s * 1e6:.1f} µs an episode, "
            f"{verdict(peer_s / each_s, SIMULATION_GOAL)}; compiling {ours['compile']:.0f} s; "
            f"{ours['device_mb']:.0f} MiB on the device, {ours['peak_mb']:.0f} on the host",
            flush=True,
        )
    with mock.patch.dict(os.environ, JAX_PLATFORMS="cpu"):
        usual = run_alone([__file__, "--simulate", targets, COMPARED])["returns"]
    same = sum(abs(a - b) < 1e-3 for a, b in zip(ours["returns"], usual, strict=True))
    means = (f"{sum(returns) / COMPARED:.3f}" for returns in (ours["returns"], usual))
    print(f"{same} of {COMPARED} returns are the CPU's; means {' and '.join(means)}", flush=True)


def training(options):
    with tempfile.TemporaryDirectory() as folder:
        out, command = options.out or folder, ["-m", "safehelm"]
        run = run_alone([*command, "train", "satellite", "--seed", 1, "--out", out, "--json"])
    outcome = "met" if run["train_seconds"] <= TRAINING_GOAL_S else "MISSED"
    print(
        f"{run['steps']:,} steps: learning {run['train_seconds']:.1f} s (goal {TRAINING_GOAL_S}: "
        f"{outcome}); compiling {run['compile_seconds']:.0f} s; whole command "
        f"{run['wall_seconds']:.0f} s; {run['peak_mb']:.0f} MiB on the host"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("simulation", "training"))
    parser.add_argument("--episodes", type=int, default=131_072)
    parser.add_argument("--peer-seconds", type=float, nargs=3, default=(4.8, 6.9, 7.8))
    parser.add_argument("--out", help="keep the training's run folder here")
    parser.add_argument("--simulate", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.simulate:
        print(json.dumps(simulate(*options.simulate)))
    for part in () if options.simulate else (simulation, training):
        if options.only in (None, part.__name__):
            part(options)
