"""Run tasks on threads of this process, and judge whether worker processes would be quicker."""

import functools
import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

# What it costs to start local workers, have them import and load the kernels, and stop them again.
START_UP_SECONDS = 5.0

# For the environment of a process that has yet to load NumPy. Apple's Accelerate heeds nothing else.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS sums in another order on another number of threads, which would change the last bits."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1)
    return limit


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit reaches it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def cores() -> int:
    """How many cores this process may use, within its affinity and its container's quota."""
    from dask.system import CPU_COUNT

    return CPU_COUNT


def seconds_saved(*, work: float, tasks: int, threads: int, busy_cores: float, cores: int) -> float:
    """How much sooner processes would finish `work` CPU seconds than `threads` that keep `busy_cores` busy.

    Threads that wait for the GIL keep one core busy. Fewer than that means a slow disk or a loaded
    machine, which processes would not mend. Threads that keep passing the GIL spend about as long on
    that as they stand idle, and processes are spared it.
    """
    busy = max(busy_cores, 1)
    passing = max(min(busy - 1, threads - busy), 0) / busy
    return work / busy - work * (1 - passing) / min(tasks, cores) if tasks else 0.0


class Threads(Generic[T]):
    """Threads that take numbered calls in turn, for the length of a block."""

    def __init__(self, calls: Mapping[int, Callable[[], T]], count: int) -> None:
        self._waiting = deque(calls.items())
        self._total = self._owed = len(calls)
        self._finished: queue.SimpleQueue[tuple[int, T] | BaseException] = queue.SimpleQueue()
        self._task_seconds: list[float] = []
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]

    def __enter__(self) -> Self:
        self._began, self._cpu_before = time.monotonic(), time.process_time()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._waiting.clear()
        # Ctrl-C does not wait for a long task. What tasks write, they write atomically.
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0) if kind is KeyboardInterrupt else None)

    def results(self, until: Callable[[], bool] = lambda: False) -> Iterator[tuple[int, T]]:
        """Each call's number and result, as they finish. The first error is raised."""
        while self._owed and not until():
            try:
                outcome = self._finished.get(timeout=0.25)
            except queue.Empty:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            self._owed -= 1
            yield outcome

    def are_too_slow(self) -> bool:
        """Whether workers would save more than their start-up on the calls that have not begun."""
        elapsed, spent = time.monotonic() - self._began, time.process_time() - self._cpu_before
        waiting, seconds = len(self._waiting), self._task_seconds[len(self._threads) :]
        # Each thread's first task also pays for imports and for loading kernels, so it says little
        # unless it goes on and on.
        if not waiting or spent <= START_UP_SECONDS / (5 if seconds else 1):
            return False
        each = statistics.fmean(seconds) if seconds else spent / max(self._total - waiting, 1)
        saved = seconds_saved(
            work=each * waiting,
            tasks=waiting,
            threads=len(self._threads),
            busy_cores=spent / elapsed,
            cores=cores(),
        )
        return saved > START_UP_SECONDS

    def give_up(self) -> dict[int, Callable[[], T]]:
        """Take away the calls that have not begun."""
        rest = dict(self._take())
        self._owed -= len(rest)
        return rest

    def _take(self) -> Iterator[tuple[int, Callable[[], T]]]:
        with suppress(IndexError):
            while True:
                yield self._waiting.popleft()

    def _work(self) -> None:
        try:
            # OpenMP keeps a limit for each thread.
            _thread_pools().limit(limits=1, user_api="openmp")
            for index, call in self._take():
                before = time.thread_time()
                result = call()
                self._task_seconds.append(time.thread_time() - before)
                self._finished.put((index, result))
        except BaseException as error:
            self._finished.put(error)
