"""The two observations of the svqTree paper's section 2, for any pair of speakers."""

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.conversion.joint import k_means

JOINT_CLASSES = 256
FLAT_CLASSES = (2, 4)

# Of each speaker, as in the paper. With more frames, more classes would hold a stray one of each.
_FRAMES = 25_000


def class_overlap(source: Floats, target: Floats, rng: np.random.Generator) -> float:
    """The share of classes that hold both speakers, when their frames are clustered together."""
    from scipy.cluster.vq import vq

    source, target = (side[rng.permutation(len(side))[:_FRAMES]] for side in (source, target))
    centroids = k_means(np.concatenate([source, target]), JOINT_CLASSES, rng, sample=2 * _FRAMES)
    return len(np.intersect1d(vq(source, centroids)[0], vq(target, centroids)[0])) / len(centroids)


def flat_kept(
    source: Floats, target: Floats, mapped: Floats, classes: int, rng: np.random.Generator
) -> float:
    """Cluster each speaker apart and pair the classes: the share of (source, mapped) in paired ones."""
    from scipy.cluster.vq import vq
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    ours, theirs = (k_means(side, classes, rng, sample=_FRAMES) for side in (source, target))
    paired = np.zeros((len(ours), len(theirs)), bool)
    paired[linear_sum_assignment(cdist(ours, theirs, "sqeuclidean"))] = True
    return float(paired[vq(source, ours)[0], vq(mapped, theirs)[0]].mean())
