"""Gather the metrics and speaker table to choose from, and store what is chosen."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask
from voicespace.choosing.attributes import NameResolver, given_table
from voicespace.data import matrices
from voicespace.data.copies import find_ties
from voicespace.data.corpus import Corpus
from voicespace.data.matrices import (
    BUILT_IN_METRICS,
    StoredMetric,
    current_matrices,
    metric_order,
    stored_metrics,
    vector_dataset,
    vectors_in,
)
from voicespace.data.refreshing import prepare_choice
from voicespace.data.speakers import add_columns, overlay_columns, speaker_table, speaker_table_digest
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, Task, build
from voicespace.engine.options import is_path, known
from voicespace.metrics.corrections import goal_weights
from voicespace.metrics.vectors import Vectors, exact_matrix, mean_directions
from voicespace.selection.quality import Call, Distances, MatrixDistances, Reordered, Run, SpeakerPool
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate
from voicestore.ids import Ids, distinct, one_spelling
from voicestore.inputs.embeddings import LabelledRows, check_count, check_square, read_rows, rows_by_id
from voicestore.inputs.speakers import join_speakers, speaker_dataset
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import MARKER, Workspace, can_be_workspace

# Sums and squares of distances outside this range would overflow or vanish.
_LARGEST = 1e100
_LEAST_LARGEST = 1e-100

Compute = Callable[[Run], xr.Dataset]

log = logging.getLogger("voicespace")

# A metric is used to find speakers with little data only if it has data for this fraction of the speakers
# whom any metric knows.
_NEARLY_EVERYONE = 0.9


@dataclass(frozen=True)
class PoolMetric:
    """One metric's distances between speakers, with its weights and reliability.

    Attributes:
        file: The user's file that it was read from.
        tree: For `hmm`, a row for each merge of its clusters: the two children, and the reference speaker.
        indices: Each speaker's index in `distances`, if that has another order than `speakers`.
        manner_weight: Its weight as a metric of speaking style and channel.
    """

    speakers: list[str]
    distances: Distances
    file: PathLike | None = None
    weight: float = 1.0
    reliability: float = np.nan
    usable_frames: Integers | None = None
    tree: Integers | None = None
    indices: Integers | None = None
    manner_weight: float = 0.0

    def among(self, pool: list[str], name: str) -> "PoolMetric":
        """Return this metric for the speakers of `pool`, in their order. A missing speaker is an error.

        Other speakers are dropped. Unless the speakers are already the same and in order, the hmm `tree` is
        dropped too. `name` is used only in the InputError.
        """
        if pool == self.speakers:
            return self
        find = Ids(pool)
        position = {find(speaker): k for k, speaker in enumerate(self.speakers)}
        if missing := [speaker for speaker in pool if speaker not in position]:
            raise InputError(
                f"{name} has nothing for {some(missing)}; its speakers are {some(self.speakers, 3)}. "
                "Add them, or leave this metric out with --metric."
            )
        rows = np.array([position[speaker] for speaker in pool])
        usable = None if self.usable_frames is None else self.usable_frames[rows]
        return replace(self, speakers=pool, usable_frames=usable, tree=None, indices=rows)


def own_matrices(embeddings: Any, matrices: Any) -> dict[str, PoolMetric]:
    """Read the user's `--embeddings` and `--matrix` options, and return the metrics by name.

    Each option is one source, a list of files, or sources by name. A file is named by its stem. An unnamed
    source in memory is called `embedding` or `matrix`. A name that is empty, repeated or that of a built-in
    metric raises InputError.
    """
    found = {}
    for given, default, convert in (
        (embeddings, "embedding", from_embeddings),
        (matrices, "matrix", from_matrix),
    ):
        for name, source in _sources_by_name(given, default):
            if name in BUILT_IN_METRICS or name in found or not name:
                raise InputError(
                    f"A metric is already called '{name}'. Give this one another name, as NAME=FILE."
                )
            file = source if is_path(source) else None
            found[name] = replace(convert(source, str(file or name)), file=file)
    return found


def without_removed(metric: PoolMetric, workspace: Workspace) -> PoolMetric:
    """Return a metric of the user's without the people whom `forget` has removed from the workspace.

    A removed id is kept if it is in the corpus again.
    """
    decisions = workspace.decisions
    if not decisions.removed_ids:
        return metric
    assert isinstance(metric.distances, MatrixDistances | Vectors)
    in_corpus = workspace.subjects().ids
    values = metric.distances.values
    rows = [k for k, name in enumerate(metric.speakers) if not decisions.was_removed(name) or in_corpus(name)]
    is_vectors = isinstance(metric.distances, Vectors)
    distances = Vectors(values[rows]) if is_vectors else MatrixDistances(values[np.ix_(rows, rows)])
    return replace(metric, speakers=[metric.speakers[k] for k in rows], distances=distances)


def from_matrix(source: Any, where: str, *, gaps: bool = False) -> PoolMetric:
    """Read and validate a square distance matrix from an array, DataFrame, DataArray or file.

    With `gaps`, NaN is allowed, and means no distance. `where` names the source in errors. Labelled columns
    are put in the order of the rows. InputError is raised if rows and columns name different speakers, if a
    distance is negative or not finite, if the largest is too large or small to compute with, or if the
    diagonal is largest, as for similarities.
    """
    ids, values, columns = _rows(source, where, square=True)
    ids = distinct(ids, where)
    if columns and columns != ids:
        indices = pd.Index(list(map(Ids(ids), distinct(columns, where))))
        if indices.hasnans or indices.has_duplicates:
            raise InputError(
                f"{where}: its rows ({some(ids, 3)}) and columns ({some(columns, 3)}) name other speakers."
            )
        values = values[:, indices.get_indexer(pd.Index(ids))]
    for speaker, row in zip(ids, values, strict=True):
        if len(bad := np.flatnonzero(~((np.isfinite(row) & (row >= 0)) | (gaps & np.isnan(row))))):
            value = "NaN" if np.isnan(row[bad[0]]) else row[bad[0]]
            raise InputError(
                f"{where}: the distance from {speaker} to {ids[bad[0]]} is {value}. "
                "Every distance must be a finite number, 0 or more."
            )
    largest = np.fmax.reduce(values, axis=1)
    if (most := float(np.fmax.reduce(largest))) > _LARGEST or 0 < most < _LEAST_LARGEST:
        raise InputError(
            f"{where}: its largest distance is {most:.3g}, and must lie between {_LEAST_LARGEST:g} and "
            f"{_LARGEST:g}. Rescale the matrix, and put a few times the largest true distance for infinity."
        )
    if np.all(values.diagonal() >= largest) and np.ptp(values) > 0:
        raise InputError(f"{where}: its diagonal is largest, so it holds similarities. Give distances.")
    return PoolMetric(ids, MatrixDistances(values))


def from_embeddings(source: Any, where: str) -> PoolMetric:
    """Read and validate speaker embeddings, and return a metric on each speaker's mean direction.

    `source` is a file, a labelled array, or vectors by speaker id. `where` names it in errors. Rows with the
    same id are one speaker, and the speakers are sorted. An array without ids, or a vector that is zero or
    not finite, raises InputError.
    """
    ids, values, _ = (
        rows_by_id(list(source.items()), where) if isinstance(source, Mapping) else _rows(source, where)
    )
    if isinstance(source, np.ndarray) or values.ndim != 2:
        raise InputError(
            f"{where}: embeddings need speaker ids. Give a DataFrame, or a dict of vectors by id."
        )
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1) | ~values.any(axis=1))):
        raise InputError(f"{where}: the embedding of {ids[bad[0]]} is zero or not finite. Compute it again.")
    speaker, speakers = pd.factorize(pd.Index(one_spelling(ids)), sort=True)
    check_count(len(speakers), where)
    return PoolMetric(distinct(speakers, where), Vectors(mean_directions(values, speaker)))


def store_metric(workspace: Workspace, name: str, metric: PoolMetric) -> Result:
    """Store a user's matrix or embeddings as `distances/NAME`, and return the result.

    A matrix stays in double precision if single precision would change a value. The result is keyed by a hash
    of the ids and values, so the same content is not stored again.
    """
    assert isinstance(metric.distances, MatrixDistances | Vectors)
    values = metric.distances.values
    is_vectors = isinstance(metric.distances, Vectors)
    content = hashlib.sha256()
    for row in values:
        content.update(row.astype(np.float64).data)
    options: dict[str, Any] = {"content": digest([metric.speakers, content.hexdigest()])}
    if is_vectors:
        options["vectors"] = True

    def dataset(job: Job) -> xr.Dataset:
        """Return the dataset to store."""
        if is_vectors:
            return vector_dataset(job, name, metric.speakers, values)
        with np.errstate(over="ignore", under="ignore"):
            is_single = all(np.array_equal(row, row.astype(np.float32)) for row in values)
        matrix = values.astype(np.float32 if is_single else np.float64, copy=False)
        declared = schema.SCHEMA["distances"]["distance"]
        ids = metric.speakers
        rest = schema.dataset(
            "distances", metric=[name], speaker=ids, other=ids, usable_frames=[[-1] * len(ids)]
        )
        return rest.assign(distance=(declared.dims, matrix[None], declared.attrs))

    recipe = Recipe(f"distances/{name}", 2, options, watched=Watched.of([metric.file]))
    return build(workspace, recipe, dataset)


def _sources_by_name(given: Any, default: str) -> list[tuple[str, Any]]:
    """Return (name, source) pairs from one option. A file gets its stem, and an array gets `default`.

    None gives no pairs. A mapping is taken as sources by name only if every value is a path, a mapping or
    two-dimensional. Otherwise it is one source, such as vectors by id.
    """
    if given is None:
        return []
    if isinstance(given, Mapping) and all(
        is_path(v) or isinstance(v, Mapping) or np.ndim(v) == 2 for v in given.values()
    ):
        return [(str(name), source) for name, source in given.items()]
    paths = given if isinstance(given, list | tuple) else [given]
    return [(locate(path).stem, path) for path in paths] if all(map(is_path, paths)) else [(default, given)]


def _rows(source: Any, where: str, *, square: bool = False) -> LabelledRows:
    """Return the row ids, float values and column ids of a file, array, DataFrame or DataArray.

    Rows without labels are numbered from 0. Single and double floats are not copied. If only the columns have
    labels, the rows take them. The column ids are None if there are none. InputError is raised if the values
    are not numbers or, with `square`, are not square.
    """
    if is_path(source):
        rows = read_rows(locate(source), square=square)
        return rows._replace(values=_as_floats(rows.values))
    if square and hasattr(source, "shape"):
        check_square(source.shape, where)
    try:
        values = _as_floats(np.asarray(source))
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: not an array of numbers ({error}).") from error
    if square:
        check_square(values.shape, where)
    axes: list[Any] = [None, None]
    if isinstance(source, pd.DataFrame):
        unnamed = isinstance(source.columns, pd.RangeIndex) and source.index.dtype.kind != "i"
        axes = [source.index, None if unnamed else source.columns]
    elif isinstance(source, xr.DataArray) and source.ndim == 2:
        axes = [source.indexes.get(dim) for dim in source.dims]
    ids, columns = (None if axis is None else [str(name) for name in axis] for axis in axes)
    numbered = [str(k) for k in range(len(values) if values.ndim else 0)]
    return LabelledRows(ids or columns or numbered, values, columns)


def _as_floats(values: Any) -> Floats:
    """Return an array as float32 if it has floats of at most 32 bits, and otherwise as float64.

    Complex numbers raise TypeError.
    """
    if values.dtype.kind == "c":
        raise TypeError("they are complex")
    is_single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return np.asarray(values, np.float32 if is_single else np.float64)


class Work(NamedTuple):
    """One result to compute.

    Attributes:
        decisions: Returns the log's rows for the result. They are stored before it becomes current.
        history: The options that say only which earlier result this one continues. If the current result
            differs in nothing else, it is the answer.
    """

    recipe: Recipe
    compute: Compute
    decisions: Callable[[Workspace, Result], list[pd.DataFrame]] | None = None
    history: Collection[str] = ()


def compute_in_memory(compute: Compute) -> xr.Dataset:
    """Compute on this process's threads, since tasks on a cluster can read only what is stored."""
    with cluster.one_blas_thread():
        return compute(on_threads)


