"""Compute one metric's matrix: the background, the speakers' models, the tiles, and the corrected rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join, stream
from voicespace.engine.building import Chunk, Job, Task
from voicespace.metrics import hubs
from voicespace.metrics.base import Metric
from voicespace.metrics.reliability import weight
from voicespace.stages.distances import halves, tiles
from voicespace.stages.distances.inputs import MetricInputs
from voicespace.stages.distances.kept import Background, KeptWork
from voicespace.stages.distances.tiles import Pieces, TileSide
from voicespace.stages.shared.voices import Speeches
from voicestore.errors import some
from voicestore.store import schema
from voicestore.store.drafts import Part
from voicestore.store.results import digest

_SAMPLE_SPEAKERS = 128
# 16 MB in a chunk of whole rows.
_BAND_CELLS = 2**22


def compute_matrix(
    name: str, kind: type[Metric], inputs: MetricInputs, earlier: KeptWork | None, job: Job
) -> xr.Dataset:
    """Without an earlier matrix everyone is new, and the background is fitted first."""
    metric = kind(inputs.settings)
    metric.check()
    speeches = replace(inputs.speeches, treatment=inputs.treatment or metric.treatment)
    for notice in inputs.notices:
        job.notice(notice.replace("{}", name))
    if earlier:
        background, earlier_rows = earlier.background, earlier.rows_for(inputs.keys)
        metric = kind(replace(inputs.settings, usual_units=background.usual_units))
        (shared := job.draft.part("background")).save(background.arrays)
    else:
        background, shared = _fit(job, metric, inputs, speeches)
        earlier_rows = np.full(len(inputs.speakers), -1)

    new, old = np.flatnonzero(earlier_rows < 0), np.flatnonzero(earlier_rows >= 0)
    blocks = tiles.blocks_of(new, inputs.frames)
    calls = [partial(_model, metric, speeches.of(block), shared) for block in blocks]
    parts = job.parts("models", calls)
    new_sides = _sides(metric, blocks, parts)
    models = dict(zip(new.tolist(), tiles.load_block(parts)[0], strict=True))
    if earlier:
        models |= {k: earlier.models[earlier_rows[k]] for k in old.tolist()}
    blocks = tiles.blocks_of(old, inputs.frames)
    parts = [job.draft.part(f"kept-{k}") for k in range(len(blocks))]
    for block, part in zip(blocks, parts, strict=True):
        part.save(tiles.block_arrays([models[k] for k in block], speeches.of(block)))
    sides = new_sides + _sides(metric, blocks, parts)
    work = KeptWork(background, inputs.keys, [models[k] for k in range(len(inputs.speakers))])
    work.store(job)

    reader = replace(speeches, plans=[], labels=None, model=None)
    # The half tiles on the diagonal come last, to even out the workers' loads.
    pairs = sorted(((i, j) for i in range(len(new_sides)) for j in range(i, len(sides))), key=_on_diagonal)
    diagnostics = partial(_diagnostics, metric, shared, sides, inputs.speakers)
    calls = [partial(tiles.compare, metric, shared, reader, sides[i], sides[j]) for i, j in pairs]
    found, *compared = job.parts("tiles", [diagnostics, *calls])
    pieces = Pieces(
        [side.speakers for side in sides],
        dict(zip(pairs, compared, strict=True)),
        earlier.result if earlier else None,
        earlier_rows,
    )
    usable = np.concatenate([model["usable_frames"] for model in work.models])
    known_pairs = _write_rows(job, metric, pieces, usable > 0)

    variables = found.load()
    for notice in variables.pop("notices").tolist():
        job.notice(notice)
    speaking = len(inputs.speakers) - len(inputs.not_speech)
    coverage = min(known_pairs / max(speaking * (speaking - 1), 1), 1)
    return schema.dataset(
        "distances",
        metric=[name],
        speaker=inputs.speakers,
        other=inputs.speakers,
        usable_frames=[usable],
        not_speech=np.isin(inputs.speakers, inputs.not_speech),
        reliability=[background.reliability],
        pair_coverage=[coverage],
        metric_weight=[1 if inputs.settings.published else weight(background.reliability, coverage)],
        **variables,
    ).assign_attrs(computed_speakers=len(new), fitted_speakers=len(background.fitted_on))


def _fit(job: Job, metric: Metric, inputs: MetricInputs, everyone: Speeches) -> tuple[Background, Part]:
    """The background, and the part that holds its arrays. The sample follows the speakers' names alone."""
    speakers, seed = inputs.speakers, job.recipe.seed
    sample = sorted(np.flatnonzero(inputs.frames).tolist(), key=lambda k: digest([seed, speakers[k]]))
    speeches = everyone.of(np.array(sample[:_SAMPLE_SPEAKERS]))
    (shared,) = job.parts("background", [partial(metric.background, speeches, stream(seed, job.recipe.name))])
    two = halves.Halves.of(inputs, [speakers[k] for k in sorted(sample[: halves.SPEAKERS])], everyone)
    (measured,) = job.parts("reliability", [partial(_reliability, metric, two, shared)])
    reliability, settings = float(measured.load()["reliability"]), metric.settings
    return Background(
        shared.load(), reliability, inputs.keys, [*settings.phones], settings.usual_units
    ), shared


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
    speakers = len(has_data)
    height = min(speakers, max(1, _BAND_CELLS // speakers))
    bands = np.split(np.arange(speakers), range(height, speakers, height))
    parts = job.parts("neighbours", [partial(_survey, pieces, rows, has_data) for rows in bands])
    surveyed = join([part.load() for part in parts])
    near = surveyed["neighbourhoods"].T
    correction = partial(hubs.corrected, has_data=has_data, everyones=near, exponent=metric.hub_exponent)
    correct = None if metric.settings.published else correction
    matrices = ["distance", "uncorrected"] if correct else ["distance"]
    for name in matrices:
        job.declare(name, (1, speakers, speakers), (1, height, speakers))
    for name in metric.pair_counts:
        job.declare(name, (speakers, speakers), (height, speakers))
    tasks = []
    for k, rows in enumerate(bands):
        chunks: list[Chunk] = [(name, (0, k, 0)) for name in matrices]
        chunks += [(name, (k, 0)) for name in metric.pair_counts]
        tasks.append(Task(partial(_rows, pieces, rows, correct, chunks), chunks=chunks))
    job.run("rows", tasks)
    return int(surveyed["known"].sum())


def _reliability(metric: Metric, two: halves.Halves, background: Part) -> Arrays:
    return {"reliability": np.array(two.reliability(metric, background.load()))}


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
    return {"neighbourhoods": hubs.neighbourhoods(band, rows, has_data).T, "known": known * has_data[rows]}


def _rows(
    pieces: Pieces,
    rows: Integers,
    correct: Callable[[Floats, Integers], Floats] | None,
    chunks: Sequence[Chunk],
) -> dict[Chunk, Any]:
    band = pieces.band(rows, "distance")
    distance = correct(band, rows).astype(np.float32) if correct else band
    matrices = {"distance": distance[None], "uncorrected": band[None]}
    return {
        (name, at): matrices[name] if name in matrices else pieces.band(rows, name) for name, at in chunks
    }
