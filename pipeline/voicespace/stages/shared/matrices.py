"""The distance matrices of a workspace, one by one or joined."""

import logging
from collections.abc import Sequence

import numpy as np
import xarray as xr

from voicespace.stages.shared.speakers import speaker_table
from voicestore.errors import InputError, StaleResult
from voicestore.inputs.speakers import join_speakers
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


BUILT_IN_METRICS = ("dtw", "gmm", "cv", "hmm")


def current_matrices(workspace: Workspace, metrics: Sequence[str] | None = None) -> dict[str, Result]:
    """The matrices of these metrics, or every one that is up to date, in a fixed order."""
    names = set(metrics or (name.partition("/")[2] for name in workspace.names("distances")))
    matrices, stale = {}, []
    for metric in [*(m for m in BUILT_IN_METRICS if m in names), *sorted(names - set(BUILT_IN_METRICS))]:
        try:
            matrices[metric] = workspace.require(f"distances/{metric}")
        except StaleResult as error:
            stale.append(error)
    if stale and (metrics or not matrices):
        raise stale[0]
    for outdated in stale:
        log.warning("Not used: %s", outdated)
    if not matrices:
        raise InputError(f"{workspace.root} has no distances yet. Run `voicespace distances` first.")
    return matrices


def join_matrices(workspace: Workspace, results: Sequence[Result]) -> xr.Dataset:
    """One dataset of several metrics. Its `stores` attribute holds each one's own attributes."""
    datasets = [result.open() for result in results]
    stacked = xr.concat(
        [dataset[["distance", "usable_frames"]] for dataset in datasets],
        "metric",
        join="outer",
        fill_value={"distance": np.nan, "usable_frames": -1},
    )
    extras = [dataset.drop_dims("metric") for dataset in datasets]
    joined = xr.merge([stacked, *extras], join="outer", compat="override", combine_attrs="override")
    if len(datasets) > 1:
        joined.attrs = {
            name: datasets[0].attrs[name] for name in ("kind", "format_version", "voicespace_version")
        }
        joined.attrs["synthetic"] = any(dataset.attrs["synthetic"] for dataset in datasets)
    joined.attrs["stores"] = {str(dataset.metric.item()): dataset.attrs for dataset in datasets}
    return join_speakers(joined, speaker_table(workspace))


def metric_weight(result: Result) -> float:
    """How much a matrix counts in a selection by default, from 0 to 1.

    A user's own matrix, a published one and one from before weights were stored count in full.
    """
    return float(result.attrs.get("metric_weight", 1.0))


def metric_weights(distances: xr.Dataset) -> dict[str, float]:
    """`metric_weight` for each metric of a dataset that `distances` returned."""
    names = np.atleast_1d(distances.metric.values).tolist()
    weights = np.atleast_1d(distances.get("metric_weight", np.ones(len(names)))).tolist()
    return dict(zip(names, weights, strict=True))
