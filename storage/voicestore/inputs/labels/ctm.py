"""CTM: recording, channel, start, duration and label on each line."""

import re
from collections import defaultdict

from voicestore.inputs.labels.tiers import (
    BadLabels,
    Interval,
    NamedTiers,
    Tiers,
    phones_or_words,
    said,
    spoken,
)


def parse(text: str) -> list[NamedTiers]:
    """The labels of each channel of each recording."""
    entries = defaultdict(list)
    for line, row in enumerate(text.split("\n"), 1):
        if not row.strip() or row.startswith(";;"):
            continue
        try:
            name, channel, start, duration, label, *_ = row.split()
            # Kaldi marks a phone's place in its word with _B, _I, _E or _S.
            label = re.sub(r"_[BIES]$", "", label)
            entries[name, channel].append(Interval(float(start), float(start) + float(duration), label))
        except ValueError:
            raise BadLabels(f"line {line} is not a recording, channel, start, duration and label") from None
    # Judged on the whole file, since one short sentence may have no long word.
    are_words = phones_or_words([interval for entry in entries.values() for interval in entry]).words
    channels = _channels({channel for _, channel in entries})
    return [
        NamedTiers(
            name,
            Tiers(words=said(sorted(entry))) if are_words else Tiers(spoken(sorted(entry))),
            channels[side],
        )
        for (name, side), entry in entries.items()
    ]


def _channels(sides: set[str]) -> dict[str, int]:
    """NIST has A and B, or 1 and 2. Lhotse counts from 0."""
    first = 0 if "0" in sides else 1
    channels = {}
    for side in sides:
        if side.isdecimal():
            channels[side] = int(side) - first
        elif re.fullmatch("[A-Ha-h]", side):
            channels[side] = "abcdefgh".index(side.lower())
        elif len(sides) == 1:
            channels[side] = 0
        else:
            raise BadLabels(f"{side} is not a channel: write A and B, or 1 and 2")
    return channels
