"""Plans, Gymnasium environments, exported files and fine-tuning. Leave the machine idle."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import run_alone, verdict

import safehelm

QUIET = {"progress": False}
RECORDINGS = Path(__file__).parents[1] / "tests" / "reference" / "satellite"
TLE = """1 28057U 03049A   06177.78615833  .00000060  00000-0  35940-4 0  1836
2 28057  98.4283 247.6961 0000884  88.1964 271.9322 14.35478080140550
"""
EQUAL = {"envs": 16, "rollout": 128, "minibatch": 256, "epochs": 4}
EQUAL_STEPS = 40_960


def plan(options, scratch):
    from safehelm.tasks.satellite.drawing import on_map
    from safehelm.tasks.satellite.start import cities

    (scratch / "orbit.tle").write_text(TLE)
    random = np.random.default_rng(options.seed)
    for count, cache in ((10_000, "empty"), (10_000, "filled"), (100_000, "filled")):
        places = on_map(random.choice(cities(), count) + random.normal(0, 0.003, (count, 3)))
        rows = (f"t{i},{y:.4f},{x:.4f},{random.random():.3f}\n" for i, (x, y) in enumerate(places))
        (scratch / "targets.csv").write_text("name,lat,lon,priority\n" + "".join(rows))
        files = {"--targets": "targets.csv", "--tle": "orbit.tle", "--out": "plan.csv"}
        words = [word for option, name in files.items() for word in (option, scratch / name)]
        words += ["--stations", "bsk-rl"]
        made = run_alone(
            ["-m", "safehelm", "plan", options.runs[0], *words, "--json"], cache=scratch / "cache"
        )
        print(
            f"{count:,} targets, {cache} cache: {made['wall_seconds']:.1f} s, "
            f"{made['peak_mb']:.0f} MiB; {made['images']} images, {made['repairs']} repairs"
        )


def peer(options, _):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    sizes = {
        "n_steps": EQUAL["rollout"],
        "batch_size": EQUAL["minibatch"],
        "n_epochs": EQUAL["epochs"],
    }
    model = PPO("MlpPolicy", make_vec_env(options.runs[0], EQUAL["envs"]), **sizes)
    started = time.perf_counter()
    steps = model.learn(EQUAL_STEPS).num_timesteps
    print(json.dumps({"steps": steps, "train_seconds": time.perf_counter() - started}))


def speed(options, scratch):
    settings = [f"learner.{key}={value}" for key, value in EQUAL.items()] + ["evaluate_every=0"]
    for name in options.runs:
        words = ["train", f"gym:{name}", "--steps", EQUAL_STEPS, "--out", scratch / name, "--json"]
        ours = run_alone(["-m", "safehelm", *words, *(f"--set={x}" for x in settings)])
        theirs = run_alone([__file__, "peer", name])
        rates = [run["steps"] / run["train_seconds"] for run in (ours, theirs)]
        print(
            f"{name}: {rates[0]:,.0f} and {rates[1]:,.0f} steps a second,",
            verdict(rates[0] / rates[1], 2),
            f"compiling {ours['compile_seconds']:.0f} s;",
            f"{ours['peak_mb']:.0f} and {theirs['peak_mb']:.0f} MiB",
        )


def scores(options, scratch):
    for name in options.runs:
        run = safehelm.train(f"gym:{name}", seed=options.seed, out=scratch / name, **QUIET)
        print(name, safehelm.evaluate(run, 200, **QUIET).metrics["return"], flush=True)


def export(options, scratch):
    """Ordinary observations are recorded or normal ones; extreme ones are up to 10⁶ times those."""
    from safehelm.interop.onnx_files.reading import session_of

    random = np.random.default_rng(options.seed)
    for index, run in enumerate(options.runs):
        policy, path = safehelm.load(run), scratch / f"{index}.onnx"
        made, session = safehelm.export(policy, path), session_of(str(path))
        seen = random.normal(0, 0.3, (10_000, len(made["observations"])))
        if policy.task_name == "satellite":
            recorded = np.concatenate([np.load(file)["obs"] for file in RECORDINGS.glob("*.npz")])
            seen = random.choice(recorded, len(seen)) * (1 + seen / 300)
        seen[::2] *= 10 ** random.uniform(0, 6, (len(seen) // 2, 1))
        inputs = {"observation": seen.astype("f4")}
        if made["state_size"]:
            inputs["state"] = np.zeros((len(seen), made["state_size"]), "f4")
        started = time.process_time()
        rows = ({name: x[row, None] for name, x in inputs.items()} for row in range(len(seen)))
        actions = np.concatenate([session.run(["action"], row)[0] for row in rows])
        each_us = (time.process_time() - started) / len(seen) * 1e6
        spans = np.subtract(made["actions"].get("high", 1), made["actions"].get("low", 0))
        wrong = (
            (abs(actions - policy.step(seen)[0]) / spans > 1e-4).reshape(len(seen), -1).any(axis=1)
        )
        print(
            f"{run}: {wrong[1::2].sum()} ordinary and {wrong[::2].sum()} extreme differ;",
            f"{each_us:.0f} µs each",
        )


def basilisk(options, scratch):
    tuned = safehelm.train(
        "satellite",
        start_from=options.runs[0],
        on="reference",
        ray=True,
        steps=options.steps,
        out=scratch / "tuned",
    )
    print(f"{tuned.steps:,} steps at {tuned.steps / tuned.train_seconds:.0f} a second")
    results = safehelm.evaluate(
        [options.runs[0], tuned], options.episodes, on="reference", seed=options.seed
    )
    for result in results:
        print(result.target, result.metrics["return"], result.metrics["failure_rate"].mean)
    gains = np.subtract(*(result.per_episode["return"] for result in results[::-1]))
    print(f"gain {gains.mean():.1f}, standard error {gains.std(ddof=1) / len(gains) ** 0.5:.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (plan, speed, peer, scores, export, basilisk)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument(
        "runs",
        nargs="*",
        default=["LunarLander-v3", "Pendulum-v1", "Acrobot-v1"],
        help="run folders or, for speed and scores, Gymnasium's ids",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--episodes", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))
