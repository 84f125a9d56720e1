"""`synth`: write the built-in corpus as audio, labels and tables."""

import json
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import pandas as pd
from pydantic import Field
from upath import UPath

from voicespace.acoustics.arrays import stream
from voicespace.engine import cluster
from voicespace.engine.options import (
    Count,
    Flag,
    Location,
    Options,
    Seed,
    command,
)
from voicespace.synthetic import language
from voicespace.synthetic.speakers import speaker
from voicespace.synthetic.voicing import read_aloud
from voicestore.errors import InputError
from voicestore.files import locate, walk, write_atomically
from voicestore.inputs.audio import encode
from voicestore.inputs.labels.textgrid import textgrid_text

SYNTHETIC_MARKER = "synthetic.json"

_MISSING_SHARE = 0.01
_TAKES_A_TASK = 200
_TRAITS = ("sex", "age", "region", "tract_length", "pitch", "rate")


class SynthOptions(Options):
    folder: Annotated[Location, Flag("A new or empty folder.", "DIR", positional=True, path=True)]
    _: KW_ONLY
    speakers: Annotated[Count, Flag("How many speakers. The Neologos corpus has 1000.", "N")] = 40
    prompts: Annotated[Count, Flag("How many sentences each reads. The Neologos corpus has 45.", "N")] = 12
    sample_rate: Annotated[int, Field(ge=8000, le=48000), Flag("That of the audio.", "HZ")] = 8000
    seed: Seed = 0


@command(SynthOptions)
def synth(options: SynthOptions) -> pd.DataFrame:
    """Write a synthetic corpus that `ingest` reads with no options, and return its speaker table.

    Speakers read the same invented sentences, and differ in vocal-tract length, pitch, rate and
    accent. One take in a hundred is missing. The Neologos shape is 1000 speakers and 45 prompts.
    """
    speakers, prompts, seed, root = options.speakers, options.prompts, options.seed, locate(options.folder)
    marker = root / SYNTHETIC_MARKER
    if not (marker.is_file() and marker.read_text() == _marking(options)):
        if root.is_file() or walk(root):
            raise InputError(
                f"{options.folder} holds other files, or another synthetic corpus. Give an empty folder."
            )
        write_atomically(marker, _marking(options).encode())

    voices = [speaker(seed, number) for number in range(speakers)]
    table = pd.DataFrame({trait: [getattr(voice, trait) for voice in voices] for trait in _TRAITS})
    table.index = pd.Index([_speaker_id(number) for number in range(speakers)], name="speaker")
    # The speaker table is written last, so it shows that the rest is there.
    if not is_written(options):
        takes = [(s, p) for s in range(speakers) for p in range(prompts)]
        batches = [takes[k : k + _TAKES_A_TASK] for k in range(0, len(takes), _TAKES_A_TASK)]
        cluster.run(
            "synthesising",
            [partial(_write, root, b, options.sample_rate, seed) for b in batches],
            needs=[marker],
        )
        texts = (f"{_prompt_id(p)}\t{language.text(language.prompt(seed, p))}\n" for p in range(prompts))
        write_atomically(root / "prompts.tsv", "".join(["prompt\ttext\n", *texts]).encode())
        write_atomically(root / "speakers.csv", table.to_csv().encode())
    return table


def is_written(options: SynthOptions) -> bool:
    return (locate(options.folder) / "speakers.csv").exists()


def _marking(options: SynthOptions) -> str:
    return json.dumps(options.key(seed=options.seed))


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
