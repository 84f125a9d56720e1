"""Write a matrix metric: the speakers' models, the tiles that compare them, and the corrected rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Arrays, Integers, Mask, join
from voicespace.engine.building import Chunk, Job, Task
from voicespace.metrics import hubs
from voicespace.metrics.base import Metric
from voicespace.stages.distances import tiles
from voicespace.stages.distances.kept import Fitted, Written
from voicespace.stages.distances.tiles import Pieces, TileSide
from voicespace.stages.shared.matrices import declare_bands
from voicespace.stages.shared.voices import Speeches
from voicestore.errors import some
from voicestore.store.drafts import Part


def write_matrix(job: Job, metric: Metric, fitted: Fitted) -> Written:
    """Compare the new speakers with everyone, and store the whole matrix."""
    inputs, speeches, shared, earlier = fitted.inputs, fitted.speeches, fitted.background, fitted.earlier
    new, old = np.flatnonzero(fitted.earlier_rows < 0), np.flatnonzero(fitted.earlier_rows >= 0)
    blocks = tiles.blocks_of(new, inputs.frames)
    parts = job.parts("models", [partial(_model, metric, speeches.of(block), shared) for block in blocks])
    new_sides = _sides(metric, blocks, parts)
    models = dict(zip(new.tolist(), tiles.load_block(parts)[0], strict=True))
    if earlier:
        models |= {k: earlier.models[fitted.earlier_rows[k]] for k in old.tolist()}
    blocks = tiles.blocks_of(old, inputs.frames)
    parts = [job.draft.part(f"kept-{k}") for k in range(len(blocks))]
    for block, part in zip(blocks, parts, strict=True):
        part.save(tiles.block_arrays([models[k] for k in block], speeches.of(block)))
    sides = new_sides + _sides(metric, blocks, parts)

    reader = replace(speeches, plans=[], labels=None, model=None)
    # A side that is in several tiles is prepared once. The new ones come first.
    reused = sides if len(new_sides) > 1 else new_sides if len(sides) > 1 else []
    ready = job.parts("blocks", [partial(tiles.block_of, metric, reader, side) for side in reused])
    sides[: len(ready)] = [side._replace(prepared=part) for side, part in zip(reused, ready, strict=True)]
    # The half tiles on the diagonal come last, to even out the workers' loads.
    pairs = sorted(((i, j) for i in range(len(new_sides)) for j in range(i, len(sides))), key=_on_diagonal)
    diagnostics = partial(_diagnostics, metric, shared, sides, inputs.speakers)
    calls = [partial(tiles.compare, metric, shared, reader, sides[i], sides[j]) for i, j in pairs]
    found, *compared = job.parts("tiles", [diagnostics, *calls])
    pieces = Pieces(
        [side.speakers for side in sides],
        dict(zip(pairs, compared, strict=True)),
        earlier.result if earlier else None,
        fitted.earlier_rows,
    )
    in_order = [models[k] for k in range(len(inputs.speakers))]
    usable = np.concatenate([model["usable_frames"] for model in in_order])
    known_pairs = _write_rows(job, metric, pieces, usable > 0)

    variables = found.load()
    for notice in variables.pop("notices").tolist():
        job.notice(notice)
    return Written(variables | {"usable_frames": usable[None]}, known_pairs, in_order)


def _sides(metric: Metric, blocks: Sequence[Integers], parts: Sequence[Part]) -> list[TileSide]:
    step = metric.blocks_a_tile
    return [
        TileSide(np.concatenate(blocks[k : k + step]), parts[k : k + step])
        for k in range(0, len(blocks), step)
    ]


def _on_diagonal(pair: tuple[int, int]) -> bool:
    return pair[0] == pair[1]


def _write_rows(job: Job, metric: Metric, pieces: Pieces, has_data: Mask) -> int:
    """Write the matrices band by band, and return how many ordered pairs have evidence.

    Correcting hubs takes two passes, since a row's correction depends on every other row.
    """
    matrices = ["distance"] if metric.settings.published else ["distance", "uncorrected"]
    bands = declare_bands(job, [*matrices, *metric.pair_counts], len(has_data))
    parts = job.parts("neighbours", [partial(_survey, pieces.around(rows), rows, has_data) for rows in bands])
    surveyed = join([part.load() for part in parts])
    correction = hubs.HubCorrection.of(surveyed["neighbourhoods"].T, has_data, metric.hub_exponent)
    correct = None if metric.settings.published else correction
    tasks = []
    for k, rows in enumerate(bands):
        chunks: list[Chunk] = [(name, (0, k, 0)) for name in matrices]
        chunks += [(name, (k, 0)) for name in metric.pair_counts]
        tasks.append(Task(partial(_rows, pieces.around(rows), rows, correct, chunks), chunks=chunks))
    job.run("rows", tasks)
    return int(surveyed["known"].sum())


def _model(metric: Metric, speeches: Speeches, background: Part) -> Arrays:
    return tiles.block_arrays(metric.models(speeches, background.load()), speeches)


def _diagnostics(
    metric: Metric, background: Part, sides: Sequence[TileSide], speakers: Sequence[str]
) -> Arrays:
    models, _ = tiles.load_block([part for side in sides for part in side.parts])
    order = np.concatenate([side.speakers for side in sides]).argsort()
    variables, notices = metric.diagnostics(join([models[k] for k in order]), background.load(), speakers)
    return {
        **variables,
        "notices": np.array([text.replace("{}", some(names, 10)) for text, names in notices]),
    }


def _survey(pieces: Pieces, rows: Integers, has_data: Mask) -> Arrays:
    band = pieces.band(rows, "distance")
    known = (np.isfinite(band) & has_data).sum(axis=1) - 1
    near = hubs.neighbourhoods(np.where(has_data, band, np.nan))
    return {"neighbourhoods": near.T, "known": known * has_data[rows]}


def _rows(
    pieces: Pieces,
    rows: Integers,
    correct: hubs.HubCorrection | None,
    chunks: Sequence[Chunk],
) -> dict[Chunk, Any]:
    band = pieces.band(rows, "distance")
    distance = correct.applied(band, rows).astype(np.float32) if correct else band
    matrices = {"distance": distance[None], "uncorrected": band[None]}
    return {
        (name, at): matrices[name] if name in matrices else pieces.band(rows, name) for name, at in chunks
    }
