"""From a study to its cells: pieces of work, each checked, and named by all that decides it."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from safehelm.agents.policy import Policy, baseline
from safehelm.core import user_code
from safehelm.core.errors import InputError, blaming, unknown
from safehelm.core.input_files import located
from safehelm.core.plain_data import Data, merge, merge_settings
from safehelm.core.registry import TASKS, task_of
from safehelm.core.settings import ShieldSettings
from safehelm.evaluation import evaluate, stress
from safehelm.interop.targets import policies
from safehelm.runs import loading
from safehelm.runs.settings import RunSettings
from safehelm.runs.trainer import check_trainable
from safehelm.studies.file import MOST_CELLS, Arm, Study, Test, Variant
from safehelm.studies.user_state import Snapshot, hash_task_instance, take_snapshot

Kind = Literal["train", "evaluate", "stress"]
Files = dict[str, bytes]
SHIELD_FILE = "given-shield.safetensors"
POLICY_FILE = "given-policy.onnx"


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Cell:
    kind: Kind
    task: str
    asked: Data
    files: Files = field(repr=False)  # those that its settings name
    labels: Data  # the columns that tell its results apart
    target: Cell | str | None = None  # of a test: a training, or a baseline
    checkpoints: bool = False
    code: Mapping[str, Snapshot] = field(default_factory=dict, repr=False)  # users', by name

    def _deciding(self, asked: Data) -> list[object]:
        target = self.target.key if isinstance(self.target, Cell) else self.target
        files = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        code = [[name, snapshot.digest] for name, snapshot in sorted(self.code.items())]
        return [self.kind, self.task, asked, files, target, self.checkpoints, *code]

    @functools.cached_property
    def key(self) -> str:
        """Renaming an arm or a test does not change it."""
        return _digest(self._deciding(self.asked))

    @property
    def place(self) -> str:
        """Of a training's run folder. Seeds lie side by side, so that commands take them all."""
        name = re.sub(r"\W+", "-", f"{self.task} {self.asked['algo']}").strip("-")
        shared = _digest(self._deciding(self.asked | {"seed": 0}))
        return f"runs/{name}-{shared[:10]}/seed-{self.asked['seed']}"

    def __str__(self) -> str:
        named = (
            f"{key} {self.labels[key]}" for key in ("test", "arm", "seed") if key in self.labels
        )
        return f"{self.kind}: {'; '.join(named)}"


def _asked(variant: Variant, folder: Path, own: Data, *below: Data) -> Data:
    asked = merge_settings(*below, variant.settings, own, variant.factors)
    kind = asked["shield"].get("kind") if isinstance(asked.get("shield"), dict) else None
    if isinstance(kind, str) and (folder / kind).is_file():
        asked["shield"]["kind"] = str(folder / kind)
    return located(asked, folder)


def _attached(asked: Data, file: str | None) -> tuple[Data, Files]:
    """Workers share no disk, so the task's files and a shield `file` travel with their cell."""
    files = {}
    for key, value in asked.get("task", {}).items():
        if isinstance(value, str) and Path(value).suffix and Path(value).is_file():
            files[name := f"given-{key}{Path(value).suffix}"] = Path(value).read_bytes()
            asked = merge(asked, {"task": {key: name}})
    if not file:
        return asked, files
    shield = {k: v for k, v in asked["shield"].items() if k != "file"} | {"kind": SHIELD_FILE}
    return asked | {"shield": shield}, files | {SHIELD_FILE: Path(file).read_bytes()}


def _snapshot_code(policy: Policy, *other_names: str) -> dict[str, Snapshot]:
    """Describe the user's code that a cell runs: its task, its shield and `other_names`."""
    names = (policy.task_name, policy.shield.kind, *other_names)
    # Gymnasium's GymV2 shims count as code, but name no module.
    code = {x: take_snapshot(x) for x in names if user_code.is_code(x) and x.count(":") > 1}
    if own := code.get(policy.task_name):
        instance = hash_task_instance(task_of(policy.task_name, policy.task_settings))
        code[policy.task_name] = own._replace(digest=own.digest + instance)
    return code


def _load_baseline(task: str, name: str, asked: Data, folder: Path) -> tuple[Policy, str, Files]:
    """Return a built-in baseline or a user's controller, its name in a worker, and its files."""
    sections = {"task": asked.get("task", {})}
    if name.lower().endswith(".onnx"):
        path = folder / name if (folder / name).is_file() else Path(name)
        return policies(path, sections, task)[0], POLICY_FILE, {POLICY_FILE: path.read_bytes()}
    if user_code.is_code(name):
        user_code.require(name)
        return policies(name, sections, task)[0], name, {}
    policy = baseline(task, name, TASKS[task].read({}, "task"), ShieldSettings())
    return policy, policy.name, {}


@dataclass(frozen=True)
class _Entrant:
    block: str | None
    policy: Policy  # without weights; it serves to check the tests
    asked: Data  # a baseline's own settings
    targets: list[tuple[Data, Cell | str]]  # labels, and what to test
    files: Files = field(default_factory=dict)  # a baseline's ONNX file
    code_name: str = ""  # its controller or algorithm, which may be a user's code


