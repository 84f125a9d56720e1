"""The command line: parse the arguments, call a command, and print. Slow imports wait until needed."""

import errno
import gc
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from voicespace.commands import COMMANDS
from voicespace.engine.cluster import ONE_THREAD, seldom_collecting
from voicestore import snapshots
from voicestore.errors import ClusterError, InputError, printable
from voicestore.version import __version__

# The headings of `--help`, with their commands. Any other command is listed after them.
_JOBS = {
    "Prepare a corpus": "ingest check split export report",
    "Run a recording campaign": "script audit decide select",
    "Study voices": "distances similar group diagnose",
    "Convert voices": "train convert evaluate experiment",
}


class _OnDemand(TyperGroup):
    """The group of commands. It lists them by job, and builds only the command that is asked for."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write the list of commands for `--help`, under a heading for each job."""
        jobs = {heading: names.split() for heading, names in _JOBS.items()}
        others = [name for name in COMMANDS if not any(name in names for names in jobs.values())]
        width = max(map(len, COMMANDS))
        for heading, names in (jobs | {"Try it out, and look after a study": others}).items():
            with formatter.section(heading):
                formatter.write_dl([(n.ljust(width), COMMANDS[n].purpose) for n in names])

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[Any, Any, list[str]]:
        """Find the command named in `args`, and import and build it."""
        name, listed, rest = super().resolve_command(ctx, args)
        if name is None or listed is None:
            return name, listed, rest
        from voicespace.cli.flags import build_command

        return name, build_command(name), rest


app = typer.Typer(cls=_OnDemand, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for _name, _command in COMMANDS.items():
    app.command(_name, short_help=_command.purpose)(lambda: None)


def _print_version(asked: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if asked:
        typer.echo(f"voicespace {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build speech corpora, split them without leaks, and convert voices. Try `voicespace demo`."""


def main() -> None:
    """Run the command line, and print any expected error without a traceback.

    The exit status is 2 for a mistake in the input, 1 for a fault of the machine or cluster, and 130 on
    Ctrl-C.
    """
    # Both must be set before the libraries load. Dask would otherwise import `distributed` to read an array.
    os.environ.update(ONE_THREAD, DASK_SCHEDULER="threads")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with seldom_collecting(), snapshots.remembering():
            app(prog_name="voicespace")
    except Exception as error:
        # The S3 client's own errors, such as a lack of credentials, are not OSErrors.
        from_s3 = type(error).__module__ == "botocore.exceptions"
        if not (from_s3 or isinstance(error, InputError | ClusterError | OSError)):
            raise
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = ". Free some space and run the command again: finished work is kept." if full else ""
        print(printable(f"error: {error}{cure}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # On its way out, Python would otherwise go over every object of the libraries once more.
        gc.freeze()
