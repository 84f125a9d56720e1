"""The audit's findings as a table of corrections, and what a person has already answered."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from voicespace.reporting.tables.identity import likeliest
from voicestore.ids import Ids
from voicestore.inputs.corrections import Correction, TakeFinder, merged_ids
from voicestore.store.results import Result
from voicestore.store.utterances import column

# Twins and strays that reach half their threshold are listed too, up to so many of each, as `maybe`.
_MAYBE = 10

# A take, the list that suspects it, its position there, and the cells of its row.
_OfTake = tuple[int, str, int, dict[str, Any]]


class NamedTakes:
    """The takes of stored features, named as a table of corrections names them."""

    def __init__(self, features: Result, earlier: Sequence[Correction]) -> None:
        self.earlier = earlier
        self.takes = pd.DataFrame(
            {name: column(features, f"utterance_{name}") for name in ("speaker", "name")}
            | {name: column(features, f"audio_{name}") for name in ("path", "channel", "start", "end")}
        )
        self.takes["path"] = self.takes.path.str.removeprefix(f"{features.attrs['options'].get('corpus')}/")
        self.takes["several_channels"] = self.takes.groupby("path").channel.transform("max") > 0

    def rows(self, utterances: Iterable[int]) -> Iterator[Correction]:
        """For each take, a row that names it and nothing else."""
        take: Any
        for take in self.takes.iloc[list(utterances)].itertuples():
            end = None if math.isnan(take.end) else round(take.end, 4)
            start = round(take.start, 4) if take.start or end else None
            channel = take.channel if take.several_channels else None
            yield Correction("maybe", "drop", take.speaker, "", take.path, start, end, channel)

    def labels(self, utterances: Iterable[int]) -> list[str]:
        return [
            row.path
            + ("" if row.start is None else f" at {row.start:g} s")
            + ("" if row.channel is None else f", channel {row.channel}")
            for row in self.rows(utterances)
        ]

    def cleared_takes(self) -> set[int]:
        """The utterances whose move or drop a person has refused."""
        if not (refused := [row for row in self.earlier if row.apply == "no" and row.action != "merge"]):
            return set()
        find = TakeFinder(self.takes, "")
        return {k for row in refused for k in find(row)}

    def cleared_pairs(self) -> set[frozenset[str | None]]:
        """The pairs of ids whose merging a person has refused, under the ids that they have now."""
        rows = [row for row in self.earlier if row.action == "merge"]
        now = merged_ids([(row.speaker, row.to) for row in rows if row.apply == "yes"])
        refused = ((row.speaker, row.to) for row in rows if row.apply == "no")
        return {frozenset(self._ids(now.get(name, name)) for name in pair) for pair in refused}

    def new_id(self, speaker: str) -> str:
        return next(name for n in range(2, 2**31) if not self._ids.candidates(name := f"{speaker}-voice{n}"))

    @cached_property
    def _ids(self) -> Ids:
        return Ids(self.takes.speaker.unique())


def suggested_rows(audit: xr.Dataset, named: NamedTakes) -> dict[str, Any]:
    """The `row_` variables: the rows answered before, the flagged suggestions, then the next likeliest."""
    of_takes: dict[int, tuple[str, int, dict[str, Any]]] = {}
    for utterance, name, entry, cells in _of_takes(audit, named):
        of_takes.setdefault(utterance, (name, entry, cells))
    suggested = [
        *_merges(audit, named),
        *(
            _Suggestion(replace(row, **cells), name, entry, cells["apply"] == "yes")
            for row, (name, entry, cells) in zip(named.rows(of_takes), of_takes.values(), strict=True)
        ),
    ]
    rows = [*map(_Suggestion, named.earlier), *sorted(suggested, key=lambda each: not each.flagged)]
    columns = {name: [getattr(each.row, name) for each in rows] for name in Correction.__annotations__}
    columns |= {"list": [each.name for each in rows], "entry": [each.entry for each in rows]}
    return {f"row_{name}": values for name, values in columns.items()}


class _Suggestion(NamedTuple):
    """A row, with the name of the list that its suspect is in and the position there."""

    row: Correction
    name: str = ""
    entry: int = -1
    flagged: bool = False


def _merges(audit: xr.Dataset, named: NamedTakes) -> Iterator[_Suggestion]:
    """A merge changes a whole speaker, so it waits for a person's yes even when it is flagged."""
    cleared, twins = named.cleared_pairs(), _likeliest(audit, "twin")
    ours, theirs = named.labels(t.utterance for t in twins), named.labels(t.other_utterance for t in twins)
    for twin, a, b in zip(twins, ours, theirs, strict=True):
        if {twin.speaker, twin.other} not in cleared:
            doubt = f", although {twin.contradiction}" if twin.contradiction else ""
            why = f"{'probably' if twin.flagged else 'perhaps'} one person{doubt}: compare {a} and {b}"
            row = Correction("maybe", "merge", twin.speaker, twin.other, score=twin.score, why=why)
            yield _Suggestion(row, "twin", twin.Index, twin.flagged)


def _of_takes(audit: xr.Dataset, named: NamedTakes) -> Iterator[_OfTake]:
    """A take that is suspected in several ways comes first with the surest remedy."""
    cleared, strays = named.cleared_takes(), _likeliest(audit, "stray")
    matches = named.labels(stray.match_utterance for stray in strays)

    def of_strays(flagged: bool, clear: Sequence[bool]) -> Iterator[_OfTake]:
        for stray, match in zip(strays, matches, strict=True):
            if stray.flagged == flagged and stray.is_clear in clear and stray.utterance not in cleared:
                like = "sounds like" if stray.is_clear else "unlike its id, and nearest to"
                cells = {
                    "apply": "yes" if flagged else "maybe",
                    "action": "move" if stray.is_clear else "drop",
                    "to": stray.sounds_like,
                    "score": stray.score,
                    "why": f"{like} {stray.sounds_like}: compare {match}",
                }
                yield stray.utterance, "stray", stray.Index, cells

    copies: list[Any] = list(likeliest(audit, "copy").itertuples())
    for copy in copies:
        cells = {"apply": "yes", "score": copy.score, "why": f"a copy of {copy.of_take}"}
        yield copy.utterance, "copy", copy.Index, cells
    yield from of_strays(True, [True])
    mixed, scores = audit.mixed_speaker.values.tolist(), audit.mixed_score.values.tolist()
    for utterance in audit.second_voice_utterance.values.tolist():
        speaker = named.takes.speaker[utterance]
        # Dropped and not moved: if it is one person in two rooms after all, a new id would be a twin.
        why = f"a second voice under {speaker}: write move to keep it as a new speaker"
        entry = mixed.index(speaker)
        cells = {"apply": "yes", "to": named.new_id(speaker), "score": scores[entry], "why": why}
        yield utterance, "mixed", entry, cells
    yield from of_strays(True, [False])
    yield from of_strays(False, [True, False])


def _likeliest(audit: xr.Dataset, name: str) -> list[Any]:
    rows = likeliest(audit, name, _MAYBE)
    return list(rows[rows.score > audit[f"{name}_threshold"].item() / 2].itertuples())
