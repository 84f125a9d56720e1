"""Write the folder of an export, with its record of files, its checksums and its datasheet.

Hidden records list what was written. A later export in another format or with other panels can then remove
the old files, and `ingest` can skip an export that lies inside a corpus. Each panel's folder has its own
record, since other programs read anything beside those folders as another panel.
"""

import hashlib
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from platformdirs import user_cache_dir
from upath import UPath

from voicestore.errors import count_of, printable, some, tolerating
from voicestore.files import EXPORT_RECORD, fetch, is_local, locate, write_atomically
from voicestore.inputs.audio import is_audio
from voicestore.outputs.manifests import FORMATS, Format, Manifest, portable
from voicestore.outputs.writer import Writer, put
from voicestore.store import locks
from voicestore.store.results import digest
from voicestore.store.workspace import Workspace
from voicestore.version import __version__

# The first line of a record starts with this if the export's folder is the one above.
_PART = "# part of "
# The name of a file while it is being written.
_PARTIAL = re.compile(r"(.+)\.[0-9a-f]{32}\.partial")

_README = "README.md"
_SUMS = "SHA256SUMS"
_METADATA = "metadata.parquet"
# A column with more values than this is not counted value by value.
_MOST_VALUES = 12


@contextmanager
def lock_export(root: UPath, workspace: Workspace) -> Iterator[None]:
    """Lock a folder against other exports within the context. Enter it before making the `ExportFolder`.

    The delivered folder gets no lock file. One lock is in the workspace, for its other users and machines.
    The other is in the user's cache, for their other workspaces.

    A lock that cannot be written is skipped.
    """
    name = f"export-{digest(os.path.realpath(str(root)) if is_local(root) else str(root))}"
    with ExitStack() as stack:
        for home in (locate(user_cache_dir("voicespace")), workspace.root):
            # Either folder may be read-only.
            with tolerating(OSError):
                stack.enter_context(locks.hold(home / "locks" / name))
        yield


class Copy(NamedTuple):
    """A key for an audio file's source, and the file's SHA-256, which is empty until it is written."""

    key: str = ""
    checksum: str = ""


@dataclass
class ExportFolder:
    """The folder of an export, with the record of the files written there. Names are relative to `root`.

    Attributes:
        contents: A hash of what the manifests say. An earlier export with the same one can share no speaker
            with another panel of this one, so its files stay.
    """

    root: UPath
    writer: Writer
    contents: str

    # The files that earlier exports wrote here, and the subset of them that this export keeps.
    earlier: set[str] = field(init=False)
    staying: set[str] = field(init=False)
    # The `contents` that the records stated.
    stated: set[str] = field(default_factory=set)
    # What the records say now, and the folders that have one.
    listed: dict[str, Copy] = field(default_factory=dict)
    _recorded: set[str] = field(default_factory=set)
    # The names that this export may write, which are listed at once to save rewriting the records.
    _expected: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for folder in self._folders():
            file = self.root / name_in(folder, EXPORT_RECORD)
            first, *lines = (file.is_file() and fetch(file).decode().splitlines()) or [""]
            if first.startswith(_PART if folder else "#"):
                self._recorded.add(folder)
                self.stated.add(first.rpartition(" ")[2])
                for name, *copy in (line.split("\t") for line in lines):
                    if not {"", ".."} & set(name.split("/")):
                        self.listed[name_in(folder, name)] = Copy(*copy[:2])
        self.earlier = set(self.listed)
        self.staying = self.earlier if self.stated == {self.contents} else set()

    def outdated(self, folders: Collection[str], layout: Format, others: Iterable[str] = ()) -> list[str]:
        """Return the existing files, except audio, that this export will replace or remove.

        Raise an InputError if one of them was edited.

        These are the files that `layout` writes, and those of earlier exports with other `contents`. Names
        are relative to the root. The names to be written are also remembered for `write`.

        Args:
            folders: The folders that get a manifest.
            others: The other files that will be written.
        """
        self._expected = {*others, *(name_in(folder, name) for folder in folders for name in layout.names)}
        listed = self._expected | {name for name in self.earlier - self.staying if not is_audio(name)}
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

    def announce(self, files: Mapping[str, Copy]) -> None:
        """Add files to the records before they are written, so that none is unknown after an interruption.

        The records are marked `unfinished`, unless they already state this export's `contents`.
        """
        self.listed |= files
        self._save(self.contents if self.stated == {self.contents} else "unfinished")

    def write(
        self, files: Iterable[tuple[str, bytes]], audio: Collection[str], outdated: Collection[str]
    ) -> set[str]:
        """Write the files, remove the other `outdated` ones, and return the names that were written.

        The old manifests are emptied first, so that an interruption leaves none beside the new ones.

        `audio` names the export's audio files, which are not written here but stay in the records. The
        records are then saved as finished. Partial files of a killed export are removed, and so are local
        folders that are left empty.
        """
        self._remove_partial_files()
        self.announce(dict.fromkeys({*outdated, *self._expected} - set(self.listed), Copy()))
        for name in outdated:
            if not is_audio(name):
                put(self.root / name, b"")
        written = set()
        for name, data in files:
            if name not in self.listed:
                self.writer.check(self.root / name)
                self.announce({name: Copy()})
            self.writer.write(self.root / name, data)
            written.add(name)
        for name in set(outdated) - written:
            (self.root / name).unlink()
        kept = {*written, *audio, *self.staying}
        left = [self.root / name for name in set(self.listed) - kept]
        self.listed = {name: self.listed.get(name, Copy()) for name in kept}
        self._save(self.contents)
        emptied = {folder for file in left for folder in file.parents if self.root in folder.parents}
        for folder in sorted(emptied, reverse=True) if is_local(self.root) else ():
            with suppress(OSError):
                folder.rmdir()
        return written

    def other_manifests(self, own: Collection[str]) -> list[UPath]:
        """Return the manifests here and one folder down that are in neither `own` nor `staying`."""
        names = {name_in(folder, each.names[0]) for folder in self._folders() for each in FORMATS.values()}
        return [
            self.root / name for name in sorted(names - {*own} - self.staying) if (self.root / name).exists()
        ]

    def _remove_partial_files(self) -> None:
        """Remove the files that a killed export was writing."""
        names = defaultdict(set)
        for name in [*self.earlier, *(name_in(folder, EXPORT_RECORD) for folder in self._folders())]:
            folder, _, inner = name.rpartition("/")
            names[folder].add(inner[:40])
        for folder, own in names.items() if is_local(self.root) else ():
            for file in (self.root / folder).glob("*.partial"):
                if (found := _PARTIAL.fullmatch(file.name)) and found[1] in own:
                    file.unlink()

    def _folders(self) -> list[str]:
        """Return "" for the root and the name of each subfolder, or nothing if the root does not exist."""
        return (
            ["", *(each.name for each in self.root.iterdir() if each.is_dir())] if self.root.is_dir() else []
        )

    def _save(self, contents: str) -> None:
        """Write each folder's hidden record of files, headed by `contents`, and delete records left empty."""
        lines = defaultdict(list)
        for name, copy in sorted(self.listed.items()):
            is_in_panel = "/" in name and not name.startswith(("audio/", "wavs/"))
            folder, inner = name.split("/", 1) if is_in_panel else ("", name)
            lines[folder].append("\t".join([inner, *copy]).rstrip("\t") + "\n")
        for folder, own in lines.items():
            text = f"{_PART if folder else '# '}{contents}\n{''.join(own)}"
            write_atomically(self.root / name_in(folder, EXPORT_RECORD), text.encode())
        for folder in self._recorded - set(lines):
            (self.root / name_in(folder, EXPORT_RECORD)).unlink(missing_ok=True)
        self._recorded = set(lines)


