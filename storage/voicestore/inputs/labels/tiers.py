"""What every label format becomes: tiers of phones, words and breath groups."""

from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from voicestore.inputs.corpus.utterances import words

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


class NamedTiers(NamedTuple):
    """One recording's labels in a file that holds those of many. Only a CTM gives a channel."""

    name: str
    tiers: Tiers
    channel: int | None = None


def is_marked(label: str) -> bool:
    """Whether a label is set off from words and phones, as in <p:>, {pause}, [noise], +NSN+ and !ENTER."""
    return len(label) > 2 and (label[0] + label[-1] in ("<>", "{}", "[]", "++") or label[0] == "!")


@lru_cache(maxsize=4096)
def is_silence(label: str) -> bool:
    return label.lower() in _SILENCE or is_marked(label)


def spoken(phones: list[Interval]) -> list[Interval]:
    return [phone for phone in phones if phone.end > phone.start and not is_silence(phone.label)]


def said(words: list[Interval]) -> list[Interval]:
    """Among words, `silence` may be one that was said."""
    return [w for w in words if w.end > w.start and (not is_silence(w.label) or w.label.lower() == "silence")]


def phones_or_words(intervals: list[Interval]) -> Tiers:
    """For formats that do not say which they hold. No phone set spells many phones with four letters."""
    heard = spoken(intervals)
    long = sum(len(label) > 3 and label.replace("'", "").isalpha() and label.isascii() for *_, label in heard)
    return Tiers(words=said(intervals)) if long > 0.2 * len(heard) else Tiers(phones=heard)


def breath_groups(tiers: Tiers, text: str) -> list[Interval]:
    """From a tier of their own, or from `|` in the text. Only groups of the same words share a name."""
    if not tiers.groups:
        return _from_text(tiers.words, text) if "|" in text else []
    names = [words(group.label) for group in tiers.groups]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{k} of {len(names)}" for k in range(1, len(names) + 1)]
    return [group._replace(label=name) for group, name in zip(tiers.groups, names, strict=True)]


def _from_text(heard: list[Interval], text: str) -> list[Interval]:
    """The groups whose words were all said, in order and with nothing between them."""
    phrases = [phrase for part in text.split("|") if (phrase := words(part).split())]
    expected = [token for phrase in phrases for token in phrase]
    # Some aligners label their pauses `silence`.
    heard = [word for word in heard if "silence" in expected or not is_silence(word.label)]
    tokens = [(token, interval) for interval in heard for token in words(interval.label).split()]
    blocks = SequenceMatcher(
        None, expected, [token for token, _ in tokens], autojunk=False
    ).get_matching_blocks()
    groups, first = [], 0
    for number, phrase in enumerate(phrases, 1):
        for block in blocks:
            if block.a <= first and first + len(phrase) <= block.a + block.size:
                at = block.b + first - block.a
                groups.append(Interval(tokens[at][1].start, tokens[at + len(phrase) - 1][1].end, str(number)))
        first += len(phrase)
    return groups
