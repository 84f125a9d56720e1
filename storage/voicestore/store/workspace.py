"""A workspace: its results, and the pointers that say which are current."""

import json
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

import pandas as pd
from upath import UPath

from voicestore import snapshots
from voicestore.errors import AccessRefused, DamagedResult, InputError, StaleResult, some
from voicestore.files import MARKER as MARKER
from voicestore.files import (
    PathLike,
    fetch,
    is_junk,
    is_local,
    locate,
    map_files,
    prefetch,
    walk,
    write_atomically,
)
from voicestore.store import decisions as log
from voicestore.store import locks
from voicestore.store.decisions import Decisions
from voicestore.store.drafts import Draft
from voicestore.store.filing import Correcting, Refiled, subjects_of
from voicestore.store.migration import earlier_decisions
from voicestore.store.results import BUNDLE, ROOT, Result, damaged, digest
from voicestore.store.schema import MADE_BY, SCHEMA
from voicestore.store.subjects import Subjects, read_arrivals, record_arrivals
from voicestore.store.utterances import column, speaker_keys, take_ids
from voicestore.store.watching import Changes, Watched, changes, load_watched
from voicestore.version import FORMAT

# The folders that voicespace keeps in a workspace.
AREAS = ("decisions", "results", "current", "watched", "written", "scratch", "locks", "damaged")

# The results that `ingest` stores as the takes were filed, and that are read with the corrections applied.
_INGESTED = ("features", "measures", "columns", "labels", "speakers")
# The results that follow people's answers, with the questions. Their option `answers` is the log's last row.
ANSWERED = {"check": (log.QUALITY,), "split": (log.QUALITY,), "audit": (log.MERGE, log.FILING)}
# How messages refer to the inputs whose names would mean little to a user.
_INPUT_WORDS = {"features": "the corpus", "speakers": "the speaker table"}
# The first format that has a log of decisions.
_FIRST_FORMAT_WITH_LOG = 4
_STORE = re.compile(r"([a-z]+-[0-9a-f]{16})(\.\d+)?(\.zarr)?")
_COMMON_POINTER = re.compile(r"(distances%2F)?[a-z]+\.json")
_OWN_FILE = re.compile(r"(.*/)?zarr\.json(\.bundle)?|.+/c(/\d+)*|.+\.(part|partial)")
# File systems allow 255 bytes.
_LONGEST_NAME = 250


def command_for(name: str, result: Result | None = None) -> str:
    """Return the command that makes the named result, in backticks for use in a message.

    `result` is needed only to recognise distances that came from the user's own matrix or embeddings.
    """
    kind = name.partition("/")[0]
    if name.startswith("speakers/"):
        return "`voicespace select` or `split` with --speakers"
    with suppress(DamagedResult):
        # A matrix of the user's own is made from no other result.
        if kind == "distances" and result and not result.attrs["inputs"]:
            return "`voicespace select` with --embeddings or --matrix"
    return f"`voicespace {MADE_BY.get(kind, kind)}`"


class State(NamedTuple):
    """The status of a named result, and its cause. `result` is None if absent or its pointer is damaged."""

    word: Literal["current", "stale", "damaged", "absent"]
    cause: str
    result: Result | None

    @property
    def current(self) -> Result | None:
        """The result if it is current, or else None."""
        return self.result if self.word == "current" else None

    @property
    def intact(self) -> Result | None:
        """The result if it is not damaged, even if it is out of date, or else None."""
        return None if self.word == "damaged" else self.result


