"""Files with a label on each line: HTK, HTS, master label files, TIMIT's `.phn` and Festival."""

import re

from voicestore.inputs.labels.tiers import (
    BadLabels,
    Interval,
    NamedTiers,
    Tiers,
    phones_or_words,
    said,
    spoken,
)
from voicestore.inputs.tables import number

TICKS_A_SECOND = 1e7
FESTIVAL_HEADER_END = re.compile(r"^#[ \t]*$", re.MULTILINE)

_LINE = re.compile(r"\s*(\d[\d.]*)\s+(\d[\d.]*)\s+(\S+)(.*)")
_STATE = re.compile(r"(.+)\[(\d+)\]")
_CONTEXT = re.compile(r"[^-]+-([^+]+)(?:\+.*)?|([^+]+)\+.+")


def matches(text: str) -> bool:
    return bool(_LINE.fullmatch(text.strip().partition("\n")[0]))


def parse(text: str, ticks_a_second: float | None = None) -> Tiers:
    """Times are HTK's 100 ns ticks, unless they have decimals and are seconds."""
    rows = []
    for line in filter(str.strip, text.partition("///")[0].split("\n")):
        if not (match := _LINE.fullmatch(line)) or number(match[1]) is None or number(match[2]) is None:
            raise BadLabels(f"the line '{line.strip()[:40]}' is not a start, an end and a label")
        rows.append(match.groups())
    unit = ticks_a_second or (1 if any("." in row[1] for row in rows) else TICKS_A_SECOND)
    phones: list[Interval] = []
    words: list[Interval] = []
    last_state = 0
    # `HVite -f` calls the states s2, s3 and so on, and names the phone beside its first.
    bare_states = bool(rows) and all(re.fullmatch(r"s\d+", row[2]) for row in rows)
    if bare_states and all(number(field) is not None for field in rows[0][3].split()):
        raise BadLabels("it has HMM states and no phones: run HVite with -m")
    for first, last, label, rest in rows:
        start, end = float(first) / unit, float(last) / unit
        # After the label and its score come those of the levels above it, on their first line only.
        above = [field for field in rest.split() if number(field) is None]
        if bare_states:
            continues, label = not above, above.pop(0) if above else ""
        else:
            label, state = (match[1], int(match[2])) if (match := _STATE.fullmatch(label)) else (label, 0)
            continues, last_state = 0 < last_state < state, state
            above = above[1:] if state and above[:1] == [label] else above
        if continues:
            phones[-1] = phones[-1]._replace(end=end)
        else:
            phones.append(Interval(start, end, _centre(label)))
        if above:
            words.append(Interval(start, end, above[0]))
        elif words and spoken([phones[-1]]):
            words[-1] = words[-1]._replace(end=end)
    return Tiers(spoken(phones), said(words)) if words else phones_or_words(phones)


def parse_master(text: str) -> list[NamedTiers]:
    """Each entry by the path in its heading. An entry without times is a transcript."""
    entries = []
    for name, body in re.findall(r'^"(.+)"[ \t]*\n((?:(?!\.[ \t]*$).*\n)*)', text + "\n", re.MULTILINE):
        entries.append(
            NamedTiers(name, parse(body) if matches(body) else Tiers(transcript=" ".join(body.split())))
        )
    if not entries:
        raise BadLabels("not a master label file: it has no entry")
    return entries


def _centre(label: str) -> str:
    """The phone of a label in context, such as `sil^hh-iy+t=er@…` or `b-a+t`."""
    match = _CONTEXT.fullmatch(label) if label != "ax-h" else None
    return (match[1] or match[2]) if match else label.strip('"')


def parse_festival(text: str) -> Tiers:
    """An xlabel file, as in ARCTIC: a header, `#`, then end time, colour and label on each line."""
    intervals: list[Interval] = []
    for line in filter(str.strip, FESTIVAL_HEADER_END.split(text, maxsplit=1)[1].split("\n")):
        if not (match := re.match(r"\s*(\d+\.?\d*)\s+-?\d+\s*([^;]*)", line)):
            raise BadLabels(f"the line '{line.strip()[:40]}' is not a time, a colour and a label")
        intervals.append(Interval(intervals[-1].end if intervals else 0.0, float(match[1]), match[2].strip()))
    return phones_or_words(intervals)
