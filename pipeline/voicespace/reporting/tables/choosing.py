"""Tables of a selection."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of, marked

_WORST_SERVED = 5
_MEASURES = {"cover": "Q", "mirror": "energy distance", "worst": "largest distance"}
# A gap under this percentage is rounding.
_NO_GAP = 1e-4


def goal_of(selection: xr.Dataset) -> str:
    return str(selection.attrs.get("options", {}).get("goal", "cover"))


def measure_of(selection: xr.Dataset) -> str:
    """What `quality` and `random_quality` hold, in words."""
    return _MEASURES.get(goal_of(selection), "quality")


def overall(result: xr.Dataset, name: str) -> xr.DataArray:
    """A variable's mean over the metrics, each counting by its weight."""
    return result[name].weighted(result.metric_weight).mean("metric")


def verdict(selection: xr.Dataset) -> str:
    """How good the list is, in a sentence or two."""
    chosen, pool = int(selection.selected.sum()), selection.sizes["speaker"]
    if chosen == pool:
        return f"All {pool} speakers are chosen, so there is no other list to compare with."
    method = selection.attrs["method"]
    return f"{chosen} of {pool} speakers are chosen (method: {method}). {ranking(selection)}".strip()


def ranking(selection: xr.Dataset) -> str:
    """The list against random ones, and against the best possible."""
    sentences = []
    if np.isfinite(fom := selection.fom.values).any():
        # Rounded down and the gap up, so that neither claims more than holds.
        share = np.floor(100 * np.nanmin(fom)) / 100
        draws = int(selection.random_quality[0].count())
        each = " under every metric" if len(fom) > 1 else ""
        least = "at least " if len(fom) > 1 and share < 100 else ""
        sentences.append(f"The list beats {least}{share:g}% of {draws:,} random lists{each}.")
        if "ranking_error" in selection.data_vars:
            error = np.abs(selection.ranking_error.values).max()
            sentences.append(f"They were compared on a sample of the pool, which is {error:.1f}% off for it.")
    if sentences and np.isfinite(gap := selection.gap.item()):
        place = "is" if gap < _NO_GAP else f"is at most {np.ceil(1000 * gap) / 1000:g}% above"
        sentences.append(f"It {place} the best possible list under the given constraints.")
    return " ".join(sentences)


def call_sheet(selection: xr.Dataset) -> Table:
    """The chosen, with how many each stands for, their first attributes, and their reserves."""
    served = pd.Series(selection.overall_reference.values).value_counts()
    chosen = selection.isel(speaker=selection.selected.values)
    columns = {"speaker": chosen.speaker, "stands for": served.reindex(chosen.speaker.values, fill_value=0)}
    columns |= {name: chosen[name] for name in selection.attrs["speaker_columns"][:3]}
    columns["reserves"] = [", ".join(filter(None, row)) for row in chosen.reserve.values]
    first = pd.Series([next(iter(row), "") for row in chosen.reserve.values])
    if (places := first.map(first.value_counts()).where(first != "", 0)).max() > 1:
        columns["first reserve is shared"] = [f"by {k} places" if k > 1 else "" for k in places]
    return Table("call-sheet", marked("Chosen speakers and their reserves", selection), frame_of(columns))


def scores(selection: xr.Dataset) -> Table:
    columns = {
        "metric": selection.metric,
        "weight": selection.metric_weight,
        measure_of(selection): selection.quality,
        "of random lists": selection.random_quality.mean("draw"),
        "FOM %": np.floor(100 * selection.fom) / 100,
        "z-score": selection.z_score,
        "coverage %": selection.coverage,
        "isolated": selection.isolated,
    }
    digits = 2 if goal_of(selection) == "cover" else 3
    return Table("scores", marked("The list under each metric", selection), frame_of(columns), digits)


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
        "coverage %": overall(selection, "group_coverage"),
    }
    return Table("groups", marked("Groups of speakers", selection), frame_of(columns))


def worst_served(selection: xr.Dataset) -> Table:
    coverage = overall(selection, "speaker_coverage")
    frame = frame_of(
        {"speaker": selection.speaker, "reference": selection.overall_reference, "coverage %": coverage}
    )
    waiting = ~selection.selected & selection.in_population
    worst = frame[waiting.values].nsmallest(_WORST_SERVED, "coverage %")
    return Table("worst-served", marked("Worst-served speakers", selection), worst)


def curve(selections: xr.Dataset) -> Table:
    """From selections joined along `n`."""
    band, sizes = overall(selections, "random_coverage"), selections.random_equivalent
    columns = {
        "N": selections.n,
        "coverage %": overall(selections, "coverage"),
        "random lists from": band.isel(percentile=0),
        "to": band.isel(percentile=-1),
        "unchosen %": overall(selections, "unchosen_coverage"),
        "as good as N random": sizes if (sizes > 0).all() else sizes.where(sizes > 0),
    }
    return Table(
        "coverage", marked("Coverage against N, beside 95% of random lists", selections), frame_of(columns)
    )
