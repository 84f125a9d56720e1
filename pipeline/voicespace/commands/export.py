"""`export`: write a corpus, selection or split as manifests, or as a corpus that stands alone."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, replace
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, NamedTuple

import numpy as np
import pandas as pd
import soundfile
import xarray as xr
from pydantic import Field
from upath import UPath

from voicespace.acoustics.speech import NOT_SPEECH, PEAK_DBFS, trim_and_level
from voicespace.choosing.attributes import rows_matching
from voicespace.choosing.options import Conditions
from voicespace.choosing.rules import Quota
from voicespace.data.corpus import Corpus
from voicespace.data.personal import Columns, header_words, speaker_headers, withheld_columns
from voicespace.data.standing import NEW_TEXT, OTHER_TEXT, REPEATED, TWIN, Standing, standing_names
from voicespace.engine import cluster
from voicespace.engine.building import batches, on_ingested_audio
from voicespace.engine.options import (
    Flag,
    Force,
    Location,
    Options,
    WorkspaceFolder,
    command,
    option,
    suggestion,
)
from voicespace.reporting.base import stored_quotas
from voicestore.errors import InputError, count_of, some
from voicestore.files import is_local, locate, walk, zip_members
from voicestore.inputs import audio
from voicestore.inputs.audio import Access, AudioFile, BadAudio, Clip, Raw
from voicestore.inputs.tables import among
from voicestore.outputs import exports
from voicestore.outputs.deliveries import Delivery
from voicestore.outputs.exports import Copy, ExportFolder, lock_export
from voicestore.outputs.manifests import FORMATS, Manifest, plain, portable, unique
from voicestore.outputs.writer import Writer, put
from voicestore.store.datasets import speaker_panels
from voicestore.store.results import Result, digest
from voicestore.store.utterances import CLIP, clips_of, column, files_of, raw_of
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_FILTERED = "filtered out by --where"
# Why a take is left out, by the column of `export`'s table that counts it.
REASONS = {
    "not_speech": (NOT_SPEECH, "no speech"),
    "other_prompts": (OTHER_TEXT, NEW_TEXT),
    "repeated": (REPEATED, TWIN),
    "filtered": (_FILTERED,),
}

# Copies get the highest rate that all but this fraction of the takes reach.
_MOST_UPSAMPLED = 0.05
# In characters. File systems allow 255 bytes, and a character takes up to four.
_LONGEST_NAME = 60
# Audio is handled in blocks of this many bytes. A take that is longer waits in a temporary file.
_BLOCK_BYTES = 2**22
_FOUND = ["checksum", "samples"]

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
    """The options of `export`."""

    workspace: WorkspaceFolder
    result: str | None = option(
        None,
        "`split` or `selection`, or the name of one, such as wave-1. Default: the whole corpus.",
        "RESULT",
        positional=True,
    )
    _: KW_ONLY
    output: Annotated[
        Location, Flag("The folder to write. A split gets a folder in it for each panel.", "DIR", path=True)
    ]
    format: str = option("jsonl", "The kind of manifest.", "FORMAT", choices=FORMATS)
    where: Conditions = option(
        (), "Write only such takes, as in duration=1..20 or flag=none.", "COLUMN=VALUE..."
    )
    columns: Columns = None
    keep_flagged: bool = option(False, "Also write the takes that hold the wrong text or no speech.")
    copy: bool = option(
        False, "Write a corpus that stands alone: the audio, relative paths, checksums and a datasheet."
    )
    audio_format: str | None = option(
        None,
        "With --copy: the audio's format. Default: flac, or wav for Kaldi and LJ Speech.",
        "EXT",
        choices=("flac", "wav"),
    )
    sample_rate: Annotated[int, Field(ge=4000, le=192000)] | None = option(
        None, "With --copy: the audio's rate. Default: the highest that nearly all takes have.", "HZ"
    )
    trim: Annotated[float, Field(ge=0, le=10)] | None = option(
        None, "With --copy: leave this much silence before and after each take's speech.", "SECONDS"
    )
    level: Annotated[float, Field(ge=-60, lt=0)] | None = option(
        None, "With --copy: bring each take's speech to this level, such as -23, without clipping.", "DBFS"
    )
    force: Force = False

    def check(self) -> None:
        """Raise `InputError` if an option needs `--copy`, or the format cannot have the audio format."""
        if not self.copy and (self.audio_format or self.sample_rate or self.level or self.trim is not None):
            raise InputError(
                "--audio-format, --sample-rate, --trim and --level describe copied audio. Add --copy."
            )
        if FORMATS[self.format].is_for_voice and (not self.copy or self.audio_format == "flac"):
            raise InputError(
                f"--format {self.format} needs its own WAV files. Give --copy, and no --audio-format."
            )


class CopySettings(NamedTuple):
    """How audio is copied. Without a `rate`, each copy keeps its own. `trim` and `level` are the options."""

    folder: str
    suffix: str
    rate: int | None
    trim: float | None
    level: float | None
    bits: int = 16

    @property
    def edits(self) -> str:
        """A description of the trimming and levelling, which is empty without them."""
        margins = "" if self.trim is None else f", with {self.trim:g} s before and after the speech"
        level = f", with the speech at {self.level} dBFS where its peaks allow" if self.level else ""
        return margins + level

    def __str__(self) -> str:
        return f"mono {self.bits}-bit {self.suffix.upper()} at {self.rate} Hz{self.edits}"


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
    workspace = Workspace.open(options.workspace, ahead=True)
    output = locate(options.output)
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
    writer = Writer(workspace, force=options.force)
    layout = FORMATS[options.format]
    writer.check_location(output / layout.names[0])

    takes = assign_panels(corpus, standing, keep_flagged=options.keep_flagged)
    if options.where:
        takes = filter_takes(corpus, takes, list(options.where))
    panel_folders, listed_panels = _plan_folders(result, takes.panel)
    if layout.is_for_voice:
        takes = _leave_out_textless(takes, options.format)
        # A list can name only the audio of its own folder, so a fold gets no list to train on.
        listed_panels = {own_folder: [panel] for panel, own_folder in panel_folders.items()}
    kept = takes[takes.left_out == ""]
    if empty := [panel for panel in panel_folders if not (kept.panel == panel).any()]:
        problem = f"{some(panel or title for panel in empty)} has no utterances to write."
        if kept.empty or not options.where:
            cure = "Widen --where, or add --keep-flagged." if options.where else "Give it more speakers."
            raise InputError(f"{problem} {cure}")
        log.warning("After --where, %s", problem)
        panel_folders = {
            panel: own_folder for panel, own_folder in panel_folders.items() if panel not in empty
        }
        listed_panels = {
            name: panels for name, panels in listed_panels.items() if not set(panels) <= set(empty)
        }
    kept = kept.assign(folder=kept.panel.map(panel_folders).astype("str"))
    results = [] if result is None else [result]
    withheld = withheld_columns(corpus, [corpus.speaker_table], results, options.columns)
    manifest = manifest_of(corpus, kept, withheld)

    settings = CopySettings(
        layout.folder, options.audio_format or layout.audio, options.sample_rate, options.trim, options.level
    )
    if options.copy:
        settings = common_settings(kept, features, settings, needs_16_bits=layout.audio == "wav")
    with lock_export(output, workspace):
        contents = digest([manifest.digest(), list(listed_panels), options.copy and settings])
        folder = ExportFolder(output, writer, contents)
        outdated = folder.outdated(
            listed_panels, layout, exports.extra_file_names(panel_folders.values()) if options.copy else ()
        )
        record = writer.remember(output)
        if options.copy:
            located, unused = copy_audio(kept, features, folder, settings)
        else:
            located, unused = refer_to_audio(kept, features, folder, settings, layout.reads)
        manifest = replace(manifest, takes=located, has_channels=bool((located.channels > 1).any()))
        notes = list(layout.notes(manifest))

        delivery = Delivery(manifest, listed_panels, options.format, contents)
        if options.copy:
            method = _describe_method(result) | _describe_filter(list(options.where), withheld)
            left_out = _count_left_out(corpus, takes, result, withheld)
            delivery = replace(
                delivery, sheet={"audio": str(settings), "method": method, "left_out": left_out}
            )
        delivery.save(record)
        written = folder.write(
            delivery.files(folder), located.file[located.file != ""].tolist(), [*outdated, *unused]
        )
    if others := folder.other_manifests(written):
        notes.append(f"These are not part of this export, and may share speakers with it: {some(others)}.")
    for note in notes:
        log.warning("%s", note)

    rows = [
        {"panel": name, "folder": str(output / name), **_counts(takes, located, panels)}
        for name, panels in listed_panels.items()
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
    """Return the full name of the split or selection that a kind or a short name refers to.

    A kind means its unnamed result, or else the latest. Raises `InputError` if no result fits, or several do.
    """
    exportable = ("selection", "split")
    stored = standing_names(workspace)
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


def _plan_folders(result: xr.Dataset | None, panel: pd.Series) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the folder of each panel's audio, and the panels that each folder's manifest lists.

    A cross-validation fold has two folders: `test` is its own, and `train` lists the other folds.

    Without a result, there is one panel and one folder, both named "". If the result names no panels, they
    are the values of `panel`.
    """
    if result is None:
        return {"": ""}, {"": [""]}
    panels = result.panel_name.values.tolist() if "panel_name" in result.dims else sorted(panel.unique())
    folds = [f"fold{k}" for k in range(result.attrs["options"].get("folds") or 0)]
    others = [name for name in panels or [""] if name not in folds]
    folders = dict(zip(others, portable(others, [*folds, *exports.extra_file_names([])]), strict=True))
    panel_folders = {name: folders.get(name, f"{name}/test") for name in panels or [""]}
    listed_panels = {}
    for name, own_folder in panel_folders.items():
        if name in folds:
            listed_panels[f"{name}/train"] = [other for other in folds if other != name]
        listed_panels[own_folder] = [name]
    return panel_folders, listed_panels


