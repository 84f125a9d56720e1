"""Takes as the manifests that training tools read. A new format is a file here and a line below."""

from voicestore.outputs.manifests import flat, kaldi, lhotse
from voicestore.outputs.manifests.base import Format

FORMATS: dict[str, Format] = {
    "jsonl": flat.JSONL,
    "csv": flat.CSV,
    "kaldi": kaldi.FORMAT,
    "lhotse": lhotse.FORMAT,
    "nemo": flat.NEMO,
}
