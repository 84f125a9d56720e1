"""Label files, in any format, as intervals."""

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_text
from voicestore.inputs.audio import file_of
from voicestore.inputs.labels import ctm, htk, textgrid
from voicestore.inputs.labels.tiers import BadLabels, Interval, NamedTiers, Tiers

__all__ = ["BadLabels", "Interval", "Tiers", "read_collection", "read_labels"]

SINGLE_SUFFIXES = (".textgrid", ".lab", ".phn", ".wrd", ".rec")
COLLECTION_SUFFIXES = (".mlf", ".ctm")


def read_labels(
    path: str | UPath, *, speaker: str = "", rate: int = 16000, encoding: str | None = None
) -> Tiers:
    """The labels of one recording. `.phn` and `.wrd` count samples, at the recording's `rate`."""
    file = file_of(str(path))[0]
    try:
        text = read_text(file, encoding)
    except InputError as error:
        raise BadLabels(str(error).removeprefix(f"{file}: ")) from error
    suffix = file[file.rfind(".") :].lower()
    if suffix == ".textgrid":
        return textgrid.parse(text, speaker)
    if suffix in (".phn", ".wrd"):
        tiers = htk.parse(text, rate)
        return tiers if suffix == ".phn" else Tiers(words=tiers.words or tiers.phones)
    if htk.FESTIVAL_HEADER_END.search(text):
        return htk.parse_festival(text)
    # A transcript may begin with two numbers too, but it is one line of many words.
    if htk.matches(text) and ("\n" in text.strip() or len(text.split()) == 3):
        return htk.parse(text)
    return Tiers(transcript=" ".join(text.split()))


def read_collection(path: str | UPath, encoding: str | None = None) -> list[NamedTiers]:
    """The labels of many recordings, from an MLF or a CTM."""
    parse = htk.parse_master if str(path).lower().endswith(".mlf") else ctm.parse
    try:
        return parse(read_text(file_of(str(path))[0], encoding))
    except BadLabels as error:
        raise InputError(f"{path}: {error}.") from error
