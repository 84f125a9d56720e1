"""Run tasks on the workers of a Dask client."""

import importlib
import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client, KilledWorker
from distributed.client import ClosedClientError
from distributed.protocol import pickle
from upath import UPath

from voicespace.engine.cluster.progress import SECONDS_BETWEEN_LINES, log
from voicespace.engine.cluster.threads import one_blas_thread, seldom_collecting
from voicestore.errors import ClusterError
from voicestore.version import __version__

T = TypeVar("T")

# Tasks are submitted as others finish, so that neither client nor scheduler holds them all.
_QUEUED_FOR_A_THREAD = 8


@dataclass(frozen=True)
class Workers:
    """Those of a client, which may have none for `patience` seconds. `check` raises if none will come."""

    client: Client
    patience: float
    check: Callable[[], None] | None = None

    def run(
        self, calls: Sequence[Callable[[], T]], keep: Callable[[int, T], None], needs: Sequence[UPath]
    ) -> None:
        """Hand each call's position and result to `keep`, as they finish."""
        needed = __version__, [str(path) for path in needs]
        room = self._await_any() * _QUEUED_FOR_A_THREAD
        for worker, complaint in self.client.run(_inspection(*needed), on_error="ignore").items():
            if complaint:
                raise ClusterError(f"The worker at {worker} {complaint}")
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        waiting, futures, counted = deque(range(len(calls))), dict[int, Any](), time.monotonic()
        try:
            while waiting or futures:
                while waiting and len(futures) < room:
                    # As bytes, since Dask would search the arguments for its collections, and pickle twice.
                    call = pickle.dumps(calls[k := waiting.popleft()])
                    futures[k] = self.client.submit(_perform, call, *needed, pure=False)
                    futures[k].add_done_callback(lambda _, k=k: finished.put(k))
                with suppress(queue.Empty):
                    k = finished.get(timeout=2)
                    keep(k, futures[k].result())
                    # A future that is still held would be computed again if its worker died.
                    futures.pop(k).release()
                if futures and time.monotonic() - counted > 2:
                    room, counted = self._await_any() * _QUEUED_FOR_A_THREAD, time.monotonic()
        except KilledWorker as error:
            raise ClusterError(
                "One task brought down several workers in turn, most likely for lack of memory. "
                "Give each worker more and run the command again: finished work is kept."
            ) from error
        except (CancelledError, ClosedClientError) as error:
            raise _lost_scheduler() from error
        finally:
            for future in futures.values():
                future.release()

    def _await_any(self) -> int:
        """The workers' threads, once there is one. A scheduler with no workers would wait for ever."""
        began, has_said = time.monotonic(), False
        try:
            while not (threads := self.client.nthreads()):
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
        return sum(threads.values())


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
