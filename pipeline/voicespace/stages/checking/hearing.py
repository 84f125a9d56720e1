"""The result `transcripts`: whether a recogniser hears their texts in takes that have no other readers."""

from collections.abc import Sequence
from functools import partial
from statistics import mode

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.checking.tuning import AMPLE_SUPPORT
from voicespace.engine import cluster
from voicespace.engine.batching import batches
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.stages.shared.model_choice import watching
from voicespace.stages.shared.pretrained import (
    Pretrained,
    model_language,
    spoken_language,
    support,
    transcribe,
)
from voicespace.stages.shared.recordings import read_again
from voicestore.errors import InputError
from voicestore.inputs.audio import Clip
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import clips_of, files_of, raw_of, table_digest
from voicestore.store.workspace import Workspace

# The number of takes that vote on the language, and of characters that are kept of a transcript.
_VOTERS, _SHOWN = 9, 120
_VARIABLES = ("heard", "support", "language")


def hear(
    workspace: Workspace, features: Result, takes: pd.DataFrame, model: Pretrained, language: str | None
) -> Result:
    """Return the `transcripts` of these takes, each in its own language.

    Args:
        language: For the takes that have none. By default it is the one used last, or else it is guessed.
    """
    takes = takes.assign(pair=_pairs(takes)).drop_duplicates("pair")
    rate, raw = features.attrs["sample_rate"], raw_of(features)
    last, is_guessed = workspace.pointed("transcripts"), False
    if language and model_language(model, language) is None:
        raise InputError(f"{model.name} does not know the language {language}. Give another --recogniser.")
    if not language and last and last.attrs["options"]["model"] == model.weights:
        language = last.attrs["options"]["language"]
        is_guessed = last.attrs["options"].get("is_guessed", False)
    if not language and len(unknown := takes[takes.language == ""]):
        voters = clips_of(unknown.iloc[:: len(unknown) // _VOTERS + 1], raw)
        language = cluster.run("finding the language", [partial(_guess_language, model, voters, rate)])[0]
        is_guessed = True
    how = {"model": model.weights, "language": language or ""}

    def compute(job: Job) -> xr.Dataset:
        found = [pd.DataFrame(dict.fromkeys(_VARIABLES, ()))]
        if (earlier := earlier_result(job)) and how.items() <= earlier.attrs["options"].items():
            found = [_table(earlier)]
        new = takes[~takes.pair.isin(found[0].index)].replace({"language": {"": how["language"]}})
        tasks = batches(new, 60, work=new.duration, together=files_of(new.path))
        calls = [partial(_hear, model, clips_of(t, raw), t[["text", "language"]], rate) for t in tasks]
        for batch, part in zip(tasks, job.parts("recognising", calls), strict=True):
            found.append(pd.DataFrame(part.load(), pd.Index(batch.pair)))
        table = pd.concat(found).reindex(takes.pair)
        dataset = schema.dataset("transcripts", pair=takes.pair, **{name: table[name] for name in _VARIABLES})
        return dataset.assign_attrs(model=model.name)

    options = how | {"takes": table_digest(takes[["pair"]]), "is_guessed": is_guessed}
    return build(workspace, Recipe("transcripts", 2, options, watched=watching(model)), compute)


def heard_in(takes: pd.DataFrame, transcripts: Result | None) -> pd.DataFrame:
    """Return each take's `support` for its text, what was `heard` where that is weak, and the language."""
    if transcripts is None:
        return pd.DataFrame({"heard": "", "support": np.nan}, takes.index)
    table = _table(transcripts).reindex(_pairs(takes)).set_axis(takes.index)
    return table.rename(columns={"language": "recognised_as"})


def describe_languages(takes: pd.DataFrame, transcripts: Result | None) -> str:
    """Say which languages the recogniser used for takes that have the columns of `heard_in`."""
    if transcripts is None:
        return ""
    used = takes.recognised_as[takes.recognised_as.fillna("") != ""]
    sentences = [f"The recogniser used these languages: {_counted(used)}."] if len(used) else []
    if transcripts.attrs["options"]["is_guessed"] and len(guessed := used[takes.language == ""]):
        sentences.append(
            f"It guessed {guessed.iloc[0]} for the {len(guessed):,} takes that have no language. "
            "If that is wrong, give --language, or ingest a `language` column."
        )
    if len(
        lacking := takes.language[(takes.recognised_as == "") & takes.support.isna() & (takes.language != "")]
    ):
        sentences.append(f"It cannot check these languages: {_counted(lacking)}.")
    return " ".join(sentences)


def _counted(languages: pd.Series) -> str:
    return ", ".join(f"{code} ({count:,} takes)" for code, count in languages.value_counts().items())


def _pairs(takes: pd.DataFrame) -> pd.Series:
    return takes.key + " " + takes.language + " " + takes.words


def _table(transcripts: Result) -> pd.DataFrame:
    columns = {name: transcripts.read(name) for name in _VARIABLES}
    return pd.DataFrame(columns, pd.Index(transcripts.read("pair"), dtype="str"))


def _guess_language(model: Pretrained, clips: Sequence[Clip], rate: int) -> str:
    """Return the language that is detected in most of the clips, or "" if the model takes no language."""
    if model_language(model, "") == "":
        return ""
    return mode(spoken_language(model, read_again(clip, rate), rate) for clip in clips)


def _hear(model: Pretrained, clips: Sequence[Clip], takes: pd.DataFrame, rate: int) -> Arrays:
    """Score each take's `text` in its `language`. Only a take with weak support is also transcribed."""
    rows = []
    for clip, text, language in zip(clips, takes.text, takes.language, strict=True):
        if (code := model_language(model, language)) is None:
            rows.append(("", np.nan, ""))
            continue
        samples = read_again(clip, rate)
        score = support(model, samples, rate, text, code)
        heard = transcribe(model, samples, rate, code) if score < AMPLE_SUPPORT else ""
        rows.append((heard[:_SHOWN], score, code))
    return dict(zip(_VARIABLES, map(np.array, zip(*rows, strict=True)), strict=True))
