"""Labels that a take gets from elsewhere: from the earlier result, or from another take of its prompt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics import carrying
from voicespace.acoustics.arrays import Arrays, Integers, Mask
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader, Packing
from voicestore.store.results import Result, rows_in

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
    parts: Mapping[int, Part],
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
        best, frames = carrying.correspond(takes[take], [takes[donor] for donor in donors])
        if tier == "phone":
            theirs, span = labels[donors[best].start // size], within(donors[best])
            carried = carrying.carry_phones(frames, theirs["phone"][span], theirs["phone_onset"][span])
            own["phone"][within(take)], own["phone_onset"][within(take)] = carried
        for _, first, count, name in donors_groups[best]:
            groups.append((take.utterance, *carrying.carry_span(frames, first, count), name))
    groups = [group for group in groups if group[2]]
    return own | {
        "groups": np.array([group[:3] for group in groups], np.int64).reshape(-1, 3),
        "group_names": np.array([group[3] for group in groups], str),
    }
