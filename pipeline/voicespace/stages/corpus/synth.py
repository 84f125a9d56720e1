"""`synth`: write the built-in corpus as audio, labels and tables."""

import json
from functools import partial

import pandas as pd
from upath import UPath

from voicespace.acoustics.arrays import stream
from voicespace.engine import cluster
from voicespace.engine.checks import counts
from voicespace.synthetic import language
from voicespace.synthetic.speakers import speaker
from voicespace.synthetic.voicing import read_aloud
from voicestore.errors import InputError
from voicestore.files import PathLike, locate, walk, write_atomically
from voicestore.inputs.audio import encode
from voicestore.inputs.labels.writing import textgrid_text

SYNTHETIC_MARKER = "synthetic.json"

_MISSING_SHARE = 0.01
_TAKES_A_TASK = 200
_TRAITS = ("sex", "age", "region", "tract_length", "pitch", "rate")


def synth(
    folder: PathLike, *, speakers: int = 40, prompts: int = 12, sample_rate: int = 8000, seed: int = 0
) -> pd.DataFrame:
    """Write a synthetic corpus that `ingest` reads with no options, and return its speaker table.

    Speakers read the same invented sentences, and differ in vocal-tract length, pitch, rate and
    accent. One take in a hundred is missing. The Neologos shape is 1000 speakers and 45 prompts.
    """
    (speakers,), (prompts,) = counts("--speakers", speakers), counts("--prompts", prompts)
    if not 8000 <= sample_rate <= 48000:
        raise InputError(f"--sample-rate is {sample_rate}. Give it in Hz, from 8000 to 48000.")
    root = locate(folder)
    marker = root / SYNTHETIC_MARKER
    options = json.dumps({"speakers": speakers, "prompts": prompts, "sample_rate": sample_rate, "seed": seed})
    if not (marker.is_file() and marker.read_text() == options):
        if root.is_file() or walk(root):
            raise InputError(
                f"{folder} holds other files, or another synthetic corpus. Give a new or empty folder."
            )
        write_atomically(marker, options.encode())

    voices = [speaker(seed, number) for number in range(speakers)]
    table = pd.DataFrame({trait: [getattr(voice, trait) for voice in voices] for trait in _TRAITS})
    table.index = pd.Index([_speaker_id(number) for number in range(speakers)], name="speaker")
    # The speaker table is written last, so it shows that the rest is there.
    if not (root / "speakers.csv").exists():
        takes = [(s, p) for s in range(speakers) for p in range(prompts)]
        batches = [takes[k : k + _TAKES_A_TASK] for k in range(0, len(takes), _TAKES_A_TASK)]
        cluster.run(
            "synthesising", [partial(_write, root, b, sample_rate, seed) for b in batches], needs=[marker]
        )
        texts = (f"{_prompt_id(p)}\t{language.text(language.prompt(seed, p))}\n" for p in range(prompts))
        write_atomically(root / "prompts.tsv", "".join(["prompt\ttext\n", *texts]).encode())
        write_atomically(root / "speakers.csv", table.to_csv().encode())
    return table


def _speaker_id(number: int) -> str:
    return f"s{number + 1:04}"


def _prompt_id(number: int) -> str:
    return f"p{number + 1:03}"


def _write(root: UPath, takes: list[tuple[int, int]], rate: int, seed: int) -> None:
    voices = {s: speaker(seed, s) for s in {s for s, _ in takes}}
    prompts = {p: language.prompt(seed, p) for p in {p for _, p in takes}}
    for s, p in takes:
        rng = stream(seed, "take", s, p)
        file = root / _speaker_id(s) / f"{_prompt_id(p)}.wav"
        # Nobody misses the first prompt, so that every speaker is in the corpus.
        if (rng.random() < _MISSING_SHARE and p > 0) or file.exists():
            continue
        reading = read_aloud(voices[s], prompts[p], rate, rng)
        tiers = {"phones": reading.phones, "words": reading.words, "breath groups": reading.groups}
        write_atomically(
            file.with_suffix(".TextGrid"), textgrid_text(tiers, len(reading.samples) / rate).encode()
        )
        write_atomically(file, encode(reading.samples, rate))
