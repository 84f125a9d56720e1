"""Praat TextGrids, long or short."""

import re

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from voicestore.errors import some
from voicestore.inputs.labels.tiers import BadLabels, Interval, Tiers, spoken

_NAMES = {
    "phones": r"phones?|phonemes?|phon|phn|mau|segments?|phonalign",
    "words": r"words?|wrd|mots?|ort|ortmau|tokensalign",
    "groups": r"breath|breathgroups?|bg|groups?",
}


def parse(text: str, speaker: str = "") -> Tiers:
    """Tiers are known by name. The Montreal Forced Aligner's `SPEAKER - phones` is that speaker's."""
    try:
        # praatio drops the last interval of a short TextGrid that lacks a final line end.
        grid = parseTextgridStr(text + "\n", includeEmptyIntervals=True)
        tiers = [
            (
                tier["name"],
                [Interval(float(start), float(end), label) for start, end, label in tier["entries"]],
            )
            for tier in grid["tiers"]
            if tier["class"] == "IntervalTier"
        ]
    except (PraatioException, ValueError, LookupError, AttributeError) as error:
        raise BadLabels("not a TextGrid in one of Praat's text formats") from error

    def find(kind: str) -> list[Interval]:
        for name, intervals in tiers:
            title = re.sub(r"[\W_]", "", name.removeprefix(f"{speaker} - ").lower())
            if re.fullmatch(_NAMES[kind], title):
                return spoken(intervals)
        return []

    found = Tiers(find("phones"), find("words"), find("groups"))
    if found == Tiers():
        names = some(name for name, _ in tiers)
        raise BadLabels(f"no tier named phones, words or breath groups has labels; its tiers are {names}")
    return found
