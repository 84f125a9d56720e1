"""The one table that every corpus layout becomes."""

import math
import os
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import is_local, locate, stamps
from voicestore.inputs.speakers import Cells
from voicestore.inputs.tables import number


@dataclass(frozen=True, slots=True)
class Utterance:
    speaker: str
    path: str
    name: str
    prompt: str = ""
    text: str = ""
    channel: int | None = None
    start: float = 0.0
    end: float = math.nan


@dataclass
class Corpus:
    layout: str
    root: UPath
    utterances: list[Utterance] = field(default_factory=list)
    # Entries that the listing alone rules out, each with the reason.
    rejected: list[tuple[Utterance, str]] = field(default_factory=list)
    attributes: Cells = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path.replace("\\", "/")))[0]


def words(text: str) -> str:
    """A text without its case and punctuation, by which unnamed prompts are told apart."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split())


def span(start: str, end: str, where: str) -> tuple[float, float]:
    """Start and end in seconds. Left blank, or an end of -1, they are the file's own."""
    first, last = _seconds(start or "0", where), _seconds(end or "-1", where)
    if first < 0 or (last <= first and last != -1):
        raise InputError(f"{where}: a span cannot run from {start} to {end} s.")
    return first, math.nan if last == -1 else last


def _seconds(cell: str, where: str) -> float:
    parts = [number(part) for part in cell.split(":")]
    if None in parts or len(parts) > 3:
        raise InputError(f"{where}: {cell} is not a time. Give seconds, or hours:minutes:seconds.")
    return sum((part or 0) * 60**power for power, part in enumerate(reversed(parts)))


def resolver(listed: Sequence[str], folder: UPath) -> Callable[[str], str]:
    """Makes a listing's paths absolute.

    Tools write them relative to the listing, to its `clips` folder, or to where a recipe is run,
    which is a folder above it. The first of these that holds most of a sample is taken for all.
    """
    bases = [folder, folder / "clips", *list(folder.parents)[:3]]
    candidates = [str(base) for base in bases] + [os.getcwd()] * is_local(folder)
    sample = listed[:: len(listed) // 20 + 1]
    base = max(candidates, key=lambda base: sum(map(bool, stamps(_join(base, path) for path in sample))))
    return lambda path: _join(base, path)


def _join(base: str, path: str) -> str:
    if "://" in path:
        return str(locate(path))
    path = path.replace("\\", "/")
    if "://" in base and not os.path.isabs(path):
        scheme, _, rest = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"
    path = os.path.normpath(os.path.join(base, path))
    # A file copied from a Mac may have its accents decomposed.
    decomposed = unicodedata.normalize("NFD", path)
    return decomposed if decomposed != path and os.path.exists(decomposed) else path
