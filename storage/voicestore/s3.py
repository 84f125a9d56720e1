"""Reach an S3 store: retry failures that may pass, explain the others, and use the command's snapshot.

Only `FileNotFoundError` means that an object is absent. Any other failure is a `StoreError`.
"""

import asyncio
import hashlib
import logging
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Self

import botocore.exceptions
from aiobotocore.session import AioSession
from botocore.handlers import add_expect_header
from botocore.utils import parse_timestamp
from fsspec.asyn import sync, sync_wrapper
from s3fs.core import S3_RETRYABLE_ERRORS, S3FileSystem
from upath.implementations.cloud import S3Path

from voicestore import snapshots
from voicestore.errors import AccessRefused, StoreError
from voicestore.files import REQUESTS_AT_ONCE
from voicestore.snapshots import Entry, FolderListing, Snapshot

log = logging.getLogger("voicespace.progress")

# How long one request is retried.
PATIENCE_SECONDS = 45.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 4.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_ERRORS = (ConnectionError, botocore.exceptions.ConnectionError, *S3_RETRYABLE_ERRORS)
_REFUSALS = (PermissionError, botocore.exceptions.NoCredentialsError)
# The limits of background uploads: the size of each, and their number.
_BEHIND_BYTES = 2**21
_BEHIND_UPLOADS = 2 * REQUESTS_AT_ONCE
_READS = ("head_object", "get_object", "list_objects_v2")


