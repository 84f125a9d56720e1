"""The folder of an export, in which each export replaces the one before.

A hidden file lists what was written, so that a later export in another format or with other panels leaves
nothing of it behind, and so that `ingest` passes over an export that lies inside a corpus.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from upath import UPath

from voicestore.files import EXPORT_RECORD, fetch, is_local, write_atomically
from voicestore.inputs.audio import is_audio
from voicestore.outputs.manifests import FORMATS
from voicestore.outputs.manifests.base import Format
from voicestore.outputs.writer import Writer, put


@dataclass(frozen=True)
class ExportFolder:
    """Files go by their names within `root`.

    Attributes:
        contents: A hash of what the manifests say. An earlier export with the same one can share no speaker
            with another panel of this one, so its files stay.
    """

    root: UPath
    writer: Writer
    contents: str

    @cached_property
    def _record(self) -> list[str]:
        file = self.root / EXPORT_RECORD
        return fetch(file).decode().splitlines() if file.is_file() else []

    @cached_property
    def earlier(self) -> set[str]:
        """The files that earlier exports wrote here."""
        return {name for name in self._record[1:] if not {"", ".."} & set(name.split("/"))}

    @property
    def staying(self) -> set[str]:
        """Those of `earlier` that say what this export says, in another format."""
        return self.earlier if self._record[:1] == [f"# {self.contents}"] else set()

    def outdated(self, folders: Collection[str], layout: Format, others: Iterable[str] = ()) -> list[str]:
        """The files, audio aside, that this export is to replace or remove. Raises if one was edited.

        Args:
            folders: Those that get a manifest.
            others: What else will be written.
        """
        listed = {name for name in self.earlier - self.staying if not is_audio(name)}
        listed |= {*others, *(name_in(folder, name) for folder in folders for name in layout.names)}
        found = [name for name in sorted(listed) if (self.root / name).exists()]
        for name in found:
            self.writer.check(self.root / name)
        # Earlier releases kept no list, but the workspace knows what they wrote.
        names = {name for each in FORMATS.values() for name in each.names}
        for name in {name_in(folder, name) for folder in folders for name in names} - listed - self.earlier:
            if (file := self.root / name).is_file() and file.stat().st_size and self.writer.is_ours(file):
                self.writer.check(file)
                found.append(name)
        return found

    def announce(self, names: Iterable[str]) -> None:
        """List files before they are written, so that none is unknown after an interruption."""
        self._save(self._record[0] if self.staying else "# unfinished", self.earlier.union(names))

    def write(
        self, files: Iterable[tuple[str, bytes]], audio: Collection[str], outdated: Collection[str]
    ) -> set[str]:
        """Write the manifests, remove what else is outdated, and return the names that were written.

        The old manifests are emptied first, so that an interruption leaves none beside the new ones.
        """
        self.announce([*audio, *outdated])
        for name in outdated:
            if not is_audio(name):
                put(self.root / name, b"")
        written = set()
        try:
            for name, data in files:
                self.writer.write(self.root / name, data)
                written.add(name)
        except BaseException:
            self.announce([*audio, *outdated, *written])
            raise
        gone = [self.root / name for name in outdated if name not in written]
        for file in gone:
            file.unlink()
        self._save(f"# {self.contents}", {*written, *audio, *self.staying})
        emptied = {folder for file in gone for folder in file.parents if self.root in folder.parents}
        for folder in sorted(emptied, reverse=True) if is_local(self.root) else ():
            with suppress(OSError):
                folder.rmdir()
        return written

    def strangers(self, own: Collection[str]) -> list[UPath]:
        """The manifests here and one folder down that are not among these files, nor `staying`."""
        folders = ["", *(each.name for each in self.root.iterdir() if each.is_dir())]
        names = {name_in(folder, each.names[0]) for folder in folders for each in FORMATS.values()}
        return [
            self.root / name for name in sorted(names - {*own} - self.staying) if (self.root / name).exists()
        ]

    def _save(self, first_line: str, names: Iterable[str]) -> None:
        write_atomically(self.root / EXPORT_RECORD, "\n".join([first_line, *sorted(names), ""]).encode())


def name_in(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
