"""Store phone labels and breath groups: read from files, aligned, or carried over from other takes.

An utterance whose audio, text and label files are as they were keeps its labels from the earlier result.
"""

import math
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics import alignment
from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.phones import canonical, frame_at, is_arpabet, paint_phones
from voicespace.commands.ingest.audio import hash_on_workers
from voicespace.data.audio import read_again
from voicespace.data.corpus import Corpus, one_take_each
from voicespace.data.speech import why_not_parallel
from voicespace.engine.building import Job, Recipe, build, earlier_result, same_chunks, write_frames
from voicestore.errors import InputError, require, some, tally
from voicestore.files import locate
from voicestore.inputs import audio
from voicestore.inputs.audio import Clip, file_of
from voicestore.inputs.corpus import Listing
from voicestore.inputs.labels import (
    BadLabels,
    Interval,
    Tiers,
    breath_groups,
    is_marked,
    read_labels,
    spoken_phones,
)
from voicestore.inputs.labels.matching import LabelSource, match_labels
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result, digest, quick_digest, rows_in
from voicestore.store.utterances import FrameReader, Packing
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

RATE = 16000
MAX_SECONDS = 180

_FRAME_SECONDS = 0.01
# The default beams are set for recognition, and lose the right path through accented or narrow-band speech.
# Looking ahead only serves to prune, so it is switched off.
_SEARCH = {"beam": 1e-100, "pbeam": 1e-100, "wbeam": 1e-80, "pl_window": 0, "bestpath": False}


class Aligner:
    def __init__(self) -> None:
        sphinx = require("pocketsphinx", extra="align")
        self._decoder = sphinx.Decoder(samprate=RATE, lm=None, loglevel="FATAL", **_SEARCH)

    def __call__(self, samples: Floats, text: str) -> Tiers:
        """Words and ARPAbet phones, for samples at `RATE`."""
        if len(samples) > MAX_SECONDS * RATE:
            raise BadLabels(f"too long to align: over {MAX_SECONDS} s")
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.lower().replace("’", "'")))
        words = re.findall(r"[^\W_]+(?:'[^\W_]+)*", plain)
        if unknown := [word for word in words if self._decoder.lookup_word(word) is None]:
            raise BadLabels(f"not in the dictionary: {some(unknown)}")
        pcm = (samples * (30000 / np.abs(samples).max())).astype(np.int16).tobytes()
        try:
            # The first pass places the words, and the second the phones within them.
            self._decoder.set_align_text(" ".join(words))
            self._decode(pcm)
            self._decoder.set_alignment()
            self._decode(pcm)
        except RuntimeError as error:
            raise BadLabels("did not align with its text") from error
        alignment = self._decoder.get_alignment()
        phones = spoken_phones(list(map(_interval, alignment.phones())))
        said = [word for word in map(_interval, alignment.words()) if not is_marked(word.label)]
        if len(said) != len(words) or not phones:
            raise BadLabels("did not align with its text")
        return Tiers(phones, said)

    def _decode(self, pcm: bytes) -> None:
        self._decoder.start_utt()
        self._decoder.process_raw(pcm, full_utt=True)
        self._decoder.end_utt()


def _interval(entry: Any) -> Interval:
    """A word's second pronunciation is named as in `the(2)`."""
    end = entry.start + entry.duration
    return Interval(entry.start * _FRAME_SECONDS, end * _FRAME_SECONDS, entry.name.partition("(")[0])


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
    aligner, offsets = cache(Aligner), np.cumsum([0, *(take.frames for take in takes)]).tolist()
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
                aligned = aligner()(read_again(take.clip, RATE), text)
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


_DONORS = 3


class Place(NamedTuple):
    """An utterance, and where its frames are."""

    utterance: int
    start: int
    frames: int


class Carry(NamedTuple):
    """`tier` is phone or group. `groups` has each donor's, as rows of utterance, first, count and name."""

    tier: str
    take: Place
    donors: Sequence[Place]
    groups: Sequence[Sequence[tuple[int, int, int, str]]]


