"""Label files, in any format, as intervals."""

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_text
from voicestore.inputs.labels import ctm, festival, htk, textgrid
from voicestore.inputs.labels.tiers import BadLabels, Interval, Tiers

__all__ = ["BadLabels", "Interval", "Tiers", "read_collection", "read_labels"]

SINGLE_SUFFIXES = (".textgrid", ".lab", ".phn", ".wrd")
COLLECTION_SUFFIXES = (".mlf", ".ctm")


def read_labels(path: UPath, *, speaker: str = "", rate: int = 16000, encoding: str | None = None) -> Tiers:
    """The labels of one recording. `.phn` and `.wrd` count samples, at the recording's `rate`."""
    try:
        text = read_text(path, encoding)
    except InputError as error:
        raise BadLabels(str(error).removeprefix(f"{path}: ")) from error
    suffix = path.suffix.lower()
    if suffix == ".textgrid":
        return textgrid.parse(text, speaker)
    if suffix in (".phn", ".wrd"):
        tiers = htk.parse(text, rate)
        return tiers if suffix == ".phn" else Tiers(words=tiers.words or tiers.phones)
    if festival.matches(text):
        return festival.parse(text)
    # A transcript may begin with two numbers too, but it is one line of many words.
    if htk.matches(text) and ("\n" in text.strip() or len(text.split()) == 3):
        return htk.parse(text)
    return Tiers(transcript=" ".join(text.split()))


def read_collection(path: UPath, encoding: str | None = None) -> dict[str, Tiers]:
    """The labels of many recordings, by name, from an MLF or a CTM."""
    try:
        return (htk.parse_master if path.suffix.lower() == ".mlf" else ctm.parse)(read_text(path, encoding))
    except BadLabels as error:
        raise InputError(f"{path}: {error}.") from error
