"""Find copies of one recording: candidates by their sketches, then proof by their frames."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Integers, join, starts_of
from voicespace.engine.building import Job
from voicespace.identity import copies
from voicespace.stages.identity.describing import Described
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

_TAKES_A_TASK, _FRAMES_A_TASK = 4096, 2**19
_FIRST_ROUND, _FIRST_SHARE = 512, 0.01


def find_copies(job: Job, features: Result, described: Described, takes: pd.DataFrame) -> pd.DataFrame:
    """Pairs of rows of `takes`, `first` and `second`, that are one recording, with their `likeness`.

    Candidates are checked likeliest first, in rounds that double, until a round proves none. So the time
    follows the number of copies, even where many takes of one prompt resemble each other.
    """
    candidates = _all_candidates(job, described)
    proven = [candidates[:0].assign(likeness=0.0)]
    done, size = 0, max(_FIRST_ROUND, int(_FIRST_SHARE * len(takes)))
    while len(pairs := candidates[done : done + size].sort_values(["first", "second"])):
        starts = takes.start.to_numpy()[pairs.to_numpy()]
        counts = np.minimum(takes.frames.to_numpy()[pairs.to_numpy()], copies.MOST_FRAMES)
        batches = pairs.groupby(starts_of(counts.sum(axis=1)) // _FRAMES_A_TASK).indices.values()
        calls = [partial(_prove, features, starts[batch], counts[batch]) for batch in batches]
        parts = job.parts(f"checking for copies, round {len(proven)}", calls)
        pairs["likeness"] = np.concatenate([part.load()["likeness"] for part in parts])
        proven.append(pairs[pairs.likeness >= copies.least_likeness(takes.speech.to_numpy()[pairs["first"]])])
        if proven[-1].empty:
            break
        done, size = done + size, done + size
    return pd.concat(proven)


def _all_candidates(job: Job, described: Described) -> pd.DataFrame:
    """Takes are ranked by length, and each is compared with those that are a little longer."""
    lengths = np.concatenate([part.load(["length"])["length"] for part in described.parts])
    order = np.argsort(lengths, kind="stable")
    ranks = [job.draft.part(f"ranks-{k}") for k in range(len(described.parts))]
    for part, rank in zip(ranks, np.split(np.argsort(order), described.firsts[1:]), strict=True):
        part.save({"rank": rank})
    calls = []
    for first in range(0, len(order), _TAKES_A_TASK):
        rows = order[first : first + _TAKES_A_TASK]
        end = int(np.sum(lengths <= copies.LENGTH_RATIO * lengths[rows[-1]]))
        calls.append(partial(_candidates, described, ranks, rows, first, end))
    found = join([part.load() for part in job.parts("looking for copies", calls)])
    likeliest = found["ranks"][np.argsort(-found["cosine"], kind="stable")]
    return pd.DataFrame(np.sort(order[likeliest], axis=1), columns=["first", "second"])


def _candidates(described: Described, ranks: Sequence[Part], rows: Integers, first: int, end: int) -> Arrays:
    """For the takes from rank `first` on, by length, the likeliest copy among the later ranks under `end`."""
    patterns, own = described.gather("pattern", rows), first + np.arange(len(rows))
    best, match = np.full(len(rows), copies.LEAST_SKETCH_COSINE), np.full(len(rows), -1)
    for part, ranked in zip(described.parts, ranks, strict=True):
        rank = ranked.load()["rank"]
        if (near := (rank > first) & (rank < end)).any():
            others = part.load(["pattern"])["pattern"][near]
            cosine, nearest = copies.nearest_later(patterns, own, others, rank[near])
            best, match = np.maximum(cosine, best), np.where(cosine > best, nearest, match)
    return {"ranks": np.column_stack([own, match])[match >= 0], "cosine": best[match >= 0]}


def _prove(features: Result, starts: Integers, counts: Integers) -> Arrays:
    """Both arguments have a row for each pair."""
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    spans = sorted(set(zip(starts.ravel().tolist(), counts.ravel().tolist(), strict=True)))
    read = {start: (mfcc(start, count), is_speech(start, count)) for start, count in spans}
    return {"likeness": np.array([copies.likeness(*read[a], read[b][0]) for a, b in starts.tolist()])}
