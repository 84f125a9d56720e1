"""What a workspace has to show in its report."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from voicespace.reporting.tables import choosing, conversion, corpus, distances, identity
from voicespace.reporting.tables.split import panel_groups, panels, split_table
from voicestore.outputs.selections import selection_table

_MOST_SUSPECTS, _UNFLAGGED_SUSPECTS = 40, 3


@dataclass
class Contents:
    """Sounds are MP3.

    Attributes:
        curve: The selections that differ from `selection` only in size, joined along `n`.
        voices: For a speaker, the position of the utterance to play.
        clips: By the position of their utterance.
        conversions: For each model's name, sounds by their captions.
    """

    title: str
    features: xr.Dataset | None = None
    distances: xr.Dataset | None = None
    audit: xr.Dataset | None = None
    selection: xr.Dataset | None = None
    curve: xr.Dataset | None = None
    other_lists: list[xr.Dataset] = field(default_factory=list)
    splits: list[xr.Dataset] = field(default_factory=list)
    experiments: list[xr.Dataset] = field(default_factory=list)
    evaluations: list[xr.Dataset] = field(default_factory=list)
    voices: Mapping[str, int] = field(default_factory=dict)
    clips: dict[int, bytes] = field(default_factory=dict)
    conversions: dict[str, Mapping[str, bytes]] = field(default_factory=dict)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)

    def sounds(self) -> Iterator[bytes]:
        yield from self.clips.values()
        for example in self.conversions.values():
            yield from example.values()

    def exports(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Every table, with a name for its file."""
        found = corpus.audit(self.features) if self.features else []
        if self.selection:
            yield "selection", selection_table(self.selection)
            kinds = (
                choosing.call_sheet,
                choosing.scores,
                choosing.candidates,
                choosing.groups,
                choosing.worst_served,
            )
            found += [table(self.selection) for table in kinds]
        if self.distances:
            found += distances.diagnostics(self.distances)
        if self.curve:
            found.append(choosing.curve(self.curve))
        if self.audit:
            found += [identity.suspects(self.audit, name, 10) for name in identity.LISTS]
        yield from ((table.name, table.frame) for table in found)
        for split in self.splits:
            yield split.attrs["name"], split_table(split)
            for table in (panels(split), panel_groups(split)):
                yield f"{split.attrs['name']}-{table.name}", table.frame
        for evaluation in self.evaluations:
            yield evaluation.attrs["name"], conversion.sentence_scores(evaluation)
        for experiment in self.experiments:
            for table in conversion.experiment(experiment):
                yield f"{experiment.attrs['name']}-{table.name}", table.frame


def clip_name(clip: bytes) -> str:
    return f"{hashlib.sha256(clip).hexdigest()[:16]}.mp3"


class Suspect(NamedTuple):
    """`takes` are what to compare by ear: each one's caption, and the position of its utterance."""

    what: str
    is_flagged: bool
    takes: list[tuple[str, int]]


class Suspects(NamedTuple):
    """One of the audit's lists."""

    name: str
    rows: list[Suspect]


def suspects_to_play(audit: xr.Dataset) -> list[Suspects]:
    """The flagged, and for comparison the first few twins and strays that are not."""
    found = []
    for name in identity.LISTS:
        rows = identity.likeliest(audit, name, _UNFLAGGED_SUSPECTS * (name in ("twin", "stray")))
        found.append(
            Suspects(name, [_suspect(name, row) for row in rows.head(_MOST_SUSPECTS).to_dict("records")])
        )
    return found


def _suspect(name: str, row: Mapping[Any, Any]) -> Suspect:
    what, takes = _WORDS[name]
    return Suspect(
        what.format_map(row),
        row["flagged"],
        [(caption.format_map(row), row[k]) for k, caption in takes.items() if row[k] >= 0],
    )


# For each list: what is suspected, and a caption for each variable that holds an utterance to play.
_WORDS = {
    "twin": ("{speaker} and {other}", {"utterance": "{speaker}", "other_utterance": "{other}"}),
    "stray": (
        "{take}",
        {
            "utterance": "this take",
            "own_utterance": "filed under {speaker}",
            "match_utterance": "sounds like {sounds_like}",
        },
    ),
    "mixed": (
        "{speaker}: {second_takes} of {takes} takes in a second voice",
        {"utterance": "first voice", "second_utterance": "second voice"},
    ),
    "copy": ("{take}", {"utterance": "this take", "of_utterance": "{of_take}"}),
}
