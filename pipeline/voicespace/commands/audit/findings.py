"""Rank the suspects, and suggest a correction for each."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers, components
from voicespace.data.copies import is_cut_short
from voicespace.data.corpus import Corpus
from voicespace.data.speakers import speaker_frame
from voicespace.identity.strays import Fit, Strays, mixed_threshold
from voicespace.identity.tuning import AGE_GAP, CONTRADICTED
from voicespace.identity.twins import RankedPairs
from voicespace.reporting.audit import COLUMNS, likeliest
from voicestore.ids import Ids
from voicestore.inputs.corrections import Correction, anchor
from voicestore.store.decisions import FILING, MERGE
from voicestore.store.utterances import column

# The most twins, and the most strays, that are listed as `maybe` for reaching half their threshold.
_MAX_MAYBE = 10

# A take, the list that suspects it, its position there, and the cells of its row.
_TakeSuggestion = tuple[int, str, int, dict[str, Any]]


class NamedTakes:
    """Names takes as a table of corrections does, and looks up the user's answers about them."""

    def __init__(self, corpus: Corpus) -> None:
        workspace = corpus.workspace
        features = corpus.features
        self._subjects = workspace.subjects()
        self._as_filed = workspace.as_filed.subjects()
        self._answers = workspace.decisions.standing(MERGE, FILING)
        paths = column(features, "audio_path").str.removeprefix(f"{features.attrs['options'].get('corpus')}/")
        self.takes = corpus.takes[["take", "speaker", "name", "start", "end", "channel"]].assign(path=paths)
        self.takes["several_channels"] = self.takes.groupby("path").channel.transform("max") > 0

    def rows(self, utterances: Iterable[int]) -> Iterator[Correction]:
        """Yield for each utterance an unanswered `drop` correction that identifies exactly that take.

        `start` and `end` are given only for a segment of a file, and `channel` only if the file's takes use a
        channel other than the first.
        """
        take: Any
        for take in self.takes.iloc[list(utterances)].itertuples():
            end = None if math.isnan(take.end) else round(take.end, 4)
            start = round(take.start, 4) if take.start or end else None
            channel = take.channel if take.several_channels else None
            yield Correction("", "drop", take.speaker, "", take.path, start, end, channel, id=take.take)

    def labels(self, utterances: Iterable[int]) -> list[str]:
        """Return a readable name for each utterance: its path, with its start and channel where needed."""
        return [
            row.path
            + ("" if row.start is None else f" at {row.start:g} s")
            + ("" if row.channel is None else f", channel {row.channel}")
            for row in self.rows(utterances)
        ]

    def cleared_takes(self) -> set[int]:
        """Return the utterances that a person has said are under the right id.

        These are the takes whose answer in force is `keep` or `move`.
        """
        return set(self._subjects.find_takes(self._answers[self._answers.verdict.isin(["keep", "move"])]))

    def cleared_pairs(self) -> set[frozenset[str | None]]:
        """Return the pairs of ids that a person has said are two people, under the ids that they have now."""
        rows = self._answers.query("question == @MERGE and verdict == 'keep'")
        speakers, others = (self._subjects.find_person(rows, role) for role in ("speaker", "other"))
        return set(map(frozenset, zip(speakers, others, strict=True)))

    def answered(self) -> Iterator[Correction]:
        """Yield a correction for each answer in force about a current take or speaker, by current names.

        An answer about takes yields one correction for each take that it matches. A `keep` verdict becomes
        the answer "no", and any other verdict "yes".
        """
        subjects = self._as_filed
        rows = self._answers
        speakers, others = (subjects.find_person(rows, role) for role in ("speaker", "other"))
        positions = subjects.find_takes(rows).groupby(level=0).agg(list)
        row: Any
        take: Any
        for row in rows.itertuples():
            answer = "no" if row.verdict == "keep" else "yes"
            action = row.action if row.action != "keep" else "merge" if row.question == MERGE else "drop"
            to = others[row.Index] or row.other
            answered = Correction(
                answer, action, speakers[row.Index], to, why=row.why, note=row.note, decided=answer
            )
            if not row.path and answered.speaker:
                yield answered
            for take in subjects.takes.iloc[positions.get(row.Index, [])].itertuples():
                is_span = take.start or not math.isnan(take.end)
                start = round(take.start, 4) if is_span else None
                yield replace(
                    answered,
                    speaker=take.speaker,
                    path=take.path,
                    start=start,
                    channel=take.channel if take.channel > 0 else None,
                    id=take.take,
                )

    def with_anchors(self, row: Correction) -> Correction:
        """Return the row with an `id` that ties its path and speakers to their audio, to survive renaming.

        On input, `row.id` is the id of the row's take, if it has one.
        """
        # The id of one of several identical takes does not say which, so its path must agree too.
        take = row.id and row.id[:16] + "c" * (row.id[:16] in self._copied)
        subject = (
            anchor(row.path, take) if row.path else anchor(row.speaker, self._own_take.get(row.speaker, ""))
        )
        return replace(row, id=f"{subject} {anchor(row.to, self._own_take.get(row.to, ''))}".strip())

    @cached_property
    def _copied(self) -> set[str]:
        """The audio ids that several takes share."""
        audio = self._as_filed.history.audio_id
        return set(audio[audio.duplicated()])

    @cached_property
    def _own_take(self) -> dict[str, str]:
        """For each speaker id, the audio id of a take that was filed under it and has no exact copy."""
        takes = self._as_filed.history
        takes = takes[~takes.audio_id.isin({*self._copied, ""})].drop_duplicates("speaker")
        return dict(zip(takes.speaker, takes.audio_id, strict=True))

    def new_id(self, speaker: str) -> str:
        """Return the first unused speaker id of the form `SPEAKER-voice2`, `SPEAKER-voice3` and so on."""
        names = (f"{speaker}-voice{n}" for n in range(2, 2**31))
        return next(name for name in names if not self._ids.candidates(name))

    @cached_property
    def _ids(self) -> Ids:
        """A lookup of the corpus's speaker ids."""
        return Ids(self.takes.speaker.unique())


