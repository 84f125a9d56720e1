"""Labels for a corpus: given in files, aligned, or carried over from other takes of a prompt.

An utterance whose audio, text and label files are as they were keeps its labels from the earlier result.
"""

import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.acoustics.phones import canonical, is_arpabet
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.engine.framing import same_chunks, write_frames
from voicespace.stages.corpus.audio_files import hash_on_workers
from voicespace.stages.corpus.carried_labels import (
    EarlierLabels,
    donors_for,
    finish_chunk,
    group_table,
    plan_carrying,
)
from voicespace.stages.corpus.given_labels import Take, UnchangedTake, label_chunk
from voicespace.stages.shared.corpus import Corpus, one_take_each
from voicespace.stages.shared.parallel import why_not_parallel
from voicestore.errors import InputError, some, tally
from voicestore.files import locate
from voicestore.inputs.audio import file_of
from voicestore.inputs.corpus import Listing
from voicestore.inputs.labels.matching import LabelSource, match_labels
from voicestore.store import schema
from voicestore.store.drafts import Part
from voicestore.store.frames import Packing
from voicestore.store.results import Result, digest, quick_digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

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

        def read(step: str, numbers: Collection[int]) -> dict[int, Part]:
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

    parts: dict[int, Part]
    read: Callable[[str, Collection[int]], dict[int, Part]]
    spellings: list[str]
    origin: Mapping[str, np.ndarray]
    groups: pd.DataFrame
    problems: pd.DataFrame
