"""Find twins, a tile of speakers at a time: by their takes' vectors, their readings and their distances."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, starts_of, unit_length
from voicespace.acoustics.dtw import Takes
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.engine.building import Job
from voicespace.identity import tuned, twins
from voicespace.identity.readings import Readings, compare_readings, outline
from voicespace.identity.twins import PairScores, RankedPairs
from voicespace.identity.vectors import DIMS
from voicespace.stages.identity.judging import Band, Judged
from voicespace.stages.shared.corpus import one_take_each
from voicespace.stages.shared.matrices import SMALL_POOL, StoredMetric, metric_weight
from voicespace.stages.shared.parallel import why_not_parallel
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

# Readings and distances take a hundred times as long as the vectors, and are used up to this many speakers.
MOST_COMPARED = SMALL_POOL
# The most speakers on a side of a tile, with those sources and without.
SIDE, WIDE_SIDE = 512, 2048

_FEWEST_READERS, _TASKS, _MOST_TILES_A_TASK = 5, 256, 16


def choose_readings(job: Job, features: Result, takes: pd.DataFrame) -> pd.DataFrame:
    """Each speaker's takes of their most widely read prompts, with a `unit` number and a `share` to align."""
    chosen = one_take_each(takes)
    chosen = chosen.assign(readers=chosen.groupby("prompt").speaker.transform("size"))
    lengths = chosen.groupby("prompt").speech_frames.transform("median")
    chosen = chosen[(chosen.readers >= _FEWEST_READERS) & (lengths >= tuned.FEWEST_READ_FRAMES)]
    if doubt := why_not_parallel(features, chosen, job.recipe.seed):
        job.notice(f"Readings are not compared, since {doubt}.")
        chosen = chosen[:0]
    chosen = chosen.sort_values(["readers", "prompt"], ascending=[False, True])
    chosen = chosen.groupby("speaker").head(tuned.READ_PROMPTS)
    chosen = chosen[chosen.duplicated("prompt", keep=False)].sort_index()
    # The same share of every reading, so that they end on the same word; but no one take without bound.
    share = np.minimum(
        tuned.READ_FRAMES / lengths[chosen.index], 3 * tuned.READ_FRAMES / chosen.speech_frames
    )
    return chosen.assign(unit=pd.factorize(chosen.prompt, sort=True)[0], share=np.minimum(share, 1))


