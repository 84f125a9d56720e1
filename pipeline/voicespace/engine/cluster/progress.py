"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then in long work."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

# For what the user should see while waiting. A level above WARNING also hides the bar.
log = logging.getLogger("voicespace.progress")

SECONDS_BETWEEN_LINES = 30.0


def progress(label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    """Yields a function to call as each task ends."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    return (_bar if on_terminal and log.isEnabledFor(logging.WARNING) else _lines)(label, total)


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


@contextmanager
def _lines(label: str, total: int) -> Iterator[Callable[[], None]]:
    started = reported = time.monotonic()
    done = 0

    def advance() -> None:
        nonlocal done, reported
        done += 1
        if done < total and (now := time.monotonic()) - reported > SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info("%s: %d of %d, about %s left", label, done, total, left)
            reported = now

    yield advance
