"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import contextlib
import datetime
import logging
import math
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, Progress, TextColumn

_LINE_EVERY_S = 10.0

# Told the amount done, the total, and a score (NaN for none).
Show = Callable[[int, int, float], None]


@contextlib.contextmanager
def _notices(console: Console) -> Iterator[None]:
    """Show what the package logs, such as that it is making a shield."""
    logger = logging.getLogger("safehelm")
    handler = RichHandler(console=console, show_time=False, show_level=False, show_path=False)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def showing(unit: str, enabled: bool) -> Iterator[Show]:
    console = Console(stderr=True, quiet=not enabled, highlight=False)
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True)
    job = bar.add_task("compiling", total=None)
    first: tuple[int, float] | None = None
    printed_at = -math.inf

    def show(done: int, total: int, score: float) -> None:
        nonlocal first, printed_at
        now, done = time.monotonic(), min(done, total)
        first = first or (done, now)
        text = f"{done:,} of {total:,} {unit}"
        if not math.isnan(score):
            text += f", return {score:.1f}"
        if done > first[0]:
            left_s = round((now - first[1]) * (total - done) / (done - first[0]))
            text += f", {datetime.timedelta(seconds=left_s)} left"
        bar.update(job, completed=done, total=total, description=text)
        if not console.is_terminal and (
            now - printed_at > _LINE_EVERY_S or first[0] < done == total
        ):
            console.print(text)
            printed_at = now

    with bar if console.is_terminal else contextlib.nullcontext(), _notices(console):
        yield show