def store_result(workspace: Workspace, work: Work, command: str) -> xr.Dataset:
    """Compute and store a result, and record its decisions under the command's name.

    Return the stored dataset. The current result is reused if its recipe is the same, apart from the
    `work.history` options.
    """

    def record(result: Result) -> None:
        if work.decisions:
            with workspace.deciding(command) as add:
                add(pd.concat(work.decisions(workspace, result), ignore_index=True))

    recipe = _unless_current(workspace, work.recipe, work.history)
    return build(workspace, recipe, partial(_on_cluster, work.compute), accept=record).open()


def _unless_current(workspace: Workspace, recipe: Recipe, history: Collection[str]) -> Recipe:
    """Return the current result's recipe if it differs only in the `history` options, or else this one."""
    if not (current := workspace.state(recipe.name).current):
        return recipe
    earlier = {name: current.attrs["options"].get(name) for name in history}
    same = replace(recipe, options={**recipe.options, **earlier})
    return same if same.attrs["key"] == current.key else recipe


def on_threads(step: str, calls: Sequence[Call], keep: str = "") -> Iterator[Arrays]:
    """Run the calls on this process's threads, and return an iterator over their results.

    All calls finish before this returns, and the results are in the calls' order. `keep` is ignored.
    """
    results = cluster.run(step, calls, on_threads=True)[::-1]
    # Release each result as it is yielded, so that the neighbour graph is not held twice.
    return (results.pop() for _ in calls)


