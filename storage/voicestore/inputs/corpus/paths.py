"""From the paths in a listing to the files that they mean."""

import os
import posixpath
import re
import unicodedata
from typing import Literal

import numpy as np
import pandas as pd

from voicestore.files import locate, stamps
from voicestore.inputs.audio import file_of, path_of
from voicestore.inputs.columns import per_value, sample
from voicestore.inputs.corpus.source import CorpusFiles, shared_start, slashed

_AUDIO_FOLDERS = ("clips", "audios", "audio", "wavs", "wav")
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# A path that needs no mending: ASCII names with one slash between them, none of them `.`, `..` or `~`.
_NAME = r"[\w+@#%=(-](?:[\w .,+@#%=()\[\]-]*[\w)\]])?"
_PLAIN = rf"/?{_NAME}(?:/{_NAME})*".replace(r"\w", "0-9A-Za-z_")


def resolve(listed: pd.Series, folder: str, source: CorpusFiles | None = None) -> pd.Series:
    """Return the full paths of a listing in `folder`. A blank stays blank.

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
        if not cut and source and len(audio := source.nearby_audio):
            places = _find_files(paths.str.removeprefix("./"), audio, path_of(f"{folder}/"))
            if (is_found := pd.Series(places >= 0, paths.index)).any():
                joined = per_value(paths, lambda path: path and _join(base, path), ~is_found)
                return joined.mask(is_found, audio.take(places).set_axis(paths.index))
    paths = paths.str.slice(cut) if cut else paths
    is_plain, is_relative = paths.str.fullmatch(_PLAIN), ~paths.str.startswith("/")
    if (is_plain & is_relative).any():
        full = _join(base, "_")[:-1] + paths
        paths = full if (is_plain & is_relative).all() else full.where(is_plain & is_relative, paths)
    return per_value(paths, lambda path: path and _join(base, path), ~is_plain)


def path_endings(paths: pd.Series, depth: int) -> pd.Series:
    """Return the last `depth` names of each path."""
    return paths.str.replace(rf"^.*/((?:[^/]*/){{{depth - 1}}}[^/]*)$", r"\1", regex=True)


def find_unique(wanted: pd.Series, known: pd.Series) -> np.ndarray:
    """Return the position of each wanted value among the known ones, or -1 unless it is there just once."""
    alone = np.flatnonzero(~known.duplicated(keep=False))
    places = pd.Index(known.iloc[alone]).get_indexer(pd.Index(wanted))
    return np.asarray(np.append(alone, -1)[places])


def _find_files(names: pd.Series, files: pd.Series, folder: str) -> np.ndarray:
    """Return the position of the only file that ends in each name, with or without its extension, or -1.

    Of several such files, the only one under `folder` is taken.
    """
    found = np.full(len(names), -1)
    for depth in names.str.count("/").unique() + 1:
        endings = path_endings(files, depth).reset_index(drop=True)
        spellings = pd.concat([endings, endings.str.replace(r"\.[^.]*$", "", regex=True)])
        is_near = np.tile(files.str.startswith(folder), 2)
        for known in (spellings[is_near], spellings):
            missing = found < 0
            found[missing] = np.append(known.index, -1)[find_unique(names[missing], known)]
            if is_near.all():
                break
    return found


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
