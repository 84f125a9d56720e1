"""Store phone labels and breath groups: read from files, aligned, or transferred from other takes.

A take without labels gets them by DTW from a donor, which is a labelled take of the same prompt. The stored
source of such labels is `carried`. A take whose audio, text and label files are unchanged keeps its labels
from the earlier result.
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
from voicestore.files import locate, map_files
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
from voicestore.store.watching import Files, Watched
from voicestore.store.workspace import Workspace

RATE = 16000
MAX_SECONDS = 180

_FRAME_SECONDS = 0.01
# The default beams are set for recognition, and lose the right path through accented or narrow-band speech.
# Looking ahead only serves to prune, so it is switched off.
_SEARCH = {"beam": 1e-100, "pbeam": 1e-100, "wbeam": 1e-80, "pl_window": 0, "bestpath": False}

# Labels that end later than this after their audio belong to another recording, or are in other units.
_OVERRUN_SECONDS = 0.25

_MAX_DONORS = 3

_TIERS = ("phone", "group")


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
    """An utterance whose phones are in the earlier result from frame `start`. None means no phones."""

    start: int | None
    frames: int


def label_chunk(
    takes: Sequence[Take | UnchangedTake],
    hashed: Files,
    earlier: Result | None,
    align: bool,
    encoding: str | None,
) -> Arrays:
    """Read or align the labels of one chunk of takes. Unchanged takes' phones come from `earlier`.

    With `align`, a take that has a text but no phone labels is aligned. A take whose labelling fails is
    listed in `problems`, and raises no error. Frames with no phone are -1.

    Returns:
        `phone` and `phone_onset` for the concatenated frames of all the takes. `phone` indexes `names`, and
        `used` lists the names that occur. The other arrays cover only the new takes: `origin` is the source
        of each take's phones and groups, `groups` has rows of (utterance, first frame, frame count) that
        `group_names` names, and `problems` has rows of (utterance, reason).
    """
    aligner = cache(Aligner)
    offsets = np.cumsum([0, *(take.frames for take in takes)]).tolist()
    phone = np.full(offsets[-1], -1, np.int16)
    onset = np.zeros(offsets[-1], bool)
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

    def read_or_explain(take: Take) -> Tiers | BadLabels:
        try:
            return _read_tiers(take, encoding)
        except BadLabels as error:
            return error

    new = [take for take in takes if isinstance(take, Take)]
    given_tiers = iter(map_files(read_or_explain, new, next(iter(hashed), "")))
    hashed.verify()
    groups = []
    problems = []
    origin = []
    # Five numbers for each phone, as `paint_phones` takes them.
    phones: list[float] = []
    for take, at in zip(takes, offsets, strict=False):
        if isinstance(take, UnchangedTake):
            continue
        aligned = Tiers()
        if isinstance(tiers := next(given_tiers), BadLabels):
            problems.append((take.utterance, str(tiers)))
            tiers = Tiers()
        text = take.text or tiers.transcript
        if align and text and not tiers.phones:
            try:
                aligned = aligner()(read_again(take.clip, RATE), text)
            except BadLabels as error:
                problems.append((take.utterance, str(error)))
        for said in tiers.phones or aligned.phones:
            phones += said.start, said.end, at, take.frames, names.setdefault(said.label, len(names))
        given = breath_groups(tiers, text)
        found = _to_frames(given or breath_groups(aligned, text), take)
        groups += [
            (take.utterance, first, last - first, f"{take.prompt}/{name}") for first, last, name in found
        ]
        origin.append((_origin_of(tiers.phones, aligned.phones), _origin_of(given, found)))
    paint_phones(np.array(phones, np.float64).reshape(-1, 5), phone, onset)
    spellings = np.array(list(names), str)
    return {
        "phone": phone,
        "phone_onset": onset,
        "names": spellings,
        "used": spellings[np.unique(phone[onset])],
        "origin": np.array(origin, str).reshape(-1, 2),
        **_group_arrays(groups),
        "problems": np.array(problems, str).reshape(-1, 2),
    }


def _group_arrays(groups: Sequence[Any]) -> Arrays:
    """Convert breath groups, each an utterance, a first frame, a frame count and a name, to arrays."""
    return {
        "groups": np.array([group[:3] for group in groups], np.int64).reshape(-1, 3),
        "group_names": np.array([group[3] for group in groups], str),
    }


def _origin_of(given: Sequence[object], aligned: Sequence[object]) -> str:
    """Return where a tier's labels came from: "given", "aligned" or "none".

    The answer names the first of the two sequences that is not empty.
    """
    return "given" if given else "aligned" if aligned else "none"


def _read_tiers(take: Take, encoding: str | None) -> Tiers:
    """Read a take's label files, and return each tier from the first file that has it.

    Times are in seconds from the take's start. `BadLabels` is raised, with the file's name, if a file cannot
    be parsed or does not fit the audio.
    """
    merged = Tiers()
    for source in take.sources:
        try:
            tiers = source.tiers or _read_file(source, take, encoding)
            merged.phones = merged.phones or _fit_to_take(tiers.phones, source, take)
            merged.words = merged.words or _fit_to_take(tiers.words, source, take)
            merged.groups = merged.groups or _fit_to_take(tiers.groups, source, take)
            merged.transcript = merged.transcript or tiers.transcript
        except BadLabels as error:
            raise BadLabels(f"{error}: {posixpath.basename(source.path)}") from error
    return merged


def _read_file(source: LabelSource, take: Take, encoding: str | None) -> Tiers:
    """Parse one label file. The audio's sample rate is looked up for formats that count in samples."""
    rate = audio.probe(take.clip).rate if source.path.lower().endswith((".phn", ".wrd")) else 0
    return read_labels(source.path, speaker=take.speaker, rate=rate, encoding=encoding)


