"""Disturbed cart-poles against safe-control-gym, which adds to an action before it clips."""

import jax
import numpy as np
import pytest
from references import KEY, build, each, recorded

import safehelm
from safehelm.disturbances.build import disturbed
from safehelm.disturbances.settings import DisturbanceSettings
from safehelm.tasks.cartpole.physics import Motion

pytestmark = pytest.mark.parity
SWEEP = recorded("cartpole/lqr_sweep")


def translated(channel, theirs):
    """Their impulse of an even length D begins a step late, and lasts D - 1."""
    ours = {"kind": theirs["disturbance_func"], "level": theirs["magnitude"], "channel": channel}
    if theirs.get("mask") is not None:  # they multiply each component by its entry
        ours |= {"mask": [entry != 0 for entry in theirs["mask"]], "size": theirs["mask"]}
    if ours["kind"] == "step":
        return ours | {"start": theirs["step_offset"]}
    even = theirs["duration"] % 2 == 0
    timing = {"start": theirs["step_offset"] + even, "duration": theirs["duration"] - even}
    return ours | timing | {"decay": theirs["decay_rate"]}


def repeatable(case):
    listed = [one for some in (case["disturbances"] or {}).values() for one in some]
    return listed and all(one["disturbance_func"] in ("step", "impulse") for one in listed)


def mask_observations(case, mask):
    """Derive a masked case. An observation disturbance is additive, and leaves the states alone."""
    signals = [
        signal | {"mask": np.multiply(signal.get("mask") or 1, mask).tolist()}
        for signal in case["disturbances"]["observation"]
    ]
    observations = case["states"] + np.subtract(case["obs"], case["states"]) * mask
    disturbances = case["disturbances"] | {"observation": signals}
    name = f"{case['name']}_masked"
    return case | {"name": name, "disturbances": disturbances, "obs": observations.tolist()}


CASES = list(filter(repeatable, recorded("cartpole/trajectories")["cases"]))
MASKED_CASES = [
    mask_observations(case, [1, 0, 0, 1]) for case in CASES if "observation" in case["disturbances"]
]


@each(CASES, MASKED_CASES)
def test_each_disturbed_step(case):
    signals = [translated(name, one) for name, some in case["disturbances"].items() for one in some]
    sizes = {"cart_kg": "cart_mass", "pole_kg": "pole_mass", "half_length_m": "half_length"}
    sizes |= {"control_hz": "ctrl_hz", "physics_hz": "physics_hz"}
    vehicle = build("cartpole", **{ours: case[theirs] for ours, theirs in sizes.items()})
    task = disturbed(vehicle, DisturbanceSettings.read({"signals": signals, "clip": "sum"}))

    def step(motion, command, number):
        _, state, flight = task.reset(task.params, KEY)
        state = state._replace(inner=state.inner._replace(motion=Motion(*motion)), steps=number)
        state, flight = task.begin(task.params, None, state, flight, command[None], KEY)
        return state.inner.motion, task.observe(task.params, None, state, flight)

    states, commands = np.float32(case["states"]), np.float32(case["commands"])
    after, seen = jax.jit(jax.vmap(step))(states[:-1], commands, np.arange(len(commands)))
    np.testing.assert_allclose(np.transpose(after), states[1:], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(seen, (case["obs"] or states)[1:], rtol=1e-6, atol=1e-6)


def test_the_lqr_sweep():
    """Noise is compared within the recording's own error, and the rest nearly exactly."""
    levels = sorted({row["level"] for rows in SWEEP["sweeps"].values() for row in rows})
    settings = {"task.start": SWEEP["start"], "disturbance.clip": "sum", "ceiling": 1e-3}
    kinds = ["white", "step", "impulse"]
    found = safehelm.stress(
        "cartpole:lqr", 200, kind=kinds, levels=levels, settings=settings, progress=False
    )
    cells = {f"{cell.channel}_{cell.kind}": dict(cell.levels) for cell in found.cells}
    for name, rows in SWEEP["sweeps"].items():
        for row in rows:
            ours = {
                key: x.mean for key, x in cells[name.removesuffix("_noise")][row["level"]].items()
            }
            # They charge for the disturbed force, and we for the command.
            slack = 3 * row["return_std"] / row["runs"] ** 0.5 + 3e-3 * row["return_mean"]
            assert ours["return"] == pytest.approx(row["return_mean"], abs=slack), (name, row)
            assert ours["failure_rate"] == pytest.approx(row["failure_rate"], abs=0.25)
            if row["runs"] == 1:
                assert ours["steps"] == row["length_mean"]
                assert ours["review_score"] == pytest.approx(row["per_step_mean"], rel=3e-3)
