"""Write a matrix metric. Tasks model the speakers and compare tiles of them, and the client joins the tiles.

The client holds one square array at a time, and corrects and writes it band by band.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join
from voicespace.engine.building import Job
from voicespace.metrics import hubs
from voicespace.metrics.base import Metric
from voicespace.stages.distances.kept import Fitted, pack, unpack
from voicespace.stages.shared.matrices import cut_rows, write_rows
from voicespace.stages.shared.voices import Plan, Speeches
from voicestore.errors import some
from voicestore.store.drafts import Part
from voicestore.store.schema import SCHEMA

_SMALL_POOL, _SMALL_BLOCK, _BLOCK = 48, 16, 128
# About 150 MB of frames. A DTW tile holds two blocks.
_BLOCK_FRAMES = 3_000_000


class _Tile(NamedTuple):
    """The stored comparison of the speakers with these indices. It serves for its mirror image too."""

    rows: Integers
    columns: Integers
    part: Part


def blocks_of(speakers: Integers, frames: Integers, times: int = 1) -> list[Integers]:
    """Cut speakers into pieces of `times` blocks, by everyone's number of frames and not by the workers.

    Large blocks fill the DTW kernel's lanes with takes of like length. A small pool is quick anyway, and
    gets small ones, so that several workers can share it.
    """
    size = _SMALL_BLOCK if len(frames) <= _SMALL_POOL else _BLOCK
    while size > 1 and size * frames.mean() > _BLOCK_FRAMES:
        size //= 2
    return cut_rows(speakers, size * times) if len(speakers) else []


def model_speakers(job: Job, metric: Metric, fitted: Fitted) -> list[Arrays]:
    """Return everyone's model. Only the speakers who are new or have changed are modelled."""
    blocks = blocks_of(np.flatnonzero(fitted.earlier_rows < 0), fitted.inputs.frames)
    calls = [partial(_model, metric, fitted.speeches.of(block), fitted.background) for block in blocks]
    new = (model for part in job.parts("models", calls) for model in unpack(part.load()))
    kept = fitted.earlier.models if fitted.earlier else []
    return [kept[row] if row >= 0 else next(new) for row in fitted.earlier_rows]


def write_matrix(job: Job, metric: Metric, fitted: Fitted, models: Sequence[Arrays]) -> tuple[Arrays, int]:
    """Store the square arrays. Return the other variables, and how many ordered pairs have a distance."""
    variables, tiles = _compare_new(job, metric, fitted, models)
    for notice in variables.pop("notices").tolist():
        job.notice(notice)
    for name in metric.pair_counts:
        write_rows(job, name, len(models), cut_rows(_join_tiles(name, tiles, fitted)))
    usable = np.concatenate([model["usable_frames"] for model in models])
    matrix = _join_tiles("distance", tiles, fitted)
    near, known_pairs = _survey(matrix, usable > 0)
    if metric.settings.published:
        write_rows(job, "distance", len(matrix), cut_rows(matrix))
    else:
        write_corrected(job, matrix, hubs.HubCorrection.of(near, usable > 0, metric.hub_exponent))
    return variables | {"usable_frames": usable[None]}, known_pairs


def write_corrected(job: Job, matrix: Floats, correction: hubs.HubCorrection) -> None:
    """Store a matrix as `uncorrected`, and with its hubs corrected as `distance`."""
    write_rows(job, "uncorrected", len(matrix), cut_rows(matrix))
    bands = map(correction.applied, cut_rows(matrix), cut_rows(np.arange(len(matrix))))
    write_rows(job, "distance", len(matrix), (band.astype(np.float32) for band in bands))


def compare(
    metric: Metric, background: Part, rows: Callable[[], Arrays], columns: Callable[[], Arrays] | None
) -> Arrays:
    """Return one tile. Without `columns` it is on the diagonal: exactly symmetric, with a zero diagonal."""
    block = rows()
    tile = metric.compare(block, columns() if columns else block, background.load())
    distance = tile["distance"].astype(np.float32)
    if columns is None:
        distance = np.triu(distance, 1)
        distance = distance + distance.T
    return tile | {"distance": distance}


