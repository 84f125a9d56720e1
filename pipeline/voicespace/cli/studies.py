"""The commands that work on a whole study: `demo`, `run`, `report`, `status` and `clean`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import voicespace
from voicespace.cli.options import Seed, Workspace, computing

if TYPE_CHECKING:
    from voicespace.engine.cluster import Cluster
    from voicespace.study.files import Study


@computing
def demo(workspace: Workspace = "voicespace-demo", seed: Seed = 0) -> None:
    """Run both studies on the built-in synthetic corpus."""
    from voicespace.study.demo import demo_study

    _perform(demo_study(workspace, seed))


@computing
def run(
    file: Annotated[str, Argument(metavar="STUDY.toml")],
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be computed.")] = False,
    seed: Annotated[int | None, Option(help="In place of the file's.")] = None,
    *,
    cluster: "Cluster | None",
) -> None:
    """Run a whole study from a file, skipping what is done."""
    from voicespace.cli import printing
    from voicespace.study.files import read_study
    from voicespace.study.run import rehearse

    study = read_study(file, seed)
    if dry_run:
        printing.frame(rehearse(study))
        return
    with voicespace.connect(cluster or study.cluster):
        _perform(study)


def report(
    workspace: Workspace,
    output: Annotated[
        str | None, Option(metavar="HTML", help="Default: report.html in the workspace.")
    ] = None,
    audio: Annotated[bool, Option(help="Include short clips of the voices.")] = True,
    tables: Annotated[str | None, Option(metavar="DIR", help="Also write every table as CSV.")] = None,
) -> None:
    """Write one HTML page about all that a workspace holds."""
    from voicespace.cli import printing

    printing.report(voicespace.report(workspace, output=output, audio=audio, tables=tables))


def status(workspace: Workspace) -> None:
    """List a workspace's results, their states and their paths."""
    rows = voicespace.status(workspace)
    for name, state, path, note in rows.to_numpy():
        print(f"{name:{rows.name.str.len().max()}}  {state:10}  {path}" + (f"  ({note})" if note else ""))
    if rows.empty:
        print(f"{workspace} holds no results yet.")


def clean(
    workspace: Workspace,
    yes: Annotated[bool, Option("--yes", "-y", help="Remove them without asking.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """List drafts and superseded results, then remove them."""
    found = voicespace.clean(workspace, dry_run=True)
    for path, state, size in found.to_numpy():
        print(f"{state:10}  {size / 1e6:8.1f} MB  {path}")
    if found.empty:
        print("There is nothing to remove.")
    elif not dry_run and (yes or (sys.stdin.isatty() and typer.confirm("Remove these?"))):
        print(f"Freed {voicespace.clean(workspace, only=set(found.path))['bytes'].sum() / 1e6:.1f} MB.")
    else:
        print("Nothing was removed. To remove these, use --yes.")


def _perform(study: "Study") -> None:
    from voicespace.cli import printing
    from voicespace.study.run import perform

    for stage, result in perform(study):
        printing.BY_STAGE[stage](result)
