"""The groups of columns that `ingest` adds to the table of takes: the measures, and the user's own."""

import re
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.stages.corpus.analysis import measure
from voicespace.stages.corpus.audio_files import AudioFiles
from voicespace.stages.shared.corpus import Corpus, measure_names
from voicestore.files import locate
from voicestore.inputs.columns import among
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import CLIP, column, raw_of, table_digest, take_ids
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace


def store_measures(workspace: Workspace, features: Result, files: AudioFiles, fresh: pd.DataFrame) -> None:
    """Store every measure of every take, decoding only those that neither `fresh` nor the workspace has.

    Args:
        fresh: Measures that were taken along with the features, by `content_key`.
    """
    names = measure_names()

    def compute(job: Job) -> xr.Dataset:
        known, keys = fresh, column(features, "content_key")
        if (earlier := earlier_result(job)) and all(map(earlier.has, names)):
            index = pd.Index(column(earlier, "content_key"))
            known = pd.concat([known, pd.DataFrame({name: earlier.read(name) for name in names}, index)])
        values = known[~known.index.duplicated()].reindex(keys).to_numpy(float, copy=True)
        if not (is_known := among(keys, known.index.astype("str"))).all():
            clips = Corpus.as_ingested(workspace, features).takes[CLIP]
            how = (raw_of(features), features.attrs["sample_rate"], names)
            batches = files.batches(clips.path[~is_known])
            calls = [partial(measure, clips.iloc[batch], *how) for batch in batches]
            parts = job.parts("measuring", calls, needs=list(map(locate, system_names(clips.path.iloc[:1]))))
            values[np.concatenate(batches)] = np.concatenate([part.load()["measures"] for part in parts])
        columns = dict(zip(names, values.T, strict=True))
        return schema.dataset("measures", take=take_ids(features), content_key=keys, **columns)

    build(workspace, Recipe("measures", 2, {"measures": names}, {"features": features}), compute)


def store_own_columns(
    workspace: Workspace, features: Result, own: pd.DataFrame, language: str | None
) -> None:
    """Store the user's columns, a row for each take of `features`. Their headers are the `long_name`s.

    Args:
        language: The language of the takes for which no column names one.
    """
    if own.columns.empty and not language:
        workspace.forget("columns")
        return

    def compute(job: Job) -> xr.Dataset:
        dataset, names = schema.dataset("columns", take=take_ids(features)), ["take"]
        for header, values in own.items():
            # The name is a folder's too.
            name = re.sub(r"[^\w ()%+-]", "_", str(header))[:80].lstrip("_") or "column"
            while name.casefold() in map(str.casefold, names):
                name += "_"
            names.append(name)
            dataset[name] = ("take", values.to_numpy(), {"long_name": header, "units": "1"})
        return dataset.assign_attrs(take_columns=names[1:])

    options = {"content": table_digest(own)} | ({"language": language} if language else {})
    build(workspace, Recipe("columns", 1, options, {"features": features}), compute)