def _fit_to_take(intervals: list[Interval], source: LabelSource, take: Take) -> list[Interval]:
    """Return the intervals that lie within a take, in seconds from the take's start.

    An interval is kept whole if its midpoint is in the take. The tolerance at the end is `_OVERRUN_SECONDS`.
    No error is raised for a segment of a recording that is labelled as a whole.

    Raises:
        BadLabels: The labels end well after the audio, or within its first frame.
    """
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


def _to_frames(intervals: Sequence[Interval], take: Take) -> list[tuple[int, int, str]]:
    """Convert intervals to (first frame, end frame, label), cut at the take's end. Drop empty spans."""
    spans = ((frame_at(start), min(frame_at(end), take.frames), label) for start, end, label in intervals)
    return [(first, last, label) for first, last, label in spans if first < last]


class FrameSpan(NamedTuple):
    """An utterance's index, its first frame in the store, and its number of frames."""

    utterance: int
    start: int
    frames: int


class Transfer(NamedTuple):
    """A request to transfer one tier of labels to a take from the best of its donors.

    Attributes:
        tier: "phone" or "group".
        groups: Each donor's breath groups, as rows of (utterance, first frame, frame count, name).
    """

    tier: str
    take: FrameSpan
    donors: Sequence[FrameSpan]
    groups: Sequence[Sequence[tuple[int, int, int, str]]]


class EarlierLabels:
    """Looks up the current utterances in the earlier `labels` result, by their keys.

    Attributes:
        rows: Each utterance's row in the earlier result, or -1 if it is new or has changed.
    """

    def __init__(self, result: Result | None, keys: Sequence[str], variable: str = "source_key") -> None:
        self.result, self._source_keys, self._variable = result, keys, variable
        self.rows = rows_in(result, variable, keys)
        self._starts = Packing.of(result.read("label_frames")).starts if result else np.empty(0, np.int64)

    def start(self, utterance: int) -> int:
        """Return the first frame of an utterance in the earlier result."""
        return int(self._starts[self.rows[utterance]])

    def phones_still_used(self) -> list[str]:
        """Return the earlier phone names if every earlier utterance is still present, or else []."""
        if not self.result or not set(self._source_keys).issuperset(self.result.read(self._variable)):
            return []
        return list(self.result.read("phone_name"))

    def own_origin(self, tier: str) -> np.ndarray:
        """Return for each utterance whether this tier was "given" or "aligned" before, or else "none"."""
        origin = self.result.read(f"{tier}_source")[self.rows] if self.result else np.full(len(self.rows), "")
        return np.where(np.isin(origin, ("given", "aligned")), origin, "none").astype(object)

    def groups(self, wanted: np.ndarray) -> pd.DataFrame:
        """Return the earlier breath groups of the utterances in a mask, as a `group_table`."""
        if not self.result:
            return group_table({"groups": np.empty((0, 3), np.int64), "group_names": np.empty(0, str)})
        row, start, count, name = (
            self.result.read(f"group_{x}") for x in ("utterance", "start", "count", "name")
        )
        table = pd.DataFrame({"row": row, "first": start - self._starts[row], "count": count, "name": name})
        return self._by_utterance(table, wanted)

    def problems(self) -> pd.DataFrame | None:
        """Return the unchanged utterances' earlier labelling failures, or None with no result.

        The table has the columns `utterance` and `reason`.
        """
        if not self.result:
            return None
        table = pd.DataFrame(
            {"row": self.result.read("problem_utterance"), "reason": self.result.read("problem_reason")}
        )
        return self._by_utterance(table, self.rows >= 0)

    def _by_utterance(self, table: pd.DataFrame, wanted: np.ndarray) -> pd.DataFrame:
        """Keep a table's rows for the wanted utterances, replacing `row` by the current `utterance`."""
        now = pd.DataFrame({"utterance": np.flatnonzero(wanted), "row": self.rows[wanted]})
        return now.merge(table, on="row").drop(columns="row")