def _on_cluster(compute: Compute, job: Job) -> xr.Dataset:
    """Return the result of `compute`, with its tasks run on the cluster and checkpointed in the job."""

    def run(step: str, calls: Sequence[Call], keep: str = "") -> Iterable[Arrays]:
        """Run the calls on the cluster. With `keep`, save each result as a checkpoint."""
        if not keep:
            return cluster.run(f"{job.recipe.name}: {step}", calls, needs=[job.workspace.root / MARKER])
        parts = [job.part(f"{keep}-{k}") for k in range(len(calls))]
        job.run(step, list(map(Task, calls, parts)))
        return (part.load() for part in parts)

    return compute(run)


@dataclass(frozen=True, kw_only=True)
class PoolInputs:
    """The metrics, speaker table and corpus from which speakers are selected or split.

    Attributes:
        offered: Every available metric, including those with no weight.
        path: Where results go. Without it, nothing is stored.
        workspace: The workspace at `path`. If there is none yet, `store_given` makes it.
        inputs: The stored results that are used, and the results whose absence matters.
        own: The metrics that the user gave.
        added: The new columns of the speaker table that the user gave, in `table_file` or in memory.
        twins: Sets of ids that belong to one person.
        groups: Sets of ids that belong in one panel: twins, and speakers who share recordings.
        corpus: The takes, unless the pool has no audio.
        mirrors: Whether the goal is to mirror the pool. Metrics of speaking style and channel then count.
    """

    resolver: NameResolver
    offered: Mapping[str, PoolMetric]
    path: PathLike | None
    workspace: Workspace | None
    inputs: Mapping[str, Result | None]
    own: Mapping[str, PoolMetric]
    added: list[str]
    table_file: PathLike | None
    not_speech: Sequence[str]
    twins: Sequence[Sequence[str]]
    groups: Sequence[Sequence[str]]
    corpus: Corpus | None = field(repr=False)
    mirrors: bool = False

    @property
    def features(self) -> Result | None:
        """The corpus's stored features, or None without audio."""
        return self.corpus.features if self.corpus else None

    @property
    def corpus_key(self) -> str:
        """A hash that changes when the takes do or, in a pool without audio, when the speakers do."""
        return self.features.key if self.features else digest(self.table.index.tolist())

    @property
    def table(self) -> pd.DataFrame:
        """The speaker table, with a row for each speaker of the pool."""
        return self.resolver.table

    @property
    def speakers(self) -> xr.Dataset:
        """The speaker table as a result shows it: the user's columns, and the columns that options named."""
        return self.resolver.result_table()

    @cached_property
    def used_metrics(self) -> dict[str, PoolMetric]:
        """The metrics that have weight, scaled so that the largest is 1. If none has any, all get 1.

        Weights for speaking style and channel count only if `mirrors` is set.
        """
        voices, manner = np.array(
            [(metric.weight, metric.manner_weight) for metric in self.offered.values()]
        ).T
        weights = zip(
            self.offered.items(), goal_weights(voices, manner, mirrors=self.mirrors).tolist(), strict=True
        )
        return {name: replace(metric, weight=weight) for (name, metric), weight in weights if weight}

    @property
    def metric_weight(self) -> Floats:
        """The weight of each used metric."""
        return np.array([metric.weight for metric in self.used_metrics.values()])

    @property
    def reliability(self) -> Floats:
        """The reliability of each used metric, or NaN if it is unknown."""
        return np.array([metric.reliability for metric in self.used_metrics.values()])

    @property
    def not_counted(self) -> list[str]:
        """The names of the metrics that are too unreliable or too sparse to use.

        These are the offered metrics that are not used and have no `manner_weight` either.
        """
        return [
            name for name, x in self.offered.items() if name not in self.used_metrics and not x.manner_weight
        ]

    def pool(self, weight: Floats, population: Mask, run: Run) -> SpeakerPool:
        """Return a `SpeakerPool` over the used metrics. Stored metrics are read from the store on demand."""
        metrics: list[Distances] = []
        for metric in self.used_metrics.values():
            distances = metric.distances
            if isinstance(distances, Vectors) and len(distances) <= matrices.SMALL_POOL:
                # Use the matrix that would be stored, so that the selection is the same without a workspace.
                distances = MatrixDistances(exact_matrix(distances.values))
            metrics.append(distances if metric.indices is None else Reordered(distances, metric.indices))
        return SpeakerPool(metrics, weight, population, run)

    @cached_property
    def data(self) -> Floats:
        """Each speaker's usable frames over the median speaker's, at most 1, under the worst metric.

        A metric counts only if it has frames for `_NEARLY_EVERYONE` of the speakers whom any metric knows. If
        no metric counts, everyone gets 1.
        """
        rows = [
            metric.usable_frames for metric in self.used_metrics.values() if metric.usable_frames is not None
        ]
        rows = [row for row in rows if (row > 0).any()]
        known_to_any = np.any([row > 0 for row in rows], axis=0).sum()
        broad = [row for row in rows if (row > 0).sum() >= _NEARLY_EVERYONE * known_to_any]
        shares = (row / np.median(row[row > 0]) for row in broad)
        return np.asarray(np.min([np.ones(len(self.table)), *shares], axis=0))

    def mask(self, ids: Sequence[str]) -> Mask:
        """Return which speakers of the pool have these ids."""
        return np.asarray(self.table.index.isin(ids))

    def indices(self, ids: Sequence[str]) -> Integers:
        """Return the sorted indices in the pool of these ids. Unknown ids are ignored."""
        indices = self.table.index.get_indexer(pd.Index(ids, dtype=object))
        return np.unique(indices[indices >= 0])

    def persons(self, speakers: Mask) -> Mask:
        """Return the mask of these speakers, extended to every other id of the same people."""
        named = set(self.table.index[speakers])
        return speakers | self.mask([each for ids in self.twins if not named.isdisjoint(ids) for each in ids])

    def number_sets(self, sets: Sequence[Sequence[str]]) -> Integers:
        """Return a number for each speaker. Ids in one set share a number, and any other id has its own."""
        first = {each: members[0] for members in sets for each in members}
        return pd.factorize(self.table.index.map(lambda each: first.get(each, each)))[0]

    def writer(self, force: bool) -> Writer:
        """Return a writer that refuses to replace the files that were read."""
        files = [*(metric.file for metric in self.own.values()), self.table_file, *self.resolver.files]
        return Writer(self.workspace, files, force)

    def store_given(self) -> "PoolInputs":
        """Store the user's metrics and columns, so that tasks can read them, and complete the `inputs`.

        Call it once the options are checked, so that a refused command stores nothing. Return an updated
        copy, or this object if there is no `path`. The workspace is created if necessary, and out-of-date
        stored copies of the named columns are dropped.
        """
        if self.path is None:
            return self
        workspace = self.workspace or Workspace.create(self.path)
        offered = dict(self.offered)
        inputs = dict(self.inputs)
        for name, metric in self.own.items():
            stored = store_metric(workspace, name, metric)
            if name in offered:
                offered[name] = replace(offered[name], distances=StoredMetric(stored))
                inputs[f"distances/{name}"] = stored
        add_columns(workspace, self.resolver.described, self.added, Watched.of([self.table_file]))
        for name in (f"speakers/{column}" for column in sorted(self.resolver.columns)):
            # Drop a column left from an earlier version of the file, so that the ingested column applies.
            if workspace.state(name).word == "stale":
                workspace.forget(name)
            inputs[name] = workspace.pointed(name)
        # The other traits follow from the features alone.
        if self.resolver.columns & {"uncertainty", "measured_uncertainty"}:
            inputs["uncertainty"] = workspace.pointed("uncertainty")
        if self.resolver.reads_takes:
            inputs["columns"] = workspace.pointed("columns")
        return replace(self, workspace=workspace, offered=offered, inputs=inputs)

    def result(self, work: Work, command: str) -> xr.Dataset:
        """Compute a result, and store it if there is a `path`. Call `store_given` first.

        Return its dataset. The speaker table's digest and the files of ids that were read are added to the
        recipe. A stored result's decisions are recorded under `command`.
        """
        # A result shows every column, so a later run with more of them makes a new one.
        options = {**work.recipe.options, "columns": speaker_table_digest(self.resolver.described)}
        recipe = replace(work.recipe, options=options, watched=Watched.of(self.resolver.files))
        if self.path is None or self.workspace is None:
            dataset = compute_in_memory(work.compute)
            return dataset.assign_attrs(recipe.attrs | dataset.attrs)
        return store_result(
            self.workspace, work._replace(recipe=replace(recipe, inputs=self.inputs)), command
        )


