"""From the paths in a listing to the files that they mean."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from typing import Literal

import pandas as pd

from voicestore.files import locate, stamps
from voicestore.inputs.audio import file_of, path_of
from voicestore.inputs.columns import each, per_value, sample
from voicestore.inputs.corpus.source import CorpusFiles, shared_start, slashed

_AUDIO_FOLDERS = ("clips", "audios", "audio", "wavs", "wav")
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# A path that needs no mending: ASCII names with one slash between them, none of them `.`, `..` or `~`.
_NAME = r"[\w+@#%=(-](?:[\w .,+@#%=()\[\]-]*[\w)\]])?"
_PLAIN = rf"/?{_NAME}(?:/{_NAME})*".replace(r"\w", "0-9A-Za-z_")


def resolve(listed: pd.Series, folder: str, source: CorpusFiles | None = None) -> pd.Series:
    """The full paths of a listing in `folder`. A blank stays blank.

    Tools write them relative to the listing, to a folder of audio beside it, or to where a recipe is
    run, which is a folder above. The first of these that holds most of a sample is taken for all.
    Where none holds any, the corpus has moved or the names lack their extensions, and the files are looked
    for by the ends of their paths.
    """
    paths = per_value(listed, lambda path: path.strip().replace("\\", "/"), ~listed.str.fullmatch(_PLAIN))
    given = paths[paths != ""] if paths.eq("").any() else paths
    examples = sorted(set(sample(given, 20)))

    def held(base: str, cut: int = 0) -> int:
        return sum(map(bool, stamps(file_of(_join(base, path[cut:]))[0] for path in examples)))

    near = [folder, *(f"{folder}/{name}" for name in _AUDIO_FOLDERS)]
    above = [slashed(parent) for parent in list(locate(folder or "/").parents)[:3]]
    base, cut = max([*near, *above, *([] if "://" in folder else [slashed(os.getcwd())])], key=held), 0
    if examples and not held(base):
        # Only folders that all the paths share are dropped, so that no two become one.
        shared = given.min()[: shared_start([given.min(), given.max()])]
        cuts = [slash.end() for slash in re.finditer("/+", shared)]
        moved = ((place, cut) for cut in cuts for place in near if 2 * held(place, cut) > len(examples))
        base, cut = next(moved, (base, 0))
        if not cut and source and (found := _by_ending(given, source.nearby_audio, path_of(f"{folder}/"))):
            return per_value(paths, lambda path: found.get(path) or (path and _join(base, path)))
    paths = paths.str.slice(cut) if cut else paths
    is_plain, is_relative = paths.str.fullmatch(_PLAIN), ~paths.str.startswith("/")
    if (is_plain & is_relative).any():
        full = _join(base, "_")[:-1] + paths
        paths = full if (is_plain & is_relative).all() else full.where(is_plain & is_relative, paths)
    return per_value(paths, lambda path: path and _join(base, path), ~is_plain)


def _by_ending(names: pd.Series, audio: pd.Series, folder: str) -> dict[str, str]:
    """The names, with or without an extension, that end the path of only one file; or one in `folder`."""
    wanted = {name.removeprefix("./"): name for name in each(names)} if len(audio) else {}
    depths = {name.count("/") + 1 for name in wanted}
    bearers = defaultdict(list)
    for file in each(audio):
        for ending in {"/".join(file.split("/")[-depth:]) for depth in depths}:
            for spelling in wanted.keys() & (ending, ending.rpartition(".")[0]):
                bearers[wanted[spelling]].append(file)
    nearest = {name: [f for f in own if f.startswith(folder)] or own for name, own in bearers.items()}
    return {name: own[0] for name, own in nearest.items() if len(own) == 1}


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
