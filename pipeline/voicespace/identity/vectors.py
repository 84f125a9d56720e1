"""Describe takes by vectors in which speakers can be compared."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of, unit_length, whitening
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.identity.tuning import LEAST_SHRINKAGE

RATE, BINS = 16000, 80

Family = Literal["wespeaker", "3d-speaker"]

_WINDOW, _HOP, _FFT = 400, 160, 512
_PRE_EMPHASIS, _LOWEST_HZ = 0.97, 20
# WeSpeaker gives Kaldi 16-bit samples and asks for a Hamming window. 3D-Speaker keeps Povey's, the default.
_WINDOWS = {"wespeaker": 2**15 * np.hamming(_WINDOW), "3d-speaker": np.hanning(_WINDOW) ** 0.85}


def _triangles() -> Floats:
    mels = np.log1p(np.fft.rfftfreq(_FFT, 1 / RATE) / 700)
    centres, step = np.linspace(np.log1p(_LOWEST_HZ / 700), mels[-1], BINS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / step, 0), np.float32)


_TRIANGLES = _triangles()


def filterbank(samples: Floats, family: Family) -> Floats:
    """The log energies of samples at `RATE`, less their mean over time. Shape (frames, `BINS`)."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(np.float32), _WINDOW)[::_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(scipy.fft.rfft(frames * _WINDOWS[family].astype(np.float32), _FFT)) ** 2
    energies = np.log(np.maximum(power @ _TRIANGLES, np.finfo(np.float32).eps))
    return np.asarray(energies - energies.mean(axis=0))


# The length of a `take_vector`.
DIMS = 4 * COEFFICIENTS - 2 + COEFFICIENTS * (COEFFICIENTS - 1) // 2

_TINY = 1e-6
_LITTLE, _UPPER = 0.05 * np.eye(COEFFICIENTS), ~np.tri(COEFFICIENTS, dtype=bool)


def take_vector(mfcc: Floats, is_speech: Mask) -> Floats:
    """The statistics of a take's speech frames. The gain does not change them.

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
    """The number of vectors that each speaker has, and their sum. Zeros stand for no vector.

    Args:
        speaker: For each vector, a number from 0 up, in order and with none left out.
    """
    firsts = np.flatnonzero(np.diff(speaker, prepend=-1))
    counts = np.add.reduceat(vectors.any(axis=1), firsts, dtype=np.int64)
    return counts, np.add.reduceat(vectors, firsts, dtype=np.float64)


def agreement(counts: Integers, sums: Floats) -> Floats:
    """For each speaker, the mean cosine between two of their unit vectors. NaN if they have only one."""
    return np.asarray(
        (np.square(sums).sum(axis=1) - counts) / np.where(counts > 1, counts**2 - counts, np.nan)
    )


class Scatter(NamedTuple):
    """How `take_vector`s vary. Each field is a sum, so blocks of whole speakers can be added.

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
        exact = vectors[:, :DIMS].astype(np.float64)
        counts, sums = speaker_sums(exact, speaker)
        residuals = exact - (sums / counts[:, None])[speaker]
        repeats = len(exact) - len(counts)
        return cls(len(exact), repeats, residuals.T @ residuals, exact.sum(axis=0), (exact**2).sum(axis=0))

    def plus(self, other: "Scatter", sign: int = 1) -> "Scatter":
        return Scatter._make(a + sign * b for a, b in zip(self, other, strict=True))  # type: ignore[operator]

    @property
    def shrinkage(self) -> float:
        return float(max(DIMS / (DIMS + self.repeats), LEAST_SHRINKAGE))

    def whitening(self) -> Floats:
        """A matrix that discounts the ways in which one speaker's takes differ, such as by their words.

        The covariance within speakers is drawn toward its diagonal, the more the fewer takes there are.
        Otherwise it would learn the misfiled takes themselves, and hide them.
        """
        within = self.within / max(self.repeats, 1)
        overall = self.squares / self.takes - (self.total / self.takes) ** 2
        diagonal = np.maximum(within.diagonal(), 0.1 * overall) + _TINY
        return whitening((1 - self.shrinkage) * within, self.shrinkage * diagonal)


