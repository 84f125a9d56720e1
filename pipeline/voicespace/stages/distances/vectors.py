"""Write a vector metric: the speakers' vectors in chunks, their hubs, and for a small pool their matrix.

Every step is linear in the speakers, and no task is told of more than one chunk of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join
from voicespace.engine.building import Chunk, Job, Task
from voicespace.metrics import hubs
from voicespace.metrics.base import VectorMetric
from voicespace.metrics.tuning import LANDMARKS
from voicespace.metrics.vectors import exact_distances, exact_matrix
from voicespace.stages.distances.kept import Fitted, Written
from voicespace.stages.distances.tiles import blocks_of
from voicespace.stages.shared import matrices
from voicespace.stages.shared.matrices import StoredMetric, declare_bands, declare_vectors
from voicespace.stages.shared.voices import Speeches
from voicestore.store.drafts import Part

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class _ChunkOfVectors:
    """Where some speakers' vectors are: the new ones' in `parts`, and the others' in the earlier result."""

    parts: Sequence[Part]
    earlier: StoredMetric | None
    earlier_rows: Integers

    def values(self) -> Floats:
        old = self.earlier_rows >= 0
        pieces = [part.load(["vector"])["vector"] for part in self.parts]
        if self.earlier and old.any():
            pieces.append(self.earlier.vectors(self.earlier_rows[old]).values)
        return np.concatenate(pieces)[np.argsort(old, kind="stable").argsort()]


def write_vectors(job: Job, metric: VectorMetric, fitted: Fitted) -> Written:
    """Compute the new speakers' vectors, and store everyone's."""
    inputs, new = fitted.inputs, fitted.earlier_rows < 0
    everyone = np.arange(len(new))
    by_chunk = np.split(everyone, range(matrices.CHUNK_SPEAKERS, len(new), matrices.CHUNK_SPEAKERS))
    blocks = [blocks_of(rows[new[rows]], inputs.frames) for rows in by_chunk]
    calls = [
        partial(_models, metric, fitted.speeches.of(b), fitted.background) for own in blocks for b in own
    ]
    parts = job.parts("models", calls)

    result = fitted.earlier and fitted.earlier.result
    usable = result.read("usable_frames")[0, fitted.earlier_rows] if result else np.zeros(len(new), np.int64)
    if parts:
        usable[new] = join([part.load(["usable_frames"]) for part in parts])["usable_frames"]
    earlier, remaining = StoredMetric(result) if result else None, iter(parts)
    chunks = [
        _ChunkOfVectors([next(remaining) for _ in own], earlier, fitted.earlier_rows[rows])
        for rows, own in zip(by_chunk, blocks, strict=True)
    ]
    has_data, is_small = usable > 0, len(new) <= matrices.SMALL_POOL

    is_landmark = has_data & (is_small | np.isin(everyone, inputs.shuffled[:LANDMARKS]))
    declare_vectors(job, len(new), chunks[0].values().shape[1])
    tasks = [
        Task(partial(_gather, chunks[k], k, is_landmark[rows]), job.part(f"chunk-{k}"), [("vector", (k, 0))])
        for k, rows in enumerate(by_chunk)
    ]
    job.run("vectors", tasks)
    correction = hubs.HubCorrection(np.ones(len(new)), 0.0)
    if metric.hub_exponent or not has_data.all():
        (landmarks := job.part("landmarks")).save(join([task.part.load() for task in tasks if task.part]))
        surveys = job.parts("hubs", [partial(_survey, each, landmarks, metric.power) for each in chunks])
        near = join([part.load() for part in surveys])["neighbourhoods"].T
        correction = hubs.HubCorrection.of(near, has_data, metric.hub_exponent)

    if is_small:
        bands = declare_bands(job, ["distance", "uncorrected"], len(new))
        written = [(name, (0, k, 0)) for k in range(len(bands)) for name in ("distance", "uncorrected")]
        job.run("rows", [Task(partial(_matrices, chunks, metric.power, correction, bands), chunks=written)])
    variables = {
        **metric.diagnostics({}, fitted.background.load(), inputs.speakers).variables,
        "usable_frames": [usable],
        "hub_scale": correction.scale,
        "stand_in": correction.stand_in,
        "vector_power": metric.power,
    }
    return Written(variables, int(has_data.sum()) * int(has_data.sum() - 1))


def _models(metric: VectorMetric, speeches: Speeches, background: Part) -> Arrays:
    return join(metric.models(speeches, background.load()))


def _gather(chunk: _ChunkOfVectors, number: int, is_landmark: Mask) -> dict[Chunk | str, Floats]:
    values = chunk.values()
    return {("vector", (number, 0)): values, "vector": values[is_landmark]}


def _survey(chunk: _ChunkOfVectors, landmarks: Part, power: float) -> Arrays:
    values, others = chunk.values(), landmarks.load()["vector"]
    bands = np.split(values, range(_ROWS_AT_ONCE, len(values), _ROWS_AT_ONCE))
    near = [hubs.neighbourhoods(exact_distances(band, others, power)).T for band in bands]
    return {"neighbourhoods": np.concatenate(near)}


def _matrices(
    chunks: Sequence[_ChunkOfVectors], power: float, correction: hubs.HubCorrection, bands: Sequence[Integers]
) -> dict[Chunk, Floats]:
    matrix = exact_matrix(np.concatenate([chunk.values() for chunk in chunks]), power)
    arrays: dict[Chunk, Floats] = {}
    for k, rows in enumerate(bands):
        arrays["uncorrected", (0, k, 0)] = band = matrix[rows[0] : rows[-1] + 1]
        arrays["distance", (0, k, 0)] = correction.applied(band, rows).astype(np.float32)
    return arrays
