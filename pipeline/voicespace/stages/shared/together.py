"""Which ids and takes must stay together: twins, copies of a recording, and one person in two corpora."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers, Mask, components
from voicespace.identity.ties import mostly_copies, tied_by_copies
from voicespace.stages.shared.corpus import Corpus, has_speech
from voicespace.stages.shared.speakers import speaker_table
from voicestore.inputs.speakers import SAME_PERSON as SAME_PERSON
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class Together:
    """What must not be divided between panels. Each set of ids is sorted, and has two or more.

    Attributes:
        audit: The audit that was used, for a recipe's inputs. None if there is none.
        people: The sets of ids that are one person.
        groups: The sets of ids to put in one panel: `people`, joined further where ids share a recording.
        original: For each take of `features`, the position of the take that it is a copy of, or its own.
    """

    audit: Result | None
    people: list[list[str]]
    groups: list[list[str]]
    original: Integers

    def repeated(self, panel: Integers) -> Mask:
        """The takes to leave out, so that no recording is in two panels.

        A recording stays in its original's panel or, if that take is in none, in its first copy's.

        Args:
            panel: For each take of `features`, the number of its panel, or -1 if it is in none.
        """
        placed = np.flatnonzero(panel >= 0)
        placed = placed[np.argsort(self.original[placed] != placed, kind="stable")]
        recordings, first = np.unique(self.original[placed], return_index=True)
        home = np.full(len(panel), -1)
        home[recordings] = panel[placed[first]]
        return np.asarray((panel >= 0) & (panel != home[self.original]))


def together(workspace: Workspace, table: xr.Dataset | None = None, corpus: Corpus | None = None) -> Together:
    """What the ingest, the speaker table and any audit say must stay together.

    Takes that are set aside count too, since an export can include them.

    Args:
        table: Replaces the stored speaker table.
        corpus: The workspace's corpus, if the caller has opened it.

    Raises:
        StaleResult: The audit is out of date. To go on without it could let one person into two panels.
    """
    audit = workspace.find("audit")
    twins = np.empty((2, 0), object)
    copies = np.empty((2, 0), np.int64)
    if audit:
        twins = np.stack([audit.read("twin_speaker"), audit.read("twin_other")])[
            :, audit.read("twin_flagged")
        ]
        copies = np.stack([audit.read("copy_utterance"), audit.read("copy_of_utterance")])
        copies = copies[:, audit.read("copy_flagged")]
    if corpus is None and (features := workspace.find("features")):
        corpus = Corpus.as_ingested(workspace, features)
    if table is None:
        table = corpus.speaker_table if corpus else speaker_table(workspace)
    return Together(audit, *_joined(corpus, twins, copies, table))


def _joined(
    corpus: Corpus | None, twins: np.ndarray, copies: Integers, table: xr.Dataset | None
) -> tuple[list[list[str]], list[list[str]], Integers]:
    """The last three fields of `Together`, given an audit's flagged pairs.

    Args:
        twins: Two rows of ids.
        copies: Two rows of positions in `features`: the copies, and their originals.
    """
    owners, is_speech = np.empty(0, object), np.empty(0, bool)
    original: Integers = np.empty(0, np.int64)
    if corpus:
        owners, original = corpus.takes.speaker.to_numpy(), _originals(corpus, copies)
        is_speech = has_speech(corpus.takes).to_numpy()
    if table is not None and SAME_PERSON in table.coords:
        names = table[SAME_PERSON].to_series().replace("", np.nan).dropna()
        firsts = names.index.to_series().groupby(names).transform("first")
        twins = np.hstack([twins, np.array([firsts.index, firsts], object)])
    numbers, ids = pd.factorize(np.concatenate([twins.ravel(), owners[is_speech]]), sort=True)
    pairs, speaker = numbers[: twins.size].reshape(2, -1), numbers[twins.size :]
    person = components(len(ids), *np.hstack([pairs, mostly_copies(speaker, original[is_speech])]))
    group = tied_by_copies(person, speaker, original[is_speech])
    return _sets(ids, person), _sets(ids, group), original


def _originals(corpus: Corpus, copies: Integers) -> Integers:
    """Takes with equal samples are one recording too. The audit's choice of the original comes first."""
    samples = pd.factorize(corpus.fingerprints)[0]
    recording = components(len(samples), *samples[copies])[samples]
    order = np.argsort(~np.isin(np.arange(len(samples)), copies[1]), kind="stable")
    first = np.unique(recording[order], return_index=True)[1]
    return np.asarray(order[first][recording])


def _sets(ids: np.ndarray, number: Integers) -> list[list[str]]:
    shared = np.bincount(number)[number] > 1
    return sorted(pd.Series(ids[shared]).groupby(number[shared]).agg(list))