def name_in(folder: str, name: str) -> str:
    """Join a folder and a name with a slash. An empty folder stands for the export's root."""
    return f"{folder}/{name}" if folder else name


def extra_file_names(folders: Iterable[str]) -> list[str]:
    """Return the names of the README, the checksums and each folder's metadata, in a standalone export."""
    return [_README, _SUMS, *(name_in(folder, _METADATA) for folder in folders)]


def standalone_files(
    manifests: Iterable[tuple[str, bytes]],
    manifest: Manifest,
    folder: ExportFolder,
    audio: str,
    method: Mapping[str, object],
    left_out: Mapping[str, int],
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and bytes of each non-audio file of a standalone export.

    The manifests come first, then the Hugging Face metadata, the README and the checksums.

    The checksums also cover the audio, and the files of earlier exports that stay in `folder`.

    Args:
        manifest: All the takes, each with its `panel` and `folder`, and its audio's `file` and `checksum`.
        audio: The format of the audio, in words.
        method: How the panels were made.
        left_out: What was left out, and how many of each.
    """
    takes = manifest.takes
    tables = (
        (name_in(str(home), _METADATA), _metadata(manifest.part(own)))
        for home, own in takes.groupby("folder")
    )
    sums = dict(zip(takes.file.tolist(), takes.checksum.tolist(), strict=True))
    for name, data in chain(manifests, tables):
        sums[name] = hashlib.sha256(data).hexdigest()
        yield name, data
    readme = _header(takes, sums) + _datasheet(manifest, audio, method, left_out)
    sums[_README] = hashlib.sha256(readme).hexdigest()
    yield _README, readme
    for name in folder.staying - {*sums, _SUMS}:
        if (file := folder.root / name).is_file():
            sums[name] = hashlib.sha256(fetch(file)).hexdigest()
    yield _SUMS, "".join(f"{sums[name]}  {name}\n" for name in sorted(sums)).encode()


def _metadata(manifest: Manifest) -> bytes:
    """Return one folder's `metadata.parquet` for Hugging Face.

    Parquet keeps each column's type the same in every folder.

    It has a row for each take: the audio's relative `file_name`, speaker, utterance, prompt, text, duration,
    flag and the user's columns.
    """
    takes = manifest.takes.rename(columns={"name": "utterance"})
    takes["file_name"] = takes.file.str.extract("([^/]*/[^/]*)$", expand=False)
    fields = takes[["file_name", "speaker", "utterance", "prompt", "text", "duration"]]
    table = manifest.beside(fields, lambda name: name == "audio")
    # Hugging Face would read these as the names of further audio files.
    table = table.rename(columns=lambda name: re.sub(r"(_file_names?|^file_names)$", r"\1_", name))
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    # Version 3 of `datasets` refuses a `file_name` of the type large_string.
    types = [each.with_type(pa.string()) if each.type == pa.large_string() else each for each in arrow.schema]
    buffer = io.BytesIO()
    pq.write_table(arrow.cast(pa.schema(types)), buffer)
    return buffer.getvalue()


def _header(takes: pd.DataFrame, sums: Mapping[str, str]) -> bytes:
    """Return the README's header, which tells Hugging Face where each panel is.

    `datasets` keys its cache on this header and not on the files, so the header holds their digest.
    """
    panels = takes.drop_duplicates("panel")
    titles = portable(re.sub(r"\W|(?<=^all)$", "_", name or "train") for name in panels.panel)
    splits = [
        {"split": title, "path": [name_in(folder, _METADATA), file.rpartition("/")[0] + "/*"]}
        for title, folder, file in zip(titles, panels.folder, panels.file, strict=True)
    ]
    config = {"config_name": "default", "description": f"Contents {digest(sums)}", "data_files": splits}
    return f"---\nconfigs: {json.dumps([config])}\n---\n\n".encode()


def _datasheet(
    manifest: Manifest, audio: str, method: Mapping[str, object], left_out: Mapping[str, int]
) -> bytes:
    """Return the README's Markdown, which describes the panels, speakers, takes, method and omissions."""
    takes = manifest.takes
    panel = takes.panel.replace("", "all")
    sizes = takes.groupby(panel, sort=False).agg(
        speakers=("speaker", "nunique"), takes=("speaker", "size"), hours=("duration", "sum")
    )
    first = ~takes.speaker.duplicated()
    sections = {
        "Panels": [_markdown_table(sizes.assign(hours=(sizes.hours / 3600).round(3)))],
        "Speakers": _describe_columns(manifest.speaker_columns[first], panel[first]),
        "Takes": _describe_columns(
            pd.concat([manifest.take_columns, takes.flag.replace("", "none")], axis=1), panel
        ),
        "How the panels were made": [_markdown_list(method)],
        "What was left out": [_markdown_list(left_out) or "Nothing."],
    }
    parts = [
        "# Datasheet",
        f"{takes.duration.sum() / 3600:,.2f} hours in {len(takes):,} takes by "
        f"{count_of(first.sum(), 'speaker')}.\n"
        f"The audio is {audio}. Paths in a manifest start from its own folder.\n"
        "To check the files, run `sha256sum --check SHA256SUMS`.\n"
        f"Written by voicespace {__version__}.",
    ]
    for heading, paragraphs in sections.items():
        if own := list(paragraphs):
            parts += [f"## {heading}", *own]
    return ("\n\n".join(parts) + "\n").encode()


def _describe_columns(columns: pd.DataFrame, panel: pd.Series) -> Iterator[str]:
    """Yield a Markdown summary of each column by panel: the count of each value, or the range of numbers.

    For text with many values, only their number is given.

    Values are counted if there are at most `_MOST_VALUES` different ones, with blanks as `unknown`. Otherwise
    numbers get their minimum, median and maximum.
    """
    for name, values in columns.items():
        if values.nunique() <= _MOST_VALUES:
            known = values.astype("str").where(values.notna() & (values != ""), "unknown")
            yield _markdown_table(pd.crosstab(known, panel).rename_axis(str(name)))
        elif values.dtype.kind in "iuf":
            yield _markdown_table(
                values.groupby(panel).agg(["min", "median", "max"]).T.round(2).rename_axis(str(name))
            )
        else:
            yield f"{_escape_markdown(name)} has {values.nunique():,} different values."


def _markdown_table(table: pd.DataFrame) -> str:
    """Format a DataFrame, with its index, as a Markdown table."""
    rows: list[Iterable[object]] = [
        [table.index.name, *table.columns],
        ["---"] * (table.shape[1] + 1),
        *table.itertuples(),
    ]
    return "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)


def _markdown_list(items: Mapping[str, object]) -> str:
    """Format a mapping as a Markdown list of `name: value`."""
    return "\n".join(
        f"- {_escape_markdown(name)}: {_escape_markdown(value)}" for name, value in items.items()
    )


def _escape_markdown(value: object) -> str:
    """Return a value as one line of text, with the special characters of Markdown and HTML escaped.

    A list is shortened to its first five items and a count of the rest.
    """
    text = some(value) if isinstance(value, list) else str(value)
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", printable(" ".join(text.split())))
