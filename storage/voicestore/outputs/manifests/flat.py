"""The formats with one row for each utterance: NeMo's JSON lines, and CSV."""

import math
from collections.abc import Sequence

import pandas as pd

from voicestore.outputs.manifests.entries import Attributes, Format, ManifestRow, beside, json_lines
from voicestore.outputs.tables import csv_bytes

_FIELDS = {"path", "utterance", "prompt", "text", "channel", "start", "end", "duration", "offset", "label"}


def _nemo(entries: Sequence[ManifestRow], attributes: Attributes) -> dict[str, bytes]:
    """NeMo's speaker models read `label`, and its other models `speaker`."""
    rows = (
        {
            "audio_filepath": entry.file,
            **({} if entry.is_whole else {"offset": entry.clip.start}),
            "duration": entry.duration,
            **({"channel_selector": entry.channel} if entry.sound.channels > 1 else {}),
            "text": entry.text,
            "speaker": entry.speaker,
            "label": entry.speaker,
            "utterance": entry.name,
            "prompt": entry.prompt,
            **beside(attributes[entry.speaker], _FIELDS),
        }
        for entry in entries
    )
    return {"manifest.json": json_lines(rows)}


def _csv(entries: Sequence[ManifestRow], attributes: Attributes) -> dict[str, bytes]:
    rows = [
        {
            "path": entry.clip.path,
            "speaker": entry.speaker,
            "utterance": entry.name,
            "prompt": entry.prompt,
            "text": entry.text,
            "channel": entry.channel,
            "start": None if entry.is_whole else entry.clip.start,
            "end": None if math.isnan(entry.clip.end) else entry.end,
            "duration": entry.duration,
            **beside(attributes[entry.speaker], _FIELDS),
        }
        for entry in entries
    ]
    return {"manifest.csv": csv_bytes(pd.DataFrame(rows))}


NEMO, CSV = Format(_nemo, ("manifest.json",)), Format(_csv, ("manifest.csv",))
