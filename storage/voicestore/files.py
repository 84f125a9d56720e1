"""Read, write, list and hash files, on a local disk or in an object store."""

import bz2
import gzip
import io
import lzma
import math
import os
import re
import shutil
import stat
import threading
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import xxhash
from upath import UPath

from voicestore import snapshots
from voicestore.archives import IN_ZIP, Archive, BadMember
from voicestore.errors import InputError, require

PathLike = str | os.PathLike[str] | UPath
Item = TypeVar("Item")
Answer = TypeVar("Answer")

# The file that makes a folder a workspace.
MARKER = "voicespace.json"
# The file that marks a corpus, and all that is computed from it, as synthetic.
SYNTHETIC_MARKER = "synthetic.json"
# In the folder of an export: the files that were written there, one on each line.
EXPORT_RECORD = ".voicespace-export"

# How many requests to an object store are kept in flight.
REQUESTS_AT_ONCE = 32

# A remote folder is listed whole if this many of its entries are wanted. Fewer are asked for one by one.
_WORTH_LISTING = 8
# An object's name may hold a question mark, so only a query that sets one of these is refused.
_SETTING = re.compile(
    r"[?&][\w-]*(key|secret|token|password|signature|credential|endpoint|region|profile|versionid)[\w-]*=",
    re.IGNORECASE,
)
_OPENING_ZIP = threading.RLock()
_JUNK_NAMES = {"thumbs.db", "desktop.ini", "__macosx"}
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gz": gzip.decompress,
    "xz": lzma.decompress,
    "bz2": bz2.decompress,
}


def locate(path: PathLike) -> UPath:
    """Return a path as an absolute local path or a URL.

    A URL with credentials is refused, because paths are stored and printed.
    """
    text = str(path)
    if "://" not in text:
        return UPath(os.path.abspath(os.path.expanduser(text)))
    url = urlsplit(text)
    has_query = url.query and (url.scheme != "s3" or not url.path or _SETTING.search(text))
    if "@" in url.netloc or ":" in url.netloc or has_query:
        raise InputError(
            f"A {url.scheme}:// address may not hold credentials, a port or a query. Give those in the "
            "environment, as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if url.scheme == "file":
        return locate(url.path)
    if url.scheme == "s3":
        require("s3fs", extra="s3")
        from voicestore.s3 import ObjectPath

        return ObjectPath(text)
    try:
        # Other processes write here too, so a remembered listing would soon be wrong.
        return UPath(text, use_listings_cache=False)
    except ValueError as error:
        raise InputError(f"{text}: {error}. Give a local path or an s3:// address.") from error


def is_local(path: UPath) -> bool:
    """Return whether a path is on a local disk, and not in an object store."""
    return not path.protocol


def is_junk(name: str) -> bool:
    """Return whether a file name is hidden, or is junk from a desktop or an archiver, such as Thumbs.db."""
    return name.startswith((".", "~$")) or name.lower() in _JUNK_NAMES


def read_text(path: str | UPath, encoding: str | None = None) -> str:
    """Return the text of a user's file, with its line ends changed to newlines.

    A file that ends in .gz, .xz or .bz2 is decompressed. Without an `encoding`, UTF-8, UTF-16 and cp1252 are
    tried.
    """
    from charset_normalizer import from_bytes

    data = read_bytes(path)
    try:
        data = _DECOMPRESSORS.get(str(path).rpartition(".")[2].lower(), bytes)(data)
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: cannot be unpacked ({error}).") from error

    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    # Use the first encoding that decodes the data. The library's heuristics mistake IPA for cp1252.
    no_heuristics: dict[str, Any] = {
        "steps": 1,
        "chunk_size": 1,
        "threshold": math.inf,
        "preemptive_behaviour": False,
    }
    best = from_bytes(data, cp_isolation=encodings, **no_heuristics).best()
    if best is None:
        raise InputError(f"{path}: not text in {' or '.join(encodings)}. Name its encoding with --encoding.")
    return str(best).replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: str | UPath) -> bytes:
    """Return the bytes of a user's file, or raise `InputError` if it is missing or unreadable.

    A `str` path is faster than a `UPath`, which matters when there is a file for every utterance.
    """
    try:
        if "://" in (name := str(path)) and not IN_ZIP.search(name):
            return fetch(locate(name))
        with open_bytes(name) as file:
            return file.read()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"{path}: no such file.") from None
    except PermissionError:
        raise InputError(f"{path}: permission denied. Make it readable.") from None


