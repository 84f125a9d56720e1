"""How a corpus is listed: by `ingest`, and again by `status` to see what is new."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from xxhash import xxh3_64_intdigest

from voicestore.files import files_under, locate
from voicestore.inputs.corpus import Listing, read_corpora
from voicestore.inputs.labels.matching import label_files
from voicestore.store.results import digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class Sources:
    """Corpora, with the options of `ingest` as a workspace records them: as places and settings."""

    corpora: Sequence[str | pd.DataFrame]
    options: Watched

    def place(self, option: str) -> str | None:
        return next(iter(self.options.places.get(option, [])), None)

    def read(self) -> Listing:
        speakers, prompts, settings = self.place("speakers"), self.place("prompts"), self.options.settings
        return read_corpora(
            [locate(corpus) if isinstance(corpus, str) else corpus for corpus in self.corpora],
            layout=settings.get("layout"),
            pattern=settings.get("pattern"),
            encoding=settings.get("encoding"),
            ignore=settings["ignore"],
            speakers=locate(speakers) if speakers else None,
            prompts=locate(prompts) if prompts else None,
        )

    def census(self) -> str:
        """A hash of the names of all files in the corpora and among the labels; "" unless all are folders.

        While it stays the same, no file has come there, and `status` need not list the corpus again.
        """
        given = [*self.corpora, *filter(None, [self.place("labels")])]
        folders = [locate(each) for each in given if isinstance(each, str)]
        if len(folders) < len(given) or not all(folder.is_dir() for folder in folders):
            return ""
        names = (map(os.fsencode, files_under(folder)) for folder in folders)
        return digest([sum(map(xxh3_64_intdigest, each)) for each in names])

    def label_files(self, corpus: Listing) -> list[str]:
        folder = self.place("labels")
        return label_files(locate(folder) if folder else None, list(corpus.roots.values()), corpus.takes)


def taken_in(workspace: Workspace, census: str) -> str:
    """The mark that a workspace has read the files of a census. Forgetting labels or speakers changes it."""
    return digest([census, sorted({"labels", "speakers"} & set(workspace.names()))])
