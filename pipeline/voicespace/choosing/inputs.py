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
from voicestore.files import PathLike, is_junk, locate
from voicestore.ids import Ids, distinct, one_spelling
from voicestore.inputs.embeddings import LabelledRows, check_count, check_square, read_rows, rows_by_id
from voicestore.inputs.speakers import join_speakers, speaker_dataset
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.decisions import REMOVAL
from voicestore.store.people import id_hash
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import MARKER, Workspace

# Sums and squares of distances outside this range would overflow or vanish.
_LARGEST, _LEAST_LARGEST = 1e100, 1e-100


@dataclass(frozen=True)
class PoolMetric:
    """One metric's distances, and what is known of it.

    Attributes:
        file: The user's file that it was read from.
        tree: For `hmm`, a row for each merge of its pools: the two children, and the reference speaker.
        places: Where each speaker stands in `distances`, if its order is another.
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
        """This metric over the speakers of a pool, in their order."""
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
    """Each option is one source, a list of files, or sources by name. A file is named by its stem."""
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
    """Return a metric of the user's without the people whom `forget` has removed from the workspace."""
    if not (hashes := set(" ".join(workspace.decisions.standing(REMOVAL).text).split())):
        return metric
    assert isinstance(metric.distances, MatrixDistances | Vectors)
    in_corpus, values = workspace.subjects().ids, metric.distances.values
    rows = [k for k, name in enumerate(metric.speakers) if id_hash(name) not in hashes or in_corpus(name)]
    is_vectors = isinstance(metric.distances, Vectors)
    distances = Vectors(values[rows]) if is_vectors else MatrixDistances(values[np.ix_(rows, rows)])
    return replace(metric, speakers=[metric.speakers[k] for k in rows], distances=distances)


def from_matrix(source: Any, where: str, *, gaps: bool = False) -> PoolMetric:
    """Any square array, DataFrame, DataArray or file. With `gaps`, NaN means no distance."""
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
    """A matrix stays in double precision where single would change a value."""
    assert isinstance(metric.distances, MatrixDistances | Vectors)
    values, is_vectors, content = (
        metric.distances.values,
        isinstance(metric.distances, Vectors),
        hashlib.sha256(),
    )
    for row in values:
        content.update(row.astype(np.float64).data)
    options = {"content": digest([metric.speakers, content.hexdigest()])} | (
        {"vectors": True} if is_vectors else {}
    )

    def dataset(job: Job) -> xr.Dataset:
        if is_vectors:
            return vector_dataset(job, name, metric.speakers, values)
        with np.errstate(over="ignore", under="ignore"):
            is_single = all(np.array_equal(row, row.astype(np.float32)) for row in values)
        matrix = values.astype(np.float32 if is_single else np.float64, copy=False)
        declared, ids = schema.SCHEMA["distances"]["distance"], metric.speakers
        rest = schema.dataset(
            "distances", metric=[name], speaker=ids, other=ids, usable_frames=[[-1] * len(ids)]
        )
        return rest.assign(distance=(declared.dims, matrix[None], declared.attrs))

    recipe = Recipe(f"distances/{name}", 2, options, watched=Watched.of([metric.file]))
    return build(workspace, recipe, dataset)


def _sources_by_name(given: Any, default: str) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if isinstance(given, Mapping) and all(
        is_path(v) or isinstance(v, Mapping) or np.ndim(v) == 2 for v in given.values()
    ):
        return [(str(name), source) for name, source in given.items()]
    paths = given if isinstance(given, list | tuple) else [given]
    return [(locate(path).stem, path) for path in paths] if all(map(is_path, paths)) else [(default, given)]


def _rows(source: Any, where: str, *, square: bool = False) -> LabelledRows:
    """Rows without labels are numbered from 0. Single and double floats are not copied."""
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
    if values.dtype.kind == "c":
        raise TypeError("they are complex")
    is_single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return np.asarray(values, np.float32 if is_single else np.float64)


