"""`open_result`: a workspace's results as datasets, with the speaker table joined."""

import xarray as xr

from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.matrices import current_matrices, join_matrices
from voicespace.stages.shared.refreshing import REFRESHED, refresh, try_refresh
from voicespace.stages.shared.speakers import speaker_table
from voicespace.stages.shared.standing import Standing, standing_names
from voicestore.files import PathLike
from voicestore.inputs.speakers import join_speakers
from voicestore.store.datasets import as_result
from voicestore.store.utterances import open_located
from voicestore.store.workspace import Workspace


def open_result(workspace: PathLike, name: str) -> xr.Dataset:
    """Open a result lazily. A check, distances, an audit or a model is first updated, if it needs to be.

    A split or selection is returned as it stands, and its attribute `changes` says what has changed since it
    was made. Any other result is whole and up to date, or this raises.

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
    if name == "audit" and (leaks := store.state("leaks")).word == "current" and leaks.result:
        dataset = dataset.merge(leaks.result.open(), combine_attrs="override")
    # A selection holds the table as it was.
    has_table = "speaker_columns" in dataset.attrs
    return as_result(dataset if has_table else join_speakers(dataset, speaker_table(store)))
