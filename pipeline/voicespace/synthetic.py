"""Make synthetic speech: an invented language, speakers, and their recordings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from voicespace.acoustics.arrays import Floats, kernel, pieces, stream


class Phone(NamedTuple):
    """A phone's formants (Hz, for a vocal tract of 17.5 cm), duration, and voice and noise amplitudes.

    `hiss` is the centre frequency of the noise, in Hz.
    """

    formants: tuple[float, float, float]
    seconds: float
    voicing: float = 1.0
    noise: float = 0.0
    hiss: float = 2500.0


VOWELS = {
    "IY": Phone((280, 2250, 2950), 0.115),
    "IH": Phone((400, 1950, 2550), 0.095),
    "EH": Phone((540, 1800, 2480), 0.105),
    "AE": Phone((670, 1680, 2420), 0.125),
    "AA": Phone((730, 1120, 2450), 0.125),
    "AO": Phone((560, 860, 2420), 0.125),
    "UW": Phone((310, 880, 2250), 0.115),
    "AH": Phone((610, 1220, 2400), 0.095),
    "ER": Phone((480, 1340, 1700), 0.115),
}
CONSONANTS = {
    "M": Phone((260, 1000, 2200), 0.07, 0.45),
    "N": Phone((260, 1550, 2600), 0.065, 0.45),
    "L": Phone((350, 1150, 2750), 0.065, 0.7),
    "R": Phone((340, 1080, 1450), 0.065, 0.7),
    "W": Phone((300, 650, 2200), 0.065, 0.6),
    "Y": Phone((260, 2100, 3000), 0.06, 0.6),
    "V": Phone((270, 1100, 2150), 0.06, 0.3, 0.1, 1500),
    "Z": Phone((260, 1450, 2550), 0.08, 0.3, 0.25, 3300),
    "S": Phone((320, 1450, 2550), 0.095, 0.0, 0.4, 3300),
    "SH": Phone((300, 1850, 2700), 0.095, 0.0, 0.5, 2300),
    "F": Phone((340, 1100, 2100), 0.085, 0.0, 0.15, 1500),
    "T": Phone((380, 1650, 2650), 0.06, 0.0, 0.2, 2900),
    "K": Phone((310, 1950, 2500), 0.07, 0.0, 0.2, 1800),
}
PHONES = VOWELS | CONSONANTS

# Breath groups of words of phones.
Prompt = list[list[list[str]]]


def prompt(seed: int, number: int) -> Prompt:
    """Generate prompt `number` of the invented language: three or four breath groups of five syllables.

    45 prompts have 160 groups, as in Neologos.

    The result is a list of groups, each of two words, each a list of phone names. It depends only on `seed`
    and `number`.
    """
    rng = stream(seed, "prompt", number)
    groups: Prompt = []
    for _ in range((number + 1) * 160 // 45 - number * 160 // 45):
        # Every group has one of the cardinal vowels, so that even a short corpus has them all.
        vowels = [("AA", "IY", "UW")[len(groups) % 3], *rng.choice(list(VOWELS), 4).tolist()]
        syllables = [[str(rng.choice(list(CONSONANTS))), vowel] for vowel in rng.permutation(vowels).tolist()]
        cut = int(rng.integers(1, 5))
        groups.append(
            [
                [phone for syllable in word for phone in syllable]
                for word in (syllables[:cut], syllables[cut:])
            ]
        )
    return groups


def group_phones(phones: list[str]) -> Prompt:
    """Arrange a list of phones as a prompt, with four phones in a word and three words in a breath group."""
    return pieces(pieces(phones, 4), 3)


def spell(word: list[str]) -> str:
    """Return a word's spelling: its phone names, joined and in lower case."""
    return "".join(word).lower()


def text(groups: Prompt) -> str:
    """Return a prompt as text, with " | " between its breath groups."""
    return " | ".join(" ".join(map(spell, group)) for group in groups)


REGIONS = 12


@dataclass(frozen=True)
class Speaker:
    """The metadata and voice parameters of a synthetic speaker."""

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
    """Generate synthetic speaker `number`, with a random age, region and voice. Odd numbers are female.

    The age is 18 to 80, and the region is R01 to R12. Speakers of one region share part of their accent. The
    result depends only on `seed` and `number`.
    """
    rng = stream(seed, "speaker", number)
    female = number % 2 == 1
    age = int(rng.integers(18, 81))
    region = int(rng.integers(REGIONS)) + 1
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


Label = tuple[float, float, str]

_CONTROL_RATE = 200
_ROW = {name: row for row, name in enumerate(PHONES)}
# Columns: three formants, the centre of the noise, voicing, noise.
_TARGETS = np.array([[*phone.formants, phone.hiss, phone.voicing, phone.noise] for phone in PHONES.values()])


class SyntheticUtterance(NamedTuple):
    """A synthetic waveform, with (start, end, name) labels in seconds for its phones, words and groups."""

    samples: Floats
    phones: list[Label]
    words: list[Label]
    groups: list[Label]


def read_aloud(speaker: Speaker, prompt: Prompt, rate: int, rng: np.random.Generator) -> SyntheticUtterance:
    """Synthesise a speaker's reading of a prompt by formant synthesis, and return its samples and labels.

    `rate` is the sample rate. Durations, formants, pitch and level vary at random. The take has faint noise,
    0.2 s of silence at each end, and a pause between breath groups.
    """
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
    samples = _synthesise(
        resonances / rate, pitch / rate, tracks[:, 4], tracks[:, 5], speaker.breath, noise[0], rate
    )
    samples *= rng.uniform(0.3, 0.6) / np.abs(samples).max()
    return SyntheticUtterance(samples + 3e-4 * noise[1], phones, words, groups)


def _timing(
    speaker: Speaker, prompt: Prompt, rng: np.random.Generator
) -> tuple[list[Label], list[Label], list[Label]]:
    """Draw random durations for a reading, and return the labels of its phones, words and breath groups.

    A label is (start, end, name), in seconds. Speech starts at 0.2 s, and groups are named "1", "2" and so
    on, with pauses of 0.15 to 0.25 s between them.
    """
    phones = []
    words = []
    groups = []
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
def _synthesise(
    resonances: Floats, pitch: Floats, voicing: Floats, hiss: Floats, breath: float, noise: Floats, rate: int
) -> Floats:
    """Return the waveform of a formant synthesiser, driven by control tracks at `_CONTROL_RATE`.

    Glottal pulses pass through four formants in cascade, and noise through one parallel resonator.
    `resonances` (steps, 5) and `pitch` are in cycles per sample.
    """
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