class Space(NamedTuple):
    """Where takes are compared by cosine. A vector is a `take_vector`, followed by any embedding.

    Attributes:
        mean: Of the speakers' means, so that one speaker with most of the takes is not the origin.
        share: Of the embedding, in the cosine between two projected takes.
    """

    mean: Floats
    whitening: Floats
    share: float
    scatter: Scatter

    @classmethod
    def fit(cls, blocks: Iterable[tuple[Floats, Integers]]) -> "Space":
        """From blocks of whole speakers: their takes' vectors, and their numbers within the block."""
        scatter, totals, heard = None, [], []
        for vectors, speaker in blocks:
            own = Scatter.of(vectors, speaker)
            scatter = scatter.plus(own) if scatter else own
            parts = [speaker_sums(part, speaker) for part in np.hsplit(vectors, [DIMS])]
            totals.append(np.concatenate([(1 / counts.clip(1)) @ sums for counts, sums in parts]))
            heard.append([np.count_nonzero(counts) for counts, _ in parts])
        assert scatter
        speakers = np.repeat(np.sum(heard, axis=0).clip(1), [DIMS, len(totals[0]) - DIMS])
        return cls(np.sum(totals, axis=0) / speakers, scatter.whitening(), 0.0, scatter)

    def fit_share(self, vectors: Floats, speaker: Integers) -> "Space":
        """With each kind of vector counting by the square of how well it tells these speakers apart."""
        own, embedded = (_separation(part, speaker) ** 2 for part in self.parts(vectors))
        return self._replace(share=embedded / (own + embedded) if own + embedded else 0.5)

    def parts(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The two kinds of vector, each of unit length. A take with no embedding keeps its zeros."""
        own, embedded = np.hsplit(vectors - self.mean, [DIMS])
        # Trained embeddings are made to be compared by cosine, and are only centred.
        embedded = embedded * vectors[:, DIMS:].any(axis=1, keepdims=True)
        return unit_length(own @ self.whitening), unit_length(embedded)

    def project(self, vectors: Floats) -> Floats:
        """Unit vectors."""
        own, embedded = self.parts(vectors)
        joined = np.hstack([own * (1 - self.share) ** 0.5, embedded * self.share**0.5])
        return unit_length(joined).astype(np.float32)

    def pulls(self, vectors: Floats, speaker: Integers) -> Floats:
        """How each take of some whole speakers bent the whitening, which hides a stray in a small corpus.

        Without a take, the product of two projected vectors would be a·b + (a·p)(b·p), where p is its
        pull (Sherman and Morrison). It has `DIMS` numbers.
        """
        counts, sums = (each[speaker] for each in speaker_sums(vectors[:, :DIMS], speaker))
        residuals = (vectors[:, :DIMS] - sums / counts[:, None]) @ self.whitening
        weights = (1 - self.scatter.shrinkage) / max(self.scatter.repeats, 1) * counts / (counts - 1).clip(1)
        weights /= np.maximum(1 - weights * np.square(residuals).sum(axis=1), 0.05)
        return np.asarray(np.sqrt(weights)[:, None] * residuals, np.float32)

    def without(self, vectors: Floats) -> "Space":
        """The space as it would be whitened without these takes of one speaker."""
        # So few change nothing, and a large corpus has too many speakers to refit for each.
        if len(vectors) < 0.001 * self.scatter.repeats:
            return self
        rest = self.scatter.plus(Scatter.of(vectors, np.zeros(len(vectors), int)), -1)
        return self._replace(whitening=rest.whitening())


def _separation(vectors: Floats, speaker: Integers) -> float:
    """The mean `agreement`, in standard deviations of the cosine between any two takes: 0 if useless."""
    counts, sums = speaker_sums(vectors, speaker)
    if counts.max() < 2:
        return 0.0
    deviation = float(np.linalg.norm(vectors.T @ vectors) / counts.sum())
    return max(float(np.nanmean(agreement(counts, sums))), 0.0) / deviation


def own_and_strangers(
    vectors: Floats, speaker: Integers, speech: Integers, wanted: int
) -> tuple[Floats, Floats]:
    """Cosine distances from a part of each speaker's takes to the rest of them, and to each other's rest.

    Little speech is far from everyone, so the part has about as much as is `wanted`, up to half of all.

    Args:
        vectors: A unit vector for each take. Each speaker has two or more, which stand together.
        speech: The amount in each take.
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