class ObjectStore(S3FileSystem):  # type: ignore[misc]
    """An S3 client. Every request of s3fs passes through `_call_s3`, which is replaced here."""

    _warned_at = -PATIENCE_SECONDS

    def __init__(self, **options: Any) -> None:
        session = AioSession()
        # Asking leave to send a body would double the wait for each upload.
        session.unregister("before-call.s3", add_expect_header)
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
        super().__init__(session=session, **options)

    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        """Answer a request from the snapshot if it can be, and otherwise send it."""
        if not (snapshot := snapshots.current.get()):
            return await self._send(method, *defaults, **request)
        bucket, key = request.get("Bucket", ""), request.get("Key", request.get("Prefix", ""))
        if method not in _READS:
            return await self._change(snapshot, method, defaults, request)

        is_recursive = method == "list_objects_v2" and not request.get("Delimiter")
        listing = await self._listing_over(snapshot, bucket, key, or_list_it=is_recursive)
        if not listing and method == "head_object" and not key.endswith("/"):
            listing, up_to_date = FolderListing({}), snapshot.listings
            with suppress(FileNotFoundError):
                head = await self._send(method, *defaults, **request)
                listing.update(
                    key, Entry(head["ContentLength"], head.get("ETag", ""), head.get("LastModified"))
                )
            up_to_date[f"{bucket}/{key}"] = listing
        if not listing:
            return await self._send(method, *defaults, **request)
        if method == "list_objects_v2":
            return listing.page(key, request.get("Delimiter", ""))
        if not (entry := listing.entries.get(key)):
            raise FileNotFoundError(f"s3://{bucket}/{key}: no such file.")
        if method == "head_object":
            return {"ContentLength": entry.Size, **entry._asdict()}
        await _finish_uploads(snapshot, [f"{bucket}/{key}"])
        answer = await self._send(method, *defaults, **request)
        if answer.get("ETag") != entry.ETag:
            # Another run has replaced the object, which may now name results that the listing lacks.
            snapshots.refresh()
        return answer

    call_s3 = sync_wrapper(_call_s3)

    async def _change(self, snapshot: Snapshot, method: str, defaults: Any, request: dict[str, Any]) -> Any:
        """Send a request that may change the store, and record it. A draft's upload is not awaited."""
        path, data = f"{request.get('Bucket')}/{request.get('Key')}", request.get("Body", b"")

        async def send() -> Any:
            try:
                return await self._send(method, *defaults, **request)
            except BaseException:
                # The store may have made the change all the same.
                snapshots.refresh()
                raise

        def record(etag: str) -> None:
            entry = Entry(len(data), etag, datetime.now(UTC)) if method == "put_object" else None
            snapshot.record(path, entry, bytes(data))

        async def upload() -> None:
            record((await send()).get("ETag", ""))
            del snapshot.uploads[path]

        await _finish_uploads(snapshot, [path])
        if method == "put_object" and path.startswith(tuple(snapshot.drafts)) and len(data) <= _BEHIND_BYTES:
            async with snapshot.listing_lock:
                if len(snapshot.uploads) < _BEHIND_UPLOADS:
                    # Most stores will give this ETag.
                    record(etag := f'"{hashlib.md5(data, usedforsecurity=False).hexdigest()}"')
                    snapshot.uploads[path] = asyncio.run_coroutine_threadsafe(upload(), self.loop)
                    return {"ETag": etag}
        answer = await send()
        async with snapshot.listing_lock:
            if method in ("put_object", "delete_object"):
                record(answer.get("ETag", ""))
            else:
                snapshots.refresh()
        return answer

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> Any:
        """Return an object's bytes. Those in the snapshot need not wait for the busy event loop."""
        if (snapshot := snapshots.current.get()) and start is None and end is None:
            for listing in snapshot.listings_over(path)[:1]:
                entry = listing.entries.get(path.partition("/")[2])
                if entry and (data := snapshot.contents.get((path, entry.ETag))):
                    return data
        return sync(self.loop, self._cat_file, path, start, end)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return an object's bytes, from the snapshot if it has that version."""
        snapshot = snapshots.current.get()
        bucket, key, _ = self.split_path(path)
        is_whole = start is None and end is None
        listing = await self._listing_over(snapshot, bucket, key) if snapshot and is_whole else None
        if not (snapshot and listing and key in listing.entries):
            return bytes(await super()._cat_file(path, start=start, end=end))
        name, etag = f"{bucket}/{key}", listing.entries[key].ETag
        if (data := snapshot.contents.get((name, etag))) is None:
            data = bytes(await super()._cat_file(path))
            # If the download had another ETag, the listing has been discarded.
            if listing in snapshot.listings_over(name):
                snapshot.keep(name, etag, data)
        return data

    async def _listing_over(
        self, snapshot: Snapshot, bucket: str, key: str, *, or_list_it: bool = False
    ) -> FolderListing | None:
        """Return a listing that covers a key. If there is none, list a root above the key, if any."""
        path = f"{bucket}/{key}"
        async with snapshot.listing_lock:
            if listings := snapshot.listings_over(path):
                return listings[0]
            roots = [root for root in snapshot.roots if path.startswith(root)]
            if not (folder := max(roots, key=len, default=path if or_list_it else "")).endswith("/"):
                return None
            await _finish_uploads(snapshot, list(snapshot.uploads))
            # `refresh` replaces this dictionary, and so also discards a listing that is under way.
            up_to_date = snapshot.listings
            entries = {}
            request = {"Bucket": bucket, "Prefix": folder.partition("/")[2]}
            while True:
                page = await self._send("list_objects_v2", **request)
                for each in page.get("Contents", []):
                    entries[each["Key"]] = Entry(each["Size"], each.get("ETag", ""), each.get("LastModified"))
                if not page.get("IsTruncated"):
                    return up_to_date.setdefault(folder, FolderListing(entries))
                request["ContinuationToken"] = page["NextContinuationToken"]

    async def _send(self, method: str, *defaults: Any, **request: Any) -> Any:
        """Send a request, and repeat it with growing pauses while its failure may pass."""
        address = f"s3://{request.get('Bucket', '')}/{request.get('Key', request.get('Prefix', ''))}"
        began, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
        while True:
            try:
                return await super()._call_s3(method, *defaults, **request)
            except FileNotFoundError as error:
                raise FileNotFoundError(f"{address}: {error}") from error
            except Exception as error:
                # The cause is botocore's error, which has the store's answer.
                cause = error.__cause__ if hasattr(error.__cause__, "response") else error
                reason = str(cause).rstrip(": ") or type(cause).__name__
                failure = f"{address}: the request to {self._host} failed ({reason})."
                if isinstance(error, _REFUSALS):
                    raise AccessRefused(
                        f"{failure} Check that AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are set, have not "
                        "expired, and allow this address."
                    ) from cause
                if not _may_pass(cause):
                    raise StoreError(f"{failure} Check the address and AWS_ENDPOINT_URL.") from cause
                if (now := time.monotonic()) - began > PATIENCE_SECONDS:
                    raise StoreError(
                        f"{failure} It was tried for {PATIENCE_SECONDS:g} s. Check the store and "
                        "AWS_ENDPOINT_URL, and run the command again: finished work is kept."
                    ) from cause
                if pause == _LONGEST_PAUSE_SECONDS and now - self._warned_at > PATIENCE_SECONDS:
                    self._warned_at = now
                    log.warning("%s Trying again.", failure)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    @property
    def _host(self) -> str:
        """The store's host for a message, without any credentials in its URL."""
        url = self._s3.meta.endpoint_url if self._s3 else "the store"
        return url.rpartition("://")[2].rpartition("@")[2]


