"""How a workspace's corpus was listed, kept so that `status` can list it again and see what is new."""

from collections.abc import Sequence
from dataclasses import dataclass

from voicestore.files import locate
from voicestore.inputs.audio import file_of
from voicestore.inputs.corpus import Corpus, read_corpora
from voicestore.inputs.labels.matching import label_files
from voicestore.store.watching import Watched

_PATHS = ("speakers", "prompts", "labels")


@dataclass(frozen=True)
class Sources:
    """The options of `ingest` that decide which files are read. Paths are absolute."""

    corpora: Sequence[str]
    speakers: str | None
    prompts: str | None
    labels: str | None
    pattern: str | None
    ignore: Sequence[str]
    encoding: str | None

    def read(self) -> Corpus:
        return read_corpora(
            [locate(corpus) for corpus in self.corpora],
            pattern=self.pattern,
            encoding=self.encoding,
            ignore=self.ignore,
            speakers=locate(self.speakers) if self.speakers else None,
            prompts=locate(self.prompts) if self.prompts else None,
        )

    def label_files(self, corpus: Corpus) -> list[str]:
        return label_files(
            locate(self.labels) if self.labels else None, list(corpus.roots.values()), corpus.utterances
        )

    def record(self) -> Watched:
        """As places and settings, which follow a project that moves."""
        places = {"corpora": list(self.corpora), **{n: [path] for n in _PATHS if (path := getattr(self, n))}}
        return Watched(
            {}, places, {"pattern": self.pattern, "ignore": self.ignore, "encoding": self.encoding}
        )

    @classmethod
    def recorded(cls, watched: Watched) -> "Sources | None":
        if "corpora" not in watched.places:
            return None
        speakers, prompts, labels = (next(iter(watched.places.get(name, [])), None) for name in _PATHS)
        pattern, ignore, encoding = (watched.settings[name] for name in ("pattern", "ignore", "encoding"))
        return cls(watched.places["corpora"], speakers, prompts, labels, pattern, ignore, encoding)


def audio_of(corpus: Corpus) -> dict[str, str]:
    """The speaker of each audio file."""
    return {file_of(utterance.path)[0]: utterance.speaker for utterance in corpus.utterances}
