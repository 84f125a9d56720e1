"""`ingest`: a corpus becomes features, a speaker table and labels."""

import logging
from dataclasses import replace
from functools import partial

import xarray as xr
from upath import UPath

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


def ingest(
    corpus: PathLike,
    workspace: PathLike,
    *,
    pattern: str | None = None,
    speakers: PathLike | None = None,
    prompts: PathLike | None = None,
    labels: PathLike | None = None,
    align: str | None = None,
    channel: int | None = None,
    sample_rate: int | None = None,
    raw_encoding: str | None = None,
    raw_rate: int | None = None,
    encoding: str | None = None,
    strict: bool = False,
    max_loss: float = 0.1,
) -> xr.Dataset:
    """Analyse and audit a corpus, and return its `features`.

    Args:
        corpus: A folder, a manifest, a Kaldi data directory or Lhotse manifests.
        workspace: A new or empty folder, or an existing workspace.
        pattern: How paths name things, such as ``"{speaker}_{prompt}_*"``.
        speakers: A table with a row for each speaker. Default: the corpus's `speakers.csv`.
        prompts: A table of `prompt` and `text`. Default: the corpus's `prompts.tsv`.
        labels: A folder of label files. Default: those beside the audio.
        align: ``"en"`` aligns the takes that have a text and no labels.
        channel: The channel to use, from 0, where the corpus does not say.
        sample_rate: The analysis rate. Default: the highest, up to 16 kHz, that 95% of files reach.
        raw_encoding: ``"alaw"``, ``"ulaw"`` or ``"pcm16"``, for files without a header.
        raw_rate: The rate of those files.
        encoding: That of the text files. Default: UTF-8, UTF-16 or Windows-1252.
        strict: Fail if any file has to be left out.
        max_loss: Fail if more than this share has.
    """
    if sample_rate is not None and not LOWEST_RATE <= sample_rate <= 96000:
        raise InputError(f"--sample-rate is {sample_rate}. Give it in Hz, from {LOWEST_RATE} to 96000.")
    if channel is not None and channel < 0:
        raise InputError(f"--channel is {channel}. Count channels from 0.")
    raw = Raw(raw_encoding or "", raw_rate or 0) if raw_encoding or raw_rate else None

    # Everything that a user wrote is read before anything is computed or written.
    listing = read_corpus(locate(corpus), pattern=pattern, encoding=encoding)
    ids = sorted({utterance.speaker for utterance in listing.utterances})
    if len(ids) > MAX_SPEAKERS:
        raise InputError(f"{corpus} has {len(ids)} speakers, over the limit of {MAX_SPEAKERS}. List fewer.")
    cells, notices = listing.attributes, listing.notices
    if ids and (file := _table(speakers, listing, "speakers")):
        cells, remarks = read_speakers(file, ids, encoding)
        notices += remarks
    table = speaker_dataset(ids, cells)
    if ids and (file := _table(prompts, listing, "prompts")):
        texts = read_prompts(file, sorted({u.prompt for u in listing.utterances} - {""}), encoding)
        listing.utterances = [replace(u, text=texts.get(u.prompt, u.text)) for u in listing.utterances]
    labelling = Labelling.of(listing, labels, align, encoding)
    store = Workspace.create(workspace)
    for notice in notices:
        log.warning("%s", notice)

    features = extract(
        store,
        listing,
        sample_rate=sample_rate,
        channel=channel,
        raw=raw,
        synthetic=any((folder / SYNTHETIC_MARKER).exists() for folder in (listing.root, listing.root.parent)),
        check_loss=partial(_check_loss, 0.0 if strict else max_loss),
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
