"""`export`: a corpus, a selection or a split as manifests for a training run, with or without the audio."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Annotated

import pandas as pd
import xarray as xr
from pydantic import Field

from voicespace.engine.checks import suggestion
from voicespace.engine.options import Flag, Force, Location, Options, WorkspaceFolder, command
from voicespace.stages.choosing import export_audio, export_takes
from voicespace.stages.choosing.export_takes import REASONS
from voicespace.stages.choosing.options import Conditions
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.personal import Columns, header_words, withheld_columns
from voicespace.stages.shared.standing import Standing, standing_names
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.outputs import datasheet
from voicestore.outputs.deliveries import Delivery
from voicestore.outputs.exports import ExportFolder, locked
from voicestore.outputs.manifests import FORMATS
from voicestore.outputs.manifests.base import portable
from voicestore.outputs.writer import Writer
from voicestore.store.results import digest
from voicestore.store.utterances import column
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# The options of a result that its datasheet states. The others hold ids or paths, or are of no interest.
_STATED = {
    "goal": "Goal",
    "metrics": "Speakers were compared by",
    "match": "Attributes matched to the pool",
    "balance": "Columns of the takes kept in balance",
    "quotas": "Quotas",
    "disjoint_prompts": "No text is in two panels",
}


class ExportOptions(Options):
    workspace: WorkspaceFolder
    result: Annotated[
        str | None,
        Flag(
            "`split` or `selection`, or the name of one, such as wave-1. Default: the whole corpus.",
            "RESULT",
            positional=True,
        ),
    ] = None
    _: KW_ONLY
    output: Annotated[
        Location, Flag("The folder to write. A split gets a folder in it for each panel.", "DIR", path=True)
    ]
    format: Annotated[str, Flag("The kind of manifest.", "FORMAT", choices=FORMATS)] = "jsonl"
    where: Annotated[
        Conditions, Flag("Write only such takes, as in duration=1..20 or flag=none.", "COLUMN=VALUE...")
    ] = ()
    columns: Columns = None
    keep_flagged: Annotated[bool, Flag("Also write the takes that hold the wrong text or no speech.")] = False
    copy: Annotated[
        bool, Flag("Write a corpus that stands alone: the audio, relative paths, checksums and a datasheet.")
    ] = False
    audio_format: Annotated[
        str | None,
        Flag(
            "With --copy: the audio's format. Default: flac, or wav for Kaldi.",
            "EXT",
            choices=("flac", "wav"),
        ),
    ] = None
    sample_rate: Annotated[
        Annotated[int, Field(ge=4000, le=192000)] | None,
        Flag("With --copy: the audio's rate. Default: the highest that nearly all takes have.", "HZ"),
    ] = None
    force: Force = False

    def check(self) -> None:
        if not self.copy and (self.audio_format or self.sample_rate):
            raise InputError("--audio-format and --sample-rate describe copied audio. Add --copy.")


@command(ExportOptions)
def export(options: ExportOptions) -> pd.DataFrame:
    """Write the takes of a corpus, a selection or a split as manifests, and with `copy` their audio too.

    Returns:
        A row for each folder: its `panel`, its path, and its speakers, utterances and seconds; how many takes
        were left out as `not_speech`, `set_aside` by `check`, another panel's `other_prompts`, a recording
        that is `repeated` in another panel, or `filtered` by `where`; and how many were written though
        `flagged`.

    Examples:
        >>> written = vs.export("study", "selection", output="manifests")
        >>> written[["speakers", "utterances"]]
           speakers  utterances
        0         8          47
    """
    workspace, output = Workspace.open(options.workspace), locate(options.output)
    name = _stored_name(workspace, options.result) if options.result else None
    if not workspace.pointed("features"):
        raise InputError(
            f"{workspace} has no audio to list. `--output` of select or split writes the speakers."
        )
    corpus = Corpus.open(workspace)
    standing = Standing(workspace, name, corpus) if name else None
    if standing:
        standing.warn()
    result = standing.dataset() if standing else None
    title = name or "the corpus"
    features = corpus.features
    writer, layout = Writer(workspace, force=options.force), FORMATS[options.format]
    writer.check_place(output / layout.names[0])

    takes = export_takes.placed(corpus, standing, keep_flagged=options.keep_flagged)
    if options.where:
        takes = export_takes.filtered(corpus, takes, list(options.where))
    kept = takes[takes.left_out == ""]
    homes, lists = _folders(result, takes.panel)
    if empty := [panel for panel in homes if not (kept.panel == panel).any()]:
        problem = f"{some(panel or title for panel in empty)} has no utterances to write."
        if kept.empty or not options.where:
            cure = "Widen --where, or add --keep-flagged." if options.where else "Give it more speakers."
            raise InputError(f"{problem} {cure}")
        log.warning("After --where, %s", problem)
        homes = {panel: home for panel, home in homes.items() if panel not in empty}
        lists = {name: panels for name, panels in lists.items() if not set(panels) <= set(empty)}
    kept = kept.assign(folder=kept.panel.map(homes).astype("str"))
    results = [] if result is None else [result]
    withheld = withheld_columns(corpus, [corpus.speaker_table], results, options.columns)
    manifest = export_takes.manifest_of(corpus, kept, withheld)

    sound = export_audio.AudioFormat(options.audio_format or layout.audio, options.sample_rate)
    if options.copy:
        sound = export_audio.common_encoding(kept, features, sound, is_kaldi=options.format == "kaldi")
    with locked(output, workspace):
        contents = digest([manifest.digest(), list(lists), options.copy and sound])
        folder = ExportFolder(output, writer, contents)
        outdated = folder.outdated(lists, layout, datasheet.names(homes.values()) if options.copy else ())
        record = writer.remember(output)
        if options.copy:
            located, unused = export_audio.copied(kept, features, folder, sound)
        else:
            located, unused = export_audio.in_place(kept, features, folder, sound, layout.reads)
        manifest = replace(manifest, takes=located, has_channels=bool((located.channels > 1).any()))
        notes = list(layout.notes(manifest))

        delivery = Delivery(manifest, lists, options.format, contents)
        if options.copy:
            method = _method(result) | _filter(list(options.where), withheld)
            left_out = _left_out(corpus, takes, result, withheld)
            delivery = replace(delivery, sheet={"audio": str(sound), "method": method, "left_out": left_out})
        delivery.save(record)
        written = folder.write(
            delivery.files(folder), located.file[located.file != ""].tolist(), [*outdated, *unused]
        )
    if others := folder.strangers(written):
        notes.append(f"Not of this export, and may share speakers with it: {some(others)}.")
    for note in notes:
        log.warning("%s", note)

    rows = [
        {"panel": name, "folder": str(output / name), **_counts(takes, located, panels)}
        for name, panels in lists.items()
    ]
    table = pd.DataFrame(rows)
    table.attrs = {
        "name": title,
        "format": options.format,
        "output": str(output),
        "copy": options.copy,
        "copied": int((located.file != "").sum()),
        "rates": sorted(located.rate.unique().tolist()),
        "left_out": _tally(takes.left_out),
        "withheld_columns": withheld,
        "flagged": _tally(located.flag),
        "checked": bool(workspace.names("check")),
    }
    return table


def _stored_name(workspace: Workspace, name: str) -> str:
    exportable, stored = ("selection", "split"), standing_names(workspace)
    if name in exportable:
        return next(iter(standing_names(workspace, name)), None) or workspace.require(name).attrs["name"]
    found = [each for each in stored if name in (each, each.partition("/")[2])]
    if len(found) > 1:
        raise InputError(f"{name} could be {' or '.join(found)}. Give one of those.")
    if not found:
        raise InputError(
            f"{workspace} has no {' or '.join(exportable)} called {name}.{suggestion(name, stored)}"
        )
    return found[0]


def _folders(result: xr.Dataset | None, panel: pd.Series) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each panel's own folder, and the panels that each folder's manifest lists.

    A fold has two folders: `test` is its own, and `train` lists the other folds.
    """
    if result is None:
        return {"": ""}, {"": [""]}
    panels = result.panel_name.values.tolist() if "panel_name" in result.dims else sorted(panel.unique())
    folds = [f"fold{k}" for k in range(result.attrs["options"].get("folds") or 0)]
    others = [name for name in panels or [""] if name not in folds]
    folders = dict(zip(others, portable(others, [*folds, *datasheet.names([])]), strict=True))
    homes = {name: folders.get(name, f"{name}/test") for name in panels or [""]}
    lists = {}
    for name, home in homes.items():
        if name in folds:
            lists[f"{name}/train"] = [other for other in folds if other != name]
        lists[home] = [name]
    return homes, lists


