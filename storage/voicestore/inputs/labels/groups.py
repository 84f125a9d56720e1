"""Breath groups, from a tier of their own or from `|` in a prompt's text."""

from difflib import SequenceMatcher

from voicestore.inputs.corpus.utterances import words
from voicestore.inputs.labels.tiers import Interval, Tiers, is_silence


def breath_groups(tiers: Tiers, text: str) -> list[Interval]:
    """Named so that only groups of the same words can share a name across takes."""
    if not tiers.groups:
        return _from_text(tiers.words, text) if "|" in text else []
    names = [words(group.label) for group in tiers.groups]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{k} of {len(names)}" for k in range(1, len(names) + 1)]
    return [group._replace(label=name) for group, name in zip(tiers.groups, names, strict=True)]


def _from_text(said: list[Interval], text: str) -> list[Interval]:
    """The groups whose words were all said, in order and with nothing between them."""
    phrases = [phrase for part in text.split("|") if (phrase := words(part).split())]
    expected = [token for phrase in phrases for token in phrase]
    # Some aligners label their pauses `silence`.
    said = [word for word in said if "silence" in expected or not is_silence(word.label)]
    tokens = [(token, interval) for interval in said for token in words(interval.label).split()]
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
