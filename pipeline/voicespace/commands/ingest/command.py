"""`ingest`: list a corpus, try any corrections on it, and store its results or preview them."""

import logging
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import xarray as xr

from voicespace.commands.ingest.audio import AudioFiles, audio_folder
from voicespace.commands.ingest.cutting import cut_listing, find_recordings
from voicespace.commands.ingest.features import (
    VERSION,
    Extraction,
    check_loss,
    clips_to_analyse,
    store_measures,
    store_own_columns,
)
from voicespace.commands.ingest.labels import Labelling
from voicespace.commands.ingest.options import IngestOptions, fill_from_last_run, options_to_store
from voicespace.commands.ingest.remote import FirstPass
from voicespace.data.answers import AnswerLoader, record_answers
from voicespace.data.corpus import Corpus, is_uncut
from voicespace.data.crowds import crowd_warning
from voicespace.data.listing import Sources, ingested_listing_hash, leave_out_removed
from voicespace.data.placements import Choices
from voicespace.data.speakers import speaker_table, store_speakers
from voicespace.engine.compiling import compile_ahead
from voicespace.engine.options import command
from voicestore.errors import InputError, require, some
from voicestore.files import locate
from voicestore.inputs.corpus import TAKE_COLUMNS, Listing
from voicestore.inputs.corpus.source import files_exist
from voicestore.inputs.corrections import AnswerTable, read_answers
from voicestore.inputs.labels.matching import add_transcripts
from voicestore.inputs.speakers import MAX_SPEAKERS, join_speakers, speaker_dataset
from voicestore.inputs.tables import system_allocator
from voicestore.store import schema
from voicestore.store.decisions import FILING, MERGE, REMOVAL, Decisions, as_rows
from voicestore.store.filing import Filing, refile
from voicestore.store.people import Person
from voicestore.store.subjects import Subjects, read_arrivals, record_arrivals
from voicestore.store.utterances import column, ids_of, open_located, take_ids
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
    new_globs = options.cut
    if existing and not options.reset:
        options = fill_from_last_run(options, existing, earlier)
    # Everything that a user wrote is read before anything is computed or written.
    sources = Sources(corpora, options_to_store(options))
    listing_hash = "" if options.preview else sources.listing_hash()
    corpus = sources.read()

    removed = Person((), ())
    first_pass = FirstPass(None if options.preview else place, options, VERSION)
    if existing and len(existing.decisions.standing(REMOVAL)):
        # Takes under a removed person's id are hashed, but not analysed.
        is_removed = corpus.takes.speaker.isin(list(filter(existing.decisions.was_removed, corpus.speakers)))
        others = clips_to_analyse(corpus, options)[~is_removed].reset_index(drop=True)
        earlier = earlier if options.cut else first_pass.read(others, earlier)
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
    recordings = find_recordings(corpus, options.cut, new_globs)
    if len(recordings) and place and not options.preview:
        long_files = AudioFiles.of(replace(corpus, takes=recordings), earlier)
        earlier = replace(earlier, files=earlier.files | long_files.seen)
        cut_listing(corpus, recordings, long_files, answers, options, place)
    elif len(recordings):
        corpus.notices.append(f"{len(recordings)} recordings will be cut. A preview counts each as one take.")
    earlier = first_pass.read(clips_to_analyse(corpus, options), earlier)
    # A preview hashes the audio only to find what earlier corrections were about.
    files = AudioFiles.of(corpus, earlier) if is_corrected or answers or not options.preview else None
    if answers or is_corrected:
        filing = try_corrections(corpus, answers, decisions, files, existing, is_preview=options.preview)
        paths = pd.concat([corpus.takes.path, corpus.left_out.path], ignore_index=True)
        corpus.dropped = paths[filing.takes.dropped != ""]
        if options.preview:
            apply_to_listing(corpus, filing)

    table = speaker_dataset(corpus.speakers, corpus.attributes)
    if absent := sorted(corpus.absent):
        corpus.notices.append(f"Missing, though in the speaker table: nothing has come from {some(absent)}.")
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
        f
        for f in corpus.listings
        if f == sources.path_of("speakers") or locate(f).stem.lower().startswith("speakers")
    ]
    # A DataFrame cannot be read again, so `status` then looks for no arrivals.
    again = [each for each in corpora if isinstance(each, str)]
    watched = replace(
        sources.options,
        files=earlier.look_at(path for path in corpus.listings if path not in tables) | files.seen,
        places={**sources.options.places, "corpora": again if len(again) == len(corpora) else []},
        settings={**sources.options.settings, "absent": absent},
        folder=files.folder,
    )
    extraction = Extraction(corpus, files, options, first_pass.batches)
    features = extraction.result(workspace, watched)
    first_pass.discard()
    if recordings.empty:
        workspace.forget("cuts")
    record_arrivals(workspace.root, take_ids(features), column(features, "utterance_speaker"))
    store_measures(workspace, features, files, extraction.measured)
    own_columns = corpus.takes[corpus.columns].iloc[features.read("listed_row")]
    store_own_columns(workspace, features, own_columns, options.language)
    if corpus.attributes:
        store_speakers(workspace, table, Watched.of(tables))
    elif workspace.forget("speakers"):
        log.warning("The corpus has no speaker table now, so the earlier one is no longer used.")
    if label_files or options.align:
        labelling = Labelling(corpus, label_files, sources.path_of("labels"), options.align, options.encoding)
        labelling.result(workspace, features)
    elif workspace.forget("labels"):
        log.warning("The corpus has no labels now, so the earlier ones are no longer used.")
    # The listing's hash is saved last, because it marks every file as ingested.
    if listing_hash and _lies_in_roots(corpus, files):
        settings = {**watched.settings, "census": ingested_listing_hash(workspace, listing_hash)}
        save_watched(features, replace(watched, settings=settings))

    workspace = Workspace(workspace.root)
    corrections = record_corrections(workspace, answers, reset=options.reset)
    features = workspace.pointed("features") or features
    _warn_of_layout(Corpus.as_ingested(workspace, features), files)
    dataset = join_speakers(open_located(features), speaker_table(workspace))
    return dataset.assign_attrs(skipped=skipped(corpus), corrections=corrections)


