"""Why there are two fitters of Gaussian mixtures: each on the other's job."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from scipy.special import softmax
from scipy.stats import norm

from benchmarks.conversion import recordings
from benchmarks.measuring import Row
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.gaussians import fit_mixture
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion import pairings, voice
from voicespace.conversion.joint import fit_joint
from voicespace.conversion.scores import distortion

_LEARNING, _ROUNDS = 40, 25


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    source, target = (_speech(speaker) for speaker in ("bdl", "slt"))
    rng = np.random.default_rng(0)
    pairs = pairings.dtw_iterated(source[:_LEARNING], target[:_LEARNING], rng)
    x, y = np.concatenate(source)[pairs.source], np.concatenate(target)[pairs.target]
    full = fit_joint(x, y, 4, rng)
    mcd = DECIBELS * distortion([full.convert(frames) for frames in source[_LEARNING:]], target[_LEARNING:])
    yield Row("Conversion by 4 full components, MCD", mcd, "dB")
    for components in (16, 64, 256):
        weights, means, variances = fit_mixture(np.hstack([x, y]), components, rng)
        gaussians = norm(means[:, :24], np.sqrt(variances[:, :24]))
        scores = (gaussians.logpdf(frames[:, None]).sum(axis=2) for frames in source[_LEARNING:])
        converted = [softmax(each + np.log(weights), axis=1) @ means[:, 24:] for each in scores]
        yield Row(
            f"  by {components} diagonal ones", DECIBELS * distortion(converted, target[_LEARNING:]), "dB"
        )

    frames = np.concatenate([*source, *target], dtype=np.float32)[:, :13]
    times = []
    for fit in (
        partial(fit_mixture, frames),
        partial(fit_joint, frames[:, :6], frames[:, 6:], tolerance=-np.inf),
    ):
        start = time.process_time()
        fit(64, rng, rounds=_ROUNDS)
        times.append(time.process_time() - start)
    yield Row(
        "A background of 64 components, full against diagonal, in time", times[1] / times[0], "×", least=2
    )


def _speech(speaker: str) -> list[Floats]:
    utterances = (voice.analyse(*soundfile.read(file)) for file in recordings("arctic", speaker)[:60])
    return [utterance.mcep[utterance.is_speech, 1:] for utterance in utterances]
