"""Normalise and compare the ids of speakers and prompts, in files, tables, matrices and options.

An id is text, so `007` is not `7`. Two spellings are the same id if they differ only in case, in
spaces, in how accents are encoded, in invisible characters, or in the `.0` that pandas adds to a number.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from voicestore.errors import InputError

# Separates a corpus's name from an id, where a study has several corpora: `vctk:p225`.
CORPUS_MARK = ":"

_INVISIBLE = re.compile(
    "[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
# Python reads each byte of a file name that is not UTF-8 as a surrogate. Such names come from Windows.
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_WINDOWS_1252 |= {0x10FE00 + byte: _WINDOWS_1252[0xDC00 + byte] for byte in range(128, 256)}  # As in a path.
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")


def tidy(text: str) -> str:
    """Return the text with single spaces, no invisible characters, and composed accents (NFC)."""
    if text.isascii() and text.isprintable():
        return " ".join(text.split()) if " " in text else text
    if not text.isprintable():
        text = _INVISIBLE.sub("", text.translate(_WINDOWS_1252))
    return unicodedata.normalize("NFC", " ".join(text.split()))


@lru_cache(maxsize=2**14)
def key(name: str) -> str:
    """Return the normalised, lower-case form of an id, which is equal for all its spellings.

    The id is tidied, loses the `.0` of a whole number, and is case-folded. Leading zeros are kept.
    """
    return _strip_point_zero(tidy(name)).casefold()


class Ids:
    """A lookup from any spelling of an id to the known id.

    Calling it returns None unless exactly one matches.

    With several corpora, `p225` means `vctk:p225` so long as no other corpus has a `p225`.
    """

    def __init__(self, ids: Iterable[str]) -> None:
        self._exact = set(ids)
        self._by_key: defaultdict[str, list[str]] = defaultdict(list)
        self._by_own_key: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self._exact):
            self._by_key[key(name)].append(name)
            if own := name.partition(CORPUS_MARK)[2]:
                self._by_own_key[key(own)].append(name)

    def __call__(self, name: str) -> str | None:
        found = self.candidates(name)
        return found[0] if len(found) == 1 else None

    def candidates(self, name: str) -> list[str]:
        """Return every known id that the name could mean. An exact match is preferred to other spellings.

        Failing that, ids with the same `key` are returned, or else ids whose part after `CORPUS:` has that
        key. No match gives an empty list.
        """
        if name in self._exact:
            return [name]
        return self._by_key.get(key(name)) or self._by_own_key.get(key(name), [])


def one_spelling(cells: Sequence[str]) -> list[str]:
    """Return the cells with each id replaced by its commonest spelling among them.

    Spellings of one id have the same `key`. The results are tidied, and lose the `.0` of a whole number.
    """
    return list(map(usual_spellings(Counter(cells)).__getitem__, cells))


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each spelling to the commonest spelling of the same id, tidied, given the count of each.

    Spellings of one id have the same `key`. A tie goes to the first in sorted order, and the `.0` of a whole
    number is removed.
    """
    usual: dict[str, str] = {}
    by_count = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return {
        cell: usual.setdefault((clean := _strip_point_zero(tidy(cell))).casefold(), clean)
        for cell in by_count
    }


def distinct(names: Iterable[str], where: object) -> list[str]:
    """Check that the names are different ids, and return them tidied, in order.

    Use this for names that must each be one speaker, such as folders or the rows of a matrix.

    Raises:
        InputError: Two of the names are the same id, or one is blank. The message begins with `where`.
    """
    first: dict[str, str] = {}
    for name in names:
        if not key(name):
            raise InputError(f"{where}: {name!r} is a blank id. Give it a name.")
        if key(name) in first:
            other = first[key(name)]
            # Names that look alike on a screen are spelt out.
            both = f"{other!a} and {name!a}" if tidy(other) == tidy(name) else f"{other!r} and {name!r}"
            raise InputError(
                f"{where}: {both} are the same id, since case, spaces and the encoding of accents do not "
                "count. Merge them if they are one speaker, or else rename one."
            )
        first[key(name)] = name
    return [_strip_point_zero(tidy(name)) for name in first.values()]


def _strip_point_zero(name: str) -> str:
    """Remove the `.0` from a whole number such as `12.0`. Return any other name unchanged."""
    match = name.endswith(".0") and _WHOLE_NUMBER.fullmatch(name)
    return match[1] if match else name
