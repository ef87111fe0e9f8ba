"""`robust = true` beside the default PPO preset, and the speed of `stress`.

Runs are kept under --runs, and reused.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from measuring import run_alone, verdict
from scipy import optimize

import safehelm
from safehelm.core.episodes import Schedule, Stream, reset_key
from safehelm.disturbances.build import disturbed
from safehelm.disturbances.settings import DisturbanceSettings
from safehelm.tasks.cartpole.physics import Motion
from safehelm.tasks.cartpole.settings import FALLEN_RAD

QUIET = {"progress": False}
PEER_SECONDS = 75e-6  # a step of safe-control-gym, at its cheapest and without a policy


def trained(options, task, robust):
    out = options.runs / f"{task}-{'robust' if robust else 'plain'}"
    seeds = {"seed": options.first_seed, "seeds": options.seeds, "resume": out.exists()}
    settings = {"robust": robust, "evaluate_every": 0}
    return list(safehelm.train(task, out=out, settings=settings, **seeds, **QUIET).runs)


def cap(kind, channel, seed):
    """The level at which a tenth of the poles fall even under the full force, on an endless track.

    A pole that the full force cannot keep from falling to one side, no controller can.
    """
    vehicle = safehelm.load("cartpole:lqr").task
    task = disturbed(vehicle, DisturbanceSettings(kind=kind, channel=channel, level=1))
    keys = jax.vmap(Schedule(Stream.TESTING.key(seed), 0, 1).episode_key)(np.arange(500))

    def falls(params, key, side):
        def step(world, _):
            world = task.begin(params, None, *world, side * jnp.full(1, 10.0), key)
            return world, side * world[0].inner.motion.angle_rad

        angles = jax.lax.scan(step, task.reset(params, reset_key(key))[1:], length=250)[1]
        return angles[jnp.argmax(abs(angles) > np.pi / 2)] > np.pi / 2

    @jax.jit
    def lost(level):
        both = jax.vmap(jax.vmap(falls, (None, None, 0)), (None, 0, None))
        return both(task.params._replace(strength=level), keys, jnp.array([-1, 1])).any(1).mean()

    return next((x for x in np.geomspace(0.05, 1000, 1000) if lost(x) > 0.1), np.inf)


def noise_cap(channel):
    """The level of white noise at which a tenth of the poles fall under the best controller.

    It is found by dynamic programming over the angle and its rate, on an endless track.
    """
    task = safehelm.load("cartpole:lqr").task
    reach, bins = np.array([FALLEN_RAD, 10.0]), np.array([161, 121])
    grid = np.meshgrid(*map(np.linspace, -reach, reach, bins, strict=True), indexing="ij")
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    cart, along, up = nodes, 0 * nodes, 0 * nodes
    if channel == "dynamics":
        along, up = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
        cart, weights = 0 * along, np.outer(weights, weights).ravel()
    keys = jax.random.split(jax.random.PRNGKey(0), 2000)
    starts = jax.vmap(task.start, (None, 0))(task.params, keys).motion

    def at(chances, motion):
        places = [
            (x / most + 1) * (n - 1) / 2 for x, most, n in zip(motion[2:], reach, bins, strict=True)
        ]
        return map_coordinates(chances, places, order=1, mode="constant", cval=0)

    @jax.jit
    def lost(level):
        def moved(force_n, cart, along, up):
            params = task.params._replace(pole_force_n=(level * along, level * up))
            return task.moved(params, task.middle, Motion(0, 0, *grid), force_n + level * cart)

        each = jax.vmap(jax.vmap(moved, (None, 0, 0, 0)), (0, None, None, None))
        following = each(jnp.linspace(-10, 10, 3), cart, along, up)

        def earlier(_, stands):
            return jnp.einsum("anij,n->aij", at(stands, following), weights / weights.sum()).max(0)

        return 1 - at(jax.lax.fori_loop(0, 250, earlier, jnp.ones(bins)), starts).mean()

    return optimize.brentq(lambda level: lost(level) - 0.1, 0.5, 20, rtol=0.01)


def cartpole(options):
    kinds = ["white", "step", "impulse", "sawtooth", "triangle", "sine", "uniform"]
    found = [
        safehelm.stress(runs, kind=kinds, levels=[0], seed=options.seed, **QUIET)
        for runs in (trained(options, "cartpole", robust) for robust in (False, True))
    ]
    counted, doubled, worst = 0, 0, np.inf
    for channel, kind in dict.fromkeys((cell.channel, cell.kind) for cell in found[0].cells):
        cells = [[c for c in one.cells if (c.channel, c.kind) == (channel, kind)] for one in found]
        limits = [
            [np.inf if c.breaking_level is None else c.breaking_level for c in x] for x in cells
        ]
        (plain, robust), physical = np.median(limits, axis=1), np.inf
        if channel != "observation" and kind not in ("white", "uniform"):
            physical = cap(kind, channel, options.seed)
        elif channel != "observation" and kind == "white":
            physical = noise_cap(channel)
        ratio = robust / plain if np.isfinite(plain) else np.inf if robust == plain else 0
        if kind in kinds[:5]:
            counts = np.isfinite(plain) and physical >= 2 * plain
            counted, doubled = counted + counts, doubled + (counts and ratio >= 2)
            worst = min(worst, ratio)
        spans = (f"{np.median(x):.3g} [{min(x):.3g}, {max(x):.3g}]" for x in limits)
        print(
            f"| {channel} | {kind} |",
            " | ".join(spans),
            f"| {ratio:.2f} | {physical:.3g} |",
            f"ceiling {cells[0][0].ceiling:g}",
        )
    calm = [np.median([cell.levels[0].metrics["return"].mean for cell in x.cells]) for x in found]
    print(f"doubled in {doubled} of the {counted} cells that count; least {verdict(worst, 0.9)}")
    print(f"undisturbed {calm[0]:.1f} and {calm[1]:.1f}, or {calm[1] / calm[0]:.3f} (goal 0.95)")


def _failures(options, task, levels, settings_at, on=None):
    crews = [trained(options, task, robust) for robust in (False, True)]
    for level in levels:
        asked = {"settings": settings_at(level), "on": on, "seed": options.seed}
        for name, runs in zip(("plain", "robust"), crews, strict=True):
            results = safehelm.evaluate(runs, 500, **asked, **QUIET)
            rates, returns = (
                [r.metrics[m].mean for r in results] for m in ("failure_rate", "return")
            )
            print(
                f"{task} at {level:g}, {name}: {np.median(rates):.1%} fail {np.round(rates, 3)}, "
                f"return {np.median(returns):.1f}",
                flush=True,
            )


def ship(options):
    signal = {"kind": "step", "channel": "dynamics"}
    levels = options.levels or (0, 0.6)
    _failures(options, "ship", levels, lambda level: {"disturbance": signal | {"level": level}})


def lander(options):
    def wind(newtons):
        return {"task": {"wind": newtons > 0, "wind_n": newtons, "turbulence_n_m": newtons / 10}}

    _failures(options, "lander", options.levels or (0, 15), wind, on="reference")


def speed(options):
    run = trained(options, "cartpole", False)[0].path
    command = ["-m", "safehelm", "stress", run, "--episodes", 25, "--json"]
    whole = run_alone([*command, "--out", options.runs / "curves.png"])
    print(
        f"the review's grid and its 15 breaking levels: {whole['wall_seconds']:.1f} s (goal 10), "
        f"{whole['compile_seconds']:.1f} s compiling, {whole['peak_mb']:.0f} MiB"
    )
    for target in (run, "cartpole:lqr"):
        one = run_alone([*command[:3], target, *command[4:]], one_core=True)
        step_s = one["run_seconds"] / one["steps"]
        print(f"{target}: {step_s * 1e9:.0f} ns a step,", verdict(PEER_SECONDS / step_s, 500))


if __name__ == "__main__":
    parts = {"cartpole": cartpole, "ship": ship, "lander": lander, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=Path, default=Path("runs/robustness"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--levels", type=float, nargs="+")
    parser.add_argument("--seed", type=int, default=1, help="of the tests")
    options = parser.parse_args()
    parts[options.part](options)
