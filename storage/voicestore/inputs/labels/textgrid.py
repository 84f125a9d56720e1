"""Praat TextGrids, long or short.

The long form is the short one with a name before each value. praatio writes them, but does not read them
here: it refuses times with an exponent, which Praat writes, and accepts a file that is cut short.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from praatio.utilities.textgrid_io import getTextgridAsStr

from voicestore.errors import some
from voicestore.ids import key
from voicestore.inputs.labels.tiers import BadLabels, Interval, Tiers, said, spoken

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
        try:
            tier = [
                Interval(float(start), float(stop), label.strip().replace('""', '"'))
                for start, stop, label in rows
                if label
            ]
        except ValueError as error:
            raise BadLabels(f"a time is not a number ({error})") from None
        found[kind] = said(tier) if kind == "words" else spoken(tier)
    if not any(found.values()):
        names = some(head[2] for head in heads if head[1] == "IntervalTier")
        raise BadLabels(f"no tier named phones, words or breath groups has labels; its tiers are {names}")
    return Tiers(found.get("phones", []), found.get("words", []), found.get("groups", []))


@lru_cache(maxsize=4096)
def _kind(name: str, speaker: str) -> str:
    owner, _, title = name.rpartition(" - ")
    title = re.sub(r"[\W_]", "", (title if key(owner) == key(speaker) else name).lower())
    return next((kind for kind, names in _NAMES.items() if re.fullmatch(names, title)), "")


def textgrid_text(tiers: Mapping[str, Sequence[tuple[float, float, str]]], duration: float) -> str:
    extent = {"xmin": 0.0, "xmax": duration}
    listed = [
        {"class": "IntervalTier", "name": name, "entries": list(tier), **extent}
        for name, tier in tiers.items()
    ]
    return str(getTextgridAsStr({"tiers": listed, **extent}, "short_textgrid", includeBlankSpaces=True))