def _may_pass(error: BaseException | None) -> bool:
    """Return whether the same request may succeed later."""
    answer = getattr(error, "response", None) or {}
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    timed_out = status == HTTPStatus.BAD_REQUEST and answer["Error"].get("Code") == "RequestTimeout"
    return isinstance(error, _PASSING_ERRORS) or status in _PASSING_STATUSES or timed_out


async def _finish_uploads(snapshot: Snapshot, paths: list[str]) -> None:
    """Wait for the background uploads to these paths, and raise the error of any that failed."""
    for upload in filter(None, map(snapshot.uploads.get, paths)):
        await asyncio.wrap_future(upload)


def _parse_time(text: Any) -> datetime:
    """Parse a time in an answer. botocore's own parser takes most of the time of a listing."""
    with suppress(TypeError, ValueError):
        return (parsedate_to_datetime if str(text).endswith("GMT") else datetime.fromisoformat)(text)
    return parse_timestamp(text)  # type: ignore[no-any-return]


class ObjectPath(S3Path):
    """An s3:// path that uses `ObjectStore`. Other users of s3fs in the process are not affected."""

    __slots__ = ()

    def __new__(cls, *args: Any, **options: Any) -> Self:
        """Skip UPath's lookup of the class that is registered for s3://."""
        return object.__new__(cls)

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Any) -> ObjectStore:
        """Return the process's client. Without `max_concurrency=1`, s3fs sends a HEAD before each GET."""
        config = {
            "max_pool_connections": 2 * REQUESTS_AT_ONCE,
            "retries": {"total_max_attempts": 1},
            "parameter_validation": False,
        }
        return ObjectStore(use_listings_cache=False, max_concurrency=1, config_kwargs=config)

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        """Return whether there is such an object or folder. fsspec's own answer can hide a failure."""
        try:
            return bool(self.fs.info(self.path))
        except FileNotFoundError:
            return False
        except AccessRefused:
            # Keys that are limited to a folder may not ask for an object of the folder's own name.
            if self.is_dir():
                return True
            raise

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        """Return whether there is such an object."""
        bucket, key, _ = self.fs.split_path(self.path)
        try:
            return bool(key and self.fs.call_s3("head_object", Bucket=bucket, Key=key))
        except FileNotFoundError:
            return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        """Return whether any object lies under this folder. s3fs would list all of its entries."""
        bucket, key, _ = self.fs.split_path(self.path.rstrip("/"))
        try:
            page = self.fs.call_s3(
                "list_objects_v2", Bucket=bucket, Prefix=key and f"{key}/", Delimiter="/", MaxKeys=1
            )
        except FileNotFoundError:
            return False
        return bool(not key or page.get("Contents") or page.get("CommonPrefixes"))

    def mkdir(self, *args: Any, **options: Any) -> None:
        """Do nothing. A store has no folders, and s3fs would try to create the bucket."""

    def unlink(self, missing_ok: bool = False) -> None:
        """Delete the object if it is there. s3fs would read a `?` or `*` in its name as a wildcard."""
        if not missing_ok or self.is_file():
            self.fs.rm_file(self.path)
