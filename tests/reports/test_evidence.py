"""What a report says about its rows, and about results that are incomplete."""

import json
import shutil
from pathlib import Path

import pytest

import safehelm
from safehelm.reports import page

STUDY = Path(__file__).parents[1] / "formats" / "1" / "study"
NO_ANIMATION = {"settings": {"animation": False}, "progress": False}


@pytest.mark.parametrize(("removed", "expected"), [("cells/5*", 1), ("cells/*", 2)])
def test_a_report_flags_an_unfinished_study(removed, expected):
    for path in Path(shutil.copytree(STUDY, "study")).glob(removed):
        path.unlink()
    text = safehelm.report("study", **NO_ANIMATION).read_text()
    assert f"unfinished: {expected} of 3 cells have no result" in text
    assert ("lqr returns 223" in text) == (expected == 1)


def test_a_report_shows_a_study_whose_cells_all_failed():
    record = json.loads((STUDY / "study.json").read_text())
    record["failures"] = [{"cell": "train: arm ppo", "error": "RuntimeError: valve"}]
    Path("study").mkdir()
    Path("study/study.json").write_text(json.dumps(record))
    text = safehelm.report("study", progress=False).read_text()
    assert "Failed: train: arm ppo. RuntimeError: valve" in text


def test_a_controller_is_reported_beside_baselines_behind_the_same_shield():
    settings = {"episodes": 8, "stress": False, "animation": False}
    settings["shield"] = {"kind": safehelm.allow("py:own_code:not_two")}
    task = "py:own_code:Counting"
    text = page.write(["py:own_code:traceable"], settings, None, task).read_text()
    shielded = "<td>py:own_code:not_two, replace</td>"
    assert f"py:own_code:traceable</th>{shielded}" in text
    assert f"{task}:random</th>{shielded}" in text
    assert f"{task}:random, no shield</th><td>none</td>" in text
