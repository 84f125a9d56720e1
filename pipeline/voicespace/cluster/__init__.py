"""Where tasks run: on the caller's Dask client, on a cluster opened by `connect`, or on threads."""

from voicespace.cluster.clients import Cluster, Slurm, connect
from voicespace.cluster.running import one_blas_thread, run

__all__ = ["Cluster", "Slurm", "connect", "one_blas_thread", "run"]
