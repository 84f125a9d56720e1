"""`ingest`: a corpus becomes features, a speaker table and labels."""

import logging
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Annotated

import xarray as xr
from pydantic import Field
from upath import UPath

from voicespace.engine.options import (
    Count,
    Flag,
    Location,
    Options,
    WorkspaceFolder,
    command,
)
from voicespace.stages.corpus.features import LOWEST_RATE, extract
from voicespace.stages.corpus.labels import Labelling, label
from voicespace.stages.corpus.synth import SYNTHETIC_MARKER
from voicespace.stages.shared.speakers import speaker_table, store_speakers
from voicestore.errors import InputError, some, tally
from voicestore.files import PathLike, locate
from voicestore.inputs.audio import Raw
from voicestore.inputs.corpus import Corpus, read_corpus
from voicestore.inputs.corpus.prompts import read_prompts
from voicestore.inputs.speakers import MAX_SPEAKERS, join_speakers, read_speakers, speaker_dataset
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


class IngestOptions(Options):
    corpus: Annotated[
        Location, Flag("A folder, a manifest, or Kaldi or Lhotse data.", "CORPUS", positional=True, path=True)
    ]
    workspace: WorkspaceFolder
    _: KW_ONLY
    pattern: Annotated[
        str | None, Flag("How paths name things, as in '{speaker}_{prompt}_*'.", "PATTERN")
    ] = None
    speakers: Annotated[
        Location | None,
        Flag("A table with a row for each speaker. Default: the corpus's own.", "TABLE", path=True),
    ] = None
    prompts: Annotated[
        Location | None,
        Flag("A table of `prompt` and `text`. Default: the corpus's own.", "TABLE", path=True),
    ] = None
    labels: Annotated[
        Location | None, Flag("A folder of label files. Default: those beside the audio.", "DIR", path=True)
    ] = None
    align: Annotated[
        str | None, Flag("Align the takes in this language that have a text and no labels.", "en")
    ] = None
    channel: Annotated[
        Annotated[int, Field(ge=0)] | None,
        Flag("The channel to use, from 0, where the corpus does not say.", "K"),
    ] = None
    sample_rate: Annotated[
        Annotated[int, Field(ge=LOWEST_RATE, le=96000)] | None,
        Flag("The analysis rate. Default: the highest, up to 16000, that 95% of files reach.", "HZ"),
    ] = None
    raw_encoding: Annotated[str | None, Flag("For files with no header.", "alaw|ulaw|pcm16")] = None
    raw_rate: Annotated[Count | None, Flag("The rate of those files.", "HZ")] = None
    encoding: Annotated[
        str | None, Flag("That of the text files. Default: UTF-8, UTF-16 or Windows-1252.", "NAME")
    ] = None
    strict: Annotated[bool, Flag("Fail if any file has to be left out.")] = False
    max_loss: Annotated[float, Field(ge=0, le=1), Flag("Fail if more than this share has.", "SHARE")] = 0.1
    seed: Annotated[int, Flag("No effect: features do not depend on chance.", "N", keyed=False)] = 0

    def results(self) -> list[str]:
        return ["features"]


@command(IngestOptions)
def ingest(options: IngestOptions) -> xr.Dataset:
    """Analyse and audit a corpus, and return its `features`."""
    raw = (
        Raw(options.raw_encoding or "", options.raw_rate or 0)
        if options.raw_encoding or options.raw_rate
        else None
    )

    # Everything that a user wrote is read before anything is computed or written.
    listing = read_corpus(locate(options.corpus), pattern=options.pattern, encoding=options.encoding)
    ids = sorted({utterance.speaker for utterance in listing.utterances})
    if len(ids) > MAX_SPEAKERS:
        raise InputError(
            f"{options.corpus} has {len(ids)} speakers, over the limit of {MAX_SPEAKERS}. List fewer."
        )
    cells, notices = listing.attributes, listing.notices
    if ids and (file := _table(options.speakers, listing, "speakers")):
        cells, remarks = read_speakers(file, ids, options.encoding)
        notices += remarks
    table = speaker_dataset(ids, cells)
    if ids and (file := _table(options.prompts, listing, "prompts")):
        texts = read_prompts(file, sorted({u.prompt for u in listing.utterances} - {""}), options.encoding)
        listing.utterances = [replace(u, text=texts.get(u.prompt, u.text)) for u in listing.utterances]
    labelling = Labelling.of(listing, options.labels, options.align, options.encoding)
    store = Workspace.create(options.workspace)
    for notice in notices:
        log.warning("%s", notice)

    features = extract(
        store,
        listing,
        sample_rate=options.sample_rate,
        channel=options.channel,
        raw=raw,
        synthetic=any((folder / SYNTHETIC_MARKER).exists() for folder in (listing.root, listing.root.parent)),
        check_loss=partial(_check_loss, 0.0 if options.strict else options.max_loss),
    )
    if cells:
        store_speakers(store, table)
    elif store.forget("speakers"):
        log.warning("No speaker table was given this time, so the earlier one is no longer used.")
    if labelling:
        label(store, features, listing, labelling)
    elif store.forget("labels"):
        log.warning("No labels were given this time, so the earlier ones are no longer used.")
    return join_speakers(features.open(), speaker_table(store))


def _table(given: PathLike | None, corpus: Corpus, name: str) -> UPath | None:
    if given is not None:
        return locate(given)
    usual = (corpus.root / f"{name}.{suffix}" for suffix in ("csv", "tsv", "xlsx"))
    return next((file for file in usual if file.is_file()), None)


def _check_loss(allowed: float, rejected: list[tuple[str, str]], listed: int) -> None:
    if len(rejected) == listed or len(rejected) > allowed * listed:
        examples = some((f"{path} ({reason})" for path, reason in rejected), 3)
        cure = (
            "That points to a wrong path or option; if it is expected, raise --max-loss."
            if allowed
            else "Mend them, or go on without --strict."
        )
        raise InputError(
            f"{len(rejected)} of {listed} recordings cannot be used: {tally([r for _, r in rejected])}. "
            f"{examples}. {cure}"
        )
