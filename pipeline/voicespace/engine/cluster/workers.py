"""Run tasks on the workers of a Dask client."""

import importlib
import queue
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client, KilledWorker
from distributed.protocol import pickle
from upath import UPath

from voicespace.engine.cluster.collector import seldom_collecting
from voicespace.engine.cluster.progress import SECONDS_BETWEEN_LINES, log
from voicespace.engine.cluster.threads import one_blas_thread
from voicestore.errors import ClusterError
from voicestore.version import __version__

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """Those of a client, which may have none for `patience` seconds. `check` raises if none will come."""

    client: Client
    patience: float
    check: Callable[[], None] | None = None

    def run(
        self, calls: Mapping[int, Callable[[], T]], keep: Callable[[int, T], None], needs: Sequence[UPath]
    ) -> None:
        """Hand each call's number and result to `keep`, as they finish."""
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        with self._submitted(calls, needs) as futures:
            for index, future in futures.items():
                future.add_done_callback(lambda _, index=index: finished.put(index))
            while futures:
                try:
                    index = finished.get(timeout=2)
                except queue.Empty:
                    self._await_any()
                    continue
                keep(index, futures[index].result())
                # A future that is still held would be computed again if its worker died.
                futures.pop(index).release()

    @contextmanager
    def _submitted(
        self, calls: Mapping[int, Callable[[], T]], needs: Sequence[UPath]
    ) -> Iterator[dict[int, Any]]:
        needed = __version__, [str(path) for path in needs]
        self._await_any()
        for worker, complaint in self.client.run(_inspection(*needed), on_error="ignore").items():
            if complaint:
                raise ClusterError(f"The worker at {worker} {complaint}")
        # As bytes, since Dask would search a call's arguments for its own collections, and pickle them twice.
        futures = {
            k: self.client.submit(_perform, pickle.dumps(call), *needed, pure=False)
            for k, call in calls.items()
        }
        try:
            yield futures
        except KilledWorker as error:
            raise ClusterError(
                "One task brought down several workers in turn, most likely for lack of memory. "
                "Give each worker more and run the command again: finished work is kept."
            ) from error
        except CancelledError as error:
            raise _lost_scheduler() from error
        finally:
            for future in futures.values():
                future.release()

    def _await_any(self) -> None:
        """A scheduler with no workers would wait for ever."""
        began, has_said = time.monotonic(), False
        try:
            while not self.client.nthreads():
                if self.check:
                    self.check()
                if (waited := time.monotonic() - began) > self.patience:
                    raise ClusterError(
                        f"The cluster has had no workers for {self.patience:g} s. Start some, or allow "
                        "longer with --worker-timeout, and run the command again: finished work is kept."
                    )
                if waited > SECONDS_BETWEEN_LINES and not has_said:
                    log.info("Waiting for workers, for up to %g s.", self.patience)
                    has_said = True
                time.sleep(0.2)
        except (OSError, AttributeError) as error:  # A client that has lost its scheduler holds None for it.
            raise _lost_scheduler() from error


def _perform(call: bytes, version: str, paths: list[str]) -> Any:
    # A worker may have joined after the check at the start.
    if complaint := _inspection(version, paths)():
        raise ClusterError(f"A worker {complaint}")
    one_blas_thread()
    with seldom_collecting():
        return pickle.loads(call)()


def _inspection(version: str, paths: list[str]) -> Callable[[], str | None]:
    """A check to run on a worker. As a closure it travels whole, even to one without voicespace."""

    def inspect() -> str | None:
        try:
            theirs = importlib.import_module("voicespace").__version__
        except ImportError:
            return f"has no voicespace. Install version {version} there."
        if theirs != version:
            return f"has voicespace {theirs}, and this is {version}. Install the same on all."
        from voicestore.files import locate

        for path in paths:
            try:
                locate(path).stat()
            except Exception as error:
                return (
                    f"cannot see {path} ({type(error).__name__}). Workers need the workspace and the audio "
                    "at the same paths, and for object storage the s3 extra and their own credentials."
                )
        return None

    return inspect


def _lost_scheduler() -> ClusterError:
    return ClusterError("The scheduler has gone away. Run the command again: finished work is kept.")
