"""How near one person's speech usually is to their other speech, and how near to strangers'."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, starts_of, unit_length
from voicespace.identity.vectors import speaker_sums


def own_and_strangers(
    vectors: Floats, speaker: Integers, speech: Integers, wanted: int
) -> tuple[Floats, Floats]:
    """Cosine distances from a part of each speaker's takes to the rest of them, and to each other's rest.

    Little speech is far from everyone, so the part has about as much as is `wanted`, up to half of all.

    Args:
        vectors: A unit vector for each take. Each speaker has two or more, which stand together.
        speech: The amount in each take.
    """
    _, firsts, speaker = np.unique(speaker, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        return np.full(1, np.nan), np.full(1, np.nan)
    middle = starts_of(speech) - starts_of(speech)[firsts][speaker] + speech / 2
    is_part = middle < np.minimum(wanted, np.bincount(speaker, speech) / 2)[speaker]
    is_part[firsts] = True
    part, rest = (unit_length(speaker_sums(vectors[rows], speaker[rows])[1]) for rows in (is_part, ~is_part))
    distance = 1 - part @ rest.T
    return distance.diagonal(), distance[~np.eye(len(firsts), dtype=bool)]
