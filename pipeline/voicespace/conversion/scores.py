"""Score how near converted speech is to the target: the paper's equations 4 to 8, and scores of audio."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from voicespace.acoustics.alignment import warping_path
from voicespace.acoustics.arrays import Floats, Integers, starts_of
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion.backends import VoiceFrames


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Return the squared Euclidean distance between each row of `a` and the same row of `b`."""
    return np.asarray(np.sum(np.square(a - b), axis=1))


def by_sentence(values: Floats, lengths: Integers) -> Floats:
    """Sum per-frame values within each sentence, given the sentences' lengths."""
    return np.add.reduceat(values, starts_of(lengths))


def accumulated_distance(source: Floats, mapped: Floats, lengths: Integers) -> float:
    """Return the summed squared distance from source to mapped frames, averaged over sentences (eq. 4)."""
    return float(by_sentence(squared_distances(source, mapped), lengths).mean())


def conversion_errors(
    source: Floats, converted: Floats, own: Floats, dtw: Floats, tree: Floats, lengths: Integers
) -> Floats:
    """Return the paper's three normalised conversion errors (equations 5 to 7), averaged over sentences.

    `dtw`, `tree` and `own` are the source frames under the DTW mapping, the svqTree mapping, and the mapping
    that trained the conversion. Equations 5 and 6 divide the converted frames' squared error against `dtw` or
    `tree` by the source's. Equation 7 divides the error against `own` by the geometric mean of the source's
    two errors.

    An error is NaN if its divisor is 0 in any sentence.
    """
    to_dtw = squared_distances(source, dtw)
    to_tree = squared_distances(source, tree)
    errors = np.column_stack([squared_distances(converted, mapped) for mapped in (dtw, tree, own)])
    scales = by_sentence(np.column_stack([to_dtw, to_tree, np.sqrt(to_dtw * to_tree)]), lengths)
    return np.asarray(np.mean(by_sentence(errors, lengths) / np.where(scales > 0, scales, np.nan), axis=0))


def rms(frames: Floats, lengths: Integers) -> Floats:
    """Return each coefficient's root mean square within a sentence, averaged over sentences (eq. 8)."""
    return np.asarray(np.sqrt(by_sentence(frames**2, lengths) / lengths[:, None]).mean(axis=0))


def distortion(converted: Sequence[Floats], target: Sequence[Floats]) -> float:
    """Return the mean frame distance along each sentence pair's DTW path, averaged over sentences."""
    return float(
        np.mean([warping_path(*pair).distances.mean() for pair in zip(converted, target, strict=True)])
    )


def margin(values: Floats) -> Floats:
    """Return the half-width of the 95% t-interval of the mean over the first axis, or NaN for one value."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return np.asarray(stdtrit(len(values) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(values)))


class SentenceScores(NamedTuple):
    """Mel-cepstral distortion in dB, F0 error in cents, voicing error in percent, and `concordance`.

    `f0_rmse` is NaN if no frame is voiced in both readings.
    """

    mcd: float
    f0_rmse: float
    voicing_error: float
    similarity: float


def compare(reading: VoiceFrames, target: VoiceFrames) -> SentenceScores:
    """Align the speech frames of two readings by DTW on c1 to c24, and compare them along the path.

    The scores are the mel-cepstral distortion, the F0 error where both are voiced, the voicing error and the
    `concordance`. If a reading has no speech frames, all its frames are used.
    """
    (x, f0), (y, target_f0) = _speech(reading), _speech(target)
    path = warping_path(x, y)
    f0, target_f0 = f0[path.rows], target_f0[path.columns]
    both = (f0 > 0) & (target_f0 > 0)
    cents = 1200 * np.log2(f0[both] / target_f0[both])
    return SentenceScores(
        float(DECIBELS * path.distances.mean()),
        float(np.sqrt(np.mean(cents**2))) if both.any() else np.nan,
        float(100 * np.mean((f0 > 0) != (target_f0 > 0))),
        concordance(x[path.rows], y[path.columns]),
    )


def concordance(x: Floats, y: Floats) -> float:
    """Return Lin's concordance correlation (1989) of paired frames, averaged over the coefficients.

    It falls if a coefficient's trajectory, mean or spread differs. So, unlike MCD, it does not reward
    over-smoothed speech, and it weights the fine and the coarse detail of the envelope equally.
    """
    unpaired = x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2
    return float(np.mean(1 - np.mean((x - y) ** 2, axis=0) / np.maximum(unpaired, 1e-300)))


def character_error(transcript: str, reference: str) -> float:
    """Return the character error rate of a transcript in percent, or NaN if the reference is empty.

    Case and punctuation do not count, and the spaces between words do.

    The rate is the edit distance over the reference's length, and can exceed 100.
    """
    transcript = _normalise_text(transcript)
    wanted = np.array(list(_normalise_text(reference)))
    if not len(wanted):
        return np.nan
    edits = positions = np.arange(len(wanted) + 1)
    for row, character in enumerate(transcript, 1):
        edits = np.append(row, np.minimum(edits[1:] + 1, edits[:-1] + (wanted != character)))
        edits = np.minimum.accumulate(edits - positions) + positions
    return float(100 * edits[-1] / len(wanted))


def is_spelt_out(text: str) -> bool:
    """Return whether a text has no digit and no sign, such as $ or %, that a reader would say as words.

    The signs are %, &, @, §, °, and all currency and mathematical symbols except | and ~.
    """
    signs = set(text) - set("|~")
    return not any(c in "%&@§°" or unicodedata.category(c) in ("Nd", "Nl", "No", "Sc", "Sm") for c in signs)


def _speech(utterance: VoiceFrames) -> tuple[Floats, Floats]:
    """Return c1 to c24 and F0 of the speech frames.

    If no speech was found, all frames are returned, so that a failed conversion is still scored.
    """
    kept = utterance.is_speech if utterance.is_speech.any() else ~utterance.is_speech
    return utterance.mcep[kept, 1:], utterance.f0[kept]


def _normalise_text(text: str) -> str:
    """Return a text in lower case, without punctuation, and with single spaces between its words.

    The text is NFKC-normalised. Apostrophes are deleted, and other punctuation and symbols become spaces.
    """
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split())
