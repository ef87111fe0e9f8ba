"""The satellite's derived shield beside `rule`: safety, price, speed, and safety in Basilisk.

A start is recoverable if facing the Sun and desaturating, step after step, survives two orbits.
"""

import argparse
import importlib
import time
from unittest import mock

import jax.numpy as jnp
import numpy as np
from measuring import verdict
from scipy import special

import safehelm
from safehelm.agents.baselines import Rule
from safehelm.core.episodes import Stream
from safehelm.core.settings import ShieldSettings
from safehelm.evaluation.falsify import Falsifier, FalsifySettings
from safehelm.evaluation.metrics import completed_totals
from safehelm.evaluation.search import cross_entropy
from safehelm.evaluation.simulators import Compiled
from safehelm.shields.pilot import pilot_of
from safehelm.tasks.satellite.constants import ACTIONS, DESAT, ORBIT_S, TICK_S

DERIVED = "q-optimal"
CRAFT = {
    "default": {},
    "battery": {"task.battery_wh": 60},
    "torque": {"task.disturbance_n_m": [0.001, 0.001, 0.001]},
}
LONG = {"task.orbits": 90, "task.visible": [100, 3000]}
POPULATION, GREEDY_EPISODES = 32, 4000
QUIET = {"progress": False}


def long_test(options):
    key = Stream.TESTING.key(options.seed)
    for craft in options.craft:
        crew = {
            (name, shield): safehelm.load(target, shield=shield, settings=CRAFT[craft] | LONG)
            for shield, run in ((DERIVED, options.derived), ("rule", options.rule))
            for name, target in (
                ("random", "satellite:random"),
                ("greedy", "satellite:greedy"),
                ("trained", run),
            )
        }
        task = crew["random", "rule"].task
        resting = Rule(task.actions, lambda seen: jnp.full(len(seen), DESAT))
        pilots = [policy.pilot(task) for policy in crew.values()]
        pilots.append(pilot_of(task, resting, None, ShieldSettings(), samples=False))
        simulator = Compiled(task, pilots, options.episodes, traced=False)
        short = task.params._replace(time_limit_ticks=np.int32(2 * ORBIT_S / TICK_S))
        recoverable = completed_totals(simulator.fly(len(crew), key, short))["failures"] == 0
        print(f"{craft}: {recoverable.sum()} of {len(recoverable)} starts are recoverable")
        for index, (name, shield) in enumerate(crew):
            totals = completed_totals(simulator.fly(index, key))
            failed, orbits = totals["failures"] > 0, totals["duration"] / ORBIT_S
            print(
                f"  {name:8}{shield:10} {failed.sum()} fail, {failed[recoverable].sum()} of them "
                f"recoverable, {(failed & (orbits > 1)).sum()} after the first orbit; "
                f"{totals['return'].sum() / orbits.sum():.2f} an orbit",
                flush=True,
            )


def print_outcome(result):
    mean, failures = result.metrics["return"], result.metrics["failure_rate"]
    print(
        f"{result.target} with {result.settings['shield']['kind']}: "
        f"{mean.mean:.2f} [{mean.low:.2f}, {mean.high:.2f}], "
        f"{result.per_episode['failure_rate'].sum()} of {result.episodes:,} fail "
        f"(at most {failures.high:.3%})",
        flush=True,
    )


def get_half_width(samples):
    """Of the normal 95 % interval of their mean."""
    return 1.96 * samples.std() / len(samples) ** 0.5


def count_failures(options):
    targets = ["satellite:random", "satellite:greedy"]
    for result in safehelm.evaluate(
        targets, options.episodes, shield=DERIVED, seed=options.seed, **QUIET
    ):
        print_outcome(result)


