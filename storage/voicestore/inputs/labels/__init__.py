"""Read label files (TextGrid, HTK, Festival and CTM), and write TextGrids.

A TextGrid's long form is its short form with a name before each value. praatio writes TextGrids, but does not
read them here: it refuses times with an exponent, which Praat writes, and accepts a truncated file.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from praatio.utilities.textgrid_io import getTextgridAsStr
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import read_text
from voicestore.ids import key
from voicestore.inputs.audio import file_of
from voicestore.inputs.corpus.listing import words
from voicestore.inputs.tables import number

_SILENCE = frozenset({
    "", "#", "...", "_", "brth", "epi", "h#", "pau", "sent-end", "sent-start", "sil", "silb", "sile",
    "silence", "sp", "spn", "ssil",
})  # fmt: skip

TICKS_A_SECOND = 1e7
FESTIVAL_HEADER_END = re.compile(r"^#[ \t]*$", re.MULTILINE)

_HTK_LINE = re.compile(r"\s*(\d[\d.]*)\s+(\d[\d.]*)\s+(\S+)(.*)")
_STATE = re.compile(r"(.+)\[(\d+)\]")
_CONTEXT = re.compile(r"[^-]+-([^+]+)(?:\+.*)?|([^+]+)\+.+")

_TIER_NAMES = {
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

SINGLE_SUFFIXES = (".textgrid", ".lab", ".phn", ".wrd", ".rec")
COLLECTION_SUFFIXES = (".mlf", ".ctm")


class BadLabels(Exception):
    """A label file cannot be used. The message is the reason."""


class Interval(NamedTuple):
    """A label with its start and end in seconds."""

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


def read_labels(
    path: str | UPath, *, speaker: str = "", rate: int = 16000, encoding: str | None = None
) -> Tiers:
    """Read one recording's label file, in any supported format, or raise `BadLabels`.

    Times in `.phn` and `.wrd` files count samples, at the recording's `rate`.

    `speaker` selects that speaker's tiers in a TextGrid of several. A text without times is returned as the
    `transcript`, with empty tiers.
    """
    file = file_of(str(path))[0]
    try:
        text = read_text(file, encoding)
    except InputError as error:
        raise BadLabels(str(error).removeprefix(f"{file}: ")) from error
    suffix = file[file.rfind(".") :].lower()
    if suffix == ".textgrid":
        return parse_textgrid(text, speaker)
    if suffix in (".phn", ".wrd"):
        tiers = parse_htk(text, rate)
        return tiers if suffix == ".phn" else Tiers(words=tiers.words or tiers.phones)
    if FESTIVAL_HEADER_END.search(text):
        return parse_festival(text)
    # A transcript may begin with two numbers too, but it is one line of many words.
    if is_htk(text) and ("\n" in text.strip() or len(text.split()) == 3):
        return parse_htk(text)
    return Tiers(transcript=" ".join(text.split()))


def read_collection(path: str | UPath, encoding: str | None = None) -> list[NamedTiers]:
    """Read the labels of many recordings from one MLF or CTM file.

    The extension `.mlf` selects MLF, and any other CTM. A malformed file raises an InputError.
    """
    parse = parse_master if str(path).lower().endswith(".mlf") else parse_ctm
    try:
        return parse(read_text(file_of(str(path))[0], encoding))
    except BadLabels as error:
        raise InputError(f"{path}: {error}.") from error


def is_marked(label: str) -> bool:
    """Return whether a label is marked as non-speech, as in <p:>, {pause}, [noise], +NSN+ and !ENTER."""
    return len(label) > 2 and (label[0] + label[-1] in ("<>", "{}", "[]", "++") or label[0] == "!")


@lru_cache(maxsize=4096)
def is_silence(label: str) -> bool:
    """Return whether a label stands for silence, a pause or noise."""
    return label.lower() in _SILENCE or is_marked(label)


def spoken_phones(phones: list[Interval]) -> list[Interval]:
    """Return the intervals that have a positive duration and are not silence or noise."""
    return [phone for phone in phones if phone.end > phone.start and not is_silence(phone.label)]


def spoken_words(words: list[Interval]) -> list[Interval]:
    """Return the words that have a positive duration and are not pauses. The word `silence` is kept."""
    return [w for w in words if w.end > w.start and (not is_silence(w.label) or w.label.lower() == "silence")]


def phones_or_words(intervals: list[Interval]) -> Tiers:
    """Return the spoken intervals as a tier of words or of phones, for formats that do not say which.

    They are words if over a fifth have four letters or more, which no phone set has.
    """
    heard = spoken_phones(intervals)
    long = sum(len(label) > 3 and label.replace("'", "").isalpha() and label.isascii() for *_, label in heard)
    return Tiers(words=spoken_words(intervals)) if long > 0.2 * len(heard) else Tiers(phones=heard)


def breath_groups(tiers: Tiers, text: str) -> list[Interval]:
    """Return a recording's breath groups, from their own tier or else from `|` marks in the text.

    The groups are labelled so that only groups of the same words share a label.

    A tier's groups are labelled with their normalised words, or as `2 of 3` if any label is blank or
    repeated. Groups from the text are numbered from 1. With neither source, the list is empty.
    """
    if not tiers.groups:
        return _groups_from_text(tiers.words, text) if "|" in text else []
    names = [words(group.label) for group in tiers.groups]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{k} of {len(names)}" for k in range(1, len(names) + 1)]
    return [group._replace(label=name) for group, name in zip(tiers.groups, names, strict=True)]


def _groups_from_text(heard: list[Interval], text: str) -> list[Interval]:
    """Split the text into groups at `|`, and time each group by the labelled words.

    A group is returned only if all its words were said, in order and with nothing between them.
    """
    phrases = [phrase for part in text.split("|") if (phrase := words(part).split())]
    expected = [token for phrase in phrases for token in phrase]
    # Some aligners label their pauses `silence`.
    heard = [word for word in heard if "silence" in expected or not is_silence(word.label)]
    tokens = [(token, interval) for interval in heard for token in words(interval.label).split()]
    blocks = SequenceMatcher(
        None, expected, [token for token, _ in tokens], autojunk=False
    ).get_matching_blocks()
    groups = []
    first = 0
    for group, phrase in enumerate(phrases, 1):
        for block in blocks:
            if block.a <= first and first + len(phrase) <= block.a + block.size:
                at = block.b + first - block.a
                groups.append(Interval(tokens[at][1].start, tokens[at + len(phrase) - 1][1].end, str(group)))
        first += len(phrase)
    return groups


def parse_ctm(text: str) -> list[NamedTiers]:
    """Parse a CTM file's text into the labels of each channel of each recording.

    The whole file is read as words or as phones, by the rule of `phones_or_words`. Intervals are sorted,
    silence is dropped, and Kaldi's suffixes such as `_B` are removed. A malformed line raises `BadLabels`.
    """
    entries = defaultdict(list)
    for line, row in enumerate(text.split("\n"), 1):
        if not row.strip() or row.startswith(";;"):
            continue
        try:
            name, channel, start, duration, label, *_ = row.split()
            # Kaldi marks a phone's position in its word with _B, _I, _E or _S.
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
            Tiers(words=spoken_words(sorted(entry))) if are_words else Tiers(spoken_phones(sorted(entry))),
            channels[side],
        )
        for (name, side), entry in entries.items()
    ]


def _channels(sides: set[str]) -> dict[str, int]:
    """Map a CTM's channel names to channels counted from 0.

    NIST has A and B, or 1 and 2, and Lhotse starts at 0.
    """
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


def is_htk(text: str) -> bool:
    """Return whether the text's first line is a start, an end and a label, as in an HTK label file."""
    return bool(_HTK_LINE.fullmatch(text.strip().partition("\n")[0]))


