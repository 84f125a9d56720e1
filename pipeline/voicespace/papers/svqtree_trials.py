"""Run one split of the svqTree experiment: train on its learning sentences, and score on its test set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.alignment import Path, warping_path
from voicespace.acoustics.arrays import Arrays, Floats, Integers, pack, starts_of, stream, unpack
from voicespace.conversion import pairings, scores
from voicespace.conversion.joint import fit_joint, k_means, match_moments
from voicespace.papers import svqtree

PAPER_PAIRINGS = ("dtw", "svqtree_c", "svqtree_t")
REFERENCES = ("none", "mean_variance")
ALL_PAIRINGS = (*REFERENCES, *PAPER_PAIRINGS, "inca", "context", "dtw_iterated")
NORMALISATIONS = ("dtw", "svqtree_t", "both")

LEARNING = 105
TEST = 90
LEVELS = 16
EXAMPLE_FRAMES = 100
JOINT_CLASSES = 256
FLAT_CLASSES = (2, 4)

# The frames used from each speaker, as in the paper. With more frames, more classes would contain an outlier
# from the other speaker.
_FRAMES = 25_000


class Sentence(NamedTuple):
    """The source's and the target's frames of one sentence, and the DTW path between them."""

    source: Floats
    target: Floats
    path: Path

    @property
    def mapped(self) -> Floats:
        """The target frame that DTW pairs with each source frame."""
        return self.target[self.path.nearest()]


def align(source: Sequence[Floats], target: Sequence[Floats]) -> Arrays:
    """Align each pair of sentences by DTW, and return their frames and paths, packed for `sentences`."""
    pairs = zip(source, target, strict=True)
    return pack([{"source": x, "target": y, **warping_path(x, y)._asdict()} for x, y in pairs])


def sentences(aligned: Arrays) -> list[Sentence]:
    """Unpack the arrays that `align` returned into a list of sentences."""
    return [
        Sentence(each.pop("source").astype(float), each.pop("target").astype(float), Path(**each))
        for each in unpack(aligned)
    ]


def split_sizes(prompts: int, disjoint: bool) -> tuple[int, int]:
    """Return the numbers of learning and test prompts: the paper's, scaled down if there are too few.

    The paper has `LEARNING` and `TEST` prompts. With `disjoint`, each speaker needs learning prompts of their
    own, and the first number is per speaker.
    """
    needed = LEARNING * (1 + disjoint) + TEST
    learning = min(LEARNING, LEARNING * prompts // needed)
    return learning, min(TEST, prompts - learning * (1 + disjoint))


@dataclass(frozen=True)
class Split:
    """Which sentences the source and the target learn from, and which are tested."""

    number: int
    seed: int
    source: Integers
    target: Integers
    test: Integers

    @classmethod
    def draw(cls, number: int, seed: int, prompts: int, disjoint: bool) -> "Split":
        """Draw a random split of the prompts. With `disjoint`, the speakers learn from different prompts."""
        learning, test = split_sizes(prompts, disjoint)
        order = stream(seed, "split", number).permutation(prompts)
        source = order[test : test + learning]
        target = order[test + learning : test + 2 * learning] if disjoint else source
        return cls(number, seed, source, target, order[:test])

    def bags(self, corpus: Sequence[Sentence]) -> tuple[list[Floats], list[Floats]]:
        """Return the source's and the target's learning utterances, for a non-parallel pairing.

        The target's are shuffled, so that their order reveals nothing.
        """
        shuffled = stream(self.seed, "bag", self.number).permutation(self.target)
        return [corpus[k].source for k in self.source], [corpus[k].target for k in shuffled]

    def conversions(
        self, x: Floats, y: Floats, components: Sequence[int]
    ) -> list[Callable[[Floats], Floats]]:
        """Fit a joint mixture of each size to the paired frames, and return their conversion functions."""
        return [
            fit_joint(x, y, count, stream(self.seed, "mixture", self.number, count)).convert
            for count in components
        ]


class _Subset(NamedTuple):
    """The concatenated source frames of some sentences, their lengths, and their mapping by each pairing."""

    source: Floats
    lengths: Integers
    mapped: dict[str, Floats]


def paper_trial(
    corpus: Sequence[Sentence], split: Split, names: Sequence[str], components: Sequence[int]
) -> Arrays:
    """Grow an svqTree on one split, and measure the tree and the paper's pairings that are in `names`.

    The keys of the result are `variable` for the tree, and `pairing/variable` for a pairing.

    The tree's variables are `leaves`, `depth`, `tree_kept`, `rms` and `trajectory`. A pairing has
    `accumulated_distance` on the learning and test sets, and `conversion_error` and `distortion` for each
    mixture size in `components`.
    """
    tree = svqtree.grow(*map(np.concatenate, split.bags(corpus)))

    def subset(chosen: Integers) -> _Subset:
        """Map the source frames of these sentences by each of the paper's pairings."""
        x = np.concatenate([corpus[k].source for k in chosen])
        mapped = {
            "dtw": np.concatenate([corpus[k].mapped for k in chosen]),
            "svqtree_c": tree.to_centroids(x),
            "svqtree_t": tree.target[tree.to_targets(x)],
        }
        return _Subset(x, np.array([len(corpus[k].source) for k in chosen]), mapped)

    learning = subset(split.source)
    test = subset(split.test)
    targets = [corpus[k].target for k in split.test]
    target_rms = scores.rms(np.concatenate(targets), np.array([len(target) for target in targets]))
    examples = [targets[0], *(mapped[: test.lengths[0]] for mapped in test.mapped.values())]
    results = {
        "leaves": np.array(len(tree.leaf_depths)),
        "depth": np.array(tree.leaf_depths.mean()),
        "tree_kept": 100 * tree.kept(test.source, test.mapped["dtw"], LEVELS),
        "rms": np.array([target_rms, *(scores.rms(mapped, test.lengths) for mapped in test.mapped.values())]),
        "trajectory": np.array([_first_frames(example) for example in examples]),
    }
    for name in names:
        converted = [
            convert(test.source)
            for convert in split.conversions(learning.source, learning.mapped[name], components)
        ]
        mappings = test.mapped[name], test.mapped["dtw"], test.mapped["svqtree_t"]
        measured = {
            "accumulated_distance": [
                scores.accumulated_distance(s.source, s.mapped[name], s.lengths) for s in (learning, test)
            ],
            "conversion_error": [
                scores.conversion_errors(test.source, each, *mappings, test.lengths) for each in converted
            ],
            "distortion": [
                scores.distortion(np.split(each, starts_of(test.lengths)[1:]), targets) for each in converted
            ],
        }
        results |= {f"{name}/{variable}": np.array(values) for variable, values in measured.items()}
    return results


