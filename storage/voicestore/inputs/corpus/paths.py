"""From the paths in a listing to the files that they mean."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from voicestore.files import locate, stamps
from voicestore.inputs.audio import file_of, path_of
from voicestore.inputs.corpus.source import folder_of, shared_start, slashed

_AUDIO_FOLDERS = ("clips", "audios", "audio", "wavs", "wav")
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def resolve(listed: Sequence[str], folder: str, audio: Sequence[str] = ()) -> list[str]:
    """The full paths of a listing in `folder`. A blank stays blank.

    Tools write them relative to the listing, to a folder of audio beside it, or to where a recipe is
    run, which is a folder above. The first of these that holds most of a sample is taken for all.
    Where none holds any, the corpus has moved, and its files are looked for by the ends of their paths.
    """
    paths = [path.strip().replace("\\", "/") for path in listed]
    given = sorted(set(paths) - {""})
    sample = given[:: len(given) // 20 + 1]

    def held(base: str, cut: int = 0) -> int:
        return sum(map(bool, stamps(file_of(_join(base, path[cut:]))[0] for path in sample)))

    near = [folder, *(f"{folder}/{name}" for name in _AUDIO_FOLDERS)]
    above = [slashed(parent) for parent in list(locate(folder or "/").parents)[:3]]
    base, cut = max([*near, *above, *([] if "://" in folder else [slashed(os.getcwd())])], key=held), 0
    if given and not held(base):
        # Only folders that all the paths share are dropped, so that no two become one.
        shared = given[0][: shared_start([given[0], given[-1]])]
        cuts = [slash.end() for slash in re.finditer("/+", shared)]
        moved = ((place, cut) for cut in cuts for place in near if 2 * held(place, cut) > len(sample))
        base, cut = next(moved, (base, 0))
        if not cut and (found := _by_name(given, audio)):
            return [found.get(path) or (path and _join(base, path)) for path in paths]
    full = {path: _join(base, path[cut:]) for path in given}
    return [full.get(path, "") for path in paths]


def _by_name(names: Sequence[str], audio: Sequence[str]) -> dict[str, str]:
    """Files listed by a bare name, with or without its extension, that only one in the corpus has."""
    files: dict[str, str] = {}
    for file in audio:
        name = file[len(folder_of(file)) + 1 :]
        for spelling in (name, name.rpartition(".")[0]):
            files[spelling] = "" if spelling in files else path_of(file)
    return {name: files[name] for name in names if files.get(name)}


def _join(base: str, path: str) -> str:
    if "://" in path:
        return slashed(locate(path))
    if path.startswith("~/"):
        path = slashed(os.path.expanduser(path))
    if "://" in base and not _ABSOLUTE.match(path):
        scheme, _, rest = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"
    path = posixpath.normpath(path if _ABSOLUTE.match(path) else f"{base}/{path}")
    if not path.isascii() and not os.path.exists(path):
        # A file copied from a Mac may have its accents decomposed, and its listing not, or the reverse.
        folder = base if path.startswith(base) else ""
        others = (folder + unicodedata.normalize(form, path[len(folder) :]) for form in _FORMS)
        path = next(filter(os.path.exists, others), path)
    return path_of(path)