def gather(
    source: Any, metrics: Sequence[str], own: Mapping[str, PoolMetric], table: Any, *, compares: bool = True
) -> PoolInputs:
    """Read the metrics and speaker table to choose from, and return them as `PoolInputs`.

    `source` is a workspace, a matrix, matrices by name, or what `distances` returned. `metrics` names the
    metrics to use, or is empty for all. The user's `own` metrics and speaker `table` are used now, and stored
    only with the result. Named metrics get equal weights. An ingested corpus is first brought up to date by
    `prepare_choice`. The pool is the corpus's speakers, or else every speaker of any metric. InputError is
    raised if there is no metric, or if a metric lacks a speaker of the pool. Unless the caller
    `compares` speakers, no metric is read or needed.
    """
    path = source if is_path(source) else None
    workspace = None if path is None else workspace_at(path) if own else Workspace.open(path, ahead=True)
    own = {name: without_removed(metric, workspace) for name, metric in own.items()} if workspace else own
    corpus = Corpus.open(workspace) if workspace and workspace.pointed("features") else None
    features = corpus.features if corpus else None
    if path is None:
        results = {}
        given = _by_metric(source)
        named = known("metrics", metrics, [*given, *own])
    else:
        named = known("--metric", metrics, sorted({*stored_metrics(workspace), *own, *BUILT_IN_METRICS}))
        if corpus:
            built_in = [name for name in named if name not in own]
            prepare_choice(corpus, built_in, brings_metrics=bool(own) or not compares)
        results = _stored_matrices(workspace, named, own) if compares else {}
        given = dict(results)
    if not (names := named or list({**given, **own})) and (compares or not corpus):
        raise InputError("Give a workspace, a distance matrix or embeddings to choose from.")
    used_metrics = {
        name: own.get(name) or _read_metric(given[name], name, name if len(names) > 1 else "The matrix")
        for name in (names if path is None else sorted(names, key=metric_order))
    }

    pool = (
        features.read("speaker").tolist() if features else _union([x.speakers for x in used_metrics.values()])
    )
    used_metrics = {
        name: (replace(metric, weight=1.0, manner_weight=0.0) if named else metric).among(pool, name)
        for name, metric in used_metrics.items()
    }
    for name, metric in own.items() if features else ():
        metric.among(pool, name)
        if strangers := _union([pool, metric.speakers])[len(pool) :]:
            log.warning("%s also has %s, who are not in the corpus and are left out.", name, some(strangers))

    if table is None and path is None:
        table = _row_coordinates(given.get(names[0]), pool)
    speakers, added = _speaker_table(workspace, table, pool)
    tied = find_ties(workspace, speakers, corpus) if workspace else None
    inputs = {f"distances/{name}": results.get(name) for name in used_metrics}
    inputs |= {"features": features, "audit": tied.audit if tied else None}
    inputs["speakers"] = workspace.pointed("speakers") if workspace else None
    not_speech = corpus.speakers_without_speech if corpus else []
    if isinstance(source, xr.Dataset) and "not_speech" in source:
        not_speech = source.speaker.values[source.not_speech.values].tolist()
    return PoolInputs(
        resolver=NameResolver(speakers, corpus),
        offered=used_metrics,
        path=path,
        workspace=workspace,
        inputs=inputs,
        own=own,
        added=added,
        table_file=table if is_path(table) else None,
        not_speech=not_speech,
        twins=tied.people if tied else (),
        groups=tied.groups if tied else (),
        corpus=corpus,
    )


