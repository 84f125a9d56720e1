"""Labels for a corpus: given in files, aligned, or carried over from other takes of a prompt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics import carrying
from voicespace.acoustics.arrays import Arrays, join
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.phones import canonical
from voicespace.engine.building import Job, Recipe, Task, build
from voicespace.stages.corpus.given_labels import Take, label_chunk
from voicespace.stages.shared.parallel import why_not_parallel
from voicestore.errors import InputError, require, some, tally
from voicestore.files import PathLike, locate, stamps
from voicestore.inputs.corpus import Corpus, Utterance
from voicestore.inputs.labels.matching import label_files, match_labels
from voicestore.store import schema
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result, digest
from voicestore.store.utterances import one_take_each, stored_clips, utterance_table
from voicestore.store.workspace import Workspace

_DONORS = 3
_TIERS = ("phone", "group")


@dataclass(frozen=True)
class Labelling:
    files: list[str]
    folder: str | None
    align: str | None
    encoding: str | None

    @classmethod
    def of(
        cls, corpus: Corpus, folder: PathLike | None, align: str | None, encoding: str | None
    ) -> "Labelling | None":
        """Where a corpus's labels are to come from, if anywhere."""
        place = None if folder is None else locate(folder)
        files = label_files(place, corpus.root, corpus.utterances)
        if align is not None:
            if align != "en":
                raise InputError(
                    f"--align {align}: only en is built in. For others, label one take of each prompt."
                )
            if not files and not any(utterance.text for utterance in corpus.utterances):
                raise InputError("--align needs the prompts' texts. Give them with --prompts TABLE.")
            require("pocketsphinx", extra="align")
        return cls(files, str(place) if place else None, align, encoding) if files or align else None


class _Place(NamedTuple):
    utterance: int
    start: int
    frames: int


class _Carry(NamedTuple):
    tier: str
    take: _Place
    donors: Sequence[_Place]


