"""`ingest`: a corpus becomes features, a speaker table and labels."""

import logging
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import xarray as xr
from pydantic import Field

from voicespace.engine.options import Count, Flag, Location, Locations, Names, Options, command, listed
from voicespace.stages.corpus.audio_files import AudioFiles
from voicespace.stages.corpus.features import LOWEST_RATE, Extraction
from voicespace.stages.corpus.labels import Labelling
from voicespace.stages.corpus.preview import preview, skipped
from voicespace.stages.corpus.synth import SYNTHETIC_MARKER
from voicespace.stages.shared.corrections import store_corrections, stored_corrections
from voicespace.stages.shared.listing import Sources, audio_of
from voicespace.stages.shared.speakers import speaker_table, store_speakers
from voicestore.errors import InputError, require, some, tally
from voicestore.files import PathLike, locate
from voicestore.inputs.audio import Raw
from voicestore.inputs.corpus import Corpus
from voicestore.inputs.corrections import (
    DROPPED,
    Corrections,
    apply_corrections,
    count_corrections,
    read_corrections,
)
from voicestore.inputs.speakers import MAX_SPEAKERS, join_speakers, speaker_dataset
from voicestore.store.utterances import open_located
from voicestore.store.watching import Watched
from voicestore.store.workspace import MARKER, Workspace, can_be_workspace

log = logging.getLogger("voicespace")

_Table = Location | None
_Channel = Annotated[int, Field(ge=0)]
_Rate = Annotated[int, Field(ge=LOWEST_RATE, le=96000)]


class IngestOptions(Options):
    corpus: Annotated[
        Locations,
        Flag("A folder or a sources. Several make one pool.", "CORPUS...", positional=True, path=True),
    ] = ()
    workspace: Annotated[
        Location | None,
        Flag(
            "A new or empty folder, or a workspace. A preview needs none.",
            "WORKSPACE",
            positional=True,
            path=True,
        ),
    ] = None
    _: KW_ONLY
    preview: Annotated[bool, Flag("Show how the corpus would be read, and compute nothing.")] = False
    pattern: Annotated[
        str | None, Flag("How paths name things, as in '{speaker}_{prompt}_*'.", "PATTERN")
    ] = None
    ignore: Annotated[Names, Flag("Leave out the files and folders that match.", "GLOB...")] = ()
    speakers: Annotated[
        _Table, Flag("A row for each speaker. Default: the corpus's own.", "TABLE", path=True)
    ] = None
    prompts: Annotated[
        _Table, Flag("Columns `prompt` and `text`. Default: the corpus's own.", "TABLE", path=True)
    ] = None
    corrections: Annotated[
        _Table, Flag("Merges, moves and drops, as `audit` writes them.", "TABLE", path=True)
    ] = None
    labels: Annotated[_Table, Flag("Label files. Default: those beside the audio.", "DIR", path=True)] = None
    align: Annotated[str | None, Flag("Align the English takes that have a text and no labels.", "en")] = None
    channel: Annotated[
        _Channel | None, Flag("Counted from 0. Default: the listing's, or the one with speech.", "K")
    ] = None
    sample_rate: Annotated[
        _Rate | None, Flag("Default: the highest, up to 16000, that 95% of files reach.", "HZ")
    ] = None
    raw_encoding: Annotated[str | None, Flag("For files with no header.", "alaw|ulaw|pcm16")] = None
    raw_rate: Annotated[Count | None, Flag("The rate of those files.", "HZ")] = None
    encoding: Annotated[str | None, Flag("Of text files. Default: UTF-8, UTF-16 or cp1252.", "NAME")] = None
    strict: Annotated[bool, Flag("Fail if any file has to be left out.")] = False
    max_loss: Annotated[float, Field(ge=0, le=1), Flag("Fail if more than this share has.", "SHARE")] = 0.1

    @property
    def raw(self) -> Raw | None:
        return (
            Raw(self.raw_encoding or "", self.raw_rate or 0) if self.raw_encoding or self.raw_rate else None
        )

    def check(self) -> None:
        given = [bool(self.corpus), self.workspace is not None]
        if not (any(given) if self.preview else all(given)):
            raise InputError("`ingest` needs a corpus, and then a workspace.")
        if self.align not in (None, "en"):
            raise InputError(
                f"--align {self.align}: only en is built in. For others, label one take of each prompt."
            )
        _ = self.raw

    def results(self) -> list[str]:
        return [] if self.preview else ["features"]


