"""The corrections of `ingest`: try a table on the listing, and record its answers."""

import logging

import pandas as pd

from voicespace.stages.corpus.audio_files import AudioFiles, audio_folder
from voicespace.stages.shared.answers import Loading, record_answers
from voicespace.stages.shared.choices import Choices
from voicestore.inputs.corpus import Listing
from voicestore.inputs.corrections import AnswerTable
from voicestore.store.arrivals import read_arrivals
from voicestore.store.decisions import FILING, MERGE, Decisions
from voicestore.store.filing import Filing, refile
from voicestore.store.subjects import Subjects
from voicestore.store.utterances import ids_of
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


def try_corrections(
    corpus: Listing,
    table: AnswerTable | None,
    decisions: Decisions,
    files: AudioFiles | None,
    workspace: Workspace | None,
    *,
    is_preview: bool = True,
) -> Filing:
    """Return what the corrections would do to a listing's takes, and then to the files that it left out.

    Nothing is stored, so a mistake in the table is found before any audio is analysed.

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
        loading = Loading(table, workspace, subjects, decisions)
        decisions = decisions.adding(loading.new_rows(), "ingest")
        corpus.notices += loading.notices() * is_preview
    return refile(subjects, decisions)


def apply_to_listing(corpus: Listing, filing: Filing) -> None:
    """Change a listing as the corrections say, for a preview."""
    takes = filing.takes[: len(corpus.takes)].set_axis(corpus.takes.index)
    corpus.takes["speaker"] = takes.speaker
    corpus.leave_out(takes.dropped != "", takes.dropped)
    corpus.sort()
    for cells in corpus.attributes.values():
        for old, new in filing.merged.items():
            if old in cells and not cells.setdefault(new, cell := cells.pop(old)):
                cells[new] = cell


def record_corrections(workspace: Workspace, table: AnswerTable | None, *, reset: bool) -> str:
    """Record a table's answers, and return in words what all the standing corrections do."""
    # The log now holds what an earlier release kept in this result.
    workspace.forget("corrections")
    if reset and len(rows := Choices(workspace, "").reset_rows(MERGE, FILING)):
        with workspace.deciding("ingest") as add:
            add(rows)
        log.warning("The earlier corrections no longer apply.")
    added = (
        record_answers(workspace, [table], "ingest", may_be_retyped=False).index if table else pd.Index([])
    )
    standing = workspace.decisions.standing(MERGE, FILING).query("verdict != 'keep'")
    if earlier := len(standing.index.difference(added)):
        log.warning(
            "%d earlier corrections still apply. `vs.decisions` lists them.",
            earlier,
        )
    done = standing.verdict.value_counts().reindex(["merge", "move", "drop"], fill_value=0)
    return "{merge} merged, {move} moved, {drop} dropped".format_map(done) if table or len(standing) else ""
