"""Remember what an object store has answered during one command, so that each thing is asked once.

A snapshot holds recursive listings, and the contents of small objects under their ETags. It follows the
command's own writes. Wherever another process may have written, `refresh` discards the listings: when a lock
is taken, and after workers have run tasks. Outside a command there is no snapshot, and every request is sent.
"""

import asyncio
import threading
from bisect import bisect_left, insort
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """An object in a listing. The fields are named as in S3's answers."""

    Size: int
    ETag: str
    LastModified: datetime | None


class FolderListing:
    """All the objects under a folder, by their keys."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self._keys = sorted(entries)

    def update(self, key: str, entry: Entry | None) -> None:
        """Record that an object was written or, without an entry, deleted."""
        if entry:
            if key not in self.entries:
                insort(self._keys, key)
            self.entries[key] = entry
        elif self.entries.pop(key, None):
            del self._keys[bisect_left(self._keys, key)]

    def page(self, prefix: str, delimiter: str) -> dict[str, Any]:
        """Return S3's answer to ListObjectsV2, as a single page."""
        files, folders = [], []
        index = bisect_left(self._keys, prefix)
        while index < len(self._keys) and (key := self._keys[index]).startswith(prefix):
            name, slash, _ = key[len(prefix) :].partition("/")
            if delimiter and slash:
                folders.append({"Prefix": f"{prefix}{name}/"})
                # "0" is the character after "/", so this skips the rest of the folder.
                index = bisect_left(self._keys, f"{prefix}{name}0")
            else:
                files.append({"Key": key, **self.entries[key]._asdict()})
                index += 1
        return {"Contents": files, "CommonPrefixes": folders}


@dataclass
class Snapshot:
    """What one command knows of the stores. Paths start with the bucket, and folders end in a slash.

    Attributes:
        roots: The folders that are listed whole as soon as anything in them is asked for.
        listings: The listings that are up to date, by folder or by the path of a single object.
        contents: The bytes of objects by path and ETag, oldest first.
        bundles: The ETags that each result had at its commit, once its bundle has been read.
        prefetched: The variables whose chunks have been downloaded together.
        drafts: The folders to which small objects are uploaded in the background.
        uploads: The background uploads that are under way or have failed, by path.
        listing_lock: Held while a folder is listed, so that no write is missed.
    """

    # The limits of `contents`, in bytes.
    most_bytes = 2**27
    largest_object = 2**24

    roots: set[str] = field(default_factory=set)
    listings: dict[str, FolderListing] = field(default_factory=dict)
    contents: dict[tuple[str, str], bytes] = field(default_factory=dict)
    bundles: dict[str, dict[str, str]] = field(default_factory=dict)
    prefetched: set[str] = field(default_factory=set)
    drafts: set[str] = field(default_factory=set)
    uploads: dict[str, Future[None]] = field(default_factory=dict)
    listing_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _bytes: int = 0
    _contents_lock: threading.Lock = field(default_factory=threading.Lock)

    def listings_over(self, path: str) -> list[FolderListing]:
        """Return the listings of the folders that contain a path, and of that one object."""
        folders = (path[: index + 1] for index, character in enumerate(path) if character == "/")
        return [
            listing for folder in dict.fromkeys([*folders, path]) if (listing := self.listings.get(folder))
        ]

    def record(self, path: str, entry: Entry | None, data: bytes) -> None:
        """Record that an object was written with this data or, without an entry, deleted."""
        for listing in self.listings_over(path):
            listing.update(path.partition("/")[2], entry)
            if entry:
                self.keep(path, entry.ETag, data)

    def keep(self, path: str, etag: str, data: bytes) -> None:
        """Keep an object's contents unless they are large, and discard the oldest to make room."""
        with self._contents_lock:
            # A write replaces what was kept, even if the store has given it the same ETag.
            self._bytes -= len(self.contents.pop((path, etag), b""))
            if len(data) <= self.largest_object:
                self.contents[path, etag] = data
                self._bytes += len(data)
            while self._bytes > self.most_bytes:
                self._bytes -= len(self.contents.pop(next(iter(self.contents))))


current: ContextVar[Snapshot | None] = ContextVar("snapshot", default=None)


@contextmanager
def using(snapshot: Snapshot | None) -> Iterator[None]:
    """Use this snapshot within the block. With None, every request goes to the store."""
    token = current.set(snapshot)
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def remembering() -> Iterator[None]:
    """Remember the stores' answers within the block. An inner block shares the outer block's snapshot."""
    with using(current.get() or Snapshot()):
        yield


def list_whole(folder: str) -> None:
    """Answer all questions about the files under a remote folder from one listing of it."""
    if snapshot := current.get():
        snapshot.roots.add(folder.rstrip("/") + "/")


@contextmanager
def writing_behind(*folders: str) -> Iterator[None]:
    """Upload to these folders in the background within the block. The command sees its own writes."""
    drafts = snapshot.drafts if (snapshot := current.get()) else set()
    drafts.update(own := {f"{folder}/" for folder in folders})
    try:
        yield
    finally:
        drafts -= own
        flush()


def flush() -> None:
    """Wait for the background uploads, and raise the error of any that failed."""
    if snapshot := current.get():
        for upload in list(snapshot.uploads.values()):
            upload.result()


def refresh() -> None:
    """Discard the listings, because another process may have written. Unchanged contents stay of use."""
    if snapshot := current.get():
        snapshot.listings = {}