Compute = Callable[[Run], xr.Dataset]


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
    """Compute and store a result, and record its decisions under the command's name."""

    def record(result: Result) -> None:
        if work.decisions:
            with workspace.deciding(command) as add:
                add(pd.concat(work.decisions(workspace, result), ignore_index=True))

    recipe = _unless_current(workspace, work.recipe, work.history)
    return build(workspace, recipe, partial(_on_cluster, work.compute), accept=record).open()


def _unless_current(workspace: Workspace, recipe: Recipe, history: Collection[str]) -> Recipe:
    """Return the current result's recipe if it differs only in the `history` options, or else this one."""
    word, _, current = workspace.state(recipe.name)
    if word != "current" or not current:
        return recipe
    earlier = {name: current.attrs["options"].get(name) for name in history}
    same = replace(recipe, options={**recipe.options, **earlier})
    return same if same.attrs["key"] == current.key else recipe


def on_threads(step: str, calls: Sequence[Call], keep: str = "") -> Iterator[Arrays]:
    results = cluster.run(step, calls, on_threads=True)[::-1]
    # Each is let go of as it is given, so that the graph is not held twice.
    return (results.pop() for _ in calls)


def _on_cluster(compute: Compute, job: Job) -> xr.Dataset:
    def run(step: str, calls: Sequence[Call], keep: str = "") -> Iterable[Arrays]:
        if not keep:
            return cluster.run(f"{job.recipe.name}: {step}", calls, needs=[job.workspace.root / MARKER])
        parts = [job.part(f"{keep}-{k}") for k in range(len(calls))]
        job.run(step, list(map(Task, calls, parts)))
        return (part.load() for part in parts)

    return compute(run)


log = logging.getLogger("voicespace")

# A metric says who has little data only if it has data for this share of those whom any metric knows.
_NEARLY_EVERYONE = 0.9


