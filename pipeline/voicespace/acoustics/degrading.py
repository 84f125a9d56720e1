"""Imitate a poor room on stored cepstra, to learn how a room moves a speaker's model."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import BANDS, FRAME_RATE, band_power, cepstra, cosines
from voicespace.acoustics.speech import detect_speech


def degraded(frames: Floats, lengths: Integers, rng: np.random.Generator) -> tuple[Floats, Mask]:
    """The cepstra of one speaker's utterances under a random channel, and the speech found in them.

    The channel adds noise of a random spectrum, 10 to 35 dB down. Half the time it smears the power over
    time, as reverberation does, and a quarter of the time it loses the top bands.
    """
    power = band_power(frames)

    def flicker(deviation: float) -> Floats:
        return np.asarray(np.exp(deviation * rng.standard_normal(power.shape, np.float32)))

    if rng.random() < 0.5:
        t60 = rng.uniform(0.1, 0.7)
        power += reverberation(power, t60) * flicker(0.5)
    tilt = np.linspace(-1, 1, BANDS) * rng.uniform(-1, 4)
    noise = np.exp(tilt + cosines(BANDS)[:, 1:6] @ rng.normal(0, 1.5, 5))
    noise *= power.sum(axis=1).mean() / noise.sum() * 10 ** (-rng.uniform(10, 35) / 10)
    power += noise.astype(np.float32) * flicker(0.4)
    if rng.random() < 0.25:
        power[:, rng.integers(BANDS - 9, BANDS - 3) :] = 1e-4 * power.mean(axis=1, keepdims=True)
    masks = [detect_speech(utterance).mask for utterance in np.split(power, np.cumsum(lengths)[:-1])]
    return cepstra(power), np.concatenate(masks)


def reverberation(power: Floats, t60: float) -> Floats:
    """Return what lingers of each frame's power in the later frames, with as much energy in all."""
    tail = np.zeros_like(power)
    _decay(power, 10 ** (-6 / (t60 * FRAME_RATE)), tail)
    return tail


@kernel
def _decay(power: Floats, decay: float, tail: Floats) -> None:
    for t in range(1, len(power)):
        for band in range(power.shape[1]):
            tail[t, band] = decay * tail[t - 1, band] + (1 - decay) * power[t - 1, band]
