"""Any metric's matrix: a background, then models by block of speakers, then upper-triangle tiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Arrays, Integers, join, stream
from voicespace.engine.building import Chunk, Job, Task
from voicespace.metrics.base import Metric
from voicespace.stages.shared.voices import Voices
from voicestore.store.drafts import Part
from voicestore.store.results import digest

_SAMPLE_SPEAKERS = 128
# About 150 MB of frames. A tile holds two blocks.
_BLOCK_FRAMES = 3_000_000
# The arrays of a model that the client sees.
_SUMMARY = ("usable_frames", "vowel_frames", "set_aside", "set_aside_count")


@dataclass(frozen=True)
class Models:
    background: Part
    blocks: Sequence[Part]
    size: int
    summary: Arrays


def block_size(speakers: int, frames_each: float) -> int:
    """Larger blocks fill the lanes better, and smaller ones give a small pool several tiles.

    It depends on the corpus alone, never on the workers.
    """
    size = 16 if speakers <= 128 else 64 if speakers <= 512 else 128
    while size > 1 and size * frames_each > _BLOCK_FRAMES:
        size //= 2
    return min(size, speakers)


def model_speakers(
    job: Job, metric: Metric, speakers: Sequence[str], voices: Voices, data: Integers
) -> Models:
    """`data` is how many frames each speaker has for this metric; those with none are not sampled."""
    ranked = sorted(np.flatnonzero(data).tolist(), key=lambda k: digest([job.recipe.seed, speakers[k]]))
    sample = replace(voices, plans=[voices.plans[k] for k in ranked[:_SAMPLE_SPEAKERS]])
    (background,) = job.parts(
        "background", [partial(metric.background, sample, stream(job.recipe.seed, job.recipe.name))]
    )
    size = block_size(len(speakers), float(data.mean()))
    firsts = range(0, len(speakers), size)
    blocks = job.parts("models", [partial(_model, metric, voices[k : k + size], background) for k in firsts])
    return Models(background, blocks, size, join([block.load(_SUMMARY) for block in blocks]))


def tile_tasks(metric: Metric, models: Models, variables: Sequence[str]) -> list[Task]:
    """One task writes a tile and its mirror image. The full tiles come first, and the half ones last."""
    tiles = [(i, j) for i in range(len(models.blocks)) for j in range(i, len(models.blocks))]
    tasks = []
    for i, j in sorted(tiles, key=lambda tile: tile[0] == tile[1]):
        chunks = {
            _chunk(name, *tile): (name, tile != (i, j)) for name in variables for tile in ((i, j), (j, i))
        }
        call: Callable[[], Any] = partial(
            _tile, metric, models.background, models.blocks[i], models.blocks[j], chunks
        )
        tasks.append(Task(call, chunks=list(chunks)))
    return tasks


def fill_matrix(job: Job, metric: Metric, models: Models, extra: Sequence[str] = ()) -> None:
    """Compute `distance`, and any `extra` speaker-by-speaker variables that `compare` returns."""
    speakers, size = len(models.summary["usable_frames"]), models.size
    job.declare("distance", (1, speakers, speakers), (1, size, size))
    for name in extra:
        job.declare(name, (speakers, speakers), (size, size))
    job.run("tiles", tile_tasks(metric, models, ["distance", *extra]))


def _chunk(name: str, i: int, j: int) -> Chunk:
    return name, (0, i, j) if name == "distance" else (i, j)


def _model(metric: Metric, voices: Voices, background: Part) -> Arrays:
    shared = background.load()
    return metric.sift(join([metric.model(voice, shared) for voice in voices]), shared)


def _tile(
    metric: Metric, background: Part, rows: Part, columns: Part, chunks: Mapping[Chunk, tuple[str, bool]]
) -> dict[Chunk, Any]:
    a = rows.load()
    values = metric.compare(a, a if rows == columns else columns.load(), background.load())
    if rows == columns:
        upper = np.triu(values["distance"], 1)
        values["distance"] = upper + upper.T
    tiles = {
        chunk: values[name].T if mirrored else values[name] for chunk, (name, mirrored) in chunks.items()
    }
    return {chunk: tile[None] if chunk[0] == "distance" else tile for chunk, tile in tiles.items()}
