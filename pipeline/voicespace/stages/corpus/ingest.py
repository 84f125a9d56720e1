"""`ingest`: a corpus becomes features, measures, a speaker table and labels."""

import logging
from dataclasses import replace

import pandas as pd
import xarray as xr

from voicespace.engine.compiling import compile_ahead
from voicespace.engine.options import command
from voicespace.stages.corpus.audio_files import AudioFiles
from voicespace.stages.corpus.columns import store_measures, store_own_columns
from voicespace.stages.corpus.correcting import apply_to_listing, record_corrections, try_corrections
from voicespace.stages.corpus.features import Extraction, check_loss
from voicespace.stages.corpus.labels import Labelling
from voicespace.stages.corpus.options import IngestOptions, remembering, to_remember
from voicespace.stages.corpus.preview import preview, skipped
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.crowds import crowd_notice
from voicespace.stages.shared.listing import Sources, leave_out_removed, taken_in
from voicespace.stages.shared.speakers import speaker_table, store_speakers
from voicestore.errors import InputError, require
from voicestore.files import locate
from voicestore.inputs.corpus import Listing
from voicestore.inputs.corrections import read_answers
from voicestore.inputs.labels.matching import add_transcripts
from voicestore.inputs.speakers import MAX_SPEAKERS, join_speakers, speaker_dataset
from voicestore.store.arrivals import record_arrivals
from voicestore.store.decisions import FILING, MERGE, REMOVAL, Decisions, as_rows
from voicestore.store.people import Person
from voicestore.store.utterances import column, open_located, take_ids
from voicestore.store.watching import Watched, save_watched
from voicestore.store.workspace import MARKER, Workspace, can_be_workspace

log = logging.getLogger("voicespace")


