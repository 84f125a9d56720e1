"""Converted audio as files: the tag that voicespace puts in its own, and which prompt a file holds."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from upath import UPath

from voicespace.acoustics.arrays import Floats
from voicestore import ids
from voicestore.errors import InputError
from voicestore.files import fetch, walk
from voicestore.inputs import audio
from voicestore.store.results import Result

_TAG = "Synthetic voice, converted by voicespace"
_TAGGED = re.compile(rf"{_TAG} \(model (\w{{16}}),.*")
_WORD = re.compile(r"[^\W_]+")


def wav_file(samples: Floats, model: Result) -> bytes:
    """16-bit WAV, tagged as synthetic."""
    return audio.encode(samples, model.attrs["sample_rate"], seal=(_TAG, f"model {model.key}"))


def is_conversion(file: UPath) -> bool:
    """Whether `convert` wrote this file, and nobody has edited it since."""
    return file.is_file() and audio.is_sealed(fetch(file), _TAG)


def model_key(file: UPath) -> str | None:
    """The key of the model that made a file, if it says so."""
    tag = _TAGGED.fullmatch(audio.comment_of(str(file)))
    return tag[1] if tag else None


def stem(path: str) -> str:
    return posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])[0]


def files_by_prompt(
    folder: UPath, names: Sequence[Mapping[str, Iterable[str]]]
) -> tuple[dict[str, UPath], list[str], list[str]]:
    """Find each prompt's file. A name must stand in the file's as whole words, as `a01` does in `x_a01.wav`.

    A file may name two prompts, since zero-shot systems add the name of their reference clip.

    Args:
        folder: Where the files are.
        names: For each kind of name, the surest first, the names that each prompt may go by.

    Returns:
        The files by prompt; the files of no prompt; and those that were taken for the first of several.
    """
    meanings: dict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
    for kind, each in enumerate(names):
        for prompt, own in each.items():
            for name in own:
                meanings[_words(name)].append((kind, prompt))
    # A name that two prompts share tells nothing. One that both speakers' files have is as sure as a prompt.
    meaning = {
        name: (float(np.mean([kind for kind, _ in set(own)])), own[0][1])
        for name, own in meanings.items()
        if len({prompt for _, prompt in own}) == 1
    }
    named = {
        file: _named(stem(file), meaning) or _named(posixpath.splitext(file)[0], meaning)
        for file in filter(audio.is_audio, walk(folder))
    }
    # A prompt that every file names is the reference's.
    counts = Counter(prompt for own in named.values() for prompt in own)
    everywhere = {p for p, count in counts.items() if count == sum(map(bool, named.values())) > 1}
    found: dict[str, UPath] = {}
    unsure = []
    for file, prompts in named.items():
        prompts = [prompt for prompt in prompts if prompt not in everywhere] or prompts
        unsure += [file] * (len(prompts) > 1)
        if prompts and found.setdefault(prompts[0], folder / file) != folder / file:
            raise InputError(
                f"{found[prompts[0]]} and {folder / file} both seem to hold the prompt {prompts[0]}. "
                "Give a folder with one system's file for each prompt."
            )
    return found, [file for file, prompts in named.items() if not prompts], unsure


def _named(file: str, meaning: Mapping[tuple[str, ...], tuple[float, str]]) -> list[str]:
    """The prompts that a file's name holds in the surest way, in order. No word counts in two names."""
    words, taken, found = _words(file), set[int](), {}
    for size in range(len(words), 0, -1):
        for start in range(len(words) - size + 1):
            if (name := words[start : start + size]) in meaning and taken.isdisjoint(
                range(start, start + size)
            ):
                taken.update(range(start, start + size))
                found[start] = meaning[name]
    surest = min((kind for kind, _ in found.values()), default=0)
    return list(dict.fromkeys(prompt for _, (kind, prompt) in sorted(found.items()) if kind == surest))


def _words(name: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(ids.key(name)))
