"""The one pass over the frames: each take becomes a vector, a sketch and, for some, an outline."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, Integers, starts_of
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.engine.building import Job
from voicespace.identity.copies import sketch
from voicespace.identity.readings import outline
from voicespace.identity.tuned import FEWEST_FRAMES
from voicespace.identity.vectors import take_vector
from voicespace.stages.shared.corpus import FRAME_COLUMNS, Corpus, has_speech
from voicespace.stages.shared.embeddings import vectors_of
from voicestore.errors import InputError
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

_FEWEST_FRAMES_A_BLOCK, _MOST_FRAMES_A_BLOCK = 2**16, 2**20
_MOST_TAKES_A_BLOCK = 4096


class TakeBlock(NamedTuple):
    """The described takes of some whole speakers, in the draft's scratch folder.

    Attributes:
        rows: Their rows in the audit's table of takes.
        speakers: The speakers' numbers.
    """

    part: Part
    rows: range
    speakers: range

    def vectors(self) -> tuple[Floats, Integers]:
        """The takes' vectors, and their speakers' places in the block."""
        arrays = self.part.load(["vector", "speaker"])
        return arrays["vector"], arrays["speaker"] - self.speakers.start


def spoken_takes(corpus: Corpus) -> tuple[pd.DataFrame, pd.Index]:
    """Return the used takes that are long enough to show a voice, sorted by speaker, and the speakers' ids.

    `utterance` is a take's position in `features`, and `number` is its speaker's index among the ids.
    """
    takes = _long_enough(corpus, corpus.takes.used)
    if takes.empty:
        raise InputError(
            "No speech was found in the recordings, so no voices can be compared. Listen to them."
        )
    takes = takes.sort_values("speaker", kind="stable").reset_index(names="utterance")
    number, ids = pd.factorize(takes.speaker)
    return takes.assign(number=number), pd.Index(ids)


def with_unused_takes(
    job: Job, corpus: Corpus, takes: pd.DataFrame, blocks: Sequence[TakeBlock]
) -> tuple[pd.DataFrame, list[Part]]:
    """Return the described takes followed by the unused takes with speech, and the sketches of all of them.

    The search for copies needs the unused takes, since an export or a user's own split can include them. An
    unused take has the `number` -1.
    """
    unused = _long_enough(corpus, ~corpus.takes.used).reset_index(names="utterance")
    unused = unused.assign(number=-1, share=0, unit=0)
    batches = unused.groupby(starts_of(unused.frames.to_numpy()) // _MOST_FRAMES_A_BLOCK)
    calls = [partial(_describe, corpus.features, batch, None) for _, batch in batches]
    parts = job.parts("describing the unused takes", calls) if calls else []
    return pd.concat([takes, unused], ignore_index=True), [*(block.part for block in blocks), *parts]


def _long_enough(corpus: Corpus, among: "pd.Series[bool]") -> pd.DataFrame:
    takes = corpus.takes
    return takes.loc[among & has_speech(takes) & (takes.speech_frames >= FEWEST_FRAMES), FRAME_COLUMNS]


def describe(
    job: Job, features: Result, takes: pd.DataFrame, embeddings: Result | Floats | None
) -> Sequence[TakeBlock]:
    """Describe the takes, a block to a task.

    Args:
        takes: In the order of their speakers' `number`. `share` is how much of each to outline, and `unit`
            the number of its prompt.
        embeddings: A vector for each take of `features`: stored ones, or the user's.
    """
    frames, number = takes.frames.to_numpy(), takes.number.to_numpy()
    size = int(np.clip(frames.sum() // 8, _FEWEST_FRAMES_A_BLOCK, _MOST_FRAMES_A_BLOCK))
    firsts = np.flatnonzero(np.diff(number, prepend=-1))
    load = starts_of(np.maximum(frames, size // _MOST_TAKES_A_BLOCK))
    firsts = firsts[np.unique(load[firsts] // size, return_index=True)[1]].tolist()
    spans = list(map(range, firsts, [*firsts[1:], len(takes)]))
    calls = []
    for rows in spans:
        block = takes[rows.start : rows.stop][
            ["utterance", "first_frame", "frames", "number", "share", "unit"]
        ]
        source: Result | Part | None = None if isinstance(embeddings, np.ndarray) else embeddings
        if isinstance(embeddings, np.ndarray):
            # The user's go through the scratch folder, since they would swell the scheduler's graph.
            source = job.part(f"embeddings-{rows.start}")
            source.save({"embedding": embeddings[block.utterance]})
        calls.append(partial(_describe, features, block, source))
    return [
        TakeBlock(part, rows, range(number[rows[0]], number[rows[-1]] + 1))
        for part, rows in zip(job.parts("describing the takes", calls), spans, strict=True)
    ]


def _describe(features: Result, block: pd.DataFrame, embeddings: Result | Part | None) -> Arrays:
    read_mfcc, read_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    vectors, sketches, outlines = [], [], []
    nothing = np.empty((0, COEFFICIENTS - 1), np.float32)
    for start, count, share in zip(block.first_frame, block.frames, block.share, strict=True):
        mfcc, is_speech = read_mfcc(start, count), read_speech(start, count)
        vectors.append(take_vector(mfcc, is_speech))
        sketches.append(sketch(mfcc))
        outlines.append(outline(mfcc, is_speech, share) if share else nothing)
    columns = [np.array(vectors)]
    if isinstance(embeddings, Result):
        columns.append(vectors_of(embeddings, block.utterance.to_numpy()))
    elif embeddings:
        columns.append(embeddings.load()["embedding"])
    return {
        "vector": np.hstack(columns),
        "speaker": block.number.to_numpy(),
        "pattern": np.array([pattern for pattern, _ in sketches], np.float16),
        "length": np.array([length for _, length in sketches]),
        "outline": np.concatenate(outlines),
        "steps": np.array([len(each) for each in outlines]),
        "unit": block.unit.to_numpy(),
    }
