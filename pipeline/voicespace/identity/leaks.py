"""Find the ids that share recordings, and measure how far a panel is from the whole corpus.

One junk file that many people uploaded, or a long chain of misfiled takes, must not tie a whole corpus
together. So ids are one person only if they share most of their takes, and lesser ties make small groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.identity.tuning import MOST_TIED


def mostly_copies(speaker: Integers, recording: Integers) -> Integers:
    """Find pairs of ids where the second has over half of the first's recordings. Shape (2, pairs).

    A shared recording counts only toward its holder with the most recordings, or the lowest number in a tie.
    So the second id is never the smaller, and two identical ids give one pair.

    Args:
        speaker: The number of each take's id.
        recording: A number for each take, which copies share.
    """
    held = pd.DataFrame({"speaker": speaker, "recording": recording}).drop_duplicates()
    counts = np.bincount(held.speaker)
    held = held[held.duplicated("recording", keep=False)]
    # An id is compared only with each recording's largest holder, so that it cannot join two others.
    largest = held.iloc[np.lexsort((held.speaker, -counts[held.speaker]))].drop_duplicates("recording")
    shared = held.merge(largest, on="recording").value_counts(["speaker_x", "speaker_y"])
    pairs = np.array(shared.index.tolist(), np.int64).reshape(-1, 2).T
    return pairs[:, (2 * shared.to_numpy() > counts[pairs[0]]) & (pairs[0] != pairs[1])]


def group_by_copies(person: Integers, speaker: Integers, recording: Integers) -> Integers:
    """Group people who share a recording, up to `MOST_TIED` per group, and return each id's group.

    A recording that more than `MOST_TIED` people hold is ignored, and so is a tie that would make a group too
    large. A group's number is its lowest person number. An ungrouped person keeps their own number.

    Args:
        person: A number for each id, which one person's ids share.
    """
    held = pd.DataFrame({"person": person[speaker], "recording": recording}).drop_duplicates()
    held = held[held.groupby("recording").person.transform("size").between(2, MOST_TIED)]
    groups: dict[int, set[int]] = {}
    # The people who share the most recordings are grouped first.
    for holders in held.groupby("recording").person.agg(frozenset).value_counts().index:
        if len(group := set().union(*(groups.get(each, {each}) for each in holders))) <= MOST_TIED:
            groups |= dict.fromkeys(group, group)
    number = np.arange(len(person))
    number[list(groups)] = [min(group) for group in groups.values()]
    return number[person]


class SplitUnits(NamedTuple):
    """The items that a split assigns to panels: usually whole speakers, and otherwise single takes.

    Attributes:
        panel: The number of each unit's panel.
        speaker: The row of each unit's speaker in `voices`.
        voices: A vector of unit length for each speaker, or zeros.
        tallies: For each column to compare, how much each unit has of each class.
    """

    panel: Integers
    speaker: Integers
    voices: Floats
    tallies: Sequence[sparse.csr_array]

    def distances(self, panel: Integers) -> Floats:
        """Return each panel's distance from the whole corpus under this assignment.

        The shape is (1 + columns, panels). The first row is the distance between mean voice vectors. Each
        other row is the total variation distance of one column: the fraction of the panel that would have to
        change class to match the corpus.
        """
        ones = np.ones(len(panel), np.float32)
        members = sparse.csr_array((ones, (panel, self.speaker)), (panel.max() + 1, len(self.voices)))
        rows = [np.linalg.norm(_offsets(members @ self.voices, np.bincount(panel)), axis=1)]
        inside = sparse.csr_array((ones, (panel, np.arange(len(panel)))))
        for tally in self.tallies:
            counts = (inside @ tally).toarray()
            rows.append(np.abs(_offsets(counts, counts.sum(axis=1))).sum(axis=1) / 2)
        return np.array(rows)

    def random_distances(self, draws: int, rng: np.random.Generator) -> Floats:
        """Return `distances` for `draws` random shuffles of the panels, stacked along the first axis."""
        return np.array([self.distances(rng.permutation(self.panel)) for _ in range(draws)])


def _offsets(sums: Floats, sizes: Floats | Integers) -> Floats:
    """Return each panel's mean minus the overall mean, or 0 for a panel of size 0."""
    means = sums / sizes.clip(1)[:, None] - sums.sum(axis=0) / max(sizes.sum(), 1)
    return np.asarray(means * (sizes > 0)[:, None])
