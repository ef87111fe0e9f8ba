from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import safehelm
from safehelm.core import canvas


def test_without_a_screen_targets_go_side_by_side_into_a_new_gif(monkeypatch):
    monkeypatch.setattr("safehelm.core.window.has_screen", lambda: False)
    Path("sensor-1.gif").write_text("mine")
    path = safehelm.watch(["sensor:optimal", "sensor:random"], settings={"task.steps": 8})
    assert (path, Path("sensor-1.gif").read_text()) == (Path("sensor-2.gif"), "mine")
    with Image.open(path) as gif:
        assert gif.n_frames == 9
        gif.seek(8)
        last = np.array(gif.convert("L"))[30:]
    assert not np.array_equal(last[:, : canvas.WIDTH], last[:, -canvas.WIDTH :])


@pytest.mark.slow
def test_a_run_is_shown_at_several_checkpoints():
    settings = {"evaluate_every": 1, "log_every": 1, "learner.envs": 16, "task.steps": 5}
    run = safehelm.train("sensor", steps=2000, settings=settings, progress=False)
    with Image.open(safehelm.watch(run, out="stages.gif", checkpoints=3)) as gif:
        assert gif.width // canvas.WIDTH == 3


@pytest.mark.parametrize("out", ["notes.txt", "absent/a.gif"])
def test_a_bad_file_name_is_refused(out):
    with pytest.raises(safehelm.InputError, match=r"name a \.gif file"):
        safehelm.watch("sensor:random", out=out)
