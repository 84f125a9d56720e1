"""A corpus's audio files, known by their content and named by their place in the corpus."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from voicespace.engine import cluster
from voicestore.errors import StaleResult
from voicestore.files import content_hash, locate, stamps
from voicestore.inputs.audio import file_of
from voicestore.inputs.corpus import Corpus
from voicestore.store.watching import Seen, Watched

_FILES_A_TASK = 1000


@dataclass(frozen=True)
class AudioFiles:
    """`folder` holds all the audio, and ends in a slash: the corpus's own folder, if that does."""

    folder: str
    seen: dict[str, Seen]

    @classmethod
    def of(cls, corpus: Corpus, earlier: Watched) -> "AudioFiles":
        """Only the files that `earlier` does not have, or that were touched since, are read."""
        paths = [utterance.path for utterance in corpus.utterances]
        folder = _shared_folder([str(root / "_") for root in corpus.roots.values()])
        if not all(path.startswith(folder) for path in paths):
            folder = _shared_folder(paths)
        return cls(folder, earlier.look_at((file_of(path)[0] for path in paths), hash_on_workers))

    def relative(self, path: str) -> str:
        if path.startswith(self.folder):
            return path.removeprefix(self.folder).replace(os.sep, "/")
        # An entry that was left out may name its listing, which lies elsewhere.
        return (
            os.path.relpath(path, self.folder) if os.path.isabs(path) and os.path.isabs(self.folder) else path
        )

    def content(self, path: str) -> str:
        """The hash of the file, with the name of the member if it holds several. "" if it is unreadable."""
        file, member = file_of(path)
        return self.seen[file].content and self.seen[file].content + member

    def size(self, path: str) -> int:
        return int(self.seen[file_of(path)[0]].stamp.partition("@")[0] or 0)

    def first_changed(self, paths: Iterable[str]) -> StaleResult | None:
        """The error to raise if the file of one of these was touched after it was hashed."""
        files = [file_of(path)[0] for path in paths]
        for path, now in zip(files, stamps(files), strict=True):
            if now != self.seen[path].stamp:
                return StaleResult(f"{path} changed while it was being read. Run `voicespace ingest` again.")
        return None


def hash_on_workers(paths: Sequence[str]) -> list[str]:
    batches = [paths[k : k + _FILES_A_TASK] for k in range(0, len(paths), _FILES_A_TASK)]
    calls = [partial(_hash_files, batch) for batch in batches]
    return [
        each for batch in cluster.run("hashing", calls, needs=list(map(locate, paths[:1]))) for each in batch
    ]


def _hash_files(paths: Sequence[str]) -> list[str]:
    return [content_hash(path) for path in paths]


def _shared_folder(files: Sequence[str]) -> str:
    """The deepest folder that holds all, with its final slash. `commonpath` would spoil an s3:// address."""
    start = os.path.commonprefix(list(files))  # noqa: RUF071
    return start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]