def suggest_corrections(
    tables: Mapping[str, pd.DataFrame], thresholds: Mapping[str, float], named: NamedTakes
) -> pd.DataFrame:
    """Return the table of corrections: earlier answers, flagged suspects, and then the next likeliest.

    The next likeliest are twins and strays that score over half their threshold, limited by `_MAX_MAYBE`.
    Their `suggestion` is "maybe", and that of flagged suspects is "yes". A take gets only its most certain
    suggestion. `list` and `entry` locate each suspect in `tables`.
    """
    likely = {
        name: likeliest(tables[name][tables[name].score > thresholds[name] / 2], _MAX_MAYBE)
        for name in ("twin", "stray")
    }
    of_takes: dict[int, tuple[str, int, dict[str, Any]]] = {}
    for utterance, name, entry, cells in _suggest_for_takes({**tables, **likely}, named):
        of_takes.setdefault(utterance, (name, entry, cells))
    suggested = list(_suggest_merges(likely["twin"], named))
    for row, (name, entry, cells) in zip(named.rows(of_takes), of_takes.values(), strict=True):
        suggestion = cells.pop("suggestion")
        suggested.append(_Suggestion(replace(row, **cells), name, entry, suggestion))
    rows = [
        *map(_Suggestion, named.answered()),
        *sorted(suggested, key=lambda each: each.suggestion != "yes"),
    ]
    with_anchors = [named.with_anchors(each.row) for each in rows]
    columns = {name: [getattr(row, name) for row in with_anchors] for name in COLUMNS if name != "suggestion"}
    columns |= {name: [getattr(each, name) for each in rows] for name in ("list", "entry", "suggestion")}
    return pd.DataFrame(columns)


class _Suggestion(NamedTuple):
    """A row, with the list that its suspect is in, the position there, and the suggested answer."""

    row: Correction
    list: str = ""
    entry: int = -1
    suggestion: str = ""


def _suggest_merges(likely: pd.DataFrame, named: NamedTakes) -> Iterator[_Suggestion]:
    """Yield a suggested merge for each of these twins, unless a person has said they are two people.

    The suggested answer is "yes" for a flagged pair, and otherwise "maybe". The reason names two takes to
    compare.
    """
    cleared = named.cleared_pairs()
    twins: list[Any] = list(likely.itertuples())
    ours = named.labels(t.utterance for t in twins)
    theirs = named.labels(t.other_utterance for t in twins)
    for twin, a, b in zip(twins, ours, theirs, strict=True):
        if {twin.speaker, twin.other} not in cleared:
            caveat = f", although {twin.contradiction}" if twin.contradiction else ""
            why = f"{'probably' if twin.flagged else 'perhaps'} one person{caveat}: compare {a} and {b}"
            row = Correction("", "merge", twin.speaker, twin.other, score=twin.score, why=why)
            yield _Suggestion(row, "twin", twin.Index, "yes" if twin.flagged else "maybe")


