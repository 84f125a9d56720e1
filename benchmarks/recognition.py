"""Whisper's word errors on real speakers: a judge that shares nothing with voicespace."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import jiwer
import numpy as np
import pandas as pd
import soundfile
import soxr

from tests.oracles import DATA

MODEL, RATE, WINDOW_SECONDS = "openai/whisper-tiny", 16_000, 30
# A random part of the 1000, since a recogniser takes seconds for each.
ACCENTS = 300
_BATCH, _MOST_TOKENS = 16, 160


def takes_of(corpus: str) -> pd.DataFrame:
    """The manifest of `learners`, or of a fixed sample of `accents`, with absolute paths."""
    folder = DATA / corpus
    if corpus == "learners":
        takes = pd.read_csv(folder / "manifest.csv")
    else:
        takes = pd.read_csv(folder / "speakers.csv").sample(ACCENTS, random_state=0).sort_values("speaker")
        (text,) = pd.read_csv(folder / "prompts.tsv", sep="\t").text
        takes = takes.assign(path=takes.speaker + "/stella.opus", prompt="stella", text=text)
    return takes.assign(path=[str(folder / path) for path in takes.path])


def word_errors(corpus: str, cache_folder: Path) -> pd.Series:
    """Each speaker's word error rate in percent. The transcripts are kept in `cache_folder`.

    Whisper takes 30 s at a time, so a speaker's short takes are joined, and a long one is cut. A window's
    errors are capped at its words, since one that Whisper fills with repeats would outweigh the rest.
    """
    if not (file := cache_folder / f"whisper-{corpus}.csv").exists():
        windows = pd.DataFrame(_windows(takes_of(corpus)), columns=["speaker", "text", "samples"])
        pieces = windows.samples.map(_pieces).explode()
        batches = (pieces.iloc[k : k + _BATCH].tolist() for k in range(0, len(pieces), _BATCH))
        heard = pd.Series([text for batch in batches for text in _transcribed(batch)], pieces.index)
        windows["heard"] = heard.groupby(level=0).agg(" ".join)
        windows.drop(columns="samples").to_csv(file, index=False)
    windows = pd.read_csv(file, keep_default_na=False)
    said, heard = windows.text.map(_normal), windows.heard.map(_normal)
    words = said.str.split().str.len()
    errors = words * np.minimum([jiwer.wer(*pair) for pair in zip(said, heard, strict=True)], 1)
    return (100 * errors.groupby(windows.speaker).sum() / words.groupby(windows.speaker).sum()).rename("wer")


def _normal(text: str) -> str:
    """As Whisper's authors normalise English, but with each digit a word: the texts read them one by one."""
    return re.sub(r"\d", r" \g<0> ", re.sub(r"\bone\b", "1", _processor().tokenizer.normalize(text)))


def _windows(takes: pd.DataFrame) -> Iterator[tuple[str, str, np.ndarray]]:
    for speaker, own in takes.groupby("speaker"):
        texts, pieces = [], []
        for path, text in zip(own.path, own.text, strict=True):
            samples = soxr.resample(*soundfile.read(path, dtype="float32"), RATE)
            if pieces and sum(map(len, pieces)) + len(samples) > WINDOW_SECONDS * RATE:
                yield str(speaker), ". ".join(texts), np.concatenate(pieces)
                texts, pieces = [], []
            texts.append(text)
            pieces.append(samples)
        yield str(speaker), ". ".join(texts), np.concatenate(pieces)


def _pieces(samples: np.ndarray) -> list[np.ndarray]:
    return np.array_split(samples, -(-len(samples) // (WINDOW_SECONDS * RATE)))


def _transcribed(batch: list[np.ndarray]) -> list[str]:
    processor, model = _processor(), _model()
    heard = processor(batch, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    tokens = model.generate(**heard, language="en", task="transcribe", max_new_tokens=_MOST_TOKENS)
    return processor.batch_decode(tokens, skip_special_tokens=True)


@cache
def _processor():
    import transformers

    transformers.logging.set_verbosity_error()
    return transformers.WhisperProcessor.from_pretrained(MODEL)


@cache
def _model():
    import transformers

    return transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
