"""Track the user's files that a result was made from: where they are, and whether they have changed.

A file is identified by its content hash. Its signature (`stamp`: size and times) only says when to hash it
again, as in git's index. The list is kept beside the result and not in it, so that a project can move without
any result changing.
"""

import io
import json
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from voicestore.archives import IN_ZIP
from voicestore.errors import AccessRefused, StaleResult
from voicestore.files import PathLike, content_hash, fetch, locate, map_files, stamps, walk, write_atomically
from voicestore.inputs.audio import file_of, is_audio, path_of
from voicestore.inputs.tables import among
from voicestore.store.results import Result

# After a workspace moves, up to this many files are looked for, to tell whether their folder moved too.
_MOVE_SAMPLE_SIZE = 2000


class FileState(NamedTuple):
    """A file's signature and content hash. The hash is empty for an unreadable file, and in format 1."""

    stamp: str
    content: str


class Files:
    """The recorded states of files. `table` has the columns of `FileState`, and is indexed by `path_of`."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def of(cls, seen: Mapping[str, Iterable[str]]) -> "Files":
        """Build the table from a mapping of each file to its signature and content hash."""
        paths = pd.Index([path_of(file) for file in seen], dtype="str", name="path")
        return cls(pd.DataFrame(list(seen.values()), paths, FileState._fields, "str"))

    def __iter__(self) -> Iterator[str]:
        return iter(system_names(self.table.index))

    def __len__(self) -> int:
        return len(self.table)

    def __or__(self, later: "Files") -> "Files":
        replaced = among(self.table.index.to_series(), later.table.index)
        return Files(pd.concat([self.table.loc[~replaced], later.table]))

    def only(self, paths: pd.Series | list[str]) -> "Files":
        """Return those of these files that are in the table."""
        return Files(self.table.reindex(pd.Index(paths, dtype="str").unique()).dropna())

    def verify(self, copies: Mapping[str, str] | None = None) -> None:
        """Raise `StaleResult` unless this machine sees the recorded content in each file.

        A local file is hashed only if its signature differs from the recorded one, as that of a copy does.
        A remote file is verified by its downloaded copy, if `copies` has one.
        """
        names, copies = list(self), copies or {}
        recorded = zip(names, self.table.stamp.tolist(), self.table.content.tolist(), strict=True)
        for name, stamp, content in recorded:
            if "://" in name and name not in copies:
                continue
            is_local = stamp and name not in copies
            is_same = (
                is_local and stamps([name]) == [stamp] and (os.access(name, os.R_OK) or IN_ZIP.search(name))
            )
            if not is_same and (found := _hash_if_file(copies.get(name, name))) != content:
                raise StaleResult(
                    f"{name} {'has other content' if found else 'cannot be read'} on {socket.gethostname()}. "
                    "Either it changed while it was being read, or that worker has another copy. Give every "
                    "worker the same files, and run the command again."
                )


def _hash_if_file(path: str) -> str:
    """Return a local file's content hash, or "" if there is no readable file at the path."""
    return content_hash(path) if stamps([path])[0] else ""


_NO_FILES = Files.of({})