def workspace_at(path: PathLike) -> Workspace | None:
    """Open a workspace, or return None for a new or empty folder, where one can be made."""
    root = locate(path)
    return None if can_be_workspace(root) and not (root / MARKER).is_file() else Workspace.open(path)


def _row_coordinates(matrix: Any, pool: list[str]) -> pd.DataFrame | None:
    """Return the coordinates along the rows of an xarray matrix, as a speaker table.

    The ids themselves are left out. The result is None for any other kind of matrix.
    """
    matrix = matrix.distance if isinstance(matrix, xr.Dataset) else matrix
    if not isinstance(matrix, xr.DataArray):
        return None
    columns = {name: c.values for name, c in matrix.coords.items() if c.dims == matrix.dims[:1]}
    return pd.DataFrame(columns, index=pool).drop(columns=[matrix.dims[0]], errors="ignore")


def _speaker_table(workspace: Workspace | None, table: Any, pool: list[str]) -> tuple[xr.Dataset, list[str]]:
    """Return the stored speaker table updated from the user's `table`, and the columns that changed."""
    given = speaker_dataset(pool, {}) if table is None else given_table(table, pool)
    stored = speaker_table(workspace, but=given.attrs["speaker_columns"]) if workspace else None
    columns, added = (stored, []) if table is None else overlay_columns(stored, given)
    return join_speakers(speaker_dataset(pool, {}), columns), added


