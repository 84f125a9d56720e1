"""The result `transcripts`: whether a recogniser hears their texts in takes that have no other readers."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.checking.tuning import AMPLE_SUPPORT
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.stages.checking.inspecting import batches
from voicespace.stages.shared.model_choice import watching
from voicespace.stages.shared.pretrained import Pretrained, spoken_language, support, transcribe
from voicespace.stages.shared.recordings import read_again
from voicestore.inputs.audio import Clip
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import clips_of, raw_of, table_digest
from voicestore.store.workspace import Workspace

# A minute of audio a task. So many takes vote on the language, and so many characters heard are kept.
_FRAMES_A_TASK, _VOTERS, _SHOWN = 6000, 9, 120


def hear(
    workspace: Workspace, features: Result, takes: pd.DataFrame, model: Pretrained, language: str | None
) -> Result:
    """Without a `language`, it is the one that the last transcripts had, or else the one most often heard."""
    takes = takes.assign(pair=_pairs(takes)).drop_duplicates("pair")
    rate, raw = features.attrs["sample_rate"], raw_of(features)
    last = workspace.pointed("transcripts")
    if last and last.attrs["options"]["model"] == model.weights:
        language = language or last.attrs["options"]["language"]
    if language is None:
        voters = clips_of(takes.iloc[:: len(takes) // _VOTERS + 1], raw)
        language = cluster.run("finding the language", [partial(_language, model, voters, rate)])[0]
    how = {"model": model.weights, "language": language}

    def compute(job: Job) -> xr.Dataset:
        found = [pd.DataFrame({"heard": [], "support": []})]
        if (earlier := earlier_result(job)) and how.items() <= earlier.attrs["options"].items():
            found = [_table(earlier)]
        tasks = batches(takes[~takes.pair.isin(found[0].index)], _FRAMES_A_TASK)
        calls = [partial(_hear, model, language, clips_of(t, raw), t.text.tolist(), rate) for t in tasks]
        for batch, part in zip(tasks, job.parts("recognising", calls), strict=True):
            found.append(pd.DataFrame(part.load(), pd.Index(batch.pair)))
        table = pd.concat(found).reindex(takes.pair)
        dataset = schema.dataset("transcripts", pair=takes.pair, heard=table.heard, support=table.support)
        return dataset.assign_attrs(model=model.name)

    options = how | {"takes": table_digest(takes[["pair"]])}
    return build(workspace, Recipe("transcripts", 1, options, watched=watching(model)), compute)


def heard_in(takes: pd.DataFrame, transcripts: Result | None) -> pd.DataFrame:
    """Each take's `support` for its text, or NaN, and what was `heard` where that is weak."""
    if transcripts is None:
        return pd.DataFrame({"heard": "", "support": np.nan}, takes.index)
    return _table(transcripts).reindex(_pairs(takes)).set_axis(takes.index)


def _pairs(takes: pd.DataFrame) -> pd.Series:
    return takes.key + " " + takes.words


def _table(transcripts: Result) -> pd.DataFrame:
    columns = {name: transcripts.read(name) for name in ("heard", "support")}
    return pd.DataFrame(columns, pd.Index(transcripts.read("pair"), dtype="str"))


def _language(model: Pretrained, clips: Sequence[Clip], rate: int) -> str:
    votes = Counter(spoken_language(model, read_again(clip, rate), rate) for clip in clips)
    return max(votes, key=votes.__getitem__, default="")


def _hear(model: Pretrained, language: str, clips: Sequence[Clip], texts: Sequence[str], rate: int) -> Arrays:
    """A transcript is made only where it may be needed for a reason."""
    supports, heard = [], []
    for clip, text in zip(clips, texts, strict=True):
        samples = read_again(clip, rate)
        supports.append(support(model, samples, rate, text, language))
        heard.append(transcribe(model, samples, rate, language) if supports[-1] < AMPLE_SUPPORT else "")
    return {"heard": np.array([each[:_SHOWN] for each in heard]), "support": np.array(supports)}