@dataclass(frozen=True, kw_only=True)
class PoolInputs:
    """All that is known of the pool.

    Attributes:
        offered: Every metric at hand, whether it counts or not.
        path: Where results go. Without it, nothing is stored.
        workspace: The workspace at `path`. If there is none yet, `store_given` makes it.
        inputs: The stored results that are used, and the results whose absence matters.
        own: The metrics that the user gave.
        added: The new columns of the speaker table that the user gave, in `table_file` or in memory.
        twins: Sets of ids that are one person's.
        groups: Sets of ids that belong in one panel: the twins, and those who share recordings.
        corpus: The takes, unless the pool has no audio.
        mirrors: Whether the goal is to mirror the pool, so that the metrics of manner count.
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
        return self.corpus.features if self.corpus else None

    @property
    def corpus_key(self) -> str:
        """A hash that changes when the takes do or, in a pool without audio, when the speakers do."""
        return self.features.key if self.features else digest(self.table.index.tolist())

    @property
    def table(self) -> pd.DataFrame:
        return self.resolver.table

    @property
    def speakers(self) -> xr.Dataset:
        return self.resolver.result_table()

    @cached_property
    def used_metrics(self) -> dict[str, PoolMetric]:
        """The metrics that count, the heaviest with weight 1. If none has any weight, all count alike."""
        voices, manner = np.array(
            [(metric.weight, metric.manner_weight) for metric in self.offered.values()]
        ).T
        weights = zip(
            self.offered.items(), goal_weights(voices, manner, mirrors=self.mirrors).tolist(), strict=True
        )
        return {name: replace(metric, weight=weight) for (name, metric), weight in weights if weight}

    @property
    def metric_weight(self) -> Floats:
        return np.array([metric.weight for metric in self.used_metrics.values()])

    @property
    def reliability(self) -> Floats:
        return np.array([metric.reliability for metric in self.used_metrics.values()])

    @property
    def not_counted(self) -> list[str]:
        """The metrics that are too unreliable or too sparse to count."""
        return [
            name for name, x in self.offered.items() if name not in self.used_metrics and not x.manner_weight
        ]

    def pool(self, weight: Floats, population: Mask, run: Run) -> SpeakerPool:
        """The metrics that count, read from the store wherever they are in it."""
        metrics: list[Distances] = []
        for metric in self.used_metrics.values():
            distances = metric.distances
            if isinstance(distances, Vectors) and len(distances) <= matrices.SMALL_POOL:
                # As it would be stored, so that the list is the same with a workspace and without.
                distances = MatrixDistances(exact_matrix(distances.values))
            metrics.append(distances if metric.indices is None else Reordered(distances, metric.indices))
        return SpeakerPool(metrics, weight, population, run)

    @cached_property
    def data(self) -> Floats:
        """Each speaker's data as a share of the median speaker's, under the metric where it is least."""
        rows = [
            metric.usable_frames for metric in self.used_metrics.values() if metric.usable_frames is not None
        ]
        rows = [row for row in rows if (row > 0).any()]
        known_to_any = np.any([row > 0 for row in rows], axis=0).sum()
        broad = [row for row in rows if (row > 0).sum() >= _NEARLY_EVERYONE * known_to_any]
        shares = (row / np.median(row[row > 0]) for row in broad)
        return np.asarray(np.min([np.ones(len(self.table)), *shares], axis=0))

    def mask(self, ids: Sequence[str]) -> Mask:
        return np.asarray(self.table.index.isin(ids))

    def indices(self, ids: Sequence[str]) -> Integers:
        indices = self.table.index.get_indexer(pd.Index(ids, dtype=object))
        return np.unique(indices[indices >= 0])

    def persons(self, speakers: Mask) -> Mask:
        """These speakers, and every other id of the same people."""
        named = set(self.table.index[speakers])
        return speakers | self.mask([each for ids in self.twins if not named.isdisjoint(ids) for each in ids])

    def writer(self, force: bool) -> Writer:
        """Return a writer that refuses to replace the files that were read."""
        files = [*(metric.file for metric in self.own.values()), self.table_file, *self.resolver.files]
        return Writer(self.workspace, files, force)

    def store_given(self) -> "PoolInputs":
        """Store the user's metrics and columns, so that tasks can read them, and complete the `inputs`.

        Call it once the options are checked, so that a refused command stores nothing.
        """
        if self.path is None:
            return self
        workspace = self.workspace or Workspace.create(self.path)
        offered, inputs = dict(self.offered), dict(self.inputs)
        for name, metric in self.own.items():
            stored = store_metric(workspace, name, metric)
            if name in offered:
                offered[name] = replace(offered[name], distances=StoredMetric(stored))
                inputs[f"distances/{name}"] = stored
        add_columns(workspace, self.resolver.described, self.added, Watched.of([self.table_file]))
        for name in (f"speakers/{column}" for column in sorted(self.resolver.columns)):
            # What is left of an earlier version of the file gives way to the ingested column.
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
        """Compute a result, and store it if there is a `path`. Call `store_given` first."""
        # A result shows every column, so a later run with more of them makes a new one.
        options = {**work.recipe.options, "columns": speaker_table_digest(self.resolver.described)}
        recipe = replace(work.recipe, options=options, watched=Watched.of(self.resolver.files))
        if self.path is None or self.workspace is None:
            dataset = compute_in_memory(work.compute)
            return dataset.assign_attrs(recipe.attrs | dataset.attrs)
        return store_result(
            self.workspace, work._replace(recipe=replace(recipe, inputs=self.inputs)), command
        )


def gather(source: Any, metrics: Sequence[str], own: Mapping[str, PoolMetric], table: Any) -> PoolInputs:
    """The evidence in a workspace, a matrix, matrices by name, or what `distances` returned.

    `own` metrics and a speaker `table` are used now, and stored only with the result.
    """
    path = source if is_path(source) else None
    workspace = None if path is None else _workspace_at(path) if own else Workspace.open(path)
    own = {name: without_removed(metric, workspace) for name, metric in own.items()} if workspace else own
    corpus = Corpus.open(workspace) if workspace and workspace.pointed("features") else None
    features = corpus.features if corpus else None
    if path is None:
        results, given = {}, _by_metric(source)
        named = known("metrics", metrics, [*given, *own])
    else:
        stored = [name.partition("/")[2] for name in workspace.names("distances")] if workspace else []
        named = known("--metric", metrics, sorted({*stored, *own, *BUILT_IN_METRICS}))
        if corpus:
            prepare_choice(corpus, [name for name in named if name not in own], brings_metrics=bool(own))
            stored = [name.partition("/")[2] for name in corpus.workspace.names("distances")]
        results = _stored_matrices(workspace, named, stored, own)
        given = dict(results)
    if not (names := named or list({**given, **own})):
        raise InputError("Give a workspace, a distance matrix or embeddings to choose from.")
    used_metrics = {
        name: own.get(name) or _read_metric(given[name], name, name if len(names) > 1 else "The matrix")
        for name in (names if path is None else sorted(names, key=_order))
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


def _workspace_at(path: PathLike) -> Workspace | None:
    """Open a workspace, or return None for a new or empty folder, where one can be made."""
    root = locate(path)
    is_vacant = not root.exists() or (root.is_dir() and all(is_junk(each.name) for each in root.iterdir()))
    return None if is_vacant else Workspace.open(path)


def _row_coordinates(matrix: Any, pool: list[str]) -> pd.DataFrame | None:
    """Return the coordinates along the rows of an xarray matrix, as a speaker table."""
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
    workspace: Workspace | None, named: Sequence[str], stored: Sequence[str], own: Mapping[str, PoolMetric]
) -> dict[str, Result]:
    """Those that are wanted, and that the user's own do not replace."""
    wanted = [name for name in named or stored if name not in own]
    if not workspace:
        if wanted:
            raise InputError(f"--metric {wanted[0]} needs audio. Run `voicespace ingest` first.")
        return {}
    if own and not named:
        states = {name: workspace.state(f"distances/{name}") for name in wanted}
        for name in [name for name, state in states.items() if state.word == "stale"]:
            log.warning("Not used: distances/%s is out of date: %s.", name, states[name].cause)
            wanted.remove(name)
    if own and not wanted:
        return {}
    return current_matrices(workspace, wanted if named or own else None)


