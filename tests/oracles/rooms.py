"""Give each speaker a room and a microphone of their own.

This works on waveforms, and shares no code with the degrading that the `voice` metric is fitted with.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from scipy.interpolate import CubicSpline

from voicespace.acoustics.arrays import Floats

_TELEPHONE_HZ = 3600
_EQUALISER_POINTS = 8


@dataclass(frozen=True)
class Room:
    """One speaker's channel, the same for all their takes."""

    noise_under_db: float
    # The noise's power falls as the frequency to this power: 0 is white, 1 pink and 2 brown.
    noise_colour: float
    # Seconds for the reverberation to fall by 60 dB; 0 for none.
    t60: float
    equaliser_db: Floats
    narrow: bool
    seed: int

    @classmethod
    def of(cls, name: str, seed: int = 0) -> "Room":
        """The room that belongs to a name. Half have reverberation, and a quarter nothing above 3.6 kHz."""
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return cls(
            noise_under_db=rng.uniform(12, 40),
            noise_colour=rng.uniform(0, 2),
            t60=rng.uniform(0.15, 0.6) * (rng.random() < 0.5),
            equaliser_db=rng.normal(0, 4, _EQUALISER_POINTS),
            narrow=rng.random() < 0.25,
            seed=int(rng.integers(2**32)),
        )

    def record(self, samples: Floats, rate: int) -> Floats:
        """The samples as this room's microphone hears them: equally many, with a peak of 0.5."""
        size = 1 << (len(samples) + rate).bit_length()
        hertz = np.fft.rfftfreq(size, 1 / rate)
        heard = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(self._echoes(rate), size))
        rng = np.random.default_rng([self.seed, len(samples)])
        slope = np.maximum(hertz, 50) ** (-self.noise_colour / 2)
        noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(size)) * slope)
        noise *= heard[: len(samples)].std() / noise.std() * 10 ** (-self.noise_under_db / 20)
        points = np.linspace(0, np.sqrt(rate / 2), _EQUALISER_POINTS)
        gain = 10 ** (CubicSpline(points, self.equaliser_db)(np.sqrt(hertz)) / 20)
        if self.narrow:
            gain[hertz > _TELEPHONE_HZ] = 0
        recorded = np.fft.irfft(np.fft.rfft(heard + noise) * gain)[: len(samples)]
        return np.asarray(0.5 * recorded / max(np.abs(recorded).max(), 1e-9))

    def _echoes(self, rate: int) -> Floats:
        """The direct sound, and a decaying tail of noise with as much energy."""
        if not self.t60:
            return np.ones(1)
        time = np.arange(1, int(self.t60 * rate)) / rate
        tail = np.random.default_rng(self.seed).standard_normal(len(time)) * 10 ** (-3 * time / self.t60)
        return np.append(1.0, tail / np.linalg.norm(tail))


def in_own_rooms(takes: Iterable[tuple[Path, str, str]], folder: Path, seed: int = 0) -> Path:
    """Write each (file, speaker, name) as `folder/speaker/name.wav`, in that speaker's room."""
    for file, speaker, name in takes:
        samples, rate = soundfile.read(file)
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / speaker / f"{name}.wav", Room.of(speaker, seed).record(samples, rate), rate)
    return folder
