"""The phones of the invented language, and its prompts."""

from typing import NamedTuple

from voicespace.acoustics.arrays import stream


class Phone(NamedTuple):
    """Formants are in Hz, for a vocal tract of 17.5 cm. `hiss` is where the noise is centred."""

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
    """Three or four breath groups of five syllables: 160 groups in 45 prompts, as in Neologos."""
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


def phrased(phones: list[str]) -> Prompt:
    """Any phones of the language as a prompt: words of four phones, and breath groups of three words."""
    words = [phones[first : first + 4] for first in range(0, len(phones), 4)]
    return [words[first : first + 3] for first in range(0, len(words), 3)]


def spell(word: list[str]) -> str:
    return "".join(word).lower()


def text(groups: Prompt) -> str:
    return " | ".join(" ".join(map(spell, group)) for group in groups)
