"""Describe takes by vectors in which speakers can be compared."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of, unit_length, whitening
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.identity.tuning import LEAST_SHRINKAGE

RATE = 16000
BINS = 80

Family = Literal["wespeaker", "3d-speaker"]

_WINDOW = 400
_HOP = 160
_FFT = 512
_PRE_EMPHASIS = 0.97
_LOWEST_HZ = 20
# WeSpeaker gives Kaldi 16-bit samples and asks for a Hamming window. 3D-Speaker keeps Povey's, the default.
_WINDOWS = {"wespeaker": 2**15 * np.hamming(_WINDOW), "3d-speaker": np.hanning(_WINDOW) ** 0.85}

# The length of a `take_vector`.
DIMS = 4 * COEFFICIENTS - 2 + COEFFICIENTS * (COEFFICIENTS - 1) // 2

_TINY = 1e-6
_LITTLE = 0.05 * np.eye(COEFFICIENTS)
_UPPER = ~np.tri(COEFFICIENTS, dtype=bool)


def _triangles() -> Floats:
    """Return Kaldi's triangular mel filters. Shape (FFT bins, `BINS`)."""
    mels = np.log1p(np.fft.rfftfreq(_FFT, 1 / RATE) / 700)
    centres, step = np.linspace(np.log1p(_LOWEST_HZ / 700), mels[-1], BINS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / step, 0), np.float32)


_TRIANGLES = _triangles()


