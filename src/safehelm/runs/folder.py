"""The run folder. Each file is replaced whole, so a kill at any moment leaves it readable."""

import contextlib
import csv
import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from safehelm.core import arrays
from safehelm.core.acting import Actor
from safehelm.core.arrays import Stored
from safehelm.core.errors import InputError
from safehelm.core.files import holds_nothing, locked, replacing, unused
from safehelm.core.input_files import InputFile
from safehelm.core.plain_data import read_toml
from safehelm.core.registry import TASKS, resolve
from safehelm.core.settings import MadeSettings, check_group
from safehelm.runs.settings import RunSettings
from safehelm.shields.made import ShieldFile

FORMAT = 1
_LAST_LINE = b"# end of the settings"  # half a TOML file can still be valid TOML
_RECORDED_PACKAGES = ("safehelm", "jax", "jaxlib", "equinox", "numpy")


def versions() -> dict[str, str]:
    return {name: version(name) for name in _RECORDED_PACKAGES} | {
        "python": platform.python_version()
    }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = path / "run.json"
        self._settings = path / "settings.toml"
        self._log = path / "metrics.csv"
        self._state = path / "state.safetensors"
        self._shield = path / "shield.safetensors"
        self._checkpoints = path / "checkpoints"
        self._starting = path / ".starting"  # what lies beside it is from a start that was cut off
        self._unsaved = path / ".unsaved"  # exists until the state is first saved

    @staticmethod
    def unused(name: str) -> RunFolder:
        return RunFolder(unused(name, folder="runs"))

    def seeds(self) -> list[Path]:
        """The runs inside a folder of several seeds, in order."""
        found = (path.parent for path in self.path.glob("seed-*/run.json"))
        return sorted(found, key=lambda path: (len(path.name), path.name))

    def check_empty(self) -> None:
        if self._record.exists() or self.seeds():
            raise InputError(
                f"{self.path} already holds a run; add --resume, or choose another --out"
            )
        if not (holds_nothing(self.path) or self._starting.exists()):
            raise InputError(f"{self.path} exists and is not an empty folder; choose another --out")

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return locked(self.path, "training")

    def create(
        self,
        settings: RunSettings,
        actor: Actor,
        shield: ShieldFile | None,
        facts: Mapping[str, Any],
    ) -> None:
        self.check_empty()
        self._starting.touch()
        self._unsaved.touch()
        self._checkpoints.mkdir(exist_ok=True)
        self.save_settings(settings)
        self.save_policy(0, actor)
        if shield:
            shield.write(self._shield)
        record = {"safehelm_run_format": FORMAT, "task": settings.task_name, **facts}
        with replacing(self._record) as file:  # last: this is what makes the folder a run
            json.dump(record | {"versions": versions()}, file, indent=2)
        self._starting.unlink()

    def record(self) -> dict[str, Any]:
        if not self.path.exists():
            raise InputError(f"there is no run folder {self.path}")
        if not self._record.is_file() and self.seeds():
            raise InputError(
                f"{self.path} holds several seeds; name one, such as {self.seeds()[0]}, or "
                "resume them all with --seeds"
            )
        if not self._record.is_file():
            raise InputError(f"{self.path} is not a safehelm run folder: it has no run.json")
        try:
            record = json.loads(self._record.read_bytes())
            stored_format, _ = int(record["safehelm_run_format"]), record["task"].strip()
        except OSError, ValueError, LookupError, TypeError, AttributeError:
            raise InputError(f"{self._record} is damaged, or was not written by safehelm") from None
        if stored_format != FORMAT:
            raise InputError(
                f"{self.path} has run format {stored_format}; this safehelm reads only {FORMAT}"
            )
        return record

    def settings(self) -> RunSettings:
        task_name, data = self.record()["task"], read_toml(self._settings)
        if _LAST_LINE not in self._settings.read_bytes():
            raise InputError(f"{self._settings} is cut off")
        try:
            check_group(task := data.get("task", {}), "task")
            data["task"] = resolve(TASKS[task_name].settings).upgrade_stored(task)
            return RunSettings.read(task_name, data)
        except InputError as error:
            raise InputError(f"{self._settings}: {error}") from None

    def kept_shield(self, settings: RunSettings) -> Path | None:
        return self._shield if isinstance(settings.shield, MadeSettings) else None

    def save_settings(self, settings: RunSettings) -> None:
        """With copies of the files that they name, so that the folder stands alone."""
        data = settings.plain()
        for key, value in settings.task:
            if isinstance(value, InputFile):
                data["task"][key] = name = f"{key}{value.path.suffix}"
                with replacing(self.path / name, "wb") as file:
                    file.write(value.path.read_bytes())
        with replacing(self._settings, "wb") as file:
            tomli_w.dump(data, file)
            file.write(b"\n" + _LAST_LINE + b"\n")

    def checkpoints(self) -> dict[int, Path]:
        """The stored policies, by the steps trained."""
        files = self._checkpoints.glob("*.safetensors")
        return dict(sorted((int(file.stem), file) for file in files if file.stem.isdecimal()))

    def verify(self) -> None:
        """Raise `InputError` unless this is a finished run whose files are all intact."""
        settings, checkpoints = self.settings(), self.checkpoints()
        for path in filter(None, [*checkpoints.values(), self.kept_shield(settings)]):
            Stored.read(path)
        logged_steps = [int(row["steps"]) for row in self.log(max(checkpoints, default=0))]
        if 0 not in checkpoints or max(logged_steps, default=0) < settings.steps:
            raise InputError(f"{self.path} lacks checkpoints or rows of its log")

    def milestones(self) -> dict[int, int]:
        """The checkpoints that do not depend on the clock, by the round steps that they passed."""
        settings, stored = self.settings(), list(self.checkpoints())
        marks = [
            *range(0, settings.steps, settings.evaluate_every or settings.steps),
            settings.steps,
        ]
        return {mark: next(n for n in stored if n >= mark) for mark in marks if mark <= stored[-1]}

    def policy(self, steps: int | None = None) -> Stored:
        """The policy after so many steps, or the latest."""
        stored = self.checkpoints()
        if not stored:
            raise InputError(f"{self._checkpoints} holds no checkpoint")
        if steps is not None and steps not in stored:
            raise InputError(f"{self.path} has checkpoints at {list(stored)} steps, not at {steps}")
        if steps is None and max(stored) < (
            trained := arrays.notes_of(self._state).get("steps", 0)
        ):
            raise InputError(f"{self._checkpoints} lacks the latest checkpoint, at {trained} steps")
        return Stored.read(stored[max(stored) if steps is None else steps])

    def save_policy(self, steps: int, actor: Actor) -> None:
        path = self._checkpoints / f"{steps:011d}.safetensors"
        arrays.save(path, actor, {"format": FORMAT, "steps": steps})

    def state(self) -> Stored | None:
        """What training resumes from. None if it stopped before it first saved that."""
        if self._state.exists():
            return Stored.read(self._state)
        if self._unsaved.exists() or not (self._log.exists() or any(self.checkpoints())):
            return None
        raise InputError(
            f"{self._state} is missing, so this run cannot be resumed; --from {self.path} with "
            "another --out starts a new run from its latest checkpoint"
        )

    def save_state(self, tree: Any, notes: Mapping[str, Any]) -> None:
        arrays.save(self._state, tree, {"format": FORMAT, **notes})
        self._unsaved.unlink(missing_ok=True)

    def log(self, up_to_steps: int) -> list[dict[str, Any]]:
        if not (up_to_steps and self._log.exists()):
            return []
        try:
            with self._log.open(encoding="utf-8", newline="") as file:
                return [row for row in csv.DictReader(file) if int(row["steps"]) <= up_to_steps]
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self._log} is damaged; remove it to resume without it") from None

    def save_log(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with replacing(self._log) as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