def _suggest_for_takes(tables: Mapping[str, pd.DataFrame], named: NamedTakes) -> Iterator[_TakeSuggestion]:
    """Yield a suggested correction for each take that is a copy, a stray or part of a second voice.

    A take may be yielded several times. Its most certain correction comes first.

    Each item is (utterance, name of the list, position there, cells of the row). The order is copies, clear
    flagged strays, second voices, other flagged strays, and unflagged strays. A clear stray is to be moved,
    and any other take dropped. Strays that a person has cleared are skipped.
    """
    cleared = named.cleared_takes()
    strays: list[Any] = list(tables["stray"].itertuples())
    matches = named.labels(stray.match_utterance for stray in strays)

    def list_strays(flagged: bool, clear: Sequence[bool]) -> Iterator[_TakeSuggestion]:
        """Yield corrections for the strays with this flag, and whose `is_clear` is in `clear`."""
        for stray, match in zip(strays, matches, strict=True):
            if stray.flagged == flagged and stray.is_clear in clear and stray.utterance not in cleared:
                like = "sounds like" if stray.is_clear else "unlike its id, and nearest to"
                cells = {
                    "suggestion": "yes" if flagged else "maybe",
                    "action": "move" if stray.is_clear else "drop",
                    "to": stray.sounds_like,
                    "score": stray.score,
                    "why": f"{like} {stray.sounds_like}: compare {match}",
                }
                yield stray.utterance, "stray", stray.Index, cells

    copies: list[Any] = list(likeliest(tables["copy"]).itertuples())
    for copy in copies:
        cells = {"suggestion": "yes", "score": copy.score, "why": f"a copy of {copy.of_take}"}
        yield copy.utterance, "copy", copy.Index, cells
    yield from list_strays(True, [True])
    mixed = tables["mixed"].speaker.tolist()
    scores = tables["mixed"].score.tolist()
    for utterance in tables["second_voice"].utterance:
        speaker = named.takes.speaker[utterance]
        # Dropped and not moved: if it is one person in two rooms after all, a new id would be a twin.
        why = f"a second voice under {speaker}: write move to keep it as a new speaker"
        entry = mixed.index(speaker)
        cells = {"suggestion": "yes", "to": named.new_id(speaker), "score": scores[entry], "why": why}
        yield utterance, "mixed", entry, cells
    yield from list_strays(True, [False])
    yield from list_strays(False, [True, False])


# A ranked list continues past its flagged entries, by this number of entries or this fraction of the takes.
BEYOND = 200
_BEYOND_SHARE = 0.02
# Patterns for the ways in which published corpora spell a speaker's sex.
_SEXES = {"f(emale.*)?|w(oman)?": "f", "m(ale.*|an)?": "m"}


def personal_details(table: xr.Dataset | None) -> pd.DataFrame:
    """Return the speaker table's columns for sex and age, indexed by speaker id.

    These are the columns named sex, gender or age, in any case. With no table, the result is empty.
    """
    return speaker_frame(table).filter(regex="(?i)^(sex|gender|age)$")


def smaller_id_first(pairs: RankedPairs, take_counts: Integers) -> RankedPairs:
    """Return the pairs with the id to merge away first: the id with fewer takes, or the later id in a tie."""
    ends = np.array([pairs.first, pairs.second])
    first, second = np.where(take_counts[pairs.first] >= take_counts[pairs.second], ends[::-1], ends)
    return pairs._replace(first=first, second=second)


