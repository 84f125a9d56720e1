"""Recognise phone names in ARPAbet, IPA and SAMPA, and label each frame with its phone."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import FRAME_RATE, WINDOW_SECONDS

VOWELS = ("a", "i", "u")

_ARPABET_PAIRS = {
    *("AA", "AE", "AH", "AO", "AW", "AX", "AXR", "AY", "EH", "ER", "EY", "IH", "IX", "IY", "OW", "OY", "UH"),
    *("UW", "UX", "CH", "DH", "DX", "HH", "JH", "NG", "SH", "TH", "ZH"),
}
# In order of preference: a language may have only the later ones.
_CARDINAL = {"a": ("AA", "a", "ɑ", "A", "ä"), "i": ("IY", "i"), "u": ("UW", "u", "ʉ", "}", "ɯ", "M")}


def is_arpabet(names: Sequence[str]) -> bool:
    """Return whether phone names are ARPAbet. A one-letter vowel rules it out, since ARPAbet has none.

    At least one name must be in `_ARPABET_PAIRS`, such as AA or SH. Case and stress digits are ignored.
    """
    bare = {name.rstrip("012").upper() for name in names}
    return bool(bare & _ARPABET_PAIRS) and not bare & set("AEIOU")


def canonical(names: Sequence[str]) -> list[str]:
    """Return phone names in a standard form: ARPAbet in capitals without stress, and others in Unicode NFC.

    Other alphabets keep their case and digits. In SAMPA, i and I differ, and 2 is a vowel.

    The alphabet is decided once for all `names`, by `is_arpabet`. Order and repeats are kept.
    """
    if is_arpabet(names):
        return [name.rstrip("012").upper() or name for name in names]
    return [unicodedata.normalize("NFC", name) for name in names]


def cardinal_vowels(names: Sequence[str]) -> dict[str, list[str]]:
    """Map each of a, i and u to the canonical phone names that spell it, ignoring length, stress and tone.

    `_CARDINAL` lists each vowel's symbols in order of preference, such as AA, a and ɑ. Only the names with
    the first symbol that occurs are returned. A vowel with no match gets an empty list.
    """
    bare = {name: re.sub(r"[:ːˑˈˌ\"'%˥-˩]|(?<=[^\W\d])\d$", "", name) for name in names}
    found = {}
    for vowel, spellings in _CARDINAL.items():
        matches = ([name for name in names if bare[name] == spelling] for spelling in spellings)
        found[vowel] = next(filter(None, matches), [])
    return found


@kernel
def frame_at(seconds: float) -> int:
    """Return the index of the first frame whose centre is at or after this time."""
    return max(int(np.ceil((seconds - WINDOW_SECONDS / 2) * FRAME_RATE - 1e-6)), 0)


@kernel
def paint_phones(phones: Floats, phone: Integers, onset: Mask) -> None:
    """Fill `phone` with the phone at each frame's centre, and set `onset` at each phone's first frame.

    A row of `phones` has a start and an end in seconds, the first frame and the length of its
    utterance, and the phone's number.

    A phone is cut off at its utterance's end, and is skipped if it covers no frame centre. Other frames are
    left unchanged.
    """
    for start, end, at, length, number in phones:
        first, last = int(at) + frame_at(start), int(at) + min(frame_at(end), int(length))
        if first < last:
            phone[first:last], onset[first] = number, True