def _corpora_and_workspace(options: IngestOptions) -> tuple[list[str | pd.DataFrame], Workspace | None]:
    """Return the corpora to read, and the workspace if there is one.

    A preview needs no workspace, so its last path may be one more corpus.

    That applies if no other corpus is given, or if the path cannot be a workspace. The workspace is then
    None. Paths are returned as strings, and DataFrames unchanged.
    """
    given = options.corpus if isinstance(options.corpus, list) else []
    corpora = [each if isinstance(each, pd.DataFrame) else str(locate(each)) for each in given]
    if options.workspace is None:
        return corpora, None
    root = locate(options.workspace)
    if options.preview and not (corpora and can_be_workspace(root)):
        return [*corpora, str(root)], None
    return corpora, Workspace(root)


def _check_before_reading_audio(corpus: Listing, options: IngestOptions) -> None:
    """Raise an error if there are too many speakers, or --align lacks its package.

    The limit is `MAX_SPEAKERS`, and the package is PocketSphinx.
    """
    if (count := corpus.takes.speaker.nunique()) > MAX_SPEAKERS:
        raise InputError(f"The corpus has {count} speakers, over the limit of {MAX_SPEAKERS}. List fewer.")
    if options.align:
        require("pocketsphinx", extra="align")


def _warn_of_layout(corpus: Corpus, files: AudioFiles) -> None:
    """Warn of ids that do not seem to be people, and of recordings that seem to hold many prompts."""
    if warning := crowd_warning(corpus):
        log.warning("%s", warning)
    if len(uncut := files.relative(corpus.takes.path[is_uncut(corpus.takes)])):
        log.warning(
            "Far longer than one prompt: %s. To cut a recording into takes, give --cut.", some(uncut, 3)
        )


def _lies_in_roots(corpus: Listing, files: AudioFiles) -> bool:
    """Return whether every listed audio file exists and is inside one of the corpora's folders."""
    seen = files.seen.table
    roots = tuple(f"{root}/" for root in corpus.roots.values())
    return bool(seen.index.str.startswith(roots).all() and (seen.stamp != "").all())


