"""A user's embeddings of utterances, matched to the takes."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from upath import UPath

from voicespace.acoustics.arrays import Floats, unit_length
from voicestore.errors import InputError, some
from voicestore.ids import Ids, key
from voicestore.inputs.embeddings import read_rows

_MOST_DIMS = 4096


def take_embeddings(path: UPath, takes: pd.DataFrame) -> Floats:
    """A unit vector for each take, and zeros for those that the file does not name.

    A take may be named by its own name, after its speaker's id or not, or by the end of its path.
    Several vectors of one take are averaged.
    """
    rows = read_rows(path, whole_names=True)
    if rows.values.shape[1] > _MOST_DIMS:
        raise InputError(
            f"{path}: vectors of {rows.values.shape[1]} numbers are over the limit of {_MOST_DIMS}."
        )
    if not (finite := np.isfinite(rows.values).all(axis=1)).all():
        broken = some(np.array(rows.ids)[~finite])
        raise InputError(
            f"{path}: the vectors of {broken} hold NaN or infinity. Mend them, or leave them out."
        )
    bearers: defaultdict[str, set[int]] = defaultdict(set)
    for k, (speaker, own, file) in enumerate(zip(takes.speaker, takes.name, takes.path, strict=True)):
        for name in (own, *(f"{speaker}{joint}{own}" for joint in "/-_"), *_ends(file)):
            bearers[key(name)].add(k)
    vectors = np.zeros((len(takes), rows.values.shape[1]), np.float32)
    for name, values in zip(rows.ids, rows.values, strict=True):
        found = next((bearers[end] for end in map(key, _ends(name)) if end in bearers), set())
        if len(found) == 1:
            exact = values.astype(np.float64)
            vectors[min(found)] += unit_length(exact / (np.abs(exact).max() or 1))
    if 2 * np.count_nonzero(vectors.any(axis=1)) < len(takes):
        of_speakers = all(map(Ids(takes.speaker.unique()), rows.ids))
        raise InputError(
            f"{path}: its ids ({some(rows.ids, 3)}) name {'speakers, and ' * of_speakers}fewer than half of "
            f"the takes. Give a vector for each take, under a name such as {takes.path[0]}."
        )
    return unit_length(vectors)


def _ends(path: str) -> Iterator[str]:
    """A path and its ever shorter ends, each with and without its extension."""
    parts = path.replace("\\", "/").split("/")
    for end in ("/".join(parts[k:]) for k in range(len(parts))):
        yield from (end, posixpath.splitext(end)[0])
