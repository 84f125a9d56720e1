"""What is doubtful about recordings that can be read."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Mask
from voicespace.acoustics.mfcc import FRAME_RATE

CLIPPED_SHARE = 0.002
LEAST_SPEECH_SECONDS, LEAST_SPEECH_SHARE = 0.2, 0.1
LEAST_SNR_DB = 10.0
NARROWER_DB = 20.0


def treble(power: Floats, speech: Mask) -> float:
    """The top three mel bands against all of them, in dB, on the mean log spectrum of the speech."""
    if not speech.any():
        return np.nan
    spectrum = 10 * np.log10(power[speech]).mean(axis=0)
    return float(spectrum[-3:].mean() - spectrum.mean())


def flags(measures: Arrays, paths: Sequence[str]) -> list[str]:
    """The gravest doubt about each recording, as `kind: detail`, or "" for none."""
    heard = measures["treble"][np.isfinite(measures["treble"])]
    shortfall = (np.median(heard) if len(heard) else 0) - measures["treble"]
    first_with: dict[str, int] = {}

    def flag(k: int) -> str:
        speech, snr = measures["speech_frames"][k], measures["snr"][k]
        if (first := first_with.setdefault(measures["fingerprint"][k], k)) != k:
            return f"duplicate: the same audio as {paths[first]}"
        if measures["share_at_peak"][k] > CLIPPED_SHARE:
            return f"clipping: {measures['share_at_peak'][k]:.1%} of the samples are at the peak"
        if snr < LEAST_SNR_DB:
            return f"low signal-to-noise ratio: {snr:.1f} dB"
        if speech < max(LEAST_SPEECH_SECONDS * FRAME_RATE, LEAST_SPEECH_SHARE * measures["frame_count"][k]):
            return f"little speech: {speech / FRAME_RATE:.2f} s"
        if shortfall[k] > NARROWER_DB:
            return f"narrow band: the top bands are {shortfall[k]:.0f} dB under the corpus's"
        return ""

    return [flag(k) for k in range(len(paths))]
