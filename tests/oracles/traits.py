"""Pitch by Praat, and the error of our SNR under noise of known power."""

from pathlib import Path

import numpy as np
import parselmouth
import soundfile

from voicespace.acoustics import traits


def praat(path: str) -> tuple[np.ndarray, float]:
    """The pitch of the voiced frames, and the seconds from the first to the last within 25 dB of the peak."""
    sound = parselmouth.Sound(*soundfile.read(path))
    f0, intensity = sound.to_pitch().selected_array["frequency"], sound.to_intensity()
    loud = intensity.xs()[intensity.values[0] > intensity.values.max() - 25]
    return f0[f0 > 0], loud[-1] - loud[0]


def snr_error(path: Path, snr: float, seed: int) -> float:
    """Under white noise. The speech's power is that between the first and the last 10 ms within 30 dB."""
    samples, rate = soundfile.read(path)
    power = samples[: len(samples) // (rate // 100) * (rate // 100)].reshape(-1, rate // 100).var(axis=1)
    loud = np.flatnonzero(power > power.max() / 1000)
    spread = np.sqrt(power[loud[0] : loud[-1] + 1].mean() / 10 ** (snr / 10))
    noisy = samples + np.random.default_rng(seed).normal(0, spread, len(samples))
    return traits.snr(traits.Signal(noisy, rate)) - snr
