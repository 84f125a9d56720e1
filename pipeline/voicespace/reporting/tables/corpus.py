"""Tables and sentences about a corpus, as `ingest` found it."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.reporting.tables.base import Table, frame_of
from voicestore.errors import some, tally

_EXAMPLES = 5


def size(features: xr.Dataset) -> str:
    minutes = features.speech_frames.values.sum() / FRAME_RATE / 60
    return (
        f"{features.sizes['utterance']:,} {'synthetic ' * features.attrs['synthetic']}utterances from "
        f"{features.sizes['speaker']:,} speakers: {minutes:,.1f} minutes of speech, analysed at "
        f"{features.attrs['sample_rate']} Hz."
    )


def corpus_summary(features: xr.Dataset) -> str:
    reasons, flags = features.rejected_reason.values, [flag for flag in features.flag.values if flag]
    return (
        f"{size(features)} Left out: {tally(reasons) or 'none'}. Kept and flagged: {tally(flags) or 'none'}."
    )


def as_read(features: xr.Dataset) -> list[str]:
    """Who and what were taken for speakers and prompts, so that a misread layout shows at once."""
    if not features.sizes["utterance"]:
        return [f"Layout: {features.attrs['layout']}."]
    who, speakers = texts(features.utterance_speaker).factorize(sort=True)
    what, prompts = texts(features.utterance_prompt).factorize()
    each, is_named = np.bincount(who), prompts != ""
    readers = np.bincount(pd.unique(what * len(speakers) + who) // len(speakers))[is_named]
    spread = f"{each.min():,} to {each.max():,} takes each, median {np.median(each):,.0f}"
    spread = spread if each.min() < each.max() else f"{each.min():,} takes each"
    shared = f"{_first(pd.Index(prompts[is_named]))}; {(readers > 1).sum():,} read by several speakers"
    return [
        f"Layout: {features.attrs['layout']}. Speakers: {_first(pd.Index(speakers))}; {spread}.",
        f"Prompts: {shared if len(readers) else 'none'}.",
    ]


def examples(listing: xr.Dataset) -> list[Table]:
    """A few speakers and prompts, from all over the listing, each with one of their files."""
    columns = {name: texts(listing[f"utterance_{name}"]) for name in ("speaker", "prompt")}
    found = []
    for name, other in (("speaker", "prompt"), ("prompt", "speaker")):
        column = columns[name]
        named = np.flatnonzero(column != "")
        candidates = column.iloc[named[:: len(named) // 1000 + 1]].drop_duplicates().sort_values()
        spaced = np.linspace(0, len(candidates) - 1, min(len(candidates), _EXAMPLES)).astype(int)
        rows = []
        for value in candidates.iloc[spaced]:
            own = np.flatnonzero(column == value)
            file = texts(listing.audio_path).iloc[own[0]].removeprefix(listing.attrs["folder"])
            rows.append((_short(value), len(own), columns[other].iloc[own].nunique(), file))
        found.append(
            Table(f"{name}s", "", pd.DataFrame(rows, columns=[name, "takes", f"{other}s", "such as"]))
        )
    return found


def rejected(features: xr.Dataset) -> Table:
    return Table(
        "rejected", "Left out", frame_of({"file": features.rejected_path, "reason": features.rejected_reason})
    )


def flagged(features: xr.Dataset) -> Table:
    frame = frame_of(
        {"file": features.audio_path, "speaker": features.utterance_speaker, "flag": features.flag}
    )
    return Table("flagged", "Kept and flagged", frame[frame.flag != ""])


def audit(features: xr.Dataset) -> list[Table]:
    return [rejected(features), flagged(features)]


def texts(variable: xr.DataArray) -> pd.Series:
    """A preview's text stays in Arrow's arrays, since it may have millions of rows."""
    in_arrow = isinstance(variable.dtype, pd.ArrowDtype)
    return pd.Series(variable.data if in_arrow else variable.values, copy=False)


def _first(names: pd.Index) -> str:
    return some(map(_short, names[:3])) + f" and {len(names) - 3:,} more" * (len(names) > 3)


def _short(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:27]}…"
