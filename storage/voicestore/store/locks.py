"""Locks that let one run at a time write: file locks where they exist, and expiring leases elsewhere."""

import errno
import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus

import filelock
from upath import UPath

from voicestore import snapshots
from voicestore.errors import ClusterError, InputError
from voicestore.files import fetch, is_local

log = logging.getLogger("voicespace.progress")

LEASE_SECONDS = 30.0
_LOOKS_UNTIL_EXPIRY = 30
_RELEASED = b"released"
# What flock answers on Lustre mounted without it, on NFS without its lock daemon, and on some SMB shares.
_NO_FILE_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_MAX_CONFLICTS = 30


class Busy(Exception):
    """Another run holds the lock."""


@contextmanager
def hold(path: UPath, *, wait: bool = True, refresh: bool = True) -> Iterator[None]:
    """Hold the lock at `path` for the duration of a `with` block.

    If another run has the lock, log that and wait, or raise `Busy` if `wait` is false.

    A local path uses a file lock. An object store, or a file system without locks, uses a lease that expires
    `LEASE_SECONDS` after its last renewal.

    Without `refresh`, the snapshot is kept unless another run has held the lock since it was listed.
    That is safe only for files that a listing gives after the lock, in alphabetical order.
    """
    with ExitStack() as stack:
        if is_local(path) and (lock := _take_file_lock(path, wait)):
            stack.callback(lock.release)
        else:
            stack.enter_context(
                _hold_lease(path.with_name(f"{path.name}.lease") if is_local(path) else path, wait)
            )
        if refresh:
            snapshots.refresh()
        yield


def _log_waiting(path: UPath) -> None:
    """Log that this run is waiting for a lock."""
    log.warning("Another run holds %s; waiting for it.", path.name.removesuffix(".lease"))


def _take_file_lock(path: UPath, wait: bool) -> filelock.BaseFileLock | None:
    """Acquire and return a file lock, or return None if the file system has no locks.

    The lock's folder is created if needed. If another run has the lock, log that and wait, or raise `Busy` if
    `wait` is false.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # filelock's own fallback is a marker file, which a run killed on another node would leave for ever.
    lock = filelock.FileLock(str(path), fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise Busy(path.name) from None
        _log_waiting(path)
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FILE_LOCKS:
            raise
        return None
    return lock


@contextmanager
def _hold_lease(folder: UPath, wait: bool) -> Iterator[None]:
    """Hold a lease for the duration of a `with` block, and renew it from a background thread.

    Leases are numbered files in `folder`, and the highest number is the valid one. A holder that stalls past
    the expiry does no harm: it writes the same bytes as its successor.
    """
    number, state = _newest_lease(folder)
    if state != _RELEASED or not _create_lease(lease := folder / str(number + 1)):
        with snapshots.using(None):
            lease = _take_lease(folder, wait)
        snapshots.refresh()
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
        # If this write fails, the lease expires by itself.
        with suppress(OSError):
            lease.write_bytes(_RELEASED)


def _newest_lease(folder: UPath) -> tuple[int, bytes]:
    """Return the number and the content of a lock's newest lease. A new lock counts as released."""
    names = (name.rpartition("/")[2] for name in folder.fs.find(folder.path))
    number = max((int(name) for name in names if name.isdecimal()), default=0)
    return number, fetch(folder / str(number)) if number else _RELEASED


def _take_lease(folder: UPath, wait: bool) -> UPath:
    """Wait until the newest lease is released or expires, then create the next and return its path.

    Raise `Busy` if `wait` is false and the holder is seen to renew its lease.

    A lease expires once it has been seen unchanged for `LEASE_SECONDS`. Raise `ClusterError` if the next
    lease can be neither created nor found in more than `_MAX_CONFLICTS` tries.
    """
    seen = None
    unchanged = 0
    conflicts: Counter[int] = Counter()
    while True:
        number, state = _newest_lease(folder)
        if state not in (seen, _RELEASED):
            if seen is None and wait:
                _log_waiting(folder)
            elif seen is not None and not wait:
                raise Busy(folder.name)
            seen = state
            unchanged = 0
        unchanged += 1
        # Expiry is counted in looks at the lease, so clocks need not agree, and an outage does not count.
        if state == _RELEASED or unchanged > _LOOKS_UNTIL_EXPIRY:
            if _create_lease(lease := folder / str(number + 1)):
                return lease
            conflicts[number] += 1
            if conflicts[number] > _MAX_CONFLICTS:
                raise ClusterError(
                    f"{lease} can be neither created nor found. Check the store, and try again."
                )
        time.sleep(LEASE_SECONDS / _LOOKS_UNTIL_EXPIRY)


def _create_lease(lease: UPath) -> bool:
    """Create a lease file and return True, or return False if another run created it first.

    Raise `InputError` if the object store has no conditional writes.
    """
    try:
        if is_local(lease):
            lease.parent.mkdir(exist_ok=True)
            with open(str(lease), "xb") as file:
                file.write(uuid.uuid4().bytes)
        else:
            lease.fs.pipe_file(lease.path, uuid.uuid4().bytes, mode="create")
    except OSError as error:
        # Object stores report a lost race in several ways, but always with one of two HTTP statuses.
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
