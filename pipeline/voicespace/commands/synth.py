"""`synth`: write the built-in corpus as audio, labels and tables."""

import json
import re
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import pandas as pd
from pydantic import Field
from upath import UPath

from voicespace import synthetic
from voicespace.acoustics.arrays import stream
from voicespace.engine import cluster
from voicespace.engine.building import batches
from voicespace.engine.options import Count, Flag, Location, Options, Seed, command, option
from voicespace.synthetic import read_aloud, speaker
from voicestore.errors import InputError, some
from voicestore.files import SYNTHETIC_MARKER, locate, walk, write_atomically
from voicestore.inputs.audio import encode
from voicestore.inputs.labels import textgrid_text
from voicestore.inputs.sentences import read_sentences
from voicestore.store.results import digest

_MISSING_SHARE = 0.01
_TRAITS = ("sex", "age", "region", "tract_length", "pitch", "rate")


class SynthOptions(Options):
    """The options of `synth`."""

    folder: Annotated[Location, Flag("A new or empty folder.", "DIR", positional=True, path=True)]
    _: KW_ONLY
    speakers: Count = option(40, "How many speakers. The Neologos corpus has 1000.", "N")
    prompts: Count = option(12, "How many sentences each reads. The Neologos corpus has 45.", "N")
    script: Location | None = option(
        None, "Read these prompts instead: a table from `script`, in the invented phones.", "TABLE"
    )
    sample_rate: Annotated[int, Field(ge=8000, le=48000)] = option(8000, "The sample rate.", "HZ")
    seed: Seed = 0


@command(SynthOptions)
def synth(options: SynthOptions) -> pd.DataFrame:
    """Write a synthetic corpus that `ingest` reads with no options, and return its speaker table.

    Speakers read the same invented sentences, and differ in vocal-tract length, pitch, rate and
    accent. One take in a hundred is missing. The Neologos shape is 1000 speakers and 45 prompts.

    Examples:
        >>> vs.synth("two", speakers=2, prompts=1).index.tolist()
        ['s0001', 's0002']
    """
    speakers = options.speakers
    prompts = _make_prompts(options)
    seed = options.seed
    root = locate(options.folder)
    marker = root / SYNTHETIC_MARKER
    given = {"script": digest(prompts.to_dict())} if options.script else {}
    marking = json.dumps(options.key(seed=seed, **given))
    if not (marker.is_file() and marker.read_text() == marking):
        if root.is_file() or walk(root):
            raise InputError(
                f"{options.folder} holds other files, or another synthetic corpus. Give an empty folder."
            )
        write_atomically(marker, marking.encode())

    voices = [speaker(seed, number) for number in range(speakers)]
    table = pd.DataFrame({trait: [getattr(voice, trait) for voice in voices] for trait in _TRAITS})
    table.index = pd.Index([_speaker_id(number) for number in range(speakers)], name="speaker")
    # The speaker table is written last, so it shows that the rest is there.
    if not is_written(options):
        takes = [(s, p) for s in range(speakers) for p in range(len(prompts))]
        calls = [
            partial(_write_takes, root, batch, prompts.iloc[[p for _, p in batch]], options.sample_rate, seed)
            for batch in batches(takes, 200)
        ]
        cluster.run("synthesising", calls, needs=[marker])
        write_atomically(root / "prompts.tsv", prompts.text.to_csv(sep="\t", lineterminator="\n").encode())
        write_atomically(root / "speakers.csv", table.to_csv().encode())
    return table


def is_written(options: SynthOptions) -> bool:
    """Return whether the folder has a complete corpus. The speaker table is the last file written.

    Only the existence of `speakers.csv` is checked, and not which options the corpus was written with.
    """
    return (locate(options.folder) / "speakers.csv").exists()


def _make_prompts(options: SynthOptions) -> pd.DataFrame:
    """Return each prompt's `text` and breath `groups` by prompt id, invented or read from --script.

    Invented prompts are named `p001` onwards, and depend on the seed. `InputError` is raised if the script is
    empty, a row lacks phones or a unique id of letters, digits, `_` and `-`, or a phone is not synthetic.
    """
    if options.script is None:
        groups = [synthetic.prompt(options.seed, number) for number in range(options.prompts)]
        ids = pd.Index([f"p{number + 1:03}" for number in range(options.prompts)], name="prompt")
        return pd.DataFrame({"text": map(synthetic.text, groups), "groups": groups}, ids)
    rows = read_sentences(options.script).reindex(columns=["prompt", "text", "phones"], fill_value="")
    is_whole = len(rows) and rows.prompt.is_unique and all(rows.phones)
    if not (is_whole and all(re.fullmatch(r"[\w-]+", name) for name in rows.prompt)):
        raise InputError(f"{options.script}: each row needs phones, a text, and a prompt id of its own.")
    phones = rows.phones.str.split()
    if unknown := sorted(set(phones.explode()) - set(synthetic.PHONES)):
        raise InputError(
            f"{options.script}: synthetic speakers cannot say {some(unknown)}. "
            f"Their phones are {' '.join(synthetic.PHONES)}."
        )
    return rows.assign(groups=phones.map(synthetic.group_phones)).set_index("prompt")[["text", "groups"]]


def _speaker_id(number: int) -> str:
    """Return the id of the speaker with this zero-based number, such as `s0001` for 0."""
    return f"s{number + 1:04}"


def _write_takes(
    root: UPath, takes: list[tuple[int, int]], prompts: pd.DataFrame, rate: int, seed: int
) -> None:
    """Synthesise takes, and write a WAV file and a TextGrid for each that does not exist yet.

    `takes` has (speaker number, prompt number) pairs, and `prompts` has a row for each pair. About 1% of the
    takes are skipped at random, to imitate missing recordings.

    The first prompt is never skipped. The files are `SPEAKER/PROMPT.wav` and `.TextGrid` under `root`.
    """
    voices = {s: speaker(seed, s) for s in {s for s, _ in takes}}
    for (s, p), (name, groups) in zip(takes, prompts.groups.items(), strict=True):
        rng = stream(seed, "take", s, p)
        file = root / _speaker_id(s) / f"{name}.wav"
        # Nobody misses the first prompt, so that every speaker is in the corpus.
        if (rng.random() < _MISSING_SHARE and p > 0) or file.exists():
            continue
        reading = read_aloud(voices[s], groups, rate, rng)
        tiers = {"phones": reading.phones, "words": reading.words, "breath groups": reading.groups}
        write_atomically(
            file.with_suffix(".TextGrid"), textgrid_text(tiers, len(reading.samples) / rate).encode()
        )
        write_atomically(file, encode(reading.samples, rate))
