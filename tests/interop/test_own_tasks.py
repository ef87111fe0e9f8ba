"""Users' environments, JAX tasks, policies and shields."""

import itertools
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import own_code
import pandas as pd
import pytest
import toys
from PIL import Image

import safehelm
from safehelm.core import user_code

COUNTING, QUIET = "py:own_code:Counting", {"progress": False}
SMALL = {"evaluate_every": 0, "learner": {"envs": 8, "hidden": [16], "learning_rate": 0.01}}


def each_step(target, episodes=40, **options):
    safehelm.evaluate(target, episodes, task=COUNTING, trace="steps.csv", **options, **QUIET)
    return pd.read_csv("steps.csv").drop(columns="target")


def test_every_kind_of_policy_meets_the_same_whole_episodes():  # pitfalls 3 and 15
    wanted = each_step(own_code.traceable)
    episodes = wanted.groupby("episode")
    assert list(episodes.size()) == [
        2 if draw < 0.5 else 6 for draw in episodes.observation_1.first()
    ]
    assert episodes.observation_1.first().nunique() == 40
    assert list(wanted.action) == list(wanted.step < 3) == list(wanted.reward)
    assert (
        list(wanted.failed)
        == list(wanted.terminated)
        == list((wanted.step == 1) & (wanted.observation_1 < 0.5))
    )
    for other in ("py:own_code:branching", own_code.Remembering, own_code.Predicting()):
        assert each_step(other, 35).equals(wanted[wanted.episode < 35])


def test_a_controller_with_state_flies_a_compiled_task_as_it_would_alone():
    class Pid:
        total = 0.0

        def __call__(self, seen):
            self.total += seen[0]
            return seen @ [2.8, 5.1, 43.9, 11.1] + 0.01 * self.total

    found = safehelm.evaluate(Pid(), 40, task="cartpole", **QUIET).per_episode["return"]
    environment, alone = gymnasium.make("safehelm/CartPole-v0", split="test"), []
    for seed in (0, None, None):
        (seen, _), pid, rewards, over = environment.reset(seed=seed), Pid(), [], False
        while not over:
            seen, reward, *ends, _ = environment.step([pid(seen)])
            rewards, over = [*rewards, reward], any(ends)
        alone.append(sum(rewards))
    assert found[:3] == pytest.approx(alone, rel=1e-4)


def test_hidden_state_and_wrong_answers_are_refused():
    calls = itertools.count()
    with pytest.raises(safehelm.InputError, match="make it a class"):
        each_step(lambda _: next(calls) % 3)
    with pytest.raises(safehelm.InputError, match="from 0 to 2, not 7"):
        each_step(lambda _: 7)
    with pytest.raises(safehelm.SafehelmError, match=r"ZeroDivisionError.*test_own_tasks.py, line"):
        each_step(lambda seen: 1 // int(seen[0] != 4))
    with pytest.raises(safehelm.InputError, match="needs --task"):
        safehelm.evaluate("py:own_code:branching")


def test_a_rule_is_a_shield_in_either_form():
    steps = each_step(f"{COUNTING}:random", shield=own_code.not_two)
    assert (
        list(steps.action)
        == list(steps.proposed_action.replace(2, 1))
        != list(steps.proposed_action)
    )
    steps = each_step(f"{COUNTING}:random", shield="py:own_code:only_zero_late", mode="mask")
    assert (set(steps.action[steps.step < 3]), set(steps.action[steps.step >= 3])) == ({0, 1}, {0})
    capped = safehelm.load("cartpole:lqr", shield=lambda seen, force: np.minimum(force, 1))
    assert capped.act([[0, 0, 0.2, 0], [0, 0, -0.1, 0]]).ravel() == pytest.approx(
        [1, -4.39], abs=0.1
    )


@pytest.mark.parametrize(
    ("algo", "learner"),
    [
        ("ppo", {"rollout": 16, "minibatch": 64}),
        ("reinforce", {"rollout": 8}),
        ("sac", {"warmup": 100, "batch": 32, "replay": 2000, "updates_per_step": 0.5}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("a2c", {"rollout": 4}),
                ("dqn", {"warmup": 0}),
                ("ddpg", {"warmup": 0}),
                ("rap", {"rollout": 16}),
            )
        ),
    ],
)
def test_every_algorithm_learns_on_the_host(algo, learner):
    settings = {"task.continuous": algo in ("sac", "ddpg"), "log_every": 256}
    settings |= {f"learner.{key}": x for key, x in (SMALL["learner"] | learner).items()}
    run = safehelm.train(own_code.Counting, algo, steps=4000, settings=settings, **QUIET)
    assert safehelm.load(run).act([[1, 0.7], [0, 0.2]]).ravel() == pytest.approx([1, 1], abs=0.35)


