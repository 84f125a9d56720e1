"""What `synth` and `ingest` say."""

import pandas as pd
import xarray as xr

from voicespace.reporting.kinds import Kind
from voicespace.reporting.summaries.base import NEXT_JOB, Summary
from voicespace.reporting.tables import corpus as tables
from voicestore.errors import some, tally
from voicestore.inputs.corpus.reading import IGNORED

_EXAMPLES = 3


def synth(speakers: pd.DataFrame) -> Summary:
    return Summary(
        [f"A synthetic corpus of {len(speakers)} speakers is ready to ingest."],
        data={"speakers": list(speakers.index)},
    )


def ingest(features: xr.Dataset) -> Summary:
    """A preview has no `mfcc`, and shows examples in place of what the analysis found."""
    data = {
        "layout": features.attrs["layout"],
        "speakers": features.sizes["speaker"],
        "utterances": features.sizes["utterance"],
        "skipped": features.attrs["skipped"],
        "rejected": tables.rejected(features).frame.to_dict("records"),
    }
    # The reader gives notice of the files that are skipped for any other reason.
    ignored = features.attrs["skipped"].get(IGNORED)
    skipped = [f"Passed over: {ignored:,} files ({IGNORED})."] if ignored else []
    attention = _left_out(features.rejected_path, features.rejected_reason)
    if "mfcc" not in features:
        size = f"{features.sizes['utterance']:,} utterances from {features.sizes['speaker']:,} speakers."
        return Summary(
            [size, *tables.as_read(features), _extras(features), *skipped, *tables.examples(features)],
            attention,
            "if the speakers and prompts are right, run it without --preview; if not, give --pattern",
            [tables.rejected(features)],
            data,
        )
    corrected = [f"Corrections: {done}."] if (done := features.attrs["corrections"]) else []
    if doubts := tally(filter(None, features.flag.values)):
        attention.append(
            f"Kept and flagged: {doubts}. `voicespace check WORKSPACE` lists the takes to record again."
        )
    return Summary(
        [tables.size(features), *tables.as_read(features), *skipped, *corrected],
        attention,
        NEXT_JOB,
        [tables.rejected(features), f"features: {features.attrs['path']}"],
        data | {"flagged": tables.flagged(features).frame.to_dict("records"), "path": features.attrs["path"]},
    )


def _left_out(paths: xr.DataArray, reasons: xr.DataArray) -> list[str]:
    found = [(path, reason) for path, reason in zip(paths.values, reasons.values, strict=True) if reason]
    if not found:
        return []
    more = " --verbose lists all." if len(found) > _EXAMPLES else ""
    examples = some((f"{path} ({reason})" for path, reason in found), _EXAMPLES)
    return [f"Left out: {tally(reason for _, reason in found)}. {examples}.{more}"]


def _extras(listing: xr.Dataset) -> str:
    texts = (tables.texts(listing.utterance_text) != "").sum()
    of_speakers, of_takes = (some(listing.attrs.get(f"{n}_columns", []), 8) for n in ("speaker", "take"))
    return (
        f"Texts for {texts:,} utterances; {listing.attrs['label_files']:,} label files; "
        f"speaker table: {of_speakers or 'none'}; the takes' own columns: {of_takes or 'none'}."
    )


KINDS = [
    Kind(
        "features",
        "Recordings",
        place=60,
        template="recordings.html",
        headline=tables.corpus_summary,
        tables=tables.audit,
    )
]
