"""Find copies of one recording: candidates by their sketches, then proof by their frames."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Integers, join, starts_of, stream
from voicespace.engine.building import Job
from voicespace.identity import copies
from voicespace.identity.tuned import LEAST_SKETCH_COSINE
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

# Up to so many takes are one cell. More are divided into cells, so many times over.
_MOST_IN_ONE_CELL, _DRAWS = 16384, 12
_FRAMES_A_TASK = 2**19
_FIRST_ROUND, _FIRST_SHARE = 512, 0.01
# A codec's delay, or another gain, changes a take's length or its speech by up to this many frames.
_SAME_LENGTH = 5
_PAUSE_WEIGHT = 0.25


def find_copies(job: Job, features: Result, sketches: Sequence[Part], takes: pd.DataFrame) -> pd.DataFrame:
    """Pairs of rows of `takes`, `first` and `second`, that are one recording, with their `likeness`.

    Candidates are checked likeliest first, in rounds that double, until a round proves none. So the time
    follows the number of copies, even where many takes of one prompt resemble each other.

    Args:
        sketches: The takes' `pattern` and `length`, in order, as `copies.sketch` gives them.
        takes: With their `first_frame`, `frames` and `speech_frames`, as in `Corpus.takes`.
    """
    candidates = _all_candidates(job, sketches, len(takes))
    proven = [candidates[:0].assign(likeness=0.0)]
    done, size = 0, max(_FIRST_ROUND, int(_FIRST_SHARE * len(takes)))
    while len(pairs := candidates[done : done + size].sort_values(["first", "second"])):
        starts = takes.first_frame.to_numpy()[pairs.to_numpy()]
        counts = np.minimum(takes.frames.to_numpy()[pairs.to_numpy()], copies.MOST_FRAMES)
        batches = pairs.groupby(starts_of(counts.sum(axis=1)) // _FRAMES_A_TASK).indices.values()
        calls = [partial(_prove, features, starts[batch], counts[batch]) for batch in batches]
        parts = job.parts(f"checking for copies, round {len(proven)}", calls)
        pairs["likeness"] = np.concatenate([part.load()["likeness"] for part in parts])
        speech_frames = takes.speech_frames.to_numpy()[pairs["first"]]
        proven.append(pairs[pairs.likeness >= copies.least_likeness(speech_frames)])
        if proven[-1].empty:
            break
        done, size = done + size, done + size
    return pd.concat(proven)


def is_cut_short(copies: pd.DataFrame, by: list[str]) -> pd.Series:
    """Return which copies hold less of their recording than another copy with the same values of `by`.

    `copies` has the counts of `frames` and of `speech_frames`. Pauses count a little, because a cut moves
    the noise floor, and with it the amount of speech that is detected.
    """
    content = copies.speech_frames + _PAUSE_WEIGHT * (copies.frames - copies.speech_frames)
    fullest = content.groupby([copies[name] for name in by]).transform("idxmax")
    has_less = content[fullest].to_numpy() - content > _SAME_LENGTH
    has_other_length = (copies.frames - copies.frames[fullest].to_numpy()).abs() > _SAME_LENGTH
    return pd.Series(has_less & has_other_length)


def _all_candidates(job: Job, sketches: Sequence[Part], count: int) -> pd.DataFrame:
    """Each take with the one whose sketch is most like its own, likeliest pair first."""
    draws = [np.zeros(1, np.int64)]
    if count > _MOST_IN_ONE_CELL:
        rng = stream(job.recipe.seed, "cells")
        draws = [rng.choice(count, math.isqrt(count), replace=False) for _ in range(_DRAWS)]
    best, match = np.full(count, LEAST_SKETCH_COSINE), np.full(count, -1)
    for part in job.parts("looking for copies", [partial(_candidates, sketches, each) for each in draws]):
        cosine, nearest = part.load().values()
        best, match = np.maximum(cosine, best), np.where(cosine > best, nearest, match)
    rows = np.argsort(-best, kind="stable")[: np.sum(match >= 0)]
    return pd.DataFrame(np.sort(np.column_stack([rows, match[rows]])), columns=["first", "second"])


def _candidates(parts: Sequence[Part], pivots: Integers) -> Arrays:
    sketches = join([part.load(["pattern", "length"]) for part in parts])
    cosine, match = copies.nearest_sketches(sketches["pattern"], sketches["length"], pivots)
    return {"cosine": cosine, "match": match}


def _prove(features: Result, starts: Integers, counts: Integers) -> Arrays:
    """Both arguments have a row for each pair."""
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    spans = sorted(set(zip(starts.ravel().tolist(), counts.ravel().tolist(), strict=True)))
    read = {start: (mfcc(start, count), is_speech(start, count)) for start, count in spans}
    return {"likeness": np.array([copies.likeness(*read[a], read[b][0]) for a, b in starts.tolist()])}
