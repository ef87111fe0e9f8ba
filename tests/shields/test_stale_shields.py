"""A shield is the one that was named, and it fits the task as it is now. Pitfall 25."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import toys

import safehelm
from safehelm.core import user_code
from safehelm.core.registry import DERIVED, task_of
from safehelm.runs.folder import RunFolder
from safehelm.shields import catalogue, fingerprint
from safehelm.shields.made import ShieldFile

TASK = "py:ledge:Ledge"
SOURCE = """
import numpy as np, toys
from safehelm.authoring import Axis, Grid, Hazard, Safety
LIMIT = 0.05
class Ledge(toys.Cliff):
    def __init__(self, start=(2.0, 5.0)):
        super().__init__(toys.CliffSettings(start=start))
        self.params = np.float32(1.0)
        self.settings = Lengths()
        self.start_range = start
    def start(self, params, key):
        return toys.noise.between(key, *np.float32(self.start_range)[:, None])[0], np.int32(0)
    def step(self, params, state, action, key):
        state, outcome = super().step(params, state, action, key)
        return state, outcome._replace(reward=outcome.reward + 10)
    def safety(self):
        grid = Grid(self.actions.names, (Axis("place", 0, 6, 12),), lambda x: [x[:, 0]])
        return Safety((Hazard("edge", LIMIT, grid),), Ledge((0.0, 6.0)), 20_000, 0.05, 3)
class Lengths(toys.TaskSettings):
    steps: int = 30
"""
SMALL = {"learner": {"envs": 16, "rollout": 8, "hidden": [4]}, "evaluate_every": 0}


@pytest.fixture(autouse=True)
def _write_task(monkeypatch):
    monkeypatch.setattr(user_code, "_allowed", {})
    Path("ledge.py").write_text(SOURCE)


def hash_model():
    user_code.clear_caches()
    task = task_of(safehelm.allow(TASK), safehelm.core.registry.TASKS[TASK].read({}, "task"))
    return fingerprint.hash_user_model(task, DERIVED["q-optimal"].read({}, "shield"))


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("float32(1.0)", "float32(1.001)", False),
        ("LIMIT = 0.05", "LIMIT = 0.06", False),
        ("x[:, 0]]", "x[:, 0] - 1]", False),
        ("(0.0, 6.0)", "(1.0, 6.0)", False),
        ("reward + 10", "reward + 20", True),
        ("LIMIT = 0.05", "UNUSED = 1\nLIMIT = 0.05", True),
    ],
)
def test_the_model_digest_changes_exactly_when_the_shield_would(old, new, is_same):
    before = hash_model()
    Path("ledge.py").write_text(SOURCE.replace(old, new))
    assert (hash_model() == before) == is_same


def get_allowed(policy):
    positions = np.linspace(0.25, 5.75, 12, dtype=np.float32)[:, None]
    return np.asarray(policy.built_shield()(positions).allowed)


def test_a_file_for_an_earlier_task_is_refused():
    safehelm.shield(TASK, "one-step", out="old.safetensors", progress=False)
    assert get_allowed(safehelm.load(f"{TASK}:random", shield="old.safetensors"))[5].all()
    Path("ledge.py").write_text(SOURCE.replace("float32(1.0)", "float32(2.0)"))
    with pytest.raises(safehelm.InputError, match="made before py:ledge:Ledge changed"):
        safehelm.load(f"{TASK}:random", shield="old.safetensors").built_shield()
    # From 2.75, a stride of 2 to 3 can pass the edge.
    assert not get_allowed(safehelm.load(f"{TASK}:random", shield="one-step"))[5, 2]


def test_a_named_file_replaces_a_run_s_own_and_from_keeps_it():
    safehelm.shield("cliff", "one-step", out="open.safetensors", progress=False)
    file = ShieldFile.read(Path("open.safetensors"))
    file.made.arrays["edge/risk"] = np.ones_like(file.made.arrays["edge/risk"])
    file.write(Path("closed.safetensors"))  # the same recipe, but it allows nothing
    options = {"steps": 1, "settings": SMALL, "progress": False}
    safehelm.train("cliff", out="run", shield="closed.safetensors", **options)
    Path("closed.safetensors").unlink()
    assert get_allowed(safehelm.load("run", shield="open.safetensors")).any()
    with pytest.raises(safehelm.InputError, match=r"absent\.safetensors is missing"):
        safehelm.load("run", settings={"shield.file": "absent.safetensors"}).built_shield()
    safehelm.train("cliff", out="next", start_from="run", **options)
    shutil.rmtree("run")
    assert RunFolder(Path("next")).settings().shield.kind == "one-step"
    assert not get_allowed(safehelm.load("next")).any()


def test_the_cache_key_covers_core_and_subpackages(monkeypatch):
    monkeypatch.setattr(fingerprint, "_PACKAGE", Path("package"))
    task, digests = toys.Cliff(toys.CliffSettings()), set()
    for name in ("core/noise.py", "core/nested/module.py", "shields/synthesis.py"):
        (path := Path("package", name)).parent.mkdir(parents=True)
        path.write_text(name)
        digests.add(fingerprint.hash_package_sources(task))
    assert len(digests) == 3


def test_a_damaged_cached_shield_is_derived_again(monkeypatch):
    monkeypatch.setattr(catalogue, "user_cache_path", Path)
    expected = get_allowed(safehelm.load("cliff:random", shield="one-step"))
    (entry,) = Path("safehelm/shields").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (get_allowed(safehelm.load("cliff:random", shield="one-step")) == expected).all()
    assert ShieldFile.read(entry).recipe.task == "cliff"
