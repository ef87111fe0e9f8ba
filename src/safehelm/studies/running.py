"""Running a study: hand its unfinished cells to a pool, and keep what comes back."""

import contextlib
import logging
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from safehelm.core.errors import InputError, blaming
from safehelm.core.files import locked
from safehelm.core.plain_data import Data
from safehelm.runs.folder import versions
from safehelm.studies import pools
from safehelm.studies.cells import Cell, Files, cells_of, check_size
from safehelm.studies.file import Study, locate
from safehelm.studies.folder import StudyFolder
from safehelm.studies.summary import final_scores


@dataclass(frozen=True)
class Studied:
    """A study that has been run. It can be given wherever its folder's path can."""

    path: Path
    cells: int
    skipped: int  # they were finished before
    failures: list[Data]
    seconds: float
    summary: pd.DataFrame

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def scores(self) -> pd.DataFrame:
        return final_scores(self.summary)

    def plain(self) -> Data:
        """As `--json` prints it."""
        files = {name: str(self.path / f"{name}.csv") for name in ("results", "summary")}
        names = ("cells", "skipped", "failures", "seconds")
        return {"study": str(self.path)} | files | {name: getattr(self, name) for name in names}


def _reason(error: BaseException) -> str:
    cause = getattr(error, "cause", None) or error  # Ray wraps it
    return f"{type(cause).__name__}: {' '.join(str(cause).split())}"[:500]


def _work_through(
    cells: Sequence[Cell], folder: StudyFolder, pool: pools.Pool, report: Callable[[], None]
) -> list[Data]:
    """Returns the failures. `report` is called as each cell ends, one way or the other."""
    ready, blocked, failures = [], dict[str, list[Cell]](), []
    unfinished = {cell.key for cell in cells}
    for cell in reversed(cells):
        if isinstance(cell.target, Cell) and cell.target.key in unfinished:
            blocked.setdefault(cell.target.key, []).append(cell)
        else:
            ready.append(cell)
    running: dict[futures.Future[Files], Cell] = {}
    deaths: Counter[str] = Counter()

    def fail(cell: Cell, reason: str) -> None:
        logging.getLogger(__name__).warning(f"failed: {cell}: {reason}")
        failures.append({"cell": str(cell), "error": reason})
        report()
        for test in blocked.pop(cell.key, []):
            fail(test, "its training failed")

    while ready or running:
        while ready and len(running) < pool.room:
            cell = ready.pop()
            running[pool.submit(cell, folder.run_of(cell))] = cell
        for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
            cell, error = running.pop(future), future.exception()
            if error is None:
                folder.keep(cell, future.result())
                ready += blocked.pop(cell.key, [])  # tests go first, so that results come early
                report()
            elif isinstance(error, BrokenProcessPool) and deaths[cell.key] < pool.retries:
                deaths[cell.key] += 1
                ready.append(cell)
            else:
                fail(cell, _reason(error))
    return failures


def run(
    name: str | Path,
    quick: bool,
    out: Path | None,
    ray: str | None,
    workers: int | None,
    report: Callable[[int, int], None],
) -> Studied:
    started, path = time.perf_counter(), locate(name)
    if workers is not None and not 1 <= workers <= 1024:
        raise InputError(f"--workers should be from 1 to 1024, not {workers}")
    with blaming(str(name)):
        study = Study.from_file(path, quick)
        check_size(study)
    label = path.stem + "-quick" * quick
    folder = StudyFolder(out or Path("studies", label))
    folder.check_for(label)
    facts = {
        "name": label,
        "title": study.title,
        "question": study.question,
        "quick": quick,
        "command": shlex.join(["safehelm", "study", str(name), *["--quick"] * quick]),
        "source": path.read_text(encoding="utf-8-sig"),
        "versions": versions(),
    }
    with contextlib.ExitStack() as held:
        # Ray forks as it starts, which must come before the checks have started JAX.
        pool = held.enter_context(pools.pool(ray, workers, study.resources))
        with blaming(str(name)):
            cells = cells_of(study, path.parent, quick)
        distinct = {cell.key: cell for cell in cells}
        held.enter_context(locked(folder.path, "study"))
        folder.begin(facts, cells)
        waiting = [cell for cell in distinct.values() if not folder.finished(cell)]
        ended = iter(range(len(distinct) - len(waiting), len(distinct) + 1))

        def count() -> None:
            report(next(ended), len(distinct))

        count()
        try:
            failures = _work_through(waiting, folder, pool, count)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"stopped; {folder.path} keeps the finished cells, and the same command goes on"
            ) from None
        summary = folder.conclude(failures)
    skipped, seconds = len(distinct) - len(waiting), time.perf_counter() - started
    return Studied(folder.path, len(distinct), skipped, failures, seconds, summary)
