"""One speaker reading one prompt: glottal pulses and noise through moving resonators."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from voicespace.acoustics.arrays import Floats, kernel
from voicespace.synthetic.language import PHONES, Prompt, spell
from voicespace.synthetic.speakers import Speaker

Label = tuple[float, float, str]

_CONTROL_RATE = 200
_ROW = {name: row for row, name in enumerate(PHONES)}
# Columns: three formants, the centre of the noise, voicing, noise.
_TARGETS = np.array([[*phone.formants, phone.hiss, phone.voicing, phone.noise] for phone in PHONES.values()])


class Recital(NamedTuple):
    samples: Floats
    phones: list[Label]
    words: list[Label]
    groups: list[Label]


def read_aloud(speaker: Speaker, prompt: Prompt, rate: int, rng: np.random.Generator) -> Recital:
    phones, words, groups = _timing(speaker, prompt, rng)
    times = np.arange(round((groups[-1][1] + 0.2) * _CONTROL_RATE)) / _CONTROL_RATE
    starts, ends = np.array([phone[:2] for phone in phones]).T
    rows = [_ROW[name] for _, _, name in phones]
    targets = _TARGETS[rows]
    targets[:, :3] *= speaker.accent[rows] * rng.lognormal(0, 0.02, (len(rows), 3))
    targets[:, :4] *= 17.5 / speaker.tract_length
    current = np.maximum(starts.searchsorted(times, side="right") - 1, 0)
    tracks = targets[current]
    tracks[(times < starts[0]) | (times >= ends[current]), 4:] = 0
    tracks[:, :4] = uniform_filter1d(tracks[:, :4], 7, axis=0)
    tracks[:, 4:] = uniform_filter1d(tracks[:, 4:], 3, axis=0)
    # Pitch falls through each breath group, and moves a little from phone to phone.
    fall = np.interp(times, [time for group in groups for time in group[:2]], [1.1, 0.9] * len(groups))
    pitch = speaker.pitch * fall * np.interp(times, starts, rng.lognormal(0, 0.03, len(starts)))
    fourth = np.full(len(times), 3500 * 17.5 / speaker.tract_length)
    resonances = np.minimum(np.column_stack([tracks[:, :3], fourth, tracks[:, 3]]), 0.48 * rate)
    noise = rng.standard_normal((2, len(times) * rate // _CONTROL_RATE), dtype=np.float32)
    samples = _sound(
        resonances / rate, pitch / rate, tracks[:, 4], tracks[:, 5], speaker.breath, noise[0], rate
    )
    samples *= rng.uniform(0.3, 0.6) / np.abs(samples).max()
    return Recital(samples + 3e-4 * noise[1], phones, words, groups)


def _timing(
    speaker: Speaker, prompt: Prompt, rng: np.random.Generator
) -> tuple[list[Label], list[Label], list[Label]]:
    phones, words, groups = [], [], []
    now = 0.2
    for number, group in enumerate(prompt, 1):
        group_start = now
        for word in group:
            word_start = now
            for name in word:
                end = round(now + PHONES[name].seconds / speaker.rate * rng.lognormal(-0.02, 0.12), 3)
                phones.append((now, end, name))
                now = end
            words.append((word_start, now, spell(word)))
        groups.append((group_start, now, str(number)))
        now = round(now + rng.uniform(0.15, 0.25), 3)
    return phones, words, groups


@kernel
def _sound(
    resonances: Floats, pitch: Floats, voicing: Floats, hiss: Floats, breath: float, noise: Floats, rate: int
) -> Floats:
    """Four formants in cascade for the voice, and beside them one resonator for the noise."""
    radius = np.exp(-np.pi * np.array([80.0, 110.0, 160.0, 300.0, 700.0]) / rate)
    samples = np.empty(len(noise))
    first, second, feedback, gain = np.zeros(5), np.zeros(5), np.empty(5), np.empty(5)
    phase = 0.0
    for step in range(len(pitch)):
        for k in range(5):
            feedback[k] = 2 * radius[k] * np.cos(2 * np.pi * resonances[step, k])
            gain[k] = 1 - feedback[k] + radius[k] ** 2
        for t in range(step * rate // _CONTROL_RATE, (step + 1) * rate // _CONTROL_RATE):
            phase += pitch[step] - (phase >= 1)
            # The derivative of Rosenberg's pulse, open for 60% of the period.
            opening = phase / 0.6
            value = voicing[step] * (
                ((2 - 3 * opening) * opening if opening < 1 else 0.0) + breath * noise[t]
            )
            for k in range(4):
                value = gain[k] * value + feedback[k] * first[k] - radius[k] ** 2 * second[k]
                second[k], first[k] = first[k], value
            rush = 0.3 * hiss[step] * noise[t] + feedback[4] * first[4] - radius[4] ** 2 * second[4]
            second[4], first[4] = first[4], rush
            samples[t] = value + rush
    return samples
