"""The distance matrices of a workspace, one by one or joined."""

import logging
from collections.abc import Sequence

import numpy as np
import xarray as xr

from voicespace.metrics.registry import METRICS
from voicespace.stages.shared.speakers import speaker_table
from voicestore.errors import InputError, StaleResult
from voicestore.inputs.speakers import join_speakers
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


# A view, so that it follows the registry.
BUILT_IN_METRICS = METRICS.keys()

# Each metric has one of these, and this stands in where it stored none.
_BY_METRIC = {
    "distance": np.nan,
    "usable_frames": -1,
    "reliability": np.nan,
    "pair_coverage": np.nan,
    "metric_weight": 1.0,
}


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
        [_completed(dataset)[list(_BY_METRIC)] for dataset in datasets],
        "metric",
        join="outer",
        fill_value=_BY_METRIC,
    )
    extras = [dataset.drop_dims(["metric", "kept_byte"], errors="ignore") for dataset in datasets]
    joined = xr.merge(
        [stacked, *extras],
        join="outer",
        compat="override",
        combine_attrs="override",
        fill_value={"not_speech": False},
    )
    if len(datasets) > 1:
        joined.attrs = {
            name: datasets[0].attrs[name] for name in ("kind", "format_version", "voicespace_version")
        }
        joined.attrs["synthetic"] = any(dataset.attrs["synthetic"] for dataset in datasets)
    joined.attrs["stores"] = {str(dataset.metric.item()): dataset.attrs for dataset in datasets}
    return join_speakers(joined, speaker_table(workspace))


def _completed(dataset: xr.Dataset) -> xr.Dataset:
    missing = {name: [value] for name, value in _BY_METRIC.items() if name not in dataset}
    return dataset.assign(schema.dataset("distances", **missing).data_vars)


def metric_weight(result: Result) -> float:
    """How much a matrix counts in a selection by default, from 0 to 1.

    A user's own matrix, a published one and one from before weights were stored count in full.
    """
    return float(result.read("metric_weight")[0]) if result.has("metric_weight") else 1.0
