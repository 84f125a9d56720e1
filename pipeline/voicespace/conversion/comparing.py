"""Scores of one sentence of converted audio, against the target's reading of it."""

import unicodedata
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.warping import warping_path
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion.backends.base import Utterance


class Scores(NamedTuple):
    """In dB, cents, percent, and up to 1. `f0_rmse` is NaN if no frame is voiced in both readings."""

    mcd: float
    f0_rmse: float
    voicing_error: float
    similarity: float


def compare(heard: Utterance, target: Utterance) -> Scores:
    """Align the speech frames of two readings by DTW on c1 to c24, and compare them along the path."""
    (x, f0), (y, target_f0) = _speech(heard), _speech(target)
    path = warping_path(x, y)
    f0, target_f0 = f0[path.rows], target_f0[path.columns]
    both = (f0 > 0) & (target_f0 > 0)
    cents = 1200 * np.log2(f0[both] / target_f0[both])
    return Scores(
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


def cosine(a: Floats, b: Floats) -> float:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return float(a @ b / np.sqrt((a @ a) * (b @ b)))


def character_error(heard: str, meant: str) -> float:
    """Edits that turn one text into the other, in percent of the characters meant; NaN if there are none.

    Case and punctuation do not count, and the spaces between words do.
    """
    heard, wanted = _plain(heard), np.array(list(_plain(meant)))
    if not len(wanted):
        return np.nan
    edits = positions = np.arange(len(wanted) + 1)
    for row, character in enumerate(heard, 1):
        edits = np.append(row, np.minimum(edits[1:] + 1, edits[:-1] + (wanted != character)))
        edits = np.minimum.accumulate(edits - positions) + positions
    return float(100 * edits[-1] / len(wanted))


def _speech(utterance: Utterance) -> tuple[Floats, Floats]:
    """Audio in which no speech is found is compared whole, so that a failure cannot escape its score."""
    kept = utterance.is_speech if utterance.is_speech.any() else ~utterance.is_speech
    return utterance.mcep[kept, 1:], utterance.f0[kept]


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split())
