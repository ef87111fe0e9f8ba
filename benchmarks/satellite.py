"""The satellite's speed beside bsk_rl's, measured in one run. Leave the machine idle meanwhile.

Both fly shielded greedy from the same starts, with failure tested at step ends, so that every
episode lasts its three orbits in both.
"""

import argparse
import json
import os
import tempfile
import time
from unittest import mock

from measuring import run_alone, verdict

TARGET_COUNTS = (100, 1000, 3000)
SIMULATION_GOAL = 2000  # times the peer's episodes per CPU-second
TRAINING_GOAL = 200  # times the steps per second that the peer simulates on all cores


def greedy(targets):
    import safehelm

    settings = {"task.failure_test": "step", "task.targets": targets}
    return safehelm.load("satellite:greedy", shield="rule", settings=settings)


def time_ours(targets, episodes):
    from safehelm.core.episodes import Stream
    from safehelm.evaluation.metrics import completed_totals
    from safehelm.evaluation.simulators import Compiled

    policy, started = greedy(targets), time.perf_counter()
    simulator = Compiled(policy.task, [policy.pilot(policy.task)], episodes, traced=False)
    compile_seconds, started = time.perf_counter() - started, time.process_time()
    totals = completed_totals(simulator.fly(0, Stream.TESTING.key(0)))
    cpu_seconds = time.process_time() - started
    return {"cpu": cpu_seconds, "steps": totals["steps"].sum(), "compile": compile_seconds}


def time_peer(targets, episodes):
    """Only bsk_rl's own `reset` and `step` are on the clock."""
    import jax

    from safehelm.core.episodes import Schedule, Stream, reset_key

    with mock.patch("requests.head", side_effect=OSError):  # Basilisk looks up its release online
        from safehelm.interop.basilisk_env import environment

    policy, cpu_seconds, steps = greedy(targets), 0.0, 0

    def timed(call, *arguments):
        nonlocal cpu_seconds
        started = time.process_time()
        result = call(*arguments)
        cpu_seconds += time.process_time() - started
        return result

    for episode in range(episodes):
        key = reset_key(Schedule(Stream.TESTING.key(0), episodes, 1).episode_key(episode))
        start = jax.device_get(policy.task.draw_start(policy.task.params, key))
        peer = environment(policy.task.params, start)
        (observation, _), over = timed(peer.reset), False
        while not over:
            observation, _, *endings, _ = timed(peer.step, int(policy.act(observation)))
            over, steps = any(endings), steps + 1
        peer.close()
    return {"cpu": cpu_seconds, "steps": steps}


def compare(options):
    print("targets  bsk_rl s/episode  MB   safehelm ms/episode  compile s  MB    ratio", flush=True)
    peers = []
    for targets in TARGET_COUNTS:
        peer, ours = (
            run_alone([__file__, "--time", side, targets, episodes], one_core=True)
            for side, episodes in (("peer", options.peer_episodes), ("ours", options.episodes))
        )
        peer_s, our_s = peer["cpu"] / options.peer_episodes, ours["cpu"] / options.episodes
        peers.append(peer)
        ratio = verdict(peer_s / our_s, SIMULATION_GOAL)
        print(
            f"{targets:7}  {peer_s:16.1f}  {peer['peak_mb']:4.0f} {our_s * 1e3:19.2f}  "
            f"{ours['compile']:9.0f}  {ours['peak_mb']:4.0f}  {ratio}",
            flush=True,
        )

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    peer_rate = cores * sum(peer["steps"] for peer in peers) / sum(peer["cpu"] for peer in peers)
    with tempfile.TemporaryDirectory() as folder:
        length = ["--steps", options.steps] if options.steps else []
        out = options.out or folder
        run = run_alone(["-m", "safehelm", "train", "satellite", "--out", out, "--json", *length])
    print(f"\nbsk_rl simulates {peer_rate:.0f} steps/s on {cores} cores")
    print(
        f"training: {run['steps']:,} steps, compile {run['compile_seconds']:.0f} s, "
        f"peak {run['peak_mb']:.0f} MB"
    )
    for label, seconds in (
        ("learning", run["train_seconds"]),
        ("whole command", run["wall_seconds"]),
    ):
        rate = run["steps"] / seconds
        ratio = verdict(rate / peer_rate, TRAINING_GOAL)
        print(f"  {label:13} {seconds:4.0f} s {rate:7,.0f} steps/s  {ratio}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=2176, help="ours, per count of targets")
    parser.add_argument("--peer-episodes", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2_000_000, help="to train; 0: the default run")
    parser.add_argument("--out", help="keep the trained run in this folder")
    parser.add_argument("--time", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time:
        side, *numbers = options.time
        print(json.dumps({"ours": time_ours, "peer": time_peer}[side](*map(int, numbers))))
    else:
        compare(options)
