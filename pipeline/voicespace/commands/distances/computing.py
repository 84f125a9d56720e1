"""Compute one metric and its reliability, reusing the earlier result's work.

For a metric that compares every pair, the client joins, corrects and writes one band of rows at a time.
For a vector metric, every step is linear in the number of speakers, and a task or the
client holds one chunk of vectors at a time.
"""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Arrays, Floats, Integers, join, pack, stream, unpack
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.commands.distances.inputs import MetricInputs
from voicespace.data import matrices
from voicespace.data.corpus import Corpus
from voicespace.data.matrices import cut_rows, write_rows
from voicespace.data.speech import Plan, Speeches, make_plans, take_vectors
from voicespace.engine import cluster
from voicespace.engine.building import Job, batches
from voicespace.metrics import corrections
from voicespace.metrics.base import BACKGROUND_SPEAKERS, LANDMARKS, RELIABILITY_SPEAKERS, Metric, VectorMetric
from voicespace.metrics.corrections import reliability, weight
from voicespace.metrics.vectors import exact_distances, exact_matrix
from voicestore.errors import some
from voicestore.files import map_files
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result
from voicestore.store.schema import SCHEMA

_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Background:
    """The corpus-wide parameters of a metric, from when it was last fitted.

    Attributes:
        arrays: What the metric's `background` method returned.
        fitted_on: The keys of all speakers at that time.
    """

    arrays: Arrays
    reliability: float
    fitted_on: list[int]
    phones: list[str]
    usual_units: int

    def is_reusable(self, inputs: MetricInputs) -> bool:
        """Return whether this background can be reused for these inputs.

        The phones must be the same, and over half of both the earlier and the current speakers must be
        unchanged.
        """
        unchanged = len(set(self.fitted_on) & set(inputs.keys))
        mostly = 2 * unchanged > max(len(self.fitted_on), len(inputs.keys))
        return mostly and self.phones == list(inputs.settings.phones)


