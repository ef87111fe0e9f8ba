"""The `shield` command: make one, and write its file and its picture."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from safehelm.core.errors import InputError
from safehelm.core.files import check_new
from safehelm.core.plain_data import merge
from safehelm.core.registry import TASKS, MadeShield
from safehelm.core.settings import Settings
from safehelm.reports import safe_set
from safehelm.shields.catalogue import make_shield


class _Asked(Settings):
    task: Any = Field({})
    shield: Any = Field({})


def write_shield(name: str, asked: Mapping[str, Any], out: Path) -> dict[str, Any]:
    entry, changes = TASKS[name], _Asked.read(asked)
    kinds = [kind for kind, each in entry.shields.items() if isinstance(each, MadeShield)]
    if not kinds:
        able = (
            n
            for n, e in TASKS.items()
            if any(isinstance(s, MadeShield) for s in e.shields.values())
        )
        raise InputError(f"no shield can be made for {name}; choose from {', '.join(able)}")
    data = merge({"shield.kind": kinds[-1]}, asked)["shield"]
    kind = data["kind"] if isinstance(data, dict) else kinds[-1]
    if kind not in kinds:
        raise InputError(f"--kind {kind}: for {name}, choose from {', '.join(kinds)}")
    task, settings = (
        entry.build(entry.read(changes.task, "task")),
        entry.shields[kind].read(data, "shield"),
    )
    check_new(out)
    picture = out.with_name(f"{out.name.removesuffix('.safetensors')}.png")
    check_new(picture)

    started = time.perf_counter()
    file = make_shield(name, task, settings)
    file.write(out)
    told = {"file": str(out), "task": name, "kind": kind, "seconds": time.perf_counter() - started}
    if "hazards" in file.made.facts:
        safe_set.save(file, picture)
        told["picture"] = str(picture)
    return told | file.made.facts