def filterbank(samples: Floats, family: Family) -> Floats:
    """Return Kaldi's log mel energies of samples at `RATE`, minus their mean. Shape (frames, `BINS`).

    Windows are 25 ms long, every 10 ms. `family` selects the window and the scale of the samples: Hamming at
    16-bit scale for "wespeaker", and Povey's at unit scale for "3d-speaker".
    """
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(np.float32), _WINDOW)[::_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(scipy.fft.rfft(frames * _WINDOWS[family].astype(np.float32), _FFT)) ** 2
    energies = np.log(np.maximum(power @ _TRIANGLES, np.finfo(np.float32).eps))
    return np.asarray(energies - energies.mean(axis=0))


def take_vector(mfcc: Floats, is_speech: Mask) -> Floats:
    """Return a vector of `DIMS` statistics of a take's speech frames, which does not depend on the gain.

    They are the mean of all frames and of the louder half, each coefficient's spread and rate of
    change, and the matrix logarithm of the coefficients' correlations. The means keep the channel,
    since a take filed under the wrong id was also recorded elsewhere.
    """
    mean, loud, covariance, change = _moments(mfcc, is_speech)
    spread = np.sqrt(covariance.diagonal()) + _TINY
    # Drawn toward no correlation, so that a short take has a logarithm too.
    values, axes = np.linalg.eigh(0.95 * covariance / (spread[:, None] * spread) + _LITTLE)
    logarithm = (axes * np.log(values)) @ axes.T
    parts = [mean[1:], loud[1:], np.log(spread), np.log((change + _TINY) / spread), logarithm[_UPPER]]
    return np.concatenate(parts, dtype=np.float32)


def _moments(mfcc: Floats, is_speech: Mask) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the speech's mean, its louder half's mean, its covariance, and the deviation of its changes."""
    spoken = mfcc.compress(is_speech, axis=0).astype(np.float64)
    is_loud = spoken[:, 0] >= np.sort(spoken[:, 0])[len(spoken) // 2]
    loud = is_loud @ spoken / np.count_nonzero(is_loud)
    changes = (mfcc[2:] - mfcc[:-2]).compress(is_speech[1:-1], axis=0).astype(np.float64)
    mean = np.einsum("ij->j", spoken) / len(spoken)
    spoken -= mean
    changes -= np.einsum("ij->j", changes) / len(changes)
    change = np.sqrt(np.einsum("ij,ij->j", changes, changes) / len(changes))
    return mean, loud, spoken.T @ spoken / len(spoken), change


def speaker_sums(vectors: Floats, speaker: Integers) -> tuple[Integers, Floats]:
    """Return the number of non-zero vectors that each speaker has, and their sum.

    Args:
        speaker: For each vector, a number from 0 up, in order and with none left out.
    """
    firsts = np.flatnonzero(np.diff(speaker, prepend=-1))
    counts = np.add.reduceat(vectors.any(axis=1), firsts, dtype=np.int64)
    return counts, np.add.reduceat(vectors, firsts, dtype=np.float64)


def agreement(counts: Integers, sums: Floats) -> Floats:
    """Return the mean cosine between two of each speaker's unit vectors, or NaN if there is only one.

    The arguments come from `speaker_sums`.
    """
    return np.asarray(
        (np.square(sums).sum(axis=1) - counts) / np.where(counts > 1, counts**2 - counts, np.nan)
    )


class Scatter(NamedTuple):
    """The scatter statistics of `take_vector`s. Each field is a sum, so blocks of speakers can be added.

    Attributes:
        repeats: The takes beyond each speaker's first.
        within: The outer products of the vectors, each less its speaker's mean.
    """

    takes: int
    repeats: int
    within: Floats
    total: Floats
    squares: Floats

    @classmethod
    def of(cls, vectors: Floats, speaker: Integers) -> "Scatter":
        """Compute the statistics of vectors that are sorted by `speaker`, which is numbered from 0."""
        exact = vectors[:, :DIMS].astype(np.float64)
        counts, sums = speaker_sums(exact, speaker)
        residuals = exact - (sums / counts[:, None])[speaker]
        repeats = len(exact) - len(counts)
        return cls(len(exact), repeats, residuals.T @ residuals, exact.sum(axis=0), (exact**2).sum(axis=0))

    def plus(self, other: "Scatter", sign: int = 1) -> "Scatter":
        """Return the sum of two sets of statistics, or their difference if `sign` is -1."""
        return Scatter._make(a + sign * b for a, b in zip(self, other, strict=True))  # type: ignore[operator]

    @property
    def shrinkage(self) -> float:
        """How far the within-speaker covariance is shrunk toward its diagonal, from 0.1 to 1.

        It is `DIMS` / (`DIMS` + `repeats`), and at least `LEAST_SHRINKAGE`.
        """
        return float(max(DIMS / (DIMS + self.repeats), LEAST_SHRINKAGE))

    def whitening(self) -> Floats:
        """Return the matrix that whitens the within-speaker covariance, which discounts the words said.

        The covariance is shrunk toward its diagonal, more so with fewer takes. Otherwise it would fit the
        mislabelled takes themselves, and hide them.
        """
        within = self.within / max(self.repeats, 1)
        overall = self.squares / self.takes - (self.total / self.takes) ** 2
        diagonal = np.maximum(within.diagonal(), 0.1 * overall) + _TINY
        return whitening((1 - self.shrinkage) * within, self.shrinkage * diagonal)


class Space(NamedTuple):
    """A projection for comparing takes by cosine. Its input is a `take_vector` followed by any embedding.

    Attributes:
        mean: The mean of the speakers' means, so that one speaker with most of the takes is not the origin.
        share: The weight of the embedding in the cosine between two projected takes.
    """

    mean: Floats
    whitening: Floats
    share: float
    scatter: Scatter

    @classmethod
    def fit(cls, blocks: Iterable[tuple[Floats, Integers]]) -> "Space":
        """Fit the mean and whitening to blocks of whole speakers, each as (vectors, speaker numbers).

        Every speaker counts equally in the mean. The embedding's `share` is 0 until `fit_share` sets it.
        """
        scatter = None
        totals = []
        present = []
        for vectors, speaker in blocks:
            own = Scatter.of(vectors, speaker)
            scatter = scatter.plus(own) if scatter else own
            parts = [speaker_sums(part, speaker) for part in np.hsplit(vectors, [DIMS])]
            totals.append(np.concatenate([(1 / counts.clip(1)) @ sums for counts, sums in parts]))
            present.append([np.count_nonzero(counts) for counts, _ in parts])
        assert scatter
        speakers = np.repeat(np.sum(present, axis=0).clip(1), [DIMS, len(totals[0]) - DIMS])
        return cls(np.sum(totals, axis=0) / speakers, scatter.whitening(), 0.0, scatter)

    def fit_share(self, vectors: Floats, speaker: Integers) -> "Space":
        """Return a copy that weights statistics and embeddings by the square of their `_separation`.

        If neither part separates the speakers, `share` is a half.
        """
        own, embedded = (_separation(part, speaker) ** 2 for part in self.parts(vectors))
        return self._replace(share=embedded / (own + embedded) if own + embedded else 0.5)

    def parts(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Return the whitened statistics and the centred embeddings of takes, each at unit length.

        A take with no embedding keeps its zeros.
        """
        own, embedded = np.hsplit(vectors - self.mean, [DIMS])
        # Trained embeddings are made to be compared by cosine, and are only centred.
        embedded = embedded * vectors[:, DIMS:].any(axis=1, keepdims=True)
        return unit_length(own @ self.whitening), unit_length(embedded)

    def project(self, vectors: Floats) -> Floats:
        """Return a unit vector for each take: its two `parts`, weighted by `share` and concatenated."""
        own, embedded = self.parts(vectors)
        joined = np.hstack([own * (1 - self.share) ** 0.5, embedded * self.share**0.5])
        return unit_length(joined).astype(np.float32)

    def pulls(self, vectors: Floats, speaker: Integers) -> Floats:
        """Return the rank-one correction that removes each take from the whitening. Shape (takes, `DIMS`).

        In a small corpus, a mislabelled take biases the whitening enough to hide itself. Without the take,
        the product of two projected vectors would be a·b + (a·p)(b·p), where p is the take's correction
        (Sherman and Morrison). `vectors` must hold all the takes of its speakers.
        """
        counts, sums = (each[speaker] for each in speaker_sums(vectors[:, :DIMS], speaker))
        residuals = (vectors[:, :DIMS] - sums / counts[:, None]) @ self.whitening
        weights = (1 - self.scatter.shrinkage) / max(self.scatter.repeats, 1) * counts / (counts - 1).clip(1)
        weights /= np.maximum(1 - weights * np.square(residuals).sum(axis=1), 0.05)
        return np.asarray(np.sqrt(weights)[:, None] * residuals, np.float32)

    def without(self, vectors: Floats) -> "Space":
        """Return a copy whose whitening is refitted without these takes of one speaker.

        If the takes are fewer than a thousandth of the scatter's `repeats`, this space is returned unchanged.
        """
        # So few change nothing, and a large corpus has too many speakers to refit for each.
        if len(vectors) < 0.001 * self.scatter.repeats:
            return self
        rest = self.scatter.plus(Scatter.of(vectors, np.zeros(len(vectors), int)), -1)
        return self._replace(whitening=rest.whitening())


def _separation(vectors: Floats, speaker: Integers) -> float:
    """Return how well vectors separate speakers, or 0 if they do not.

    This is the mean within-speaker cosine, divided by the root mean square cosine between any two takes.

    The result is also 0 if no speaker has two vectors.
    """
    counts, sums = speaker_sums(vectors, speaker)
    if counts.max() < 2:
        return 0.0
    deviation = float(np.linalg.norm(vectors.T @ vectors) / counts.sum())
    return max(float(np.nanmean(agreement(counts, sums))), 0.0) / deviation


def own_and_strangers(
    vectors: Floats, speaker: Integers, speech: Integers, wanted: int
) -> tuple[Floats, Floats]:
    """Split each speaker's takes in two, and return same-speaker and different-speaker cosine distances.

    Each distance is from one speaker's first part to a speaker's remaining takes. Distances grow as speech
    gets shorter, so the first part has about the amount `wanted`, up to half of the speaker's speech.

    The first array has a distance for each speaker, and the second for each ordered pair of different
    speakers. With fewer than two speakers, each is a single NaN.

    Args:
        vectors: A unit vector for each take. Each speaker has two or more, which stand together.
        speech: The amount of speech in each take.
    """
    _, firsts, speaker = np.unique(speaker, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        return np.full(1, np.nan), np.full(1, np.nan)
    middle = starts_of(speech) - starts_of(speech)[firsts][speaker] + speech / 2
    is_part = middle < np.minimum(wanted, np.bincount(speaker, speech) / 2)[speaker]
    is_part[firsts] = True
    part, rest = (unit_length(speaker_sums(vectors[rows], speaker[rows])[1]) for rows in (is_part, ~is_part))
    distance = 1 - part @ rest.T
    return distance.diagonal(), distance[~np.eye(len(firsts), dtype=bool)]
