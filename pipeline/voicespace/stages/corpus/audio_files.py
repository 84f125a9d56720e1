"""A corpus's audio files, known by their content and named by their place in the corpus."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers
from voicespace.engine import cluster
from voicespace.engine.batching import batches
from voicestore.errors import StaleResult
from voicestore.files import content_hash, locate, stamps
from voicestore.inputs.corpus import Listing
from voicestore.store.utterances import content_hashes, files_of
from voicestore.store.watching import Files, Watched, system_names

# A task's audio. A small corpus is cut finer, so that it is shared among the workers all the same.
_MOST_CLIPS, _MOST_BYTES, _FEWEST_TASKS = 500, 2**26, 16


@dataclass(frozen=True)
class AudioFiles:
    """`folder` holds all the audio, and ends in a slash: the corpus's own folder, if that does."""

    folder: str
    seen: Files

    @classmethod
    def of(cls, corpus: Listing, earlier: Watched) -> "AudioFiles":
        """Only the files that `earlier` does not have, or that were touched since, are read."""
        return cls(audio_folder(corpus), earlier.look_at(files_of(corpus.takes.path), hash_on_workers))

    def relative(self, paths: pd.Series) -> pd.Series:
        inside = paths.str.startswith(self.folder)
        # An entry that was left out may name its listing, which lies elsewhere.
        others = [
            os.path.relpath(path, self.folder) if os.path.isabs(path) and os.path.isabs(self.folder) else path
            for path in paths[~inside]
        ]
        relative = paths.str.removeprefix(self.folder).str.replace(os.sep, "/")
        relative[~inside] = np.array(others, object)
        return relative

    def contents(self, paths: pd.Series) -> pd.Series:
        """The hash of each file, with the name of the member if it holds several. "" if it is unreadable."""
        return content_hashes(self.seen, paths)

    def batches(self, paths: pd.Series, *, by_size: bool = True) -> list[Integers]:
        """The index of `paths` in tasks. The takes of one file stay together, so that it is read once."""
        if paths.empty:
            return []
        files = files_of(paths).sort_values(key=lambda each: pd.Series(each.factorize()[0]), kind="stable")
        may_cut = (files.groupby(files).cumcount() % _MOST_CLIPS == 0).to_numpy()
        work = np.full(len(files), 1 / (_MOST_CLIPS if by_size else 2000))
        if by_size:
            sizes = ("0" + self._seen(files).stamp.str.replace("@.*", "", regex=True)).astype(float) * may_cut
            work = np.maximum(work, sizes / np.clip(sizes.sum() / _FEWEST_TASKS, 1, _MOST_BYTES))
        return [
            np.sort(rows) for rows in batches(files.index.to_numpy(), 1, work=work, together=may_cut.cumsum())
        ]

    def first_changed(self, paths: pd.Series) -> StaleResult | None:
        """The error to raise if the file of one of these was touched after it was hashed."""
        files = files_of(paths).drop_duplicates()
        if len(changed := files[self._seen(files).stamp != stamps(system_names(files))]):
            return StaleResult(
                f"{changed.iloc[0]} changed while it was being read. Run `voicespace ingest` again."
            )
        return None

    def _seen(self, files: pd.Series) -> pd.DataFrame:
        return self.seen.table.reindex(files, fill_value="").set_axis(files.index)


def audio_folder(corpus: Listing) -> str:
    folder, paths = _shared_folder([str(root / "_") for root in corpus.roots.values()]), corpus.takes.path
    return folder if paths.str.startswith(folder).all() else _shared_folder([paths.min(), paths.max()])


def hash_on_workers(paths: Sequence[str]) -> list[str]:
    calls = [partial(_hash_files, batch) for batch in batches(list(paths), 5000, least=100)]
    return [
        each for batch in cluster.run("hashing", calls, needs=list(map(locate, paths[:1]))) for each in batch
    ]


def _hash_files(paths: Sequence[str]) -> list[str]:
    return [content_hash(path) for path in paths]


def _shared_folder(files: Sequence[str]) -> str:
    """The deepest folder that holds all, with its final slash. `commonpath` would spoil an s3:// address."""
    start = os.path.commonprefix(list(files))  # noqa: RUF071
    return start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]
