"""CTM: recording, channel, start, duration and label on each line."""

import re
from collections import defaultdict

from voicestore.inputs.labels.tiers import BadLabels, Interval, Tiers, phones_or_words, spoken


def parse(text: str) -> dict[str, Tiers]:
    """Each recording's labels, by its name."""
    entries = defaultdict(list)
    for line, row in enumerate(text.split("\n"), 1):
        if not row.strip() or row.startswith(";;"):
            continue
        try:
            name, _, start, duration, label, *_ = row.split()
            # Kaldi marks a phone's place in its word with _B, _I, _E or _S.
            label = re.sub(r"_[BIES]$", "", label)
            entries[name].append(Interval(float(start), float(start) + float(duration), label))
        except ValueError:
            raise BadLabels(f"line {line} is not a recording, channel, start, duration and label") from None
    # Judged on the whole file, since one short sentence may have no long word.
    are_words = phones_or_words([interval for entry in entries.values() for interval in entry]).words
    said = {name: spoken(sorted(entry)) for name, entry in entries.items()}
    return {name: Tiers(words=entry) if are_words else Tiers(phones=entry) for name, entry in said.items()}