def find_twins(
    job: Job,
    features: Result,
    judged: Judged,
    readings: pd.DataFrame,
    metrics: Sequence[Result],
    ids: pd.Index,
    beyond: int,
) -> tuple[RankedPairs, float]:
    """Return the pairs above the corpus's threshold and the next `beyond` pairs, and that threshold.

    Args:
        readings: From `choose_readings`.
    """
    if len(ids) < twins.FEWEST_SPEAKERS:
        scores = twins.among_few(judged.counts, judged.bands[0].part.load()["sums"])
        return twins.best_pairs(scores, 0, 0, beyond), tuned.AS_ALIKE
    bands = judged.bands
    if len(readings) or metrics:
        rows = np.array([pd.Index(metric.read("speaker")).get_indexer(ids) for metric in metrics], np.int64)
        rows = rows.reshape(len(metrics), len(ids))
        calls = [
            partial(_extend, band, features, readings[readings.number.isin(band.speakers)], rows)
            for band in bands
        ]
        parts = job.parts("outlining the readings", calls)
        bands = [band._replace(part=part) for band, part in zip(bands, parts, strict=True)]
    tiles = list(combinations_with_replacement(bands, 2))
    # The threshold needs twice as many pairs as there are speakers. A tile keeps eight times its share of
    # them, and has room besides for each of its speakers to be a twin.
    needed = 2 * len(ids) + 1 + beyond
    kept = min(needed, 8 * needed // len(tiles) + len(bands[0].speakers) + beyond)
    size = min(math.ceil(len(tiles) / _TASKS), _MOST_TILES_A_TASK)
    calls = [
        partial(_best_pairs, tiles[first : first + size], metrics, judged.space.share, kept)
        for first in range(0, len(tiles), size)
    ]
    found: list[RankedPairs] = []
    for part in job.parts("comparing the speakers", calls):
        found.append(RankedPairs._make(map(part.load().get, RankedPairs._fields)))
        if sum(len(each.scores) for each in found) > 4 * needed:
            found = [twins.merged(found, needed)]
    pairs = twins.merged(found, needed)
    threshold = twins.twin_threshold(pairs, len(ids))
    return twins.merged([pairs], int(np.sum(pairs.scores > threshold)) + beyond), threshold


def _extend(band: Band, features: Result, readings: pd.DataFrame, rows: Integers) -> Arrays:
    """Return a band's `sums`, the outlines of its readings, and its speakers' `rows` in each metric."""
    read_mfcc, read_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    spans = zip(readings.first_frame, readings.frames, readings.share, strict=True)
    outlines = [outline(read_mfcc(*span), read_speech(*span), share) for *span, share in spans]
    return band.part.load() | {
        "rows": rows[:, band.speakers],
        "outline": np.concatenate([np.empty((0, COEFFICIENTS - 1), np.float32), *outlines]),
        "steps": np.array([len(each) for each in outlines], np.int64),
        "speaker": readings.number.to_numpy() - band.speakers.start,
        "unit": readings.unit.to_numpy(),
    }


def _best_pairs(
    tiles: Sequence[tuple[Band, Band]], metrics: Sequence[Result], share: float, kept: int
) -> Arrays:
    found = [
        twins.best_pairs(_scores(a, b, metrics, share), a.speakers.start, b.speakers.start, kept)
        for a, b in tiles
    ]
    return twins.merged(found, kept * len(tiles))._asdict()


def _scores(a: Band, b: Band, metrics: Sequence[Result], share: float) -> PairScores:
    """`share` is that of the embeddings, as in `Space`."""
    is_diagonal = a == b
    first, second = a.part.load(), b.part.load()

    def known(distance: Floats, rows: Mask | np.bool_, columns: Mask | np.bool_) -> Floats:
        distance[~rows], distance[:, ~columns] = np.nan, np.nan
        if is_diagonal:
            np.fill_diagonal(distance, np.nan)
        return distance

    sources = []
    ours, theirs = (np.hsplit(side["sums"], [DIMS]) for side in (first, second))
    for x, y, weight in zip(
        ours, theirs, (tuned.VECTORS_WEIGHT, tuned.EMBEDDINGS_WEIGHT * share), strict=True
    ):
        if weight:
            distance = known(unit_length(-x) @ unit_length(y).T, x.any(axis=1), y.any(axis=1))
            sources.append(twins.against_neighbours(distance, weight))
    if len(first.get("unit", ())) and len(second["unit"]):
        own = _readings(first)
        cost, frames = compare_readings(
            own, own if is_diagonal else _readings(second), sources[0].scores.shape
        )
        distance = known(cost, frames.any(axis=1), frames.any(axis=0))
        sources.append(twins.unexplained(distance, np.minimum(frames / tuned.FULL_FRAMES, 1)))
    of_metrics = []
    for k, metric in enumerate(metrics):
        rows, columns = first["rows"][k], second["rows"][k]
        distance = StoredMetric(metric).block(rows.clip(0), columns.clip(0))
        of_metrics.append(
            twins.against_neighbours(known(distance, rows >= 0, columns >= 0), metric_weight(metric))
        )
    if of_metrics:
        # The metrics count as one source, since they mostly say the same.
        scores, weights = twins.combine(of_metrics)
        sources.append(twins.standardised(scores, np.asarray(tuned.MATRICES_WEIGHT * np.minimum(weights, 1))))
    return twins.combine(sources)


def _readings(band: Arrays) -> Readings:
    takes = Takes(band["outline"], starts_of(band["steps"]), band["steps"])
    return Readings(takes, band["speaker"], band["unit"])