def _counts(takes: pd.DataFrame, written: pd.DataFrame, panels: list[str]) -> dict[str, float]:
    own, reasons = written[written.panel.isin(panels)], takes.left_out[takes.panel.isin(panels)]
    counts = {name: int(reasons.isin(each).sum()) for name, each in REASONS.items()}
    return {
        "speakers": own.speaker.nunique(),
        "utterances": len(own),
        "seconds": own.duration.sum(),
        **counts,
        "set_aside": int((reasons != "").sum()) - sum(counts.values()),
        "flagged": int((own.flag != "").sum()),
    }


def _tally(reasons: pd.Series) -> dict[str, int]:
    return {str(reason): int(count) for reason, count in reasons[reasons != ""].value_counts().items()}


def _left_out(
    corpus: Corpus, takes: pd.DataFrame, result: xr.Dataset | None, withheld: Sequence[str]
) -> dict[str, int]:
    """Count what was left out, by reason. A reason loses its details, which may hold a note or a path."""
    rejected = column(corpus.features, "rejected_reason").str.replace("(?s):.*", "", regex=True)
    reasons = _tally(pd.concat([rejected, takes.left_out]))
    outside = f"speakers who are not in this {'' if result is None else result.attrs['kind']}"
    counts = {
        outside: corpus.takes.speaker.nunique() - takes.speaker.nunique(),
        f"takes ({outside})": len(corpus.takes) - len(takes),
        **{f"takes ({reason})": count for reason, count in reasons.items()},
        "columns of the speakers or takes": len(withheld),
    }
    return {what: count for what, count in counts.items() if count}