@dataclass(frozen=True)
class KeptWork:
    """The reusable work of a `distances` result: its background, and each speaker's key and model.

    A vector metric has no `models` here, since its vectors are stored. `result` is set once this is stored.
    """

    background: Background
    keys: list[int]
    models: Sequence[Arrays]
    result: Result | None = None

    def rows_for(self, keys: Sequence[int]) -> Integers:
        """Return the row in the result of each speaker key, or -1 for a new or changed speaker."""
        row = {key: k for k, key in enumerate(self.keys)}
        return np.array([row.get(key, -1) for key in keys])

    def store(self, job: Job) -> None:
        """Write this work to the job's result as `kept_work`, the bytes of a NumPy archive."""
        facts = {name: value for name, value in vars(self.background).items() if name != "arrays"}
        groups: dict[str, dict[str, Any]] = {
            "facts": facts | {"keys": self.keys},
            "background": self.background.arrays,
            "models": pack(self.models) if self.models else {},
        }
        buffer = io.BytesIO()
        np.savez(
            buffer, **{f"{group}/{name}": groups[group][name] for group in groups for name in groups[group]}
        )
        data = np.frombuffer(buffer.getbuffer(), np.int8)
        # In two chunks at least, since a variable of one is loaded whenever its result is opened.
        size = min(_CHUNK_BYTES, len(data) // 2 + 1)
        write_rows(job, "kept_work", len(data), cut_rows(data, size))

    @classmethod
    def of(cls, result: Result) -> "KeptWork":
        """Load the work that `store` wrote to a result."""
        groups: dict[str, Arrays] = {"facts": {}, "background": {}, "models": {}}
        with np.load(io.BytesIO(result.read("kept_work").data)) as archive:
            for path in archive:
                group, _, name = path.partition("/")
                groups[group][name] = archive[path]
        facts = {name: value.tolist() for name, value in groups["facts"].items()}
        keys = facts.pop("keys")
        return cls(Background(groups["background"], **facts), keys, unpack(groups["models"]), result)


@dataclass(frozen=True)
class Fitted:
    """A metric's inputs, with its fitted background.

    Attributes:
        speeches: Every speaker's frames, with the metric's normalisation.
        background: A checkpoint with the background's arrays.
        earlier_rows: Each speaker's row in the `earlier` result, or -1 for a new or changed speaker.
    """

    inputs: MetricInputs
    speeches: Speeches
    background: Checkpoint
    earlier: KeptWork | None
    earlier_rows: Integers


# Half a minute. More would cost time and tell little that cannot be extrapolated.
_FRAMES_A_HALF = 3000


@dataclass(frozen=True)
class Halves:
    """Two disjoint samples of the same speakers' speech, for split-half reliability.

    `parts` is the number of such samples that all of the median speaker's speech would make.
    """

    first: Speeches
    second: Speeches
    parts: float
    # Whether both samples hold all the speech, and the metric itself halves the units.
    in_units: bool = False

    @classmethod
    def of(cls, inputs: MetricInputs, speakers: Sequence[str], reader: Speeches) -> "Halves":
        """Divide these speakers' speech into two halves, with alternate prompts in each.

        If most speakers have only one prompt, each take or its units are cut in two.

        When prompts alternate, each half is limited to about `_FRAMES_A_HALF` frames a speaker. `reader`
        supplies the features and normalisation for both halves.
        """
        utterances = inputs.utterances[inputs.utterances.speaker.isin(speakers)]
        units = None if inputs.units is None else inputs.units[inputs.units.speaker.isin(speakers)]
        if units is not None:
            utterances = utterances[utterances.index.isin(units.index)]
        named = utterances.prompt != ""
        side = np.where(named, pd.factorize(utterances.prompt, sort=True)[0], np.arange(len(named))) % 2
        if (utterances.assign(side=side).groupby("speaker").side.nunique() == 2).mean() >= 0.5:
            shares = [_cap_frames(utterances[side == k]) for k in (0, 1)]
            tables = [(s, None if units is None else units[units.index.isin(s.index)]) for s in shares]
            used = pd.concat(shares).groupby("speaker").frames.sum()
            parts = 2 * float((utterances.groupby("speaker").frames.sum() / used).median())
        elif units is not None:
            both = replace(reader, plans=make_plans(speakers, utterances, units))
            return cls(both, both, 2, in_units=True)
        else:
            tables = [(half, None) for half in _halve_takes(inputs.corpus, utterances, reader)]
            parts = 2
        first, second = (replace(reader, plans=make_plans(speakers, *table)) for table in tables)
        return cls(first, second, parts)

    def reliability(self, metric: Metric, background: Arrays) -> float:
        """Compute the metric on each half, and return its reliability from the two matrices."""
        # No take is screened out here, and a pair of speakers counts if it shares any unit.
        lenient = replace(metric.settings, screen=False, usual_units=0)
        distances = []
        for k, half in enumerate((self.first, self.second)):
            settings = replace(lenient, half=k if self.in_units else None)
            distances.append(_distance_matrix(replace(metric, settings=settings), half, background))
        return reliability(distances[0], distances[1], self.parts)


def _cap_frames(utterances: pd.DataFrame) -> pd.DataFrame:
    """Keep each speaker's takes up to about `_FRAMES_A_HALF` frames.

    Takes are counted in prompt order, so that speakers keep the same prompts.

    The take that crosses the limit is kept whole. The rows are returned in the order of their index.
    """
    ordered = utterances.sort_values("prompt", kind="stable")
    return ordered[ordered.groupby("speaker").frames.cumsum() - ordered.frames < _FRAMES_A_HALF].sort_index()


def _halve_takes(corpus: Corpus, spans: pd.DataFrame, reader: Speeches) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables: the first half of each take's frames, and the second half.

    If the reader has a speaker model, the tables also have the matching audio `clip`.
    """
    half = spans.frames.to_numpy() // 2
    first = spans.assign(frames=half)
    second = first.assign(first_frame=spans.first_frame.to_numpy() + half)
    if reader.model:
        clips = corpus.clips(corpus.takes.loc[spans.index])
        edges = np.array([clip.start for clip in clips]) + np.outer([0, 1, 2], half) / FRAME_RATE
        for piece, begins, ends in zip((first, second), edges, edges[1:], strict=False):
            each = zip(clips, begins, ends, strict=True)
            piece["clip"] = np.array([replace(clip, start=start, end=end) for clip, start, end in each])
    return first, second


def _distance_matrix(metric: Metric, speeches: Speeches, background: Arrays) -> Floats:
    """Return a metric's square distance matrix for this speech, with NaN for speakers who have no data."""
    read = list(speeches)
    models = metric.models(read, background)
    block = metric.block(models, read)
    has_data = np.concatenate([model["usable_frames"] for model in models]) > 0
    distance = metric.compare(block, block, background)["distance"]
    np.fill_diagonal(distance, 0)
    return np.where(has_data & has_data[:, None], distance, np.nan)


_SMALL_POOL = 48
_SMALL_BLOCK = 16
_BLOCK = 128
# About 150 MB of frames. A DTW tile holds two blocks.
_BLOCK_FRAMES = 3_000_000
# Modelling fewer frames takes less time than reading their chunk.
_FEWEST_FRAMES = 2**15


class _Tile(NamedTuple):
    """The stored comparison of the speakers with these indices. It serves for its mirror image too."""

    rows: Integers
    columns: Integers
    part: Checkpoint


def split_blocks(speakers: Integers, frames: Integers) -> list[Integers]:
    """Divide speaker indices into blocks, for one task each. `frames` has every speaker's count."""
    usual = frames.mean()
    return batches(speakers, min(_BLOCK, _BLOCK_FRAMES / usual), least=_FEWEST_FRAMES / usual)


def _tile_side(metric: Metric, frames: Integers) -> int:
    """Return the number of speakers on a side of a tile. `frames` has every speaker's count.

    Large tiles fill the DTW kernel's lanes with takes of similar length. So the side is halved only until its
    frames fit in memory and every worker has a tile.
    """
    side = _SMALL_BLOCK if len(frames) <= _SMALL_POOL else _BLOCK
    while side > 1 and side * frames.mean() > _BLOCK_FRAMES:
        side //= 2
    side *= metric.blocks_a_tile
    workers = cluster.threads()
    while side > 2 * _SMALL_BLOCK and math.comb(math.ceil(len(frames) / side) + 1, 2) < workers:
        side //= 2
    return side


def model_speakers(job: Job, metric: Metric, fitted: Fitted) -> list[Arrays]:
    """Return every speaker's model. Only new or changed speakers are modelled again."""
    blocks = split_blocks(np.flatnonzero(fitted.earlier_rows < 0), fitted.inputs.frames)
    calls = [partial(_fit_models, metric, fitted.speeches.of(block), fitted.background) for block in blocks]
    new = (model for part in job.parts("models", calls) for model in unpack(part.load()))
    kept = fitted.earlier.models if fitted.earlier else []
    return [kept[row] if row >= 0 else next(new) for row in fitted.earlier_rows]


def write_matrix(job: Job, metric: Metric, fitted: Fitted, models: Sequence[Arrays]) -> tuple[Arrays, int]:
    """Compare the speakers' models, and store the distance matrices and pair counts.

    Returns the result's other variables, and the number of ordered pairs that have a distance.

    Only pairs with a new or changed speaker are computed. `distance` is corrected for hubs and `uncorrected`
    is stored too, except under --published. The metric's warnings are passed to the job.
    """
    variables, tiles = _compare_new(job, metric, fitted, models)
    for notice in variables.pop("notices").tolist():
        job.notice(notice)
    count = len(models)
    bands = cut_rows(np.arange(count))
    for name in metric.pair_counts:
        write_rows(job, name, count, (_join_tiles(name, rows, tiles, fitted) for rows in bands))
    usable = np.concatenate([model["usable_frames"] for model in models])
    has_data = usable > 0
    band = lru_cache(1)(lambda k: _join_tiles("distance", bands[k], tiles, fitted))
    near = []
    known_pairs = -int(has_data.sum())
    for k, rows in enumerate(bands):
        known = np.where(has_data, band(k), np.nan)
        near.append(corrections.neighbourhoods(known))
        known_pairs += int(np.isfinite(known[has_data[rows]]).sum())
    if metric.settings.published:
        write_rows(job, "distance", count, map(band, range(len(bands))))
    else:
        write_corrected(
            job, band, corrections.HubCorrection.of(np.hstack(near), has_data, metric.hub_exponent)
        )
    return variables | {"usable_frames": usable[None]}, known_pairs


def write_corrected(job: Job, band: Callable[[int], Floats], correction: corrections.HubCorrection) -> None:
    """Store a matrix as `uncorrected`, and with its hubs corrected as `distance`.

    `band` returns the matrix's band of rows with a given number, as `cut_rows` divides them.
    """
    count = len(correction.scale)
    bands = cut_rows(np.arange(count))
    write_rows(job, "uncorrected", count, map(band, range(len(bands))))
    corrected = (correction.apply(band(k), rows).astype(np.float32) for k, rows in enumerate(bands))
    write_rows(job, "distance", count, corrected)


def compare(
    metric: Metric, background: Checkpoint, rows: Callable[[], Arrays], columns: Callable[[], Arrays] | None
) -> Arrays:
    """Compare two blocks of speakers by a metric, and return that tile of the matrix.

    `rows` and `columns` load the blocks. Without `columns` the tile is on the diagonal, and is made exactly
    symmetric with a zero diagonal.

    The tile has `distance` as float32, and any other arrays that the metric returns, such as pair counts.
    """
    block = rows()
    tile = metric.compare(block, columns() if columns else block, background.load())
    distance = tile["distance"].astype(np.float32)
    if columns is None:
        distance = np.triu(distance, 1)
        distance = distance + distance.T
    return tile | {"distance": distance}


def _fit_models(metric: Metric, speeches: Speeches, background: Checkpoint) -> Arrays:
    """Fit the metric's model of each speaker in `speeches`, and return the models packed."""
    return pack(metric.models(speeches, background.load()))


def _compare_new(
    job: Job, metric: Metric, fitted: Fitted, models: Sequence[Arrays]
) -> tuple[Arrays, list[_Tile]]:
    """Compare the new speakers with everyone. Return the metric's diagnostics, and the tiles.

    Changed speakers count as new. Each pair is in one tile only, and pairs of unchanged speakers are in none.
    The diagnostics cover all speakers, and include the warnings as `notices`.
    """
    is_new = fitted.earlier_rows < 0
    size = _tile_side(metric, fitted.inputs.frames)
    new = batches(np.flatnonzero(is_new), size)
    sides = new + batches(np.flatnonzero(~is_new), size)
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
    diagnose = partial(_run_diagnostics, metric, fitted.background, everyone, fitted.inputs.speakers)
    found, *parts = job.parts("tiles", [diagnose, *calls])
    return found.load(), [_Tile(sides[i], sides[j], part) for (i, j), part in zip(pairs, parts, strict=True)]


def _run_diagnostics(
    metric: Metric, background: Checkpoint, everyone: Checkpoint, speakers: Sequence[str]
) -> Arrays:
    """Return the metric's diagnostic variables for all speakers' models, and its warnings as `notices`."""
    variables, notices = metric.diagnostics(everyone.load(), background.load(), speakers)
    texts = [text.replace("{}", some(names, 10)) for text, names in notices]
    return {**variables, "notices": np.array(texts)}


def _join_tiles(name: str, band: Integers, tiles: Sequence[_Tile], fitted: Fitted) -> NDArray[Any]:
    """Return consecutive rows of the uncorrected `distance`, or of a count, as `name` selects.

    The values come from the tiles and their mirror images, and from the earlier result.
    """
    before = fitted.earlier_rows
    matrix = np.zeros((len(band), len(before)), SCHEMA["distances"][name].dtype)
    old = before >= 0
    if fitted.earlier and (result := fitted.earlier.result) and len(kept := before[band][old[band]]):
        stored = result.array("uncorrected" if name == "distance" and result.has("uncorrected") else name)
        selection: Any = (0, kept) if stored.ndim == 3 else kept
        matrix[np.ix_(old[band], old)] = np.asarray(stored.oindex[selection])[:, before[old]]
    in_band = np.isin(np.arange(len(before)), band)

    def fill(tile: _Tile) -> None:
        if in_band[tile.rows].any() or in_band[tile.columns].any():
            values = tile.part.load([name])[name]
            for rows, columns, each in (tile.rows, tile.columns, values), (tile.columns, tile.rows, values.T):
                matrix[np.ix_(rows[in_band[rows]] - band[0], columns)] = each[in_band[rows]]

    map_files(fill, tiles, fitted.background.path)
    return matrix


_ROWS_AT_ONCE = 512


def write_vectors(job: Job, metric: VectorMetric, fitted: Fitted) -> tuple[dict[str, Any], int]:
    """Compute and store each speaker's vector, and for a small corpus the distance matrices too.

    Returns the result's other variables, and the number of ordered pairs that have a distance.

    Unchanged speakers' vectors are copied from the earlier result. A corpus is small up to
    `matrices.SMALL_POOL` speakers. In a larger one, hubs are measured against a sample of `LANDMARKS`
    speakers.
    """
    inputs = fitted.inputs
    is_new = fitted.earlier_rows < 0
    count = len(is_new)
    by_chunk = cut_rows(np.arange(count), matrices.CHUNK_SPEAKERS)
    blocks = [split_blocks(rows[is_new[rows]], inputs.frames) for rows in by_chunk]
    calls = [
        partial(_compute_vectors, metric, fitted.speeches.of(block), fitted.background)
        for block in chain(*blocks)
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
    has_data = usable > 0
    is_small = count <= matrices.SMALL_POOL

    correction = corrections.HubCorrection(np.ones(count), 0.0)
    if metric.hub_exponent or not has_data.all():
        is_landmark = has_data & (is_small | np.isin(np.arange(count), inputs.shuffled[:LANDMARKS]))
        landmarks = job.part("landmarks")
        each = zip(chunks, by_chunk, strict=True)
        landmarks.save({"vector": np.concatenate([read()[is_landmark[rows]] for read, rows in each])})
        surveys = job.parts(
            "hubs", [partial(_vector_neighbourhoods, read, landmarks, metric.power) for read in chunks]
        )
        near = join([part.load() for part in surveys])["neighbourhoods"].T
        correction = corrections.HubCorrection.of(near, has_data, metric.hub_exponent)
    if is_small:
        matrix = exact_matrix(np.concatenate([read() for read in chunks]), metric.power)
        write_corrected(job, cut_rows(matrix).__getitem__, correction)
    variables = {
        **metric.diagnostics({}, fitted.background.load(), inputs.speakers).variables,
        "usable_frames": [usable],
        "hub_scale": correction.scale,
        "stand_in": correction.stand_in,
        "vector_power": metric.power,
    }
    return variables, int(has_data.sum()) * int(has_data.sum() - 1)


def _compute_vectors(metric: VectorMetric, speeches: Speeches, background: Checkpoint) -> Arrays:
    """Compute the vector of each speaker in `speeches`, and return the concatenated arrays."""
    return join(metric.models(speeches, background.load()))


def _read_chunk(parts: Sequence[Checkpoint], earlier: Result | None, earlier_rows: Integers) -> Floats:
    """Return a chunk of vectors: the new speakers' from `parts`, and the others' from the earlier result.

    `earlier_rows` has each speaker's row in `earlier`, or -1 for a new speaker. The vectors follow its order.
    """
    is_old = earlier_rows >= 0
    pieces = [part.load(["vector"])["vector"] for part in parts]
    if earlier and is_old.any():
        pieces.append(np.asarray(earlier.array("vector").oindex[earlier_rows[is_old].astype(np.intp)]))
    return np.concatenate(pieces)[np.argsort(is_old, kind="stable").argsort()]


def _vector_neighbourhoods(read: Callable[[], Floats], landmarks: Checkpoint, power: float) -> Arrays:
    """Return the `neighbourhoods` of a chunk of vectors among landmark speakers, for hub correction."""
    others = landmarks.load()["vector"]
    bands = cut_rows(read(), _ROWS_AT_ONCE)
    near = [corrections.neighbourhoods(exact_distances(band, others, power)).T for band in bands]
    return {"neighbourhoods": np.concatenate(near)}


def compute_metric(
    name: str, kind: type[Metric], inputs: MetricInputs, earlier: KeptWork | None, job: Job
) -> xr.Dataset:
    """Compute a metric, write the large arrays of its `distances` result, and return the rest.

    Without an earlier result every speaker is new, and the background is fitted first.

    An earlier background and reliability are reused, and only new or changed speakers are computed. The
    work is stored for the next run to extend. The weight follows from the reliability and the share of pairs
    that have a distance, and is 1 under --published.
    """
    metric = kind(inputs.settings)
    speakers = inputs.speakers
    metric.check()
    speeches = replace(inputs.speeches, treatment=inputs.treatment or metric.treatment)
    if speeches.model:
        speeches = replace(speeches, embeddings=take_vectors(job.workspace, inputs.features, speeches.model))
    for notice in inputs.notices:
        job.notice(notice.replace("{}", name))
    if earlier:
        earlier_rows = earlier.rows_for(inputs.keys)
        metric = kind(replace(inputs.settings, usual_units=earlier.background.usual_units))
        shared = job.draft.part("background")
        shared.save(earlier.background.arrays)
    else:
        earlier_rows = np.full(len(speakers), -1)
        sample = speeches.of(inputs.shuffled[:BACKGROUND_SPEAKERS])
        rng = stream(inputs.seed, job.recipe.name)
        (shared,) = job.parts("background", [partial(metric.background, sample, rng)])
    fitted = Fitted(inputs, speeches, shared, earlier, earlier_rows)
    models: list[Arrays] = []

    def write() -> tuple[dict[str, Any], int]:
        """Store the vectors or the matrices, and keep the speakers' models."""
        if isinstance(metric, VectorMetric):
            return write_vectors(job, metric, fitted)
        models.extend(model_speakers(job, metric, fitted))
        return write_matrix(job, metric, fitted, models)

    steps: list[Callable[[], Any]] = [partial(_describe_background, job, metric, fitted), write]
    background, (variables, known_pairs) = cluster.together(job.recipe.name, steps)
    KeptWork(background, inputs.keys, models).store(job)

    speaking = len(speakers) - len(inputs.not_speech)
    coverage = min(known_pairs / max(speaking * (speaking - 1), 1), 1)
    return schema.dataset(
        "distances",
        metric=[name],
        speaker=speakers,
        other=speakers,
        not_speech=np.isin(speakers, inputs.not_speech),
        reliability=[background.reliability],
        pair_coverage=[coverage],
        metric_weight=[1 if metric.settings.published else weight(background.reliability, coverage)],
        **variables,
    ).assign_attrs(computed_speakers=int(np.sum(earlier_rows < 0)), fitted_speakers=len(background.fitted_on))


def _describe_background(job: Job, metric: Metric, fitted: Fitted) -> Background:
    """Return the earlier `Background`, or else the new one with the metric's reliability.

    The reliability is measured on the first `RELIABILITY_SPEAKERS` of the shuffled speakers.
    """
    if fitted.earlier:
        return fitted.earlier.background
    inputs = fitted.inputs
    halved = [inputs.speakers[k] for k in np.sort(inputs.shuffled[:RELIABILITY_SPEAKERS])]
    call = partial(
        _measure_reliability, metric, Halves.of(inputs, halved, fitted.speeches), fitted.background
    )
    (measured,) = job.parts("reliability", [call])
    reliability = float(measured.load()["reliability"])
    settings = metric.settings
    return Background(
        fitted.background.load(), reliability, inputs.keys, [*settings.phones], settings.usual_units
    )


def _measure_reliability(metric: Metric, halves: Halves, background: Checkpoint) -> Arrays:
    """Return the metric's split-half `reliability`, in the form that a task must return."""
    return {"reliability": np.array(halves.reliability(metric, background.load()))}