def price(options):
    """Paired over the same episodes. Each run is tested behind the shield of its training."""
    runs = [options.derived, options.rule]
    results = safehelm.evaluate(runs, options.episodes, seed=options.seed, **QUIET)
    for result in results:
        print_outcome(result)
    derived, rule = (result.per_episode["return"] for result in results)
    gap = derived - rule
    print(
        f"{DERIVED} less rule: {gap.mean():+.2f} ± {get_half_width(gap):.2f} (goal 0)", flush=True
    )

    count = min(options.episodes, GREEDY_EPISODES)
    result = safehelm.evaluate(
        "satellite:greedy", count, shield=DERIVED, seed=options.seed, **QUIET
    )
    derived, greedy = derived[:count], result.per_episode["return"]
    ratio = derived.mean() / greedy.mean()
    half_width = get_half_width((derived - ratio * greedy) / greedy.mean())
    print(f"{ratio:.3f} ± {half_width:.3f} times greedy, in {count:,} episodes (goal 1.30)")


def falsify(options):
    """Continue the search past each failure, and test whether each failed start is recoverable."""
    settings = FalsifySettings.read({"population": POPULATION})
    length = {"task.orbits": options.orbits}
    shielded, unshielded = (
        Falsifier(safehelm.load("satellite:random", shield=shield, settings=length), settings)
        for shield in (DERIVED, "none")
    )
    search = cross_entropy(np.random.default_rng(options.seed), POPULATION, shielded.coordinates)
    script = slice(-settings.script - 1, -1)  # of a draw's coordinates
    draws, failure_count, recoverable_count = next(search), 0, 0
    for _ in range(options.episodes // POPULATION):
        totals = shielded.fly(draws)
        if (failed := totals["failures"] > 0).any():
            points = draws.points.copy()
            points[:, script] = special.ndtri((DESAT + 0.5) / ACTIONS)
            survived = unshielded.fly(draws._replace(points=points))["failures"] == 0
            failure_count += failed.sum()
            recoverable_count += (failed & survived).sum()
        margins = [values for name, values in totals.items() if name.startswith("least_")]
        draws = search.send(np.column_stack(margins))
    print(
        f"{failure_count:,} failures in {options.episodes:,} episodes of {options.orbits} orbits, "
        f"{recoverable_count} of them from a recoverable start"
    )


def speed(options):
    """With failure tested at step ends, so that both fly every episode to its end."""
    settings = {"task.failure_test": "step"}
    crew = [
        safehelm.load("satellite:greedy", shield=s, settings=settings) for s in (DERIVED, "rule")
    ]
    simulator = Compiled(crew[0].task, [p.pilot(crew[0].task) for p in crew], 2176, traced=False)
    seconds = np.zeros((3, 2))
    for turn, index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        completed_totals(simulator.fly(index, Stream.TESTING.key(options.seed + turn)))
        seconds[turn, index] = time.perf_counter() - started
    ours, theirs = seconds.sum(axis=0)
    print(
        f"{DERIVED} {ours:.1f} s, rule {theirs:.1f} s, or {theirs / ours:.2f}:",
        f"{verdict(theirs / ours, 0.9)}",
    )


def basilisk(options):
    with mock.patch("requests.head", side_effect=OSError):  # Basilisk looks up its release online
        importlib.import_module("safehelm.interop.basilisk_env")

    for craft in options.craft:
        crew = [
            safehelm.load("satellite:greedy", shield=s, settings=CRAFT[craft])
            for s in ("rule", DERIVED)
        ]
        results = safehelm.evaluate(
            crew, options.starts, on="reference", seed=options.seed, **QUIET
        )
        rule, ours = (result.per_episode["failure_rate"] for result in results)
        print(
            f"{craft} in Basilisk: rule fails {rule.sum()} of {len(rule)}; "
            f"{DERIVED} fails {ours[rule].sum()} of those, and {ours.sum()} in all"
        )


if __name__ == "__main__":
    parts = {
        "failures": count_failures,
        "price": price,
        "falsify": falsify,
        "long": long_test,
        "speed": speed,
        "basilisk": basilisk,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    for run in ("derived", "rule"):
        parser.add_argument(f"--{run}", metavar="RUN", help="a run trained that way")
    parser.add_argument("--craft", nargs="+", choices=CRAFT, default=list(CRAFT))
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--orbits", type=float, default=0.5, help="of a falsifying episode")
    parser.add_argument("--starts", type=int, default=32, help="in Basilisk")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    parts[options.part](options)
