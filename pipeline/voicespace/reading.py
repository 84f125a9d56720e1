"""Read a workspace from Python: its results, tables, audio and frames."""

import logging
from collections.abc import Iterable
from functools import lru_cache, partial

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers, starts_of
from voicespace.data.audio import read_again
from voicespace.data.corpus import Corpus, measure_names
from voicespace.data.matrices import current_matrices, join_matrices
from voicespace.data.refreshing import REFRESHED, refresh, try_refresh
from voicespace.data.speakers import speaker_frame, speaker_table
from voicespace.data.standing import Standing, standing_names
from voicespace.engine.options import listed
from voicestore import snapshots
from voicestore.errors import InputError, some
from voicestore.files import PathLike
from voicestore.inputs.speakers import join_speakers
from voicestore.store.datasets import as_result
from voicestore.store.results import digest
from voicestore.store.utterances import ChunkCache, FrameReader, open_located
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_CACHE_BYTES = 2**28


@snapshots.remembering()
def open_result(workspace: PathLike, name: str) -> xr.Dataset:
    """Open a stored result lazily. A check, distances, an audit or a model is first updated if needed.

    A split or selection is returned as it stands, and its attribute `changes` says what has changed since it
    was made. Any other result raises an error if it is damaged or out of date.

    Args:
        name: A full name, such as ``"selection/200"``, or a kind, such as ``"selection"``, for the
            one last asked for. ``"distances"`` joins all current matrices.

    Examples:
        >>> table = vs.open_result("study", "selection").to_dataframe()
        >>> len(table), int(table.selected.sum())
        (36, 8)
    """
    store = Workspace.open(workspace)
    kind = name.partition("/")[0]
    choices = [each for each in standing_names(store) if name in (each, each.partition("/")[0])]
    has_corpus = (choices or kind in REFRESHED) and store.state("features").word == "current"
    corpus = Corpus.open(store) if has_corpus else None
    if name != "distances" and "/" not in name:
        name = store.latest(name)
    if corpus:
        refresh(corpus, name)
    if corpus and name == "audit":
        try_refresh(corpus, "leaks")
    if name == "distances":
        return as_result(join_matrices(store, list(current_matrices(store).values())))
    if choices:
        standing = Standing(store, choices[0], corpus)
        standing.warn()
        dataset = standing.dataset()
    else:
        dataset = open_located(store.require(name), store.pointed("features"))
    if name == "audit" and (leaks := store.state("leaks").current):
        dataset = dataset.merge(leaks.open(), combine_attrs="override")
    # A selection holds the table as it was.
    has_table = "speaker_columns" in dataset.attrs
    return as_result(dataset if has_table else join_speakers(dataset, speaker_table(store)))


@snapshots.remembering()
def takes(workspace: PathLike) -> pd.DataFrame:
    """Return a table with a row for each take, and all that is known about it.

    Returns:
        `take` (an id that follows the audio), `path`, `speaker`, `prompt`, `text`, `duration`, `flag`, `used`
        and, if not, why under `unused`. Then the measures, your own columns, the speaker table's, and
        `panel` once there is a split: empty for a take that no panel keeps.
        Each named split adds `panel_NAME`.

    Examples:
        >>> takes = vs.takes("study")
        >>> takes[["speaker", "prompt", "used"]].head(2)
          speaker prompt  used
        0   s0001   p001  True
        1   s0001   p002  True
    """
    store = Workspace.open(workspace)
    corpus = Corpus.open(store)
    for kind, result in corpus.measured_by.items():
        if result is None and store.pointed(kind):
            log.warning(
                "%s is out of date, so its columns are left out. Repeat the command that made it.", kind
            )
    table = corpus.public_takes()
    traits = [name for name in measure_names() if f"measured_{name}" not in table]
    described = speaker_frame(corpus.speaker_table).rename(
        columns={name: f"speaker_{name}" for name in traits}
    )
    whole = table.join(described[[name for name in described if name not in table]], on="speaker")
    panels = {name: split.takes().panel for name, split in _splits(store, corpus).items()}
    return whole.rename(columns={name: f"{name}_" for name in panels}).assign(**panels)


