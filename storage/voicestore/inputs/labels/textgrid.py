"""Praat TextGrids, long or short.

The long form is the short one with a name before each value. They are read here with a few regular
expressions, since a corpus has a TextGrid for every utterance.
"""

import re
from functools import lru_cache

from voicestore.errors import some
from voicestore.ids import key
from voicestore.inputs.labels.tiers import BadLabels, Interval, Tiers, is_pause_word, is_silence

_NAMES = {
    "phones": r"phones?|phonemes?|phon|phn|mau|segments?|phonalign",
    "words": r"words?|wrd|mots?|ort|ortmau|tokensalign",
    "groups": r"breath|breathgroups?|bg|groups?",
}

_NUMBER = r"[-+.\d][-+.,\deE]*+"
_TEXT = r'"([^"]*+(?:""[^"]*+)*+)"'
_NAME = r"\s++(?:[a-z: ]++=\s*+)?"
_TIER = re.compile(rf'"(IntervalTier|TextTier)"{_NAME}{_TEXT}{_NAME}{_NUMBER}{_NAME}{_NUMBER}{_NAME}(\d+)')
_LONG = re.compile(rf"xmin\s*+=\s*+({_NUMBER})\s++xmax\s*+=\s*+({_NUMBER})\s++text\s*+=\s*+{_TEXT}")
_SHORT = re.compile(rf"\s++({_NUMBER})\s++({_NUMBER})\s++{_TEXT}")


def parse(text: str, speaker: str = "") -> Tiers:
    """Tiers are known by name. The Montreal Forced Aligner's `SPEAKER - phones` is that speaker's."""
    if not (heads := list(_TIER.finditer(text))):
        raise BadLabels("not a TextGrid in one of Praat's text formats")
    found: dict[str, list[Interval]] = {}
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(text)], strict=True):
        kind = _kind(head[2], speaker)
        if head[1] != "IntervalTier" or not kind or kind in found:
            continue
        rows = (_LONG if "xmin" in head[0] else _SHORT).findall(text, head.end(), end)
        if len(rows) < int(head[3]):
            raise BadLabels(f"the tier {head[2]} has {len(rows)} of the {head[3]} intervals that it declares")
        found[kind] = _spoken(rows, kind)
    if not any(found.values()):
        names = some(head[2] for head in heads if head[1] == "IntervalTier")
        raise BadLabels(f"no tier named phones, words or breath groups has labels; its tiers are {names}")
    return Tiers(found.get("phones", []), found.get("words", []), found.get("groups", []))


@lru_cache(maxsize=4096)
def _kind(name: str, speaker: str) -> str:
    owner, _, title = name.rpartition(" - ")
    title = re.sub(r"[\W_]", "", (title if key(owner) == key(speaker) else name).lower())
    return next((kind for kind, names in _NAMES.items() if re.fullmatch(names, title)), "")


def _spoken(rows: list[tuple[str, str, str]], kind: str) -> list[Interval]:
    said, make = _word if kind == "words" else _label, tuple.__new__
    try:
        return [
            make(Interval, (start, end, label))
            for first, last, quoted in rows
            if (label := said(quoted)) and (start := float(first)) < (end := float(last))
        ]
    except ValueError as error:
        raise BadLabels(f"a time is not a number ({error})") from None


@lru_cache(maxsize=4096)
def _label(quoted: str) -> str:
    """What is said, or "" for a pause."""
    label = quoted.strip().replace('""', '"')
    return "" if is_silence(label) else label


@lru_cache(maxsize=4096)
def _word(quoted: str) -> str:
    label = quoted.strip().replace('""', '"')
    return "" if is_pause_word(label) else label
