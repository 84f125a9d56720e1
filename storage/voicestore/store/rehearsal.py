"""Workspaces for a dry run: nothing is written, and what is not there yet is only named."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from voicestore.errors import DamagedResult
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace


class NotComputed(Exception):
    """A dry run needs the values of a result that does not exist yet."""


@dataclass(frozen=True)
class _Promised(Result):
    promise: dict[str, Any]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.promise

    def check(self, *, whole: bool = False) -> None:
        """There is nothing yet to be damaged."""

    @property
    def _group(self) -> NoReturn:
        raise NotComputed


class Unready(Workspace):
    """A stage that is given this checks its options, and stops at its first look for a result."""

    def pointed(self, name: str) -> NoReturn:
        raise NotComputed


@dataclass(frozen=True)
class Rehearsal(Workspace):
    pointers: dict[str, Result | None] = field(default_factory=dict)

    def rehearse(self, store: str, attrs: dict[str, Any]) -> Result:
        """The stored result if it is whole, or else a stand-in that has only its attributes."""
        result = Result(self.draft(store).path)
        try:
            result.check(whole=True)
        except DamagedResult:
            result = _Promised(result.path, attrs)
        self.pointers[attrs["name"]] = result
        return result

    def is_done(self, name: str) -> bool:
        return name in self.pointers and not isinstance(self.pointers[name], _Promised)

    def forget(self, name: str) -> bool:
        self.pointers[name] = None
        return False

    def pointed(self, name: str) -> Result | None:
        return self.pointers[name] if name in self.pointers else super().pointed(name)

    def names(self, kind: str = "") -> list[str]:
        names = {
            *super().names(kind),
            *(name for name in self.pointers if kind in ("", name.partition("/")[0])),
        }
        return sorted(name for name in names if self.pointers.get(name, True))
