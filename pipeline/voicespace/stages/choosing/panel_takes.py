"""The takes of a split: what its panels must have in proportion, and which takes each of them keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.engine.checks import known
from voicespace.selection.balance import amount_points, label_points, share_prompts
from voicespace.selection.panels import Tally
from voicespace.stages.choosing.attributes import MOST_GROUPS, grouped
from voicespace.stages.choosing.evidence import PoolEvidence
from voicespace.stages.choosing.naming import Naming
from voicespace.stages.choosing.panel_rules import ABSENT_LABEL
from voicespace.stages.shared.corpus import Corpus, measure_names
from voicespace.stages.shared.panels import classes, holds_numbers, text_keys, wordings
from voicespace.stages.shared.placements import Placements, recording_keys
from voicespace.stages.shared.together import Together, together
from voicestore.errors import InputError
from voicestore.store.results import Result

# Columns, each with the edges of its bands if the user gave any.
Edges = Mapping[str, Sequence[float]]

MOST_CLASSES = 1000
# A class that the smallest panel would have from this many speakers by chance needs no watching.
_SURELY_PRESENT = 30

_COLUMNS = {
    "take": str,
    "speaker": str,
    "owner": int,
    "recording": np.int64,
    "used": bool,
    "duration": float,
    "speech": float,
}


class Label(NamedTuple):
    """A column to balance: each take's class or -1, and the classes' names."""

    code: Integers
    names: list[str]

    @classmethod
    def of(cls, code: Integers, names: list[str], used: Mask) -> "Label":
        """Return the label of the takes that are used, without the classes that none of them has."""
        present = np.unique(code[used & (code >= 0)])
        return cls(
            pd.Index(present).get_indexer(pd.Index(np.where(used, code, -1))), [names[k] for k in present]
        )


@dataclass(frozen=True)
class PanelTakes:
    """A pool without audio has no takes.

    Attributes:
        frame: A row for each take. `owner` is its speaker's place in the pool, and `recording` a hash of its
            samples. If the texts are kept apart, it has `words` and their key, `reading`.
        balanced: The columns that are kept in proportion in the takes only.
        matched: The columns that are kept in proportion in the speakers, and in the takes too.
        inputs: The results beside the features from which the takes' table was read.
    """

    frame: pd.DataFrame
    speakers: int
    balanced: Mapping[str, Label]
    matched: Mapping[str, Label]
    together: Together | None
    inputs: Mapping[str, Result | None]

    @classmethod
    def of(cls, evidence: PoolEvidence, balance: Edges, match: Edges, disjoint: bool) -> "PanelTakes":
        speakers, corpus = len(evidence.table), evidence.corpus
        if corpus is None:
            if balance or disjoint:
                flag = "--balance" if balance else "--disjoint-prompts"
                raise InputError(f"{flag} needs a corpus. Run `voicespace ingest` first.")
            return cls(pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS), speakers, {}, {}, None, {})
        takes = corpus.takes
        owner = evidence.table.index.get_indexer(pd.Index(takes.speaker))
        frame = takes.assign(owner=owner, recording=recording_keys(corpus))[list(_COLUMNS)]
        if disjoint:
            frame = frame.assign(words=(words := wordings(takes)), reading=text_keys(words))
            if (frame.reading == "").all():
                raise InputError("--disjoint-prompts needs a corpus whose utterances have prompts or texts.")
        return cls(
            frame,
            speakers,
            _balanced_labels(evidence.naming, corpus, owner, balance, match) if balance else {},
            _matched_labels(evidence.naming, owner, takes.used.to_numpy(), match),
            together(corpus.workspace, evidence.speakers, corpus),
            {**corpus.measured_by, **corpus.inputs} if balance else corpus.inputs,
        )

    @property
    def labels(self) -> dict[str, Label]:
        return {**self.matched, **self.balanced}

    def amount(self, name: str, among: Mask | bool = True) -> Floats:
        """Each speaker's total of a column, over the takes that are used."""
        values = self.frame[name] * (self.frame.used & among)
        return np.bincount(self.frame.owner, values, self.speakers).astype(float)

    @cached_property
    def _counts(self) -> dict[str, Floats]:
        """For each label, each speaker's takes in each class."""
        owner = self.frame.owner.to_numpy()
        return {name: _crossed(owner, self.speakers, label) for name, label in self.labels.items()}

    def points(self, eligible: Mask, amount: str) -> Floats:
        """Further coordinates for each speaker, which draw panels toward the pool's amounts and labels."""
        each = [
            amount_points(self.amount(name)[eligible]) for name in [amount, *["used"] * bool(self.labels)]
        ]
        own = np.hstack([*each, *(label_points(counts[eligible]) for counts in self._counts.values())])
        points = np.zeros((self.speakers, own.shape[1]), np.float32)
        points[eligible] = own
        return points

    def every_class(self, smallest_share: float) -> list[Tally]:
        """Bounds that ask for each balanced class in every panel."""
        holders = (self._counts[name] > 0 for name in self.balanced)
        rare = (each[:, each.sum(axis=0) * smallest_share < _SURELY_PRESENT] for each in holders)
        return [Tally(sparse.csr_array(each, dtype=float), 1, np.inf, ABSENT_LABEL) for each in rare]

    def placed(self, panel: Integers, earlier: Placements) -> pd.DataFrame:
        """`frame` with each take's `panel`, or -1, given each speaker's.

        Of the takes that a panel's speakers have, it leaves out those that are `withheld`, as their recording
        is or was in another panel, and those with `other_words`, whose `text_panel` is another.
        """
        frame = self.frame
        own = np.where(frame.used, panel[frame.owner], -1)
        kept = own >= 0
        if self.together:
            before = earlier.recordings.reindex(frame.recording, fill_value=-1).to_numpy()
            before = earlier.most_held_out(before, self.together.original)
            kept &= (before < 0) | (before == own)
            kept &= ~self.together.repeated(np.where(kept, own, -1))
        frame = frame.assign(withheld=(own >= 0) & ~kept, other_words=False)
        if "reading" in frame:
            is_read = kept & (frame.reading != "").to_numpy()
            text, keys = pd.factorize(frame.reading[is_read], sort=True)
            speech, sizes = np.zeros((len(keys), panel.max() + 1)), np.bincount(panel[panel >= 0])
            np.add.at(speech, (text, own[is_read]), frame.speech[is_read])
            settled = earlier.texts.panel.reindex(keys, fill_value=-1).to_numpy()
            text_panel = np.full(len(frame), -1)
            text_panel[is_read] = share_prompts(speech, sizes / sizes.sum(), settled)[text]
            frame = frame.assign(text_panel=text_panel, other_words=is_read & (text_panel != own))
        return frame.assign(panel=np.where(kept & ~frame.other_words, own, -1))

    def variables(
        self, placed: pd.DataFrame, panel: Integers, eligible: Mask, names: np.ndarray, earlier: Placements
    ) -> dict[str, Any]:
        """What a split stores of the takes that it has `placed`."""
        if placed.empty:
            return {}
        inside, kept = panel == np.arange(len(names))[:, None], placed.panel.to_numpy() >= 0
        values = {
            "take_panel": placed.panel,
            "speaker_speech": (speech := self.amount("speech", kept)),
            "panel_speech": inside @ speech,
            "panel_duration": inside @ self.amount("duration", kept),
            "panel_takes": inside @ self.amount("used", kept),
            "dropped_speech": inside @ self.amount("speech", placed.other_words.to_numpy()),
            "withheld_takes": self.amount("used", placed.withheld.to_numpy()),
        }
        if "reading" in placed:
            texts = placed[placed.text_panel >= 0].set_index("reading")[["text_panel", "words"]]
            texts = pd.concat([texts.rename(columns={"text_panel": "panel"}), earlier.texts])
            texts = texts[~texts.index.duplicated()].sort_index()
            unprompted = (kept & (placed.reading == "")).sum()
            values |= {"prompt": texts.words, "prompt_panel": names[texts.panel], "unprompted": unprompted}
        if self.labels:
            counts = [_crossed(placed.panel.to_numpy(), len(names), label) for label in self.labels.values()]
            values |= {
                "label_column": [name for name, label in self.labels.items() for _ in label.names],
                "label_value": [value for label in self.labels.values() for value in label.names],
                "label_takes": np.hstack(counts),
                "label_pool": np.hstack([each[eligible].sum(axis=0) for each in self._counts.values()]),
            }
        return values


