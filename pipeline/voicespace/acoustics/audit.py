"""What is doubtful about recordings that can be read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import has_sound

CLIPPED_SHARE = 0.002
LEAST_SPEECH_SECONDS, LEAST_SPEECH_SHARE = 0.2, 0.1
LEAST_SNR_DB = 10.0
NARROWER_DB = 20.0
NOT_SPEECH = "not speech"

# A sentence's spectrum changes by 0.1 to 0.4, and that of noise by about 0.01.
_LEAST_CHANGE, _NO_CHANGE = 0.03, 0.002
# One word in fifty is as steady as that, so a shorter take is judged with its speaker's others.
_SENTENCE_FRAMES, _USUALLY = 100, 2 / 3
# Fewer steady takes than this may be one word that the speaker repeated.
_FEWEST_STEADY_TAKES = 5
_LEAST_BREADTH = 0.03
_STEP_FRAMES, _FEWEST_STEPS = 5, 3


class Measures(NamedTuple):
    """What the audit needs to know of one utterance's spectrum. Each is NaN if there is too little sound."""

    # The top three mel bands against all of them, in dB, on the mean log spectrum of the speech.
    treble: float = np.nan
    # How much the spectrum's shape varies, whatever the level: 0 for a steady sound, and 1 at most.
    change: float = np.nan
    # The share of the power that lies outside the three strongest bands: about 0 for a tone.
    breadth: float = np.nan


def measure(power: Floats, speech: Mask) -> Measures:
    """From band powers of shape (frames, bands), and the frames that rise above the noise floor."""
    if not speech.any():
        return Measures(np.nan, *_shape(power[has_sound(power)]))
    spoken = power.compress(speech, axis=0)
    return Measures(_treble(spoken), *_shape(spoken))


def _treble(power: Floats) -> float:
    logs = np.einsum("ij->j", np.log(power)) / len(power)
    return float(10 / np.log(10) * (logs[-3:].sum() / 3 - logs.sum() / len(logs)))


def _shape(power: Floats) -> tuple[float, float]:
    """Return `change` and `breadth`, over the 50 ms steps that are at most 15 dB under the median step."""
    count = len(power) // _STEP_FRAMES
    if count < _FEWEST_STEPS:
        return np.nan, np.nan
    steps = np.einsum("ijk->ik", power[: count * _STEP_FRAMES].reshape(count, _STEP_FRAMES, -1))
    level = np.einsum("ij->i", steps).astype(np.float64)
    # Against the median and not the peak, so that a beep or a knock cannot speak for a whole take.
    usual = np.sort(level)[count // 2]
    weight = np.sqrt(np.minimum(level, usual)) * (level > usual / 30)
    weight /= weight.sum()
    # The roots of a step's shares have unit length, so their mean is shorter the more they differ.
    roots = (weight / np.sqrt(level)) @ np.sqrt(steps)
    steps.sort()
    return float(1 - roots @ roots), float(((weight / level) @ steps)[:-3].sum())


def flags(measures: Arrays, paths: NDArray[np.object_], speaker: Integers) -> NDArray[np.object_]:
    """The gravest doubt about each utterance, as `kind: detail`, or "" for none.

    `measures` has a column for each field of `Measures`, and `frame_count`, `speech_frames`, `snr`,
    `share_at_peak` and `fingerprint`. `speaker` numbers the speakers from 0.
    """
    speech, snr, at_peak = measures["speech_frames"], measures["snr"], measures["share_at_peak"]
    heard = measures["treble"][np.isfinite(measures["treble"])]
    shortfall = (np.median(heard) if len(heard) else 0) - measures["treble"]
    _, firsts, recording = np.unique(measures["fingerprint"], return_index=True, return_inverse=True)
    first = firsts[recording]
    tone, steady = measures["breadth"] < _LEAST_BREADTH, measures["change"] < _LEAST_CHANGE
    # Loud noise makes the spectrum of real speech steady too.
    steady &= (speech == 0) | (snr >= LEAST_SNR_DB) | (measures["change"] < _NO_CHANGE)
    count = np.bincount(speaker, tone | steady)
    usually = (count > _USUALLY * np.bincount(speaker)) & (count >= _FEWEST_STEADY_TAKES)
    sure = usually[speaker] | (speech >= _SENTENCE_FRAMES) | (measures["change"] < _NO_CHANGE)
    least_speech = np.maximum(LEAST_SPEECH_SECONDS * FRAME_RATE, LEAST_SPEECH_SHARE * measures["frame_count"])
    doubts = [
        (tone & sure, f"{NOT_SPEECH}: a tone", paths),
        (steady & sure, f"{NOT_SPEECH}: a steady sound, such as noise or a buzz", paths),
        (first != np.arange(len(first)), "duplicate: the same audio as {}", paths[first]),
        (at_peak > CLIPPED_SHARE, "clipping: {:.1%} of the samples are at the peak", at_peak),
        (snr < LEAST_SNR_DB, "low signal-to-noise ratio: {:.1f} dB", snr),
        (speech < least_speech, "little speech: {:.2f} s", speech / FRAME_RATE),
        (shortfall > NARROWER_DB, "narrow band: the top bands are {:.0f} dB under the corpus's", shortfall),
    ]
    found = np.full(len(paths), "", object)
    for doubted, text, detail in reversed(doubts):
        found[doubted] = [text.format(each) for each in detail[doubted]]
    return found
