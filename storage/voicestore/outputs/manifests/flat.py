"""The formats with one row for each take: JSON lines, CSV, and NeMo's JSON lines."""

from collections.abc import Iterator

import pandas as pd

from voicestore.inputs.audio import Access
from voicestore.inputs.corpus.manifest import is_reserved
from voicestore.outputs.manifests.base import Format, Manifest, json_lines, records
from voicestore.outputs.tables import csv_bytes, is_formula

# `ingest` finds audio that is inside Parquet or has no header, so these two formats can point to it.
_READS: tuple[Access, ...] = ("wav", "libsndfile", "ffmpeg", "embedded")


def _table(manifest: Manifest) -> pd.DataFrame:
    names = ["path", "speaker", "name", "prompt", "text", "channel", "start", "end", "duration"]
    fields = manifest.takes[names].rename(columns={"name": "utterance"})
    return manifest.beside(fields.assign(start=fields.start.mask(manifest.is_whole)))


def _jsonl(manifest: Manifest) -> dict[str, bytes]:
    return {"manifest.jsonl": json_lines(records(_table(manifest).assign(path=manifest.files)))}


def _csv(manifest: Manifest) -> dict[str, bytes]:
    return {"manifest.csv": csv_bytes(_table(manifest))}


def _csv_notes(manifest: Manifest) -> Iterator[str]:
    if count := int(_table(manifest).select_dtypes(exclude="number").map(is_formula).to_numpy().sum()):
        yield (
            f"{count:,} cells start with =, +, - or @, and were changed: an apostrophe before each keeps a "
            "spreadsheet from running it. To train on the exact text, use --format jsonl."
        )


def _nemo(manifest: Manifest) -> dict[str, bytes]:
    """NeMo's speaker models read `label`, and its other models `speaker`."""
    takes = manifest.takes
    fields = {
        "audio_filepath": manifest.files,
        "offset": takes.start.mask(manifest.is_whole),
        "duration": takes.duration,
        # The loader that reads this raises on a row without it.
        "channel_selector": takes.channel if manifest.has_channels else None,
        "text": takes.text,
        "speaker": takes.speaker,
        "label": takes.speaker,
        "utterance": takes["name"],
        "prompt": takes.prompt,
    }
    table = manifest.beside(pd.DataFrame(fields), is_reserved)
    return {"manifest.json": json_lines(records(table, always=("text", "prompt")))}


def _nemo_notes(manifest: Manifest) -> Iterator[str]:
    if manifest.has_channels:
        yield (
            "Some files have several channels. NeMo picks each take's own only with use_lhotse=true and "
            "channel_selector=channel_selector. With --copy, every take is a mono file."
        )


JSONL = Format(_jsonl, ("manifest.jsonl",), _READS)
CSV = Format(_csv, ("manifest.csv",), _READS, _csv_notes)
NEMO = Format(_nemo, ("manifest.json",), notes=_nemo_notes)
