"""Hash, probe and analyse new audio in an object store in one pass, so that each file is downloaded once.

The sample rate of the analysis depends on the whole corpus, so a first task estimates it from an even sample
of the files. If that estimate proves wrong, the files are downloaded and analysed again.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.commands.ingest.audio import (
    AudioFiles,
    analyse,
    analysis_rate,
    downloaded,
    is_remote,
    read_headers,
    runs_of,
)
from voicespace.commands.ingest.options import IngestOptions
from voicespace.data.corpus import measure_names
from voicespace.engine.building import Job, Recipe
from voicestore.errors import DamagedResult
from voicestore.files import content_hash, locate
from voicestore.inputs.audio import Raw, file_of
from voicestore.store.drafts import Checkpoint
from voicestore.store.utterances import files_of, table_digest
from voicestore.store.watching import Files, Watched, system_names
from voicestore.store.workspace import Workspace, remove_own_files

# The limits of the sample from which the rate is estimated.
_SAMPLE_FILES = 100
_SAMPLE_BYTES = 2**26


class AnalysedBatch(NamedTuple):
    """The takes of one task, with what `read_headers` gave, and the checkpoint of `analyse` at `rate`."""

    rows: Integers
    headers: Arrays
    rate: int
    checkpoint: Checkpoint


@dataclass
class FirstPass:
    """Analyses the remote files that are new or changed. It does nothing for a local corpus.

    Attributes:
        workspace: It is made if there is anything to read. A preview has none, and reads nothing.
        version: The version of the analysis.
    """

    workspace: Workspace | None
    options: IngestOptions
    version: int
    batches: list[AnalysedBatch] = field(default_factory=list)
    _clips: pd.DataFrame = field(default_factory=pd.DataFrame)
    _job: Job | None = None

    def read(self, clips: pd.DataFrame, earlier: Watched) -> Watched:
        """Analyse the remote files whose hash `earlier` lacks, and return `earlier` with their hashes.

        `clips` has the columns `CLIP` of the corpus's takes. The analyses of an earlier call are discarded,
        unless it had the same takes. An interrupted pass is resumed.
        """
        if self._job and clips.equals(self._clips):
            return earlier
        self.discard()
        if not self.workspace or (files := files_of(clips.path[is_remote(clips.path)])).empty:
            return earlier
        table = earlier.look_at(files, lambda names, _: [""] * len(names)).table
        table = table[(table.content == "") & (table.stamp != "")]
        if (files := files[files.isin(table.index)]).empty:
            return earlier
        self._clips = clips
        contents = self._download(Workspace.create(self.workspace.root), clips.loc[files.index], Files(table))
        return replace(
            earlier, files=earlier.files | Files(table.assign(content=contents.groupby(files).first()))
        )

    def _download(self, workspace: Workspace, clips: pd.DataFrame, unhashed: Files) -> pd.Series:
        """Analyse these takes into `batches`, and return the hash of each take's file."""
        new, rate = AudioFiles("", unhashed), self.options.sample_rate
        files = files_of(clips.path)
        how = (self.options.raw, measure_names())
        inputs = [table_digest(clips.reset_index()), table_digest(unhashed.table), repr((how, rate))]
        recipe = Recipe("features", self.version, {"first pass": inputs})
        self._job = job = Job(workspace, recipe, workspace.draft(recipe.store))
        contents: list[pd.Series] = []

        def run(step: str, batches: list[Integers], rate: int | None, others: Sequence[int] = ()) -> int:
            calls = [
                partial(_read_once, clips.loc[rows], *how, runs_of(rows), rate, others) for rows in batches
            ]
            checkpoints = job.parts(step, calls, needs=[locate(system_names(files.iloc[:1])[0])])
            for rows, checkpoint in zip(batches, checkpoints, strict=True):
                found = checkpoint.load(["audio_rate", "audio_access", "header_reason", "rate", "content"])
                contents.append(pd.Series(found.pop("content"), rows, "str"))
                found["reason"] = found.pop("header_reason")
                self.batches.append(AnalysedBatch(rows, found, int(found.pop("rate")), checkpoint))
            return self.batches[-1].rate

        with workspace.lock(recipe.store, refresh=False), job.draft.writing_behind():
            is_sampled = files.isin([] if rate else _even_sample(unhashed))
            if not rate:
                others = _earlier_rates(workspace)[:: len(files) // is_sampled.sum()]
                rate = run("sampling", [np.sort(files.index[is_sampled])], None, others.tolist())
            run("downloading", new.batches(clips.path[~is_sampled]), rate)
            if error := new.first_changed(files):
                remove_own_files(job.draft.scratch)
                raise error
        hashes: pd.Series = pd.concat(contents)
        return hashes

    def discard(self) -> None:
        """Remove the checkpoints."""
        if job := self._job:
            with job.workspace.lock(job.recipe.store, refresh=False):
                remove_own_files(job.draft.scratch)
        self._job = None
        self.batches = []


def _even_sample(files: Files) -> list[str]:
    """Return at least one of the files, spread evenly over their order, and few enough for one task."""
    # Steps of the golden ratio do not fall in with a period of the corpus, such as its number of prompts.
    order = pd.unique((np.arange(4 * _SAMPLE_FILES) * (5**0.5 - 1) / 2 % 1 * len(files)).astype(int))
    sizes = files.table.stamp.iloc[order[:_SAMPLE_FILES]].str.replace("@.*", "", regex=True).astype(float)
    return list(sizes.index[: max(1, (sizes.cumsum() <= _SAMPLE_BYTES).sum())])


def _earlier_rates(workspace: Workspace) -> Integers:
    """Return the sorted sample rates of the takes that the workspace already has."""
    with suppress(DamagedResult):
        if features := workspace.as_filed.pointed("features"):
            return np.sort(features.read("audio_rate"))
    return np.zeros(0, np.int64)


def _read_once(
    takes: pd.DataFrame,
    raw: Raw | None,
    measures: Sequence[str],
    run: Integers,
    rate: int | None,
    others: Sequence[int],
) -> Arrays:
    """Download the takes' files, and return each take's file hash, header and analysis.

    Without a `rate`, the analysis uses the rate that suits these takes together with the rates `others`.
    """
    with downloaded(takes) as (local, copies):
        hashes = {name: content_hash(copy) for name, copy in copies.items()}
        headers = read_headers(local, raw)
        headers["header_reason"] = headers.pop("reason")
        rate = rate or analysis_rate(np.append(headers["audio_rate"][headers["header_reason"] == ""], others))
        content = np.array([hashes[file_of(path)[0]] for path in takes.path])
        arrays = analyse(local, raw, rate, measures, run)
    return arrays | headers | {"rate": np.array(rate), "content": content}