def _balanced_labels(
    naming: Naming, corpus: Corpus, owner: Integers, balance: Edges, match: Edges
) -> dict[str, Label]:
    """Return the label of each column of the takes, or else of the speakers."""
    takes, labels = corpus.public_takes(), {}
    # A column of the user's keeps its name, even if it is in the speaker table and a trait has the same.
    taken = [n for n in measure_names() if n in naming.described and f"measured_{n}" not in takes]
    takes = takes.rename(columns={name: f"measured_{name}" for name in taken})
    names = known("--balance", balance, list(dict.fromkeys([*takes, *naming.table])))
    for name, edges in zip(names, balance.values(), strict=True):
        values = takes[name] if name in takes else naming.table[naming.column("--balance", name)].take(owner)
        # A matched column counts the takes with no value too.
        classify = grouped if edges or name in match else classes
        labels[name] = Label.of(*classify(values, edges or match.get(name), owner), takes.used.to_numpy())
        if not 0 < len(labels[name].names) <= MOST_CLASSES:
            raise InputError(
                f"--balance {name}: the takes have {len(labels[name].names)} different values of it. "
                f"Give a column of numbers, or one of 1 to {MOST_CLASSES} classes."
            )
    return labels


def _matched_labels(naming: Naming, owner: Integers, used: Mask, match: Edges) -> dict[str, Label]:
    """Return the label of each matched column that has few groups."""
    labels = {}
    for name, edges in match.items():
        values = naming.table[name].take(owner).reset_index(drop=True)
        own = naming.take_column(name)
        if own is not None and holds_numbers(own) == holds_numbers(values):
            # The speaker table may correct the listing, so it decides for those whose takes agree.
            values = values.mask(own.groupby(owner).transform("nunique") > 1, own)
        labels[name] = Label.of(*grouped(values, edges, owner), used)
    return {name: label for name, label in labels.items() if 0 < len(label.names) <= MOST_GROUPS}


def _crossed(row: Integers, rows: int, label: Label) -> Floats:
    """The number of takes in each row and class. A take whose row or class is -1 is not counted."""
    cells = (row * len(label.names) + label.code)[(row >= 0) & (label.code >= 0)]
    return np.bincount(cells, minlength=rows * len(label.names)).reshape(rows, -1).astype(np.float32)
