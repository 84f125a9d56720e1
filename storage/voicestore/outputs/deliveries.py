"""Store the contents of each export in the workspace, so that it can be rewritten without a speaker."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from upath import UPath

from voicestore.errors import tolerating
from voicestore.files import fetch, walk, write_atomically
from voicestore.outputs import exports
from voicestore.outputs.exports import ExportFolder, name_in
from voicestore.outputs.manifests import FORMATS, Manifest
from voicestore.store.decisions import from_parquet, to_parquet

_TABLES = ("takes", "take_columns", "speaker_columns")


@dataclass(frozen=True)
class Delivery:
    """One export in one format.

    Attributes:
        lists: The panels that each folder's manifest lists.
        contents: The hash of the manifests, as in `ExportFolder`.
        sheet: For an export that stands alone, the `audio`, `method` and `left_out` of its datasheet.
    """

    manifest: Manifest
    lists: Mapping[str, list[str]]
    format: str
    contents: str
    sheet: Mapping[str, Any] | None = None

    def files(self, folder: ExportFolder) -> Iterator[tuple[str, bytes]]:
        """Yield the name and bytes of every file of the export except the audio.

        These are the manifests. A standalone export that has takes also gets its metadata, README and
        checksums, which cover the files that stay in `folder`.
        """
        if self.sheet and len(self.manifest.takes):
            return exports.standalone_files(self._manifests(), self.manifest, folder, **self.sheet)
        return self._manifests()

    def _manifests(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and bytes of the manifest files of each folder that has takes.

        In a standalone export, audio paths are rewritten to be relative to each manifest's folder.
        """
        takes = self.manifest.takes
        whole = replace(self.manifest, has_speakers=takes.speaker.nunique() > 1)
        layout = FORMATS[self.format]
        for folder, panels in self.lists.items():
            if (own := takes[takes.panel.isin(panels)]).empty:
                continue
            if self.sheet:
                audio_folders = {
                    home: posixpath.relpath(f"/{home}/{layout.folder}", f"/{folder}")
                    for home in own.folder.unique()
                }
                own = own.assign(
                    path=own.folder.map(audio_folders) + own.file.str.replace(".*/", "/", regex=True)
                )
            for name, data in layout.files(whole.part(own)).items():
                yield name_in(folder, name), data

    def save(self, record: UPath) -> None:
        """Store this export's contents as Parquet beside the record of its path.

        A failure to write is ignored.
        """
        table = pd.concat([getattr(self.manifest, name).add_prefix(f"{name}/") for name in _TABLES], axis=1)
        fields = {name: value for name, value in vars(self).items() if name != "manifest"}
        table.attrs = {"fields": json.dumps(fields), "has_channels": self.manifest.has_channels}
        with tolerating(OSError):
            write_atomically(record.with_name(f"{record.name}.{self.format}.parquet"), to_parquet(table))


def load_deliveries(record: UPath) -> dict[UPath, Delivery]:
    """Load the exports that are stored beside the record of an output path, by the file that stores each."""
    found = {}
    for name in walk(record.parent):
        if name.startswith(f"{record.name}.") and name.endswith(".parquet"):
            table = from_parquet(fetch(record.parent / name))
            parts = (table.filter(regex=f"^{part}/") for part in _TABLES)
            takes, own, speakers = (
                part.rename(columns=lambda name: name.partition("/")[2]) for part in parts
            )
            manifest = Manifest(takes, own, speakers, table.attrs["has_channels"])
            found[record.parent / name] = Delivery(manifest, **json.loads(table.attrs["fields"]))
    return found
