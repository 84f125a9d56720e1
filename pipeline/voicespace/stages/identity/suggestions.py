"""The audit's findings as a table of corrections, and what a person has already answered."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import pandas as pd
import xarray as xr

from voicespace.reporting.tables.identity import likeliest
from voicestore.ids import Ids
from voicestore.inputs.corpus import Utterance
from voicestore.inputs.corrections import Correction, TakeFinder, merged_ids
from voicestore.store.results import Result

# Twins and strays that reach half their threshold are listed too, up to so many of each, as `maybe`.
_MAYBE = 10


class Listing:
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


def corrections_table(audit: xr.Dataset, listing: Listing) -> pd.DataFrame:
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


def _merges(audit: xr.Dataset, listing: Listing) -> Iterator[Correction]:
    cleared = listing.cleared_pairs()
    for twin in _likeliest(audit, "twin"):
        if {twin.speaker, twin.other} not in cleared:
            heard = " and ".join(listing.label(k) for k in (twin.utterance, twin.other_utterance))
            why = f"one person under two ids: compare {heard}"
            yield Correction(
                _answer(twin.flagged), "merge", twin.speaker, twin.other, score=twin.score, why=why
            )


def _of_takes(audit: xr.Dataset, listing: Listing) -> Iterator[tuple[int, Correction]]:
    """A take that is suspected in several ways comes first with the surest remedy."""
    cleared = listing.cleared_takes()

    def suggest(utterance: int, flagged: bool, **cells: object) -> tuple[int, Correction]:
        return utterance, replace(listing.row(utterance), apply=_answer(flagged), **cells)  # type: ignore[arg-type]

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


def _answer(flagged: bool) -> str:
    return "yes" if flagged else "maybe"
