"""What every label format becomes."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_SILENCE = re.compile(r"|sil[eb]?|ssil|silence|spn?|pau|h#|epi|brth|#|_|\.\.\.", re.IGNORECASE)


class BadLabels(Exception):
    """A label file cannot be used. The message is the reason."""


class Interval(NamedTuple):
    start: float
    end: float
    label: str


@dataclass
class Tiers:
    """The labels of one recording, in seconds."""

    phones: list[Interval] = field(default_factory=list)
    words: list[Interval] = field(default_factory=list)
    groups: list[Interval] = field(default_factory=list)
    transcript: str = ""


def is_silence(label: str) -> bool:
    """Pauses and noises, as aligners mark them: sil, <p:>, {pause}, [noise], +NSN+, !ENTER."""
    marked = len(label) > 2 and (label[0] + label[-1] in ("<>", "{}", "[]", "++") or label[0] == "!")
    return marked or bool(_SILENCE.fullmatch(label))


def spoken(intervals: list[Interval]) -> list[Interval]:
    return [
        interval for interval in intervals if interval.end > interval.start and not is_silence(interval.label)
    ]


def phones_or_words(intervals: list[Interval]) -> Tiers:
    """For formats that do not say which they hold. No phone set spells many phones with four letters."""
    said = spoken(intervals)
    long = sum(len(label) > 3 and label.replace("'", "").isalpha() and label.isascii() for *_, label in said)
    return Tiers(words=said) if long > 0.2 * len(said) else Tiers(phones=said)
