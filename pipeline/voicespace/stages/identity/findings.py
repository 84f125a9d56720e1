"""Scores become the audit's four ranked lists, each suspect with takes to listen to beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers, Mask
from voicespace.identity.mixed import mixed_threshold
from voicespace.identity.strays import Fit, Strays
from voicespace.identity.twins import Pairs

# A ranked list goes on past its flagged entries, by so many or by this share of the takes.
BEYOND, _BEYOND_SHARE = 200, 0.02

Variables = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    """Makes the result's variables, a list at a time.

    Attributes:
        takes: The takes that were judged, with their `utterance`, `path`, `label`, and whether a person has
            `cleared` them. Their rows are those of `fit` and `strays`.
    """

    ids: list[str]
    takes: pd.DataFrame
    fit: Fit
    strays: Strays

    def of_twins(self, pairs: Pairs, flagged: Mask) -> Variables:
        """The id with fewer takes comes first, as the one to merge away; of equals, the later one."""
        counts = np.bincount(self.takes.number, minlength=len(self.ids))
        swap = counts[pairs.first] >= counts[pairs.second]
        speaker, other = np.where(swap, [pairs.second, pairs.first], [pairs.first, pairs.second])
        heard = [self._alike(a, b) for a, b in zip(speaker.tolist(), other.tolist(), strict=True)]
        rows = np.array(heard, np.int64).reshape(-1, 2)
        return {
            "twin_speaker": self._named(speaker),
            "twin_other": self._named(other),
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
            "stray_speaker": self._named(own),
            "stray_sounds_like": self._named(like),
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
            "mixed_speaker": self._named(scores.index.to_numpy()),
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
        group = linked(len(self.takes), pairs["first"].to_numpy(), pairs["second"].to_numpy())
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

    def _named(self, numbers: Integers) -> Any:
        return np.array(self.ids, object)[numbers]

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


def linked(count: int, first: Integers, second: Integers) -> Integers:
    """A number for each of `count` things, shared by those that a chain of pairs links."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return np.asarray(connected_components(links.tocsr(), directed=False)[1])
