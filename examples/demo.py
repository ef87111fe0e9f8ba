"""Train a shielded satellite briefly, test it beside the baselines, and write a report."""

import safehelm
from safehelm.cli.tables import print_results

STEPS = 1_000_000

print("Training from scratch, by reward alone: greedy takes no part in it.", flush=True)
settings = {"learner.decay_steps": STEPS, "learner.final_share": 0.3, "evaluate_every": 0}
run = safehelm.train("satellite", steps=STEPS, settings=settings)
print(f"{run.path}: {run.steps:,} steps in {run.train_seconds:.0f} s\n", flush=True)

trained_policy = safehelm.load(run)
shield = trained_policy.shield.kind
policies = {
    "trained": trained_policy,
    "untrained": safehelm.load(run, checkpoint=0),
    "greedy": safehelm.load("satellite:greedy", shield=shield),
    "shielded random": safehelm.load("satellite:random", shield=shield),
    "random": safehelm.load("satellite:random"),
}
results = dict(zip(policies, safehelm.evaluate(list(policies.values()), 500), strict=True))
print_results(list(results.values()), names=list(results))

trained, greedy = results["trained"], results["greedy"]
ratio = trained.metrics["return"].mean / greedy.metrics["return"].mean
print(f"Behind the same shield, the trained policy earns {ratio:.2f} times what greedy does.")

page = safehelm.report(run, settings={"stress": False})
print(f"\nThe evidence, with an animation, is in {page}.")
