"""The svqTree paper's experiment from bdl to slt, beside the same glued from librosa and scikit-learn."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import librosa
import numpy as np
import soundfile
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import voicespace as vs
from benchmarks.measuring import DATA, Row, seconds, watched
from benchmarks.peers import gmm_convert, librosa_mfcc
from voicespace.acoustics.arrays import Floats, Integers
from voicespace.acoustics.mfcc import mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.conversion.trials import Split

# Source, target, and the source's frames mapped by DTW.
Sentence = tuple[Floats, Floats, Floats]


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    experiment = ["-m", "voicespace", "experiment", scratch, "--source=bdl", "--workers=2", "--verbose"]
    ours = watched("-m", "voicespace", "ingest", DATA / "arctic", scratch, "--workers=2").seconds
    # This one also compiles the kernels, if that has not been done.
    print(watched(*experiment, "--target=jmk").output)
    run = watched(*experiment, "--target=slt")
    print(run.output)
    ours += run.seconds

    files = [sorted((DATA / f"arctic/cmu_us_{name}_arctic/wav").iterdir()) for name in ("bdl", "slt")]
    corpus, errors = [], []
    with ProcessPoolExecutor(2, get_context("spawn"), _one_thread) as pool:
        list(pool.map(_sentence, *(side[:4] for side in files)))
        features = seconds(lambda: corpus.extend(pool.map(_sentence, *files)))
        two = seconds(lambda: errors.extend(pool.map(partial(_split, corpus), range(2))))
    yield Row("voicespace ingest and experiment, 16 splits", ours, "s")
    yield Row("The glued experiment on two processes, from 2 of the 16 splits", features + 8 * two, "s")
    yield Row("  against voicespace", (features + 8 * two) / ours, "×", least=3)
    mine = vs.open_result(scratch, "experiment").conversion_error.sel(
        split=[0, 1], components=16, normalisation="dtw"
    )
    for pairing in ("dtw", "svqtree_t"):
        theirs = np.mean([error[pairing, 16] for error in errors])
        yield Row(f"  its Table 2 for {pairing}, over ours", theirs / mine.sel(pairing=pairing).mean().item())


def _one_thread() -> None:
    """A worker imports this module to find this function, so the libraries to limit are loaded by now."""
    threadpool_limits(1)


def _sentence(*files: Path) -> Sentence:
    sounds = (soundfile.read(file, dtype="float32") for file in files)
    # voicespace's speech detection, so that both work on the same frames.
    x, y = (librosa_mfcc(*s)[detect_speech(mel_power(*s)).mask, 1:].astype(np.float64) for s in sounds)
    cost, path = _aligned(x, y)
    joined = np.full(cost.shape, np.inf)
    joined[*path] = cost[*path]
    return x, y, y[joined.argmin(axis=1)]


def _aligned(x: Floats, y: Floats) -> tuple[Floats, Integers]:
    cost = cdist(x, y)
    return cost, librosa.sequence.dtw(C=cost, weights_mul=np.array([2.0, 1.0, 1.0]))[1].T


def _split(corpus: list[Sentence], number: int) -> dict[tuple[str, int], float]:
    """Equation 5 for each pairing and mixture size. The distortion is computed too, as voicespace does."""
    split = Split.draw(number, 0, len(corpus), disjoint=False)
    x, y, mapped = (np.concatenate([corpus[k][side] for k in split.source]) for side in range(3))
    tree, errors = _tree(x, y), {}
    tree(np.concatenate([corpus[k][0] for k in split.test]))
    for name, target in zip(("dtw", "svqtree_c", "svqtree_t"), (mapped, *tree(x)), strict=True):
        for components in (2, 4, 8, 16):
            with warnings.catch_warnings(action="ignore"):
                mixture = GaussianMixture(components, random_state=0).fit(np.hstack([x, target]))
            ratios = []
            for source, other, by_dtw in (corpus[k] for k in split.test):
                _aligned(converted := gmm_convert(mixture, source), other)
                ratios.append(np.sum((converted - by_dtw) ** 2) / np.sum((source - by_dtw) ** 2))
            errors[name, components] = float(np.mean(ratios))
    return errors


def _tree(x: Floats, y: Floats) -> Callable[[Floats], Floats]:
    """The function that maps frames by svqTreeC and by svqTreeT."""
    if min(len(x), len(y)) < 3:
        return partial(_in_leaf, x.mean(axis=0), y)
    ours, theirs = _two_means(x), _two_means(y)
    squared = cdist(ours.cluster_centers_, theirs.cluster_centers_, "sqeuclidean")
    crossed = squared[0, 1] + squared[1, 0] < np.trace(squared)
    children = [_tree(x[ours.labels_ == half], y[theirs.labels_ == half ^ crossed]) for half in (0, 1)]

    def descend(frames: Floats) -> Floats:
        side, mapped = cdist(frames, ours.cluster_centers_).argmin(axis=1), np.empty((2, *frames.shape))
        for half in np.unique(side):
            mapped[:, side == half] = children[half](frames[side == half])
        return mapped

    return descend


def _two_means(frames: Floats) -> KMeans:
    centred = frames - frames.mean(axis=0)
    side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
    return KMeans(2, init=np.array([frames[side].mean(axis=0), frames[~side].mean(axis=0)]), n_init=1).fit(
        frames
    )


def _in_leaf(centroid: Floats, y: Floats, frames: Floats) -> Floats:
    nearest = y[cdist(frames - centroid + y.mean(axis=0), y).argmin(axis=1)]
    return np.array(np.broadcast_arrays(y.mean(axis=0), nearest))