def open_bytes(path: str) -> IO[bytes]:
    """Open a file for reading: on a disk, in an object store, or inside a zip file."""
    for archive, member in zip_members([path]).values():
        return archive.open(member)
    return locate(path).open("rb") if "://" in path else open(path, "rb", buffering=0)


def zip_members(paths: Iterable[str]) -> dict[str, tuple[Archive, str]]:
    """Return the zip file and the member's name for each of the paths that leads into a zip file."""

    @cache
    def archive(file: str) -> Archive | None:
        if not (stamp := stamps([file])[0]):
            return None  # A folder may be named as a zip file is.
        with _OPENING_ZIP:
            return _open_zip(file, stamp)

    return {
        path: (found, path[step.end() :])
        for path in filter(IN_ZIP.search, paths)
        for step in IN_ZIP.finditer(path)
        if (found := archive(path[: step.end() - 1]))
    }


@lru_cache(maxsize=64)
def _open_zip(file: str, stamp: str) -> Archive:
    """Open the version of a zip file that has this signature. Of a remote file, only parts are downloaded."""
    depth = sum(outer.depth + 1 for outer, _ in zip_members([file]).values())
    if "://" in file and not depth:
        place = locate(file)
        stream = place.fs.open(place.path, "rb", block_size=2**20, cache_type="readahead")
    else:
        try:
            stream = open_bytes(file)
        except (BadMember, PermissionError):
            stream = io.BytesIO()
    return Archive(stream, int(stamp.partition("@")[0]), depth)


def fetch(path: UPath) -> bytes:
    """Return a file's bytes, using a single request.

    On S3, `UPath.read_bytes` makes two requests, and fails if the file is replaced between them.
    """
    return bytes(path.fs.cat_file(path.path))


def map_files(
    function: Callable[[Item], Answer], items: Iterable[Item], near: PathLike, *, local_threads: int = 1
) -> list[Answer]:
    """Return the function's value for each item, with many calls at once if the path `near` is remote."""
    threads = REQUESTS_AT_ONCE if "://" in str(near) else local_threads
    if threads == 1:
        return [function(item) for item in items]
    # The threads share the caller's snapshot.
    context = copy_context()
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))


def prefetch(folder: UPath, names: Iterable[str]) -> None:
    """Download files of a remote workspace at once, as far as the snapshot can keep them for later reads."""
    if is_local(folder) or not (snapshot := snapshots.current.get()):
        return
    room, wanted = snapshot.most_bytes // 2, []
    listing = folder.fs.find(folder.path, detail=True)
    for name in names:
        size = listing.get(f"{folder.path}/{name}", {}).get("size", math.inf)
        if size <= min(room, snapshot.largest_object):
            room -= size
            wanted.append(folder / name)
    # The read that needs a file reports that it has gone.
    with suppress(FileNotFoundError):
        map_files(fetch, wanted, folder)


def write_plainly(path: Path | UPath, data: bytes | IO[bytes]) -> None:
    """Write bytes to a file, or copy the rest of an open file to it a block at a time."""
    if isinstance(data, bytes):
        path.write_bytes(data)
    else:
        with path.open("wb") as file:
            shutil.copyfileobj(data, file)


