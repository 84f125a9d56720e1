"""`open_result`: a workspace's results as datasets, with the speaker table joined."""

import xarray as xr

from voicespace.stages.shared.matrices import current_matrices, join_matrices
from voicespace.stages.shared.speakers import speaker_table
from voicestore.files import PathLike
from voicestore.inputs.speakers import join_speakers
from voicestore.store.utterances import open_located
from voicestore.store.workspace import Workspace


def open_result(workspace: PathLike, name: str) -> xr.Dataset:
    """Open a result lazily. It is whole and up to date, or this raises.

    Args:
        name: A full name, such as ``"selection/200"``, or a kind, such as ``"selection"``, for the
            one last asked for. ``"distances"`` joins all current matrices.
    """
    store = Workspace.open(workspace)
    if name == "distances":
        return join_matrices(store, list(current_matrices(store).values()))
    result = store.require(name if "/" in name else store.latest(name))
    dataset = open_located(result, store.pointed("features"))
    # A selection holds the table as it was, and is out of date once that changes.
    return dataset if "speaker_columns" in dataset.attrs else join_speakers(dataset, speaker_table(store))
