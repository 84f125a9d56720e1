"""The errors that a user can fix, and helpers for their messages.

Each message names the thing, the cause and the cure.
"""

import importlib
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """A file, option or workspace cannot be used as it is."""


class DamagedResult(InputError):
    """A stored result has lost a file or fails a checksum."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class StaleResult(InputError):
    """The inputs of a stored result have changed since it was computed."""


class MissingFiles(InputError):
    """This machine lacks files that the client may have.

    On the client, `pack` returns a function that supplies the files when it is called on the `worker`.
    """

    worker: str
    pack: Callable[[], Callable[[], object]]


class ClusterError(RuntimeError):
    """The cluster cannot run the work."""


class StoreError(OSError):
    """A request to an object store failed. That says nothing about the file that was asked for."""


class AccessRefused(StoreError):
    """An object store refused a request, or there are no keys for it."""


@contextmanager
def tolerating(*errors: type[Exception]) -> Iterator[None]:
    """Suppress these errors, as for a place that is read-only, but never the failure of an object store."""
    try:
        yield
    except errors as error:
        if isinstance(error, StoreError) and not isinstance(error, AccessRefused):
            raise


def printable(text: str) -> str:
    """Return the text with its control characters escaped, so that they cannot act on a terminal.

    Tabs and line feeds are kept. Marks that change the direction of text, and lone surrogates, are escaped
    too.
    """
    return re.sub(
        "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: ascii(match[0])[1:-1],
        text,
    )


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names for a message: ``a, b, c and 12 more``."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def count_of(count: int, noun: str) -> str:
    """Return a count with its noun in the singular or plural, such as "2 takes"."""
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def tally(reasons: Iterable[str]) -> str:
    """Count reasons or flags by their kind, which is the part before the colon: `3 truncated, 1 empty`.

    The commonest kind comes first.
    """
    kinds = Counter(reason.partition(":")[0] for reason in reasons)
    return ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())


def require(module: str, *, extra: str) -> ModuleType:
    """Import and return an optional dependency, or raise an InputError that says which extra to install."""
    try:
        # What a dependency warns of as it loads is nothing that a user can act on.
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which comes with the `{extra}` extra ({error}). "
            f"In a clone of voicespace, run: pip install '.[{extra}]'"
        ) from error