def assign_panels(corpus: Corpus, result: Standing | None, *, keep_flagged: bool) -> pd.DataFrame:
    """Return the takes of a split's or selection's speakers, with their `panel` and why any is `left_out`.

    Without a result, all speakers are in one unnamed panel. `flag` is only the fault's name, since its
    details may contain a path.

    Takes that are not in use are left out, unless `keep_flagged`. The table also has each take's audio
    location, rate and language, and a unique `id` and `recording`.
    """
    features = corpus.features
    takes = corpus.takes
    panel = pd.Series("", takes.index, "str")
    reason = takes.unused.where(np.full(len(takes), not keep_flagged), "")
    if result:
        standing = result.takes(keep_unused=keep_flagged)
        panel = (standing.speaker_panel if result.is_split else panel).where(standing.speaker_panel != "")
        reason = standing.reason
    unused, flag, reason = (
        each.str.replace("(?s):.*", "", regex=True) for each in (takes.unused, takes.flag, reason)
    )
    own = takes[["speaker", "name", "prompt", "text", "path", "channel", "start", "end", "duration"]].assign(
        flag=unused.where(unused != "", flag),
        rate=features.read("audio_rate"),
        # A file that has gone must be looked for, so that the export fails and names it.
        access=column(features, "audio_access").mask(
            among(files_of(takes.path), corpus.workspace.changes(features).gone), ""
        ),
        take=takes["take"],
        fingerprint=corpus.fingerprints,
        language=corpus.languages,
        panel=panel,
        left_out=reason,
        **_unique_ids(takes),
    )
    return own[panel.notna()]