class EarlierLabels:
    """What the earlier result holds for the utterances whose keys it has. `rows` is -1 for the others."""

    def __init__(self, result: Result | None, keys: Sequence[str], variable: str = "source_key") -> None:
        self.result, self._keys, self._variable = result, keys, variable
        self.rows = rows_in(result, variable, keys)
        self._starts = Packing.of(result.read("label_frames")).starts if result else np.empty(0, np.int64)

    def start(self, utterance: int) -> int:
        return int(self._starts[self.rows[utterance]])

    def phones_still_used(self) -> list[str]:
        """All the earlier phones, if all the earlier utterances are still there. Otherwise none."""
        if not self.result or not set(self._keys).issuperset(self.result.read(self._variable)):
            return []
        return list(self.result.read("phone_name"))

    def own_origin(self, tier: str) -> np.ndarray:
        origin = self.result.read(f"{tier}_source")[self.rows] if self.result else np.full(len(self.rows), "")
        return np.where(np.isin(origin, ("given", "aligned")), origin, "none").astype(object)

    def groups(self, wanted: np.ndarray) -> pd.DataFrame:
        if not self.result:
            return group_table({"groups": np.empty((0, 3), np.int64), "group_names": np.empty(0, str)})
        row, start, count, name = (
            self.result.read(f"group_{x}") for x in ("utterance", "start", "count", "name")
        )
        table = pd.DataFrame({"row": row, "first": start - self._starts[row], "count": count, "name": name})
        return self._by_utterance(table, wanted)

    def problems(self) -> pd.DataFrame | None:
        if not self.result:
            return None
        table = pd.DataFrame(
            {"row": self.result.read("problem_utterance"), "reason": self.result.read("problem_reason")}
        )
        return self._by_utterance(table, self.rows >= 0)

    def _by_utterance(self, table: pd.DataFrame, wanted: np.ndarray) -> pd.DataFrame:
        now = pd.DataFrame({"utterance": np.flatnonzero(wanted), "row": self.rows[wanted]})
        return now.merge(table, on="row").drop(columns="row")


def group_table(found: Arrays) -> pd.DataFrame:
    """Breath groups: each one's `utterance`, its `first` frame within that, its `count` and its `name`."""
    table = pd.DataFrame(found["groups"], columns=["utterance", "first", "count"])
    return table.assign(name=found["group_names"].astype(object))


def donors_for(utterances: pd.DataFrame, is_labelled: Mask) -> dict[int, list[int]]:
    """For each take that lacks labels, the first few takes of its prompt that have them, if any do."""
    usable = utterances[(utterances.prompt != "") & (utterances.speech_frames > 0)]
    donors: defaultdict[str, list[int]] = defaultdict(list)
    for k, prompt in usable[is_labelled[usable.index]].groupby("prompt").head(_DONORS).prompt.items():
        donors[prompt].append(k)  # type: ignore[arg-type]
    takes = usable[~is_labelled[usable.index]]
    return {k: donors[prompt] for k, prompt in zip(takes.index, takes.prompt, strict=True) if donors[prompt]}