def _order(metric: str) -> tuple[int, str]:
    return [*BUILT_IN_METRICS, metric].index(metric), metric


def _union(lists: Sequence[Sequence[str]]) -> list[str]:
    """Everyone whom any metric knows, so that one which lacks some of them is an error and no loss."""
    pool = list(lists[0])
    for ids in lists[1:]:
        find = Ids(pool)
        pool += [name for name in ids if not find(name)]
    return pool


def _read_metric(source: Any, name: str, where: str) -> PoolMetric:
    """From a stored metric, one metric of what `distances` returned, or a matrix."""
    if not isinstance(source, Result | xr.Dataset):
        return from_matrix(source, where)

    def read(variable: str, default: Any = None) -> Any:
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
    ids, tree, usable = metric.speakers, None, read("usable_frames")
    # The pools of hmm are numbered by the speakers' places, so they serve only if all are there, in order.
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
    if isinstance(source, xr.Dataset) and "distance" not in source:
        raise InputError("This dataset has no `distance`. Give what `distances` returned, or a matrix.")
    if isinstance(source, xr.Dataset | xr.DataArray) and "metric" in source.coords:
        if "metric" not in source.dims:
            return {str(source.metric.item()): source}
        return {str(name): source.sel(metric=name) for name in source.metric.values}
    if isinstance(source, Mapping) and not isinstance(source, xr.Dataset):
        return {str(name): matrix for name, matrix in source.items()}
    return {} if source is None else {"distance": source}
