"""Fit a space to the corpus, then judge each take against its own id and against the other speakers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join, starts_of, unit_length
from voicespace.engine import cluster
from voicespace.engine.building import Job
from voicespace.identity.strays import (
    Fit,
    Strays,
    as_with_many_takes,
    likest_others,
    own_cosines,
    score_strays,
    two_voices,
)
from voicespace.identity.tuned import FEWEST_TAKES
from voicespace.identity.vectors import DIMS, Space, agreement, speaker_sums
from voicespace.stages.identity.describing import TakeBlock
from voicestore.store.drafts import Part

# Embeddings are weighed on so many blocks, and an id is divided on so many takes.
_SAMPLE_BLOCKS, _SAMPLE_TAKES = 10, 100
# Up to this many pairs of a take and a speaker, every take is compared with every speaker. Beyond it, only
# the takes that fit their own id worst are: at least this share of them, and a sample of the rest.
_MOST_PAIRS, _LEAST_SHARE, _FAIR_SAMPLE = 2e9, 0.1, 4096
_TAKES_AT_ONCE = 2048


class Band(NamedTuple):
    """Some speakers, by their numbers, and a part with the `sums` of their projected takes."""

    speakers: range
    part: Part


class Judged(NamedTuple):
    """What the takes of each id say of each other.

    Attributes:
        counts: The takes of each speaker.
        own: As in `Fit`.
        divided: For each take of an id that can be divided: the id's `score`, and if the take is `second`.
    """

    space: Space
    counts: Integers
    bands: Sequence[Band]
    own: Floats
    divided: pd.DataFrame


def judge_ids(job: Job, blocks: Sequence[TakeBlock], side: int) -> Judged:
    """`side` is the most speakers in a band."""
    (space,) = cluster.run("audit: fitting", [partial(_fit, blocks)])
    # A lone id has no other speakers to say how unlike two people are.
    calls = [partial(_judge_ids, block, space, blocks[-1].takes.number.max() > 0) for block in blocks]
    found = join([part.load() for part in job.parts("judging the ids", calls)])
    counts, bands = found["counts"], []
    for numbers in np.array_split(np.arange(len(counts)), math.ceil(len(counts) / side)):
        bands.append(Band(range(numbers[0], numbers[-1] + 1), job.part(f"band-{numbers[0]}")))
        bands[-1].part.save({"sums": found["sums"][numbers]})
    alike = float(found["agreement"][counts > 1].mean()) if counts.max() > 1 else 0.0
    own = as_with_many_takes(found["own"], np.repeat(counts, counts), alike)
    divided = pd.DataFrame({name: found[name] for name in ("score", "second")}).dropna()
    return Judged(space, counts, bands, own, divided)


def _fit(blocks: Sequence[TakeBlock]) -> Space:
    """Return the space of these takes, with any embeddings weighed by how well they tell speakers apart."""
    space = Space.fit(block.vectors() for block in blocks)
    if len(space.mean) > DIMS:
        vectors, speakers = zip(
            *(b.vectors() for b in blocks[:: len(blocks) // _SAMPLE_BLOCKS + 1]), strict=True
        )
        counts = np.concatenate([np.bincount(each) for each in speakers])
        space = space.weighed(np.concatenate(vectors), np.repeat(np.arange(len(counts)), counts))
    return space


def _judge_ids(block: TakeBlock, space: Space, may_divide: bool) -> Arrays:
    vectors, speaker = block.vectors()
    projected = space.project(vectors)
    counts, sums = speaker_sums(projected, speaker)
    score, second = np.full(len(vectors), np.nan), np.zeros(len(vectors), bool)
    for first, count in np.column_stack([starts_of(counts), counts])[
        may_divide & (counts >= 2 * FEWEST_TAKES)
    ]:
        rows = slice(first, first + count)
        sample = vectors[rows][:: math.ceil(count / _SAMPLE_TAKES)]
        # Fitted with this id, the space would discount the very difference between its two people.
        without = space.without(sample)
        if voices := two_voices(without.project(sample)):
            score[rows], second[rows] = voices.score, voices.is_second(without.project(vectors[rows]))
    return {
        "counts": counts,
        "sums": sums.astype(np.float32),
        "agreement": agreement(counts, sums),
        "own": own_cosines(projected, space.pulls(vectors, speaker), speaker),
        "score": score,
        "second": second,
    }


def find_strays(
    job: Job, blocks: Sequence[TakeBlock], judged: Judged, person: Integers
) -> tuple[Fit, Strays]:
    """Compare takes with the other speakers. `person` has a number for each speaker, which twins share."""
    candidates = np.argsort(judged.own, kind="stable")[: np.isfinite(judged.own).sum()]
    most = int(max(_MOST_PAIRS / len(person), _LEAST_SHARE * len(candidates)))
    sample, chosen = np.zeros((2, len(judged.own)), bool)
    sample[candidates[:: 1 if most >= len(candidates) else math.ceil(len(candidates) / _FAIR_SAMPLE)]] = True
    chosen[candidates[:most]] = True
    chosen |= sample
    (people := job.part("people")).save({"person": person})
    calls = [
        partial(_likest, block, chosen[block.takes.index], judged.space, judged.bands, people)
        for block in blocks
    ]
    fit = Fit(judged.own, **join([part.load() for part in job.parts("judging the takes", calls)]))
    return fit, score_strays(fit, sample)


def _likest(block: TakeBlock, chosen: Mask, space: Space, bands: Sequence[Band], people: Part) -> Arrays:
    vectors, speaker = block.vectors()
    pulls, person = space.pulls(vectors, speaker), people.load()["person"]
    best, lead = np.full((2, len(chosen)), np.nan)
    like, wanted = np.zeros(len(chosen), np.int64), np.flatnonzero(chosen)
    for first in range(0, len(wanted), _TAKES_AT_ONCE):
        rows = wanted[first : first + _TAKES_AT_ONCE]
        directions = (unit_length(band.part.load()["sums"]) for band in bands)
        best[rows], lead[rows], like[rows] = likest_others(
            space.project(vectors[rows]),
            pulls[rows],
            block.takes.number.to_numpy()[rows],
            directions,
            person,
        )
    return {"best": best, "lead": lead, "like": like}