def group_table(found: Arrays) -> pd.DataFrame:
    """Return breath groups as a table of `utterance`, `first` frame within it, `count` and `name`."""
    table = pd.DataFrame(found["groups"], columns=["utterance", "first", "count"])
    return table.assign(name=found["group_names"].astype(object))


def find_donors(utterances: pd.DataFrame, is_labelled: Mask) -> dict[int, list[int]]:
    """Map each unlabelled take to the first few labelled takes of its prompt, if there are any.

    Keys and values are row numbers, with at most `_MAX_DONORS` donors each. Takes with no prompt or no speech
    neither give nor receive labels.
    """
    usable = utterances[(utterances.prompt != "") & (utterances.speech_frames > 0)]
    donors: defaultdict[str, list[int]] = defaultdict(list)
    for k, prompt in usable[is_labelled[usable.index]].groupby("prompt").head(_MAX_DONORS).prompt.items():
        donors[prompt].append(k)  # type: ignore[arg-type]
    takes = usable[~is_labelled[usable.index]]
    return {k: donors[prompt] for k, prompt in zip(takes.index, takes.prompt, strict=True) if donors[prompt]}


def plan_transfers(
    utterances: pd.DataFrame,
    chunk_size: int,
    donors: Mapping[str, Mapping[int, Sequence[int]]],
    groups: pd.DataFrame,
    earlier: EarlierLabels,
) -> tuple[defaultdict[int, list[Transfer]], defaultdict[int, dict[FrameSpan, int]]]:
    """Plan the transfer of labels from donors, chunk by chunk.

    `donors` maps each tier to its takes and their donors. A transfer is computed only for a take that is not
    in `earlier`. Both results are keyed by chunk number.

    Returns:
        For each chunk, the transfers to compute. Also for each chunk, the takes whose transferred phones are
        already in the earlier result, with their first frame there.
    """
    starts = utterances.first_frame.tolist()
    frames = utterances.frames.tolist()
    of_donors = groups[groups.utterance.isin({k for each in donors["group"].values() for k in each})]
    own_groups = {k: rows.to_numpy().tolist() for k, rows in of_donors.groupby("utterance")}
    transfers: defaultdict[int, list[Transfer]] = defaultdict(list)
    kept: defaultdict[int, dict[FrameSpan, int]] = defaultdict(dict)
    for tier, takes in donors.items():
        for k, others in takes.items():
            take, *spans = (FrameSpan(j, starts[j], frames[j]) for j in (k, *others))
            if earlier.rows[k] < 0:
                theirs: list[Any] = [own_groups.get(j, []) if tier == "group" else [] for j in others]
                transfers[take.start // chunk_size].append(Transfer(tier, take, spans, theirs))
            elif tier == "phone":
                kept[take.start // chunk_size][take] = earlier.start(k)
    return transfers, kept


def finish_chunk(
    features: Result,
    chunk: int,
    parts: Mapping[int, Checkpoint],
    numbering: Mapping[str, int],
    transfers: Sequence[Transfer],
    earlier: Result | None,
    kept: Mapping[FrameSpan, int],
) -> Arrays:
    """Transfer labels to one chunk's unlabelled takes, and give its phones corpus-wide numbers.

    Each transfer uses the donor that matches best under DTW. `numbering` maps phone names to their
    corpus-wide numbers. A breath group that shrinks to no frames is dropped.

    Args:
        parts: The outputs of `label_chunk`, for this chunk and for the donors' chunks.
        kept: The takes whose transferred phones are in the earlier result, with their first frame there.

    Returns:
        `phone` and `phone_onset` for each frame, and the transferred `groups` with their `group_names`.
    """
    mfcc = FrameReader(features, "mfcc")
    is_speech = FrameReader(features, "is_speech")
    size = mfcc.chunk_size

    def renumber(phone: Integers, names: Sequence[str]) -> Integers:
        """Convert indices into `names` to corpus-wide phone numbers. -1 stays -1."""
        return np.array([*(numbering.get(name, -1) for name in names), -1], np.int16)[phone]

    def within(span: FrameSpan) -> slice:
        """Return the slice of an utterance's frames within its chunk."""
        return slice(span.start % size, span.start % size + span.frames)

    labels = {k: part.load(["phone", "phone_onset", "names"]) for k, part in parts.items()}
    for each in labels.values():
        each["phone"] = renumber(each["phone"], each.pop("names").tolist())
    own = labels[chunk]
    if earlier and kept:
        phone = FrameReader(earlier, "phone")
        onset = FrameReader(earlier, "phone_onset")
        names = earlier.read("phone_name").tolist()
        for span, start in sorted(kept.items(), key=lambda item: item[1]):
            own["phone"][within(span)] = renumber(phone(start, span.frames), names)
            own["phone_onset"][within(span)] = onset(start, span.frames)

    spans = sorted({span for transfer in transfers for span in (transfer.take, *transfer.donors)})
    takes = {p: (mfcc(p.start, p.frames), is_speech(p.start, p.frames)) for p in spans}
    groups = []
    for tier, take, donors, donors_groups in transfers:
        best, frames = alignment.match_donor(takes[take], [takes[donor] for donor in donors])
        if tier == "phone":
            theirs = labels[donors[best].start // size]
            rows = within(donors[best])
            carried = alignment.carry_phones(frames, theirs["phone"][rows], theirs["phone_onset"][rows])
            own["phone"][within(take)], own["phone_onset"][within(take)] = carried
        for _, first, count, name in donors_groups[best]:
            groups.append((take.utterance, *alignment.carry_span(frames, first, count), name))
    return own | _group_arrays([group for group in groups if group[2]])


@dataclass
class Labelling:
    """Computes the `labels` result of one corpus from label `files`. `folder` is the --labels option."""

    corpus: Listing
    files: Sequence[str]
    folder: str | None
    align: str | None
    encoding: str | None

    def result(self, workspace: Workspace, features: Result) -> Result:
        """Hash the label files, and return the `labels` result, computing it unless it is stored."""
        self.features = features
        seen = workspace.watched("labels").look_at((file_of(file)[0] for file in self.files), hash_on_workers)
        self.hashed = seen
        self.contents = dict(zip(seen, seen.table.content.tolist(), strict=True))
        base = f"{self.folder or self.corpus.root}/"
        hashes = [
            (file.removeprefix(base) if file != self.folder else "", content)
            for file, content in self.contents.items()
        ]
        options = {"align": self.align, "encoding": self.encoding, "content": digest(hashes)}
        recipe = Recipe("labels", 2, options, {"features": features}, watched=Watched(seen))
        return build(workspace, recipe, self._compute)

    def _compute(self, job: Job) -> xr.Dataset:
        """Read, align and transfer labels, write each frame's phone, and return the other variables.

        Unchanged takes keep their earlier labels, unless the phone set has stopped being ARPAbet. Takes whose
        labelling fails are recorded as problems, with a warning.
        """
        corpus = Corpus.as_ingested(job.workspace, self.features)
        self.table = corpus.takes.assign(key=corpus.content_keys)
        self.clips = corpus.clips(self.table)
        self.texts = self.table.text.tolist()
        table = self.table
        packing = Packing.of(self.table.frames.to_numpy())
        sources = self._match_sources()
        keys = self._source_keys(sources)
        earlier = earlier_result(job)
        own = self._read_own_labels(job, packing, sources, EarlierLabels(earlier, keys))
        # ARPAbet is stored without stress digits. If the phone set is no longer ARPAbet, the digits matter,
        # so all labels are read again.
        if earlier and is_arpabet(earlier.read("phone_name").tolist()) and not is_arpabet(own.spellings):
            earlier = None
            job.extends = ""
            own = self._read_own_labels(job, packing, sources, EarlierLabels(None, keys))
        names, ids = np.unique(np.array(canonical(own.spellings), str), return_inverse=True)

        donors = self._choose_donors(job, own)
        final_keys = list(keys)
        for tier in _TIERS:
            for k, others in donors[tier].items():
                final_keys[k] = quick_digest(f"{final_keys[k]} {tier} {[keys[other] for other in others]}")
                own.origin[tier][k] = "carried"
        before = EarlierLabels(earlier, final_keys, "content_key")
        transfers, kept = plan_transfers(table, packing.size, donors, own.groups, before)
        numbering = dict(zip(own.spellings, ids.tolist(), strict=True))
        is_alike = earlier and earlier.read("phone_name").tolist() == names.tolist()
        same = same_chunks(packing, pd.Series(final_keys), earlier if is_alike else None, "label_frames")
        used = {
            chunk: {
                chunk,
                *(each.start // packing.size for transfer in transfers[chunk] for each in transfer.donors),
            }
            for chunk in range(len(packing.chunks()))
            if chunk not in same or chunk in own.parts
        }
        read = own.parts | own.read("keeping", set().union(*used.values()) - set(own.parts))

        def call_for(chunk: int, rows: Integers) -> Callable[[], Arrays] | Result:
            """Return the earlier result if this chunk is unchanged, or else a task that finishes it."""
            if earlier and chunk not in used:
                return earlier
            parts = {k: read[k] for k in used[chunk]}
            return partial(
                finish_chunk, self.features, chunk, parts, numbering, transfers[chunk], earlier, kept[chunk]
            )

        parts = write_frames(job, "carrying", packing, {"phone": (), "phone_onset": ()}, call_for)
        carried = group_table(join([part.load() for part in parts]))
        groups = pd.concat([own.groups, carried, before.groups(own.origin["group"] == "carried")])
        groups = groups.sort_values(["utterance", "first"], kind="stable")
        problems = own.problems.assign(path=self.features.read("audio_path")[own.problems.utterance])
        self._warn(job, problems, len(groups))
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

    def _match_sources(self) -> list[list[LabelSource]]:
        """Match the label files to the takes, and return the label sources of each stored utterance.

        Also set `self.owners` to each utterance's speaker id as the corpus gives it. Raise `InputError` if
        --labels was given and no file matches any recording.
        """
        listed = self.corpus.takes.copy()
        rows = self.features.read("listed_row")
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

    def _source_keys(self, sources: Sequence[Sequence[LabelSource]]) -> list[str]:
        """Return for each utterance a hash of everything that determines its given or aligned labels.

        That is its audio, prompt, speaker, text and label files, and the --align and --encoding options.
        """

        def identify(source: LabelSource) -> object:
            """Return the file name, scope and content that identify a label source."""
            # Each entry of a multi-take file is hashed alone, so that adding an entry changes no other key.
            content = source.tiers or self.contents[file_of(source.path)[0]]
            return posixpath.basename(source.path), source.of_recording, content

        columns = (self.table[name].tolist() for name in ("key", "prompt"))
        return [
            quick_digest(repr((*identity, self.align, self.encoding, [identify(source) for source in own])))
            for *identity, own in zip(*columns, self.owners, self.texts, sources, strict=True)
        ]

    def _read_own_labels(
        self, job: Job, packing: Packing, sources: Sequence[Sequence[LabelSource]], before: EarlierLabels
    ) -> "_OwnLabels":
        """Read or align the labels of the changed chunks, and combine them with the earlier labels.

        Every chunk is read if an earlier take was removed or changed. No labels are transferred from donors
        yet.
        """
        origin = {tier: before.own_origin(tier) for tier in _TIERS}
        frames, prompts = (self.table[name].tolist() for name in ("frames", "prompt"))

        def take(k: int) -> Take | UnchangedTake:
            """Describe utterance `k` for `label_chunk`."""
            if before.rows[k] >= 0:
                return UnchangedTake(before.start(k) if origin["phone"][k] != "none" else None, frames[k])
            return Take(k, frames[k], self.owners[k], prompts[k], self.texts[k], self.clips[k], sources[k])

        def read(step: str, numbers: Collection[int]) -> dict[int, Checkpoint]:
            """Run `label_chunk` on the chunks with these numbers, and return their checkpoints."""
            takes = (list(map(take, chunks[k].tolist())) for k in sorted(numbers))
            calls = [
                partial(
                    label_chunk, own, self._hashes_of(own), before.result, bool(self.align), self.encoding
                )
                for own in takes
            ]
            needs = [*self.files[:1], *([self.clips[0].path] if self.align else [])]
            parts = job.parts(step, calls, needs=[locate(file_of(path)[0]) for path in needs])
            return dict(zip(sorted(numbers), parts, strict=True))

        # If no take was removed or changed, all earlier phones are still in use. Only new takes are read.
        chunks = packing.chunks()
        known = before.phones_still_used()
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

    def _hashes_of(self, takes: Sequence[Take | UnchangedTake]) -> Files:
        """Return the hashes of the label files that a task will read for these takes."""
        sources = (source for take in takes if isinstance(take, Take) for source in take.sources)
        return self.hashed.only([source.path for source in sources if not source.tiers])

    def _choose_donors(self, job: Job, own: "_OwnLabels") -> dict[str, dict[int, list[int]]]:
        """Return for each tier a map from the takes that lack it to their donors.

        The maps are empty, with a warning, if the takes of a prompt do not seem to share their words.
        """
        donors = {tier: find_donors(self.table, own.origin[tier] != "none") for tier in _TIERS}
        if any(donors.values()) and (
            why := why_not_parallel(self.features, one_take_each(self.table), job.recipe.seed)
        ):
            job.notice(f"No labels are carried to unlabelled takes, because {why}.")
            return {tier: {} for tier in _TIERS}
        return donors

    def _warn(self, job: Job, problems: pd.DataFrame, groups: int) -> None:
        """Warn about takes whose labelling failed, and about breath group marks that gave no groups."""
        if len(problems):
            examples = some((f"{row.path} ({row.reason})" for row in problems.itertuples()), 3)
            job.notice(f"Labels failed for {len(problems)} takes: {tally(problems.reason)}. {examples}.")
        if not groups and any("|" in text for text in self.texts):
            job.notice("The texts mark breath groups with |, but no take has word labels that match them.")


@dataclass(frozen=True)
class _OwnLabels:
    """The labels that were given or aligned, before any transfer.

    Attributes:
        parts: The outputs of `label_chunk` for the chunks that were read, by chunk number.
        read: Runs `label_chunk` on more chunks, in a step of the given name.
        spellings: The phone names in use, as the labels spell them.
    """

    parts: dict[int, Checkpoint]
    read: Callable[[str, Collection[int]], dict[int, Checkpoint]]
    spellings: list[str]
    origin: Mapping[str, np.ndarray]
    groups: pd.DataFrame
    problems: pd.DataFrame


class Aligner:
    """Aligns English speech with its text, using PocketSphinx."""

    def __init__(self) -> None:
        sphinx = require("pocketsphinx", extra="align")
        self._decoder = sphinx.Decoder(samprate=RATE, lm=None, loglevel="FATAL", **_SEARCH)

    def __call__(self, samples: Floats, text: str) -> Tiers:
        """Return the timed words and ARPAbet phones of samples at 16 kHz, or raise `BadLabels`.

        Case, accents and punctuation in `text` are ignored. The error is raised if the audio is longer than
        `MAX_SECONDS`, a word is not in the dictionary, or the alignment fails.
        """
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
        phones = spoken_phones(list(map(_to_interval, alignment.phones())))
        said = [word for word in map(_to_interval, alignment.words()) if not is_marked(word.label)]
        if len(said) != len(words) or not phones:
            raise BadLabels("did not align with its text")
        return Tiers(phones, said)

    def _decode(self, pcm: bytes) -> None:
        """Run one decoder pass over a whole utterance of 16-bit PCM."""
        self._decoder.start_utt()
        self._decoder.process_raw(pcm, full_utt=True)
        self._decoder.end_utt()


def _to_interval(entry: Any) -> Interval:
    """Convert a PocketSphinx alignment entry to an interval in seconds.

    The suffix that marks another pronunciation, as in `the(2)`, is removed.
    """
    end = entry.start + entry.duration
    return Interval(entry.start * _FRAME_SECONDS, end * _FRAME_SECONDS, entry.name.partition("(")[0])
