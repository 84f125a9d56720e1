"""Where tasks run: on the caller's Dask client, on a cluster opened by `connect`, or on threads."""

from voicespace.engine.cluster.clients import Cluster, Slurm, connect
from voicespace.engine.cluster.running import one_blas_thread, run

__all__ = ["Cluster", "Slurm", "connect", "one_blas_thread", "run"]
