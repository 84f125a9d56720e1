"""Carry labels from one take of a prompt to another, along their DTW path."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.acoustics.speech import speech_span
from voicespace.acoustics.warping import warping_path

Take = tuple[Floats, Mask]


def centred_span(frames: Floats, speech: Mask) -> Floats:
    """The speech span less its mean, which would otherwise stand between two microphones."""
    return np.asarray(frames[speech_span(speech)] - frames[speech].mean(axis=0))


def correspond(take: Take, donors: Sequence[Take]) -> tuple[int, Integers]:
    """The donor that aligns best, and its frame for each of the take's: -1 outside the speech span."""
    own = _alignable(take)
    paths = [warping_path(own, _alignable(donor)) for donor in donors]
    best = int(np.argmin([path.distances.mean() for path in paths]))
    frames = np.full(len(take[1]), -1)
    frames[speech_span(take[1])] = paths[best].nearest() + speech_span(donors[best][1]).start
    return best, frames


def _alignable(take: Take) -> Floats:
    """Cepstra with c0 and their slopes: loudness and change mark the edges of phones in any voice."""
    frames = centred_span(*take)
    padded = np.pad(frames, [(2, 2), (0, 0)], "edge")
    return np.hstack([frames, (padded[4:] - padded[:-4]) / 2])


def carry_phones(frames: Integers, phone: Integers, onset: Mask) -> tuple[Integers, Mask]:
    """The donor's phones and onsets, on the frames that `correspond` matched."""
    carried = np.where(frames >= 0, phone[frames], -1)
    segment = np.where(carried >= 0, np.cumsum(onset)[frames], -1)
    return carried, (carried >= 0) & (np.diff(segment, prepend=-1) != 0)


def carry_span(frames: Integers, start: int, count: int) -> tuple[int, int]:
    """The start and length of the frames that were matched into a span of the donor."""
    inside = speech_span((frames >= start) & (frames < start + count))
    return inside.start, inside.stop - inside.start
