"""Every algorithm on probe tasks whose answers are known."""

import csv
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys

import safehelm
from safehelm.core.arrays import Stored
from safehelm.core.registry import ALGORITHMS, TASKS
from safehelm.runs.settings import RunSettings

DISCRETE = ["ppo", "a2c", "reinforce", "dqn"]
TD3 = {"learner__twin": True, "learner__policy_delay": 2, "learner__target_noise": 0.2}
TD3 |= {"learner__exploration": "ou"}


def learn(algo, task="counter", steps=12_000, start_from=None, **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    settings = {"task.counts_visibly": False, "evaluate_every": 0} | settings
    run = safehelm.train(
        task, algo, steps=steps, start_from=start_from, settings=settings, progress=False
    )
    policy = safehelm.load(run)
    choices, value = policy.actor_for(policy.task)(jnp.zeros((1, 2)))
    with (run.path / "metrics.csv").open() as file:
        log = list(csv.DictReader(file))
    value = float(log[-1].get("q_value", value.item()))
    return SimpleNamespace(policy=policy, choices=choices, value=value, log=log)


@pytest.mark.parametrize(
    ("algo", "task", "settings"),
    [
        ("ppo", "counter", {}),
        ("a2c", "counter", {}),
        ("dqn", "counter", {"learner__target": "periodic", "learner__target_every": 20}),
        ("dqn", "counter", {"learner__target": "none", "learner__replay": 0}),
        ("ddpg", "dial", {}),
        ("sac", "dial", {"learner__temperature": 1e-4, "learner__learn_temperature": False}),
    ],
)
def test_a_critic_discounts_by_duration_and_looks_past_a_time_limit(algo, task, settings):
    cut = {"task__length": 1, "task__duration": 3, "task__pickiness": 0}  # pitfall 1
    learned = learn(algo, task, learner__gamma=0.8, **cut, **settings)
    assert learned.value == pytest.approx(0.8**2 / (1 - 0.8**3), rel=0.03)


@pytest.mark.parametrize(
    ("algo", "task"), [("ppo", "counter"), ("dqn", "counter"), ("ddpg", "dial"), ("sac", "dial")]
)
def test_a_critic_stops_at_a_true_ending(algo, task):
    learned = learn(algo, task, task__length=1, task__terminates=True, task__pickiness=0)
    assert learned.value == pytest.approx(1, rel=0.03)


def test_reinforce_sums_whole_episodes_across_batches():
    long = {"task__length": 7, "task__duration": 2, "learner__episodes_per_env": 2}
    learned = learn("reinforce", steps=500, learner__gamma=0.9, **long)
    returns = [0.9 * (1 - 0.81**left) / (1 - 0.81) for left in range(1, 8)]
    assert [int(row["steps"]) for row in learned.log] == [224, 448, 672]
    assert float(learned.log[0]["baseline"]) == pytest.approx(np.mean(returns), rel=1e-4)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        *((algo, {"shield__mode": "mask"}) for algo in DISCRETE),
        ("ppo", {}),
        ("dqn", {"shield__learn_from": "executed"}),
    ],
)
def test_it_learns_the_best_action_that_the_shield_allows(algo, settings):  # pitfall 8
    learned = learn(algo, task__rewards=[1, 0, 5], shield__kind="fixed", **settings)
    assert learned.policy.act([0, 0]) == 0
    assert max(float(row["return"]) for row in learned.log if row["return"]) <= 4


def test_dqn_never_bootstraps_from_a_forbidden_action():  # pitfall 8
    game = {"task__rewards": [1, 0, 5], "learner__gamma": 0.5, "learner__double": True}
    free = learn("dqn", **game).policy.name
    masked = learn("dqn", start_from=free, shield__kind="fixed", shield__mode="mask", **game)
    values = masked.choices.logits[0]
    assert values[2] > 3  # it still looks the best, from when it was allowed
    np.testing.assert_allclose(values[:2], [2, 1], atol=0.1)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("ppo", {}), ("a2c", {}), ("reinforce", {}), ("ddpg", {}), ("ddpg", TD3), ("sac", {})],
)
def test_it_finds_the_best_action_within_lopsided_bounds(algo, settings):  # pitfall 10
    learned = learn(algo, "dial", task__terminates=True, learner__gamma=0.5, **settings)
    assert learned.policy.act([0, 0]) == pytest.approx([3], abs=0.25)
    if algo == "sac":
        assert float(learned.log[-1]["entropy"]) == pytest.approx(-1, abs=0.2)


def test_the_replacement_penalty_reaches_the_learner():  # defect 1
    # The forbidden action is replaced by the best one, so only the penalty tells them apart.
    learned = learn("ppo", task__rewards=[0, 1, 0], shield__kind="fixed", shield__penalty=0.5)
    assert jax.nn.softmax(learned.choices.logits[0])[1] > 0.95
    penalty, count = (float(learned.log[0][name]) for name in ("shield_penalty", "interventions"))
    assert penalty == pytest.approx(0.5 * count, 1e-4)
    assert count > 0


@pytest.mark.parametrize("algo", DISCRETE)
def test_training_with_no_safe_action_stays_finite(algo):  # pitfalls 6 and 7
    cornered = {"shield__kind": "fixed", "shield__mode": "mask", "shield__allowed": [False] * 3}
    learned = learn(algo, steps=500, **cornered)
    assert np.isfinite(learned.choices.logits).all()
    assert float(learned.log[-1]["no_safe_action_steps"]) == 4
    assert float(learned.log[-1].get("entropy", 0)) == 0


@pytest.mark.parametrize(
    ("algo", "task", "learner"),
    [
        pytest.param("a2c", "errands", {}, marks=pytest.mark.slow),
        pytest.param("reinforce", "errands", {}, marks=pytest.mark.slow),
        ("dqn", "errands", {"n_step": 3, "dueling": True, "normalise": True}),
        ("ddpg", "dial", {"exploration": "ou", "policy_delay": 3}),
        pytest.param("sac", "dial", {}, marks=pytest.mark.slow),
    ],
)
def test_a_run_resumed_in_another_process_equals_an_unbroken_one(algo, task, learner):
    options = {"settings": {"learner": learner}, "progress": False}  # pitfalls 11 and 13
    safehelm.train(task, algo, steps=4000, out="whole", **options)
    safehelm.train(task, algo, steps=2000, out="halves", **options)
    process = toys.launch("train", task, "--out", "halves", "--resume", "--steps", 4000)
    assert process.wait() == 0, process.stderr.read()
    states = (Stored.read(Path(name) / "state.safetensors").arrays for name in ("whole", "halves"))
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("name", [name for name in TASKS if TASKS[name].gymnasium_name])
def test_every_task_has_a_preset_for_each_algorithm_that_suits_it(name):
    kind = safehelm.load(f"{name}:random").task.actions.kind
    for algo, entry in ALGORITHMS.items():
        if kind in entry.actions:
            assert (entry.based_on or algo) in TASKS[name].presets
            assert RunSettings.for_new_run(name, {"algo": algo}).algo == algo
