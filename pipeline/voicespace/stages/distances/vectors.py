"""Write a vector metric: the speakers' vectors in chunks, their hubs, and for a small pool their matrix.

Every step is linear in the speakers. In a large pool, a task or the client holds one chunk at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, join
from voicespace.engine.building import Job
from voicespace.metrics import hubs
from voicespace.metrics.base import VectorMetric
from voicespace.metrics.tuning import LANDMARKS
from voicespace.metrics.vectors import exact_distances, exact_matrix
from voicespace.stages.distances.kept import Fitted
from voicespace.stages.distances.tiles import blocks_of, write_corrected
from voicespace.stages.shared import matrices
from voicespace.stages.shared.matrices import cut_rows, write_rows
from voicespace.stages.shared.voices import Speeches
from voicestore.store.drafts import Part
from voicestore.store.results import Result

_ROWS_AT_ONCE = 512


def write_vectors(job: Job, metric: VectorMetric, fitted: Fitted) -> tuple[dict[str, Any], int]:
    """Store everyone's vector. Return the other variables, and how many ordered pairs have a distance."""
    inputs, is_new = fitted.inputs, fitted.earlier_rows < 0
    count = len(is_new)
    by_chunk = cut_rows(np.arange(count), matrices.CHUNK_SPEAKERS)
    blocks = [blocks_of(rows[is_new[rows]], inputs.frames) for rows in by_chunk]
    calls = [
        partial(_models, metric, fitted.speeches.of(block), fitted.background) for block in chain(*blocks)
    ]
    parts = job.parts("models", calls)

    earlier = fitted.earlier.result if fitted.earlier else None
    remaining = iter(parts)
    chunks = [
        partial(_read_chunk, list(islice(remaining, len(own))), earlier, fitted.earlier_rows[rows])
        for rows, own in zip(by_chunk, blocks, strict=True)
    ]
    write_rows(job, "vector", count, (read() for read in chunks))
    usable = earlier.read("usable_frames")[0, fitted.earlier_rows] if earlier else np.zeros(count, np.int64)
    if parts:
        usable[is_new] = join([part.load(["usable_frames"]) for part in parts])["usable_frames"]
    has_data, is_small = usable > 0, count <= matrices.SMALL_POOL

    correction = hubs.HubCorrection(np.ones(count), 0.0)
    if metric.hub_exponent or not has_data.all():
        is_landmark = has_data & (is_small | np.isin(np.arange(count), inputs.shuffled[:LANDMARKS]))
        landmarks = job.part("landmarks")
        each = zip(chunks, by_chunk, strict=True)
        landmarks.save({"vector": np.concatenate([read()[is_landmark[rows]] for read, rows in each])})
        surveys = job.parts("hubs", [partial(_survey, read, landmarks, metric.power) for read in chunks])
        near = join([part.load() for part in surveys])["neighbourhoods"].T
        correction = hubs.HubCorrection.of(near, has_data, metric.hub_exponent)
    if is_small:
        write_corrected(
            job, exact_matrix(np.concatenate([read() for read in chunks]), metric.power), correction
        )
    variables = {
        **metric.diagnostics({}, fitted.background.load(), inputs.speakers).variables,
        "usable_frames": [usable],
        "hub_scale": correction.scale,
        "stand_in": correction.stand_in,
        "vector_power": metric.power,
    }
    return variables, int(has_data.sum()) * int(has_data.sum() - 1)


def _models(metric: VectorMetric, speeches: Speeches, background: Part) -> Arrays:
    return join(metric.models(speeches, background.load()))


def _read_chunk(parts: Sequence[Part], earlier: Result | None, earlier_rows: Integers) -> Floats:
    """Return a chunk of vectors: the new speakers' from `parts`, and the others' from the earlier result."""
    is_old = earlier_rows >= 0
    pieces = [part.load(["vector"])["vector"] for part in parts]
    if earlier and is_old.any():
        pieces.append(np.asarray(earlier.array("vector").oindex[earlier_rows[is_old].astype(np.intp)]))
    return np.concatenate(pieces)[np.argsort(is_old, kind="stable").argsort()]


def _survey(read: Callable[[], Floats], landmarks: Part, power: float) -> Arrays:
    others = landmarks.load()["vector"]
    bands = cut_rows(read(), _ROWS_AT_ONCE)
    near = [hubs.neighbourhoods(exact_distances(band, others, power)).T for band in bands]
    return {"neighbourhoods": np.concatenate(near)}
