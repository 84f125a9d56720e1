"""Tables of a selection."""

import numpy as np
import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of, marked

_WORST_SERVED = 5


def verdict(selection: xr.Dataset) -> str:
    """How good the list is, in a sentence or two."""
    chosen, pool = int(selection.selected.sum()), selection.sizes["speaker"]
    if chosen == pool:
        return f"All {pool} speakers are chosen, so there is no other list to compare with."
    text = f"{chosen} of {pool} speakers are chosen (method: {selection.attrs['method']})."
    if np.isfinite(fom := selection.fom.values).any():
        # Rounded down and the gap up, so that neither claims more than holds.
        share = np.floor(100 * np.nanmin(fom)) / 100
        each = " under every metric" if len(fom) > 1 else ""
        text += f" The list beats {share:g}% of {selection.sizes['draw']:,} random lists{each}."
    if np.isfinite(gap := selection.gap.item()):
        text += f" It is at most {np.ceil(1000 * gap) / 1000:g}% above the best possible list."
    return text


def scores(selection: xr.Dataset) -> Table:
    columns = {
        "metric": selection.metric,
        "Q": selection.quality,
        "random Q": selection.random_quality.mean("draw"),
        "FOM %": np.floor(100 * selection.fom) / 100,
        "z-score": selection.z_score,
        "coverage %": selection.coverage,
        "isolated": selection.isolated,
    }
    return Table("scores", marked("The list under each metric", selection), frame_of(columns), 2)


def candidates(selection: xr.Dataset) -> Table:
    columns = {f"FOM {fom.metric.item()}": np.floor(100 * fom) / 100 for fom in selection.candidate_fom.T}
    excess = 100 * (selection.candidate_objective / (selection.objective.item() or 1) - 1)
    frame = frame_of({"method": selection.candidate, **columns, "% above the chosen": excess})
    return Table(
        "candidates",
        marked("Every method's list", selection),
        frame.sort_values(frame.columns[-1], kind="stable"),
        2,
    )


def groups(selection: xr.Dataset) -> Table:
    columns = {
        "attribute": selection.group_attribute,
        "group": selection.group_value,
        "pool": selection.group_pool,
        "chosen": selection.group_selected,
        "coverage %": selection.group_coverage.values.mean(axis=0),
    }
    return Table("groups", marked("Groups of speakers", selection), frame_of(columns))


def worst_served(selection: xr.Dataset) -> Table:
    coverage = selection.speaker_coverage.mean("metric")
    frame = frame_of(
        {"speaker": selection.speaker, "reference": selection.overall_reference, "coverage %": coverage}
    )
    worst = frame[~selection.selected.values].nsmallest(_WORST_SERVED, "coverage %")
    return Table("worst-served", marked("Worst-served speakers", selection), worst)


def curve(selections: xr.Dataset) -> Table:
    """From selections joined along `n`."""
    band = selections.random_coverage.mean("metric")
    columns = {
        "N": selections.n,
        "coverage %": selections.coverage.mean("metric"),
        "random lists from": band.isel(percentile=0),
        "to": band.isel(percentile=-1),
    }
    return Table(
        "coverage", marked("Coverage against N, beside 95% of random lists", selections), frame_of(columns)
    )