def label(workspace: Workspace, features: Result, corpus: Corpus, labelling: Labelling) -> Result:
    clips, table = stored_clips(features), utterance_table(features)
    listed = {(u.speaker, u.name, u.path, u.start): u for u in corpus.utterances}
    keys = zip(table.speaker, features.read("utterance_name"), clips, strict=True)
    utterances = [listed[speaker, name, clip.path, clip.start] for speaker, name, clip in keys]
    content = digest([labelling.files, stamps(labelling.files), [u.text for u in utterances]])
    options = {"labels": labelling.folder, "align": labelling.align, "encoding": labelling.encoding}

    def compute(job: Job) -> xr.Dataset:
        matched = match_labels(labelling.files, corpus.utterances, labelling.encoding)
        sources = dict(zip(corpus.utterances, matched, strict=True))
        if labelling.folder and not any(sources.values()):
            raise InputError(
                f"--labels {labelling.folder}: no label file ({some(labelling.files, 1)}) is named after a "
                f"recording ({clips[0].path}). Where speakers share file names, give each a folder."
            )
        mfcc = features.array("mfcc")
        length, size = mfcc.shape[0], mfcc.chunks[0]
        takes: list[list[Take]] = [[] for _ in range(length // size)]
        for k, (u, start, frames) in enumerate(zip(utterances, table.start, table.frames, strict=True)):
            takes[start // size].append(
                Take(k, start % size, frames, u.speaker, u.text, clips[k], sources[u])
            )
        calls = [
            partial(label_chunk, chunk, size, bool(labelling.align), labelling.encoding) for chunk in takes
        ]
        needs = [*labelling.files[:1], *([clips[0].path] if labelling.align else [])]
        parts = job.parts("aligning" if labelling.align else "reading", calls, needs=list(map(locate, needs)))
        found = join([part.load(["names", "sources", "problems"]) for part in parts])
        spellings = sorted(set(found["names"].tolist()))
        names, ids = np.unique(np.array(canonical(spellings), str), return_inverse=True)
        origin = dict(zip(_TIERS, found["sources"].astype(object).T, strict=True))

        carries = defaultdict(list)
        for carry in _carries(job, features, table, origin):
            carries[carry.take.start // size].append(carry)
            origin[carry.tier][carry.take.utterance] = "carried"
        phone_ids, tasks = dict(zip(spellings, ids.tolist(), strict=True)), []
        for chunk in range(len(takes)):
            used = {chunk, *(donor.start // size for carry in carries[chunk] for donor in carry.donors)}
            call = partial(_finish, features, chunk, {k: parts[k] for k in used}, phone_ids, carries[chunk])
            chunks = [("phone", (chunk,)), ("phone_onset", (chunk,))]
            tasks.append(Task(call, job.draft.part(f"groups-{chunk}"), chunks))
        job.declare("phone", (length,), (size,))
        job.declare("phone_onset", (length,), (size,))
        job.run("carrying" if any(carries.values()) else "writing", tasks)
        groups = join([task.part.load() for task in tasks if task.part])
        _report(job, found["problems"], utterances, len(groups["groups"]))
        return _dataset(table, names, origin, groups, found["problems"])

    return build(
        workspace, Recipe("labels", 1, options | {"content": content}, {"features": features}), compute
    )


def _carries(job: Job, features: Result, table: pd.DataFrame, origin: Mapping[str, Any]) -> list[_Carry]:
    """For each take that lacks a tier, the first few takes of its prompt that have it."""
    usable = table[(table.prompt != "") & (table.speech > 0) & (table.frames <= MAX_FRAMES)]
    carries = []
    for tier in _TIERS:
        donors: defaultdict[str, list[_Place]] = defaultdict(list)
        takes = []
        for k, prompt, start, frames in zip(
            usable.index, usable.prompt, usable.start, usable.frames, strict=True
        ):
            if origin[tier][k] == "none":
                takes.append((prompt, _Place(k, start, frames)))
            elif len(donors[prompt]) < _DONORS:
                donors[prompt].append(_Place(k, start, frames))
        carries += [_Carry(tier, take, donors[prompt]) for prompt, take in takes if donors[prompt]]
    if carries and (reason := why_not_parallel(features, one_take_each(table), job.recipe.seed)):
        job.notice(f"No labels are carried to unlabelled takes, because {reason}.")
        return []
    return carries


def _finish(
    features: Result, chunk: int, parts: Mapping[int, Part], ids: Mapping[str, int], carries: Sequence[_Carry]
) -> dict[Any, Any]:
    """Put a chunk's phones in the corpus's numbering, and carry labels to its takes that lack them."""
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    size = mfcc.chunk_size
    labels = {k: part.load() for k, part in parts.items()}
    for each in labels.values():
        each["phone"] = np.array([*(ids[name] for name in each["names"]), -1], np.int16)[each["phone"]]
    places = sorted({place for carry in carries for place in (carry.take, *carry.donors)})
    takes = {p: (mfcc(p.start, p.frames), is_speech(p.start, p.frames)) for p in places}
    own = labels[chunk]
    groups, names = own["groups"].tolist(), own["group_names"].tolist()
    for tier, take, donors in carries:
        best, frames = carrying.correspond(takes[take], [takes[donor] for donor in donors])
        donor, theirs = donors[best], labels[donors[best].start // size]
        if tier == "phone":
            source, target = (slice(p.start % size, p.start % size + p.frames) for p in (donor, take))
            carried = carrying.carry_phones(frames, theirs["phone"][source], theirs["phone_onset"][source])
            own["phone"][target], own["phone_onset"][target] = carried
            continue
        for row in np.flatnonzero(theirs["groups"][:, 0] == donor.utterance):
            start, count = carrying.carry_span(frames, *theirs["groups"][row, 1:])
            if count:
                groups.append([take.utterance, start, count])
                names.append(theirs["group_names"][row])
    return {
        ("phone", (chunk,)): own["phone"],
        ("phone_onset", (chunk,)): own["phone_onset"],
        "groups": np.array(groups, np.int64).reshape(-1, 3),
        "group_names": np.array(names, str),
    }


def _report(job: Job, problems: Any, utterances: Sequence[Utterance], groups: int) -> None:
    if len(problems):
        examples = some((f"{path} ({reason})" for path, reason in problems), 10)
        job.notice(f"Labels failed for {len(problems)} takes: {tally(problems[:, 1])}. {examples}.")
    if not groups and any("|" in utterance.text for utterance in utterances):
        job.notice("The texts mark breath groups with |, but no take has word labels that match them.")


def _dataset(
    table: pd.DataFrame, names: Any, origin: Mapping[str, Any], groups: Arrays, problems: Any
) -> xr.Dataset:
    order = np.lexsort((groups["groups"][:, 1], groups["groups"][:, 0]))
    utterance, start, count = groups["groups"][order].T
    takes = table.iloc[utterance]
    return schema.dataset(
        "labels",
        phone_name=names,
        phone_source=origin["phone"],
        group_source=origin["group"],
        group_speaker=takes.speaker,
        group_name=[
            f"{prompt}/{name}"
            for prompt, name in zip(takes.prompt, groups["group_names"][order], strict=True)
        ],
        group_utterance=utterance,
        group_start=takes.start.to_numpy() + start,
        group_count=count,
        problem_path=problems[:, 0],
        problem_reason=problems[:, 1],
    )
