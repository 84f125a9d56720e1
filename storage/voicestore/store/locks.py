"""One run at a time on a draft: a file lock where there are file locks, and elsewhere an expiring lease."""

import errno
import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

import filelock
from upath import UPath

from voicestore.errors import ClusterError, InputError
from voicestore.files import fetch, is_local

log = logging.getLogger("voicespace.progress")

LEASE_SECONDS = 30.0
_RELEASED = b"released"
# What flock answers on Lustre mounted without it, on NFS without its lock daemon, and on some SMB shares.
_NO_FILE_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_MOST_CONFLICTS = 30


class Busy(Exception):
    """Another run holds the lock."""


@contextmanager
def hold(path: UPath, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock. If another run has it, say so and wait, or without `wait` raise `Busy`."""
    if is_local(path) and (lock := _take_file_lock(path, wait)):
        try:
            yield
        finally:
            lock.release()
    else:
        with _lease(path.with_name(f"{path.name}.lease") if is_local(path) else path, wait):
            yield


def _announce(path: UPath) -> None:
    log.warning("Another run holds %s; waiting for it.", path.name.removesuffix(".lease"))


def _take_file_lock(path: UPath, wait: bool) -> filelock.BaseFileLock | None:
    """None where the file system has no locks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # filelock's own stand-in is a marker file, which a run killed on another node would leave for ever.
    lock = filelock.FileLock(str(path), fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise Busy(path.name) from None
        _announce(path)
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FILE_LOCKS:
            raise
        return None
    return lock


@contextmanager
def _lease(folder: UPath, wait: bool) -> Iterator[None]:
    """Leases are numbered files, and the highest counts. Its holder keeps rewriting it.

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
        # Failing that, it expires.
        with suppress(OSError):
            lease.write_bytes(_RELEASED)


def _take_lease(folder: UPath, wait: bool) -> UPath:
    seen, since = None, time.monotonic()
    conflicts: Counter[int] = Counter()
    while True:
        names = (name.rpartition("/")[2] for name in folder.fs.find(folder.path))
        number = max((int(name) for name in names if name.isdecimal()), default=0)
        state = fetch(folder / str(number)) if number else _RELEASED
        if state not in (seen, _RELEASED):
            if seen is None and wait:
                _announce(folder)
            elif seen is not None and not wait:
                raise Busy(folder.name)
            seen, since = state, time.monotonic()
        # Expiry is judged by this machine's clock alone, so clocks need not agree.
        if state == _RELEASED or time.monotonic() - since > LEASE_SECONDS:
            if _create(lease := folder / str(number + 1)):
                return lease
            conflicts[number] += 1
            if conflicts[number] > _MOST_CONFLICTS:
                raise ClusterError(
                    f"{lease} can be neither created nor found. Check the store, and try again."
                )
        time.sleep(LEASE_SECONDS / 30)


def _create(lease: UPath) -> bool:
    """Write a new lease, unless another run has written it or is doing so."""
    try:
        if is_local(lease):
            lease.parent.mkdir(exist_ok=True)
            with open(str(lease), "xb") as file:
                file.write(uuid.uuid4().bytes)
        else:
            lease.fs.pipe_file(lease.path, uuid.uuid4().bytes, mode="create")
    except OSError as error:
        # Stores word a lost race in several ways, but all under one of two HTTP statuses.
        status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status == HTTPStatus.NOT_IMPLEMENTED:
            raise InputError(
                f"{lease.parent}: this object store has no conditional writes, which keep two runs apart. "
                "Put the workspace on a disk, or in a store that has them."
            ) from error
        if isinstance(error, FileExistsError) or status in (
            HTTPStatus.CONFLICT,
            HTTPStatus.PRECONDITION_FAILED,
        ):
            return False
        raise
    return True
