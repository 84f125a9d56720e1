"""Speakers, and the traits planted in them."""

from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import Floats, stream
from voicespace.synthetic.language import PHONES

REGIONS = 12


@dataclass(frozen=True)
class Speaker:
    sex: str
    age: int
    region: str
    tract_length: float  # cm
    pitch: float  # Hz
    rate: float
    breath: float
    # The factor on each formant of each phone.
    accent: Floats


def speaker(seed: int, number: int) -> Speaker:
    rng = stream(seed, "speaker", number)
    female = number % 2 == 1
    age, region = int(rng.integers(18, 81)), int(rng.integers(REGIONS)) + 1
    regional = stream(seed, "region", region).normal(0, 0.03, (len(PHONES), 3))
    return Speaker(
        sex="Female" if female else "Male",
        age=age,
        region=f"R{region:02}",
        tract_length=round(rng.normal(14.9 if female else 17.2, 0.75), 2),
        pitch=round((205 if female else 118) * rng.lognormal(0, 0.12), 1),
        rate=round(rng.lognormal(-0.002 * (age - 49), 0.08), 3),
        breath=0.02 + 0.0006 * age * rng.random(),
        accent=np.exp(regional + rng.normal(0, 0.02, regional.shape)),
    )