def other_trial(corpus: Sequence[Sentence], split: Split, name: str, components: Sequence[int]) -> Arrays:
    """Return the test distortion, for each mixture size, of a baseline or a pairing not in the paper.

    The only key is `<name>/distortion`. The baseline "none" leaves the frames unchanged, and "mean_variance"
    matches the target's mean and variance. A baseline has the same value for every size.
    """
    source, target = split.bags(corpus)
    if name in pairings.PARALLEL:
        target = [corpus[k].target for k in split.source]
    x, y = np.concatenate(source), np.concatenate(target)
    conversions: list[Callable[[Floats], Floats]]
    if name in REFERENCES:
        conversions = [lambda frames: frames if name == "none" else match_moments(frames, x, y)]
    else:
        rng = stream(split.seed, name, split.number)
        if name == "dtw_iterated":
            pairs = pairings.dtw_iterated(source, target, rng, [corpus[k].path for k in split.source])
        else:
            pairs = pairings.PAIRINGS[name](source, target, rng)
        conversions = split.conversions(x[pairs.source], y[pairs.target], components)
    test = [corpus[k] for k in split.test]
    distortions = [
        scores.distortion([convert(s.source) for s in test], [s.target for s in test])
        for convert in conversions
    ]
    return {f"{name}/distortion": np.broadcast_to(distortions, len(components))}


def diagnose(corpus: Sequence[Sentence], seed: int) -> Arrays:
    """Return `class_overlap` and `flat_kept` for a pair of speakers, in percent.

    `class_overlap` is the share of jointly clustered classes that contain both speakers. `flat_kept` is the
    share of DTW frame pairs in matching classes, for each class count in `FLAT_CLASSES`.
    """
    x, y, mapped = (
        np.concatenate([getattr(s, side) for s in corpus]) for side in ("source", "target", "mapped")
    )
    rng = stream(seed, "diagnostics")
    return {
        "class_overlap": np.array(100 * class_overlap(x, y, rng)),
        "flat_kept": np.array([100 * flat_kept(x, y, mapped, k, rng) for k in FLAT_CLASSES]),
    }


def _first_frames(frames: Floats) -> Floats:
    """Return the first `EXAMPLE_FRAMES` frames, padded with NaN if there are fewer."""
    return np.pad(
        frames[:EXAMPLE_FRAMES], [(0, max(0, EXAMPLE_FRAMES - len(frames))), (0, 0)], constant_values=np.nan
    )


def class_overlap(source: Floats, target: Floats, rng: np.random.Generator) -> float:
    """Cluster both speakers' frames together, and return the fraction of classes that contain both.

    There are up to `JOINT_CLASSES` k-means classes, of at most `_FRAMES` random frames from each speaker.
    """
    from scipy.cluster.vq import vq

    source, target = (side[rng.permutation(len(side))[:_FRAMES]] for side in (source, target))
    centroids = k_means(np.concatenate([source, target]), JOINT_CLASSES, rng, sample=2 * _FRAMES)
    return len(np.intersect1d(vq(source, centroids)[0], vq(target, centroids)[0])) / len(centroids)


def flat_kept(
    source: Floats, target: Floats, mapped: Floats, classes: int, rng: np.random.Generator
) -> float:
    """Return the fraction of (source, mapped) frame pairs that fall in matching k-means classes.

    Each speaker is clustered separately, and the classes are matched one to one by their centroids.
    """
    from scipy.cluster.vq import vq
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    ours, theirs = (k_means(side, classes, rng, sample=_FRAMES) for side in (source, target))
    paired = np.zeros((len(ours), len(theirs)), bool)
    paired[linear_sum_assignment(cdist(ours, theirs, "sqeuclidean"))] = True
    return float(paired[vq(source, ours)[0], vq(mapped, theirs)[0]].mean())