def parse_htk(text: str, ticks_a_second: float | None = None) -> Tiers:
    """Parse an HTK label file's text into phones and words. HMM states are merged into their phones.

    Without `ticks_a_second`, times are HTK's 100 ns ticks, or seconds if they have decimals.

    Silence is dropped, and context-dependent labels are reduced to their central phone. A file with one level
    of labels is read as words or as phones by `phones_or_words`. Only the first alternative, before `///`, is
    read. A malformed line raises `BadLabels`.
    """
    rows = []
    for line in filter(str.strip, text.partition("///")[0].split("\n")):
        if not (match := _HTK_LINE.fullmatch(line)) or number(match[1]) is None or number(match[2]) is None:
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
            continues = not above
            label = above.pop(0) if above else ""
        else:
            label, state = (match[1], int(match[2])) if (match := _STATE.fullmatch(label)) else (label, 0)
            continues = 0 < last_state < state
            last_state = state
            above = above[1:] if state and above[:1] == [label] else above
        if continues:
            phones[-1] = phones[-1]._replace(end=end)
        else:
            phones.append(Interval(start, end, _centre_phone(label)))
        if above:
            words.append(Interval(start, end, above[0]))
        elif words and spoken_phones([phones[-1]]):
            words[-1] = words[-1]._replace(end=end)
    return Tiers(spoken_phones(phones), spoken_words(words)) if words else phones_or_words(phones)


