"""Leases, where there are no file locks: on some file systems, and in object stores."""

import errno
import os
import threading
import time

import pytest
from botocore.exceptions import ClientError
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error

import voicespace as vs
from voicestore.errors import AccessRefused
from voicestore.files import locate
from voicestore.store import locks


def without_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


def assert_held_by_one_at_a_time(path, seconds):
    inside, overlaps = threading.Lock(), []

    def hold():
        with locks.hold(path):
            overlaps.append(not inside.acquire(blocking=False))
            time.sleep(seconds)
            inside.release()

    runs = [threading.Thread(target=hold) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for run in runs:
            step(run)
    assert overlaps == [False] * 3


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_still_keeps_runs_apart(monkeypatch, tmp_path, number):
    without_flock(monkeypatch, number)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)
    assert_held_by_one_at_a_time(locate(tmp_path / "lock"), 0.05)


@pytest.mark.slow
def test_a_lease_on_a_disk_is_busy_while_renewed_and_expires_after_a_kill(monkeypatch, tmp_path):
    without_flock(monkeypatch, errno.ENOLCK)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    (tmp_path / "lock.lease").mkdir()
    for name in ("1", ".DS_Store"):
        (tmp_path / "lock.lease" / name).write_bytes(b"held")
    path = locate(tmp_path / "lock")
    with locks.hold(path), pytest.raises(locks.Busy), locks.hold(path, wait=False):
        pass


def test_another_fault_of_flock_is_not_hidden(monkeypatch, tmp_path):
    without_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), locks.hold(locate(tmp_path / "lock")):
        pass


@pytest.mark.slow
def test_a_lease_on_s3_is_held_by_one_run_and_expires_after_a_kill(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    # What a killed run leaves: a lease that nobody renews.
    (bucket / "lock/1").write_bytes(b"held")
    assert_held_by_one_at_a_time(bucket / "lock", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "status", "times", "outcome"),
    [
        ("PreconditionFailed", 412, 2, None),
        ("ConditionalRequestConflict", 409, 2, None),
        ("OperationAborted", 409, 99, vs.ClusterError),
        ("NotImplemented", 501, 1, vs.InputError),
        ("AccessDenied", 403, 1, AccessRefused),
    ],
)
def test_each_reply_to_a_conditional_write(bucket, monkeypatch, code, status, times, outcome):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    reply = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    replies, call = [reply] * times, S3FileSystem._call_s3

    async def answer(self, method, *arguments, **options):
        if "IfNoneMatch" in options and replies:
            raise translate_boto_error(ClientError(replies.pop(), method))
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", answer)
    if outcome:
        with pytest.raises(outcome), locks.hold(bucket / code):
            pass
    else:
        with locks.hold(bucket / code):
            assert not replies
            assert (bucket / code / "1").exists()
