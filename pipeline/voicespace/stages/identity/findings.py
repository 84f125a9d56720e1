"""Scores become the audit's four ranked lists, each suspect with takes to listen to beside it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers, components
from voicespace.identity.strays import Fit, Strays, mixed_threshold
from voicespace.identity.tuned import AGE_GAP, CONTRADICTED
from voicespace.identity.twins import RankedPairs
from voicespace.stages.identity.suggestions import NamedTakes
from voicespace.stages.shared.copying import is_cut_short

# A ranked list goes on past its flagged entries, by so many or by this share of the takes.
BEYOND, _BEYOND_SHARE = 200, 0.02
# The values that say a sex, in the spellings of the published corpora.
_SEXES = {"f(emale.*)?|w(oman)?": "f", "m(ale.*|an)?": "m"}


def personal_details(table: xr.Dataset | None) -> pd.DataFrame:
    """The speaker table's columns for sex and age, by id."""
    if table is None:
        return pd.DataFrame()
    names = [name for name in table.attrs["speaker_columns"] if name.casefold() in ("sex", "gender", "age")]
    return pd.DataFrame({name: table[name].to_series() for name in names})


def twin_list(
    pairs: RankedPairs,
    threshold: float,
    ids: pd.Index,
    details: pd.DataFrame,
    cleared: Collection[frozenset[str | None]],
) -> pd.DataFrame:
    """The pairs, likeliest first once the speaker table is heard, with `flagged` and any `contradiction`.

    Args:
        cleared: The pairs that a person has said are two people.
    """
    scores, said = pairs.scores.astype(np.float64), [list[str]() for _ in pairs.scores]
    for name, values in details.reindex(ids).items():
        a, b = values.to_numpy()[pairs.first], values.to_numpy()[pairs.second]
        if str(name).casefold() == "age" and values.dtype.kind in "if":
            differ = np.abs(a - b) > AGE_GAP
        else:
            words = values.astype("str").str.casefold()
            if str(name).casefold() != "age" and values.dtype.kind not in "if":
                words = words.case_when(
                    [(words.str.fullmatch(k), v) for k, v in {**_SEXES, ".*": ""}.items()]
                )
            codes = pd.factorize(words.replace(["", "unknown"], None))[0][[pairs.first, pairs.second]]
            differ = (codes[0] != codes[1]) & (codes >= 0).all(axis=0)
        scores[differ & (scores > 0)] *= CONTRADICTED
        for k in np.flatnonzero(differ):
            said[k].append(f"{name} is {str(a[k]).removesuffix('.0')} and {str(b[k]).removesuffix('.0')}")
    refused = [{a, b} in cleared for a, b in zip(ids[pairs.first], ids[pairs.second], strict=True)]
    twins = pd.DataFrame({"first": pairs.first, "second": pairs.second, "score": scores})
    twins["flagged"] = (scores > threshold) & ~np.array(refused, bool)
    twins["contradiction"] = [", and ".join(each) for each in said]
    return twins.sort_values("score", ascending=False, kind="stable")


