"""Build a result: its key, its tasks, resuming after a stop, and committing it."""

import logging
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from upath import UPath

from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.engine import cluster
from voicespace.engine.options import Options, declared, map_paths, running
from voicestore.errors import ClusterError, DamagedResult, MissingFiles, StaleResult, some
from voicestore.files import content_hash, locate, map_files, prefetch
from voicestore.inputs.audio.reading import local_files_opened, path_of
from voicestore.store.drafts import Checkpoint, Draft, fill_value
from voicestore.store.results import ChunkIndex, Result, digest
from voicestore.store.schema import SCHEMA
from voicestore.store.utterances import Packing
from voicestore.store.watching import Files, Watched, load_watched, save_watched
from voicestore.store.workspace import MARKER, Workspace, remove_own_files
from voicestore.version import FORMAT, __version__

Value = TypeVar("Value")
Items = TypeVar("Items", list[Any], pd.DataFrame, np.ndarray)

Chunk = tuple[str, ChunkIndex]

log = logging.getLogger("voicespace")

_FEWEST_BATCHES = 16


def batches(
    items: Items,
    size: float,
    *,
    least: float | None = None,
    work: ArrayLike = 1,
    together: ArrayLike | None = None,
) -> list[Items]:
    """Cut items into batches that each hold about `size` of work. The items of a batch keep their order.

    Args:
        least: Halve the batches until every worker has one, or they are down to this size. The batches then
            depend on the cluster, so an item's result must not depend on the other items of its batch.
        work: The work of each item. By default `size` counts items.
        together: Items with the same value stay in one batch, such as the takes of one file.
    """
    amounts = np.broadcast_to(work, len(items))
    total = amounts.sum()
    if least is not None and total:
        # Halves are nested, so the number of batches identifies the layout. Checkpoints rely on that.
        share = total
        wanted = max(_FEWEST_BATCHES, cluster.threads()) if total > least else 1
        while share > size or (share > least and share * wanted > total):
            share /= 2
        size = share
    number = pd.Series((np.cumsum(amounts) - amounts) // size)
    if together is not None:
        number = number.groupby(pd.Series(together).reset_index(drop=True)).transform("min")
    rows = number.groupby(number).indices.values()
    if isinstance(items, list):
        return [[items[row] for row in own] for own in rows]
    return [items.take(np.asarray(own), axis=0) for own in rows]


@dataclass(frozen=True)
class Recipe:
    """Everything that determines a result's values, from which its key is hashed.

    Raise `version` whenever the algorithm changes the values. An input of None is one whose absence matters:
    the result goes out of date when that input appears. `watched` lists the user's files that were read. They
    are not part of the key, so `options` must hold their content or a hash of it.
    """

    name: str
    version: int
    options: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Result | None] = field(default_factory=dict)
    seed: int = 0
    watched: Watched | None = None
    # For a result that depends on a few speakers and not on all `features`: their `speaker_keys`.
    speakers: Mapping[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """The kind of result, which is the part of its name before any slash."""
        return self.name.partition("/")[0]

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes to store with the result, including its key.

        The key is a hash of the name, version, options, inputs' keys, seed and speakers. The result is
        `synthetic` if any input is.
        """
        identity = {
            "name": self.name,
            "algorithm_version": self.version,
            "options": dict(self.options),
            "inputs": {name: result and result.key for name, result in self.inputs.items()},
            "seed": self.seed,
            **({"speakers": dict(self.speakers)} if self.speakers else {}),
        }
        return identity | {
            "key": digest(identity),
            "kind": self.kind,
            "format_version": FORMAT,
            "voicespace_version": __version__,
            "synthetic": any(result.attrs["synthetic"] for result in self.inputs.values() if result),
        }

    @property
    def store(self) -> str:
        """The name of the result's store, as KIND-KEY."""
        return f"{self.kind}-{self.attrs['key']}"


@dataclass(frozen=True)
class Task:
    """A call that returns a dict of arrays, and where to save them.

    An array whose key is one of `chunks` is written as that chunk. The others go into the checkpoint `part`.
    """

    call: Callable[[], Mapping[Any, Any]]
    part: Checkpoint | None = None
    chunks: Sequence[Chunk] = ()


@dataclass
class Job:
    """A result that is being built. A command uses it to declare arrays and to run resumable tasks."""

    workspace: Workspace
    recipe: Recipe
    draft: Draft
    declared: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # The key of the earlier result whose work is reused. Checkpoints are only valid for the same key.
    extends: str = ""

    def declare(self, name: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> None:
        """Declare a variable of the schema with this shape, so that tasks can write its chunks."""
        self.draft.declare(name, SCHEMA[self.recipe.kind][name], shape, chunks)
        self.declared.append(name)

    def notice(self, message: str) -> None:
        """Log a warning, and store it so that it is repeated whenever the result is reused."""
        log.warning("%s", message)
        self.notices.append(message)

    def run(self, step: str, tasks: Sequence[Task], *, needs: Sequence[UPath] = ()) -> None:
        """Run the tasks that an earlier run has not finished.

        `step` labels the progress. `needs` are files that every worker must see, besides the workspace.
        """
        label = f"{self.recipe.name}: {step}"
        are_done = map_files(self._is_done, tasks, self.workspace.root)
        todo = [task for task, is_done in zip(tasks, are_done, strict=True) if not is_done]
        if len(todo) < len(tasks):
            log.info("%s: %d of %d already done", label, len(tasks) - len(todo), len(tasks))
        # The tasks that make `features` verify their audio themselves, since its hashes are not yet stored.
        if self.recipe.kind != "features":
            todo = [replace(task, call=on_ingested_audio(task.call, self.workspace)) for task in todo]
        calls = [partial(_perform, self.draft, task) for task in todo]
        cluster.run(label, calls, needs=[self.workspace.root / MARKER, *needs])

    def part(self, name: str) -> Checkpoint:
        """Return the job's checkpoint of this name, which may not be written yet.

        If the job `extends` an earlier result, that result's key is added to the name.
        """
        return self.draft.part(f"{name}.{self.extends}" if self.extends else name)

    def parts(
        self, step: str, calls: Sequence[Callable[[], Mapping[str, Any]]], *, needs: Sequence[UPath] = ()
    ) -> list[Checkpoint]:
        """Run the calls as resumable tasks, and return for each the checkpoint that holds its arrays.

        A call whose checkpoint an earlier run saved is skipped. Checkpoints are named by `step`, position
        and count, so a rerun with equally many calls must give the same calls in the same order.
        """
        parts = [self.part(f"{step}-{index}of{len(calls)}") for index in range(len(calls))]
        self.run(step, [Task(call, part) for call, part in zip(calls, parts, strict=True)], needs=needs)
        prefetch(self.draft.scratch, (part.path.name for part in parts))
        return parts

    def _is_done(self, task: Task) -> bool:
        """Return whether a task's checkpoint and chunks are all written and intact."""
        return (not task.part or task.part.is_done) and all(self.draft.has_chunk(*c) for c in task.chunks)


def _perform(draft: Draft, task: Task) -> None:
    """Run a task, and write the arrays that it returns to its chunks and its checkpoint."""
    arrays = dict(task.call())
    for chunk in task.chunks:
        draft.write_chunk(*chunk, arrays.pop(chunk))
    if task.part:
        task.part.save(arrays)


_THIS_PROCESS = uuid.uuid4()
# On a worker: by client, the audio files that the client cannot read either.
_gone_everywhere: defaultdict[uuid.UUID, set[str]] = defaultdict(set)
_tracked_files = lru_cache(maxsize=1)(load_watched)


def on_ingested_audio(
    call: Callable[[], Value], workspace: Workspace, first: Collection[str] = ()
) -> Callable[[], Value]:
    """Return a call that fails on a worker if the audio that it read there is not what was ingested.

    The files in `first` are verified before the call, which matters if the call itself writes an output.
    """
    return partial(_call_and_verify, call, workspace, set(first), _THIS_PROCESS)


def _call_and_verify(
    call: Callable[[], Value], workspace: Workspace, first: set[str], client: uuid.UUID
) -> Value:
    """Return a call's value after verifying the audio that it opened. The client has checked its own."""
    if client == _THIS_PROCESS:
        return call()
    _verify(first, workspace, client)
    token = local_files_opened.set(paths := set[str]())
    try:
        return call()
    finally:
        local_files_opened.reset(token)
        _verify(paths - first, workspace, client)


def _verify(paths: set[str], workspace: Workspace, client: uuid.UUID) -> None:
    """Raise an error if this worker cannot read some of these local files, or has other content in them."""
    local = sorted(path for path in paths - _gone_everywhere[client] if "://" not in path)
    if not local or not (features := workspace.as_filed.pointed("features")):
        return
    table = _tracked_files(features).files.only(local).table
    # Format 1 kept no hashes.
    files = Files(table[table.content != ""])
    try:
        files.verify()
    except StaleResult as error:
        if not (unread := [name for name in files if not content_hash(name)]):
            raise
        missing = MissingFiles(f"{len(unread)} audio files cannot be read, such as {unread[0]}.")
        missing.pack = partial(_confirm_gone, unread, client)
        raise missing from error


def _confirm_gone(names: list[str], client: uuid.UUID) -> Callable[[], None]:
    """Return a function that lets a worker do without these files, unless the client can read any."""
    if readable := [name for name in names if content_hash(name)]:
        raise ClusterError(
            f"cannot read {some(readable, 3)}. Give every worker the audio at the same paths, or use S3."
        )
    return partial(_do_without, names, client)


def _do_without(names: list[str], client: uuid.UUID) -> None:
    """Record on a worker that the client cannot read these files either."""
    _gone_everywhere[client].update(map(path_of, names))


def build(
    workspace: Workspace,
    recipe: Recipe,
    compute: Callable[[Job], xr.Dataset],
    *,
    accept: Callable[[Result], None] | None = None,
) -> Result:
    """Compute and store the recipe's result unless it is already stored, make it current, and return it.

    `compute` runs its tasks and returns the variables that they did not write. `accept` may raise,
    to keep the result from becoming current.

    The store is locked throughout, so a second run waits and then reuses it. A damaged store is moved aside
    and computed again. The checkpoints are deleted, and the recipe's tracked files are saved.
    """
    draft = workspace.draft(recipe.store)
    with workspace.lock(recipe.store, refresh=False):
        result = _reuse(workspace, recipe, Result(draft.path))
        if result is None:
            job = Job(workspace, recipe, draft)
            with draft.writing_behind(), cluster.one_blas_thread():
                dataset = compute(job)
                dataset.attrs = recipe.attrs | dataset.attrs | {"notices": job.notices}
                result = draft.commit(dataset, job.declared)
        remove_own_files(draft.scratch)
        if accept:
            accept(result)
        if recipe.watched is not None:
            save_watched(result, recipe.watched)
        options = running.get()
        workspace.point(
            recipe.name, result, request_of(options, workspace), options.remembered() if options else None
        )
    return result


def earlier_result(job: Job) -> Result | None:
    """Return the previous result of the job's name if its work can be reused, or else None.

    It may be out of date, but must be intact and made by the same version of the algorithm. Its key is
    recorded in `job.extends`.
    """
    with suppress(DamagedResult):
        result = job.workspace.pointed(job.recipe.name)
        if result and result.attrs["algorithm_version"] == job.recipe.version:
            result.check(whole=True)
            job.extends = result.key
            return result
    return None


def request_of(options: Options | None, workspace: Workspace) -> str:
    """Return a hash of a command's options as they were given, with paths relative to the workspace.

    Only the seed and the options that affect the result's values count. None hashes as no options.
    """

    def relative(path: Any) -> str:
        return os.path.relpath(str(locate(path)), str(workspace.root))

    values = {}
    for option in declared(type(options)) if options else ():
        value = getattr(options, option.name)
        if option.flag and (option.flag.keyed or option.name == "seed"):
            values[option.name] = map_paths(relative, value) if option.flag.path else value
    return digest(repr(values))


def _reuse(workspace: Workspace, recipe: Recipe, result: Result) -> Result | None:
    """Return a stored result if it is committed and intact, and repeat its warnings. Else return None.

    A damaged result is moved aside.
    """
    if not result.is_committed:
        return None
    try:
        result.check(whole=True)
    except DamagedResult:
        log.warning(
            "%s was damaged. Rebuilding it; it is now at %s.", recipe.name, workspace.set_aside(result)
        )
        return None
    log.info("%s: already computed", recipe.name)
    for notice in result.attrs["notices"]:
        log.warning("%s", notice)
    return result


def write_frames(
    job: Job,
    step: str,
    packing: Packing,
    variables: Mapping[str, tuple[int, ...]],
    call_for: Callable[[int, Integers], Callable[[], Arrays] | Result],
    *,
    needs: Sequence[UPath] = (),
) -> list[Checkpoint]:
    """Declare variables along the `frame` dimension, and run a task to fill each of their chunks.

    Args:
        variables: The shape of one frame of each.
        call_for: Given a chunk's number and its utterances, a call that returns each variable's frames for
            them, end to end. Or an earlier result whose chunk of that number is the same, to share it.

    Returns:
        For each call, a checkpoint with whatever else it returned.
    """
    for name, shape in variables.items():
        job.declare(name, (packing.length, *shape), (packing.size, *shape))
    tasks = []
    parts = []
    shared: list[tuple[Result, str, ChunkIndex]] = []
    for chunk, rows in enumerate(packing.chunks()):
        indices = {name: (chunk, *[0] * len(shape)) for name, shape in variables.items()}
        if isinstance(call := call_for(chunk, rows), Result):
            shared += [(call, name, index) for name, index in indices.items()]
            continue
        parts.append(job.part(f"{step}-{chunk}"))
        padded = partial(_call_and_pad, call, job.recipe.kind, indices, packing.size)
        tasks.append(Task(padded, parts[-1], list(indices.items())))
    map_files(lambda chunk: job.draft.share_chunk(*chunk), shared, job.draft.path)
    job.run(step, tasks, needs=needs)
    prefetch(job.draft.scratch, (part.path.name for part in parts))
    return parts


def same_chunks(packing: Packing, keys: pd.Series, earlier: Result | None, counts: str) -> set[int]:
    """Return the numbers of the chunks that hold the same takes as in the earlier result.

    Takes are known by their `content_key`, and the variable `counts` has their numbers of frames.

    The set is empty if there is no earlier result, or its chunks have another size.
    """
    if not earlier or (old := Packing.of(earlier.read(counts))).size != packing.size:
        return set()
    new_keys = keys.to_numpy()
    old_keys = earlier.read("content_key")
    pairs = enumerate(zip(packing.chunks(), old.chunks(), strict=False))
    return {chunk for chunk, (rows, before) in pairs if np.array_equal(new_keys[rows], old_keys[before])}


def _call_and_pad(
    call: Callable[[], Arrays], kind: str, indices: Mapping[str, tuple[int, ...]], size: int
) -> dict[Any, Any]:
    """Run a call, pad each variable's frames to a chunk of `size`, and key them by name and chunk index.

    Any other array that the call returns is kept under its own name.
    """
    arrays: dict[Any, Any] = dict(call())
    for name, index in indices.items():
        frames = arrays.pop(name)
        dtype = np.dtype(SCHEMA[kind][name].dtype)
        arrays[name, index] = chunk = np.full((size, *frames.shape[1:]), fill_value(dtype), dtype)
        chunk[: len(frames)] = frames
    return arrays