@dataclass(frozen=True)
class Watched:
    """The user's files that a result was made from.

    Paths are absolute here, and are adjusted on loading if the workspace has moved.

    Attributes:
        places: Other paths to keep track of, such as the corpus's folder.
        settings: The options that are needed to look for new files.
        folder: The folder of the corpus's audio, with its final slash. Its files move together.
    """

    files: Files = field(default_factory=lambda: _NO_FILES)
    places: Mapping[str, list[str]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    folder: str = ""

    @classmethod
    def of(cls, paths: Iterable[PathLike | None]) -> "Watched":
        """Record the present state of these files, and of all files in these folders. None is skipped.

        Folders are searched recursively, and every file is hashed. A path that does not exist is skipped.
        """
        given = [locate(path) for path in paths if path is not None]
        names = list(map(str, given))
        files = [f"{path}/{name}" for path in given if path.is_dir() for name in walk(path)]
        return cls(Watched().look_at([*files, *compress(names, stamps(names))]))

    def look_at(
        self, paths: Iterable[str], hash_all: Callable[[list[str], list[str]], Iterable[str]] | None = None
    ) -> Files:
        """Return the present signatures and content hashes of these files.

        Only files that are new or whose signature has changed are hashed. `hash_all` can do that instead,
        given the files' names and signatures.

        A missing file has an empty signature and hash. The recorded states are not changed.
        """
        listed = paths if isinstance(paths, pd.Series | pd.Index) else [path_of(path) for path in paths]
        index = pd.Index(listed, dtype="str", name="path").unique()
        stamp = pd.Series(stamps(system_names(index)), index, "str")
        then = self.files.table.reindex(index, fill_value="")
        content = then.content.where(then.stamp == stamp, "")
        if (unknown := (content == "") & (stamp != "")).any():
            names = system_names(index[unknown])
            content[unknown] = list(
                hash_all(names, stamp[unknown].tolist()) if hash_all else hash_files(names)
            )
        return Files(pd.DataFrame({"stamp": stamp, "content": content}))


def system_names(paths: pd.Series | pd.Index) -> list[str]:
    """Convert stored paths to the file names that the operating system knows.

    A path to a cell of a table of audio gives the table's file.
    """
    return [path if path.isascii() and path[-1:] != "]" else file_of(path)[0] for path in paths.tolist()]


def save_watched(result: Result, watched: Watched) -> None:
    """Write the list of a result's tracked files as Parquet, with the other fields in its metadata.

    The workspace's present path is stored too, so that `load_watched` can tell that it has moved.
    """
    head = {
        "home": _workspace_path(result),
        **{name: getattr(watched, name) for name in ("places", "settings", "folder")},
    }
    table = pa.table(watched.files.table.reset_index())
    buffer = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({"head": json.dumps(head)}), buffer, compression="zstd")
    write_atomically(_watch_file(result), buffer.getvalue(), durable=True)


def load_watched(result: Result) -> Watched:
    """Read the list of a result's tracked files. It is empty if none was stored or it is damaged.

    If the workspace has moved, the paths of the files that moved with it are updated. The lists of formats 1
    and 2 are read too; format 1 has no content hashes.
    """
    for read in (_read_parquet, _read_format_2):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            head, files = read(result)
            watched = Watched(files, head["places"], head["settings"], head["folder"])
            return _relocate(watched, head["home"], _workspace_path(result))
    if result.attrs["kind"] == "features" and result.attrs["format_version"] == 1:
        listed = zip(result.read("audio_path"), result.read("audio_stamp"), strict=True)
        return Watched(Files.of({path: FileState(stamp, "") for path, stamp in listed}))
    return Watched()


def remove_watched(result: Result) -> None:
    """Delete the list of a result's tracked files."""
    for suffix in ("parquet", "jsonl"):
        _watch_file(result, suffix).unlink(missing_ok=True)


class Changes(NamedTuple):
    """The tracked files whose content has changed, and those that no longer exist."""

    changed: Sequence[str] = ()
    gone: Sequence[str] = ()