@system_allocator()
def preview(corpus: Listing, label_files: int) -> xr.Dataset:
    """Return the variables of `features` that follow from the listing alone, without reading audio.

    Takes whose files are missing are left out. Text stays in Arrow arrays until a variable's `values` are
    read.

    `corpus` is changed in place: it loses those takes and the user's own columns. The attributes give the
    layout, the folder, the skipped files, the names of those columns, and the count `label_files`.
    """
    own_columns = corpus.columns
    corpus.takes = corpus.takes[list(TAKE_COLUMNS)]
    corpus.leave_out(~files_exist(corpus.takes.path), "unreadable: no such file")
    takes = corpus.takes
    left_out = corpus.left_out
    texts = {f"utterance_{name}": takes[name] for name in ("name", "speaker", "prompt", "text")}
    texts |= {"audio_path": takes.path, "rejected_path": left_out.path, "rejected_reason": left_out.reason}
    dataset = schema.dataset(
        "features", speaker=corpus.speakers, audio_start=takes.start, audio_end=takes.end
    )
    for name, values in texts.items():
        declared = schema.SCHEMA["features"][name]
        dataset[name] = declared.dims, pd.arrays.ArrowExtensionArray(pa.array(values)), declared.attrs
    return dataset.assign_attrs(
        layout=corpus.layout,
        label_files=label_files,
        skipped=skipped(corpus),
        folder=f"{corpus.root}/",
        take_columns=own_columns,
    )


def skipped(corpus: Listing) -> dict[str, int]:
    """Return the number of audio files that were deliberately skipped, by reason."""
    return {reason: len(paths) for reason, paths in corpus.skipped.items()}


def try_corrections(
    corpus: Listing,
    table: AnswerTable | None,
    decisions: Decisions,
    files: AudioFiles | None,
    workspace: Workspace | None,
    *,
    is_preview: bool = True,
) -> Filing:
    """Return the effect of the corrections on a listing's takes, followed by its left-out files.

    Nothing is stored, so a mistake in the table is found before any audio is analysed.

    The corrections are those in `decisions`, plus the answers in `table` if there is one. Without `files`,
    takes have no content hash to be recognised by. With `is_preview`, warnings about the table are added to
    `corpus.notices`.

    Raises:
        InputError: A row of the table is ambiguous, or names nothing in the corpus.
    """
    folder = files.folder if files else audio_folder(corpus)
    takes = pd.concat([corpus.takes, corpus.left_out], join="inner", ignore_index=True)
    audio = files.contents(takes.path) if files else pd.Series("", takes.index, "str")
    takes = takes.assign(
        audio=audio,
        take=ids_of(audio, takes.channel.clip(0), takes.start, takes.end).where(audio != "", ""),
        path=takes.path.str.removeprefix(folder),
        refiled_by="",
    )
    subjects = Subjects(takes, read_arrivals(workspace.root if workspace else None), folder=folder)
    if table:
        loading = AnswerLoader(table, workspace, subjects, decisions)
        decisions = decisions.adding(loading.new_rows(), "ingest")
        corpus.notices += loading.notices() * is_preview
    return refile(subjects, decisions)


def apply_to_listing(corpus: Listing, filing: Filing) -> None:
    """Apply merges, moves and drops to a listing in place, for a preview.

    The takes are sorted again. A merged speaker's attributes fill the blanks of the speaker that remains.
    """
    takes = filing.takes[: len(corpus.takes)].set_axis(corpus.takes.index)
    corpus.takes["speaker"] = takes.speaker
    corpus.leave_out(takes.dropped != "", takes.dropped)
    corpus.sort()
    for cells in corpus.attributes.values():
        for old, new in filing.merged.items():
            if old in cells:
                cell = cells.pop(old)
                cells[new] = cells.get(new) or cell


def record_corrections(workspace: Workspace, table: AnswerTable | None, *, reset: bool) -> str:
    """Record a table's answers, and return a text that counts all merges, moves and drops in force.

    With `reset`, the earlier corrections are cancelled first.

    The text reads "1 merged, 0 moved, 2 dropped", and is "" if there is no table and no correction. A warning
    counts the earlier corrections that still apply. An earlier release's `corrections` result is forgotten.
    """
    # The log now holds what an earlier release kept in this result.
    workspace.forget("corrections")
    if reset and len(rows := Choices(workspace, "").reset_rows(MERGE, FILING)):
        with workspace.deciding("ingest") as add:
            add(rows)
        log.warning("The earlier corrections no longer apply.")
    added = pd.Index([])
    if table:
        added = record_answers(workspace, [table], "ingest", may_be_retyped=False).index
    standing = workspace.decisions.standing(MERGE, FILING).query("verdict != 'keep'")
    if earlier := len(standing.index.difference(added)):
        log.warning("%d earlier corrections still apply. `vs.decisions` lists them.", earlier)
    done = standing.verdict.value_counts().reindex(["merge", "move", "drop"], fill_value=0)
    return "{merge} merged, {move} moved, {drop} dropped".format_map(done) if table or len(standing) else ""