def test_a_run_acts_without_its_code_and_runs_it_only_when_asked(monkeypatch):
    Path("mine.py").write_text(
        "from own_code import Counting, not_two\nopen('imported', 'w').close()"
    )
    asked = {"steps": 2000, "settings": SMALL | {"learner.rollout": 16}, **QUIET}
    safehelm.train("py:mine:Counting", out="run", **asked)
    assert (
        safehelm.train("py:mine:Counting", out="run", resume=True, **asked | {"steps": 5000}).steps
        >= 5000
    )
    Path("imported").unlink()
    Path("shielded.toml").write_text('shield.kind = "py:mine:not_two"\n')
    Path("study.toml").write_text('task = "py:mine:Counting"\n[[arm]]\nbaseline = "random"\n')
    monkeypatch.delitem(sys.modules, "mine")
    monkeypatch.setattr(user_code, "_allowed", {})

    assert safehelm.load("run").act([1, 0.7]) == 1
    for call in (
        lambda: safehelm.evaluate("run"),
        lambda: safehelm.evaluate("sensor:random", config="shielded.toml"),
        lambda: safehelm.study("study.toml", **QUIET),
        lambda: safehelm.report("run", **QUIET),
    ):
        with pytest.raises(safehelm.InputError, match="add --allow py:mine:"):
            call()
    assert not Path("imported").exists()
    result = safehelm.evaluate("run", 20, task="py:mine:Counting", **QUIET)
    assert result.metrics["return"].mean == result.metrics["steps"].mean
    assert Path("imported").exists()


def test_a_report_does_not_praise_random_actions_for_ignoring_noise():
    run = safehelm.train(COUNTING, steps=200, out="run", settings=SMALL, **QUIET)
    page = safehelm.report(run, episodes=8, settings={"animation": False}, **QUIET).read_text()
    assert f"{COUNTING}:random" in page
    assert "run breaks in" in page


@pytest.mark.slow
def test_stress_and_watch_take_a_hosted_task():
    found = safehelm.stress(
        own_code.traceable,
        100,
        task=COUNTING,
        kind="step",
        levels=[0, 2],
        settings={"loss": 0.1},
        **QUIET,
    )
    (cell,) = found.cells  # the offset reaches it at its fourth look, when it no longer matters
    assert [metrics["return"].mean for _, metrics in cell.levels] == pytest.approx(
        [2.5, 2.5], abs=0.15
    )
    late = safehelm.evaluate(
        own_code.traceable,
        100,
        task=COUNTING,
        settings={"disturbance": {"kind": "delay", "channel": "observation", "level": 2}},
        **QUIET,
    )
    assert set(late.per_episode["return"]) == {2, 5}
    for target in ("gym:CartPole-v1:random", f"{COUNTING}:random"):
        assert Image.open(safehelm.watch(target, out="a.gif")).n_frames > 2


@pytest.mark.parametrize(
    ("task", "fault", "message"),
    [
        (own_code.Walk, "type", r"turns state from int32\[\] to float32\[\]"),
        (
            own_code.Walk,
            "shape",
            r"should be float32\[1\], to fit observation_names, not float32\[2\]",
        ),
        (own_code.Walk, "if", r"step raised .*own_code.py, line \d+\)\. It is traced"),
        (own_code.Walk, "nan", "non-finite"),
        (own_code.Walk, "endless", "needs a time limit"),
        (own_code.Counting, "raises", r"KeyError: 'valve' \(own_code.py, line"),
        (own_code.Counting, "nan", "non-finite"),
        (own_code.Counting, "unseeded", "gave another episode"),
        ("gym:Nowhere-v0", None, "doesn't exist"),
        ("py:own_code:Nothing", None, "has no attribute 'Nothing'"),
        ("py:own_code:Remembering", None, "not a gymnasium.Env"),
    ],
)
def test_check_says_what_is_wrong(task, fault, message):
    with pytest.raises(safehelm.InputError, match=message):
        safehelm.check(task, settings={"task.fault": fault})


@pytest.mark.parametrize(
    "task", [own_code.Walk, own_code.Counting, "ship-tutorial", "gym:FrozenLake-v1"]
)
def test_check_passes_a_sound_task(task):
    assert safehelm.check(task) is None


@pytest.mark.slow
def test_ray_gives_the_same_run():
    pytest.importorskip("ray")
    Path("mine.py").write_text(Path(own_code.__file__).read_text())
    options = [
        "--steps",
        1000,
        "--set",
        "learner.rollout=16",
        "--set",
        "evaluate_every=0",
        "--json",
    ]
    for out, more in (("here", []), ("there", ["--ray"])):
        output, errors = toys.launch(
            "train", "py:mine:Counting", "--out", out, *options, *more
        ).communicate()
        assert output and json.loads(output)["steps"] >= 1000, errors
    here, there = (safehelm.load(out).network.body.head.weight for out in ("here", "there"))
    assert np.array_equal(here, there)
