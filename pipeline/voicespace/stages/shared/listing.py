"""How a corpus is listed: by `ingest`, and again by `status` to see what is new."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from voicestore.files import locate
from voicestore.inputs.corpus import Corpus, read_corpora
from voicestore.inputs.labels.matching import label_files
from voicestore.store.watching import Watched


@dataclass(frozen=True)
class Sources:
    """Corpora, with the options of `ingest` as a workspace records them: as places and settings."""

    corpora: Sequence[str | pd.DataFrame]
    options: Watched

    def place(self, option: str) -> str | None:
        return next(iter(self.options.places.get(option, [])), None)

    def read(self) -> Corpus:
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

    def label_files(self, corpus: Corpus) -> list[str]:
        folder = self.place("labels")
        return label_files(locate(folder) if folder else None, list(corpus.roots.values()), corpus.takes)
