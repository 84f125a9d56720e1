"""Faults that only the samples show, at the file's own rate: gaps, flat tops, a cut band, cut ends."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.speech import runs
from voicespace.checking import tuning

# Power is taken in blocks of 2 ms. A gap lasts 8 ms to a second, and an end is judged over 30 ms.
_BLOCKS_A_SECOND, _GAP, _SIDE, _END = 500, (4, 500), 4, 15
_WINDOWS, _BINS = 96, 128


class SoundFaults(NamedTuple):
    # Gaps within the speech: how many, and where the longest starts and how long it is, in seconds.
    gaps: float = 0
    gap_at: float = np.nan
    gap_seconds: float = np.nan
    # The 99.9th percentile of the samples' magnitude over the 98.5th.
    crest: float = np.nan
    # Where the spectrum falls off for good, in Hz; half the rate if it does not.
    cliff: float = np.nan
    # The power of the file's first and last moments, in dBFS.
    head: float = np.nan
    tail: float = np.nan


def examine(samples: Floats, rate: int, level: float, noise: float) -> SoundFaults:
    """`level` and `noise` are those of the speech and its background, in dBFS."""
    size = max(rate // _BLOCKS_A_SECOND, 2)
    if len(samples) < max(2 * _END * size, 2 * _BINS):
        return SoundFaults()
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1) + 1e-20
    floor = min(
        level - tuning.GAP_UNDER_SPEECH_DB, max(noise - tuning.GAP_UNDER_NOISE_DB, tuning.DITHER_DBFS)
    )
    starts, lengths = (each * size / rate for each in _gaps(power / 10 ** (level / 10), floor - level))
    places = [int(share * len(samples)) for share in (0.985, 0.999)]
    high, highest = np.partition(np.abs(samples), places)[places]
    return SoundFaults(
        len(starts),
        starts[lengths.argmax()] if len(starts) else np.nan,
        lengths.max(initial=0),
        highest / high if high else np.nan,
        _cliff(samples) * rate / 2,
        *(10 * np.log10(end.mean()) for end in (power[:_END], power[-_END:])),
    )


def _gaps(power: Floats, floor_db: float) -> tuple[Floats, Floats]:
    """The first block and length of each silence that begins and ends at once. The speech's power is 1.

    A stop's closure fades in, and a noise gate shuts only once the speech has faded.
    """
    first, after = runs(power < 10 ** (floor_db / 10))
    length = after - first
    inner = (first > _SIDE) & (after < len(power) - _SIDE) & (length >= _GAP[0]) & (length <= _GAP[1])
    first, after, beyond = first[inner], after[inner], np.arange(1, _SIDE)
    # The block at each edge may be partly silent, so the sides begin beyond it. Shape (2, gaps, blocks).
    sides = power[np.array([first[:, None] - 1 - beyond, after[:, None] + beyond])]
    levels = 10 * np.log10(sides.mean(axis=2))
    fall = 10 * np.log10(sides[:, :, 0].min(axis=0) / power[(first + after) // 2])
    sudden = (levels.max(axis=0) > -tuning.LOUDER_SIDE_DB) & (levels.min(axis=0) > -tuning.WEAKER_SIDE_DB)
    sudden &= fall > tuning.FALL_DB
    return first[sudden].astype(float), (after - first)[sudden].astype(float)


def _cliff(samples: Floats) -> float:
    """The lowest frequency, as a share of the highest, where the spectrum falls steeply and stays low."""
    starts = np.linspace(0, len(samples) - 2 * _BINS, _WINDOWS).astype(int)
    pieces = samples[starts[:, None] + np.arange(2 * _BINS)] * np.blackman(2 * _BINS).astype(np.float32)
    level = 10 * np.log10(np.square(np.abs(scipy.fft.rfft(pieces))).mean(axis=0) + 1e-30)
    beyond = np.maximum.accumulate(level[::-1])[::-1]
    bins = np.arange(_BINS // 8, _BINS - _BINS // 8)
    falls = beyond[bins - 1 - bins // 10] - beyond[bins + 1 + bins // 10]
    return float(bins[falls.argmax()] / _BINS) if falls.max() > tuning.CLIFF_DB else 1.0
