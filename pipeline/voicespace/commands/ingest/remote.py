"""Hash, probe and analyse new audio in an object store in one pass, so that each file is downloaded once.

The sample rate of the analysis depends on the whole corpus, so each task chooses the rate that suits its own
files. A batch whose rate proves wrong is analysed again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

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
from voicestore.files import content_hash, locate
from voicestore.inputs.audio import Raw, file_of
from voicestore.store.drafts import Checkpoint
from voicestore.store.utterances import files_of, table_digest
from voicestore.store.watching import Files, Watched, system_names
from voicestore.store.workspace import Workspace, remove_own_files


class AnalysedBatch(NamedTuple):
    """The takes of one task, with what `read_headers` gave, and the checkpoint of `analyse` at `rate`."""

    rows: Integers
    headers: Arrays
    rate: int
    checkpoint: Checkpoint


@dataclass
class FirstPass:
    """The hashes and analyses of the remote files that are new or changed. It is empty for a local corpus."""

    hashed: Files = field(default_factory=lambda: Files.of({}))
    batches: list[AnalysedBatch] = field(default_factory=list)
    job: Job | None = None

    @classmethod
    def run(
        cls, clips: pd.DataFrame, earlier: Watched, options: IngestOptions, root: UPath, version: int
    ) -> "FirstPass":
        """Read the remote files whose hash `earlier` lacks. An interrupted pass is resumed.

        Args:
            clips: The corpus's takes, with the columns `CLIP`.
            root: The workspace, which is made if there is anything to read.
            version: The version of the analysis.
        """
        files = files_of(clips.path[is_remote(clips.path)])
        if files.empty:
            return cls()
        table = earlier.look_at(files, lambda names, _: [""] * len(names)).table
        table = table[(table.content == "") & (table.stamp != "")]
        if (files := files[files.isin(table.index)]).empty:
            return cls()
        new = AudioFiles("", Files(table))
        batches = new.batches(clips.path[files.index])
        how = (options.raw, options.sample_rate, measure_names())
        inputs = [table_digest(clips.loc[files.index].reset_index()), table_digest(table), repr(how)]
        recipe = Recipe("features", version, {"first pass": inputs})
        workspace = Workspace.create(root)
        job = Job(workspace, recipe, workspace.draft(recipe.store))
        calls = [partial(_read_once, clips.loc[rows], *how, runs_of(rows)) for rows in batches]
        first_pass = cls(job=job)
        contents = []
        with workspace.lock(recipe.store):
            checkpoints = job.parts("downloading", calls, needs=[locate(system_names(files.iloc[:1])[0])])
            if error := new.first_changed(files):
                remove_own_files(job.draft.scratch)
                raise error
            for rows, checkpoint in zip(batches, checkpoints, strict=True):
                found = checkpoint.load(["audio_rate", "audio_access", "header_reason", "rate", "content"])
                contents.append(pd.Series(found.pop("content"), rows, "str"))
                rate = int(found.pop("rate"))
                found["reason"] = found.pop("header_reason")
                first_pass.batches.append(AnalysedBatch(rows, found, rate, checkpoint))
        first_pass.hashed = Files(table.assign(content=pd.concat(contents).groupby(files).first()))
        return first_pass

    def discard(self) -> None:
        """Remove the checkpoints, once the features are stored."""
        if self.job:
            with self.job.workspace.lock(self.job.recipe.store):
                remove_own_files(self.job.draft.scratch)


def _read_once(
    takes: pd.DataFrame, raw: Raw | None, rate: int | None, measures: Sequence[str], run: Integers
) -> Arrays:
    """Download the takes' files, and return each take's file hash, header and analysis."""
    with downloaded(takes) as (local, copies):
        hashes = {name: content_hash(copy) for name, copy in copies.items()}
        headers = read_headers(local, raw)
        headers["header_reason"] = headers.pop("reason")
        rate = rate or analysis_rate(headers["audio_rate"][headers["header_reason"] == ""])
        content = np.array([hashes[file_of(path)[0]] for path in takes.path])
        arrays = analyse(local, raw, rate, measures, run)
    return arrays | headers | {"rate": np.array(rate), "content": content}
