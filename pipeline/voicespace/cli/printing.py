"""Print a command's summary on the terminal: the answer, then what needs attention, then the next step."""

import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from voicespace.reporting.base import NEXT_JOB, Summary, Table
from voicestore.errors import printable

_MAX_ROWS = 30
_MAX_NOTES = 6
# An id as long as a hash, such as Common Voice's of 128 digits. Within a path it stays whole.
_LONG_ID = re.compile(r"(?<![\w/\\])([0-9A-Za-z]{12})[0-9A-Za-z]{52,}(?![\w/\\])")


@dataclass(eq=False)
class Printer(logging.Handler):
    """Prints a command's summary and its log. Warnings are held back, so that the answer comes first."""

    verbose: bool = False
    quiet: bool = False
    json: bool = False
    _notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__init__()

    def emit(self, record: logging.LogRecord) -> None:
        """Print a progress record at once, and keep a warning to print after the answer.

        A repeated warning is kept once. Other records are printed only if `verbose` is set.
        """
        if record.name == "voicespace.progress" or (self.verbose and record.levelno < logging.WARNING):
            self._print_to_stderr(record.getMessage())
        elif record.levelno >= logging.WARNING and record.getMessage() not in self._notes:
            self._notes.append(record.getMessage())

    @contextmanager
    def capture_log(self) -> Iterator[None]:
        """Send voicespace's log to this printer within a `with` block.

        Held warnings are printed even if the block fails, since they may say why.
        """
        log = logging.getLogger("voicespace")
        progress = logging.getLogger("voicespace.progress")
        before = log.handlers, log.propagate, log.level
        log.handlers = [self]
        log.propagate = False
        log.setLevel(logging.INFO)
        progress.setLevel(logging.ERROR if self.quiet else logging.NOTSET)
        try:
            yield
        finally:
            self._flush_notes()
            log.handlers, log.propagate = before[:2]
            log.setLevel(before[2])
            progress.setLevel(logging.NOTSET)

    def show(self, summary: Summary, workspace: str | None) -> None:
        """Print a summary as text or JSON, with the workspace's path in place of WORKSPACE.

        Text has the answer, the notes, the held warnings, the next step and, if `verbose`, the details.
        `quiet` prints no text. JSON has the summary's data, with `answer` (without its tables), `attention`
        and `next_step`, even if `quiet`. A next step of `NEXT_JOB` becomes the command that the workspace
        calls for.
        """
        next_step = summary.next_step
        if next_step == NEXT_JOB:
            from voicespace.commands.status import next_job

            next_step = next_job(workspace) if workspace else ""
        path = shlex.quote(workspace or "WORKSPACE")
        next_step = next_step.replace(" WORKSPACE", f" {path}")
        answer, attention = (
            [line.replace(" WORKSPACE", f" {path}") if isinstance(line, str) else line for line in lines]
            for lines in (summary.answer, summary.attention)
        )
        if self.json:
            answer = [line for line in answer if isinstance(line, str)]
            attention = [*attention, *self._notes]
            self._notes = []
            whole = {**summary.data, "answer": answer, "attention": attention, "next_step": next_step}
            # JSON has no NaN or infinity, so they are read back as None.
            text = json.dumps(whole, default=lambda array: array.tolist())
            print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
        elif not self.quiet:
            self.lines([*answer, *(f"note: {line}" for line in attention)])
            self._flush_notes()
            if next_step:
                print(printable(f"Next: {_with_relative_paths(next_step)}"))
            self.lines(summary.details if self.verbose else [])

    def lines(self, lines: Sequence[str | Table]) -> None:
        """Print lines of text and tables to standard output. Empty tables are skipped.

        A table shows at most `_MAX_ROWS` rows. This prints even if `quiet` is set.
        """
        for line in lines:
            if isinstance(line, str):
                print(self._for_terminal(line))
            elif len(line.frame):
                _show_table(line, self._for_terminal)
        sys.stdout.flush()

    def _for_terminal(self, text: str) -> str:
        """Return a text with its control characters spelt out and, unless `verbose`, long ids abbreviated.

        An id of 64 or more letters and digits becomes its first 12 and "…", unless it is part of a path.
        """
        text = _with_relative_paths(text)
        return printable(text if self.verbose else _LONG_ID.sub(r"\1…", text))

    def _flush_notes(self) -> None:
        """Print the held warnings, or only the first few unless `verbose` is set, and clear them.

        The limit is `_MAX_NOTES`, and a last line counts the rest. They go to standard error.
        """
        shown = self._notes if self.verbose else self._notes[:_MAX_NOTES]
        for note in shown:
            self._print_to_stderr(f"note: {note}")
        if len(shown) < len(self._notes):
            self._print_to_stderr(f"note: --verbose has {len(self._notes) - len(shown)} more notes.")
        self._notes = []

    def _print_to_stderr(self, text: str) -> None:
        """Print a line to standard error, unless `quiet` is set."""
        # stderr is looked up each time, so that the line goes above the progress bar that has replaced it.
        if not self.quiet:
            print(self._for_terminal(text), file=sys.stderr, flush=True)


def _with_relative_paths(text: str) -> str:
    """Return a text in which the paths within the current folder are relative to that folder."""
    return re.sub(rf"(?<![^\s(]){re.escape(os.getcwd() + os.sep)}(?=\w)", "", text)


def _show_table(table: Table, shown: Callable[[str], str]) -> None:
    """Print a table's first rows with Rich, after passing each cell through `shown`.

    The title comes first. Rows beyond `_MAX_ROWS` are only counted.
    """
    cells = table.shown(_MAX_ROWS)
    columns = (
        Column(Text(printable(str(name))), justify="right" if numeric else "left", overflow="fold")
        for name, numeric in zip(cells.columns, table.numeric, strict=True)
    )
    grid = Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in cells.values:
        grid.add_row(*(Text(shown(cell)) for cell in row))
    console = Console()
    # In a file or a pipe nothing is gained by folding lines.
    console = console if console.is_terminal else Console(width=1000)
    if table.title:
        console.print(Text(f"\n{printable(table.title)}", "bold"))
    console.print(grid)
    if len(table.frame) > _MAX_ROWS:
        print(f"and {len(table.frame) - _MAX_ROWS} more, in the report")