@snapshots.remembering()
def speakers(workspace: PathLike) -> pd.DataFrame:
    """Return a table with a row for each speaker, indexed by id.

    Returns:
        The medians of the measures of their takes, the speaker table's columns, and `panel` once there is
        a split, with `panel_NAME` for each named split. A column of yours keeps its name, and a measure of
        that name becomes `measured_NAME`.

    Examples:
        >>> speakers = vs.speakers("study")
        >>> len(speakers), sorted(set(speakers.sex))
        (36, ['Female', 'Male'])
    """
    store = Workspace.open(workspace)
    is_ingested = store.pointed("features") or not store.names("speakers")
    return speakers_with_panels(store, Corpus.open(store) if is_ingested else None)


def speakers_with_panels(workspace: Workspace, corpus: Corpus | None) -> pd.DataFrame:
    """Return each speaker's measures, speaker-table columns and panel in each split, indexed by id.

    This is the table of `vs.speakers`. A workspace without audio has no corpus, only a speaker table.

    The columns of the splits are `panel` and `panel_NAME`. A user's column of such a name gets the suffix
    `_`. Without a corpus, speakers who are only in a split get a row too.
    """
    table = corpus.speakers if corpus else speaker_frame(speaker_table(workspace))
    panels = {name: split.speakers for name, split in _splits(workspace, corpus).items()}
    if not panels:
        return table
    table = table.rename(columns={name: f"{name}_" for name in panels})
    return table.join(pd.DataFrame(panels), how="left" if corpus else "outer")


def _splits(workspace: Workspace, corpus: Corpus | None) -> dict[str, Standing]:
    """Return the splits by column name: `panel` for the main split, and `panel_NAME` for each named one.

    Warn of a split whose speakers have changed.

    If all splits are named, the latest is also returned as `panel`. Without splits, the result is empty.
    """
    splits = [Standing(workspace, name, corpus) for name in standing_names(workspace, "split")]
    for split in splits:
        # The first change only says why the statistics are out of date, and these tables have none.
        if split.changes[1:]:
            split.warn()
    named = {split.name.replace("split/", "panel_", 1): split for split in splits if split.name != "split"}
    return {"panel": splits[0], **dict(sorted(named.items()))} if splits else {}


@snapshots.remembering()
def decisions(workspace: PathLike) -> pd.DataFrame:
    """Return the log of all that people have decided, oldest first. Names are as they were at the time.

    Returns:
        The `time` and `command`; the `question`, with the `name` of its split or selection; the subject,
        which is a `take` with its `path`, a `speaker`, a pair of `speaker` and `other`, or a `text`; the
        `fault` that the answer is limited to; the `verdict` with its `note`, and `why` it was suggested;
        the `table` that held the answer; and whether the row still `stands`.

    Examples:
        >>> log = vs.decisions("study")
        >>> int((log.verdict == "selected").sum())
        8
    """
    return decision_table(Workspace.open(workspace))


def decision_table(workspace: Workspace) -> pd.DataFrame:
    """Return the log of decisions as `vs.decisions` shows it, with `stands` for the rows that still apply."""
    rows = workspace.decisions.rows
    shown = rows[
        ["time", "command", "question", "name", "verdict", "speaker", "other", "take", "path", "start"]
    ]
    stands = rows.index.isin(workspace.decisions.standing_rows.index)
    return shown.join(rows[["text", "fault", "note", "why", "table"]]).assign(
        time=pd.to_datetime(rows.time, utc=True), stands=stands
    )


def audio(workspace: PathLike, take: str) -> tuple[Floats, int]:
    """Return a take's samples and their rate: the span and channel that `ingest` read, at the file's rate.

    Examples:
        >>> samples, rate = vs.audio("study", vs.takes("study")["take"][0])
        >>> samples.ndim, rate
        (1, 8000)
    """
    index = _open_index(workspace)
    (row,) = index.rows_of_takes([take])
    (clip,) = index.corpus.clips(index.corpus.takes[row : row + 1])
    rate = int(index.rates[row])
    return read_again(clip, rate), rate


