"""What a layout is given: the files of a corpus, and a way to read them that keeps a record."""

import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import takewhile

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_text, walk
from voicestore.inputs.audio import is_audio
from voicestore.inputs.corpus.patterns import Pattern, compile_glob

_REQUESTS_AT_ONCE = 16


class CorpusFiles:
    """A corpus's folder, or one listing in it. Files are named in full, with forward slashes."""

    def __init__(
        self, path: UPath, pattern: str | None, encoding: str | None, ignore: Sequence[str], tables: set[str]
    ) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        self.path, self.encoding = path, encoding
        self.pattern = Pattern(pattern) if pattern is not None else None
        self.is_folder = path.is_dir()
        self.root = path if self.is_folder else path.parent
        self.prefix = slashed(self.root).rstrip("/") + "/"
        self.globs = {glob: compile_glob(slashed(glob).removeprefix(self.prefix[:-1])) for glob in ignore}
        self.used_globs: set[str] = set()
        self.listings: list[str] = []
        found = [self.prefix + name for name in walk(path)] if self.is_folder else [slashed(path)]
        self.ignored = [file for file in found if self.ignores(file)] if ignore and self.is_folder else []
        # A table of speakers or prompts may name files too, and is no listing.
        others = {*self.ignored, *tables} if self.is_folder else ()
        self.files = [file for file in found if file not in others]

    @cached_property
    def audio(self) -> list[str]:
        return [file for file in self.files if is_audio(file)]

    @cached_property
    def others(self) -> list[str]:
        """The files that are not audio."""
        audio = set(self.audio)
        return [file for file in self.files if file not in audio]

    def ignores(self, path: str) -> bool:
        name = path.removeprefix(self.prefix)
        matching = {glob for glob, expression in self.globs.items() if expression.fullmatch(name)}
        self.used_globs |= matching
        return bool(matching)

    def relative(self, file: str) -> str:
        return file.removeprefix(self.prefix)

    def text(self, file: str) -> str:
        self.listings.append(file)
        return read_text(file, self.encoding)

    def texts(self, files: Sequence[str]) -> dict[str, str]:
        if "://" not in self.prefix:
            return {file: self.text(file) for file in files}
        self.listings += files
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as requests:
            texts = requests.map(lambda file: read_text(file, self.encoding), files)
            return dict(zip(files, texts, strict=True))


def slashed(path: UPath | str) -> str:
    return str(path).replace(os.sep, "/")


def shared_start(sequences: Iterable[Sequence[str]]) -> int:
    """How many items all the sequences begin with alike."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


def named(files: Sequence[str], expression: str) -> list[str]:
    """The files whose own name is matched in full, whatever its case."""
    match = re.compile(expression, re.IGNORECASE).fullmatch
    return [file for file in files if match(file, file.rfind("/") + 1)]
