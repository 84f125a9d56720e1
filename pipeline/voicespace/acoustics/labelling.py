"""Phones, from times in seconds to a label for each frame."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of
from voicespace.acoustics.mfcc import FRAME_RATE, WINDOW_SECONDS


def frames_at(seconds: Floats) -> Integers:
    """For each time, the first frame whose centre is not before it."""
    return np.ceil((seconds - WINDOW_SECONDS / 2) * FRAME_RATE - 1e-6).clip(0).astype(np.int64)


def paint_phones(phones: Floats, phone: Integers, onset: Mask) -> None:
    """Give each frame the phone at its centre, and mark each phone's first frame.

    A row of `phones` has a start and an end in seconds, the first frame and the length of its
    utterance, and the phone's number.
    """
    at, length, number = phones[:, 2:].astype(np.int64).T
    first, last = frames_at(phones[:, 0]), np.minimum(frames_at(phones[:, 1]), length)
    count = np.maximum(last - first, 0)
    phone[np.repeat(at + first - starts_of(count), count) + np.arange(count.sum())] = np.repeat(number, count)
    onset[(at + first)[count > 0]] = True
