"""The settings of a process that computes, and its pool of threads."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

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


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Run Python's cycle collector less often. Stages make many objects and hardly any cycles."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_BETWEEN_COLLECTIONS) if before[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def run_on_threads(calls: Sequence[Callable[[], T]], keep: Callable[[int, T], None]) -> None:
    """Hand each call's position and result to `keep`, as they finish. The first error stops the rest."""
    from multiprocessing.pool import ThreadPool

    # OpenMP keeps a limit for each thread.
    with ThreadPool(min(len(calls), cores()), lambda: _thread_pools().limit(limits=1)) as pool:
        try:
            for finished in pool.imap_unordered(lambda k: (k, calls[k]()), range(len(calls))):
                keep(*finished)
        except Exception:
            # Ctrl-C does not wait like this for the running tasks. What they write, they write atomically.
            pool.terminate()
            pool.join()
            raise
