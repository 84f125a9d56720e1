"""Tables of a corpus, as `ingest` found it."""

import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.reporting.tables.base import Table, frame_of
from voicestore.errors import tally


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
    rejected = frame_of({"file": features.rejected_path, "reason": features.rejected_reason})
    flagged = frame_of(
        {"file": features.audio_path, "speaker": features.utterance_speaker, "flag": features.flag}
    )
    return [
        Table("rejected", "Left out", rejected),
        Table("flagged", "Kept and flagged", flagged[flagged.flag != ""]),
    ]
