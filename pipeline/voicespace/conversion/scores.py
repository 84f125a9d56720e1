"""How near converted speech is to the target: the paper's equations 4 to 8, and the scores of audio."""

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
    return np.asarray(np.sum(np.square(a - b), axis=1))


def by_sentence(values: Floats, lengths: Integers) -> Floats:
    """Sums over each sentence's frames."""
    return np.add.reduceat(values, starts_of(lengths))


def accumulated_distance(source: Floats, mapped: Floats, lengths: Integers) -> float:
    """Equation 4, averaged over sentences."""
    return float(by_sentence(squared_distances(source, mapped), lengths).mean())


def conversion_errors(
    source: Floats, converted: Floats, own: Floats, dtw: Floats, tree: Floats, lengths: Integers
) -> Floats:
    """Equations 5, 6 and 7, averaged over sentences. The last three are the source under a mapping.

    In 5 and 6 the numerator's mapping is the denominator's; in 7 it is `own`, which trained the conversion.
    """
    to_dtw, to_tree = squared_distances(source, dtw), squared_distances(source, tree)
    errors = np.column_stack([squared_distances(converted, mapped) for mapped in (dtw, tree, own)])
    scales = by_sentence(np.column_stack([to_dtw, to_tree, np.sqrt(to_dtw * to_tree)]), lengths)
    return np.asarray(np.mean(by_sentence(errors, lengths) / np.where(scales > 0, scales, np.nan), axis=0))


def rms(frames: Floats, lengths: Integers) -> Floats:
    """Equation 8 for each coefficient, averaged over sentences."""
    return np.asarray(np.sqrt(by_sentence(frames**2, lengths) / lengths[:, None]).mean(axis=0))


def distortion(converted: Sequence[Floats], target: Sequence[Floats]) -> float:
    """The mean frame distance along each sentence's DTW path, averaged over sentences."""
    return float(
        np.mean([warping_path(*pair).distances.mean() for pair in zip(converted, target, strict=True)])
    )


def margin(values: Floats) -> Floats:
    """Half the 95% t-interval of the mean over the first axis; NaN for a single value."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return np.asarray(stdtrit(len(values) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(values)))


class SentenceScores(NamedTuple):
    """In dB, cents, percent, and up to 1. `f0_rmse` is NaN if no frame is voiced in both readings."""

    mcd: float
    f0_rmse: float
    voicing_error: float
    similarity: float


def compare(heard: VoiceFrames, target: VoiceFrames) -> SentenceScores:
    """Align the speech frames of two readings by DTW on c1 to c24, and compare them along the path."""
    (x, f0), (y, target_f0) = _speech(heard), _speech(target)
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
    """Lin's concordance correlation (1989) of paired frames, averaged over the coefficients.

    It falls where a coefficient's course, mean or spread differs. So, unlike MCD, it does not reward
    speech that is smoothed toward the average, and it weighs the fine detail of the envelope as the coarse.
    """
    unpaired = x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2
    return float(np.mean(1 - np.mean((x - y) ** 2, axis=0) / np.maximum(unpaired, 1e-300)))


def character_error(heard: str, meant: str) -> float:
    """Edits that turn one text into the other, in percent of the characters meant; NaN if there are none.

    Case and punctuation do not count, and the spaces between words do.
    """
    heard, wanted = _normalise_text(heard), np.array(list(_normalise_text(meant)))
    if not len(wanted):
        return np.nan
    edits = positions = np.arange(len(wanted) + 1)
    for row, character in enumerate(heard, 1):
        edits = np.append(row, np.minimum(edits[1:] + 1, edits[:-1] + (wanted != character)))
        edits = np.minimum.accumulate(edits - positions) + positions
    return float(100 * edits[-1] / len(wanted))


def is_spelt_out(text: str) -> bool:
    """Whether a text has no digit and no sign, such as $ or %, that a reader says as words."""
    signs = set(text) - set("|~")
    return not any(c in "%&@§°" or unicodedata.category(c) in ("Nd", "Nl", "No", "Sc", "Sm") for c in signs)


def _speech(utterance: VoiceFrames) -> tuple[Floats, Floats]:
    """Audio in which no speech is found is compared whole, so that a failure cannot escape its score."""
    kept = utterance.is_speech if utterance.is_speech.any() else ~utterance.is_speech
    return utterance.mcep[kept, 1:], utterance.f0[kept]


def _normalise_text(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split())
