"""The inner loops and the whole `dtw` stage, each beside its peer, on one thread."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from dtaidistance import dtw_ndim
from sklearn.mixture import GaussianMixture

import voicespace as vs
from benchmarks.measuring import Row, in_turn, race
from tests.oracles import DATA
from tests.oracles.peers import librosa_mfcc
from voicespace.acoustics import dtw as strips
from voicespace.acoustics.alignment import average_frames
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.acoustics.gaussians import Mixture, MixtureBank
from voicespace.acoustics.mfcc import mfcc
from voicespace.acoustics.speech import speech_span
from voicespace.metrics.base import DTW_STEP
from voicespace.metrics.gmm import COMPONENTS, FEWEST_SAMPLES
from voicespace.selection.quality import SpeakerPool


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from in_turn(scratch, corpora, small_kernels, alignment)


def small_kernels(scratch: Path, corpora: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for benchmark in (_gmm, _mfcc, _fom):
        yield from benchmark(rng)


def cells_between(lengths: Floats) -> float:
    """In the alignments of every take with every other, once each."""
    return float(np.sum(lengths, dtype=float) ** 2 - np.sum(np.square(lengths, dtype=float))) / 2


def as_aligned(take: Floats) -> Floats:
    """A take at the frame rate of the default `dtw`, so that only the cells it computes are credited."""
    return average_frames(np.ascontiguousarray(take), np.array([0]), np.array([len(take)]), DTW_STEP)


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


TAKES = 82
# The stage's default frames have this many coefficients at 16 kHz. Its kernel's time is that of 13.
_NARROW = 10
# The least speed-ups of the kernel and of the stage, by the lanes of a register. The stage's are 18 and 8
# at the full frame rate. It computes a quarter of those cells, and may take no longer over them.
_TARGETS = {16: ("AVX-512", 40, 18 / 4), 8: ("AVX2 alone", 18, 8 / 4), 4: ("portable code", None, None)}
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2"}


def alignment(scratch: Path, corpora: Path) -> Iterator[Row]:
    vs.ingest(full_size_crema(corpora / f"crema-{TAKES}"), scratch / "work")
    shutil.copytree(scratch / "work", scratch / "ingested")
    for settings in processors(corpora).values():
        command = [sys.executable, "-m", "benchmarks.kernels", scratch]
        width, *rates = subprocess.check_output(command, env=os.environ | settings, text=True).split()
        kernel, kernel_peer, stage, stage_peer, narrow_peer = map(float, rates)
        name, least_kernel, least_stage = _TARGETS[int(width)]
        yield Row(f"{name}: the kernel, on 256 takes of about 90 frames", kernel / 1e9, "Gcell/s")
        yield Row("  against dtaidistance", kernel / kernel_peer, "×", least=least_kernel)
        yield Row(f"{name}: the whole stage, on 91 speakers × {TAKES} takes", stage / 1e9, "Gcell/s")
        yield Row("  against dtaidistance", stage / stage_peer, "×", least=least_stage)
        yield Row(f"  against dtaidistance on only {_NARROW} coefficients", stage / narrow_peer, "×")


def processors(corpora: Path) -> dict[str, dict[str, str]]:
    """Environment variables for this processor and, if it has AVX-512, for one with AVX2 alone."""
    narrower = (
        {"AVX2 alone": _AVX2 | {"NUMBA_CACHE_DIR": str(corpora / "avx2")}} if strips.WIDTH == 16 else {}
    )
    return {_TARGETS[strips.WIDTH][0]: {}, **narrower}


def full_size_crema(folder: Path) -> Path:
    """CREMA-D's 12 sentences over and over, each time with other faint noise, so that no file is a copy."""
    if not folder.exists():
        rng, files = np.random.default_rng(0), sorted((DATA / "crema-d/audio").glob("*.flac"))
        sentences = sorted({file.name.split("_")[1] for file in files})
        for file in files:
            (speaker, sentence, *_), (samples, rate) = file.name.split("_"), soundfile.read(file)
            (folder / speaker).mkdir(parents=True, exist_ok=True)
            for prompt in range(sentences.index(sentence), TAKES, len(sentences)):
                noisy = samples + rng.normal(0, 1e-4, len(samples))
                soundfile.write(folder / speaker / f"p{prompt:02}.wav", noisy, rate)
    return folder


def _cpu_seconds(call: Callable[[], object]) -> float:
    """Of all this process's threads."""
    start = time.process_time()
    call()
    return time.process_time() - start


def _cells(takes: list[Floats]) -> float:
    return cells_between(np.array([len(take) for take in takes]))


def _kernel_rates() -> tuple[float, float]:
    """Cells a second, ours and the peer's. The peer aligns fewer takes, so that its turns are as short."""
    rng = np.random.default_rng(0)
    takes = [rng.normal(size=(length, 13)) for length in rng.normal(90, 9, 256).astype(int)]
    few = takes[:40]
    calls = (lambda: dtw_costs(Takes.of(takes)), lambda: dtaidistance_matrix(few))
    ours, theirs = np.min([[_cpu_seconds(call) for call in calls] for _ in range(60)], axis=0)
    return _cells(takes) / ours, _cells(few) / theirs


def _stage_rates(scratch: Path) -> tuple[float, ...]:
    """The stage is charged for all that it does, and credited only with the cells of the final matrix."""
    work, ours, theirs = scratch / "work", [], []
    for _ in range(4):
        shutil.rmtree(work)
        shutil.copytree(scratch / "ingested", work)
        ours.append(_cpu_seconds(lambda: vs.distances(work, metrics="dtw")))
        units = _units(work)
        few = units[0][:20]
        widths = [[np.ascontiguousarray(take[:, :k], np.float64) for take in few] for k in (13, _NARROW)]
        theirs += [[_cpu_seconds(partial(dtaidistance_matrix, each)) for each in widths] for _ in range(10)]
    return sum(map(_cells, units)) / min(ours), *(_cells(few) / np.min(theirs, axis=0))


def _units(work: Path) -> list[list[Floats]]:
    """For each prompt, the takes that the matrix is made of."""
    features, dtw = vs.open_result(work, "features"), vs.open_result(work, "distances/dtw")
    is_speech, mfcc = features.is_speech.values, features.mfcc.values
    aside = set(zip(dtw.set_aside_speaker.values, dtw.set_aside_unit.values, strict=True))
    names = ("utterance_speaker", "utterance_prompt", "frame_start", "frame_count")
    units: dict[str, list[Floats]] = {}
    for speaker, prompt, start, count in zip(*(features[name].values for name in names), strict=True):
        take = mfcc[start : start + count][speech_span(is_speech[start : start + count]), 1:]
        if len(take) and (speaker, prompt) not in aside:
            units.setdefault(prompt, []).append(as_aligned(take))
    pairs = sum(len(takes) * (len(takes) - 1) // 2 for takes in units.values())
    aligned = np.triu(dtw.shared_units.values, 1).sum()
    assert abs(pairs / aligned - 1) < 0.01, f"{pairs} pairs of takes are counted, and {aligned} were aligned"
    return list(units.values())


if __name__ == "__main__":
    print(strips.WIDTH, *_kernel_rates(), *_stage_rates(Path(sys.argv[1])))
