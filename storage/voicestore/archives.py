"""Read the files inside a zip file.

A zip file counts as a folder, so `corpus/week2.zip/ann/p1.wav` is the path of one of its *members*.
`voicestore.files` finds the zip file in such a path.
"""

import posixpath
import re
import shutil
import threading
import unicodedata
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from voicestore.errors import InputError, StoreError

IN_ZIP = re.compile(r"\.[zZ][iI][pP]/")

# A zip file may unpack to this many times its own size, plus an allowance for silence and text.
MOST_GROWTH = 100
ALLOWANCE_BYTES = 2**28
# A larger member is unpacked to a temporary file.
_IN_MEMORY_BYTES = 2**23


class BadMember(InputError):
    """A member of a zip file cannot be unpacked."""


class Archive:
    """An open zip file, which threads may share.

    Attributes:
        depth: How many other zip files it lies inside.
        fault: Why it cannot be read and what to do, or "". It then has no members.
        members: Its files, by their paths within it.
    """

    def __init__(self, file: IO[bytes], size: int, depth: int) -> None:
        self.depth = depth
        self.members: dict[str, ZipInfo] = {}
        self._file = file
        self._lock = threading.Lock()
        try:
            self._zip = ZipFile(file)
        except (BadZipFile, NotImplementedError, ValueError) as error:
            if isinstance(error.__context__, StoreError):
                raise error.__context__ from None
            self.fault = "truncated: it cannot be read as a whole zip file; ask for it again"
            return
        self.fault = self._find_fault(size)
        if not self.fault:
            names = {_member_name(member): member for member in self._zip.infolist()}
            self.members = {name: member for name, member in names.items() if not name.endswith("/")}

    def __del__(self) -> None:
        self._file.close()

    def _find_fault(self, size: int) -> str:
        """Return why the members must not be unpacked, or ""."""
        members = self._zip.infolist()
        if any(member.flag_bits & 1 for member in members):
            return "unreadable: the zip file is encrypted; unpack it with its password"
        # Python unpacks no more than the stated size only with these methods.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            return "unreadable: the zip file is not compressed with Deflate; unpack it"
        unpacked = sum(member.file_size for member in members)
        if unpacked > MOST_GROWTH * size + (0 if self.depth else ALLOWANCE_BYTES):
            return (
                f"over the limit: the zip file would grow to {unpacked:,} bytes; if you trust it, unpack it"
            )
        return "over the limit: zip files are nested three deep; unpack them" if self.depth > 1 else ""

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """The names of the files directly in each folder. The top folder is ""."""
        folders = defaultdict(list)
        for folder, name in map(posixpath.split, self.members):
            folders[folder].append(name)
        return folders

    def signature(self, name: str) -> str:
        """Return a member's size and CRC-32 as one text, or "" if there is no such member."""
        return f"{member.file_size}@{member.CRC}" if (member := self.members.get(name)) else ""

    def open(self, name: str) -> IO[bytes]:
        """Unpack a member, verify its CRC, and return it as a temporary file in which seeking is cheap."""
        if name not in self.members:
            raise FileNotFoundError(name)
        copy = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        try:
            with self._lock, self._zip.open(self.members[name]) as member:
                shutil.copyfileobj(member, copy)
        except (BadZipFile, zlib.error, EOFError) as error:
            copy.close()
            raise BadMember(f"{name} is damaged in its zip file; ask for it again.") from error
        copy.seek(0)
        return copy


def _member_name(member: ZipInfo) -> str:
    """Return a member's path with forward slashes, composed accents, and no steps such as `..`."""
    name = member.filename
    # macOS writes names in UTF-8 without saying so, and Python then decodes them as code page 437.
    with suppress(UnicodeError):
        name = name.encode("cp437").decode()
    name = re.sub(r"(?<![^/])\.{0,2}/", "", name.replace("\\", "/"))
    return unicodedata.normalize("NFC", name) or "/"
