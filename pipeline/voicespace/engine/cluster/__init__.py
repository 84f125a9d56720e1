"""Where tasks run: in this process, on the caller's Dask client, or on a cluster opened by `connect`.

Dask takes seconds to import and start, so it is imported only inside the functions that need it.
"""

from voicespace.engine.cluster.connection import connect, is_started, run, threads, together
from voicespace.engine.cluster.settings import Cluster, Slurm
from voicespace.engine.cluster.workers import ONE_THREAD, one_blas_thread, seldom_collecting

__all__ = [
    "ONE_THREAD",
    "Cluster",
    "Slurm",
    "connect",
    "is_started",
    "one_blas_thread",
    "run",
    "seldom_collecting",
    "threads",
    "together",
]
