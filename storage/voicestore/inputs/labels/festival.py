"""Festival's xlabel files, as in ARCTIC: a header, `#`, then end time, colour and label on each line."""

import re

from voicestore.inputs.labels.tiers import BadLabels, Interval, Tiers, phones_or_words

_HEADER_END = re.compile(r"^#[ \t]*$", re.MULTILINE)


def matches(text: str) -> bool:
    return bool(_HEADER_END.search(text))


def parse(text: str) -> Tiers:
    intervals: list[Interval] = []
    for line in filter(str.strip, _HEADER_END.split(text, maxsplit=1)[1].split("\n")):
        if not (match := re.match(r"\s*(\d+\.?\d*)\s+-?\d+\s*([^;]*)", line)):
            raise BadLabels(f"the line '{line.strip()[:40]}' is not a time, a colour and a label")
        intervals.append(Interval(intervals[-1].end if intervals else 0.0, float(match[1]), match[2].strip()))
    return phones_or_words(intervals)
