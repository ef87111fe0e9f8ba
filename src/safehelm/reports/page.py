"""The `report` command: one HTML page that needs nothing else."""

import base64
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from safehelm.core import user_code
from safehelm.core.errors import InputError
from safehelm.core.files import check_output, open_output, unused
from safehelm.core.plain_data import Data, dotted
from safehelm.core.registry import TASKS, resolve
from safehelm.evaluation.metrics import SAFETY_METRICS
from safehelm.reports import charts, evidence, tables
from safehelm.reports.animation import Animation
from safehelm.reports.evidence import Evidence, ReportSettings
from safehelm.reports.flights import TooLongError, WatchSettings
from safehelm.reports.verdict import verdicts
from safehelm.runs import loading
from safehelm.runs.folder import RunFolder
from safehelm.studies.folder import StudyFolder

_SAFETY = list(SAFETY_METRICS)
_SHIELDING = ["intervention_rate", "interventions", "restricted_rate", "no_safe_action_steps"]


def _embedded(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _film(found: Evidence, settings: ReportSettings) -> dict[str, bytes] | None:
    """A GIF, and its last frame for paper."""
    if not (settings.animation and found.shown):
        return None
    logging.getLogger(__name__).info("drawing an episode")
    try:
        animation = Animation(found.shown, WatchSettings(seed=settings.seed))
    except TooLongError as error:
        found.cautions.append(f"There is no animation: {error}.")
        return None
    animation.write(gif := io.BytesIO()).save(still := io.BytesIO(), "PNG")
    return {"gif": gif.getvalue(), "still": still.getvalue()}


def _part(found: Evidence, settings: ReportSettings) -> dict[str, Any]:
    summary, logs = found.summary, found.logs()
    own = {t: getattr(resolve(TASKS[t].factory), "headline_metrics", ()) for t in set(summary.task)}
    shielded = summary[summary.metric.isin(_SHIELDING) & (summary["mean"] > 0)]
    in_training = (
        logs[logs.groupby("arm").intervention_rate.transform("max") > 0] if len(logs) else logs
    )
    return {
        "evidence": found,
        "film": _film(found, settings),
        "verdicts": verdicts(summary, found.pairings),
        "scores": list(
            tables.scores(summary, {t: ["return", "upper_bound", *x] for t, x in own.items()})
        ),
        "safety": list(tables.scores(summary, dict.fromkeys(own, _SAFETY))),
        "learning": [
            *(charts.training(logs, ["return", "failure_rate"]) if len(logs) else ()),
            *charts.checkpoints(summary, {t: ["return", *x[:1]] for t, x in own.items()}),
        ],
        "heat_maps": list(tables.heat_maps(summary)),
        "robustness": list(charts.robustness(summary)),
        "shielding": list(
            tables.scores(summary[summary.test.isin(shielded.test)], dict.fromkeys(own, _SHIELDING))
        ),
        "shielded_training": list(charts.training(in_training, ["intervention_rate"]))
        if len(in_training)
        else [],
    }


def _gather_tested(
    by_task: dict[str, dict[str, list[Path]]], controllers: list[str], asked: Data, task: str | None
) -> list[Evidence]:
    """`controllers` join the runs if those have one task, or if `task` moves them all to one."""
    if not (task or controllers):
        return [evidence.of_runs(runs, [], asked, None) for runs in by_task.values()]
    if task is None and len(by_task) > 1:
        raise InputError(f"the runs are of several tasks, so report {controllers[0]} with only one")
    if task is None and by_task:
        user_code.require(task := next(iter(by_task)))  # only a file has named it
    runs = {arm: paths for some in by_task.values() for arm, paths in some.items()}
    return [evidence.of_runs(runs, controllers, asked, task)] if runs or controllers else []


def write(places: Sequence[str], asked: Data, out: Path | None, task: str | None = None) -> Path:
    """A part for each study, and one for the runs and other controllers of each task."""
    out, (sections, rest) = out or unused("report", ".html"), loading.split(asked)
    check_output(out, "report", ".html")
    settings, studies, by_task = ReportSettings.read(rest), [], dict[str, dict[str, list[Path]]]()
    controllers = [place for place in dict.fromkeys(places) if not Path(place).is_dir()]
    for place in (place for place in dict.fromkeys(places) if place not in controllers):
        if (study := StudyFolder(Path(place))).exists():
            studies.append(evidence.of_study(study))
            continue
        paths = RunFolder(Path(place)).seeds() or [Path(place)]
        by_task.setdefault(RunFolder(paths[0]).record()["task"], {})[place] = paths
    if not places:
        raise InputError("name at least one run folder or study folder")
    if not (by_task or controllers) and (
        task or dotted(sections) or rest.keys() - {"animation", "seed"}
    ):
        raise InputError("a study's results are already made; change its file and run it again")
    gathered = [*studies, *_gather_tested(by_task, controllers, asked, task)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["embedded"] = _embedded
    text = templates.get_template("page.html").render(parts=[_part(x, settings) for x in gathered])
    with open_output(out, "report") as file:
        file.write(text)
    return out