def _model(metric: Metric, speeches: Speeches, background: Part) -> Arrays:
    return pack(metric.models(speeches, background.load()))


def _compare_new(
    job: Job, metric: Metric, fitted: Fitted, models: Sequence[Arrays]
) -> tuple[Arrays, list[_Tile]]:
    """Compare the new speakers with everyone. Return the metric's diagnostics, and the tiles."""
    is_new, frames = fitted.earlier_rows < 0, fitted.inputs.frames
    new = blocks_of(np.flatnonzero(is_new), frames, metric.blocks_a_tile)
    sides = new + blocks_of(np.flatnonzero(~is_new), frames, metric.blocks_a_tile)
    blocks: list[Callable[[], Arrays]] = []
    for side in sides:
        plans = [Plan(fitted.speeches.plans[k].utterances) for k in side]
        speeches = replace(fitted.speeches, plans=plans, labels=None, model=None)
        blocks.append(partial(metric.block, [models[k] for k in side], speeches))
    # A side that is in several tiles is prepared once. The new sides come first.
    reused = len(sides) if len(new) > 1 else len(new) if len(sides) > 1 else 0
    blocks[:reused] = [part.load for part in job.parts("blocks", blocks[:reused])]
    # The half tiles on the diagonal come last, to even out the workers' loads.
    pairs = [(i, j) for i in range(len(new)) for j in range(i + 1, len(sides))]
    pairs += [(i, i) for i in range(len(new))]
    calls = [
        partial(compare, metric, fitted.background, blocks[i], None if i == j else blocks[j])
        for i, j in pairs
    ]
    everyone = job.part("everyone")
    everyone.save(join(models))
    diagnose = partial(_diagnostics, metric, fitted.background, everyone, fitted.inputs.speakers)
    found, *parts = job.parts("tiles", [diagnose, *calls])
    return found.load(), [_Tile(sides[i], sides[j], part) for (i, j), part in zip(pairs, parts, strict=True)]


def _diagnostics(metric: Metric, background: Part, everyone: Part, speakers: Sequence[str]) -> Arrays:
    variables, notices = metric.diagnostics(everyone.load(), background.load(), speakers)
    texts = [text.replace("{}", some(names, 10)) for text, names in notices]
    return {**variables, "notices": np.array(texts)}


def _join_tiles(name: str, tiles: Sequence[_Tile], fitted: Fitted) -> NDArray[Any]:
    """Return the whole uncorrected `distance`, or a count, from the tiles and from the earlier result."""
    before = fitted.earlier_rows
    matrix = np.zeros((len(before), len(before)), SCHEMA["distances"][name].dtype)
    old = np.flatnonzero(before >= 0)
    if fitted.earlier and (result := fitted.earlier.result) and len(old):
        stored = result.array("uncorrected" if name == "distance" and result.has("uncorrected") else name)
        for rows in cut_rows(old):
            selection: Any = (0, before[rows]) if stored.ndim == 3 else before[rows]
            matrix[np.ix_(rows, old)] = np.asarray(stored.oindex[selection])[:, before[old]]
    for rows, columns, part in tiles:
        tile = part.load([name])[name]
        matrix[np.ix_(rows, columns)] = tile
        matrix[np.ix_(columns, rows)] = tile.T
    return matrix


def _survey(matrix: Floats, has_data: Mask) -> tuple[Floats, int]:
    """Return everyone's `neighbourhoods`, and how many ordered pairs with data have a distance."""
    near, known_pairs = [], -int(has_data.sum())
    for band, own_data in zip(cut_rows(matrix), cut_rows(has_data), strict=True):
        band = np.where(has_data, band, np.nan)
        near.append(hubs.neighbourhoods(band))
        known_pairs += int(np.isfinite(band[own_data]).sum())
    return np.hstack(near), known_pairs