def plan_carrying(
    utterances: pd.DataFrame,
    chunk_size: int,
    donors: Mapping[str, Mapping[int, Sequence[int]]],
    groups: pd.DataFrame,
    earlier: EarlierLabels,
) -> tuple[defaultdict[int, list[Carry]], defaultdict[int, dict[Place, int]]]:
    """For each chunk, what is to be carried, and what the earlier result has carried already."""
    starts, frames = utterances.first_frame.tolist(), utterances.frames.tolist()
    of_donors = groups[groups.utterance.isin({k for each in donors["group"].values() for k in each})]
    own_groups = {k: rows.to_numpy().tolist() for k, rows in of_donors.groupby("utterance")}
    carries: defaultdict[int, list[Carry]] = defaultdict(list)
    kept: defaultdict[int, dict[Place, int]] = defaultdict(dict)
    for tier, takes in donors.items():
        for k, others in takes.items():
            take, *places = (Place(j, starts[j], frames[j]) for j in (k, *others))
            if earlier.rows[k] < 0:
                theirs: list[Any] = [own_groups.get(j, []) if tier == "group" else [] for j in others]
                carries[take.start // chunk_size].append(Carry(tier, take, places, theirs))
            elif tier == "phone":
                kept[take.start // chunk_size][take] = earlier.start(k)
    return carries, kept


def finish_chunk(
    features: Result,
    chunk: int,
    parts: Mapping[int, Checkpoint],
    numbering: Mapping[str, int],
    carries: Sequence[Carry],
    earlier: Result | None,
    kept: Mapping[Place, int],
) -> Arrays:
    """A chunk's `phone` in the corpus's numbering and its `phone_onset`, and the `groups` carried to it.

    `parts` are those of `label_chunk`, for this chunk and the donors'. `kept` are the takes whose carried
    phones are in the earlier result already, with their first frame there.
    """
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    size = mfcc.chunk_size

    def renumbered(phone: Integers, names: Sequence[str]) -> Integers:
        return np.array([*(numbering.get(name, -1) for name in names), -1], np.int16)[phone]

    def within(place: Place) -> slice:
        return slice(place.start % size, place.start % size + place.frames)

    labels = {k: part.load(["phone", "phone_onset", "names"]) for k, part in parts.items()}
    for each in labels.values():
        each["phone"] = renumbered(each["phone"], each.pop("names").tolist())
    own = labels[chunk]
    if earlier and kept:
        phone, onset = FrameReader(earlier, "phone"), FrameReader(earlier, "phone_onset")
        names = earlier.read("phone_name").tolist()
        for place, start in sorted(kept.items(), key=lambda item: item[1]):
            own["phone"][within(place)] = renumbered(phone(start, place.frames), names)
            own["phone_onset"][within(place)] = onset(start, place.frames)

    places = sorted({place for carry in carries for place in (carry.take, *carry.donors)})
    takes = {p: (mfcc(p.start, p.frames), is_speech(p.start, p.frames)) for p in places}
    groups = []
    for tier, take, donors, donors_groups in carries:
        best, frames = alignment.correspond(takes[take], [takes[donor] for donor in donors])
        if tier == "phone":
            theirs, span = labels[donors[best].start // size], within(donors[best])
            carried = alignment.carry_phones(frames, theirs["phone"][span], theirs["phone_onset"][span])
            own["phone"][within(take)], own["phone_onset"][within(take)] = carried
        for _, first, count, name in donors_groups[best]:
            groups.append((take.utterance, *alignment.carry_span(frames, first, count), name))
    groups = [group for group in groups if group[2]]
    return own | {
        "groups": np.array([group[:3] for group in groups], np.int64).reshape(-1, 3),
        "group_names": np.array([group[3] for group in groups], str),
    }


_TIERS = ("phone", "group")


@dataclass
class Labelling:
    """One corpus on its way to `labels`. `folder` is where the user said that the label `files` are."""

    corpus: Listing
    files: Sequence[str]
    folder: str | None
    align: str | None
    encoding: str | None

    def result(self, workspace: Workspace, features: Result) -> Result:
        self.features = features
        seen = workspace.watched("labels").look_at((file_of(file)[0] for file in self.files), hash_on_workers)
        self.contents = dict(zip(seen, seen.table.content.tolist(), strict=True))
        base = f"{self.folder or self.corpus.root}/"
        content = digest(
            [
                (file.removeprefix(base) if file != self.folder else "", held)
                for file, held in self.contents.items()
            ]
        )
        options = {"align": self.align, "encoding": self.encoding, "content": content}
        return build(
            workspace,
            Recipe("labels", 2, options, {"features": features}, watched=Watched(seen)),
            self._compute,
        )

    def _compute(self, job: Job) -> xr.Dataset:
        corpus = Corpus.as_ingested(job.workspace, self.features)
        self.table = corpus.takes.assign(key=corpus.content_keys)
        self.clips = corpus.clips(self.table)
        self.texts = self.table.text.tolist()
        table, packing = self.table, Packing.of(self.table.frames.to_numpy())
        sources = self._sources()
        keys = self._keys(sources)
        earlier = earlier_result(job)
        own = self._own_labels(job, packing, sources, EarlierLabels(earlier, keys))
        # ARPAbet is stored without its stress marks, which other phones among it make meaningful again.
        if earlier and is_arpabet(earlier.read("phone_name").tolist()) and not is_arpabet(own.spellings):
            earlier, job.extends = None, ""
            own = self._own_labels(job, packing, sources, EarlierLabels(None, keys))
        names, ids = np.unique(np.array(canonical(own.spellings), str), return_inverse=True)

        donors = self._donors(job, own)
        final_keys = list(keys)
        for tier in _TIERS:
            for k, others in donors[tier].items():
                final_keys[k] = quick_digest(f"{final_keys[k]} {tier} {[keys[other] for other in others]}")
                own.origin[tier][k] = "carried"
        before = EarlierLabels(earlier, final_keys, "content_key")
        carries, kept = plan_carrying(table, packing.size, donors, own.groups, before)
        numbering = dict(zip(own.spellings, ids.tolist(), strict=True))
        is_alike = earlier and earlier.read("phone_name").tolist() == names.tolist()
        same = same_chunks(packing, pd.Series(final_keys), earlier if is_alike else None, "label_frames")
        used = {
            chunk: {chunk, *(each.start // packing.size for carry in carries[chunk] for each in carry.donors)}
            for chunk in range(len(packing.chunks()))
            if chunk not in same or chunk in own.parts
        }
        read = own.parts | own.read("keeping", set().union(*used.values()) - set(own.parts))

        def call_for(chunk: int, rows: Integers) -> Callable[[], Arrays] | Result:
            if earlier and chunk not in used:
                return earlier
            parts = {k: read[k] for k in used[chunk]}
            return partial(
                finish_chunk, self.features, chunk, parts, numbering, carries[chunk], earlier, kept[chunk]
            )

        parts = write_frames(job, "carrying", packing, {"phone": (), "phone_onset": ()}, call_for)
        carried = group_table(join([part.load() for part in parts]))
        groups = pd.concat([own.groups, carried, before.groups(own.origin["group"] == "carried")])
        groups = groups.sort_values(["utterance", "first"], kind="stable")
        problems = own.problems.assign(path=self.features.read("audio_path")[own.problems.utterance])
        self._notices(job, problems, len(groups))
        return schema.dataset(
            "labels",
            phone_name=names,
            phone_source=own.origin["phone"],
            group_source=own.origin["group"],
            source_key=keys,
            content_key=final_keys,
            label_frames=table.frames,
            group_speaker=table.speaker.to_numpy()[groups.utterance],
            group_name=groups.name,
            group_utterance=groups.utterance,
            group_start=packing.starts[groups.utterance] + groups["first"].to_numpy(),
            group_count=groups["count"],
            **{f"problem_{name}": problems[name] for name in ("utterance", "path", "reason")},
        )

    def _sources(self) -> list[list[LabelSource]]:
        """The label files of each stored utterance."""
        listed, rows = self.corpus.takes.copy(), self.features.read("listed_row")
        # A CTM's sides are matched by the channel that was used, which the listing may have left open.
        listed.loc[rows, "channel"] = self.features.read("audio_channel").astype(np.int16)
        matched = match_labels(self.files, listed, self.encoding)
        if self.folder and not any(matched):
            raise InputError(
                f"--labels {self.folder}: no label file ({some(self.files, 1)}) is named after a "
                f"recording ({listed.path[0]}). Where speakers share file names, give each a folder."
            )
        # A TextGrid may name its speaker, by the id that the corpus itself uses.
        self.owners = listed.filed_as.where(listed.filed_as != "", listed.speaker)[rows].tolist()
        return [matched[k] for k in rows]

    def _keys(self, sources: Sequence[Sequence[LabelSource]]) -> list[str]:
        """For each utterance, a hash of all that decides the labels that it has of its own."""

        def held(source: LabelSource) -> object:
            # An entry of a collection counts alone, so that adding to the collection changes no other.
            content = source.tiers or self.contents[file_of(source.path)[0]]
            return posixpath.basename(source.path), source.of_recording, content

        columns = (self.table[name].tolist() for name in ("key", "prompt"))
        return [
            quick_digest(repr((*identity, self.align, self.encoding, [held(source) for source in own])))
            for *identity, own in zip(*columns, self.owners, self.texts, sources, strict=True)
        ]

    def _own_labels(
        self, job: Job, packing: Packing, sources: Sequence[Sequence[LabelSource]], before: EarlierLabels
    ) -> "_OwnLabels":
        origin = {tier: before.own_origin(tier) for tier in _TIERS}
        frames, prompts = (self.table[name].tolist() for name in ("frames", "prompt"))

        def take(k: int) -> Take | UnchangedTake:
            if before.rows[k] >= 0:
                return UnchangedTake(before.start(k) if origin["phone"][k] != "none" else None, frames[k])
            return Take(k, frames[k], self.owners[k], prompts[k], self.texts[k], self.clips[k], sources[k])

        def read(step: str, numbers: Collection[int]) -> dict[int, Checkpoint]:
            takes = (list(map(take, chunks[k].tolist())) for k in sorted(numbers))
            calls = [
                partial(label_chunk, own, before.result, bool(self.align), self.encoding) for own in takes
            ]
            needs = [*self.files[:1], *([self.clips[0].path] if self.align else [])]
            parts = job.parts(step, calls, needs=[locate(file_of(path)[0]) for path in needs])
            return dict(zip(sorted(numbers), parts, strict=True))

        # Where no take has left or changed, every earlier phone is still in use, and only arrivals are read.
        chunks, known = packing.chunks(), before.phones_still_used()
        changed = [k for k, rows in enumerate(chunks) if not known or (before.rows[rows] < 0).any()]
        parts = read("aligning" if self.align else "reading", changed or [0])
        wanted = ["used", "origin", "groups", "group_names", "problems"]
        found = join([part.load(wanted) for part in parts.values()])
        origin["phone"][before.rows < 0], origin["group"][before.rows < 0] = found["origin"].T
        problems = pd.DataFrame(
            {"utterance": found["problems"][:, 0].astype(int), "reason": found["problems"][:, 1]}
        )
        return _OwnLabels(
            parts,
            read,
            sorted({*known, *found["used"].tolist()}),
            origin,
            pd.concat([group_table(found), before.groups((before.rows >= 0) & (origin["group"] != "none"))]),
            pd.concat([problems, before.problems()]).sort_values("utterance", kind="stable"),
        )

    def _donors(self, job: Job, own: "_OwnLabels") -> dict[str, dict[int, list[int]]]:
        """For each tier, the takes that lack it, with those to carry it from."""
        donors = {tier: donors_for(self.table, own.origin[tier] != "none") for tier in _TIERS}
        if any(donors.values()) and (
            why := why_not_parallel(self.features, one_take_each(self.table), job.recipe.seed)
        ):
            job.notice(f"No labels are carried to unlabelled takes, because {why}.")
            return {tier: {} for tier in _TIERS}
        return donors

    def _notices(self, job: Job, problems: pd.DataFrame, groups: int) -> None:
        if len(problems):
            examples = some((f"{row.path} ({row.reason})" for row in problems.itertuples()), 3)
            job.notice(f"Labels failed for {len(problems)} takes: {tally(problems.reason)}. {examples}.")
        if not groups and any("|" in text for text in self.texts):
            job.notice("The texts mark breath groups with |, but no take has word labels that match them.")


@dataclass(frozen=True)
class _OwnLabels:
    """The labels that were given or aligned.

    Attributes:
        parts: Some chunks' phones, under their `spellings`.
        read: Makes the parts of more chunks, in a step of the given name.
    """

    parts: dict[int, Checkpoint]
    read: Callable[[str, Collection[int]], dict[int, Checkpoint]]
    spellings: list[str]
    origin: Mapping[str, np.ndarray]
    groups: pd.DataFrame
    problems: pd.DataFrame
