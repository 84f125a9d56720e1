"""The command line: parse, call a stage, print. Heavy imports wait until a command runs."""

import errno
import io
import logging
import sys
from typing import Annotated

import typer

from voicespace.cli import choosing, converting, corpora, studies
from voicespace.cli.options import SeveralValues
from voicestore.errors import ClusterError, InputError
from voicestore.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    studies.demo,
    corpora.synth,
    corpora.ingest,
    choosing.distances,
    choosing.select,
    converting.experiment,
    converting.train,
    converting.convert,
    studies.report,
    studies.status,
    studies.run,
    studies.clean,
):
    app.command(cls=SeveralValues)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"voicespace {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Choose reference speakers and convert voices. Start with `voicespace demo`."""


class _ToStderr(logging.Handler):
    """Looks stderr up each time, so that a notice goes above the progress bar that has replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(("note: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main() -> None:
    """Exits with 2 for a mistake in the input, 1 for a fault of the machine or cluster, and 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("voicespace")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="voicespace")
    except Exception as error:
        # The S3 client's own errors, such as a lack of credentials, are not OSErrors.
        from_s3 = type(error).__module__ == "botocore.exceptions"
        if not (from_s3 or isinstance(error, InputError | ClusterError | OSError)):
            raise
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = ". Free some space and run the command again: finished work is kept." if full else ""
        print(f"error: {error}{cure}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
