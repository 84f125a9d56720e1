"""Tables of conversion experiments, and of the scores of converted audio."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats
from voicespace.conversion.scores import margin
from voicespace.reporting.tables.base import Table, frame_of, marked

INTERVALS = (
    "± is a 95% t-interval over the splits. The splits share sentences, so it covers the luck of the "
    "split on these recordings, and not other sentences or other speakers."
)

# Each score's heading, digits, and whether more is better.
SCORES = {
    "similarity": ("Similarity", 3, True),
    "mcd": ("MCD, dB", 2, False),
    "f0_rmse": ("F0 error, cents", 0, False),
    "voicing_error": ("Voicing error, %", 1, False),
    "character_error": ("Character error, %", 1, False),
}


def systems_of(result: xr.Dataset) -> list[str]:
    """The systems that were scored, without the unconverted source."""
    return [str(system) for system in result.system.values[:-1]]


def evaluation(result: xr.Dataset) -> Table:
    """Each score's mean over the sentences, with paired differences: from the source, or between systems."""
    systems = systems_of(result)
    scores = {name: own for name, own in SCORES.items() if np.isfinite(result[name].values).any()}

    def row(label: str, values: xr.Dataset, sign: str = "") -> list[str]:
        return [
            label,
            *(_interval(values[name].values, digits, sign) for name, (_, digits, _) in scores.items()),
        ]

    rows = [
        *(row(system, result.sel(system=system)) for system in systems),
        row("unconverted", result.sel(system="source")),
        *(
            row("change" if b == "source" else f"{a} − {b}", own, "+")
            for (a, b), own in differences(result).items()
        ),
        ["better is", *("higher" if more else "lower" for _, _, more in scores.values())],
    ]
    frame = pd.DataFrame(rows, columns=["system", *(heading for heading, _, _ in scores.values())])
    if len(systems) == 1:
        frame = frame.set_index("system").T.rename_axis(index="score", columns=None).reset_index()
    asked, count = result.attrs["options"], result.sizes["prompt"]
    sentences = f"{count} sentence{'s' * (count > 1)}"
    title = f"{asked['source']} to {asked['target']} ({result.attrs['label']}), on {sentences}"
    return Table("scores", marked(title, result), frame)


def differences(result: xr.Dataset) -> dict[tuple[str, str], xr.Dataset]:
    """Each sentence's scores under one system less another's, for every pair; for one, less the source's."""
    scores, systems = result[list(SCORES)], systems_of(result)
    pairs = combinations(systems if len(systems) > 1 else [*systems, "source"], 2)
    return {(a, b): scores.sel(system=a, drop=True) - scores.sel(system=b, drop=True) for a, b in pairs}


def evaluation_notes(result: xr.Dataset) -> list[str]:
    """How the scores were made, for below their table."""
    method, recogniser = result.attrs["similarity_method"], result.attrs["recogniser"]
    likeness = "the concordance of the mel-cepstra" if method == "concordance" else f"the cosine of {method}"
    against = "the prompts' texts" if result.attrs["reference"] == "text" else "what it hears in the source"
    return [
        f"Scored up to {result.attrs['band']:.0f} Hz. ± is a 95% interval over the sentences.",
        f"Similarity is {likeness}, and 1 for the target's own files.",
        *([f"Character error sets {recogniser}'s transcript against {against}."] if recogniser else []),
    ]


def sentence_scores(result: xr.Dataset) -> pd.DataFrame:
    """A row for each system and prompt."""
    texts = ["transcript", "reference_text"] if result.attrs["recogniser"] else []
    names = ["mcd", "f0_rmse", "voicing_error", "similarity", "character_error", *texts]
    return result[names].to_dataframe(["system", "prompt"]).reset_index()


def mean_and_margin(values: Floats) -> tuple[float, float]:
    """Over the values that exist: their mean, and half its 95% t-interval."""
    values = values[np.isfinite(values)]
    return (float(values.mean()), float(margin(values))) if len(values) else (np.nan, np.nan)


def _interval(values: Floats, digits: int, sign: str = "") -> str:
    mean, half = mean_and_margin(values)
    shown = f"{mean:{sign}.{digits}f}" if np.isfinite(mean) else "–"
    return f"{shown} ± {half:.{digits}f}" if np.isfinite(half) else shown


def experiment(result: xr.Dataset) -> Iterator[Table]:
    """The paper's Tables 1 to 4, where the run has its pairings, then all pairings side by side."""
    yield from paper_tables(result)
    yield from pairing_tables(result)


def has_paper_pairings(result: xr.Dataset) -> bool:
    """The paper sets its tree against DTW, so DTW alone is not its experiment."""
    return any(name.startswith("svqtree") for name in result.pairing.values)


def paper_tables(result: xr.Dataset) -> Iterator[Table]:
    if has_paper_pairings(result):
        paper = result.isel(pairing=np.isfinite(result.accumulated_distance.values[0, 0]))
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


def pairing_tables(result: xr.Dataset) -> Iterator[Table]:
    """Each pairing's distortion, and its difference from the best parallel one."""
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


def _means(values: xr.DataArray, across: str) -> pd.DataFrame:
    values = values.transpose("split", "pairing", across)
    return _with_margins(values.mean("split", skipna=False), margin(values.values), across)


def _with_margins(means: xr.DataArray, margins: Any, across: str) -> pd.DataFrame:
    columns: dict[str, Any] = {"pairing": means.pairing}
    for k, label in enumerate(means[across].values):
        columns |= {f"{label}": means.values[:, k], f"{label} ±": margins[:, k]}
    return frame_of(columns)
