"""Write a user's output files, without replacing an input or a file that they edited.

An existing file is replaced only if voicespace wrote it and nobody has edited it since, or if `force` is
given. An input is never replaced, nor a read-only file, nor a part of a workspace.
"""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO

import pandas as pd
from platformdirs import user_cache_dir
from upath import UPath

from voicestore import snapshots
from voicestore.errors import InputError, tolerating
from voicestore.files import PathLike, fetch, is_local, locate, walk, write_atomically, write_plainly
from voicestore.outputs.tables import TABLE_FORMATS
from voicestore.store.results import ROOT, Result, digest
from voicestore.store.schema import SCHEMA
from voicestore.store.workspace import AREAS, MARKER, Workspace, own_files, remove_own_files


@dataclass(frozen=True)
class Writer:
    """Writes output files, and records them so that it replaces only its own.

    Call `check` before the work, so that a refusal costs nothing. `write` checks again.

    Attributes:
        workspace: Keeps the record of what was written, and knows the study's inputs. Without one,
            the record is kept in the user's cache folder.
        inputs: The files and folders that this command reads. An item that is None is ignored.
    """

    workspace: Workspace | None
    inputs: Sequence[PathLike | None] = ()
    force: bool = False

    def check(self, output: PathLike) -> UPath:
        """Raise an InputError if this file may not be written, or else return its path with links resolved.

        Folders, inputs and read-only files are refused. So is a file that the user wrote or edited, unless
        `force`.

        A path that `check_location` refuses is refused too. `force` overrides none of the other refusals.
        """
        path = _resolve_links(locate(output))
        self.check_location(path)
        if path.is_dir():
            raise InputError(f"{output} is a folder. Give the name of a file.")
        # The user may have saved the file since the command began.
        with snapshots.using(None):
            if not path.is_file():
                return path
        if _identity(str(path)) in self._protected:
            raise InputError(f"{output} is an input, and is never replaced. Give another name.")
        if is_local(path) and not (path.stat().st_mode & stat.S_IWUSR and os.access(str(path), os.W_OK)):
            raise InputError(f"{output} is read-only. Give another name, or allow writing to it.")
        if not self.force and not self.is_ours(path):
            raise InputError(
                f"{output} exists, and voicespace did not write it or it was edited since. "
                "Give another name, or --force to replace it."
            )
        return path

    def check_location(self, output: PathLike) -> None:
        """Raise an InputError if the path lies under a file, or among a workspace's own files."""
        path = _resolve_links(locate(output))
        for inner in (path, *path.parents):
            if inner.name in (MARKER, *AREAS) and (inner.parent / MARKER).is_file():
                raise InputError(f"{output} is among a workspace's own files. Give another path.")
            if inner != path and is_local(inner) and inner.is_file():
                raise InputError(f"{output} cannot be written, since {inner} is a file.")

    def write(self, output: PathLike, data: bytes) -> None:
        """Check that the file may be written, record a hash of the data, and write the file."""
        path = self.check(output)
        # The record comes first, so that a killed run leaves no file that passes for the user's.
        # The output is still written if the workspace is read-only.
        with tolerating(OSError):
            write_atomically(self._record(path, data), b"")
        put(path, data)

    def remember(self, output: UPath) -> UPath:
        """Record where an output is, so that a speaker can be removed from it later. Return the record.

        The record's path is returned even if the record could not be written.
        """
        names = [str(output := _resolve_links(output))]
        if is_local(output) and is_local(self._records_root):
            with suppress(ValueError):  # On Windows, another drive has no relative path.
                names.insert(0, os.path.relpath(str(output), str(_resolve_links(self._records_root))))
        record = self._records_root / "written" / "places" / digest(names)
        with tolerating(OSError):
            write_atomically(record, json.dumps(names).encode())
        return record

    def remembered_outputs(self) -> dict[UPath, UPath]:
        """Return the path of each output that `remember` recorded, by the path of its record.

        An output that has moved with the workspace is found at its new path.
        """
        folder = self._records_root / "written" / "places"
        found = {}
        for record in (folder / name for name in walk(folder) if "." not in name):
            *relative, absolute = json.loads(fetch(record))
            beside = (locate(_resolve_links(self._records_root) / name) for name in relative)
            found[record] = next((path for path in beside if path.exists()), locate(absolute))
        return found

    def check_table(self, output: PathLike | None) -> None:
        """Raise an InputError if the file's extension is no table format, or if it may not be written.

        `None` means that no table was asked for, and passes.
        """
        if output is None:
            return
        if locate(output).suffix.lower() not in TABLE_FORMATS:
            raise InputError(f"{output}: a table can be written as .csv, .tsv or .xlsx. Give one of those.")
        self.check(output)

    def write_table(self, output: PathLike, frame: pd.DataFrame) -> None:
        """Write a table in the format that the extension names, and record its path in the workspace.

        Raise an InputError as `check_table` does. A `.txt` file, or one without an extension, is CSV.
        """
        self.check_table(output)
        if self.workspace:
            self.remember(locate(output))
        self.write(output, TABLE_FORMATS[locate(output).suffix.lower()](frame))

    def is_ours(self, path: UPath) -> bool:
        """Return whether voicespace wrote this file and it is unchanged, or the file is empty.

        An empty file, as `mktemp` leaves, holds nothing to lose.
        """
        with snapshots.using(None):
            data = fetch(path)
        return not data or self._record(path, data).exists()

    def _record(self, path: UPath, data: bytes) -> UPath:
        """Return the path of the marker that shows that these bytes were written under this file name.

        The marker is an empty file, and applies in any folder.
        """
        return self._records_root / "written" / digest(path.name) / hashlib.sha256(data).hexdigest()[:32]

    @property
    def _records_root(self) -> UPath:
        """The folder that keeps the records: the workspace, or else the user's cache."""
        return self.workspace.root if self.workspace else locate(user_cache_dir("voicespace"))

    @cached_property
    def _protected(self) -> set[object]:
        """The identities of all the input files, which must never be replaced."""
        given = [locate(path) for path in self.inputs if path is not None]
        files: Iterable[str] = [
            *map(str, given),
            *(f"{folder}/{name}" for folder in given if folder.is_dir() for name in walk(folder)),
            *(self.workspace.input_files() if self.workspace else ()),
        ]
        return set(map(_identity, files))


