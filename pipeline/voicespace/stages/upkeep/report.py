"""`report`: one page about whatever a workspace holds."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY
from typing import Annotated, Any

import xarray as xr

from voicespace.engine.options import Flag, Force, Location, Options, WorkspaceFolder, command
from voicespace.reporting.contents import Contents
from voicespace.reporting.kinds import kinds
from voicespace.reporting.page import render
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.matrices import join_matrices
from voicespace.stages.shared.personal import Columns, header_words, speaker_headers, withheld_columns
from voicespace.stages.shared.refreshing import state_of, try_refresh
from voicespace.stages.shared.speakers import speaker_table
from voicespace.stages.shared.standing import Standing, standing_names
from voicespace.stages.upkeep.clips import add_clips
from voicespace.stages.upkeep.tables import speakers_with_panels
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.outputs.clips import write_clips
from voicestore.outputs.writer import Writer
from voicestore.store.results import Result
from voicestore.store.selections import along_n
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


class ReportOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    output: Annotated[Location | None, Flag("Default: report.html in the workspace.", "HTML", path=True)] = (
        None
    )
    audio: Annotated[bool, Flag("Write short clips of the voices, in a folder beside the page.")] = True
    embed_audio: Annotated[bool, Flag("Put the clips in the page itself, so that it carries the voices.")] = (
        False
    )
    tables: Annotated[Location | None, Flag("Also write every table as CSV, here.", "DIR", path=True)] = None
    columns: Columns = None
    force: Force = False

    def check(self) -> None:
        if self.embed_audio and not self.audio:
            raise InputError("--embed-audio and --no-audio contradict each other. Give one.")
        if self.output and locate(self.output).suffix.lower() not in (".html", ".htm", ""):
            raise InputError(
                f"--output {self.output}: the report is a web page. Give a name that ends in .html."
            )


@command(ReportOptions)
def report(options: ReportOptions) -> str:
    """Write an HTML page that works offline. By default the page itself carries no voice.

    Returns:
        The page's path.

    Examples:
        >>> vs.report("study", output="report.html", audio=False)
        '.../report.html'
    """
    workspace = Workspace.open(options.workspace)
    page = workspace.root / "report.html" if options.output is None else locate(options.output)
    writer = Writer(workspace, force=options.force)
    writer.check(page)
    is_ingested = workspace.state("features").word == "current"
    corpus = Corpus.open(workspace) if is_ingested else None
    for kind in ("distances", "audit", "leaks"):
        if corpus:
            try_refresh(corpus, kind)
    contents, results = _gather(workspace, corpus)
    _withhold_columns(contents, workspace, corpus, options.columns)
    tables = {locate(options.tables) / n: frame for n, frame in contents.exports()} if options.tables else {}
    for file in tables:
        writer.check_table(file)
    if options.audio and corpus:
        add_clips(contents, corpus, results)
    for omission in contents.omissions:
        log.warning("%s", omission)

    folder = page.with_name(f"{page.stem}-clips")
    writer.remember(page)
    write_clips(folder, [] if options.embed_audio else list(contents.sounds()))
    writer.write(page, render(contents, None if options.embed_audio else folder.name).encode())
    for file, frame in tables.items():
        writer.write_table(file, frame)
    return str(page)


def _gather(workspace: Workspace, corpus: Corpus | None) -> tuple[Contents, dict[str, Result]]:
    """The current results. The page says which others it leaves out, and holds no path of this machine."""
    contents, results = Contents(workspace.root.name), {}
    choices = {name: Standing(workspace, name, corpus) for name in standing_names(workspace)}
    for name in dict.fromkeys([*workspace.names(), *choices]):
        word, _, result = state_of(corpus, name) if corpus else workspace.state(name)
        kind = name.partition("/")[0]
        if name in choices and not choices[name].has_statistics:
            contents.changed.setdefault(kind, []).append(choices[name].dataset())
        elif result and (word == "current" or name in choices):
            results[name] = result
            if word != "current":
                contents.omissions.append(f"{' '.join(choices[name].changes)} Its statistics are from then.")
        elif kind in (*kinds(), "speakers"):
            what = "out of date" if word == "stale" else word
            cure = (
                "Ingest the corpus again."
                if kind in ("features", "speakers")
                else "Repeat the command that made it."
            )
            contents.omissions.append(f"Not shown: {name} is {what}. {cure}")
    if not results and not contents.changed:
        raise InputError(
            " ".join([f"{workspace} has no current result to report on.", *contents.omissions[:1]])
        )

    contents.provenance = [result.attrs for result in results.values()]
    has_speakers = workspace.state("speakers").word in ("current", "absent")
    for kind in kinds():
        latest = workspace.latest(kind)
        names = sorted((name for name in workspace.names(kind) if name in results), key=latest.__ne__)
        if names and kind != "distances":
            contents.results[kind] = [results[name].open() for name in names]
        elif names and has_speakers:
            contents.results[kind] = [join_matrices(workspace, [results[name] for name in names])]
    with suppress(InputError):  # What is out of date is among the omissions.
        if corpus or not workspace.pointed("features"):
            contents.speakers = speakers_with_panels(workspace, corpus)
    ids = contents.speakers.index
    kept = (*contents.results.values(), *contents.changed.values())
    for shown in (each for kind in kept for each in kind if "speaker" in each.indexes):
        ids = ids.union(shown.indexes["speaker"])
    contents.speakers = contents.speakers.reindex(ids)
    lists = contents.results.get("selection", [])
    by_size = {int(s.selected.sum()): s for s in lists[::-1] if _but_size(s) == _but_size(lists[0])}
    if len(by_size) > 1:
        contents.curve = along_n([by_size[size] for size in sorted(by_size)])
    return contents, results


def _withhold_columns(
    contents: Contents, workspace: Workspace, corpus: Corpus | None, named: Sequence[str] | None
) -> None:
    """Remove the columns that are not to be delivered from all that the page and its tables are made of."""
    results = [result for of_kind in contents.results.values() for result in of_kind]
    tables = list(results)
    with suppress(InputError):  # A table that is out of date is not shown.
        if (table := speaker_table(workspace)) is not None:
            tables.insert(0, table)
    choices = [result for result in results if kinds()[result.attrs["kind"]].members]
    contents.withheld = withheld_columns(corpus, tables, choices, named)
    headers = [pair for table in tables for pair in speaker_headers(table).items()]
    stored = {name for name, header in headers if header in contents.withheld}
    # A column of the user's has given up its name if a split's column has that name.
    stored = {
        f"{name}_" if name.startswith("panel") and f"{name}_" in contents.speakers else name
        for name in stored
    }
    contents.speakers = contents.speakers.drop(columns=list(stored), errors="ignore")
    hidden = {header_words(name) for name in (*stored, *contents.withheld)}
    for of_kind in contents.results.values():
        of_kind[:] = [_without(result, contents.withheld, hidden) for result in of_kind]
    contents.provenance = [_without_conditions(attrs, hidden) for attrs in contents.provenance]


def _without(result: xr.Dataset, withheld: Collection[str], hidden: Collection[str]) -> xr.Dataset:
    """Return a result without some columns, and without the groups and classes that their values name."""
    if headers := speaker_headers(result):
        names = [name for name, header in headers.items() if header not in withheld]
        result = result.drop_vars(headers.keys() - names).assign_attrs(speaker_columns=names)
    for name in {"group_attribute", "group_column", "label_column"} & set(result.variables):
        is_shown = [header_words(each) not in hidden for each in result[name].values]
        if not all(is_shown):
            result = result.isel({result[name].dims[0]: is_shown})
    if not result.sizes.get("label", 1):
        result = result.drop_dims("label")
    return result.assign_attrs(_without_conditions(result.attrs, hidden))


def _without_conditions(attrs: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
    """Return a result's attributes without the columns' values that its options and notices quote."""
    options, notices = dict(attrs.get("options", {})), attrs.get("notices", [])
    remarks = [f"{name} is read as text" for name in hidden]
    notices = [notice for notice in notices if not any(each in header_words(notice) for each in remarks)]
    for option in {"candidates", "population"} & set(options):
        given = options[option] or ()
        private = [each for each in given if header_words(each.partition("=")[0]) in hidden]
        if private:
            options[option] = [each.partition("=")[0] + "=…" if each in private else each for each in given]
            notices = [notice for notice in notices if not any(each in notice for each in private)]
    return attrs | {"options": options, "notices": notices}


def _but_size(selection: xr.Dataset) -> dict[str, object]:
    return {
        **selection.attrs["options"],
        "n": None,
        "name": None,
        "format": selection.attrs["format_version"],
    }