def filter_takes(corpus: Corpus, takes: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """Return the takes with `left_out` set for those that do not meet the conditions of `--where`.

    A condition may name a column of the takes or of the speakers, and `flag=none` means unflagged. No row is
    removed, and a take that is already left out keeps its reason.
    """
    table = corpus.public_takes().loc[takes.index]
    speakers = corpus.speakers.rename(columns=lambda name: f"speaker_{name}" if name in table else name)
    table = table.join(speakers, on="speaker").assign(flag=takes.flag.replace("", "none"))
    table = table.assign(**{name: takes[name] for name in ("panel", "language") if (takes[name] != "").any()})
    is_wanted = rows_matching("--where", conditions, table, "take")
    return takes.assign(left_out=takes.left_out.mask((takes.left_out == "") & ~is_wanted, _FILTERED))


def _leave_out_textless(takes: pd.DataFrame, format_name: str) -> pd.DataFrame:
    """Return the takes with `left_out` set for those without a text. Raise `InputError` if none has one."""
    is_blank = takes.text.str.strip(" |") == ""
    if is_blank.all():
        raise InputError(
            f"--format {format_name} needs the takes' texts. Give them to `ingest` with --prompts."
        )
    return takes.assign(left_out=takes.left_out.mask((takes.left_out == "") & is_blank, "no text"))


def _unique_ids(takes: pd.DataFrame) -> dict[str, pd.Series]:
    """Return a readable `id` and `recording` id for each take.

    They are unique over the whole corpus, so that the manifests of its parts can be joined.

    They are the take's name and the file's stem. Where those clash, the speaker or the folder is put in
    front.
    """
    number, paths = pd.factorize(takes.path)
    stems = paths.str.replace(r"\.[^./\]]*$", "", regex=True)
    recordings = unique(
        stems.str.replace(".*/", "", regex=True).tolist(),
        stems.str.replace(r".*/([^/]*)/([^/]*)$", r"\1-\2", regex=True).tolist(),
    )
    names = unique(takes["name"].tolist(), (takes.speaker + "-" + takes["name"]).tolist())
    return {
        "id": pd.Series(names, takes.index, "str"),
        "recording": pd.Series(recordings, dtype="str").take(number).set_axis(takes.index),
    }


def manifest_of(corpus: Corpus, takes: pd.DataFrame, withheld: Collection[str]) -> Manifest:
    """Return a `Manifest` of these takes with the user's take and speaker columns, except the `withheld`.

    A take column that the speaker table also has, and that is constant for each speaker, is kept only as a
    speaker column.
    """
    own = corpus.own_columns.loc[takes.index]
    speakers = pd.DataFrame()
    if (table := corpus.speaker_table) is not None:
        headers = speaker_headers(table)
        speakers = pd.DataFrame({header: table[name].to_series() for name, header in headers.items()})
    speakers = speakers.reindex(takes.speaker).set_axis(takes.index)
    # A column of the listing that has one value for each speaker is in the speaker table too.
    twice = [
        name for name in own if name in speakers and own[name].groupby(takes.speaker).nunique().max() < 2
    ]
    tables = (
        each.drop(columns=list(withheld), errors="ignore") for each in (own.drop(columns=twice), speakers)
    )
    own, speakers = (each.convert_dtypes() for each in tables)
    return Manifest(takes, own, speakers)


def common_settings(
    takes: pd.DataFrame, features: Result, asked: CopySettings, *, needs_16_bits: bool
) -> CopySettings:
    """Choose one sample rate and bit depth for the copies of all these takes.

    The default rate is the highest that nearly all takes reach. The depth is 24 bits if every take has that
    many, and otherwise, or with `needs_16_bits`, 16.

    Nearly all means all but `_MOST_UPSAMPLED` of the takes. The suffix, and any rate, come from `asked`.
    """
    rate = asked.rate or int(takes.rate.quantile(_MOST_UPSAMPLED, "lower"))
    headers = (_describe(raw_of(features), False, takes.iloc[[k]]) for k in range(len(takes)))
    is_deep = not needs_16_bits and all(
        h.encoding.item() in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE") for h in headers
    )
    return asked._replace(rate=rate, bits=24 if is_deep else 16)


def refer_to_audio(
    takes: pd.DataFrame,
    features: Result,
    folder: ExportFolder,
    settings: CopySettings,
    reads: Collection[Access],
) -> tuple[pd.DataFrame, list[str]]:
    """Point the takes at their original files, and copy only those that the format cannot read.

    `reads` has the kinds of file that the format can read. Return the takes as a `Manifest` has them, and the
    copies of earlier exports that are now unused.

    A take's end is clipped to the end of its file. Raises `InputError` if a file can no longer be read.
    """
    files = takes.assign(seconds=takes.duration.where((takes.start == 0) & takes.end.isna()))
    files = files[["path", "seconds", "rate", "access"]].drop_duplicates("path")
    # Of a mono file that is one take, `ingest` has recorded all there is to know.
    is_known = files.seconds.notna() & (files.access != "")
    known = files[is_known]
    others = files.loc[~is_known, ["path", "seconds"]]
    known = known.assign(channels=1, samples=(known.seconds * known.rate).round().astype(int))
    read = _run_in_parallel(
        "headers", partial(_describe, raw_of(features), True), batches(others, 2000, least=50)
    )
    found = pd.concat([each[list(AudioFile._fields)] for each in (known, read) if len(each)])
    takes = takes.drop(columns=["rate", "access"]).join(found.set_index(files.path[found.index]), on="path")
    # A listing may put an end a little past that of the file, which training tools refuse.
    last = np.fmin((takes.end * takes.rate).round(), takes.samples)
    takes = takes.assign(
        end=np.minimum(takes.end, takes.samples / takes.rate),
        duration=(last - (takes.start * takes.rate).round()) / takes.rate,
        file="",
    )
    is_zipped = among(takes.path, zip_members(takes.path.tolist()))
    copies, unused = copy_audio(takes[is_zipped | ~takes.access.isin(reads)], features, folder, settings)
    return pd.concat([takes.drop(copies.index), copies]).sort_index(), unused


def copy_audio(
    takes: pd.DataFrame, features: Result, folder: ExportFolder, settings: CopySettings
) -> tuple[pd.DataFrame, list[str]]:
    """Write each take as a mono file in its `folder`, unless an earlier export has.

    The file is `FOLDER/ID.SUFFIX`, with the id made safe as a name. A take keeps its rate if `settings` has
    none.

    Returns:
        The takes as a `Manifest` has them, with each copy's `file` within the export and its `checksum`;
        and the copies of earlier exports that are now unused.
    """
    # Loaders pass over a name that starts with a dot.
    stems = portable(plain(each)[-_LONGEST_NAME:].lstrip(".") or "take" for each in takes.id.tolist())
    names = f"{settings.folder}/" + pd.Series(stems, takes.index, "str") + f".{settings.suffix}"
    takes = takes.assign(
        file=(takes.folder + "/" + names).str.lstrip("/"),
        rate=settings.rate or takes.rate,
        recording=takes.id,
    )
    found, unused = _write_missing(takes, raw_of(features), folder, settings)
    return takes.assign(
        path=f"{folder.root}/" + takes.file,
        channel=0,
        start=0.0,
        end=np.nan,
        duration=found.samples / takes.rate,
        channels=1,
        samples=found.samples,
        access="wav" if (settings.suffix, settings.bits) == ("wav", 16) else "libsndfile",
        checksum=found.checksum,
    ), unused


def _write_missing(
    takes: pd.DataFrame, raw: Raw | None, folder: ExportFolder, settings: CopySettings
) -> tuple[pd.DataFrame, list[str]]:
    """Write the audio copies that are missing or out of date, and keep those that are still right.

    Return each take's `checksum` and number of `samples`, and the earlier copies that are no longer used.
    Nothing is written if a file in the way is not an unedited copy from an earlier export.

    A forced writer replaces such a file. The unused copies are only listed, and not deleted.
    """
    root = folder.root
    wanted = (takes.fingerprint + f"-{settings.bits}-" + takes.rate.astype("str") + settings.edits).set_axis(
        takes.file
    )
    others = sorted(set(filter(audio.is_audio, folder.earlier - folder.staying)) - set(takes.file))
    # The audio of a first export is not looked for file by file.
    there = set(walk(root)) if len(wanted) or others else set()
    files = pd.DataFrame({"file": [file for file in (*takes.file, *others) if file in there]})
    found = _run_in_parallel("earlier audio", partial(_inspect, root), batches(files, 500))
    found = found.set_axis(files.file)
    forced = replace(folder.writer, force=True)
    going = []
    for file, checksum in found.checksum.items():
        listed = folder.listed.get(str(file), Copy())
        is_ours = bool(listed.key) and listed.checksum in ("", checksum)
        if not is_ours or listed.key != wanted.get(file):
            (forced if is_ours else folder.writer).check(root / str(file))
            going.append(str(file))

    found = found.drop(going).reindex(takes.file).set_axis(takes.index)
    if len(todo := takes[found.checksum.isna()].sort_values("path", kind="stable")):
        for file in set(going) - set(others):
            (root / file).unlink()
        folder.announce({file: Copy(key) for file, key in zip(todo.file, wanted[todo.file], strict=True)})
        # The takes of one file stay together, so that it is decoded once.
        # A task has up to half an hour of audio, and a short take counts as 4 s.
        seconds = todo.duration.clip(4)
        needs = [locate(audio.file_of(todo.path.iloc[0])[0]), *[root] * is_local(root)]
        rows = todo[[*CLIP, "rate", "file"]]
        copied = _run_in_parallel(
            "audio",
            partial(_copy, root, raw, settings),
            batches(rows, 1800, least=1, work=seconds, together=rows.path),
            needs,
            folder.writer.workspace,
        )
        found.loc[todo.index] = copied[_FOUND]
        if len(limited := todo.id[copied.index[copied.is_limited.astype(bool)]]):
            message = (
                "%s takes stay under --level, as their peaks would pass %g dBFS: %s. Give a lower level."
            )
            log.warning(message, f"{len(limited):,}", PEAK_DBFS, some(sorted(limited)))
    if len(takes):
        folder.announce(dict(zip(takes.file, map(Copy, wanted, found.checksum), strict=True)))
    return found.astype({"samples": np.int64}), sorted(set(going) & set(others))


def _run_in_parallel(
    step: str,
    work: Callable[[pd.DataFrame], pd.DataFrame],
    tasks: list[pd.DataFrame],
    needs: Collection[UPath] = (),
    audio_of: Workspace | None = None,
) -> pd.DataFrame:
    """Run `work` on each table of `tasks` in parallel, and concatenate the tables that it returns.

    If `work` decodes the audio of a workspace, give that as `audio_of`, so that workers verify it.
    """
    calls: list[Callable[[], pd.DataFrame]] = [partial(work, own) for own in tasks]
    if audio_of:
        calls = [on_ingested_audio(partial(work, own), audio_of, files_of(own.path)) for own in tasks]
    done = cluster.run(f"export: {step}", calls, needs=list(needs))
    return pd.concat(done) if done else pd.DataFrame(columns=_FOUND)


def _describe(raw: Raw | None, whole: bool, files: pd.DataFrame) -> pd.DataFrame:
    """Read the files' headers, and return a row of `AudioFile` fields, or unless `whole` of `Header`.

    With `whole`, `files` needs `seconds` beside `path`. Raises `InputError` for an unreadable file.
    """
    clips = [Clip(path, end=0.0, raw=raw) for path in files.path]
    found = audio.describe_all(clips, files.seconds.tolist()) if whole else audio.probe_all(clips)
    for clip, each in zip(clips, found, strict=True):
        if isinstance(each, BadAudio):
            raise _unusable_error(clip, each)
    return pd.DataFrame(found, files.index)


def _inspect(root: UPath, files: pd.DataFrame) -> pd.DataFrame:
    """Return the SHA-256 checksum and number of samples (0 if undecodable) of each file under `root`."""
    found = []
    for file in files.file:
        with (root / file).open("rb") as data:
            checksum = _checksum(data)
            samples = 0
            with suppress(soundfile.LibsndfileError):
                samples = soundfile.info(data).frames
        found.append((checksum, samples))
    return pd.DataFrame(found, files.index, _FOUND, object)


def _copy(root: UPath, raw: Raw | None, settings: CopySettings, takes: pd.DataFrame) -> pd.DataFrame:
    """Write each take's `file` under `root`, as mono audio at the take's `rate`.

    Return its `checksum` and `samples`, and whether its gain `is_limited` by its peaks. Raises `InputError`
    if a source cannot be read.
    """
    found = {}
    # The system's temporary folder may be held in memory.
    temporary = partial(SpooledTemporaryFile, _BLOCK_BYTES, dir=str(root) if is_local(root) else None)
    for rate in takes.rate.unique().tolist():
        own = takes[takes.rate == rate]
        files = own.file.tolist()
        for k, floats in _decode(clips_of(own, raw), rate, temporary):
            is_limited = _edit(floats, rate, settings) if settings.edits else False
            with temporary() as encoded:
                samples = _encode(floats, encoded, rate, settings.suffix, settings.bits)
                found[own.index[k]] = _checksum(encoded), samples, is_limited
                put(root / files[k], encoded)
    return pd.DataFrame(list(found.values()), list(found), [*_FOUND, "is_limited"], object)


def _edit(floats: IO[bytes], rate: int, settings: CopySettings) -> bool:
    """Trim and level a file of 32-bit floats in place, and return whether its peaks limited the gain."""
    floats.seek(0)
    samples = np.frombuffer(bytearray(floats.read()), np.float32)
    samples, is_limited = trim_and_level(samples, rate, settings.trim, settings.level)
    floats.seek(0)
    floats.truncate(floats.write(samples.tobytes()))
    return is_limited


def _decode(
    clips: list[Clip], rate: int, temporary: Callable[[], IO[bytes]]
) -> Iterator[tuple[int, IO[bytes]]]:
    """Yield each clip's index, and a temporary file of its samples as 32-bit floats.

    The samples are at `rate` Hz. Each file is closed when the next is requested. Raises `InputError` for an
    unreadable clip.
    """
    with ExitStack() as stack:
        files = defaultdict[int, IO[bytes]](lambda: stack.enter_context(temporary()))
        for k, read in audio.read_channels(clips, rate, sink=lambda k, block: files[k].write(block.data)):
            if isinstance(read, BadAudio):
                raise _unusable_error(clips[k], read)
            with files.pop(k) as file:
                yield k, file


def _encode(floats: IO[bytes], encoded: IO[bytes], rate: int, kind: str, bits: int) -> int:
    """Encode a file of 32-bit floats, and return the number of samples.

    Samples that had this depth stay exact. A decoder's overshoot is clipped, as by any other reader.

    The output goes to `encoded`, as mono PCM in the format `kind`. Audio whose peak exceeds 2 is scaled down
    to full scale.
    """
    full_scale = 2 ** (bits - 1)
    peak = max((np.abs(block).max() for block in _read_blocks(floats)), default=0)
    # Some files of floats are on the scale of integers.
    scale = full_scale / (peak if peak > 2 else 1)
    with soundfile.SoundFile(encoded, "w", rate, 1, f"PCM_{bits}", format=kind) as sound:
        for block in _read_blocks(floats):
            rounded = np.rint(block * scale).clip(-full_scale, full_scale - 1)
            sound.write(rounded.astype(np.int32) << (32 - bits))
        return int(sound.frames)


def _read_blocks(floats: IO[bytes]) -> Iterator[np.ndarray]:
    """Yield the samples in a file of 32-bit floats, from its start, one block at a time."""
    floats.seek(0)
    while data := floats.read(_BLOCK_BYTES):
        yield np.frombuffer(data, np.float32)


def _checksum(file: IO[bytes]) -> str:
    """Return the SHA-256 of an open file, and rewind the file."""
    file.seek(0)
    hashed = hashlib.sha256()
    while data := file.read(_BLOCK_BYTES):
        hashed.update(data)
    file.seek(0)
    return hashed.hexdigest()


def _unusable_error(clip: Clip, error: BadAudio) -> InputError:
    """Return the `InputError` for a source file that can no longer be read."""
    return InputError(f"{clip.path}: {error}. Run `voicespace ingest` again, with its new path if it moved.")


def _counts(takes: pd.DataFrame, written: pd.DataFrame, panels: list[str]) -> dict[str, float]:
    """Count the speakers, takes and seconds written for these panels, and the takes left out by reason.

    The keys are `speakers`, `utterances`, `seconds`, those of `REASONS`, `set_aside` for all other reasons,
    and `flagged` for takes that were written with a flag.
    """
    own = written[written.panel.isin(panels)]
    reasons = takes.left_out[takes.panel.isin(panels)]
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
    """Count how often each non-empty reason occurs."""
    return {str(reason): int(count) for reason, count in reasons[reasons != ""].value_counts().items()}


def _count_left_out(
    corpus: Corpus, takes: pd.DataFrame, result: xr.Dataset | None, withheld: Sequence[str]
) -> dict[str, int]:
    """Count what was left out, by reason. A reason loses its details, which may hold a note or a path.

    The counts cover speakers outside the result and their takes, files that `ingest` rejected, takes that the
    export left out, and withheld columns. Counts of zero are omitted.
    """
    rejected = column(corpus.features, "rejected_reason").str.replace("(?s):.*", "", regex=True)
    reasons = _tally(pd.concat([rejected, takes.left_out]))
    outside = f"speakers who are not in this {'' if result is None else result.attrs['kind']}"
    is_outside = ~corpus.takes.speaker.isin(takes.speaker)
    counts = {
        outside: corpus.takes.speaker.nunique() - takes.speaker.nunique(),
        f"takes ({outside})": is_outside.sum(),
        "takes (in no panel)": len(corpus.takes) - len(takes) - is_outside.sum(),
        **{f"takes ({reason})": count for reason, count in reasons.items()},
        "columns of the speakers or takes": len(withheld),
    }
    return {what: int(count) for what, count in counts.items() if count}


def _describe_filter(conditions: Sequence[str], withheld: Sequence[str]) -> dict[str, object]:
    """Return the datasheet's entry for `--where`, without values that may identify a person or a machine.

    A condition on a withheld column, or on the path, speaker, name, text or `unused`, is stated by the
    column's name alone. Without conditions, the result is empty.
    """
    private = {header_words(name) for name in (*withheld, "path", "speaker", "name", "text", "unused")}
    stated = []
    for condition in conditions:
        name = condition.partition("=")[0]
        is_private = {header_words(name), header_words(name).removeprefix("speaker ")} & private
        stated.append(name if is_private else condition)
    return {"Takes were filtered by": ", ".join(dict.fromkeys(stated))} if stated else {}


def _describe_rules(result: xr.Dataset) -> dict[str, str]:
    """Return a result's `match`, with the edges of its bands, and its `quotas`, each as one text."""
    matched = [
        f"{column} (divided at {', '.join(f'{edge:g}' for edge in edges)})" if edges else column
        for column, edges in dict(result.attrs["options"].get("match") or {}).items()
    ]
    quotas = [
        f"{Quota(*quota)} in {panel}" if panel else str(Quota(*quota))
        for panel, quota in stored_quotas(result)
    ]
    return {"match": ", ".join(matched), "quotas": "; ".join(quotas)}


def _describe_method(result: xr.Dataset | None) -> dict[str, object]:
    """Return the datasheet's entries on how the split or selection was made, such as its goal and seed.

    Only the options in `_STATED` are given, and empty values are omitted. Without a result, the only entry
    says that the corpus was exported with no split.
    """
    if result is None:
        return {"Made by": "voicespace's export of a corpus, with no split"}
    asked = result.attrs["options"] | _describe_rules(result)
    kind = result.attrs["kind"]
    by_speaker = "Panels are chosen to mirror the pool, and share no speaker or recording." * (
        kind == "split"
    )
    by_take = "Each speaker's takes are divided among the panels, which share no text or recording."
    method = {
        "Made by": f"voicespace's {kind} of {count_of((speaker_panels(result) != '').sum(), 'speaker')}",
        "Method": by_take if asked.get("by") == "take" else by_speaker,
        **{words: "yes" if asked.get(name) is True else asked.get(name) for name, words in _STATED.items()},
        "People found under several ids, and kept together": len(asked.get("twins") or ()),
        "Seed": str(result.attrs.get("seed", "")),
    }
    return {words: value for words, value in method.items() if value and value != "None"}
