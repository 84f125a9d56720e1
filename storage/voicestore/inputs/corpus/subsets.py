"""A corpus that comes in parts, such as train and test: what each is called, and how they become one."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from voicestore.errors import some
from voicestore.inputs.columns import each, text_column
from voicestore.inputs.corpus.source import CorpusFiles
from voicestore.inputs.corpus.utterances import Listing, stacked
from voicestore.inputs.tables import fold

SUBSET = "subset"

# Each group captures what the spellings of one role have in common.
_ROLE = (
    r"(train)(?:ing)?|(test)(?:ing)?|(dev)(?:el(?:opment)?)?|(val)(?:id(?:ation)?)?|(eval)(?:uation)?"
    r"|fold[_ -]?(\d+)"
)
_IN_NAME = re.compile(rf"(?<![a-z])(?:{_ROLE})(?:[_-](?:clean|other)(?:-\d+)?)?(?![a-z])", re.IGNORECASE)


def is_subset(folder: str) -> bool:
    """Whether a folder is named as a part is: `train`, `dev-clean`, `cv-valid-test` or `test_eval92`."""
    return bool(_IN_NAME.search(folder))


def subset_of_listing(relative: str) -> str:
    """The part that a listing is of, by its own name or else by its nearest folder; "" if neither tells."""
    *folders, name = relative.split("/")
    if matches := list(_IN_NAME.finditer(name)):
        return name[matches[0].start() : matches[-1].end()].lower()
    return next(filter(is_subset, reversed(folders)), "").lower()


def mark_subsets(corpus: Listing, subsets: pd.Series) -> None:
    """Add the column, if there are several parts and the listing has no such column of its own."""
    if len(set(subsets.unique()) - {""}) > 1 and SUBSET not in map(fold, corpus.columns):
        corpus.takes[SUBSET] = subsets


def mark_subset_folders(corpus: Listing, source: CorpusFiles) -> None:
    """Where all the audio lies under folders that are named for parts, and not for its speakers."""
    found = []
    for path, speaker in zip(each(corpus.takes.path), each(corpus.takes.speaker), strict=True):
        folders = (name for name in source.relative(path).split("/")[:-1] if name != speaker)
        if not (folder := next(filter(is_subset, folders), "")):
            return
        found.append(folder.lower())
    mark_subsets(corpus, text_column(found))


def joined(source: CorpusFiles, parts: Sequence[Listing]) -> Listing:
    """The parts as one corpus. A take that several list is kept once, unless they are such as train and test.

    That is a leak, which `audit` can report only if it sees both.
    """
    if len(parts) == 1:
        return replace(parts[0], root=source.root)
    # `all.csv` beside `train.csv` and `test.csv` adds only what they lack.
    parts = sorted(parts, key=lambda part: not part.subset)
    corpus = Listing(" + ".join(dict.fromkeys(part.layout for part in parts)), source.root)
    corpus.takes = stacked([part.takes for part in parts])
    corpus.left_out = stacked([part.left_out for part in parts])
    for part in parts:
        corpus.describe(part.attributes)

    takes, sizes = corpus.takes, [len(part.takes) for part in parts]
    roles = [_role(part.subset) for part in parts]
    rows = takes[["speaker", "path", "start", "end"]].assign(
        channel=takes.channel.clip(0), part=np.repeat(range(len(parts)), sizes), role=np.repeat(roles, sizes)
    )[takes.path.duplicated(keep=False)]
    place = ["speaker", "path", "channel", "start", "end"]
    in_any, in_role = (
        rows.part != rows.groupby(by, dropna=False).part.transform("first")
        for by in (place, [*place, "role"])
    )
    again = in_role | (in_any & (rows.role == ""))
    if len(leaked := rows.path[in_any & ~again]):
        names = some(map(source.relative, leaked), 3)
        corpus.notices.append(f"These recordings are listed in more than one subset: {names}.")
    kept = np.flatnonzero(~takes.index.isin(rows.index[again]))
    del takes
    corpus.keep(kept)
    subsets = text_column(part.subset for part in parts).take(np.repeat(range(len(parts)), sizes)[kept])
    mark_subsets(corpus, subsets.reset_index(drop=True))
    return corpus


def _role(subset: str) -> str:
    """Return what a subset is for: `train` for both `training` and `train-clean-100`, or "" if unknown."""
    return " ".join("".join(groups) for groups in _IN_NAME.findall(subset.lower()))
