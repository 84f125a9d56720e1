"""Where earlier splits put each speaker, recording and text, so that the next one leaves them there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers
from voicespace.stages.shared.panels import text_keys


def _no_recordings() -> pd.DataFrame:
    return pd.DataFrame({"speaker": np.zeros(0, object), "panel": np.zeros(0, int)}, np.zeros(0, np.int64))


@dataclass(frozen=True)
class Placements:
    """A panel is given by its place among the next split's. Those who have since left the pool are here too.

    Attributes:
        speakers: The panel of each id.
        recordings: By a hash of its samples, each one's `panel` and the `speaker` who had it there.
        texts: By `text_keys`, each one's `panel` and its `words`.
        reserve: For each panel, its rank in how far it is held out from training: the highest is `test`.
    """

    reserve: Integers
    speakers: "pd.Series[int]" = field(default_factory=lambda: pd.Series(dtype=int))
    recordings: pd.DataFrame = field(default_factory=_no_recordings)
    texts: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame({"panel": np.zeros(0, int), "words": ""})
    )

    @classmethod
    def of(cls, split: xr.Dataset | None, names: Sequence[str]) -> "Placements":
        """What a split says about the panels of these names."""
        if split is None:
            return cls(np.arange(len(names)))
        if "known_speaker" not in split:
            none = {
                f"recording_{each}": ("recording", np.zeros(0, int)) for each in ("key", "panel", "speaker")
            }
            split = split.assign(none).assign(known_speaker=split.speaker, known_panel=split.panel)
        places = pd.Index(names).get_indexer
        size = split.panel_size.to_series()
        order = sorted(names, key=lambda name: (_purpose(name), -size.get(name, 0)))
        reserve = pd.Index(order).get_indexer(pd.Index(names))
        speakers = pd.Series(places(split.known_panel.values), split.known_speaker.values)
        recordings = pd.DataFrame(
            {
                "speaker": split.known_speaker.values[split.recording_speaker.values],
                "panel": places(split.panel_name.values)[split.recording_panel.values],
            },
            split.recording_key.values,
        )
        found = cls(reserve, speakers[speakers >= 0], recordings[recordings.panel >= 0])
        if "prompt_panel" not in split:
            return found
        texts = pd.DataFrame({"panel": places(split.prompt_panel.values), "words": split.prompt.values})
        keys = text_keys(texts.words)
        texts = texts.assign(panel=found.most_reserved(texts.panel.to_numpy(), keys.to_numpy())).set_index(
            keys
        )
        return cls(
            reserve, found.speakers, found.recordings, texts[~texts.index.duplicated() & (texts.panel >= 0)]
        )

    def most_reserved(self, panel: Integers, sets: np.ndarray) -> Integers:
        """For each item, the panel that is most held out among those of its set, or -1 if they have none."""
        rank = pd.Series(np.append(self.reserve, -1)[panel]).groupby(sets).transform("max")
        return np.asarray(np.append(np.argsort(self.reserve), -1)[rank.to_numpy(int)])

    def homes(self, ids: pd.Index, person: Integers, takes: pd.DataFrame) -> Integers:
        """Each speaker's panel, or -1 for one who has yet to be placed.

        An id takes over the panel of one that is gone if it now has most of its recordings, as after a merge.
        A new id has the panels of its recordings. A person with several gets the one that is most held out.
        """
        held = takes[takes.used].drop_duplicates(["recording", "owner"])[["recording", "owner"]]
        held = held.join(self.recordings, on="recording", how="inner")
        had = held.speaker.map(self.recordings.speaker.value_counts())
        is_heir = ~held.speaker.isin(ids) & (
            2 * held.groupby(["owner", "speaker"]).owner.transform("size") >= had
        )
        own = self.speakers.reindex(ids, fill_value=-1).to_numpy()
        held = held[is_heir | (own[held.owner] < 0)]
        claims = np.append(own, held.panel), np.append(person, person[held.owner])
        return self.most_reserved(*claims)[: len(ids)]

    def without(self, ids: pd.Index, moved: np.ndarray, takes: pd.DataFrame) -> "Placements":
        """With no record of the speakers who have `moved`, nor of their recordings or of any text."""
        if not moved.any():
            return self
        recordings = self.recordings.drop(takes.recording[moved[takes.owner]], errors="ignore")
        return Placements(self.reserve, self.speakers.drop(ids[moved], errors="ignore"), recordings)

    def variables(
        self, ids: pd.Index, panel: Integers, names: np.ndarray, kept: pd.DataFrame
    ) -> dict[str, Any]:
        """The record to store, with a new split added: its speakers' `panel`, and the takes that it keeps."""
        speakers = pd.concat([pd.Series(panel, ids)[panel >= 0], self.speakers])
        speakers = speakers[~speakers.index.duplicated()]
        recordings = pd.concat([kept.set_index("recording")[["speaker", "panel"]], self.recordings])
        recordings = recordings[~recordings.index.duplicated() & recordings.speaker.isin(speakers.index)]
        return {
            "known_speaker": speakers.index,
            "known_panel": names[speakers.to_numpy(int)],
            "recording_key": recordings.index,
            "recording_speaker": speakers.index.get_indexer(pd.Index(recordings.speaker)),
            "recording_panel": recordings.panel,
        }


def _purpose(name: str) -> int:
    """2 for a panel to test on, 0 for one to train on, and 1 for any other, as far as its name tells."""
    return 2 if re.search("test|eval", name, re.I) else 0 if re.search("train", name, re.I) else 1
