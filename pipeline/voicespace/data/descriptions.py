"""Compute each take's voice vector and fingerprint (`sketch`) once, for `audit`, `check` and `similar`."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats
from voicespace.data.corpus import Corpus, has_speech
from voicespace.engine.building import Chunk, Job, Recipe, Task, build, earlier_result
from voicespace.identity.copies import FINGERPRINT_SIZE, modulation_fingerprint
from voicespace.identity.tuning import FEWEST_FRAMES
from voicespace.identity.vectors import DIMS, take_vector
from voicestore.store import schema
from voicestore.store.results import Result, rows_in
from voicestore.store.utterances import FrameReader, vectors_of

# A sketch is stored with its length as the last column.
_WIDTHS = {"vector": DIMS, "sketch": FINGERPRINT_SIZE + 1}
_FEWEST_A_CHUNK = 128
_MOST_A_CHUNK = 4096
_CHUNKS = 16


def shows_voice(takes: pd.DataFrame) -> "pd.Series[bool]":
    """Return which takes have enough speech to be compared with others.

    Such a take has at least `FEWEST_FRAMES` speech frames, and is not a tone or noise. It need not be used.
    """
    return has_speech(takes) & (takes.speech_frames >= FEWEST_FRAMES)


def describe_takes(corpus: Corpus) -> Result:
    """Return the `descriptions` result: each take's voice vector and fingerprint.

    Only the takes that the workspace has not yet described are read.
    """
    recipe = Recipe("descriptions", 1, {}, {"features": corpus.features})
    return build(corpus.workspace, recipe, partial(_compute_descriptions, corpus))


def _compute_descriptions(corpus: Corpus, job: Job) -> xr.Dataset:
    """Write every take's `vector` and `sketch` in parallel chunks, and return the rest of the dataset."""
    earlier = earlier_result(job)
    takes = corpus.takes[["first_frame", "frames", "speech_frames"]]
    takes = takes.assign(earlier_row=rows_in(earlier, "content_key", corpus.content_keys.tolist()))
    size = int(np.clip(len(takes) // _CHUNKS + 1, _FEWEST_A_CHUNK, _MOST_A_CHUNK))
    for name, width in _WIDTHS.items():
        job.declare(name, (len(takes), width), (size, width))
    tasks = []
    for number, first in enumerate(range(0, len(takes), size)):
        call = partial(_describe_chunk, corpus.features, earlier, takes[first : first + size], number)
        tasks.append(Task(call, chunks=[(name, (number, 0)) for name in _WIDTHS]))
    job.run("reading the frames", tasks)
    return schema.dataset("descriptions", content_key=corpus.content_keys)


def _describe_chunk(
    features: Result, earlier: Result | None, takes: pd.DataFrame, number: int
) -> dict[Chunk, Floats]:
    """Return chunk `number` of `vector` and of `sketch`, with a row for each of these takes.

    Rows are copied from the `earlier` result where it has them. A take with too little speech has NaN.
    """
    arrays = {name: np.full((len(takes), width), np.nan, np.float32) for name, width in _WIDTHS.items()}
    is_old = takes.earlier_row.to_numpy() >= 0
    if earlier:
        for name, values in arrays.items():
            values[is_old] = vectors_of(earlier, takes.earlier_row.to_numpy()[is_old], name=name)
    read_mfcc = FrameReader(features, "mfcc")
    read_speech = FrameReader(features, "is_speech")
    spans = takes[["first_frame", "frames"]].to_numpy()
    for row in np.flatnonzero(~is_old & (takes.speech_frames >= FEWEST_FRAMES)):
        mfcc = read_mfcc(*spans[row])
        arrays["vector"][row] = take_vector(mfcc, read_speech(*spans[row]))
        arrays["sketch"][row] = np.append(*modulation_fingerprint(mfcc))
    return {(name, (number, 0)): values for name, values in arrays.items()}
