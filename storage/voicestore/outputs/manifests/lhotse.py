"""Lhotse's manifests of recordings and supervisions."""

import gzip
from collections.abc import Sequence
from typing import Any

from voicestore.outputs.manifests.entries import (
    Attributes,
    Format,
    ManifestRow,
    beside,
    gender_of,
    json_lines,
)

_NAMES = ("recordings.jsonl.gz", "supervisions.jsonl.gz")


def _files(entries: Sequence[ManifestRow], attributes: Attributes) -> dict[str, bytes]:
    recordings = map(_recording, {entry.recording: entry for entry in entries}.values())
    supervisions = (_supervision(entry, attributes) for entry in entries)
    # With no time in them, the same export has the same bytes.
    packed = (gzip.compress(json_lines(records), mtime=0) for records in (recordings, supervisions))
    return dict(zip(_NAMES, packed, strict=True))


def _recording(entry: ManifestRow) -> dict[str, Any]:
    channels = list(range(entry.sound.channels))
    source = {"type": "url" if "://" in entry.file else "file", "channels": channels, "source": entry.file}
    return {
        "id": entry.recording,
        "sources": [source],
        "sampling_rate": entry.sound.rate,
        "num_samples": entry.sound.samples,
        "duration": entry.sound.seconds,
        "channel_ids": channels,
    }


def _supervision(entry: ManifestRow, attributes: Attributes) -> dict[str, Any]:
    own = attributes[entry.speaker]
    optional = {"text": entry.text, "gender": gender_of(own)}
    return {
        "id": entry.id,
        "recording_id": entry.recording,
        "start": entry.clip.start,
        "duration": entry.duration,
        "channel": entry.channel,
        "speaker": entry.speaker,
        **{name: value for name, value in optional.items() if value},
        "custom": {"utterance": entry.name, "prompt": entry.prompt, **beside(own, ("utterance", "prompt"))},
    }


FORMAT = Format(_files, _NAMES)
