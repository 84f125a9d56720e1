"""Phones, from times in seconds to a label for each frame."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import FRAME_RATE, WINDOW_SECONDS


@kernel
def frame_at(seconds: float) -> int:
    """The first frame whose centre is not before this time."""
    return max(int(np.ceil((seconds - WINDOW_SECONDS / 2) * FRAME_RATE - 1e-6)), 0)


@kernel
def paint_phones(phones: Floats, phone: Integers, onset: Mask) -> None:
    """Give each frame the phone at its centre, and mark each phone's first frame.

    A row of `phones` has a start and an end in seconds, the first frame and the length of its
    utterance, and the phone's number.
    """
    for start, end, at, length, number in phones:
        first, last = int(at) + frame_at(start), int(at) + min(frame_at(end), int(length))
        if first < last:
            phone[first:last], onset[first] = number, True