class _Pointer(NamedTuple):
    """The content of a file in `current/`: the store that a name points to, and when it was requested."""

    store: str
    asked: int
    # Format 1 had neither of these.
    name: str = ""
    request: str = ""
    # The command's options, by which a result that is lost can be computed again.
    options: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Workspace:
    """A folder or object-store prefix that holds a corpus's results and the log of decisions."""

    root: UPath
    is_corrected: bool = True
    _changes: dict[str, Changes] = field(default_factory=dict, repr=False, compare=False)
    # A cache of values derived from the log. It is cleared when a decision is added.
    _cache: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not is_local(self.root):
            snapshots.list_whole(self.root.path)

    def __reduce__(self) -> tuple[type, tuple[UPath, bool]]:
        return Workspace, (self.root, self.is_corrected)

    def __fspath__(self) -> str:
        return str(self.root)

    __str__ = __fspath__

    @property
    def quoted(self) -> str:
        """The workspace's path, quoted for a shell."""
        return shlex.quote(str(self))

    @classmethod
    def open(cls, path: PathLike, *, ahead: bool = False) -> "Workspace":
        """Open an existing workspace, or raise `InputError` if the path is not one.

        `ahead` downloads a remote workspace's metadata at once, for a command that reads many results.
        """
        root = locate(path)
        if not (root / MARKER).is_file():
            raise InputError(f"{path} is not a voicespace workspace. Make one with `voicespace ingest`.")
        workspace = cls(root)
        if ahead and not is_local(root):
            workspace._prefetch_metadata()
        return workspace

    def _prefetch_metadata(self) -> None:
        """Download in two rounds the small files that most commands would read one after another.

        Results that a user names, such as selections, are left out, because there may be many.
        """
        files = [name for name in walk(self.root / "current") if _COMMON_POINTER.fullmatch(name)]
        prefetch(self.root / "current", files)
        wanted = [MARKER, "watched/arrivals.parquet"]
        for file in files:
            with suppress(DamagedResult, FileNotFoundError):
                store = _read_pointer(self.root / "current" / file).store.removesuffix(".zarr")
                wanted += [f"results/{store}.zarr/{ROOT}", f"watched/{store}.parquet"]
                if store.startswith(("features", "measures", "speakers", "check")):
                    wanted.append(f"results/{store}.zarr/{BUNDLE}")
        prefetch(self.root, wanted)

    @classmethod
    def create(cls, path: PathLike) -> "Workspace":
        """Open a workspace, or make one in a new or empty folder.

        Raise `InputError` if the path is a file, or a folder that holds other files and is no workspace.
        """
        workspace = cls(root := locate(path))
        if _is_file(root):
            raise InputError(f"{path} is a file. Give a new or empty folder as the workspace.")
        if not can_be_workspace(root):
            raise InputError(
                f"{path} is not a voicespace workspace and holds other files ({some(_others_in(root), 3)}). "
                "Give a new or empty folder."
            )
        if not (root / MARKER).is_file():
            _write_marker(root)
        return workspace

    @property
    def as_filed(self) -> "Workspace":
        """The same workspace, with the results of `ingest` as they are stored: without the corrections."""
        return replace(self, is_corrected=False)

    @property
    def decisions(self) -> Decisions:
        """The log of decisions. In a workspace of an earlier release, it is derived from the results."""
        if "log" not in self._cache:
            files = log.log_files(self.root / "decisions")
            if files or self._has_log():
                self._cache["log"] = log.read_log(files)
            else:
                self._cache["log"] = Decisions(earlier_decisions(self.root, self.names(), self._stored))
        decisions: Decisions = self._cache["log"]
        return decisions

    @contextmanager
    def deciding(self, command: str) -> Iterator[Callable[[pd.DataFrame], None]]:
        """Lock the log, and yield a function that adds rows to it. All are stored at the end, or none.

        The workspace is upgraded and the log read afresh first. Added rows are recorded under `command`, and
        show in `decisions` at once. An exception in the block discards them.
        """
        self.upgrade()
        with self.lock("decisions"):
            self._cache.clear()
            before = len(self.decisions.rows)

            def add(rows: pd.DataFrame) -> None:
                if len(rows):
                    longer = self.decisions.adding(rows, command)
                    self._cache.clear()
                    self._cache["log"] = longer

            try:
                yield add
                if len(added := self.decisions.rows[before:]):
                    log.append(self.root / "decisions", added)
            except BaseException:
                self._cache.clear()
                raise

    def upgrade(self) -> None:
        """Store an earlier release's decisions in the log, before any result that holds them is replaced.

        This also records the takes' arrivals, and marks the workspace as of the present format. It does
        nothing if the workspace's format already has a log.
        """
        if self._has_log():
            return
        with self.lock("decisions"):
            self._cache.clear()
            if not log.log_files(self.root / "decisions"):
                rows = self.decisions.rows
                if features := self._stored("features"):
                    record_arrivals(self.root, take_ids(features), column(features, "utterance_speaker"))
                log.append(self.root / "decisions", rows)
            _write_marker(self.root)

    def _has_log(self) -> bool:
        """Return whether the workspace's format is recent enough to have a log of decisions."""
        with suppress(FileNotFoundError, ValueError, KeyError):
            return bool(json.loads(fetch(self.root / MARKER))["format_version"] >= _FIRST_FORMAT_WITH_LOG)
        return False

    def subjects(self, pool: Iterable[str] = ()) -> Subjects:
        """Return the takes and speakers that decisions can be about. Without audio, that is the `pool`.

        The takes have the corrections applied, unless this workspace is `as_filed`. `pool` is a list of
        speaker ids, and is ignored if there are features.
        """
        if features := self.pointed("features"):
            if (key := ("subjects", features.key)) not in self._cache:
                self._cache[key] = subjects_of(features)
            subjects: Subjects = self._cache[key]
            return subjects
        return Subjects.without_audio(pool, read_arrivals(self.root))

    def draft(self, store: str) -> Draft:
        """Return the draft in which the store of this name is written."""
        return Draft(self.root / "results" / f"{store}.zarr", self.root / "scratch" / store)

    def lock(self, store: str, *, wait: bool = True, refresh: bool = True) -> AbstractContextManager[None]:
        """Return a context manager that holds the lock of this name. See `locks.hold`."""
        return locks.hold(self.root / "locks" / store, wait=wait, refresh=refresh)

    def set_aside(self, result: Result) -> UPath:
        """Move a damaged store to the folder `damaged`, and return its new path."""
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

    def point(
        self, name: str, result: Result, request: str = "", options: Mapping[str, Any] | None = None
    ) -> None:
        """Make a result the current one of its name. `request` identifies the options that asked for it.

        The time and the command's `options` are recorded too, for `latest` and `last_options`. A workspace of
        an earlier release is upgraded first.
        """
        self.upgrade()
        pointer = _Pointer(result.path.name, time.time_ns(), name, request, options)
        write_atomically(self._pointer(name), json.dumps(pointer._asdict()).encode(), durable=True)
        self._changes.pop(result.path.name, None)

    def revision(self, name: str) -> tuple[object, ...]:
        """Return a cheap value that changes when the named result is replaced or a decision is added.

        The value is the name's pointer, or None, and the number of files in the log.
        """
        pointer = _read_pointer(self._pointer(name)) if self._pointer(name).exists() else None
        return pointer, len(log.log_files(self.root / "decisions"))

    def repoint(self, name: str, result: Result) -> None:
        """Point a name to another store, and keep when and how it was asked for."""
        pointer = _read_pointer(self._pointer(name))._replace(store=result.path.name, name=name)
        write_atomically(self._pointer(name), json.dumps(pointer._asdict()).encode(), durable=True)

    def request(self, name: str) -> str:
        """Return the `request` that was recorded when the named result was made current."""
        return _read_pointer(self._pointer(name)).request

    def last_options(self, name: str) -> dict[str, Any]:
        """Return the options that a result was asked for with, as far as they can still be read.

        They come from the pointer, or else from the result's own options and seed. If both are damaged, the
        dict is empty. The name must exist.
        """
        with suppress(DamagedResult):
            if options := _read_pointer(self._pointer(name)).options:
                return dict(options)
            if result := self.pointed(name):
                return {**result.attrs["options"], "seed": result.attrs["seed"]}
        return {}

    def decline(self, name: str) -> None:
        """Record that the user has forgotten this result, so that no command computes it unasked.

        This takes effect only while the name has no pointer, which `forget` deletes.
        """
        write_atomically(self._pointer(name).with_suffix(".forgotten"), b"", durable=True)

    def is_declined(self, name: str) -> bool:
        """Return whether the user has forgotten this result, and has not asked for it since."""
        return self._pointer(name).with_suffix(".forgotten").exists() and not self._pointer(name).exists()

    def forget(self, name: str) -> bool:
        """Delete the pointer of this name, and return whether there was one. The store itself stays.

        A workspace of an earlier release is upgraded first, so that the result's decisions are kept.
        """
        if existed := self._pointer(name).exists():
            self.upgrade()
            self._pointer(name).unlink(missing_ok=True)
        return existed

    def names(self, kind: str = "") -> list[str]:
        """Return the names of the workspace's results, all or of one kind, in the order of the pipeline.

        Within a kind, the names are sorted. Stale and damaged results are included.
        """
        folder = self.root / "current"
        kinds = [kind] if kind else list(SCHEMA)
        files = (
            [file for file in folder.iterdir() if file.name.startswith(tuple(kinds))]
            if folder.exists()
            else []
        )
        prefetch(folder, (file.name for file in files))
        # Skip a sync tool's copy of a pointer, whose file name does not match the name inside it.
        names = [name for file in files if self._pointer(name := self._name_in(file)).name == file.name]
        return [name for each in kinds for name in sorted(names) if name.partition("/")[0] == each]

    def latest(self, kind: str) -> str:
        """Return the name of a kind's default result: `kind` itself if it exists, or else the newest.

        The newest is the one that was last asked for. If there is no result of the kind, return `kind`.
        """
        if kind in (names := self.names(kind)):
            return kind
        return max(names, key=lambda name: _read_pointer(self._pointer(name)).asked, default=kind)

    def pointed(self, name: str) -> Result | None:
        """Return the result that a name points to, or None, without checking that it is intact or fresh.

        The results of `ingest` have the corrections applied, unless this workspace is `as_filed`.
        """
        result = self._stored(name)
        if not (result and self.is_corrected and name in _INGESTED):
            return result
        features = result if name == "features" else self._stored("features")
        with suppress(DamagedResult):
            if features and result.attrs["inputs"].get("features", features.key) == features.key:
                if (key := ("correcting", features.key)) not in self._cache:
                    self._cache[key] = Correcting.of(features, self.decisions)
                if correcting := self._cache[key]:
                    return Refiled(result.path, correcting)
        return result

    def _stored(self, name: str) -> Result | None:
        """Return the result that a name points to as it is stored, without corrections, or None."""
        if not self._pointer(name).exists():
            return None
        return Result(self.root / "results" / _read_pointer(self._pointer(name)).store)

    def state(self, name: str) -> State:
        """Check the named result, and return whether it is current, stale, damaged or absent, and why."""
        result = None
        try:
            if (result := self.pointed(name)) is None:
                return State("absent", "", None)
            result.check()
            cause = self.staleness(result)
        except DamagedResult as error:
            return State("damaged", error.cause, result)
        return State("stale" if cause else "current", cause or "", result)

    def find(self, name: str) -> Result | None:
        """Return the named result, or None if it is absent. Raise if it is damaged or out of date.

        The errors are `DamagedResult` and `StaleResult`.
        """
        word, cause, result = self.state(name)
        if word == "damaged":
            raise damaged(result.path if result else self._pointer(name), cause)
        if word == "stale":
            raise StaleResult(
                f"{name} in {self.root} is out of date: {cause}. Run {command_for(name, result)} again."
            )
        return result

    def require(self, name: str) -> Result:
        """Return the named result. Raise if it is absent, damaged or out of date.

        The errors are `InputError`, `DamagedResult` and `StaleResult`, in that order.
        """
        if (result := self.find(name)) is None:
            held = some(self.names(), 12) or "nothing yet"
            raise InputError(f"{self.root} has no {name} (it has {held}). Run {command_for(name)} first.")
        return result

    def staleness(self, result: Result) -> str | None:
        """Return in words why a result is out of date, or None if it is not.

        The first of these causes is given: a removal emptied it; an input was replaced or is itself out of
        date; there are new answers; the speech of its speakers has changed; a tracked file has changed. A
        tracked file that is merely gone does not count.
        """
        if result.attrs.get("emptied"):
            return "a speaker was removed"
        for name, key in result.attrs["inputs"].items():
            now = self._stored(name) if result.attrs["name"] in _INGESTED else self.pointed(name)
            if (now and now.key) != key:
                return f"{_INPUT_WORDS.get(name, name)} has changed"
            if now and (cause := self.staleness(now)):
                return cause
        questions = ANSWERED.get(result.attrs["kind"])
        if questions and result.attrs["options"].get("answers", -1) != self.decisions.last_row(questions):
            return "there are new answers"
        if speakers := result.attrs.get("speakers"):
            features = self.pointed("features")
            keys = _speaker_keys(features) if features else {}
            if others := [speaker for speaker, key in speakers.items() if keys.get(speaker) != key]:
                return f"the speech of {some(others)} has changed"
            if features and (cause := self.staleness(features)):
                return cause
        if changed := self.changes(result).changed:
            reader = command_for(result.attrs["name"], result)
            return f"a file has changed since it was read by {reader} ({some(changed, 1)})"
        return None

    def changes(self, result: Result) -> Changes:
        """Return which of a result's tracked files have changed or gone. The answer is cached."""
        if (store := result.path.name) not in self._changes:
            self._changes[store] = changes(result)
        return self._changes[store]

    def comes_from(self, name: str, others: set[str]) -> bool:
        """Return whether a result was made, directly or not, from a result of these names or kinds."""
        result = self.pointed(name)
        return any(
            others & {each, each.partition("/")[0]} or self.comes_from(each, others)
            for each in (result.attrs["inputs"] if result else ())
        )

    def watched(self, name: str) -> Watched:
        """Return the tracked files of the named result, even if it is out of date.

        The list is empty if the result is absent or damaged.
        """
        with suppress(DamagedResult):
            if result := self.pointed(name):
                return load_watched(result)
        return Watched()

    def input_files(self) -> list[str]:
        """Return every file of the user's that any named result was made from."""
        return [file for name in self.names() for file in self.watched(name).files]

    def stores(self) -> Iterator[tuple[str, UPath]]:
        """Yield the lock name and the path of each result, scratch and damaged folder in the workspace."""
        for area in ("results", "scratch", "damaged"):
            if (self.root / area).exists():
                for folder in sorted((self.root / area).iterdir()):
                    if (match := _STORE.fullmatch(folder.name)) and not folder.is_symlink():
                        yield match[1], folder

    def _pointer(self, name: str) -> UPath:
        """Return the path of the pointer file for a result's name."""
        quoted = quote(name, safe="", errors="surrogateescape")
        short = quoted if len(quoted) <= _LONGEST_NAME else f"{quoted[: _LONGEST_NAME - 20]}-{digest(name)}"
        return self.root / "current" / f"{short}.json"

    def _name_in(self, file: UPath) -> str:
        """Return the result name in a pointer file. If the file is damaged, use its file name."""
        with suppress(DamagedResult, FileNotFoundError, IsADirectoryError, PermissionError):
            pointer = _read_pointer(file)
            return pointer.name or str(Result(self.root / "results" / pointer.store).attrs["name"])
        return unquote(file.name.removesuffix(".json"))


