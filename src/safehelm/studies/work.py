"""Doing one cell, in a worker. All that it needs comes as an argument, and it leaves no file."""

import contextlib
import json
import tempfile
from pathlib import Path

from safehelm.agents.policy import Policy
from safehelm.core import devices, user_code
from safehelm.core.errors import ungarbled
from safehelm.core.files import replacing
from safehelm.core.plain_data import Data
from safehelm.evaluation import evaluate, stress
from safehelm.interop.targets import policies
from safehelm.runs import loading, train
from safehelm.runs.folder import RunFolder
from safehelm.studies.cells import Cell, Files
from safehelm.studies.rows import build_evaluation_rows, build_stress_rows
from safehelm.studies.user_state import restore_variables

RESULT = "rows.json"
_RUN = Path("run")
_trainers = train.LastTrainer()
_previous_files: dict[str, Files] = {}  # of the last cell and of the last training


def unpack(files: Files, folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name, "wb") as file:
            file.write(data)


def pack(folder: Path) -> Files:
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _tested(cell: Cell, policy: Policy) -> list[Data]:
    sections, rest = loading.split(cell.asked)
    policy = loading.changed(policy, sections)
    if cell.kind == "stress":
        sweep = stress.stress([policy], stress.StressSettings.read(rest))
        return build_stress_rows(sweep, policy.name)
    (result,) = evaluate.evaluate([policy], evaluate.EvaluationSettings.read(rest))
    return build_evaluation_rows(result, paired=not cell.checkpoints)


def _test(cell: Cell) -> list[Data]:
    if isinstance(cell.target, str):
        sections = {"task": cell.asked.get("task", {})}
        return _tested(cell, policies(cell.target, sections, cell.task)[0])
    if not cell.checkpoints:
        return _tested(cell, loading.load(_RUN))
    return [
        {"steps": steps} | row
        for steps, stored in RunFolder(_RUN).milestones().items()
        for row in _tested(cell, loading.load(_RUN, stored))
    ]


def _discard_stale_caches(cell: Cell) -> None:
    """Cells give different files the same name, so equal settings do not imply an equal task."""
    global _trainers
    if _previous_files.get("cell") != cell.files:
        _previous_files["cell"] = cell.files
        user_code.clear_caches()
    if cell.kind == "train" and _previous_files.get("train") != cell.files:
        _previous_files["train"] = cell.files
        _trainers = train.LastTrainer()


def perform(cell: Cell, run: Files, allowed: list[str]) -> Files:
    """A training returns its run folder, less what only resuming needs; a test, its rows."""
    devices.start_alone()
    for name in allowed:
        user_code.allow(name)
    _discard_stale_caches(cell)
    for name, snapshot in cell.code.items():
        restore_variables(name, snapshot)  # this imports it, while the directory is the user's
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), ungarbled():
        unpack(cell.files, Path())
        if cell.kind != "train":
            unpack(run, _RUN)
            return {RESULT: json.dumps(_test(cell), allow_nan=False).encode()}
        train.start(train.Job(cell.task, cell.asked, None, lambda *_: None), _RUN, _trainers)
        return {name: data for name, data in pack(_RUN).items() if name != "state.safetensors"}
