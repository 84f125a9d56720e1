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
    takes = _takes(features)
    each, readers = (
        takes.speaker.value_counts(),
        takes[takes.prompt != ""].groupby("prompt").speaker.nunique(),
    )
    if each.empty:
        return [f"Layout: {features.attrs['layout']}."]
    spread = f"{each.min():,} to {each.max():,} takes each, median {each.median():,.0f}"
    spread = spread if each.min() < each.max() else f"{each.min():,} takes each"
    prompts = f"{some(map(_short, readers.index), 3)}; {(readers > 1).sum():,} read by several speakers"
    speakers = some(map(_short, features.speaker.values), 3)
    return [
        f"Layout: {features.attrs['layout']}. Speakers: {speakers}; {spread}.",
        f"Prompts: {prompts if len(readers) else 'none'}.",
    ]


def examples(listing: xr.Dataset) -> list[Table]:
    """A few speakers and prompts, from first to last, each with one of their files."""
    takes = _takes(listing).assign(
        file=[path.removeprefix(listing.attrs["folder"]) for path in listing.audio_path.values]
    )
    found = []
    for column, other in (("speaker", "prompt"), ("prompt", "speaker")):
        table = (
            takes[takes[column] != ""]
            .groupby(column, as_index=False)
            .agg(**{"takes": ("file", "size"), f"{other}s": (other, "nunique"), "such as": ("file", "first")})
        )
        rows = np.unique(np.linspace(0, len(table) - 1, min(len(table), _EXAMPLES)).astype(int))
        shown = table.iloc[rows]
        found.append(Table(f"{column}s", "", shown.assign(**{column: shown[column].map(_short)})))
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


def _takes(features: xr.Dataset) -> pd.DataFrame:
    return frame_of({"speaker": features.utterance_speaker, "prompt": features.utterance_prompt})


def _short(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:27]}…"