def _entrant(study: Study, arm: Arm, variant: Variant, folder: Path) -> _Entrant:
    factors = dict(variant.factors)
    task, name = factors.pop("task", arm.task or study.task), factors.pop("baseline", arm.baseline)
    if not isinstance(task, str):
        raise InputError("it needs a task, here or at the top of the file")
    user_code.require(task)
    labels = {"arm": variant.name, "task": task} | variant.factors
    variant = variant._replace(factors=factors)
    shared = merge(study.settings if arm.inherit else {})
    if name is not None:
        asked = _asked(variant, folder, {"shield.kind": arm.shield}, {"task": shared.get("task")})
        if arm.algo:
            raise InputError("it has both `baseline` and `algo`; remove one")
        policy, target, files = _load_baseline(task, str(name), asked, folder)
        policy = loading.changed(policy, asked)
        return _Entrant(arm.name, policy, asked, [(labels, target)], files, str(name))
    own = {"algo": arm.algo, "steps": arm.steps, "shield.kind": arm.shield}
    asked = _asked(variant, folder, own, shared)
    if "seed" in asked:
        raise InputError("seed is set by the study's `seeds`")
    settings = RunSettings.for_new_run(task, asked)
    check_trainable(settings)
    full, files = _attached(settings.plain(), getattr(settings.shield, "file", None))
    seeded = (labels | {"seed": seed} for seed in study.seed_list)
    policy = loading.outline(variant.name, settings)
    code = _snapshot_code(policy, settings.algo)
    cells = [Cell("train", task, full | {"seed": x["seed"]}, files, x, code=code) for x in seeded]
    return _Entrant(
        arm.name, policy, {}, [(cell.labels, cell) for cell in cells], {}, settings.algo
    )


def _tests(kind: Kind, test: Test, variant: Variant, entrant: _Entrant, folder: Path) -> list[Cell]:
    own = {"episodes": test.episodes, "on": test.on, "shield.kind": test.shield}
    asked = _asked(variant, folder, own, entrant.asked)
    sections, rest = loading.split(asked)
    policy = loading.changed(entrant.policy, sections)
    if kind == "stress":
        stress.check([policy], stress.StressSettings.read(rest))
    else:
        evaluate.check([policy], evaluate.EvaluationSettings.read(rest))
    asked, files = _attached(
        asked, ("shield" in asked and getattr(policy.shield, "file", None)) or None
    )
    named = {"test": variant.name} | {f"test.{key}": x for key, x in variant.factors.items()}
    files |= entrant.files
    code = _snapshot_code(policy, entrant.code_name)
    return [
        Cell(kind, policy.task_name, asked, files, labels | named, target, test.checkpoints, code)
        for labels, target in entrant.targets
    ]


def _listed_tests(study: Study) -> Iterator[tuple[Kind, int, Test]]:
    """A study that names no test gets a plain evaluation."""
    for number, test in enumerate(study.evaluate or [Test()] * (not study.stress), 1):
        yield "evaluate", number, test
    for number, test in enumerate(study.stress, 1):
        yield "stress", number, test


def check_size(study: Study) -> None:
    seeds = len(study.seed_list)

    def targets(names: tuple[str, ...] | None) -> int:
        chosen = (arm for arm in study.arm if names is None or arm.name in names)
        whole = sum(arm.size * (1 if arm.baseline else seeds) for arm in chosen)
        return whole + seeds * len(set(names or ()) - {arm.name for arm in study.arm})

    count = targets(None) + sum(test.size * targets(test.arms) for *_, test in _listed_tests(study))
    if count > MOST_CELLS:
        raise InputError(f"its grids make {count:,} cells; the limit is {MOST_CELLS:,}")


def cells_of(study: Study, folder: Path, quick: bool) -> list[Cell]:
    """Each training comes before its tests. `folder` is where the study's files are looked for."""
    entrants: dict[str, _Entrant] = {}
    for number, arm in enumerate(study.arm, 1):
        for variant in arm.variants(arm.usual_name):
            with blaming(f"arm[{number}] ({variant.name})"):
                if variant.name in entrants:
                    raise InputError("another arm has this name; give it its own `name`")
                entrants[variant.name] = _entrant(study, arm, variant, folder)
    blocks, seen = {arm.name for arm in study.arm if arm.name}, set()
    cells = {name: [t for _, t in x.targets if isinstance(t, Cell)] for name, x in entrants.items()}
    for kind, number, test in _listed_tests(study):
        # A quick form may leave out the arms that a test names.
        for name in () if quick else set(test.arms or ()) - blocks - entrants.keys():
            raise InputError(f"{kind}[{number}].arms: {unknown('arm', name, blocks | {*entrants})}")
        for variant in test.variants(kind):
            if variant.name in seen:
                raise InputError(f"{kind}[{number}]: another test is named {variant.name!r}")
            seen.add(variant.name)
            for name, entrant in entrants.items():
                if test.arms is None or {name, entrant.block} & set(test.arms):
                    with blaming(f"{kind}[{number}] ({variant.name}) of arm {name}"):
                        cells[name] += _tests(kind, test, variant, entrant, folder)
    if not any(cells.values()):
        raise InputError("it has no cell to run: every arm or test is skipped")
    return [cell for some in cells.values() for cell in some]
