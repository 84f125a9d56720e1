"""The user's files behind a result: where they are, and whether they have changed.

A file is known by its content. Its stamp only says when to hash it again, as in git's index. The list is
kept beside the result and not in it, so that a project can move without any result changing.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from upath import UPath

from voicestore.files import PathLike, content_hash, fetch, locate, stamps, walk, write_atomically
from voicestore.store.results import Result


class Seen(NamedTuple):
    """A file as it was. `content` is empty where it could not be read, and in format 1, which had no hash."""

    stamp: str
    content: str


@dataclass(frozen=True)
class Watched:
    """Paths are absolute here, and are adjusted on loading if the workspace has moved.

    Attributes:
        places: Other paths to keep track of, such as the corpus's folder.
        settings: Whatever else it takes to look for new files.
    """

    files: Mapping[str, Seen] = field(default_factory=dict)
    places: Mapping[str, list[str]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, paths: Iterable[PathLike | None]) -> "Watched":
        """These files as they are now, and those in these folders. None is passed over."""
        given = [locate(path) for path in paths if path is not None]
        files = [f"{path}/{name}" for path in given if path.is_dir() for name in walk(path)]
        return cls(Watched().look_at([*files, *(str(path) for path in given if path.is_file())]))

    def look_at(
        self, paths: Iterable[str], hash_all: Callable[[list[str]], Iterable[str]] | None = None
    ) -> dict[str, Seen]:
        """These files as they are now. Only those that are new here or have another stamp are hashed."""
        paths = list(dict.fromkeys(paths))
        now = {path: Seen(stamp, "") for path, stamp in zip(paths, stamps(paths), strict=True)}
        unknown = []
        for path, (stamp, _) in now.items():
            if (then := self.files.get(path)) and then.stamp == stamp and then.content:
                now[path] = then
            elif stamp:
                unknown.append(path)
        hashes = (hash_all or _hash_all)(unknown)
        return now | {
            path: Seen(now[path].stamp, content) for path, content in zip(unknown, hashes, strict=True)
        }


def save_watched(result: Result, watched: Watched) -> None:
    """As two lines of JSON, so that the first can be read without the long second."""
    head = {"home": str(result.path.parent.parent), "places": watched.places, "settings": watched.settings}
    write_atomically(
        watch_file(result), f"{json.dumps(head)}\n{json.dumps(watched.files)}".encode(), durable=True
    )


def load_watched(result: Result, *, with_files: bool = True) -> Watched:
    """What a result watches. One that was stored without a list, or has lost it, watches nothing."""
    try:
        head, files = fetch(watch_file(result)).split(b"\n")
        record = json.loads(head)
        move = _mover(record["home"], str(result.path.parent.parent))
        return Watched(
            {move(path): Seen(*seen) for path, seen in json.loads(files).items()} if with_files else {},
            {name: list(map(move, paths)) for name, paths in record["places"].items()},
            record["settings"],
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        if with_files and result.attrs["kind"] == "features" and result.attrs["format_version"] == 1:
            listed = zip(result.read("audio_path"), result.read("audio_stamp"), strict=True)
            return Watched({path: Seen(stamp, "") for path, stamp in listed})
        return Watched()


def changed_files(result: Result) -> list[str]:
    """The watched files that now hold something else. One that is out of reach has not changed."""
    watched = load_watched(result)
    hashed = [path for path, then in watched.files.items() if then.content]
    others = [path for path, then in watched.files.items() if then.stamp and not then.content]
    try:
        now, other_stamps = watched.look_at(hashed), stamps(others)
    except PermissionError:
        return []
    changed = [path for path in hashed if now[path].content not in ("", watched.files[path].content)]
    changed += [
        path
        for path, stamp in zip(others, other_stamps, strict=True)
        # Size and time of last change, which is all that format 1 kept.
        if stamp and stamp.split("@")[:2] != watched.files[path].stamp.split("@")[:2]
    ]
    restamped = {path: seen for path, seen in now.items() if seen.content and seen != watched.files[path]}
    if restamped and not changed:
        # So that a copied corpus is hashed once. A workspace that is read-only goes without.
        with suppress(OSError):
            save_watched(result, replace(watched, files={**watched.files, **restamped}))
    return changed


def watch_file(result: Result) -> UPath:
    return result.path.parent.parent / "watched" / f"{result.path.stem}.jsonl"


def _hash_all(paths: list[str]) -> list[str]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(content_hash, paths))


def _mover(then: str, now: str) -> Callable[[str], str]:
    """Finds a path after the workspace moved: in the same place relative to it, or else where it was."""
    if then == now or "://" in then + now:
        return lambda path: path

    @cache
    def moved_folder(folder: str) -> str:
        return os.path.normpath(os.path.join(now, os.path.relpath(folder, then)))

    def move(path: str) -> str:
        if "://" in path:
            return path
        folder, name = os.path.split(path)
        with suppress(ValueError):  # On Windows, another drive has no relative path.
            if os.path.exists(moved := os.path.join(moved_folder(folder), name)):
                return moved
        return path

    return move
