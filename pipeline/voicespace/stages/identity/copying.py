"""Find copies of one recording: candidates by their sketches, then proof by their frames."""

from functools import partial

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Integers, join, starts_of
from voicespace.engine.building import Job
from voicespace.identity import copies
from voicespace.stages.identity.describing import Described
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

_TAKES_A_TASK, _FRAMES_A_TASK = 4096, 2**19


def find_copies(job: Job, features: Result, described: Described, takes: pd.DataFrame) -> pd.DataFrame:
    """Pairs of rows of `takes`, `first` and `second`, that are one recording, with their `likeness`."""
    lengths = np.concatenate([part.load(["length"])["length"] for part in described.parts])
    order = np.argsort(lengths, kind="stable")
    ranks = np.split(np.argsort(order), described.firsts[1:])
    ranked = Described([job.draft.part(f"ranks-{k}") for k in range(len(ranks))], described.firsts)
    for part, rank in zip(ranked.parts, ranks, strict=True):
        part.save({"rank": rank})
    calls = []
    for first in range(0, len(order), _TAKES_A_TASK):
        rows = order[first : first + _TAKES_A_TASK]
        end = int(lengths[order].searchsorted(copies.LENGTH_RATIO * lengths[rows[-1]], side="right"))
        calls.append(partial(_candidates, described, ranked, rows, first, end))
    found = join([part.load() for part in job.parts("looking for copies", calls)])
    pairs = pd.DataFrame(np.sort(order[found["ranks"]], axis=1), columns=["first", "second"])
    pairs = pairs.sort_values(["first", "second"], ignore_index=True)

    starts, counts = takes.start.to_numpy(), np.minimum(takes.frames.to_numpy(), copies.MOST_FRAMES)
    batches = pairs.groupby(starts_of(counts[pairs.to_numpy()].sum(axis=1)) // _FRAMES_A_TASK)
    calls = [partial(_prove, features, starts[b.to_numpy()], counts[b.to_numpy()]) for _, b in batches]
    proofs = [part.load()["likeness"] for part in job.parts("checking the copies", calls)]
    pairs["likeness"] = np.concatenate([np.empty(0), *proofs])
    return pairs[pairs.likeness >= copies.least_likeness(takes.speech.to_numpy()[pairs["first"]])]


def _candidates(described: Described, ranked: Described, rows: Integers, first: int, end: int) -> Arrays:
    """For the takes from rank `first` on, by length, the likeliest copy among the later ranks under `end`."""
    patterns, own = described.gather("pattern", rows), first + np.arange(len(rows))
    best, match = np.full(len(rows), copies.LEAST_SKETCH_COSINE), np.full(len(rows), -1)
    for part, ranks in zip(described.parts, ranked.parts, strict=True):
        rank = ranks.load()["rank"]
        if (near := (rank > first) & (rank < end)).any():
            others = part.load(["pattern"])["pattern"][near]
            cosine, nearest = copies.nearest_later(patterns, own, others, rank[near])
            best, match = np.maximum(cosine, best), np.where(cosine > best, nearest, match)
    return {"ranks": np.column_stack([own, match])[match >= 0]}


def _prove(features: Result, starts: Integers, counts: Integers) -> Arrays:
    """Both arguments have a row for each pair."""
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    spans = sorted(set(zip(starts.ravel().tolist(), counts.ravel().tolist(), strict=True)))
    read = {start: (mfcc(start, count), is_speech(start, count)) for start, count in spans}
    return {"likeness": np.array([copies.likeness(*read[a], read[b][0]) for a, b in starts.tolist()])}