def twin_list(
    pairs: RankedPairs,
    threshold: float,
    ids: pd.Index,
    details: pd.DataFrame,
    cleared: Collection[frozenset[str | None]],
) -> pd.DataFrame:
    """Rank pairs of ids by score, discounting the pairs whose sex or age differs.

    A positive score is multiplied by `CONTRADICTED` for each column that differs. Numeric ages differ if they
    are over `AGE_GAP` apart, and unknown values never differ. A pair is flagged if its discounted score is
    over `threshold`. The highest score comes first.

    Args:
        details: The speakers' sex and age, from `personal_details`.
        cleared: The pairs that a person has said are two people. They are never flagged.

    Returns:
        A table of `first`, `second`, `score`, `flagged`, and a `contradiction` that says what differs.
    """
    scores = pairs.scores.astype(np.float64)
    said = [list[str]() for _ in pairs.scores]
    for name, values in details.reindex(ids).items():
        a = values.to_numpy()[pairs.first]
        b = values.to_numpy()[pairs.second]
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
    """Builds the tables of twins, strays, mixed ids and copies, with the columns that the schema names.

    Attributes:
        takes: The takes that were judged, with their `utterance`, and whether a person has `cleared` them.
            Their rows are those of `fit` and `strays`.
    """

    ids: pd.Index
    takes: pd.DataFrame
    named: NamedTakes
    fit: Fit
    strays: Strays

    def list_twins(self, twins: pd.DataFrame) -> pd.DataFrame:
        """Return the twins' table, with both ids and a take of each for a listener to compare."""
        speaker, other = twins[["first", "second"]].to_numpy().T
        examples = [
            self._comparable_takes(a, b) for a, b in zip(speaker.tolist(), other.tolist(), strict=True)
        ]
        rows = np.array(examples, np.int64).reshape(-1, 2)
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

    def list_strays(self) -> pd.DataFrame:
        """Return the table of takes that may be under the wrong id, highest score first.

        Each row has the id that the take sounds like, and a typical take of both ids to compare it with.

        Takes over the threshold are `flagged`, unless a person has cleared them. The list continues below the
        threshold for `BEYOND` takes, or `_BEYOND_SHARE` of all takes if that is more.
        """
        scores, is_clear, threshold = self.strays
        rows = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        rows = rows[: np.sum(scores > threshold) + max(BEYOND, int(_BEYOND_SHARE * len(scores)))]
        own = self._column("number", rows)
        like = self.fit.like[rows]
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
                "own_utterance": self._column("utterance", list(map(self._typical_take, own, rows))),
                "match_utterance": self._column("utterance", list(map(self._typical_take, like, rows))),
            }
        )

    def list_mixed(self, divided: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, float]:
        """Return the ids that may hold two people, the takes in the flagged second voices, and the threshold.

        The second voice is the one with fewer takes. Of two equal parts, it is the one that fits the id less.

        Ids are sorted by falling score, and the list continues for `BEYOND // 10` ids below the threshold. An
        id is not flagged if a person has cleared a take of its second voice, or all of its first. `divided`
        is from `IdScores`.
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

    def list_copies(self, pairs: pd.DataFrame, corpus_takes: pd.DataFrame) -> pd.DataFrame:
        """List the copies, each with its original, given the pairs of the `copies` result.

        The original is under the id that the recording fits best. Of that id's versions it is the complete
        one, then one with no flag, then one that is not clipped.

        Takes linked by a chain of pairs share one original, which has no row itself. The most similar copy
        comes first. A copy is `flagged` unless a person has cleared it or its original.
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
        """Return a column of `takes` at these row positions, as an array."""
        return self.takes[name].iloc[np.asarray(rows, np.int64)].to_numpy()

    @cached_property
    def _most_typical_first(self) -> dict[Any, Integers]:
        """For each speaker number, the rows of its takes, sorted by how well they fit the speaker."""
        order = np.argsort(-self.fit.own, kind="stable")
        return {
            number: order[indices]
            for number, indices in self.takes.iloc[order].groupby("number").indices.items()
        }

    @cached_property
    def _prompts(self) -> Integers:
        """A number for each take's prompt, shared with no other take if the prompt is unknown."""
        numbers = pd.factorize(self.takes.prompt)[0]
        return np.where(self.takes.prompt == "", -1 - np.arange(len(numbers)), numbers)

    def _typical_take(self, speaker: int, beside: int) -> int:
        """Return the row of a speaker's most typical take other than `beside`, preferring the same prompt."""
        rows = self._most_typical_first[speaker]
        rows = rows[rows != beside]
        return int(rows[np.argmax(self._prompts[rows] == self._prompts[beside])])

    def _comparable_takes(self, speaker: int, other: int) -> tuple[int, int]:
        """Return the rows of a typical take of each of two speakers, of the same prompt if possible."""
        ours = self._most_typical_first[speaker]
        theirs = self._most_typical_first[other]
        row = int(ours[np.argmax(np.isin(self._prompts[ours], self._prompts[theirs]))])
        return row, self._typical_take(other, row)
