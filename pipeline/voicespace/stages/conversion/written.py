"""Converted audio as files: the tag that voicespace puts in its own, and which prompt a file holds."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from upath import UPath

from voicespace.acoustics.arrays import Floats
from voicestore import ids
from voicestore.errors import InputError
from voicestore.files import fetch, walk
from voicestore.inputs import audio
from voicestore.store.results import Result

_TAG = "Synthetic voice, converted by voicespace"
_BLANK = "0" * 16
_TAGGED = re.compile(rf"{_TAG} \(model (\w{{16}}), checksum (\w{{16}})\)")
_WORD = re.compile(r"[^\W_]+")


def wav_file(samples: Floats, model: Result) -> bytes:
    """16-bit WAV, tagged as synthetic. The checksum is that of the file with zeros in its place."""
    comment = f"{_TAG} (model {model.key}, checksum {_BLANK})"
    data = audio.encode(samples, model.attrs["sample_rate"], comment=comment)
    return data.replace(f"checksum {_BLANK}".encode(), f"checksum {_checksum(data)}".encode(), 1)


def is_conversion(file: UPath) -> bool:
    """Whether `convert` wrote this file, and nobody has edited it since."""
    tag = _TAGGED.fullmatch(audio.comment_of(str(file))) if file.is_file() else None
    return bool(tag and tag[2] == _checksum(fetch(file).replace(tag[2].encode(), _BLANK.encode(), 1)))


def model_key(file: UPath) -> str | None:
    """The key of the model that made a file, if it says so."""
    tag = _TAGGED.fullmatch(audio.comment_of(str(file)))
    return tag[1] if tag else None


def stem(path: str) -> str:
    return posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])[0]


def files_by_prompt(folder: UPath, names: Mapping[str, Iterable[str]]) -> tuple[dict[str, UPath], list[str]]:
    """Find each prompt's file, given the names that it may go by. Also returns the files of no prompt.

    A name must stand in the file's as whole words, as `a01` does in `SF1-TM1_a01.wav`. The longest counts.
    """
    prompts_of = defaultdict(set)
    for prompt, own in names.items():
        for name in own:
            prompts_of[_words(name)].add(prompt)
    found: dict[str, UPath] = {}
    others = []
    for file in filter(audio.is_audio, walk(folder)):
        words = _words(posixpath.splitext(file)[0])
        runs = (
            (start, start + size)
            for size in range(len(words), 0, -1)
            for start in range(len(words) - size, -1, -1)
        )
        matches = (prompts_of.get(words[start:end], ()) for start, end in runs)
        if not (prompt := next((min(match) for match in matches if len(match) == 1), "")):
            others.append(file)
        elif found.setdefault(prompt, folder / file) != folder / file:
            raise InputError(
                f"{found[prompt]} and {folder / file} both seem to hold the prompt {prompt}. "
                "Give a folder with one system's file for each prompt."
            )
    return found, others


def _words(name: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(ids.key(name)))


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
