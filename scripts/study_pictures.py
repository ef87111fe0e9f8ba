"""Draw the manual's picture of a finished study: python scripts/study_pictures.py FOLDER"""

import io
import sys
from dataclasses import replace
from pathlib import Path

import safehelm
from safehelm.reports import charts, evidence
from safehelm.reports.animation import Animation
from safehelm.reports.flights import WatchSettings
from safehelm.studies.folder import StudyFolder

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"


def sensor_dqn(found, path):
    summary = found.summary[found.summary.arm != "our preset"]  # it trains sixty times as long
    chart = next(charts.checkpoints(summary, {"sensor": ["return"]}))
    path.with_suffix(".svg").write_bytes(chart.svg)


def cartpole_robustness(found, path):
    _, failures = charts.robustness(found.summary[found.summary.test == "the 15 cells"])
    path.with_suffix(".svg").write_bytes(failures.svg)


def satellite_shields(found, path):
    chart = next(charts.training(found.logs(), ["return", "failure_rate"]))
    path.with_suffix(".svg").write_bytes(chart.svg)


def ship_ddpg(found, path):
    arms = ("the tutorial's DDPG", "our DDPG")
    shown = [replace(safehelm.load(found.runs[arm][0]), name=arm) for arm in arms]
    Animation(shown, WatchSettings()).write(io.BytesIO()).save(path.with_suffix(".png"))


if __name__ == "__main__":
    folder = StudyFolder(Path(sys.argv[1]))
    name = folder.record()["name"]
    globals()[name.replace("-", "_")](evidence.of_study(folder), PICTURES / name)