@command(IngestOptions)
def ingest(options: IngestOptions) -> xr.Dataset:
    """Read a corpus, check its recordings and store their MFCCs. Only new audio is analysed.

    Returns:
        `features`, with the speaker table's columns. For a preview, only the listing's variables.
    """
    # Everything that a user wrote is read before anything is computed or written.
    sources = _sources(options)
    corpus = sources.read()
    everything = audio_of(corpus)
    if corrections := _corrections(options):
        corpus.notices += apply_corrections(corpus, corrections)
    if len(corpus.speakers) > MAX_SPEAKERS:
        raise InputError(
            f"The corpus has {len(corpus.speakers)} speakers, over the limit of {MAX_SPEAKERS}. List fewer."
        )
    table = speaker_dataset(corpus.speakers, corpus.attributes)
    labelling = Labelling(
        corpus, sources.label_files(corpus), sources.labels, options.align, options.encoding
    )
    for notice in corpus.notices:
        log.warning("%s", notice)
    if options.preview or options.workspace is None:
        return join_speakers(preview(corpus, len(labelling.files)), table)
    if options.align:
        if not labelling.files and not any(utterance.text for utterance in corpus.utterances):
            raise InputError("--align needs the prompts' texts. Give them with --prompts TABLE.")
        require("pocketsphinx", extra="align")
    check_loss = partial(_check_loss, 0.0 if options.strict else options.max_loss, corpus)
    check_loss([(utterance.path, reason) for utterance, reason in corpus.rejected])

    workspace = Workspace.create(options.workspace)
    earlier = workspace.watched("features")
    files = AudioFiles.of(corpus, earlier)
    tables = [
        path
        for path in corpus.listings
        if path == sources.speakers or locate(path).stem.lower() == "speakers"
    ]
    record = sources.record()
    # One file by its two names, from which the audio's folder is found again after a move.
    first = [path for path, seen in files.seen.items() if seen.content][:1]
    watched = Watched(
        earlier.look_at(path for path in corpus.listings if path not in tables) | files.seen,
        {**record.places, "dropped": sorted(everything.keys() - files.seen.keys()), "audio": first},
        {**record.settings, "audio": "".join(map(files.relative, first))},
    )
    synthetic = any(
        (f / SYNTHETIC_MARKER).exists() for root in corpus.roots.values() for f in (root, root.parent)
    )
    extraction = Extraction(
        corpus, files, options.sample_rate, options.channel, options.raw, synthetic, check_loss
    )
    features = extraction.result(workspace, watched)

    if corrections:
        store_corrections(
            workspace, corrections.rows, Watched.of([options.corrections]) if options.corrections else None
        )
    if corpus.attributes:
        store_speakers(workspace, table, Watched.of(tables))
    elif workspace.forget("speakers"):
        log.warning("No speaker table was given this time, so the earlier one is no longer used.")
    if labelling.files or options.align:
        labelling.result(workspace, features)
    elif workspace.forget("labels"):
        log.warning("No labels were given this time, so the earlier ones are no longer used.")
    dataset = join_speakers(open_located(features), speaker_table(workspace))
    return dataset.assign_attrs(
        skipped=skipped(corpus), corrections=count_corrections(corrections.rows) if corrections else ""
    )


def _sources(options: IngestOptions) -> Sources:
    def absolute(path: PathLike | None) -> str | None:
        return None if path is None else str(locate(path))

    corpora: list[PathLike] = listed(options.corpus)
    # A preview needs no workspace, so its last path may be one more corpus.
    if (
        options.preview
        and options.workspace
        and not (corpora and can_be_workspace(locate(options.workspace)))
    ):
        corpora.append(options.workspace)
    speakers, prompts, labels = map(absolute, (options.speakers, options.prompts, options.labels))
    paths = [str(locate(path)) for path in corpora]
    return Sources(paths, speakers, prompts, labels, options.pattern, options.ignore, options.encoding)


def _corrections(options: IngestOptions) -> Corrections | None:
    """Those given, or else the workspace's: forgetting the flag must not part two ids of one person again."""
    if options.corrections is not None:
        return read_corrections(locate(options.corrections), options.encoding)
    if options.workspace is None or not (locate(options.workspace) / MARKER).is_file():
        return None
    if (stored := Workspace.open(options.workspace).find("corrections")) is None:
        return None
    log.warning("The earlier corrections still apply. `voicespace forget WORKSPACE corrections` ends that.")
    rows = stored_corrections(stored)
    return Corrections(stored.path, rows, list(range(2, len(rows) + 2)))


def _check_loss(allowed: float, corpus: Corpus, rejected: list[tuple[str, str]]) -> None:
    """Losing many recordings points to a wrong option. Those that a person dropped do not count."""
    lost = [(path, reason) for path, reason in rejected if not reason.startswith(DROPPED)]
    listed = len(corpus.utterances) + len(corpus.rejected) - (len(rejected) - len(lost))
    if len(lost) == listed or len(lost) > allowed * listed:
        examples = some((f"{path} ({reason})" for path, reason in lost or rejected), 3)
        cure = (
            "That points to a wrong path or option; if it is expected, raise --max-loss."
            if allowed
            else "Mend them, or go on without --strict."
        )
        raise InputError(
            f"{len(lost)} of {listed} recordings cannot be used: {tally([r for _, r in lost or rejected])}. "
            f"{examples}. {cure}"
        )