@dataclass(frozen=True)
class SuspectLists:
    """Makes the tables of twins, strays and mixed ids, with the columns that the schema names.

    Attributes:
        takes: The takes that were judged, with their `utterance`, and whether a person has `cleared` them.
            Their rows are those of `fit` and `strays`.
    """

    ids: pd.Index
    takes: pd.DataFrame
    named: NamedTakes
    fit: Fit
    strays: Strays

    def of_twins(self, twins: pd.DataFrame) -> pd.DataFrame:
        """The id with fewer takes comes first, as the one to merge away; of equals, the later one."""
        counts = np.bincount(self.takes.number, minlength=len(self.ids))
        pairs = twins[["first", "second"]].to_numpy().T
        speaker, other = np.where(counts[pairs[0]] >= counts[pairs[1]], pairs[::-1], pairs)
        heard = [self._alike(a, b) for a, b in zip(speaker.tolist(), other.tolist(), strict=True)]
        rows = np.array(heard, np.int64).reshape(-1, 2)
        return (
            twins[["score", "flagged", "contradiction"]]
            .reset_index(drop=True)
            .assign(
                speaker=self.ids[speaker],
                other=self.ids[other],
                utterance=self._column("utterance", rows[:, 0]),
                other_utterance=self._column("utterance", rows[:, 1]),
            )
        )

    def of_strays(self) -> pd.DataFrame:
        scores, is_clear, threshold = self.strays
        rows = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        rows = rows[: np.sum(scores > threshold) + max(BEYOND, int(_BEYOND_SHARE * len(scores)))]
        own, like = self._column("number", rows), self.fit.like[rows]
        utterance = self._column("utterance", rows)
        return pd.DataFrame(
            {
                "path": self.named.takes.path.to_numpy()[utterance],
                "take": self.named.labels(utterance),
                "speaker": self.ids[own],
                "sounds_like": self.ids[like],
                "is_clear": is_clear[rows],
                "score": scores[rows],
                "flagged": (scores[rows] > threshold) & ~self._column("cleared", rows),
                "utterance": utterance,
                "own_utterance": self._column("utterance", list(map(self._typical, own, rows))),
                "match_utterance": self._column("utterance", list(map(self._typical, like, rows))),
            }
        )

    def of_mixed(self, divided: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, float]:
        """Return the ids that may hold two people, the takes in the flagged second voices, and the threshold.

        The second voice is the one with fewer takes. Of two equal parts, it is the one that fits the id less.
        """
        divided = divided.join(self.takes[["number", "cleared"]])
        divided["misfit"] = np.nan_to_num(self.strays.scores[divided.index])
        by_id = divided.groupby("number")
        scores = by_id.score.first().sort_values(ascending=False, kind="stable")
        threshold = mixed_threshold(scores.to_numpy())
        scores = scores[: np.sum(scores > threshold) + BEYOND // 10]
        voices = []
        for number in scores.index:
            parts = [part.sort_values("misfit") for _, part in by_id.get_group(number).groupby("second")]
            voices.append(sorted(parts, key=lambda part: (-len(part), part.misfit.mean())))
        # A person may have cleared the other part, when that was the second voice.
        is_cleared = np.array([b.cleared.any() or a.cleared.all() for a, b in voices], bool)
        flagged = (scores.to_numpy() > threshold) & ~is_cleared
        seconds = [
            row for (_, b), flag in zip(voices, flagged, strict=True) if flag for row in sorted(b.index)
        ]
        mixed = {
            "speaker": self.ids[scores.index.to_numpy()],
            "score": scores.to_numpy(),
            "flagged": flagged,
            "takes": [len(a) + len(b) for a, b in voices],
            "second_takes": [len(b) for _, b in voices],
            "utterance": self._column("utterance", [a.index[0] for a, _ in voices]),
            "second_utterance": self._column("utterance", [b.index[len(b) // 2] for _, b in voices]),
        }
        return pd.DataFrame(mixed), self.takes.loc[seconds, ["utterance"]], threshold

    def of_copies(self, pairs: pd.DataFrame, corpus_takes: pd.DataFrame) -> pd.DataFrame:
        """List the copies, each with its original, given the pairs of the `copies` result.

        The original is under the id that the recording fits best. Of that id's versions it is the complete
        one, then one with no flag, then one that is not clipped.
        """
        group = components(len(corpus_takes), pairs["first"].to_numpy(), pairs["second"].to_numpy())
        score = pairs.melt("likeness", ["first", "second"], value_name="row").groupby("row").likeness.max()
        # An unused take has the worst fit, so that a used copy of it counts as the original.
        fit = pd.Series(np.nan_to_num(self.fit.own), self.takes.utterance).reindex(
            score.index, fill_value=-np.inf
        )
        members = corpus_takes.loc[score.index].assign(
            utterance=score.index, group=group[score.index], score=score, misfit=-fit
        )
        versions = ["group", "speaker", "used"]
        members["misfit"] = members.groupby(versions).misfit.transform("min")
        members["doubted"] = members.ingest_flag != ""
        members["is_cut"] = is_cut_short(members, versions)
        # The flag of an exact duplicate hides its clipping.
        members["may_clip"] = members.ingest_flag.str.startswith(("clipping", "duplicate"))
        members = members.sort_values(["group", "misfit", "is_cut", "doubted", "may_clip", "utterance"])
        members["of_utterance"] = members.groupby("group").utterance.transform("first")
        found = members.loc[members.duplicated("group"), ["speaker", "score", "utterance", "of_utterance"]]
        found = found.sort_values("score", ascending=False, kind="stable", ignore_index=True)
        cleared = self.named.cleared_takes()
        return found.assign(
            take=self.named.labels(found.utterance),
            of_take=self.named.labels(found.of_utterance),
            of_speaker=corpus_takes.speaker.to_numpy()[found.of_utterance],
            # Clearing either take settles the pair, whichever is now taken for the original.
            flagged=~found.utterance.isin(cleared) & ~found.of_utterance.isin(cleared),
        )

    def _column(self, name: str, rows: Integers | Sequence[int]) -> Any:
        return self.takes[name].iloc[np.asarray(rows, np.int64)].to_numpy()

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
