"""A recogniser's uncertainty about each speaker. It needs no text, and predicts other models' errors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, join
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import speech_span
from voicespace.engine.batching import batches
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.model_choice import watching
from voicespace.stages.shared.pretrained import Pretrained, hesitation
from voicespace.stages.shared.recordings import read_again
from voicestore.inputs.audio import Clip
from voicestore.store import schema
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result
from voicestore.store.utterances import column

SECONDS_A_SPEAKER = 15
# Of the silence around the speech, so much is heard.
_MARGIN_SECONDS = 0.25
_RATE = 16000


def store_uncertainty(corpus: Corpus, model: Pretrained) -> Result:
    """The `uncertainty` result. A take that this model has heard before is not heard again."""
    options = {"model": model.weights, **corpus.verdict_key}
    recipe = Recipe("uncertainty", 1, options, {"features": corpus.features}, watched=watching(model))
    return build(corpus.workspace, recipe, partial(_compute, corpus, model))


def _compute(corpus: Corpus, model: Pretrained, job: Job) -> xr.Dataset:
    takes = corpus.takes
    wanted, values = _to_hear(takes), pd.Series(np.nan, takes.index)
    if (earlier := earlier_result(job)) and earlier.attrs["options"]["model"] == model.weights:
        known = column(earlier, "uncertainty").set_axis(column(earlier, "take"))
        values[wanted] = known.reindex(takes["take"][wanted]).to_numpy()
    new = wanted[values[wanted].isna()]
    calls = [
        partial(
            _hear, model, corpus.features, corpus.clips(batch), batch[["first_frame", "frames"]].to_numpy()
        )
        for batch in batches(takes.loc[new], 8)
    ]
    if parts := job.parts("running the recogniser", calls):
        values[new] = join([part.load() for part in parts])["uncertainty"]
    return schema.dataset("uncertainty", take=takes["take"], uncertainty=values).assign_attrs(
        model=model.name
    )


def _to_hear(takes: pd.DataFrame) -> pd.Index:
    """Each speaker's first take, and as many more as fit. By prompt, so that all say the same."""
    usable = takes[takes.used].sort_values(["prompt", "take"])
    seconds = usable.groupby("speaker").duration
    return usable.index[(seconds.cumsum() <= SECONDS_A_SPEAKER) | (seconds.cumcount() == 0)].sort_values()


def _hear(model: Pretrained, features: Result, clips: Sequence[Clip], frames: np.ndarray) -> Arrays:
    """`frames` has the first frame of each take, and its number of frames."""
    is_speech, values = FrameReader(features, "is_speech"), []
    for clip, (first, count) in zip(clips, frames, strict=True):
        span = speech_span(is_speech(first, count))
        start = max(span.start / FRAME_RATE - _MARGIN_SECONDS, 0)
        end = min(span.stop / FRAME_RATE + _MARGIN_SECONDS, count / FRAME_RATE, start + SECONDS_A_SPEAKER)
        samples = read_again(replace(clip, start=clip.start + start, end=clip.start + end), _RATE)
        bits, symbols = hesitation(model, samples, _RATE)
        values.append(bits / max(symbols, 1))
    return {"uncertainty": np.array(values)}
