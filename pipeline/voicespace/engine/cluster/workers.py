"""Run tasks on threads or on the workers of a cluster, and report progress."""

import functools
import gc
import importlib
import logging
import queue
import sys
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from voicestore import snapshots
from voicestore.errors import ClusterError
from voicestore.version import __version__

if TYPE_CHECKING:
    from distributed import Client
    from upath import UPath

T = TypeVar("T")

# For what the user should see while waiting. A level above WARNING also hides the bar.
log = logging.getLogger("voicespace.progress")

SECONDS_BETWEEN_LINES = 30.0
# For the environment of a process that has yet to load NumPy. Apple's Accelerate has no other setting.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# Tasks are submitted as others finish, so that neither client nor scheduler holds them all.
_QUEUED_PER_THREAD = 8


def progress(label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    """Return a context manager that shows progress, and yields a function to call as each task ends.

    It draws a bar if standard error is a terminal and warnings are enabled. Otherwise it logs lines.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    # A terminal has room for one bar, and `together` shows its own.
    on_terminal &= not threading.current_thread().daemon
    return (_progress_bar if on_terminal and log.isEnabledFor(logging.WARNING) else _progress_lines)(
        label, total
    )


@contextmanager
def _progress_bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar on the terminal, and yield a function that advances it by one task."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


@contextmanager
def _progress_lines(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that counts a finished task, and now and then logs the progress and time left.

    A line is logged at most every `SECONDS_BETWEEN_LINES`, and none for the last task.
    """
    started = reported = time.monotonic()
    done = 0

    def advance() -> None:
        nonlocal done, reported
        done += 1
        if done < total and (now := time.monotonic()) - reported > SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info("%s: %d of %d, about %s left", label, done, total, left)
            reported = now

    yield advance


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, until the returned context manager exits.

    On another number of threads BLAS sums in another order, which would change the last bits of a result.

    The limit starts with the call itself, and applies to OpenMP too.
    """
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1)
    return limit


@functools.cache
def _thread_pools() -> Any:
    """Return the controller of this process's BLAS and OpenMP thread pools."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit reaches it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def cores() -> int:
    """Return how many cores this process may use, within its affinity and its container's quota."""
    from dask.system import CPU_COUNT

    return CPU_COUNT


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Run Python's garbage collector less often within a `with` block.

    Commands make many objects and hardly any reference cycles.

    The threshold rises to at least `_OBJECTS_BETWEEN_COLLECTIONS`. A threshold of 0 stays 0.
    """
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_BETWEEN_COLLECTIONS) if before[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def run_on_threads(calls: Sequence[Callable[[], T]], keep: Callable[[int, T], None], threads: int) -> None:
    """Run the calls on a pool of threads, and pass each index and result to `keep` as it finishes.

    The first error stops the remaining calls.

    That error is raised once the running calls have ended. There is one thread a core, or two if the
    command waits for an object store, and no fewer than `threads`.
    """
    from multiprocessing.pool import ThreadPool

    snapshot = snapshots.current.get()

    def prepare_thread() -> None:
        # OpenMP keeps a limit for each thread.
        _thread_pools().limit(limits=1)
        snapshots.current.set(snapshot)

    most = max(threads, cores() * (2 if snapshot and (snapshot.roots or snapshot.listings) else 1))
    with ThreadPool(min(len(calls), most), prepare_thread) as pool:
        try:
            for finished in pool.imap_unordered(lambda k: (k, calls[k]()), range(len(calls))):
                keep(*finished)
        except Exception:
            # Ctrl-C does not wait like this for the running tasks. What they write, they write atomically.
            pool.terminate()
            pool.join()
            raise


@dataclass
class Workers:
    """The workers of a Dask client.

    It is an error to have no worker for `wait_seconds`. `check` raises earlier if no worker will come.
    """

    client: "Client"
    wait_seconds: float
    check: Callable[[], None] | None = None
    is_checked: bool = False

    def run(
        self,
        label: str,
        calls: Sequence[Callable[[], T]],
        keep: Callable[[int, T], None],
        needs: Sequence["UPath"],
    ) -> None:
        """Run the calls on the workers, and pass each index and result to `keep` as it finishes.

        Every worker must have this version of voicespace, and must see the files in `needs`.

        Raise `ClusterError` if a worker does not, if there is no worker for `wait_seconds`, if a task keeps
        killing workers, or if the scheduler is lost. A call's own error is raised as it is.
        """
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.protocol import pickle

        # The dashboard groups tasks by the part of their key before the first dash.
        name = f"{label.replace('-', ' ')}-{uuid.uuid4().hex}"
        needed = __version__, [str(path) for path in needs]
        room = self.wait_for_threads() * _QUEUED_PER_THREAD
        # Each task checks its worker too, but only if that worker can import voicespace.
        if not self.is_checked:
            for worker, complaint in self.client.run(_worker_check(*needed), on_error="ignore").items():
                if complaint:
                    raise ClusterError(f"The worker at {worker} {complaint}")
            self.client.run(import_modules, common_modules(), on_error="ignore")
            self.is_checked = True
        perform = functools.partial(_perform, version=needed[0], paths=needed[1])
        warnings.filterwarnings("ignore", "Sending large graph")
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        waiting = deque(range(len(calls)))
        futures: dict[int, Any] = {}
        counted = time.monotonic()
        try:
            while waiting or futures:
                # Each message to the scheduler costs more than a task does, so tasks travel in groups.
                if new := [waiting.popleft() for _ in range(min(len(waiting), room - len(futures)))]:
                    # As bytes, since Dask would search the arguments for its collections, and pickle twice.
                    pickled = [pickle.dumps(calls[k]) for k in new]
                    keys = [f"{name}-{k}" for k in new]
                    futures.update(zip(new, self.client.map(perform, pickled, key=keys), strict=True))
                    for k in new:
                        futures[k].add_done_callback(lambda _, k=k: finished.put(k))
                with suppress(queue.Empty):
                    done = [finished.get(timeout=2), *(finished.get() for _ in range(finished.qsize()))]
                    for k, result in zip(done, self.client.gather([futures[k] for k in done]), strict=True):
                        keep(k, result)
                        # A future that is still held would be computed again if its worker died.
                        futures.pop(k).release()
                if futures and time.monotonic() - counted > 2:
                    room = self.wait_for_threads() * _QUEUED_PER_THREAD
                    counted = time.monotonic()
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

    def wait_for_threads(self) -> int:
        """Wait until there is a worker, and return the number of worker threads.

        Raise `ClusterError` if none comes in time, since Dask itself would wait for ever.
        """
        began = time.monotonic()
        has_said = False
        try:
            while not (threads := self.client.nthreads()):
                if self.check:
                    self.check()
                if (waited := time.monotonic() - began) > self.wait_seconds:
                    raise ClusterError(
                        f"The cluster has had no workers for {self.wait_seconds:g} s. Start some, or allow "
                        "longer with --worker-timeout, and run the command again: finished work is kept."
                    )
                if waited > SECONDS_BETWEEN_LINES and not has_said:
                    log.info("Waiting for workers, for up to %g s.", self.wait_seconds)
                    has_said = True
                time.sleep(0.2)
        except (OSError, AttributeError) as error:  # A client that has lost its scheduler holds None for it.
            raise _lost_scheduler() from error
        return sum(threads.values())


def common_modules() -> list[str]:
    """Return the names of the client's modules that most tasks need.

    All workers import them at once. Otherwise each short step would wait for another worker to import them.
    """
    return [
        name for name in list(sys.modules) if name.startswith(("voicespace.data", "voicespace.acoustics"))
    ]


def import_modules(names: Sequence[str]) -> None:
    """Import the modules with these names."""
    for name in names:
        importlib.import_module(name)


def _perform(call: bytes, version: str, paths: list[str]) -> Any:
    """Run a pickled call on a worker, after checking the worker's version and its access to `paths`.

    Return the call's result, or raise `ClusterError` if the check fails. BLAS stays limited to one thread.
    """
    from distributed import get_worker
    from distributed.protocol import pickle

    # A worker may have joined after the check at the start.
    if complaint := _worker_check(version, paths)():
        raise ClusterError(f"The worker at {get_worker().address} {complaint}")
    one_blas_thread()
    with seldom_collecting():
        return pickle.loads(call)()


def _worker_check(version: str, paths: list[str]) -> Callable[[], str | None]:
    """Return a function that says what is wrong with the worker that runs it, or returns None.

    It is a closure so that it is pickled whole, and runs even on a worker without voicespace.

    The worker must have this `version` of voicespace, and must see every one of `paths`.
    """

    def inspect() -> str | None:
        try:
            theirs = importlib.import_module("voicespace").__version__
        except ImportError:
            return f"has no voicespace. Install version {version} there."
        if theirs != version:
            return f"has voicespace {theirs}, and this is {version}. Install the same on all."
        from voicestore.files import locate, stamps

        for path in paths:
            try:
                if not stamps([path])[0]:
                    locate(path).stat()
            except Exception as error:
                return (
                    f"cannot see {path} ({type(error).__name__}). Workers need the workspace and the audio "
                    "at the same paths, and for object storage the s3 extra and their own credentials."
                )
        return None

    return inspect


def _lost_scheduler() -> ClusterError:
    """Return the error for a scheduler that can no longer be reached."""
    return ClusterError("The scheduler has gone away. Run the command again: finished work is kept.")