def parse_master(text: str) -> list[NamedTiers]:
    """Parse an HTK master label file (MLF) into entries, each named by the path in its heading.

    An entry without times is a transcript.
    """
    entries = []
    for name, body in re.findall(r'^"(.+)"[ \t]*\n((?:(?!\.[ \t]*$).*\n)*)', text + "\n", re.MULTILINE):
        entries.append(
            NamedTiers(name, parse_htk(body) if is_htk(body) else Tiers(transcript=" ".join(body.split())))
        )
    if not entries:
        raise BadLabels("not a master label file: it has no entry")
    return entries


def _centre_phone(label: str) -> str:
    """Return the central phone of a context-dependent label, such as `sil^hh-iy+t=er@…` or `b-a+t`."""
    match = _CONTEXT.fullmatch(label) if label != "ax-h" else None
    return (match[1] or match[2]) if match else label.strip('"')


def parse_festival(text: str) -> Tiers:
    """Parse a Festival xlabel file's text, as in ARCTIC, into phones or words.

    It has a header, `#`, and then an end time, a colour and a label on each line.

    Each interval starts where the last one ended, and silence is dropped. A malformed line raises
    `BadLabels`.
    """
    intervals: list[Interval] = []
    for line in filter(str.strip, FESTIVAL_HEADER_END.split(text, maxsplit=1)[1].split("\n")):
        if not (match := re.match(r"\s*(\d+\.?\d*)\s+-?\d+\s*([^;]*)", line)):
            raise BadLabels(f"the line '{line.strip()[:40]}' is not a time, a colour and a label")
        intervals.append(Interval(intervals[-1].end if intervals else 0.0, float(match[1]), match[2].strip()))
    return phones_or_words(intervals)


def parse_textgrid(text: str, speaker: str = "") -> Tiers:
    """Parse a Praat TextGrid's text into its tiers of phones, words and breath groups.

    Tiers are recognised by name. The Montreal Forced Aligner's `SPEAKER - phones` is used only for that
    speaker.

    The names are those in `_TIER_NAMES`, and the first interval tier of each kind is used. Silent and empty
    intervals are dropped. Raise `BadLabels` if the text is no TextGrid, if a tier is truncated, or if no
    recognised tier has labels.
    """
    if not (heads := list(_TIER.finditer(text))):
        raise BadLabels("not a TextGrid in one of Praat's text formats")
    found: dict[str, list[Interval]] = {}
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(text)], strict=True):
        kind = _tier_kind(head[2], speaker)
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
        found[kind] = spoken_words(tier) if kind == "words" else spoken_phones(tier)
    if not any(found.values()):
        names = some(head[2] for head in heads if head[1] == "IntervalTier")
        raise BadLabels(f"no tier named phones, words or breath groups has labels; its tiers are {names}")
    return Tiers(found.get("phones", []), found.get("words", []), found.get("groups", []))


@lru_cache(maxsize=4096)
def _tier_kind(name: str, speaker: str) -> str:
    """Return `phones`, `words` or `groups` for a tier's name, or "" if it is unknown or another speaker's."""
    owner, _, title = name.rpartition(" - ")
    title = re.sub(r"[\W_]", "", (title if key(owner) == key(speaker) else name).lower())
    return next((kind for kind, names in _TIER_NAMES.items() if re.fullmatch(names, title)), "")


def textgrid_text(tiers: Mapping[str, Sequence[tuple[float, float, str]]], duration: float) -> str:
    """Format tiers of (start, end, label), in seconds, as a TextGrid in Praat's short form.

    Every tier runs from 0 to `duration`, and gaps are filled with blank intervals.
    """
    extent = {"xmin": 0.0, "xmax": duration}
    listed = [
        {"class": "IntervalTier", "name": name, "entries": list(tier), **extent}
        for name, tier in tiers.items()
    ]
    return str(getTextgridAsStr({"tiers": listed, **extent}, "short_textgrid", includeBlankSpaces=True))
