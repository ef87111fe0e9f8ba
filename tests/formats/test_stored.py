"""Files as earlier versions wrote them must open. Never make these fixtures anew. Pitfall 12."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import safehelm
from safehelm.studies.folder import StudyFolder
from safehelm.studies.summary import summarised

LEANING, LEAVING = [0, 0, 0.05, 0], [1.5, 1, -0.2, 0]


@pytest.fixture(autouse=True)
def _copied(_in_a_scratch_folder):
    shutil.copytree(Path(__file__).parent / "1", ".", dirs_exist_ok=True)


def test_a_run_acts_as_it_did_with_and_without_its_shield():
    Path("shield.safetensors").unlink()  # the run has its own copy
    backup_n = safehelm.load("cartpole:lqr").act(LEAVING)[0]  # no action is safe there
    for shield, forces_n in ((None, [-0.433676, backup_n]), ("none", [-0.433676, 0.795634])):
        found = safehelm.load("run", shield=shield).act([LEANING, LEAVING])
        np.testing.assert_allclose(found[:, 0], forces_n, rtol=1e-4)


def test_a_run_resumes():
    run = safehelm.train("cartpole", out="run", steps=4000, resume=True, progress=False)
    assert 4000 <= run.steps < 6000


def test_shield_files_open():
    layered = safehelm.load("cartpole:lqr", shield="shield.safetensors")
    np.testing.assert_allclose(layered.act([1.9, 2, 0.1, 0]), -10)
    derived = safehelm.load("satellite:greedy", shield="satellite-shield.safetensors")
    assert derived.shield.kind == "q-optimal"


def test_a_satellite_shield_gives_the_verdicts_that_its_release_gave():
    with np.load(Path(__file__).parents[1] / "reference/satellite/greedy_dense.npz") as recording:
        observations = recording["obs"][:320:10].astype(np.float32)
    observations[:, 14:17] = np.random.default_rng(0).choice([-0.5, -0.15, 0.5], (32, 3))  # wheels
    shield = safehelm.load("satellite:greedy", shield="satellite-shield.safetensors").built_shield()
    verdict = jax.jit(shield.__call__)(observations)
    allowed_counts = {4: 2, 5: 2, 8: 1, 13: 2, 15: 2, 26: 2, 28: 2, 29: 2}
    fallbacks = {9: 3, 10: 3, 25: 12, 30: 3}
    assert verdict.allowed.sum(axis=1).tolist() == [allowed_counts.get(i, 0) for i in range(32)]
    assert verdict.fallback.tolist() == [fallbacks.get(i, 2) for i in range(32)]


def test_a_study_opens_and_is_shown():
    summary = summarised(StudyFolder(Path("study")).results())
    assert summary[summary.metric == "return"].iqm.tolist() == pytest.approx([14.3, 223], abs=0.5)
    page = safehelm.report("study", settings={"animation": False}, progress=False)
    assert "lqr has the highest return, 223" in page.read_text(encoding="utf-8")
