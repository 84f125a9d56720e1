"""One run at a time on a draft: a file lock on a disk, an expiring lease in an object store."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock
from upath import UPath

from voicestore.files import fetch, is_local

log = logging.getLogger("voicespace.progress")

LEASE_SECONDS = 30.0
_RELEASED = b"released"


class Busy(Exception):
    """Another run holds the lock."""


def hold(path: UPath, *, wait: bool = True) -> AbstractContextManager[None]:
    """Hold a lock. If another run has it, say so and wait, or without `wait` raise `Busy`."""
    return _file_lock(path, wait) if is_local(path) else _lease(path, wait)


def _announce(path: UPath) -> None:
    log.warning("Another run holds %s; waiting for it.", path.name)


@contextmanager
def _file_lock(path: UPath, wait: bool) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(str(path))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise Busy(path.name) from None
        _announce(path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(folder: UPath, wait: bool) -> Iterator[None]:
    """Leases are numbered objects, and the highest counts. Its holder keeps rewriting it.

    A holder that stalls past the expiry does no harm: it writes the same bytes as its successor.
    """
    lease = _take_lease(folder, wait)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                lease.write_bytes(uuid.uuid4().bytes)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        lease.write_bytes(_RELEASED)


def _take_lease(folder: UPath, wait: bool) -> UPath:
    seen, since = None, time.monotonic()
    while True:
        number = max((int(name.rpartition("/")[2]) for name in folder.fs.find(folder.path)), default=0)
        state = fetch(folder / str(number)) if number else _RELEASED
        if state not in (seen, _RELEASED):
            if seen is None:
                _announce(folder)
            elif not wait:
                raise Busy(folder.name)
            seen, since = state, time.monotonic()
        # Expiry is judged by this machine's clock alone, so clocks need not agree.
        if state == _RELEASED or time.monotonic() - since > LEASE_SECONDS:
            lease = folder / str(number + 1)
            with suppress(FileExistsError):
                lease.fs.pipe_file(lease.path, uuid.uuid4().bytes, mode="create")
                return lease
        time.sleep(LEASE_SECONDS / 30)