# A committed result never changes, so its keys may be remembered.
_speaker_keys = lru_cache(maxsize=2)(speaker_keys)


def _write_marker(root: UPath) -> None:
    """Write the file that marks a folder as a workspace of the present format."""
    write_atomically(root / MARKER, json.dumps({"format_version": FORMAT}).encode(), durable=True)


def _read_pointer(file: UPath) -> _Pointer:
    """Parse a pointer file, or raise `DamagedResult` if it names no store."""
    with suppress(ValueError, TypeError):
        pointer = _Pointer(**json.loads(fetch(file)))
        if _STORE.fullmatch(pointer.store):
            return pointer._replace(asked=int(pointer.asked))
    raise damaged(file, "it names no result")


def can_be_workspace(root: UPath) -> bool:
    """Return whether a path is a workspace, or a folder that is new or empty."""
    # The marker is looked for last, since another run may be making the workspace just now.
    return not _is_file(root) and (not _others_in(root) or (root / MARKER).is_file())


def _is_file(root: UPath) -> bool:
    """Return whether a workspace's path is a file. Keys that are limited to the workspace may not ask."""
    with suppress(AccessRefused):
        return root.is_file()
    return False


def _others_in(root: UPath) -> list[str]:
    """Return the sorted names in a folder, apart from hidden files and the workspace's marker.

    A folder that does not exist gives no names.
    """
    names = sorted(entry.name for entry in root.iterdir()) if root.is_dir() else []
    return [name for name in names if not is_junk(name) and not name.startswith(MARKER)]


def own_files(folder: UPath) -> dict[str, int]:
    """Return the size of each file that voicespace wrote in a result's folder, with the root first.

    Those files are Zarr metadata, chunks, checkpoints and partial files. The keys are full paths.
    """
    listing = folder.fs.find(folder.path, detail=True)
    own = [path for path in listing if _OWN_FILE.fullmatch(path.removeprefix(f"{folder.path}/"))]
    return {path: listing[path]["size"] for path in sorted(own, key=lambda path: path.count("/"))}


def remove_own_files(folder: UPath) -> None:
    """Remove what voicespace wrote in a folder. Anything else stays, with the folders around it."""
    paths = list(own_files(folder))
    # The root goes first, so that an interruption leaves a draft.
    roots = [path for path in paths if path == f"{folder.path}/{ROOT}"]
    for group in (roots, [path for path in paths if path not in roots]):
        map_files(folder.fs.rm_file, group, folder)
    if is_local(folder):
        for inner, _, _ in list(folder.fs.walk(folder.path, topdown=False)):
            with suppress(OSError):
                folder.fs.rmdir(inner)
