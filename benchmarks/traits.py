"""The traits that `ingest` measures, beside Praat's pitch, the texts' syllables and noise of known power."""

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pocketsphinx

import voicespace as vs
from benchmarks.measuring import Row, race
from tests.oracles import DATA
from tests.oracles.traits import praat, snr_error
from voicestore.store.schema import SCHEMA

CORPORA = {
    "learners": {"corpus": DATA / "learners"},
    "CREMA-D": {
        "corpus": DATA / "crema-d/audio",
        "pattern": "{speaker}_{prompt}_*",
        "prompts": DATA / "crema-d/prompts.tsv",
    },
    "accents": {"corpus": DATA / "accents"},
}
# Speakers of one corpus, since Praat is slow.
_MOST_JUDGED = 200


def set_aside(speakers: pd.Series) -> pd.Series:
    """Which takes are of the speakers that the settings were chosen on: every third, in the order of ids."""
    return speakers.isin(sorted(set(speakers))[::3])


def syllables(text: str) -> float:
    """By CMUdict's vowels. NaN if it lacks a word."""
    return sum(_vowels().get(word, np.nan) for word in re.findall(r"[a-z']+", text.lower()))


@cache
def _vowels() -> dict[str, int]:
    lines = Path(pocketsphinx.get_model_path("en-us/cmudict-en-us.dict")).read_text().splitlines()
    return {word: sum(p[0] in "AEIOU" for p in phones) for word, *phones in map(str.split, lines)}


def quality(scratch: Path) -> Iterator[Row]:
    for name, options in CORPORA.items():
        vs.ingest(workspace=scratch / name, **options)
        takes, speakers = vs.takes(scratch / name), vs.speakers(scratch / name)
        takes = takes[~set_aside(takes.speaker)]
        ids = sorted(set(takes.speaker))
        takes = takes[takes.speaker.isin(ids[:: len(ids) // _MOST_JUDGED + 1])]
        f0, seconds = zip(*map(praat, takes.path), strict=True)
        truth = takes.assign(f0=f0, spoken=takes.text.map(syllables) / np.array(seconds))
        theirs = truth.groupby("speaker").f0.agg(lambda own: np.median(np.concatenate(list(own))))
        near = (speakers.pitch[theirs.index] / theirs - 1).abs() <= 0.03
        yield Row(f"{name}: of {len(near)} speakers, pitch within 3% of Praat's", near.mean(), least=0.95)
        if name == "learners":
            yield Row("  of the children", near[speakers.age[near.index] < 16].mean(), least=0.95)
        spoken = truth.groupby("speaker").spoken.median()
        yield Row("  speakers' rate, correlation with the texts'", spoken.corr(speakers.rate), least=0.8)
        yield Row("  that rate over the texts'", (speakers.rate / spoken).median())
        yield Row("  single takes' rate, correlation", truth.spoken.corr(truth.rate))
    files = [
        file for each in ("arctic/*slt*/wav", "vcc2016/*") for file in sorted(DATA.glob(f"{each}/*.flac"))
    ]
    for snr in (5, 10, 20, 30):
        errors = np.array([snr_error(file, snr, k) for k, file in enumerate(files[::4])])
        yield Row(f"white noise at {snr} dB: median error of the SNR", np.median(errors), "dB", -2, 2)
        yield Row(f"  of {len(errors)} takes, within 2 dB", np.mean(np.abs(errors) <= 2))


def speed(scratch: Path, corpora: Path) -> Iterator[Row]:
    vs.synth(corpora / "short", speakers=200, prompts=20)
    fresh = (scratch / f"timed-{k}" for k in count())

    def ingest(corpus: Path, measures: bool) -> None:
        declared = {
            name: each for name, each in SCHEMA["measures"].items() if measures or each.dtype is object
        }
        with mock.patch.dict(SCHEMA["measures"], declared, clear=True):
            vs.ingest(corpus, next(fresh), ignore="*.TextGrid")

    for name, corpus in (("accents", DATA / "accents"), ("4,000 short synthetic takes", corpora / "short")):
        whole, bare = race(lambda: ingest(corpus, True), lambda: ingest(corpus, False), rounds=2)  # noqa: B023
        yield Row(f"{name}: ingest, on {os.cpu_count()} cores", whole, "s")
        yield Row("  over its time without the traits", whole / bare, most=1.5)


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from quality(scratch)
    yield from speed(scratch, corpora)
