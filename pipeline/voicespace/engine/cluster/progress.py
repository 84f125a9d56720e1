"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("voicespace")

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call as each task ends."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)
        return

    log.info("%s: %d %s", label, total, "task" if total == 1 else "tasks")
    started = reported = time.monotonic()
    done = 0

    def advance() -> None:
        nonlocal done, reported
        done += 1
        if done < total and (now := time.monotonic()) - reported > _SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info("%s: %d of %d, about %s left", label, done, total, left)
            reported = now

    yield advance
