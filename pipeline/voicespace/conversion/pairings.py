"""Methods that pair two speakers' frames for training.

A pairing takes each speaker's utterances, as arrays of shape (frames, coefficients). A parallel pairing needs
the same sentences in the same order. The others accept any utterances.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.alignment import Path, warping_path
from voicespace.acoustics.arrays import Floats, Integers, starts_of
from voicespace.conversion.joint import JointMixture, fit_joint, match_moments
from voicespace.conversion.matching import Stacked, contexts, match
from voicespace.papers import svqtree

Utterances = Sequence[Floats]

CONTEXT = (-8, -4, 0, 4, 8)

_DTW_ROUNDS = 3
_DTW_COMPONENTS = 16
_NEIGHBOUR_ROUNDS = 6
_NEIGHBOUR_COMPONENTS = 8
# The mixtures between rounds only guide the next pairing, so they are fitted quickly, on a sample.
_GUIDE_FRAMES = 30_000
_GUIDE_STEPS = 5
_FRAMES_PER_COMPONENT = 300

PARALLEL = ("dtw", "dtw_iterated")


class FramePairs(NamedTuple):
    """Pairs of indices into the source's and the target's concatenated frames."""

    source: Integers
    target: Integers


def dtw(source: Utterances, target: Utterances, rng: np.random.Generator) -> FramePairs:
    """Align parallel sentences by DTW, and pair each source frame with its nearest frame on the path."""
    paths = (warping_path(x, y) for x, y in zip(source, target, strict=True))
    nearest = np.concatenate(
        [path.nearest() + start for path, start in zip(paths, _starts(target), strict=True)]
    )
    return FramePairs(np.arange(len(nearest)), nearest)


def dtw_iterated(
    source: Utterances, target: Utterances, rng: np.random.Generator, paths: Sequence[Path] | None = None
) -> FramePairs:
    """Pair frames by DTW, and refine the alignment by converting the source and aligning again.

    `paths` are the first round's alignments, if they are already known.

    There are `_DTW_ROUNDS` alignments in all. Every step of the last paths is a pair, so a frame may occur in
    several pairs.
    """
    x, y = np.concatenate(source), np.concatenate(target)
    paths = paths or [warping_path(*pair) for pair in zip(source, target, strict=True)]
    guide = None
    for _ in range(_DTW_ROUNDS - 1):
        guide = _fit_guide(x, y, _path_pairs(paths, source, target), _DTW_COMPONENTS, guide, rng)
        paths = [warping_path(guide.convert(own), other) for own, other in zip(source, target, strict=True)]
    return _path_pairs(paths, source, target)


def svqtree_t(source: Utterances, target: Utterances, rng: np.random.Generator) -> FramePairs:
    """Pair each source frame with a target frame in the same leaf of an svqTree (the paper's svqTreeT)."""
    x = np.concatenate(source)
    return FramePairs(np.arange(len(x)), svqtree.grow(x, np.concatenate(target)).to_targets(x))


def inca(source: Utterances, target: Utterances, rng: np.random.Generator) -> FramePairs:
    """Pair nearest neighbours both ways, convert, and repeat (Erro et al., 2010).

    After `_NEIGHBOUR_ROUNDS` rounds, the result pairs every source frame with its match, and then every
    target frame with its match.
    """
    return _iterate(source, target, rng, in_context=False)


def context(source: Utterances, target: Utterances, rng: np.random.Generator) -> FramePairs:
    """Pair frames by INCA, comparing them with their context frames and in both speakers' spaces.

    The context frames are at the offsets `CONTEXT`. The result pairs every source frame with its match, and
    then every target frame with its match.
    """
    return _iterate(source, target, rng, in_context=True)


PAIRINGS: dict[str, Callable[[Utterances, Utterances, np.random.Generator], FramePairs]] = {
    pairing.__name__: pairing for pairing in (dtw, dtw_iterated, svqtree_t, inca, context)
}


def _iterate(
    source: Utterances, target: Utterances, rng: np.random.Generator, *, in_context: bool
) -> FramePairs:
    """Pair frames by alternating nearest-neighbour matching, both ways, with fitting a conversion.

    With `in_context`, frames are stacked with their context and compared in both speakers' spaces.

    The result pairs every source frame with its match, and then every target frame with its match.
    """
    x, y = np.concatenate(source), np.concatenate(target)
    around_x, around_y = (
        contexts(_lengths(side), CONTEXT if in_context else (0,)) for side in (source, target)
    )
    guide = None
    pairs = None
    for _ in range(_NEIGHBOUR_ROUNDS):
        if pairs:
            guide = _fit_guide(x, y, pairs, _NEIGHBOUR_COMPONENTS, guide, rng)
        a = _convert(x, y, guide)
        b = y.astype(np.float32)
        if in_context:
            # Conversion discards what it cannot predict. Comparing in the source's space too keeps that.
            a = np.concatenate([a, x], axis=1, dtype=np.float32)
            b = np.concatenate([b, _convert(y, x, guide and guide.reversed())], axis=1)
        forth, back = match(Stacked(a, around_x), Stacked(b, around_y), rng)
        if pairs:
            # Each round's tree is cut elsewhere, so the last round's matches may lie across a cut.
            forth.consider(pairs.target[: len(x)])
            back.consider(pairs.source[len(x) :])
        if in_context:
            forth.follow_time()
            back.follow_time()
        pairs = FramePairs(
            np.concatenate([np.arange(len(x)), back.nearest]),
            np.concatenate([forth.nearest, np.arange(len(y))]),
        )
    assert pairs
    return pairs


def _convert(own: Floats, other: Floats, guide: JointMixture | None) -> Floats:
    """Convert `own` with the mixture `guide`, if any, and give it the mean and variance of `other`.

    Regression shrinks the variance, which would leave the other speaker's outer frames unmatched.
    """
    converted = guide.convert(own) if guide else own
    return match_moments(converted, converted, other).astype(np.float32)


def _fit_guide(
    x: Floats,
    y: Floats,
    pairs: FramePairs,
    components: int,
    start: JointMixture | None,
    rng: np.random.Generator,
) -> JointMixture:
    """Fit a quick joint mixture to a sample of the paired frames, to guide the next round of pairing.

    `components` is an upper limit: each needs `_FRAMES_PER_COMPONENT` pairs. If `start` is given, EM
    continues from that mixture instead.
    """
    sample = rng.permutation(len(pairs.source))[:_GUIDE_FRAMES]
    components = int(np.clip(len(sample) // _FRAMES_PER_COMPONENT, 1, components))
    return fit_joint(
        x[pairs.source[sample]], y[pairs.target[sample]], components, rng, start=start, rounds=_GUIDE_STEPS
    )


def _path_pairs(paths: Sequence[Path], source: Utterances, target: Utterances) -> FramePairs:
    """Return every step of the sentences' DTW paths, as indices into the concatenated frames."""
    return FramePairs(
        np.concatenate([path.rows + start for path, start in zip(paths, _starts(source), strict=True)]),
        np.concatenate([path.columns + start for path, start in zip(paths, _starts(target), strict=True)]),
    )


def _lengths(utterances: Utterances) -> Integers:
    """Return the number of frames in each utterance."""
    return np.array([len(utterance) for utterance in utterances])


def _starts(utterances: Utterances) -> Integers:
    """Return the index of each utterance's first frame among the concatenated frames."""
    return starts_of(_lengths(utterances))
