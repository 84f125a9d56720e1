"""One chunk's labels, as given in files or aligned, turned from seconds into frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from voicespace.acoustics.arrays import Arrays
from voicespace.acoustics.mfcc import FRAME_RATE, frame_at
from voicespace.stages.corpus import aligning
from voicespace.stages.shared.recordings import read_again
from voicestore.files import locate
from voicestore.inputs import audio
from voicestore.inputs.audio import Clip
from voicestore.inputs.labels import BadLabels, Interval, Tiers, read_labels
from voicestore.inputs.labels.groups import breath_groups
from voicestore.inputs.labels.matching import LabelSource

# Labels that end later than this after their audio belong to another recording, or are in other units.
_OVERRUN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Take:
    utterance: int
    offset: int
    frames: int
    speaker: str
    text: str
    clip: Clip
    sources: Sequence[LabelSource]


def label_chunk(takes: Sequence[Take], size: int, align: bool, encoding: str | None) -> Arrays:
    """`phone` indexes this chunk's own `names`. Groups start from their utterance's first frame."""
    aligner = cache(aligning.Aligner)
    phone, onset = np.full(size, -1, np.int32), np.zeros(size, bool)
    names: dict[str, int] = {}
    groups, problems, sources = [], [], []
    for take in takes:
        tiers, aligned = Tiers(), Tiers()
        try:
            tiers = _given(take, encoding)
        except BadLabels as error:
            problems.append((take.clip.path, str(error)))
        text = take.text or tiers.transcript
        if align and text and not tiers.phones:
            try:
                aligned = aligner()(read_again(take.clip, aligning.RATE), text)
            except BadLabels as error:
                problems.append((take.clip.path, str(error)))
        for first, last, name in _in_frames(tiers.phones or aligned.phones, take):
            phone[take.offset + first : take.offset + last] = names.setdefault(name, len(names))
            onset[take.offset + first] = True
        given = breath_groups(tiers, text)
        found = _in_frames(given or breath_groups(aligned, text), take)
        groups += [(take.utterance, first, last - first, name) for first, last, name in found]
        sources.append((_source(tiers.phones, aligned.phones), _source(given, found)))
    return {
        "phone": phone,
        "phone_onset": onset,
        "names": np.array(list(names), str),
        "sources": np.array(sources, str).reshape(-1, 2),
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
            raise BadLabels(f"{error}: {source.path}") from error
    return merged


def _read(source: LabelSource, take: Take, encoding: str | None) -> Tiers:
    rate = audio.probe(take.clip)[0] if source.path.lower().endswith((".phn", ".wrd")) else 0
    return read_labels(locate(source.path), speaker=take.speaker, rate=rate, encoding=encoding)


def _within(intervals: list[Interval], source: LabelSource, take: Take) -> list[Interval]:
    if not intervals:
        return []
    duration = (take.frames + 2) / FRAME_RATE
    offset = take.clip.start if source.of_recording else 0.0
    end = max(interval.end for interval in intervals) - offset
    # The labels of a whole recording do run past a segment of it.
    is_segment = source.of_recording and not np.isnan(take.clip.end)
    if end > duration + _OVERRUN_SECONDS and not is_segment:
        raise BadLabels(f"labels run past the audio: to {end:.2f} s, and it lasts {duration:.2f} s")
    if end < 1 / FRAME_RATE and not is_segment:
        raise BadLabels("labels end within the first frame: whole-number times are read as 100 ns ticks")
    shifted = (Interval(start - offset, stop - offset, label) for start, stop, label in intervals)
    return [interval for interval in shifted if 0 <= (interval.start + interval.end) / 2 <= duration]


def _in_frames(intervals: Sequence[Interval], take: Take) -> list[tuple[int, int, str]]:
    spans = ((frame_at(start), min(frame_at(end), take.frames), label) for start, end, label in intervals)
    return [(first, last, label) for first, last, label in spans if first < last]