def changes(result: Result) -> Changes:
    """Return which of a result's tracked files have changed or gone. Unreadable files count as unchanged.

    A file without a recorded hash is compared by size and time. If files have new signatures but none has
    changed, the new signatures are saved where possible. A `PermissionError` gives no changes at all.
    """
    if not (watched := load_watched(result)).files:
        return Changes()
    table = watched.files.table
    then = table[table.content != ""]
    unhashed = table[(table.content == "") & (table.stamp != "")]
    try:
        now = watched.look_at(then.index).table
        other_stamps = stamps(system_names(unhashed.index))
    except (PermissionError, AccessRefused):
        return Changes()
    changed = now.index[(now.content != "") & (now.content != then.content)].tolist()
    changed += [
        path
        for path, before, stamp in zip(unhashed.index, unhashed.stamp, other_stamps, strict=True)
        # Size and time of last change, which is all that format 1 kept.
        if stamp and stamp.split("@")[:2] != before.split("@")[:2]
    ]
    if len(restamped := now[(now.content != "") & (now.stamp != then.stamp)]) and not changed:
        # Save the new signatures if the workspace is writable, so that a copied corpus is hashed only once.
        with suppress(OSError):
            save_watched(result, replace(watched, files=watched.files | Files(restamped)))
    return Changes(changed, [*now.index[now.stamp == ""], *unhashed.index[[not s for s in other_stamps]]])


def _workspace_path(result: Result) -> str:
    """Return the path of the workspace that holds a result."""
    return str(result.path.parent.parent)


def _watch_file(result: Result, suffix: str = "parquet") -> UPath:
    """Return the path of the list of a result's tracked files."""
    return result.path.parent.parent / "watched" / f"{result.path.stem}.{suffix}"


def _read_parquet(result: Result) -> tuple[dict[str, Any], Files]:
    """Return the header and the files from a result's Parquet list of tracked files.

    Raise `FileNotFoundError` if there is no list, and `ValueError` if it is damaged.
    """
    data = fetch(_watch_file(result))
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    except OSError as error:
        raise ValueError("damaged") from error
    return json.loads(table.schema.metadata[b"head"]), Files(table.to_pandas().set_index("path"))


def _read_format_2(result: Result) -> tuple[dict[str, Any], Files]:
    """Return the header and the files from format 2's list of tracked files, which is two lines of JSON.

    That format recorded the audio's folder as the absolute and the relative path of one file in it.
    """
    head, files = map(json.loads, fetch(_watch_file(result, "jsonl")).split(b"\n"))
    first = "".join(head["places"].pop("audio", []))
    return head | {"folder": first[: -len(head["settings"].pop("audio", ""))]}, Files.of(files)


def hash_files(paths: Sequence[str]) -> list[str]:
    """Return the content hash of each file, computed in several threads."""
    return map_files(content_hash, paths, paths[0], local_threads=4) if paths else []


def _relocate(watched: Watched, then: str, now: str) -> Watched:
    """Return the tracked files with their paths updated, after the workspace moved from `then` to `now`.

    A file that exists at the same path relative to the workspace has moved with it. Any other file keeps its
    old path.

    The `places` are updated in the same way. The files in the audio's folder move together, if any of a
    sample of them has moved. Nothing changes if either path is a URL.
    """
    if then == now or "://" in then + now:
        return watched

    def beside(path: str) -> str:
        with suppress(ValueError):  # On Windows, another drive has no relative path.
            return path if "://" in path else os.path.normpath(os.path.join(now, os.path.relpath(path, then)))
        return path

    def find(path: str) -> str:
        file = file_of(moved := beside(path))[0]
        return moved if os.path.exists(file) or stamps([file])[0] else path

    paths = watched.files.table.index.to_series()
    folder = watched.folder
    inside = paths.str.startswith(folder) & bool(folder)
    names = paths[inside].str.removeprefix(folder)
    # Look for audio files, since a folder such as `..` exists by chance, and a table may be copied alone.
    sample = names.iloc[:: len(names) // _MOVE_SAMPLE_SIZE + 1].tolist()
    if any(find(folder + name) != folder + name for name in [*filter(is_audio, sample)] or sample):
        folder = os.path.join(beside(folder), "")
    paths[inside] = folder + names
    paths[~inside] = [find(path) for path in paths[~inside]]
    table = watched.files.table.set_axis(pd.Index(paths, name="path"))
    places = {name: list(map(find, each)) for name, each in watched.places.items()}
    return Watched(Files(table[~table.index.duplicated()]), places, watched.settings, folder)
