"""The audit's findings as a table of corrections, and what a person has already answered."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from voicespace.reporting.tables.identity import COLUMNS, likeliest
from voicespace.stages.shared.corpus import Corpus
from voicestore.ids import Ids
from voicestore.inputs.corrections import Correction, anchor
from voicestore.store.decisions import FILING, MERGE
from voicestore.store.utterances import column

# Twins and strays that reach half their threshold are listed too, up to so many of each, as `maybe`.
_MAYBE = 10

# A take, the list that suspects it, its position there, and the cells of its row.
_OfTake = tuple[int, str, int, dict[str, Any]]


class NamedTakes:
    """The corpus's takes, named as a table of corrections names them, and the answers that stand."""

    def __init__(self, corpus: Corpus) -> None:
        workspace, features = corpus.workspace, corpus.features
        self._subjects, self._as_filed = workspace.subjects(), workspace.as_filed.subjects()
        self._answers = workspace.decisions.standing(MERGE, FILING)
        paths = column(features, "audio_path").str.removeprefix(f"{features.attrs['options'].get('corpus')}/")
        self.takes = corpus.takes[["take", "speaker", "name", "start", "end", "channel"]].assign(path=paths)
        self.takes["several_channels"] = self.takes.groupby("path").channel.transform("max") > 0

    def rows(self, utterances: Iterable[int]) -> Iterator[Correction]:
        """For each take, a row that names it and nothing else."""
        take: Any
        for take in self.takes.iloc[list(utterances)].itertuples():
            end = None if math.isnan(take.end) else round(take.end, 4)
            start = round(take.start, 4) if take.start or end else None
            channel = take.channel if take.several_channels else None
            yield Correction("", "drop", take.speaker, "", take.path, start, end, channel, id=take.take)

    def labels(self, utterances: Iterable[int]) -> list[str]:
        return [
            row.path
            + ("" if row.start is None else f" at {row.start:g} s")
            + ("" if row.channel is None else f", channel {row.channel}")
            for row in self.rows(utterances)
        ]

    def cleared_takes(self) -> set[int]:
        """Return the utterances that a person has said are under the right id."""
        return set(self._subjects.find_takes(self._answers[self._answers.verdict.isin(["keep", "move"])]))

    def cleared_pairs(self) -> set[frozenset[str | None]]:
        """Return the pairs of ids that a person has said are two people, under the ids that they have now."""
        rows = self._answers.query("question == @MERGE and verdict == 'keep'")
        speakers, others = (self._subjects.find_person(rows, role) for role in ("speaker", "other"))
        return set(map(frozenset, zip(speakers, others, strict=True)))

    def answered(self) -> Iterator[Correction]:
        """Yield a row for each standing answer about something that is in the corpus, by its present name."""
        subjects, rows = self._as_filed, self._answers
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

    def anchored(self, row: Correction) -> Correction:
        """Return a row with an id that ties its path and speakers to their audio. `row.id` is its take's."""
        # The id of one of several identical takes does not say which, so its path must agree too.
        take = row.id and row.id[:16] + "c" * (row.id[:16] in self._copied)
        subject = (
            anchor(row.path, take) if row.path else anchor(row.speaker, self._own_take.get(row.speaker, ""))
        )
        return replace(row, id=f"{subject} {anchor(row.to, self._own_take.get(row.to, ''))}".strip())

    @cached_property
    def _copied(self) -> set[str]:
        audio = self._as_filed.history.audio_id
        return set(audio[audio.duplicated()])

    @cached_property
    def _own_take(self) -> dict[str, str]:
        """For each id, a take that was filed under it and under no other."""
        takes = self._as_filed.history
        takes = takes[~takes.audio_id.isin({*self._copied, ""})].drop_duplicates("speaker")
        return dict(zip(takes.speaker, takes.audio_id, strict=True))

    def new_id(self, speaker: str) -> str:
        return next(name for n in range(2, 2**31) if not self._ids.candidates(name := f"{speaker}-voice{n}"))

    @cached_property
    def _ids(self) -> Ids:
        return Ids(self.takes.speaker.unique())


def suggested_rows(
    tables: Mapping[str, pd.DataFrame], thresholds: Mapping[str, float], named: NamedTakes
) -> pd.DataFrame:
    """Return the table of corrections: earlier answers, flagged suspects, and then the next likeliest."""
    likely = {
        name: likeliest(tables[name][tables[name].score > thresholds[name] / 2], _MAYBE)
        for name in ("twin", "stray")
    }
    of_takes: dict[int, tuple[str, int, dict[str, Any]]] = {}
    for utterance, name, entry, cells in _of_takes({**tables, **likely}, named):
        of_takes.setdefault(utterance, (name, entry, cells))
    suggested = list(_merges(likely["twin"], named))
    for row, (name, entry, cells) in zip(named.rows(of_takes), of_takes.values(), strict=True):
        suggestion = cells.pop("suggestion")
        suggested.append(_Suggestion(replace(row, **cells), name, entry, suggestion))
    rows = [
        *map(_Suggestion, named.answered()),
        *sorted(suggested, key=lambda each: each.suggestion != "yes"),
    ]
    anchored = [named.anchored(each.row) for each in rows]
    columns = {name: [getattr(row, name) for row in anchored] for name in COLUMNS if name != "suggestion"}
    columns |= {name: [getattr(each, name) for each in rows] for name in ("list", "entry", "suggestion")}
    return pd.DataFrame(columns)


class _Suggestion(NamedTuple):
    """A row, with the list that its suspect is in, the position there, and the suggested answer."""

    row: Correction
    list: str = ""
    entry: int = -1
    suggestion: str = ""


def _merges(likely: pd.DataFrame, named: NamedTakes) -> Iterator[_Suggestion]:
    """Yield a row for each of the likeliest twins that no person has cleared."""
    cleared = named.cleared_pairs()
    twins: list[Any] = list(likely.itertuples())
    ours, theirs = named.labels(t.utterance for t in twins), named.labels(t.other_utterance for t in twins)
    for twin, a, b in zip(twins, ours, theirs, strict=True):
        if {twin.speaker, twin.other} not in cleared:
            doubt = f", although {twin.contradiction}" if twin.contradiction else ""
            why = f"{'probably' if twin.flagged else 'perhaps'} one person{doubt}: compare {a} and {b}"
            row = Correction("", "merge", twin.speaker, twin.other, score=twin.score, why=why)
            yield _Suggestion(row, "twin", twin.Index, "yes" if twin.flagged else "maybe")


def _of_takes(tables: Mapping[str, pd.DataFrame], named: NamedTakes) -> Iterator[_OfTake]:
    """A take that is suspected in several ways comes first with the surest remedy."""
    cleared = named.cleared_takes()
    strays: list[Any] = list(tables["stray"].itertuples())
    matches = named.labels(stray.match_utterance for stray in strays)

    def of_strays(flagged: bool, clear: Sequence[bool]) -> Iterator[_OfTake]:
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
    yield from of_strays(True, [True])
    mixed, scores = tables["mixed"].speaker.tolist(), tables["mixed"].score.tolist()
    for utterance in tables["second_voice"].utterance:
        speaker = named.takes.speaker[utterance]
        # Dropped and not moved: if it is one person in two rooms after all, a new id would be a twin.
        why = f"a second voice under {speaker}: write move to keep it as a new speaker"
        entry = mixed.index(speaker)
        cells = {"suggestion": "yes", "to": named.new_id(speaker), "score": scores[entry], "why": why}
        yield utterance, "mixed", entry, cells
    yield from of_strays(True, [False])
    yield from of_strays(False, [True, False])