def _filter(conditions: Sequence[str], withheld: Sequence[str]) -> dict[str, object]:
    """State `--where` for the datasheet, without the values that may identify a person or a machine."""
    private = {header_words(name) for name in (*withheld, "path", "speaker", "name", "text", "unused")}
    stated = []
    for condition in conditions:
        name = condition.partition("=")[0]
        is_private = {header_words(name), header_words(name).removeprefix("speaker ")} & private
        stated.append(name if is_private else condition)
    return {"Takes were filtered by": ", ".join(dict.fromkeys(stated))} if stated else {}


def _method(result: xr.Dataset | None) -> dict[str, object]:
    if result is None:
        return {"Made by": "voicespace's export of a corpus, with no split"}
    asked, kind = result.attrs["options"], result.attrs["kind"]
    method = {
        "Made by": f"voicespace's {kind} of {result.sizes.get('speaker', 0):,} speakers",
        "Method": "Panels are chosen to mirror the pool, and share no speaker or recording."
        * (kind == "split"),
        **{words: "yes" if asked.get(name) is True else asked.get(name) for name, words in _STATED.items()},
        "People found under several ids, and kept together": len(asked.get("twins") or ()),
        "Seed": str(result.attrs.get("seed", "")),
    }
    return {words: value for words, value in method.items() if value and value != "None"}
