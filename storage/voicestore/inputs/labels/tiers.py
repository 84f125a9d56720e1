"""What every label format becomes."""

from dataclasses import dataclass, field
from typing import NamedTuple

_SILENCE = frozenset({
    "", "#", "...", "_", "brth", "epi", "h#", "pau", "sent-end", "sent-start", "sil", "silb", "sile",
    "silence", "sp", "spn", "ssil",
})  # fmt: skip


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


class Entry(NamedTuple):
    """One recording's labels in a file that holds those of many. Only a CTM gives a channel."""

    name: str
    tiers: Tiers
    channel: int | None = None


def is_marked(label: str) -> bool:
    """Whether a label is set off from words and phones, as in <p:>, {pause}, [noise], +NSN+ and !ENTER."""
    return len(label) > 2 and (label[0] + label[-1] in ("<>", "{}", "[]", "++") or label[0] == "!")


def is_silence(label: str) -> bool:
    return label.lower() in _SILENCE or is_marked(label)


def is_pause_word(label: str) -> bool:
    """Among words, `silence` may be one that was said."""
    return is_silence(label) and label.lower() != "silence"


def spoken(phones: list[Interval]) -> list[Interval]:
    return [phone for phone in phones if phone.end > phone.start and not is_silence(phone.label)]


def said(words: list[Interval]) -> list[Interval]:
    return [word for word in words if word.end > word.start and not is_pause_word(word.label)]


def phones_or_words(intervals: list[Interval]) -> Tiers:
    """For formats that do not say which they hold. No phone set spells many phones with four letters."""
    heard = spoken(intervals)
    long = sum(len(label) > 3 and label.replace("'", "").isalpha() and label.isascii() for *_, label in heard)
    return Tiers(words=said(intervals)) if long > 0.2 * len(heard) else Tiers(phones=heard)
