"""A run's settings: the task's preset, overlaid with what the user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from safehelm.core.errors import InputError, unknown
from safehelm.core.plain_data import Data, dotted, merge
from safehelm.core.registry import ALGORITHMS, TASKS, resolve, task_of
from safehelm.core.settings import (
    EstimatorSettings,
    LearnerSettings,
    Seed,
    Settings,
    ShieldSettings,
    TaskSettings,
    Whole,
)
from safehelm.disturbances.build import timed
from safehelm.disturbances.settings import DisturbanceSettings
from safehelm.shields.catalogue import shield_settings


class _Outline(Settings):
    algo: str = "ppo"
    preset: str = "default"
    seed: Seed = 0
    steps: Whole = Field(1_000_000, ge=1, le=10**11)
    evaluate_every: Whole = Field(100_000, ge=0)  # steps; 0 means never
    log_every: Whole = Field(256, ge=1, le=10**7)  # steps, rounded up to whole batches
    robust: bool = False
    on: Literal["safehelm", "reference"] = "safehelm"
    task: Any = Field(default_factory=dict)
    shield: Any = Field(default_factory=dict)
    learner: Any = Field(default_factory=dict)
    estimator: Any = Field(default_factory=dict)
    disturbance: Any = Field(default_factory=dict)


_NUMBERS = ("algo", "seed", "steps", "evaluate_every", "log_every", "robust", "on")
_SECTIONS = ("task", "shield", "learner", "estimator", "disturbance")
_ROBUST = {"disturbance.curriculum": "randomised"}


@dataclass(frozen=True)
class RunSettings:
    task_name: str
    algo: str
    seed: int
    steps: int
    evaluate_every: int
    log_every: int
    robust: bool
    on: str
    task: TaskSettings
    shield: ShieldSettings
    learner: LearnerSettings
    estimator: EstimatorSettings
    disturbance: DisturbanceSettings

    @staticmethod
    def for_new_run(task_name: str, asked: Mapping[str, Any], on_gpu: bool = False) -> RunSettings:
        entry, outline = TASKS[task_name], _Outline.read(asked)
        family = (ALGORITHMS[outline.algo].based_on or "", outline.algo)
        tuned = entry.presets
        if entry.suggested:
            tuned = resolve(entry.suggested)(task_of(task_name, entry.read(outline.task, "task")))
        presets = {"default": {}, **merge(*(tuned.get(algo) for algo in family))}
        if outline.preset not in presets:
            raise unknown("preset", outline.preset, presets)
        # Batches that suit a GPU would make a short training poor, and a large task too large.
        as_tuned = merge(asked).keys().isdisjoint(("preset", "steps", "learner", "task", "on"))
        preset = "gpu" if on_gpu and as_tuned and "gpu" in presets else outline.preset
        usual = {"shield.kind": entry.default_shield}
        robust = [_ROBUST, *(entry.robust.get(algo) for algo in ("all", *family))] * outline.robust
        hosted = entry.on_reference if outline.on == "reference" else None
        layers = (usual, presets[preset], *robust, hosted, asked)
        return RunSettings.read(task_name, merge(*layers))

    @staticmethod
    def read(task_name: str, data: Mapping[str, Any]) -> RunSettings:
        outline = _Outline.read(data)
        return RunSettings(
            task_name=task_name,
            **{name: getattr(outline, name) for name in _NUMBERS},
            task=TASKS[task_name].read(outline.task, "task"),
            shield=shield_settings(task_name, outline.shield),
            learner=ALGORITHMS[outline.algo].read(outline.learner, "learner"),
            estimator=EstimatorSettings.read(outline.estimator, "estimator"),
            disturbance=timed(DisturbanceSettings.read(outline.disturbance), outline.steps),
        )

    def resumed(self, task_name: str, asked: Mapping[str, Any]) -> RunSettings:
        """These settings with a new length, perhaps. Any other change is refused."""
        if task_name != self.task_name:
            raise InputError(f"this run trains {self.task_name}, not {task_name}")
        before = self.plain()
        after = RunSettings.read(task_name, merge(before, asked))
        if after.task == self.task:  # its files may be named by their originals
            after = replace(after, task=self.task)
        old, new = dotted(before), dotted(after.plain())
        for key in sorted((old.keys() | new.keys()) - {"steps"}):
            if old.get(key) != new.get(key):
                raise InputError(
                    f"a resumed run keeps its settings, and its {key} is {old.get(key)}, not "
                    f"{new.get(key)}; to change it, start a new run with --from"
                )
        return after

    def plain(self) -> Data:
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        return numbers | {name: getattr(self, name).plain() for name in _SECTIONS}
