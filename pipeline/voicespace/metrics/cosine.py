"""The cosine distance between speakers' embeddings."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, unit_length


def cosine_distances(vectors: Floats, speaker: Integers) -> Floats:
    """Row k belongs to `speaker[k]`. A speaker's vectors are set to unit length and averaged."""
    means = np.zeros((speaker.max() + 1, vectors.shape[1]))
    # Brought near 1 first, since the squares of half-precision or very large values overflow.
    np.add.at(means, speaker, unit_length(vectors.astype(np.float64) / np.abs(vectors).max(axis=1)[:, None]))
    means = unit_length(means)
    distance: Floats = means @ means.T
    np.clip(np.subtract(1, distance, out=distance), 0, 2, out=distance)
    np.fill_diagonal(distance, 0)
    return distance