def frames(
    workspace: PathLike,
    *,
    speaker: str | Iterable[str] | None = None,
    take: str | Iterable[str] | None = None,
) -> xr.DataArray:
    """Return the MFCCs of some speakers, of some takes, or of the whole corpus. They are read lazily.

    Returns:
        An array (frame, coefficient), with the coordinates `take` and `speaker` along the frames. There are
        100 frames a second, and the takes are in the order that was asked for.

    Examples:
        >>> mfcc = vs.frames("study", speaker="s0001")
        >>> mfcc.dims, set(mfcc.speaker.values)
        (('frame', 'coefficient'), {'s0001'})
    """
    if speaker is not None and take is not None:
        raise InputError("Give `speaker` or `take`, not both.")
    index = _open_index(workspace)
    if take is not None:
        rows = index.rows_of_takes(list(map(str, listed(take))))
    else:
        rows = index.rows_of_speakers(
            list(map(str, listed(index.by_speaker if speaker is None else speaker)))
        )
    if not len(rows):
        raise InputError("No take was asked for. Give at least one `speaker` or `take`.")
    coordinates = {
        name: xr.Variable("frame", ids[rows].repeat(index.counts[rows]))
        for name, ids in (("take", index.takes), ("speaker", index.speakers))
    }
    coordinates["coefficient"] = xr.Variable("coefficient", index.coefficients)
    return xr.DataArray(index.mfcc(rows), coordinates, ("frame", "coefficient"), "mfcc")


class _Index:
    """Finds the takes of a corpus by id or by speaker, in a time that does not depend on its size."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.takes = corpus.takes["take"].to_numpy(object)
        self.speakers = corpus.takes.speaker.to_numpy(object)
        self.starts = corpus.takes.first_frame.to_numpy()
        self.counts = corpus.takes.frames.to_numpy()
        self.rates = corpus.features.read("audio_rate")
        self.coefficients = corpus.features.read("coefficient")
        self.by_take = pd.Index(self.takes, dtype=object)
        self.by_speaker = {str(name): rows for name, rows in corpus.takes.groupby("speaker").indices.items()}
        self.reader = FrameReader(corpus.features, "mfcc", ChunkCache(_CACHE_BYTES))

    def rows_of_takes(self, ids: list[str]) -> Integers:
        """Return the positions of the takes with these ids. Raise `InputError` for an unknown id."""
        rows = self.by_take.get_indexer(pd.Index(ids, dtype=object))
        self._refuse_unknown("take", [str(ids[k]) for k in np.flatnonzero(rows < 0)], "dropped")
        return np.asarray(rows)

    def rows_of_speakers(self, ids: list[str]) -> Integers:
        """Return the positions of all takes of these speakers. Raise `InputError` for an unknown id."""
        self._refuse_unknown(
            "speaker", [each for each in ids if each not in self.by_speaker], "merged or dropped"
        )
        return np.concatenate([np.empty(0, np.int64), *(self.by_speaker[each] for each in ids)])

    def _refuse_unknown(self, noun: str, unknown: list[str], fate: str) -> None:
        """Raise `InputError` if there are `unknown` ids. `fate` says what may have happened to them."""
        if unknown:
            raise InputError(
                f"{self.corpus.workspace} has no {noun} {some(unknown)}, or it was {fate}. "
                f"The ids are in the column `{noun}` of vs.takes."
            )

    def mfcc(self, rows: Integers) -> dask.array.Array:
        """Return the MFCCs (frames, coefficients) of these takes, end to end, as a lazy Dask array."""
        starts = self.starts[rows]
        counts = self.counts[rows]
        name = "mfcc-" + digest([str(self.corpus.features.path), starts.tolist()])
        cuts = np.flatnonzero(np.diff(starts_of(counts) // self.reader.chunk_size)) + 1
        blocks = list(zip(np.split(starts, cuts), np.split(counts, cuts), strict=True))
        graph = {(name, k, 0): (partial(self.reader.joined, *block),) for k, block in enumerate(blocks)}
        chunks = (tuple(int(own.sum()) for _, own in blocks), (len(self.coefficients),))
        return dask.array.Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))


def _open_index(path: PathLike) -> _Index:
    """Open the workspace at this path, and return the cached index of its takes."""
    workspace = Workspace.open(path)
    return _cached_index(workspace, workspace.revision("features"))


@lru_cache(maxsize=4)
def _cached_index(workspace: Workspace, revision: object) -> _Index:
    """Return the index of a workspace. It is kept until `revision` changes."""
    return _Index(Corpus.as_ingested(workspace))
