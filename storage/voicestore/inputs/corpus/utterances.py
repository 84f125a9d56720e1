"""The one table that every corpus layout becomes."""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache

from upath import UPath

from voicestore.errors import InputError
from voicestore.inputs.speakers import Cells
from voicestore.inputs.tables import fold, number

_NOT_A_WORD = re.compile(r"[^a-z0-9]+")


@dataclass(frozen=True, slots=True)
class Utterance:
    """One span of one channel by one speaker. See `Clip` for the path, the channel and the times."""

    speaker: str
    path: str
    name: str
    prompt: str = ""
    text: str = ""
    channel: int | None = None
    start: float = 0.0
    end: float = math.nan
    # With several corpora, the name of this one.
    corpus: str = ""
    # The speaker's id in the corpus's own files, where `speaker` has since become another.
    filed_as: str = ""

    def saying(self, prompt: str, text: str) -> "Utterance":
        """With another prompt and text. `dataclasses.replace` takes twice as long."""
        place = self.channel, self.start, self.end
        return Utterance(self.speaker, self.path, self.name, prompt, text, *place, self.corpus, self.filed_as)


@dataclass
class Corpus:
    layout: str
    root: UPath
    utterances: list[Utterance] = field(default_factory=list)
    # Entries that the listing alone rules out, each with the reason.
    rejected: list[tuple[Utterance, str]] = field(default_factory=list)
    # Files that are not meant to be used, by the reason. Unlike the rejected, they are no loss.
    skipped: dict[str, list[str]] = field(default_factory=dict)
    attributes: Cells = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    # Every listing, text and table that was read.
    listings: list[str] = field(default_factory=list)
    # The folder of each corpus, by `Utterance.corpus`.
    roots: dict[str, UPath] = field(default_factory=dict)

    @property
    def speakers(self) -> list[str]:
        return sorted({utterance.speaker for utterance in self.utterances})

    def describe(self, cells: Cells) -> None:
        """Add to the speakers' attributes. A column that is there already, in any case, is filled in."""
        for header, column in cells.items():
            earlier = next((name for name in self.attributes if fold(name) == fold(header)), header)
            known = self.attributes.pop(earlier, {})
            self.attributes[header] = column | known | {name: cell for name, cell in column.items() if cell}

    def skip(self, reason: str, paths: list[str]) -> None:
        if paths:
            self.skipped.setdefault(reason, []).extend(paths)


def stem(path: str) -> str:
    name = path[max(path.rfind("/"), path.rfind("\\")) + 1 :]
    return name.rpartition(".")[0] or name


# Many speakers read the same texts.
@lru_cache(maxsize=4096)
def words(text: str) -> str:
    """A text without its case and punctuation, by which unnamed prompts are told apart."""
    if text.isascii():
        return _NOT_A_WORD.sub(" ", text.lower().replace("'", "")).strip()
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split())


def span(start: str, end: str, where: str) -> tuple[float, float]:
    """Start and end in seconds. Left blank, or an end of -1, they are the file's own."""
    first, last = time_of(start or "0", where), time_of(end or "-1", where)
    if first < 0 or (last <= first and last != -1):
        raise InputError(f"{where}: a span cannot run from {start} to {end} s.")
    return first, math.nan if last == -1 else last


def time_of(cell: str, where: str) -> float:
    """A number, or the seconds in hours:minutes:seconds."""
    if cell.replace(".", "", 1).isdecimal() and len(cell) < 30:
        return float(cell)
    parts = [number(part) for part in cell.split(":")]
    if None in parts or len(parts) > 3 or math.inf in parts:
        raise InputError(f"{where}: {cell} is not a time. Give seconds, or hours:minutes:seconds.")
    return sum((part or 0) * 60**power for power, part in enumerate(reversed(parts)))
