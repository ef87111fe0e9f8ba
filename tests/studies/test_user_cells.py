"""Studies of users' code: its controllers are arms, and an edit makes its cells run again."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import safehelm
from safehelm.core import user_code
from safehelm.studies import work
from safehelm.studies.cells import cells_of
from safehelm.studies.file import Study
from safehelm.studies.folder import StudyFolder

ENVIRONMENT = """
import json, pathlib, gymnasium, numpy as np
from rewards import SCALE
OFFSET = 0.0
class Paying(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    def __init__(self):
        self.bonus = json.loads(pathlib.Path(__file__).with_name("bonus.json").read_text())
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), SCALE * action + OFFSET + self.bonus, True, False, {}
"""
STUDY = """
task = "py:paying:Paying"
seeds = 1
arm = [{ baseline = "py:controller.py:act" }, { algo = "a2c", shield = "py:guard:rule" }]
evaluate = [{ episodes = 4 }]
"""
FILES = {
    "paying.py": ENVIRONMENT,
    "rewards.py": "SCALE = 1.0",
    "bonus.json": "0.0",
    "controller.py": "def act(observation): return 1",
    "guard.py": "def rule(observation, action): return 0",
    "study.toml": STUDY,
}


@pytest.fixture(autouse=True)
def _write_files(monkeypatch):
    monkeypatch.setattr(user_code, "_allowed", {})
    for name, text in FILES.items():
        Path(name).write_text(text)
        monkeypatch.delitem(sys.modules, Path(name).stem, raising=False)
    for name in ("py:paying:Paying", "py:controller.py:act", "py:guard:rule"):
        safehelm.allow(name)


def list_cells(quick=False):
    user_code.clear_caches()
    return cells_of(Study.from_file(Path("study.toml"), quick), Path(), quick)


def test_an_edit_changes_the_keys_of_the_cells_that_depend_on_it():
    edits = [  # the cells are the controller's test, the training and its test
        ("paying.py", f"{ENVIRONMENT}# a comment", [False, False, False]),
        ("rewards.py", "SCALE = 2.0", [True, True, True]),
        ("bonus.json", "1.0", [True, True, True]),
        ("controller.py", "def act(observation): return 0", [True, False, False]),
        ("guard.py", "def rule(observation, action): return 1", [False, True, True]),
    ]
    before = list_cells()
    for name, text, expected in edits:
        Path(name).write_text(text)
        after = list_cells()
        assert [a.key != b.key for a, b in zip(before, after, strict=True)] == expected, name
        before = after


def test_a_controller_is_an_arm_and_workers_see_a_changed_global():
    Path("study.toml").write_text(STUDY.replace(', { algo = "a2c", shield = "py:guard:rule" }', ""))
    (cell,) = list_cells()
    sys.modules["paying"].OFFSET = 10.0
    study = safehelm.study("study.toml", out="out", workers=1, progress=False)
    results = StudyFolder(study.path).results()
    assert study.failures == []
    assert results[results.metric == "return"]["mean"].tolist() == [11]
    assert not StudyFolder(study.path).finished(cell)
    assert safehelm.study("study.toml", out="out", workers=1, progress=False).skipped == 1


def test_a_study_file_cannot_run_a_controller_that_was_not_allowed():
    Path("study.toml").write_text(STUDY.replace("controller.py", "unknown.py"))
    with pytest.raises(safehelm.InputError, match=r"--allow py:unknown\.py:act"):
        list_cells()


@pytest.mark.parametrize("quick", [False, True])
def test_a_shield_in_the_top_settings_is_kept(quick):
    text = 'task = "cartpole"\nsettings.shield = "predictive"\nquick.settings.shield.penalty = 1\n'
    Path("study.toml").write_text(f"{text}[[arm]]")
    shield = list_cells(quick)[0].asked["shield"]
    assert (shield["kind"], shield["penalty"]) == ("predictive", quick)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = []\n[[arm]]", "list at least one"),
        ("[[arm]]\nskip = true", "no cell to run"),
        ('[[arm]]\nbaseline = "lqr"\nalgo = "ppo"', "both `baseline` and `algo`"),
    ],
)
def test_a_study_without_a_meaning_is_refused(text, message):
    Path("study.toml").write_text(f'task = "cartpole"\n{text}')
    with pytest.raises(safehelm.InputError, match=message):
        safehelm.study("study.toml", progress=False)


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"[1]", b"\xff", b'[{"metric": "ret'])
def test_a_cell_with_a_damaged_file_is_not_finished(content):
    shutil.copytree(Path(__file__).parents[1] / "formats/1/study", "stored")
    folder = StudyFolder(Path("stored"))
    Path("study.toml").write_text(json.loads(Path("stored/study.json").read_text())["source"])
    cells = list_cells()
    assert all(map(folder.finished, cells))
    training = next(cell for cell in cells if cell.kind == "train")
    run_files = work.pack(folder.path / training.place)
    (notes := folder.path / training.place / "notes.txt").write_text("the user's own")
    for path in (*folder.path.glob("cells/*"), *folder.path.glob("runs/*/*/checkpoints/*")):
        path.write_bytes(content)
    assert not any(map(folder.finished, cells))
    folder.keep(training, run_files)
    assert folder.finished(training)
    assert notes.read_text() == "the user's own"


def test_a_study_whose_cells_all_fail_lists_the_failures():
    cells, folder = list_cells(), StudyFolder(Path("out"))
    folder.path.mkdir()
    folder.begin({}, cells)
    assert folder.conclude([{"cell": "first", "error": "a bug"}]).empty
    assert Path("out/failures.csv").read_text().splitlines() == ["cell,error", "first,a bug"]
