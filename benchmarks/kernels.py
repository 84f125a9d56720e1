"""The kernels other than DTW, each beside its peer, on one thread."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from dtaidistance import dtw_ndim
from sklearn.mixture import GaussianMixture

from benchmarks.measuring import Row, race
from benchmarks.peers import librosa_mfcc
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.gaussians import Mixture, MixtureBank
from voicespace.acoustics.mfcc import mfcc
from voicespace.acoustics.templates import averaged
from voicespace.metrics.gmm import COMPONENTS, FEWEST_SAMPLES
from voicespace.metrics.tuning import DTW_STEP
from voicespace.selection.quality import SpeakerPool


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for benchmark in (_gmm, _mfcc, _fom):
        yield from benchmark(rng)


def cells_between(lengths: Floats) -> float:
    """In the alignments of every take with every other, once each."""
    return float(np.sum(lengths, dtype=float) ** 2 - np.sum(np.square(lengths, dtype=float))) / 2


def as_aligned(take: Floats) -> Floats:
    """A take at the frame rate of the default `dtw`, so that only the cells it computes are credited."""
    return averaged(np.ascontiguousarray(take), np.array([0]), np.array([len(take)]), DTW_STEP)


def dtaidistance_matrix(takes: list[Floats], *, parallel: bool = False) -> None:
    dtw_ndim.distance_matrix_fast(takes, inner_dist="euclidean", compact=True, parallel=parallel)


def _gmm(rng: np.random.Generator) -> Iterator[Row]:
    means, variances = rng.normal(size=(64, COMPONENTS, 13)), rng.uniform(0.5, 2, (COMPONENTS, 13))
    weights, samples = rng.dirichlet(np.ones(COMPONENTS)), rng.normal(size=(FEWEST_SAMPLES, 13))
    peer = GaussianMixture(COMPONENTS, covariance_type="diag")
    peer.weights_, peer.precisions_cholesky_ = weights, variances**-0.5

    def score_each() -> None:
        for peer.means_ in means:
            peer.score_samples(samples)

    shared = Mixture(weights, means[0], variances)
    ours, theirs = race(lambda: MixtureBank(shared, means).log_likelihood(samples), score_each, rounds=20)
    yield Row("GMM scoring, 64 speakers on 1024 samples, against scikit-learn", theirs / ours, "×", least=8)


def _mfcc(rng: np.random.Generator) -> Iterator[Row]:
    files = rng.normal(0, 0.1, (50, 4 * 16000)).astype(np.float32)
    ours, theirs = race(*(lambda f=f: [f(file, 16000) for file in files] for f in (mfcc, librosa_mfcc)))
    yield Row("MFCC, files of 4 s at 16 kHz, against librosa", theirs / ours, "×", least=2)


def _fom(rng: np.random.Generator) -> Iterator[Row]:
    matrix = rng.random((1000, 1000), np.float32)
    lists = np.array([rng.permutation(1000)[:200] for _ in range(20_000)])
    ours, theirs = race(
        lambda: SpeakerPool([matrix], np.ones(1000)).quality(lists),
        lambda: [matrix[members].min(0).sum() for members in lists],
        rounds=3,
    )
    yield Row(
        "FOM, 20,000 lists at 200 of 1000, sorting included, against NumPy", theirs / ours, "×", least=5
    )
