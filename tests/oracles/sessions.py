"""Join real takes into a long recording with known times. This shares no code with the cutter."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr

from tests.oracles import DATA

RATE = 16000
_STEP = RATE // 100
TOLERANCE = 0.05


class Session(NamedTuple):
    """A recording, and for each sound in it the `prompt`, the `kind`, and the `start` and `end` of speech.

    The kinds are `final` (a prompt's last reading), `repeated`, `false start` and `chatter`.
    """

    samples: np.ndarray
    sounds: pd.DataFrame


def real_takes(corpus: str) -> pd.DataFrame:
    """Return the `speaker`, `path` and `text` of a corpus's takes. For Common Voice, give the language."""
    if corpus == "learners":
        table = pd.read_csv(DATA / "learners/manifest.csv")
        rows = [(row.speaker, DATA / "learners" / row.path, row.text) for row in table.itertuples()]
    elif corpus == "librispeech":
        rows = [
            (file.parts[-3], file.with_name(f"{name}.opus"), text)
            for file in sorted(DATA.glob("librispeech/*/*/*/*.trans.txt"))
            for name, text in (line.split(" ", 1) for line in file.read_text().splitlines())
        ]
    elif corpus == "arctic":
        rows = [
            (folder.name.split("_")[2], folder / f"wav/{line.split()[1]}.flac", line.split('"')[1])
            for folder in sorted(DATA.glob("arctic/cmu*"))
            for line in (folder / "etc/txt.done.data").read_text().splitlines()
        ]
    else:
        folder = DATA / "common-voice" / corpus
        table = pd.read_csv(folder / "validated.tsv", sep="\t", quoting=3)
        rows = [(corpus, folder / "clips" / row.path, row.sentence) for row in table.itertuples()]
    return pd.DataFrame([row for row in rows if row[1].exists()], columns=["speaker", "path", "text"])


def _load(path: Path) -> tuple[np.ndarray, int, int, np.ndarray]:
    """Return a take at a fixed level, where its speech starts and ends, and its quietest 60 ms as room noise.

    Speech spans the first to the last 100 ms in which most 10 ms steps are within 25 dB of the loud ones, and
    10 dB over the quiet ones.
    """
    samples, rate = soundfile.read(path, dtype="float32")
    samples = soxr.resample(samples, rate, RATE)
    power = samples[: len(samples) // _STEP * _STEP].reshape(-1, _STEP).var(axis=1) + 1e-12
    quiet, loud = np.percentile(power, [10, 95])
    is_loud = power > min(max(loud / 10**2.5, quiet * 10), loud / 10)
    speech = np.flatnonzero(is_loud & (np.convolve(is_loud, np.ones(10), "same") > 7))
    # Digital silence is no room's noise.
    stillest = np.convolve(np.where(power > 1e-11, power, loud), np.ones(6), "valid").argmin() * _STEP
    samples = samples * np.float32(0.07 / np.sqrt(loud))
    return samples, speech[0] * _STEP, (speech[-1] + 1) * _STEP, samples[stillest : stillest + 6 * _STEP]


def _room_noise(example: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return noise with the spectrum and level of an example."""
    spectrum = np.abs(np.fft.rfft(example * np.hanning(len(example)), length))
    noise = np.fft.irfft(spectrum * np.exp(2j * np.pi * rng.random(len(spectrum))), length)
    return (noise * example.std() / (noise.std() + 1e-12)).astype(np.float32)


def join(takes: dict[str, Path], chatter: list[Path], seed: int, *, mistakes: float = 1.0) -> Session:
    """Join the takes of these prompts in order, with 0.3 to 2 s between one's speech and the next's.

    Of the prompts, 10% are read twice, 5% have a false start, 5% are skipped and 3% follow one of `chatter`.
    `mistakes` multiplies these shares. The earlier of two readings is the same take, played 4 to 8% faster or
    slower. A false start is its first 30 to 60%.
    """
    rng = np.random.default_rng(seed)
    parts = []
    sounds = []
    position = 0

    def add(path: Path, prompt: str, kind: str) -> None:
        nonlocal position
        samples, start, end, room = _load(path)
        if kind == "false start":
            end = start + int((end - start) * rng.uniform(0.3, 0.6))
            samples = samples[:end]
        elif kind == "repeated":
            stretch = 1 + rng.choice([-1, 1]) * rng.uniform(0.04, 0.08)
            samples = soxr.resample(samples, RATE, RATE * stretch)
            start, end = int(start * stretch), int(end * stretch)
        # The take keeps its own margins, with their breaths and clicks, as far as the pause allows.
        before, after = (rng.uniform(0.15, 1.0, 2) * RATE).astype(int)
        own = samples[max(start - before, 0) : end + after]
        lead = max(before - start, 0)
        sound = _room_noise(room, before + end - start + after, rng)
        sound[lead : lead + len(own)] = own
        sounds.append((prompt, kind, (position + before) / RATE, (position + before + end - start) / RATE))
        parts.append(sound)
        position += len(sound)

    for prompt, path in takes.items():
        chats, skips, stumbles, repeats = rng.random(4) < mistakes * np.array([0.03, 0.05, 0.05, 0.1])
        if chats and chatter:
            add(chatter[rng.integers(len(chatter))], "", "chatter")
        if not skips:
            for kind in ["false start"] * int(stumbles) + ["repeated"] * int(repeats) + ["final"]:
                add(path, prompt, kind)
    return Session(np.concatenate(parts), pd.DataFrame(sounds, columns=["prompt", "kind", "start", "end"]))


def judge(sounds: pd.DataFrame, cuts: pd.DataFrame) -> pd.DataFrame:
    """Return for each prompt that was read or cut whether it is `right`, `marked` as doubtful, and `found`.

    `cuts` has `prompt`, `start`, `end` and `flag`. A cut is right if it holds the whole last reading and no
    other sound, within `TOLERANCE` seconds.
    """
    final = sounds.assign(
        earliest=sounds.end.shift(fill_value=0), latest=sounds.start.shift(-1).fillna(np.inf)
    )
    both = final[final.kind == "final"].merge(cuts, "outer", "prompt", suffixes=("", "_cut"))
    starts_well = both.start_cut.between(both.earliest - TOLERANCE, both.start + TOLERANCE)
    ends_well = both.end_cut.between(both.end - TOLERANCE, both.latest + TOLERANCE)
    is_marked = both.flag.fillna("").astype(str).str.startswith("doubtful cut")
    return both.assign(right=starts_well & ends_well, marked=is_marked, found=both.start_cut.notna())
