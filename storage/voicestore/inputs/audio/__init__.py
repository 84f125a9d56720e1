"""Read, check and write audio in any format, on a disk, on an object store or inside Parquet."""

from voicestore.inputs.audio.formats import (
    MAX_SECONDS,
    RAW_ENCODINGS,
    Access,
    AudioFile,
    BadAudio,
    Clip,
    Header,
    Raw,
    Recording,
    is_audio,
)
from voicestore.inputs.audio.reading import (
    describe_all,
    file_of,
    path_of,
    probe,
    probe_all,
    read_channels,
    stated_seconds,
)
from voicestore.inputs.audio.writing import comment_of, encode, is_sealed, small_mp3

__all__ = [
    "MAX_SECONDS",
    "RAW_ENCODINGS",
    "Access",
    "AudioFile",
    "BadAudio",
    "Clip",
    "Header",
    "Raw",
    "Recording",
    "comment_of",
    "describe_all",
    "encode",
    "file_of",
    "is_audio",
    "is_sealed",
    "path_of",
    "probe",
    "probe_all",
    "read_channels",
    "small_mp3",
    "stated_seconds",
]