def put(path: UPath, data: bytes | IO[bytes]) -> None:
    """Write a file that a `Writer` has checked, and keep its links and permissions. No record is made.

    The write is atomic, except for a pipe, a device or a file with hard links, which is written in place.
    """
    path = _resolve_links(path)
    if is_local(path) and path.exists() and (not path.is_file() or path.stat().st_nlink > 1):
        # A pipe, a device or a file with hard links must be written in place.
        write_plainly(path, data)
    else:
        existed = is_local(path) and path.exists()
        write_atomically(
            path, data, prepare=(lambda new: _copy_permissions(str(path), new)) if existed else None
        )


def _resolve_links(path: UPath) -> UPath:
    """Return a local path with its symbolic links resolved.

    A remote path is returned unchanged, as is a device or a pipe, which may have no name of its own.
    """
    is_special = is_local(path) and path.exists() and not (path.is_file() or path.is_dir())
    return locate(os.path.realpath(str(path))) if is_local(path) and not is_special else path


def _identity(path: str) -> object:
    """Return a file's device and inode, which all its names share, or the path if they cannot be read."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return path
    return status.st_dev, status.st_ino


def _copy_permissions(old: str, new: str) -> None:
    """Give a new file the permissions of the one that it replaces, and its owner if that is allowed."""
    shutil.copymode(old, new)
    with suppress(OSError, AttributeError):
        os.chown(new, os.stat(old).st_uid, os.stat(old).st_gid)


def check_destination(writer: Writer, path: UPath) -> None:
    """Raise an InputError unless a model may be saved at this path.

    A model may replace a model, or the remains of an interrupted copy. With `force` it may also replace a
    file or another Zarr store, but never a folder of other things.

    A new path or an empty folder is accepted. Inputs, read-only files and a workspace's own files are always
    refused.
    """
    writer.check_location(path)
    if path.is_file():
        writer.check(path)
    elif files := walk(path):
        if not _holds_a_model(path, files) and not (writer.force and ROOT in files):
            cure = ", or --force to replace it" if ROOT in files else ""
            raise InputError(f"--output {path} exists and is not a voicespace model. Give a new name{cure}.")
        forced = replace(writer, force=True)
        for file in files:
            forced.check(path / file)


def save_model(writer: Writer, model: Result, path: UPath) -> None:
    """Copy a stored model to the path, in place of what is there, and record the path.

    The root metadata is written last, so that an interrupted copy is not mistaken for a model.

    Raise an InputError first if `check_destination` refuses the path.
    """
    check_destination(writer, path)
    if path.is_file():
        path.unlink()
    remove_own_files(path)
    writer.remember(path)
    for file in sorted(walk(model.path), key=lambda file: file == ROOT):
        write_atomically(path / file, (model.path / file).read_bytes(), durable=True)


def _holds_a_model(path: UPath, files: list[str]) -> bool:
    """Return whether a folder's files are only those of a voicespace model, whole or partly copied."""
    variables = {file.partition("/")[0] for file in files if not file.startswith(ROOT)}
    is_ours = ROOT not in files or b'"voicespace_version"' in (path / ROOT).read_bytes()
    return is_ours and variables <= SCHEMA["model"].keys() and len(own_files(path)) == len(files)
