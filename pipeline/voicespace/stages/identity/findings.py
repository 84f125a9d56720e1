"""The audit's findings, as four ranked lists and as a table of corrections."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers, Mask, components
from voicespace.identity.strays import Fit, Strays, mixed_threshold
from voicespace.identity.twins import RankedPairs
from voicespace.reporting.tables.identity import likeliest
from voicestore.ids import Ids
from voicestore.inputs.corpus import Utterance
from voicestore.inputs.corrections import Correction, TakeFinder, merged_ids
from voicestore.store.results import Result

# A ranked list goes on past its flagged entries, by so many or by this share of the takes.
BEYOND, _BEYOND_SHARE = 200, 0.02

Variables = dict[str, Any]
# Twins and strays that reach half their threshold are listed too, up to so many of each, as `maybe`.
_MAYBE, _ANSWER = 10, {True: "yes", False: "maybe"}


@dataclass(frozen=True)
class SuspectLists:
    """Makes the result's variables, a list at a time.

    Attributes:
        takes: The takes that were judged, with their `utterance`, `path`, `label`, and whether a person has
            `cleared` them. Their rows are those of `fit` and `strays`.
    """

    ids: pd.Index
    takes: pd.DataFrame
    fit: Fit
    strays: Strays

    def of_twins(self, pairs: RankedPairs, flagged: Mask) -> Variables:
        """The id with fewer takes comes first, as the one to merge away; of equals, the later one."""
        counts = np.bincount(self.takes.number, minlength=len(self.ids))
        swap = counts[pairs.first] >= counts[pairs.second]
        speaker, other = np.where(swap, [pairs.second, pairs.first], [pairs.first, pairs.second])
        heard = [self._alike(a, b) for a, b in zip(speaker.tolist(), other.tolist(), strict=True)]
        rows = np.array(heard, np.int64).reshape(-1, 2)
        return {
            "twin_speaker": self.ids[speaker],
            "twin_other": self.ids[other],
            "twin_score": pairs.scores,
            "twin_flagged": flagged,
            "twin_utterance": self._column("utterance", rows[:, 0]),
            "twin_other_utterance": self._column("utterance", rows[:, 1]),
            "twin_threshold": pairs.threshold,
        }

    def of_strays(self) -> Variables:
        scores, is_clear, threshold = self.strays
        rows = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        rows = rows[: np.sum(scores > threshold) + max(BEYOND, int(_BEYOND_SHARE * len(scores)))]
        own, like = self._column("number", rows), self.fit.like[rows]
        return {
            "stray_path": self._column("path", rows),
            "stray_take": self._column("label", rows),
            "stray_speaker": self.ids[own],
            "stray_sounds_like": self.ids[like],
            "stray_is_clear": is_clear[rows],
            "stray_score": scores[rows],
            "stray_flagged": (scores[rows] > threshold) & ~self._column("cleared", rows),
            "stray_utterance": self._column("utterance", rows),
            "stray_own_utterance": self._column("utterance", list(map(self._typical, own, rows))),
            "stray_match_utterance": self._column("utterance", list(map(self._typical, like, rows))),
            "stray_threshold": threshold,
        }

    def of_mixed(self, divided: pd.DataFrame) -> Variables:
        """Of an id's two voices, the one that fits it less is the second."""
        divided = divided.join(self.takes[["number", "cleared"]])
        divided["misfit"] = np.nan_to_num(self.strays.scores[divided.index])
        scores = divided.groupby("number").score.first().sort_values(ascending=False, kind="stable")
        threshold = mixed_threshold(scores.to_numpy())
        scores = scores[: np.sum(scores > threshold) + BEYOND // 10]
        voices = []
        for number in scores.index:
            parts = [
                part.sort_values("misfit") for _, part in divided[divided.number == number].groupby("second")
            ]
            voices.append(sorted(parts, key=lambda part: part.misfit.mean()))
        flagged = (scores.to_numpy() > threshold) & ~np.array([b.cleared.any() for _, b in voices], bool)
        seconds = [
            row for (_, b), flag in zip(voices, flagged, strict=True) if flag for row in sorted(b.index)
        ]
        return {
            "mixed_speaker": self.ids[scores.index.to_numpy()],
            "mixed_score": scores.to_numpy(),
            "mixed_flagged": flagged,
            "mixed_takes": [len(a) + len(b) for a, b in voices],
            "mixed_second_takes": [len(b) for _, b in voices],
            "mixed_utterance": self._column("utterance", [a.index[0] for a, _ in voices]),
            "mixed_second_utterance": self._column("utterance", [b.index[len(b) // 2] for _, b in voices]),
            "mixed_threshold": threshold,
            "second_voice_utterance": self._column("utterance", seconds),
        }

    def of_copies(self, pairs: pd.DataFrame) -> Variables:
        """The original is the copy under the id that the recording fits best, and there one with no flag."""
        group = components(len(self.takes), pairs["first"].to_numpy(), pairs["second"].to_numpy())
        ends = pairs.melt("likeness", value_name="row").groupby("row").likeness.max()
        members = self.takes.loc[ends.index].assign(
            group=group[ends.index], likeness=ends, own=np.nan_to_num(self.fit.own[ends.index])
        )
        members["misfit"] = -members.groupby(["group", "number"]).own.transform("max")
        members["doubted"] = members.flag != ""
        members = members.sort_values(["group", "misfit", "doubted", "utterance"]).reset_index(names="row")
        members["original"] = members.groupby("group").row.transform("first")
        found = members[members.row != members.original].sort_values(
            "likeness", ascending=False, kind="stable"
        )
        originals = found.original.to_numpy()
        return {
            "copy_take": found.label,
            "copy_speaker": found.speaker,
            "copy_of_take": self._column("label", originals),
            "copy_of_speaker": self._column("speaker", originals),
            "copy_score": found.likeness,
            # Clearing either take settles the pair, whichever is now taken for the original.
            "copy_flagged": ~found.cleared.to_numpy() & ~self._column("cleared", originals),
            "copy_utterance": found.utterance,
            "copy_of_utterance": self._column("utterance", originals),
        }

    def _column(self, name: str, rows: Integers | Sequence[int]) -> Any:
        return self.takes[name].to_numpy()[np.asarray(rows, np.int64)]

    @cached_property
    def _most_typical_first(self) -> dict[Any, Integers]:
        order = np.argsort(-self.fit.own, kind="stable")
        return {
            number: order[places]
            for number, places in self.takes.iloc[order].groupby("number").indices.items()
        }

    @cached_property
    def _prompts(self) -> Integers:
        """A number for each take's prompt, shared with no other take if the prompt is unknown."""
        numbers = pd.factorize(self.takes.prompt)[0]
        return np.where(self.takes.prompt == "", -1 - np.arange(len(numbers)), numbers)

    def _typical(self, speaker: int, beside: int) -> int:
        """A typical take of a speaker to play beside another take: of the same words, if there is one."""
        rows = self._most_typical_first[speaker]
        rows = rows[rows != beside]
        return int(rows[np.argmax(self._prompts[rows] == self._prompts[beside])])

    def _alike(self, speaker: int, other: int) -> tuple[int, int]:
        ours, theirs = self._most_typical_first[speaker], self._most_typical_first[other]
        row = int(ours[np.argmax(np.isin(self._prompts[ours], self._prompts[theirs]))])
        return row, self._typical(other, row)


class NamedTakes:
    """The utterances of stored features, named as a table of corrections names them."""

    def __init__(self, features: Result, earlier: Sequence[Correction]) -> None:
        # Format 1 stored whole paths.
        root = f"{features.attrs['options'].get('corpus')}/"
        paths = [path.removeprefix(root) for path in features.read("audio_path")]
        speakers, names = features.read("utterance_speaker"), features.read("utterance_name")
        spans = (features.read(f"audio_{name}").tolist() for name in ("channel", "start", "end"))
        self.takes = [
            Utterance(speaker, path, name, channel=channel, start=start, end=end)
            for speaker, path, name, channel, start, end in zip(speakers, paths, names, *spans, strict=True)
        ]
        self.earlier = earlier
        self._channels = Counter(path for path, _ in {(take.path, take.channel) for take in self.takes})
        self._ids = Ids(speakers)

    def row(self, utterance: int) -> Correction:
        """A row that names one take and nothing else."""
        take = self.takes[utterance]
        end = None if math.isnan(take.end) else round(take.end, 4)
        start = round(take.start, 4) if take.start or end else None
        channel = take.channel if take.channel or self._channels[take.path] > 1 else None
        return Correction("maybe", "drop", take.speaker, "", take.path, start, end, channel)

    def label(self, utterance: int) -> str:
        row = self.row(utterance)
        span = "" if row.start is None else f" at {row.start:g} s"
        return row.path + span + ("" if row.channel is None else f", channel {row.channel}")

    def cleared_takes(self) -> set[int]:
        """The utterances whose move or drop a person has refused."""
        find = TakeFinder([replace(take, path=f"/{take.path}") for take in self.takes], "")
        return {k for row in self.earlier if row.apply == "no" and row.action != "merge" for k in find(row)}

    def cleared_pairs(self) -> set[frozenset[str | None]]:
        """The pairs of ids whose merging a person has refused, under the ids that they have now."""
        rows = [row for row in self.earlier if row.action == "merge"]
        now = merged_ids([(row.speaker, row.to) for row in rows if row.apply == "yes"])
        refused = ((row.speaker, row.to) for row in rows if row.apply == "no")
        return {frozenset(self._ids(now.get(name, name)) for name in pair) for pair in refused}

    def new_id(self, speaker: str) -> str:
        return next(name for n in range(2, 2**31) if not self._ids.candidates(name := f"{speaker}-voice{n}"))


def corrections_table(audit: xr.Dataset, listing: NamedTakes) -> pd.DataFrame:
    """The rows answered before, then the flagged suggestions, then the next likeliest."""
    takes: dict[int, Correction] = {}
    for utterance, row in _of_takes(audit, listing):
        takes.setdefault(utterance, row)
    suggested = sorted([*_merges(audit, listing), *takes.values()], key=lambda row: row.apply != "yes")
    rows = [asdict(row) for row in (*listing.earlier, *suggested)]
    table = pd.DataFrame(rows, columns=list(Correction.__annotations__))
    return table.astype({"start": float, "end": float, "channel": "Int64", "score": float}).round(
        {"score": 2}
    )


def _merges(audit: xr.Dataset, listing: NamedTakes) -> Iterator[Correction]:
    cleared = listing.cleared_pairs()
    for twin in _likeliest(audit, "twin"):
        if {twin.speaker, twin.other} not in cleared:
            heard = " and ".join(listing.label(k) for k in (twin.utterance, twin.other_utterance))
            why = f"one person under two ids: compare {heard}"
            yield Correction(
                _ANSWER[twin.flagged], "merge", twin.speaker, twin.other, score=twin.score, why=why
            )


def _of_takes(audit: xr.Dataset, listing: NamedTakes) -> Iterator[tuple[int, Correction]]:
    """A take that is suspected in several ways comes first with the surest remedy."""
    cleared = listing.cleared_takes()

    def suggest(utterance: int, flagged: bool, **cells: object) -> tuple[int, Correction]:
        return utterance, replace(listing.row(utterance), apply=_ANSWER[flagged], **cells)  # type: ignore[arg-type]

    def of_strays(flagged: bool, clear: Sequence[bool]) -> Iterator[tuple[int, Correction]]:
        for stray in _likeliest(audit, "stray"):
            if stray.flagged == flagged and stray.is_clear in clear and stray.utterance not in cleared:
                like = f"{stray.sounds_like}: compare {listing.label(stray.match_utterance)}"
                why = f"sounds like {like}" if stray.is_clear else f"unlike its id, and nearest to {like}"
                action = "move" if stray.is_clear else "drop"
                yield suggest(
                    stray.utterance, flagged, action=action, to=stray.sounds_like, score=stray.score, why=why
                )

    copies: list[Any] = list(likeliest(audit, "copy").itertuples())
    for copy in copies:
        yield suggest(copy.utterance, True, score=copy.score, why=f"a copy of {copy.of_take}")
    yield from of_strays(True, [True])
    scores = dict(zip(audit.mixed_speaker.values, audit.mixed_score.values.tolist(), strict=True))
    for utterance in audit.second_voice_utterance.values.tolist():
        speaker = listing.takes[utterance].speaker
        # Dropped and not moved: if it is one person in two rooms after all, a new id would be a twin.
        why = f"a second voice under {speaker}: write move to keep it as a new speaker"
        yield suggest(utterance, True, to=listing.new_id(speaker), score=scores[speaker], why=why)
    yield from of_strays(True, [False])
    yield from of_strays(False, [True, False])


def _likeliest(audit: xr.Dataset, name: str) -> list[Any]:
    rows = likeliest(audit, name, _MAYBE)
    return list(rows[rows.score > audit[f"{name}_threshold"].item() / 2].itertuples())