def _stored_matrices(
    workspace: Workspace | None, named: Sequence[str], own: Mapping[str, PoolMetric]
) -> dict[str, Result]:
    """Return the current stored metrics by name: the `named` ones or else all, less the user's `own`.

    If the user gave metrics and named none, out-of-date stored metrics are skipped with a warning. Without a
    workspace the result is empty, and a wanted metric raises InputError.
    """
    wanted = [name for name in named or stored_metrics(workspace) if name not in own]
    if not workspace:
        if wanted:
            raise InputError(f"--metric {wanted[0]} needs audio. Run `voicespace ingest` first.")
        return {}
    if own and not named:
        for name in list(wanted):
            if (state := workspace.state(f"distances/{name}")).word == "stale":
                log.warning("Not used: distances/%s is out of date: %s.", name, state.cause)
                wanted.remove(name)
    if own and not wanted:
        return {}
    return current_matrices(workspace, wanted if named or own else None)


def _union(lists: Sequence[Sequence[str]]) -> list[str]:
    """Return the speaker ids in any of the lists, once each, in order of first appearance.

    A metric that lacks some speakers then causes an error, and does not silently shrink the pool.
    """
    pool = list(lists[0])
    for ids in lists[1:]:
        find = Ids(pool)
        pool += [name for name in ids if not find(name)]
    return pool


