"""A workspace: its results, and the pointers that say which are current."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from upath import UPath

from voicestore.errors import InputError, StaleResult, some
from voicestore.files import PathLike, fetch, is_litter, is_local, locate, stamps, walk, write_atomically
from voicestore.store import locks
from voicestore.store.chunks import damaged
from voicestore.store.drafts import Draft
from voicestore.store.results import Result
from voicestore.version import FORMAT

MARKER = "voicespace.json"

_STORE = re.compile(r"([a-z]+-[0-9a-f]{16})(\.\d+)?(\.zarr)?")
_OWN_FILE = re.compile(r"(.*/)?zarr\.json|.+/c(/\d+)*|.+\.(part|partial)")
_COMMAND = {"features": "ingest", "speakers": "ingest", "labels": "ingest", "selection": "select"}


def command_for(name: str) -> str:
    """The command that makes a result."""
    kind = name.partition("/")[0]
    return f"`voicespace {(_COMMAND | {'world': 'train', 'model': 'train'}).get(kind, kind)}`"


@dataclass(frozen=True)
class Workspace:
    root: UPath
    _changed_audio: dict[str, list[str]] = field(default_factory=dict, repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.root)

    __str__ = __fspath__

    @classmethod
    def open(cls, path: PathLike) -> "Workspace":
        if isinstance(path, Workspace):
            return path
        root = locate(path)
        if not (root / MARKER).is_file():
            raise InputError(f"{path} is not a voicespace workspace. Make one with `voicespace ingest`.")
        return cls(root)

    @classmethod
    def create(cls, path: PathLike) -> "Workspace":
        """Open a workspace, or make one in a new or empty folder."""
        if isinstance(path, Workspace):
            return path
        root = locate(path)
        if root.is_file():
            raise InputError(f"{path} is a file. Give a new or empty folder as the workspace.")
        names = sorted(entry.name for entry in root.iterdir()) if root.exists() else []
        if MARKER not in names:
            if others := [name for name in names if not is_litter(name) and not name.startswith(MARKER)]:
                raise InputError(
                    f"{path} is not a voicespace workspace and holds other files ({some(others, 3)}). "
                    "Give a new or empty folder."
                )
            write_atomically(root / MARKER, json.dumps({"format_version": FORMAT}).encode(), durable=True)
        return cls(root)

    def draft(self, store: str) -> Draft:
        return Draft(self.root / "results" / f"{store}.zarr", self.root / "scratch" / store)

    def lock(self, store: str, *, wait: bool = True) -> AbstractContextManager[None]:
        return locks.hold(self.root / "locks" / store, wait=wait)

    def set_aside(self, result: Result) -> UPath:
        """Move a damaged store out of the way."""
        aside = self.root / "damaged" / f"{result.path.stem}.{time.time_ns()}.zarr"
        if is_local(aside):
            aside.parent.mkdir(exist_ok=True)
            result.path.rename(aside)
            return aside
        # The root goes first, so that what an interruption leaves behind is a draft.
        for file in sorted(walk(result.path), key=lambda file: file.count("/")):
            aside.fs.cp_file((result.path / file).path, (aside / file).path)
            aside.fs.rm_file((result.path / file).path)
        return aside

    def point(self, name: str, result: Result) -> None:
        """Make a result the current one of its name."""
        pointer = {"store": result.path.name, "asked": time.time_ns()}
        write_atomically(self._pointer(name), json.dumps(pointer).encode(), durable=True)

    def forget(self, name: str) -> bool:
        """Let no result of this name be current, and say whether one was."""
        existed = self._pointer(name).exists()
        self._pointer(name).unlink(missing_ok=True)
        return existed

    def names(self, kind: str = "") -> list[str]:
        """The names that have a pointer, all or of one kind."""
        folder = self.root / "current"
        files = [entry.name for entry in folder.iterdir()] if folder.exists() else []
        names = [unquote(file[:-5]) for file in files if file.endswith(".json") and not is_litter(file)]
        return sorted(name for name in names if kind in ("", name.partition("/")[0]))

    def latest(self, kind: str) -> str:
        """The name of this kind that was last asked for."""
        names = [name for name in self.names(kind) if name != kind]
        return max(names, key=lambda name: self._read_pointer(name)["asked"], default=kind)

    def pointed(self, name: str) -> Result | None:
        """The result that a name points to, whatever its state."""
        if not self._pointer(name).exists():
            return None
        return Result(self.root / "results" / self._read_pointer(name)["store"])

    def find(self, name: str) -> Result | None:
        """The current result, if there is one. It is whole and fresh, or this raises."""
        result = self.pointed(name)
        if result is not None:
            result.check()
            if cause := self.staleness(result):
                raise StaleResult(
                    f"{name} in {self.root} is out of date: {cause}. Run {command_for(name)} again."
                )
        return result

    def require(self, name: str) -> Result:
        if (result := self.find(name)) is None:
            held = some(self.names(), 12) or "nothing yet"
            raise InputError(f"{self.root} has no {name} (it has {held}). Run {command_for(name)} first.")
        return result

    def staleness(self, result: Result) -> str | None:
        """What has changed since a result was computed, if anything."""
        for name, key in result.attrs["inputs"].items():
            now = self.pointed(name)
            if (now and now.key) != key:
                return f"its input {name} has changed"
            if now and (cause := self.staleness(now)):
                return cause
        if result.attrs["kind"] == "features" and (changed := self._audio_changes(result)):
            return f"audio has changed since `voicespace ingest` ({some(changed, 1)})"
        return None

    def stores(self) -> Iterator[tuple[str, UPath]]:
        """Each folder that voicespace made for a result, with the name of its lock."""
        for area in ("results", "scratch", "damaged"):
            if (self.root / area).exists():
                for folder in sorted((self.root / area).iterdir()):
                    if (match := _STORE.fullmatch(folder.name)) and not folder.is_symlink():
                        yield match[1], folder

    def _audio_changes(self, features: Result) -> list[str]:
        # Audio that is out of reach has not changed: features serve without it.
        if features.key not in self._changed_audio:
            paths = features.read("audio_path")
            try:
                states = zip(paths, features.read("audio_stamp"), stamps(paths), strict=True)
                changed = [path for path, then, now in states if now and now != then]
            except PermissionError:
                changed = []
            self._changed_audio[features.key] = changed
        return self._changed_audio[features.key]

    def _pointer(self, name: str) -> UPath:
        return self.root / "current" / f"{quote(name, safe='')}.json"

    def _read_pointer(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, KeyError, TypeError):
            pointer = json.loads(fetch(self._pointer(name)))
            if _STORE.fullmatch(pointer["store"]):
                return {"store": pointer["store"], "asked": int(pointer["asked"])}
        raise damaged(self._pointer(name), "it names no result")


def own_files(folder: UPath) -> dict[str, int]:
    """The files that voicespace wrote in one of its folders, with their sizes, the root's first."""
    listing = folder.fs.find(folder.path, detail=True)
    own = [path for path in listing if _OWN_FILE.fullmatch(path.removeprefix(f"{folder.path}/"))]
    return {path: listing[path]["size"] for path in sorted(own, key=lambda path: path.count("/"))}


def remove_own_files(folder: UPath) -> None:
    """Remove what voicespace wrote in a folder. Anything else stays, with the folders around it."""
    for path in own_files(folder):
        folder.fs.rm_file(path)
    if is_local(folder):
        for inner, _, _ in list(folder.fs.walk(folder.path, topdown=False)):
            with suppress(OSError):
                folder.fs.rmdir(inner)
