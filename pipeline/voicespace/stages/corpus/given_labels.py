"""One chunk's labels, as given in files or aligned, turned from seconds into frames."""

import math
import posixpath
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Arrays
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.phones import frame_at, paint_phones
from voicespace.stages.corpus import aligning
from voicespace.stages.shared.recordings import read_again
from voicestore.inputs import audio
from voicestore.inputs.audio import Clip
from voicestore.inputs.labels import BadLabels, Interval, Tiers, read_labels
from voicestore.inputs.labels.matching import LabelSource
from voicestore.inputs.labels.tiers import breath_groups
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

# Labels that end later than this after their audio belong to another recording, or are in other units.
_OVERRUN_SECONDS = 0.25


class Take(NamedTuple):
    """An utterance whose labels are to be read or aligned."""

    utterance: int
    frames: int
    speaker: str
    prompt: str
    text: str
    clip: Clip
    sources: Sequence[LabelSource]


class UnchangedTake(NamedTuple):
    """An utterance whose phones are in the earlier result from frame `start` on, or that has none."""

    start: int | None
    frames: int


def label_chunk(
    takes: Sequence[Take | UnchangedTake], earlier: Result | None, align: bool, encoding: str | None
) -> Arrays:
    """The labels that a chunk's utterances have of their own.

    Returns:
        `phone` and `phone_onset` for all their frames, end to end. `phone` indexes `names`, of which `used`
        occur. For each `Take` alone: the `origin` of its two tiers, its breath `groups` as rows of
        utterance, first frame and count, their `group_names`, and `problems` as utterance and reason.
    """
    aligner, offsets = cache(aligning.Aligner), np.cumsum([0, *(take.frames for take in takes)]).tolist()
    phone, onset = np.full(offsets[-1], -1, np.int16), np.zeros(offsets[-1], bool)
    names: dict[str, int] = {}
    kept = [
        (t.start, t.frames, at)
        for t, at in zip(takes, offsets, strict=False)
        if isinstance(t, UnchangedTake) and t.start is not None
    ]
    if earlier and kept:
        names = {name: k for k, name in enumerate(earlier.read("phone_name"))}
        for values, read in (
            (phone, FrameReader(earlier, "phone")),
            (onset, FrameReader(earlier, "phone_onset")),
        ):
            for start, count, at in sorted(kept):
                values[at : at + count] = read(start, count)

    groups, problems, origin = [], [], []
    # Five numbers for each phone, as `paint_phones` takes them.
    phones: list[float] = []
    for take, at in zip(takes, offsets, strict=False):
        if isinstance(take, UnchangedTake):
            continue
        tiers, aligned = Tiers(), Tiers()
        try:
            tiers = _given(take, encoding)
        except BadLabels as error:
            problems.append((take.utterance, str(error)))
        text = take.text or tiers.transcript
        if align and text and not tiers.phones:
            try:
                aligned = aligner()(read_again(take.clip, aligning.RATE), text)
            except BadLabels as error:
                problems.append((take.utterance, str(error)))
        for said in tiers.phones or aligned.phones:
            phones += said.start, said.end, at, take.frames, names.setdefault(said.label, len(names))
        given = breath_groups(tiers, text)
        found = _in_frames(given or breath_groups(aligned, text), take)
        groups += [
            (take.utterance, first, last - first, f"{take.prompt}/{name}") for first, last, name in found
        ]
        origin.append((_source(tiers.phones, aligned.phones), _source(given, found)))
    paint_phones(np.array(phones, np.float64).reshape(-1, 5), phone, onset)
    spellings = np.array(list(names), str)
    return {
        "phone": phone,
        "phone_onset": onset,
        "names": spellings,
        "used": spellings[np.unique(phone[onset])],
        "origin": np.array(origin, str).reshape(-1, 2),
        "groups": np.array([group[:3] for group in groups], np.int64).reshape(-1, 3),
        "group_names": np.array([group[3] for group in groups], str),
        "problems": np.array(problems, str).reshape(-1, 2),
    }


def _source(given: Sequence[object], aligned: Sequence[object]) -> str:
    return "given" if given else "aligned" if aligned else "none"


def _given(take: Take, encoding: str | None) -> Tiers:
    """Each tier from the first of the take's label files that has it."""
    merged = Tiers()
    for source in take.sources:
        try:
            tiers = source.tiers or _read(source, take, encoding)
            merged.phones = merged.phones or _within(tiers.phones, source, take)
            merged.words = merged.words or _within(tiers.words, source, take)
            merged.groups = merged.groups or _within(tiers.groups, source, take)
            merged.transcript = merged.transcript or tiers.transcript
        except BadLabels as error:
            raise BadLabels(f"{error}: {posixpath.basename(source.path)}") from error
    return merged


def _read(source: LabelSource, take: Take, encoding: str | None) -> Tiers:
    rate = audio.probe(take.clip).rate if source.path.lower().endswith((".phn", ".wrd")) else 0
    return read_labels(source.path, speaker=take.speaker, rate=rate, encoding=encoding)


def _within(intervals: list[Interval], source: LabelSource, take: Take) -> list[Interval]:
    if not intervals:
        return []
    duration = (take.frames + 2) / FRAME_RATE
    offset = take.clip.start if source.of_recording else 0.0
    end = max(map(itemgetter(1), intervals)) - offset
    # The labels of a whole recording do run past a segment of it.
    is_segment = source.of_recording and not math.isnan(take.clip.end)
    if end > duration + _OVERRUN_SECONDS and not is_segment:
        raise BadLabels(f"labels run past the audio: to {end:.2f} s, and it lasts {duration:.2f} s")
    if end < 1 / FRAME_RATE and not is_segment:
        raise BadLabels("labels end within the first frame: whole-number times are read as 100 ns ticks")
    if not offset and min(intervals).start >= 0 and end <= duration:
        return intervals
    shifted = (Interval(start - offset, stop - offset, label) for start, stop, label in intervals)
    return [interval for interval in shifted if 0 <= (interval.start + interval.end) / 2 <= duration]


def _in_frames(intervals: Sequence[Interval], take: Take) -> list[tuple[int, int, str]]:
    spans = ((frame_at(start), min(frame_at(end), take.frames), label) for start, end, label in intervals)
    return [(first, last, label) for first, last, label in spans if first < last]