@command(IngestOptions)
def ingest(options: IngestOptions) -> xr.Dataset:
    """Read a corpus, check and measure its recordings, and store their MFCCs. Only new audio is analysed.

    A workspace remembers its options and corrections, until others are given or `reset` forgets them.

    Returns:
        `features`, with the speaker table's columns. For a preview, only the listing's variables.

    Examples:
        >>> features = vs.ingest("corpus", "smaller", ignore=["s00[123]*"])
        >>> features.sizes["speaker"], vs.ingest("corpus", "smaller").sizes["speaker"]
        (9, 9)
    """
    corpora, place = _corpora_and_workspace(options)
    existing = place if place and (place.root / MARKER).is_file() else None
    earlier = existing.watched("features") if existing else Watched()
    if existing and not options.reset:
        options = remembering(options, existing, earlier)
    # Everything that a user wrote is read before anything is computed or written.
    sources = Sources(corpora, to_remember(options))
    census = "" if options.preview else sources.census()
    corpus = sources.read()
    removed = Person((), ())
    if existing and len(existing.decisions.standing(REMOVAL)):
        seen = AudioFiles.of(corpus, earlier).seen
        earlier = replace(earlier, files=earlier.files | seen)
        removed, recognised = leave_out_removed(corpus, existing, seen)
        if len(recognised) and not options.preview:
            with existing.deciding("ingest") as add:
                add(recognised)
    label_files = removed.without_files(sources.label_files(corpus), f"{corpus.root}/")
    if (corpus.takes.text == "").any():
        add_transcripts(corpus, label_files, options.encoding)
    answers = read_answers(locate(options.corrections), options.encoding) if options.corrections else None
    decisions = existing.decisions if existing and not options.reset else Decisions(as_rows())
    is_corrected = not decisions.standing(MERGE, FILING).empty
    if not options.preview:
        _check_before_reading_audio(corpus, options)
    # A preview hashes the audio only to find what earlier corrections were about.
    files = AudioFiles.of(corpus, earlier) if is_corrected or answers or not options.preview else None
    if answers or is_corrected:
        filing = try_corrections(corpus, answers, decisions, files, existing, is_preview=options.preview)
        paths = pd.concat([corpus.takes.path, corpus.left_out.path], ignore_index=True)
        corpus.dropped = paths[filing.takes.dropped != ""]
        if options.preview:
            apply_to_listing(corpus, filing)
    table = speaker_dataset(corpus.speakers, corpus.attributes)
    for notice in corpus.notices:
        log.warning("%s", notice)
    if options.preview or place is None or files is None:
        return join_speakers(preview(corpus, len(label_files)), table)
    if options.align and not label_files and (corpus.takes.text == "").all():
        raise InputError("--align needs the prompts' texts. Give them with --prompts TABLE.")
    check_loss(corpus.left_out, corpus, options, "")

    compile_ahead()
    workspace = Workspace.create(place.root).as_filed
    tables = [
        f for f in corpus.listings if f == sources.place("speakers") or locate(f).stem.lower() == "speakers"
    ]
    # A DataFrame cannot be read again, so `status` then looks for no arrivals.
    again = [each for each in corpora if isinstance(each, str)]
    watched = replace(
        sources.options,
        files=earlier.look_at(path for path in corpus.listings if path not in tables) | files.seen,
        places={**sources.options.places, "corpora": again if len(again) == len(corpora) else []},
        folder=files.folder,
    )
    extraction = Extraction(corpus, files, options)
    features = extraction.result(workspace, watched)
    record_arrivals(workspace.root, take_ids(features), column(features, "utterance_speaker"))
    store_measures(workspace, features, files, extraction.measured)
    own_columns = corpus.takes[corpus.columns].iloc[features.read("listed_row")]
    store_own_columns(workspace, features, own_columns, options.language)
    if corpus.attributes:
        store_speakers(workspace, table, Watched.of(tables))
    elif workspace.forget("speakers"):
        log.warning("The corpus has no speaker table now, so the earlier one is no longer used.")
    if label_files or options.align:
        labelling = Labelling(corpus, label_files, sources.place("labels"), options.align, options.encoding)
        labelling.result(workspace, features)
    elif workspace.forget("labels"):
        log.warning("The corpus has no labels now, so the earlier ones are no longer used.")
    # Only now has every file been taken in.
    if census and _lies_in_roots(corpus, files):
        settings = {**watched.settings, "census": taken_in(workspace, census)}
        save_watched(features, replace(watched, settings=settings))
    workspace = Workspace(workspace.root)
    corrections = record_corrections(workspace, answers, reset=options.reset)
    features = workspace.pointed("features") or features
    if doubt := crowd_notice(Corpus.as_ingested(workspace, features)):
        log.warning("%s", doubt)
    dataset = join_speakers(open_located(features), speaker_table(workspace))
    return dataset.assign_attrs(skipped=skipped(corpus), corrections=corrections)


def _corpora_and_workspace(options: IngestOptions) -> tuple[list[str | pd.DataFrame], Workspace | None]:
    """A preview needs no workspace, so its last path may be one more corpus."""
    given = options.corpus if isinstance(options.corpus, list) else []
    corpora = [each if isinstance(each, pd.DataFrame) else str(locate(each)) for each in given]
    if options.workspace is None:
        return corpora, None
    root = locate(options.workspace)
    if options.preview and not (corpora and can_be_workspace(root)):
        return [*corpora, str(root)], None
    return corpora, Workspace(root)


def _lies_in_roots(corpus: Listing, files: AudioFiles) -> bool:
    """Whether every file that was listed is there, within the corpora's own folders."""
    seen, roots = files.seen.table, tuple(f"{root}/" for root in corpus.roots.values())
    return bool(seen.index.str.startswith(roots).all() and (seen.stamp != "").all())


def _check_before_reading_audio(corpus: Listing, options: IngestOptions) -> None:
    if (count := corpus.takes.speaker.nunique()) > MAX_SPEAKERS:
        raise InputError(f"The corpus has {count} speakers, over the limit of {MAX_SPEAKERS}. List fewer.")
    if options.align:
        require("pocketsphinx", extra="align")