def write_atomically(
    path: UPath,
    data: bytes | IO[bytes],
    *,
    durable: bool = False,
    prepare: Callable[[str], None] | None = None,
) -> None:
    """Write a file so that a reader sees all of it or none of it.

    With `durable`, this holds even after a power cut. `prepare` is called with the path of the temporary file
    while that is still empty.
    """
    if not is_local(path):
        write_plainly(path, data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(str(path.parent), f"{path.name[:40]}.{uuid.uuid4().hex}.partial")
    try:
        if prepare:
            partial.touch()
            prepare(str(partial))
        write_plainly(partial, data)
        if durable:
            sync(partial)
        partial.replace(str(path))
    finally:
        partial.unlink(missing_ok=True)


def sync(path: PathLike) -> None:
    """Flush a local file to its disk."""
    with open(str(path), "rb+") as file:
        os.fsync(file.fileno())


def walk(root: UPath) -> list[str]:
    """Return the sorted relative paths of all files under a folder.

    Hidden files, junk files and nested local workspaces are skipped. Links are followed.
    """
    return sorted(files_under(root))


def files_under(root: UPath) -> Iterator[str]:
    """Yield the relative paths of the files under a folder, as `walk` does but unsorted."""
    if is_local(root):
        real = os.path.realpath(str(root))
        return _walk_disk(real, "", frozenset()) if os.path.isdir(real) else iter(())
    prefix = root.path.rstrip("/") + "/"
    names = (name.removeprefix(prefix) for name in root.fs.find(root.path) if name.startswith(prefix))
    return (name for name in names if name and not any(map(is_junk, name.split("/"))))


def files_and_members(folder: str) -> Iterator[str]:
    """Yield the relative paths of the files under a folder, with each zip file's members in its place.

    The folder may itself be a zip file, or lie inside one. A zip file that cannot be read is yielded itself.
    """
    names: Iterable[str]
    if found := zip_members([f"{folder}/"]):
        ((archive, start),) = found.values()
        workspaces = tuple(name.removesuffix(MARKER) for name in archive.members if name.endswith(MARKER))
        inside = (
            name for name in archive.members if name.startswith(start) and not name.startswith(workspaces)
        )
        names = (name.removeprefix(start) for name in inside if not any(map(is_junk, name.split("/"))))
    else:
        names = files_under(locate(folder))
    for name in names:
        if name[-4:].lower() == ".zip" and not zip_fault(f"{folder}/{name}"):
            yield from (f"{name}/{member}" for member in files_and_members(f"{folder}/{name}"))
        else:
            yield name


def zip_fault(file: str) -> str:
    """Return why a zip file cannot be read, or "" if it can be or is no zip file."""
    return "".join(archive.fault for archive, _ in zip_members([f"{file}/"]).values())


def _walk_disk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Yield the files under a local folder recursively, each with `prefix` before its relative path.

    `folder` and its `ancestors` are real paths, so that a link to one of them ends the descent.
    """
    if folder in ancestors:
        return
    # A workspace may lie inside its corpus, but the clips of its report are not part of the corpus.
    if prefix and os.access(os.path.join(folder, MARKER), os.F_OK):
        return
    for entry in os.scandir(folder):
        if is_junk(entry.name):
            continue
        if entry.is_dir():
            real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            yield from _walk_disk(real, f"{prefix}{entry.name}/", ancestors | {folder})
        else:
            yield prefix + entry.name


def content_hash(path: str) -> str:
    """Return the hash of a file's bytes, or "" if the file cannot be read."""
    try:
        with open_bytes(path) as file:
            hashed = xxhash.xxh3_128()
            while block := file.read(2**20):
                hashed.update(block)
    except (FileNotFoundError, PermissionError, BadMember):
        return ""
    return hashed.hexdigest()[:24]


def stamps(paths: Iterable[str]) -> list[str]:
    """Return for each file a text that changes when the file does, or "" if the file is missing.

    The text holds the file's size, and its modification times, its ETag, or its CRC in a zip file.
    """
    paths = list(paths)
    found = {path: archive.signature(member) for path, (archive, member) in zip_members(paths).items()}
    found |= _remote_signatures([path for path in paths if "://" in path and path not in found])
    return [found.get(path) or ("" if "://" in path else _local_signature(path)) for path in paths]


def _remote_signatures(paths: list[str]) -> dict[str, str]:
    """Return the size and ETag of those remote files that exist, and perhaps of their neighbours."""

    def ask(address: str) -> dict[str, str]:
        place, found = locate(address), {}
        with suppress(FileNotFoundError):
            if address.endswith("/"):
                start = len(place.path.rstrip("/")) + 1
                listing = place.fs.find(place.path, detail=True)
                found = {address + name[start:]: info for name, info in listing.items()}
            else:
                found = {address: place.fs.info(place.path)}
        files = (name for name in found if found[name]["type"] == "file")
        return {name: f"{found[name]['size']}@{found[name].get('ETag', '')}" for name in files}

    answers = map_files(ask, _addresses_to_ask(paths), paths[0]) if paths else []
    return {name: signature for answer in answers for name, signature in answer.items()}


def _addresses_to_ask(paths: list[str], folder: str = "") -> Iterator[str]:
    """Yield folders to list, each with its final slash, and single files, which together cover the paths."""
    entries = defaultdict(list)
    for path in paths:
        entries[path[: path.find("/", len(folder)) + 1] or path].append(path)
    # The first two slashes are those of the protocol.
    if len(entries) >= _WORTH_LISTING and folder.count("/") > 2:
        yield folder
        return
    for entry, inner in entries.items():
        if entry == folder:
            continue
        yield from _addresses_to_ask(inner, entry) if entry.endswith("/") else [entry]


def _local_signature(path: str) -> str:
    """Return a local file's size, mtime and ctime as one text, or "" if it is not a regular file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    # A program can set mtime back, but not ctime.
    return f"{status.st_size}@{status.st_mtime_ns}@{status.st_ctime_ns}"
