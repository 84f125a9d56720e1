"""Results as the titled tables that the terminal, the report and CSV files all show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.conversion.scores import margin
from voicestore.errors import tally

INTERVALS = (
    "± is a 95% t-interval over the splits. The splits share sentences, so it covers the luck of the "
    "split on these recordings, and not other sentences or other speakers."
)

_WORST_SERVED = 5


@dataclass(frozen=True)
class Table:
    """A column named `X ±` holds the margins of column X."""

    name: str
    title: str
    frame: pd.DataFrame
    digits: int = 1

    def shown(self) -> pd.DataFrame:
        """Every cell as text."""
        cells = self.frame.map(self._text)
        for column in [str(name) for name in cells.columns if str(name).endswith(" ±")]:
            margins = cells.pop(column)
            cells[column[:-2]] += margins.map(lambda text: "" if text == "–" else f" ± {text}")
        return cells

    @property
    def numeric(self) -> list[bool]:
        return [pd.api.types.is_numeric_dtype(self.frame[column]) for column in self.shown().columns]

    def _text(self, cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:.{self.digits}f}" if np.isfinite(cell) else "–"
        return str(cell)


def marked(title: str, result: xr.Dataset) -> str:
    return f"{title} (synthetic)" if result.attrs.get("synthetic") else title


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
    return Table("scores", marked("The list under each metric", selection), _frame(columns), 2)


def candidates(selection: xr.Dataset) -> Table:
    columns = {f"FOM {fom.metric.item()}": np.floor(100 * fom) / 100 for fom in selection.candidate_fom.T}
    excess = 100 * (selection.candidate_objective / (selection.objective.item() or 1) - 1)
    frame = _frame({"method": selection.candidate, **columns, "% above the chosen": excess})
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
    return Table("groups", marked("Groups of speakers", selection), _frame(columns))


def worst_served(selection: xr.Dataset) -> Table:
    coverage = selection.speaker_coverage.mean("metric")
    frame = _frame(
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
        "coverage", marked("Coverage against N, beside 95% of random lists", selections), _frame(columns)
    )


def corpus_summary(features: xr.Dataset) -> str:
    minutes = features.speech_frames.sum().item() / FRAME_RATE / 60
    reasons, flags = features.rejected_reason.values, [flag for flag in features.flag.values if flag]
    return (
        f"{features.sizes['utterance']:,} {'synthetic ' * features.attrs['synthetic']}utterances from "
        f"{features.sizes['speaker']:,} speakers: {minutes:,.1f} minutes of speech, analysed at "
        f"{features.attrs['sample_rate']} Hz. Left out: {tally(reasons) or 'none'}. "
        f"Kept and flagged: {tally(flags) or 'none'}."
    )


def audit(features: xr.Dataset) -> list[Table]:
    rejected = _frame({"file": features.rejected_path, "reason": features.rejected_reason})
    flagged = _frame(
        {"file": features.audio_path, "speaker": features.utterance_speaker, "flag": features.flag}
    )
    return [
        Table("rejected", "Left out", rejected),
        Table("flagged", "Kept and flagged", flagged[flagged.flag != ""]),
    ]


def set_aside(distances: xr.Dataset) -> Table:
    frame = _frame({"speaker": distances.set_aside_speaker, "unit": distances.set_aside_unit})
    return Table("set-aside", "Takes that dtw set aside as unlike their unit", frame)


def experiment(result: xr.Dataset) -> Iterator[Table]:
    """The paper's Tables 1 to 4, then all pairings side by side."""
    paper = result.isel(pairing=np.isfinite(result.accumulated_distance.values[0, 0]))
    if paper.sizes["pairing"]:
        yield Table(
            "table-1",
            marked("Table 1. Accumulated distance", result),
            _means(paper.accumulated_distance, "subset"),
            0,
        )
        against = {"dtw": "DTW", "svqtree_t": "svqTreeT", "both": "both"}
        for number, (normalisation, words) in enumerate(against.items(), 2):
            title = marked(f"Table {number}. Conversion error normalised by {words}, by components", result)
            yield Table(
                f"table-{number}",
                title,
                _means(paper.conversion_error.sel(normalisation=normalisation), "components"),
                3,
            )
    measure = "MCD in dB" if result.distortion.attrs["units"] == "dB" else "Distortion"
    yield Table(
        "distortion", marked(f"{measure}, by components", result), _means(result.distortion, "components"), 3
    )
    baseline = next(
        (name for name in ("dtw_iterated", "dtw") if name in result.pairing), result.pairing.values[-1]
    )
    if result.sizes["pairing"] > 1:
        others = result.sel(baseline=baseline).drop_sel(pairing=baseline)
        frame = _with_margins(others.difference, others.difference_margin.values, "components")
        yield Table("differences", marked(f"{measure}: paired difference from {baseline}", result), frame, 3)


def tree_summary(result: xr.Dataset) -> str:
    flat = " and ".join(f"{kept.item():.0f}% with {kept.classes.item()} classes" for kept in result.flat_kept)
    levels = ", ".join(f"{kept:.0f}%" for kept in result.tree_kept.mean("split").values[:6])
    leaves, depth = result.leaves.values.mean(), result.depth.values.mean()
    return (
        f"The svqTree has {leaves:,.0f} leaves at a mean depth of {depth:.1f}. "
        f"Both speakers are in {result.class_overlap.item():.0f}% of the joint classes. Of the DTW pairs, "
        f"a flat pairing keeps {flat}; the tree keeps {levels} at depths 1 to 6."
    )


def _frame(columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({name: np.asarray(column) for name, column in columns.items()})


def _means(values: xr.DataArray, across: str) -> pd.DataFrame:
    values = values.transpose("split", "pairing", across)
    return _with_margins(values.mean("split", skipna=False), margin(values.values), across)


def _with_margins(means: xr.DataArray, margins: Any, across: str) -> pd.DataFrame:
    columns: dict[str, Any] = {"pairing": means.pairing}
    for k, label in enumerate(means[across].values):
        columns |= {f"{label}": means.values[:, k], f"{label} ±": margins[:, k]}
    return _frame(columns)