def _read_metric(source: Any, name: str, where: str) -> PoolMetric:
    """Return a `PoolMetric` from a stored result, one metric of what `distances` returned, or a matrix.

    A result or dataset also supplies its weights, reliability and usable frames and, for `hmm`, its tree. A
    plain matrix is validated, and has weight 1. `where` names the source in errors.
    """
    if not isinstance(source, Result | xr.Dataset):
        return from_matrix(source, where)

    def read(variable: str, default: Any = None) -> Any:
        """Return a variable of the source, or `default` if it has none."""
        if isinstance(source, Result):
            return source.read(variable) if source.has(variable) else default
        return source[variable].values if variable in source else default

    if isinstance(source, Result):
        metric = PoolMetric(source.read("speaker").tolist(), StoredMetric(source))
    elif source.distance.shape[0] > matrices.SMALL_POOL and (vectors := vectors_in(source, name)):
        metric = PoolMetric(source.speaker.values.tolist(), vectors)
    else:
        # Only what `distances` returned may have pairs with no distance.
        metric = from_matrix(source.distance, where, gaps=True)
    ids = metric.speakers
    tree = None
    usable = read("usable_frames")
    # The hmm tree refers to speakers by index, so it is valid only if all are present and in order.
    if name == "hmm" and len(read("pool_children", [])) == len(ids) - 1 > 0 and ids == sorted(ids):
        tree = np.c_[read("pool_children"), pd.Index(ids).get_indexer(read("pool_reference"))]
    return replace(
        metric,
        weight=np.ravel(read("metric_weight", 1.0)).item(),
        manner_weight=np.ravel(read("manner_weight", 0.0)).item(),
        reliability=np.ravel(read("reliability", np.nan)).item(),
        usable_frames=None if usable is None else usable.ravel(),
        tree=tree,
    )


def _by_metric(source: Any) -> dict[str, Any]:
    """Split an in-memory source into its matrices by metric name. An unnamed matrix is called `distance`.

    None gives an empty dict. A dataset without `distance` raises InputError.
    """
    if isinstance(source, xr.Dataset) and "distance" not in source:
        raise InputError("This dataset has no `distance`. Give what `distances` returned, or a matrix.")
    if isinstance(source, xr.Dataset | xr.DataArray) and "metric" in source.coords:
        if "metric" not in source.dims:
            return {str(source.metric.item()): source}
        return {str(name): source.sel(metric=name) for name in source.metric.values}
    if isinstance(source, Mapping) and not isinstance(source, xr.Dataset):
        return {str(name): matrix for name, matrix in source.items()}
    return {} if source is None else {"distance": source}
