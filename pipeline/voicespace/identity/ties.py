"""What it means for two ids that they hold the same recording.

One junk file that many people uploaded, or a long chain of misfiled takes, must not tie a whole corpus
together. So ids are one person only if they share most of their takes, and lesser ties make small groups.
"""

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers
from voicespace.identity.tuned import MOST_TIED


def mostly_copies(speaker: Integers, recording: Integers) -> Integers:
    """Pairs of ids, as two rows, in which more than half of the first's recordings are also the second's.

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


def tied_by_copies(person: Integers, speaker: Integers, recording: Integers) -> Integers:
    """A group number for each id: people who share a recording are joined, up to `MOST_TIED` in a group.

    Args:
        person: A number for each id, which one person's ids share.
    """
    held = pd.DataFrame({"person": person[speaker], "recording": recording}).drop_duplicates()
    held = held[held.groupby("recording").person.transform("size").between(2, MOST_TIED)]
    groups: dict[int, set[int]] = {}
    # Those who share the most recordings are joined first.
    for holders in held.groupby("recording").person.agg(frozenset).value_counts().index:
        if len(group := set().union(*(groups.get(each, {each}) for each in holders))) <= MOST_TIED:
            groups |= dict.fromkeys(group, group)
    number = np.arange(len(person))
    number[list(groups)] = [min(group) for group in groups.values()]
    return number[person]
