"""Lhotse's manifests of recordings and supervisions."""

import gzip
from collections.abc import Iterator

import pandas as pd

from voicestore.outputs.manifests.base import Format, Manifest, ffmpeg_command, json_lines, records

_NAMES = ("recordings.jsonl.gz", "supervisions.jsonl.gz")


def _files(manifest: Manifest) -> dict[str, bytes]:
    # With no time in them, the same export has the same bytes.
    packed = (gzip.compress(json_lines(rows(manifest)), 6, mtime=0) for rows in (_recordings, _supervisions))
    return dict(zip(_NAMES, packed, strict=True))


def _recordings(manifest: Manifest) -> Iterator[dict[str, object]]:
    """Lhotse reads a file through libsndfile, so FFmpeg decodes those that libsndfile cannot."""
    files = manifest.takes.assign(path=manifest.files).drop_duplicates("recording")
    columns = (
        files[name].tolist() for name in ("recording", "path", "rate", "channels", "samples", "access")
    )
    for recording, source, rate, count, samples, access in zip(*columns, strict=True):
        kind, channels = (
            "url" if "://" in source else "command" if access == "ffmpeg" else "file",
            [*range(count)],
        )
        if kind == "command":
            source = ffmpeg_command(source, rate)
        yield {
            "id": recording,
            "sources": [{"type": kind, "channels": channels, "source": source}],
            "sampling_rate": rate,
            "num_samples": samples,
            "duration": samples / rate,
            "channel_ids": channels,
        }


def _supervisions(manifest: Manifest) -> Iterator[dict[str, object]]:
    takes = manifest.takes
    fields = takes[["id", "recording", "start", "duration", "channel", "speaker", "text", "language"]]
    fields = fields.rename(columns={"recording": "recording_id"}).assign(gender=manifest.genders)
    custom = manifest.beside(pd.DataFrame({"utterance": takes["name"], "prompt": takes.prompt}))
    for row, own in zip(records(fields, always=()), records(custom, always=["prompt"]), strict=True):
        yield row | {"custom": own}


def _notes(manifest: Manifest) -> Iterator[str]:
    if count := int((manifest.takes.access == "ffmpeg").sum()):
        yield f"Lhotse will need ffmpeg to decode {count:,} takes. With --copy it needs none."


FORMAT = Format(_files, _NAMES, notes=_notes)
