"""The evidence on twins: the takes' vectors, the readings of shared prompts, and the workspace's matrices."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, unit_length
from voicespace.acoustics.dtw import Takes
from voicespace.engine.building import Job
from voicespace.identity.twins import (
    PairScores,
    Readings,
    against_neighbours,
    combine,
    compare_readings,
    standardised,
    unexplained,
    usual_cost,
)
from voicespace.identity.vectors import DIMS
from voicespace.stages.identity.describing import Described, Model
from voicespace.stages.shared.matrices import metric_weight
from voicespace.stages.shared.parallel import why_not_parallel
from voicestore.store.results import Result
from voicestore.store.utterances import one_take_each

# So much of each speaker is aligned, whatever the corpus holds: prompts, and speech frames of each.
_PROMPTS, _FRAMES = 12, 180
# A single word is too short to tell the voice from the channel, and only adds noise.
_FEWEST_FRAMES = 70
_FEWEST_READERS, _EXEMPLARS, _PROMPTS_A_TASK = 5, 16, 256
_SPEAKERS_A_TILE = 256

# Readings count in full, as 1, once two speakers share this many frames of speech.
_FULL_FRAMES = 800
_VECTORS_WEIGHT, _MATRICES_WEIGHT, _EMBEDDINGS_WEIGHT = 0.5, 0.5, 2.0


def choose_readings(job: Job, features: Result, takes: pd.DataFrame) -> pd.DataFrame:
    """Each speaker's takes of their most widely read prompts, with a `unit` number and a `share` to align."""
    chosen = one_take_each(takes)
    chosen = chosen.assign(readers=chosen.groupby("prompt").speaker.transform("size"))
    lengths = chosen.groupby("prompt").speech.transform("median")
    chosen = chosen[(chosen.readers >= _FEWEST_READERS) & (lengths >= _FEWEST_FRAMES)]
    if doubt := why_not_parallel(features, chosen, job.recipe.seed):
        job.notice(f"Readings are not compared, since {doubt}.")
        chosen = chosen[:0]
    chosen = (
        chosen.sort_values(["readers", "prompt"], ascending=[False, True]).groupby("speaker").head(_PROMPTS)
    )
    chosen = chosen[chosen.duplicated("prompt", keep=False)].sort_index()
    # The same share of every reading, so that they end on the same word; but no one take without bound.
    share = np.minimum(np.minimum(_FRAMES / lengths[chosen.index], 3 * _FRAMES / chosen.speech), 1)
    return chosen.assign(unit=pd.factorize(chosen.prompt, sort=True)[0], share=share)


def twin_evidence(
    job: Job,
    described: Described,
    model: Model,
    readings: pd.DataFrame,
    matrices: Sequence[Result],
    ids: list[str],
) -> PairScores:
    def sources() -> Iterator[PairScores]:
        own, embedded = np.split(model.projected.sums.astype(np.float32), [DIMS], axis=1)
        yield against_neighbours(_cosine_distances(own), _VECTORS_WEIGHT)
        if model.spaces.share:
            yield against_neighbours(_cosine_distances(embedded), _EMBEDDINGS_WEIGHT * model.spaces.share)
        if len(readings):
            yield unexplained(*_compare(job, described, readings, len(ids)))
        if matrices:
            yield _of_matrices(matrices, ids, model.projected.counts > 0)

    return combine(sources())


def _cosine_distances(sums: Floats) -> Floats:
    directions = np.where(sums.any(axis=1, keepdims=True), unit_length(sums), np.nan)
    return np.asarray(1 - directions @ directions.T)


def _of_matrices(matrices: Sequence[Result], ids: list[str], heard: Mask) -> PairScores:
    """The matrices count as one source, since they mostly say the same."""

    def each() -> Iterator[PairScores]:
        for matrix in matrices:
            rows = pd.Index(matrix.read("speaker")).get_indexer(pd.Index(ids))
            known = (rows >= 0) & heard
            distance = matrix.read("distance")[0][np.ix_(rows, rows)]
            yield against_neighbours(
                np.where(np.outer(known, known), distance, np.nan), metric_weight(matrix)
            )

    scores, weights = combine(each())
    return standardised(scores, _MATRICES_WEIGHT * np.minimum(weights, 1))


def _compare(job: Job, described: Described, readings: pd.DataFrame, speakers: int) -> tuple[Floats, Floats]:
    """Each pair's cost, and the share of a full measurement that is behind it."""
    exemplars = [
        rows.to_numpy()[:: -(-len(rows) // _EXEMPLARS)] for rows in readings.groupby("unit").groups.values()
    ]
    calls = [
        partial(_usual_costs, described, exemplars[first : first + _PROMPTS_A_TASK])
        for first in range(0, len(exemplars), _PROMPTS_A_TASK)
    ]
    usual = np.concatenate([part.load()["usual"] for part in job.parts("sampling the prompts", calls)])
    blocks = {
        first: np.stack([block.index, block.number - first, block.unit])
        for first, block in readings.groupby(readings.number // _SPEAKERS_A_TILE * _SPEAKERS_A_TILE)
    }
    tiles = list(combinations_with_replacement(blocks, 2))
    calls = [partial(_tile, described, blocks[a], None if a == b else blocks[b], usual) for a, b in tiles]
    cost, frames = np.zeros((2, speakers, speakers), np.float32)
    for (a, b), part in zip(tiles, job.parts("comparing readings", calls), strict=True):
        for whole, tile in zip((cost, frames), part.load().values(), strict=True):
            rows, columns = slice(a, a + tile.shape[0]), slice(b, b + tile.shape[1])
            whole[rows, columns], whole[columns, rows] = tile, tile.T
    frames /= _FULL_FRAMES
    return cost, np.minimum(frames, 1, out=frames)


def _usual_costs(described: Described, exemplars: Sequence[Integers]) -> Arrays:
    outlines = iter(described.outlines(np.concatenate(exemplars)))
    return {"usual": np.array([usual_cost(Takes.of([next(outlines) for _ in rows])) for rows in exemplars])}


def _tile(described: Described, a: Integers, b: Integers | None, usual: Floats) -> Arrays:
    """Each block is three rows: its takes' rows, their speakers within the block, and their prompts."""
    first = Readings(Takes.of(described.outlines(a[0])), a[1], a[2])
    second = first if b is None else Readings(Takes.of(described.outlines(b[0])), b[1], b[2])
    cost, frames = compare_readings(first, second, usual)
    return {"cost": cost, "frames": frames}
