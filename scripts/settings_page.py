"""Write docs/settings.md from the settings classes: python scripts/settings_page.py"""

import inspect
import json
import re
from pathlib import Path

import safehelm  # noqa: F401  (it fills the registry)
from safehelm.core.registry import ALGORITHMS, TASKS, resolve
from safehelm.core.settings import EstimatorSettings, LearnerSettings, ShieldSettings
from safehelm.disturbances.settings import DisturbanceSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
HEAD = """# Settings

Every key under `task`, `shield`, `learner`, `estimator` and `disturbance`, with what it accepts.
The pages of the tasks, shields and algorithms say what they do, and a task's preset may replace a
default. A pair of numbers is a range to draw from, or one number. `targets`, `stations` and `tle`
also take [a file](missions.md). `scripts/settings_page.py` writes this page.
"""
BOUNDS = {"minimum": "≥", "ge": "≥", "maximum": "≤", "le": "≤"}
BOUNDS |= {"exclusiveMinimum": ">", "gt": ">", "exclusiveMaximum": "<", "lt": "<"}
KINDS = {"integer": "whole", "number": "number", "boolean": "true or false", "string": "text"}


def accepted(schema):
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return "; or ".join(accepted(x) for x in choices if x.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{x}`" for x in schema["enum"])
    if parts := schema.get("prefixItems"):
        return f"{'pair' if len(parts) == 2 else len(parts)} of {accepted(parts[0])}"
    if "items" in schema:
        return f"list of {accepted(schema['items'])}"
    bounds = sorted((schema[key], sign) for key, sign in BOUNDS.items() if key in schema)
    return " ".join([KINDS.get(schema.get("type"), "table"), *(f"{s} {x:.10g}" for x, s in bounds)])


def table(title, prefix, settings, without=None):
    source = "".join(inspect.getsource(x) for x in settings.__mro__ if "safehelm" in x.__module__)
    lines = [f"\n## {title}\n", f"| `{prefix}.` | default | accepts | |", "|---|---|---|---|"]
    for key, schema in settings.model_json_schema()["properties"].items():
        field = settings.model_fields[key]
        if (
            without
            and key in without.model_fields
            and repr(without.model_fields[key]) == repr(field)
        ):
            continue
        default = json.dumps(schema.get("default"))
        default = re.sub(r"\d+\.\d+", lambda x: f"{float(x[0]):g}", default).replace("null", "")
        note = re.search(rf"^    {key}: .*  # (.*)$", source, re.MULTILINE)
        lines.append(f"| `{key}` | {default} | {accepted(schema)} | {note[1] if note else ''} |")
    return "\n".join(lines) + "\n"


def by_class(entries):
    names = {}
    for name, entry in entries:
        if entry.settings.startswith("safehelm") and name not in names.get(entry.settings, ()):
            names.setdefault(entry.settings, []).append(name)
    return {resolve(reference): ", ".join(each) for reference, each in names.items()}


def page():
    parts = [table(names, "task", x) for x, names in by_class(TASKS.items()).items()]
    shields = by_class(pair for task in TASKS.values() for pair in task.shields.items())
    parts.append(table("Every shield", "shield", ShieldSettings))
    parts += [table(names, "shield", x, ShieldSettings) for x, names in shields.items()]
    learners = by_class(ALGORITHMS.items())
    family = dict.fromkeys(
        x for each in learners for x in each.__mro__[::-1] if issubclass(x, LearnerSettings)
    )
    for x in family:
        users = ", ".join(names for each, names in learners.items() if issubclass(each, x))
        first = x.__base__ is LearnerSettings
        if x is not LearnerSettings:
            parts.append(table(users, "learner", x, None if first else x.__base__))
    parts.append(table("Estimators", "estimator", EstimatorSettings))
    return HEAD + "".join(parts) + table("Disturbances", "disturbance", DisturbanceSettings)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
