"""Get a Dask client: a local cluster, an existing scheduler, or SLURM jobs."""

import gc
import importlib.util
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, default_client

from voicestore.errors import ClusterError, InputError, require

log = logging.getLogger("voicespace")

WORKER_TIMEOUT = 60.0

# Dask's default makes glibc return every large array to the system, and fault it in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_MAX_": 0}
_LEAVE_CTRL_C_TO_THE_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """The jobs to keep in a SLURM queue. Each runs one worker a core."""

    jobs: int = 1
    cores: int = 1
    memory: str = "2GB"
    walltime: str = "01:00:00"
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    log_directory: str | None = None
    directives: Sequence[str] = ()
    prologue: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Where to compute. With nothing set, on one local worker a core."""

    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    slurm: Slurm | None = None
    worker_timeout: float | None = None

    def __post_init__(self) -> None:
        kinds = ("workers", "scheduler", "scheduler_file", "slurm")
        if len(given := [kind for kind in kinds if getattr(self, kind) is not None]) > 1:
            raise InputError(f"{' and '.join(given)} each say where to compute. Give only one.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers is {self.workers}. Give 1 or more.")

    @property
    def patience(self) -> float:
        """Seconds to go without any worker. A batch queue is allowed an hour."""
        return self.worker_timeout or (3600.0 if self.slurm else WORKER_TIMEOUT)


@dataclass
class _Connection:
    cluster: Cluster
    stack: ExitStack

    @cached_property
    def client(self) -> Client:
        if self.cluster.scheduler or self.cluster.scheduler_file:
            client = _join(self.cluster)
        else:
            start = _slurm(self.cluster.slurm) if self.cluster.slurm else _local(self.cluster.workers)
            client = Client(self.stack.enter_context(start), set_as_default=False)
            if importlib.util.find_spec("bokeh"):
                log.info("Dashboard: %s", client.dashboard_link)
        self.stack.callback(client.close)
        return client


_connection: ContextVar[_Connection | None] = ContextVar("connection", default=None)


@contextmanager
def connect(cluster: Cluster | None = None) -> Iterator[None]:
    """Compute on a cluster within this block. It starts only once there is something to compute."""
    with ExitStack() as stack:
        stack.callback(_connection.reset, _connection.set(_Connection(cluster or Cluster(), stack)))
        yield


def current_client() -> tuple[Client | None, float]:
    """The client to compute on, if any, and how long it may go without workers."""
    if connection := _connection.get():
        return connection.client, connection.cluster.patience
    try:
        return default_client(), WORKER_TIMEOUT
    except ValueError:
        return None, WORKER_TIMEOUT


@contextmanager
def _local(workers: int | None) -> Iterator[Any]:
    allocator = {f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in _ALLOCATOR.items()}
    with (
        dask.config.set({**allocator, "distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None,
            # Tasks hand nothing back that could be spilled, so a limit could only pause them for good.
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            preload=[_LEAVE_CTRL_C_TO_THE_CLIENT],
        ) as cluster,
    ):
        yield cluster


def _join(cluster: Cluster) -> Client:
    """TLS comes from Dask's own configuration."""
    file = cluster.scheduler_file
    deadline = time.monotonic() + cluster.patience
    # Dask would wait for the file for ever.
    while file and not os.path.exists(file):
        if time.monotonic() > deadline:
            raise ClusterError(f"{file} did not appear in {cluster.patience:g} s. Is the scheduler running?")
        time.sleep(0.2)
    try:
        timeout = min(cluster.patience, 20)
        return Client(cluster.scheduler, scheduler_file=file, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error)
    # A client that failed to start and is collected only at exit keeps the process waiting.
    gc.collect()
    raise ClusterError(
        f"Cannot reach the scheduler at {cluster.scheduler or file}: {cause}. "
        "Check that it is running, its address, and Dask's TLS settings."
    )


@contextmanager
def _slurm(slurm: Slurm) -> Iterator[Any]:
    jobqueue = require("dask_jobqueue", extra="slurm")
    if shutil.which("sbatch") is None:
        raise ClusterError("sbatch is not on the PATH. Run this on a node that can submit SLURM jobs.")
    with jobqueue.SLURMCluster(
        name="voicespace",
        job_name="voicespace",
        cores=slurm.cores,
        processes=slurm.cores,
        memory=slurm.memory,
        walltime=slurm.walltime,
        queue=slurm.queue,
        account=slurm.account,
        interface=slurm.interface,
        log_directory=slurm.log_directory,
        job_extra_directives=list(slurm.directives),
        job_script_prologue=list(slurm.prologue),
        worker_extra_args=["--no-dashboard"],
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        # Whoever reaches a scheduler can run code on it, and a cluster's network is shared.
        security=True,
        shared_temp_directory=os.getcwd(),
        silence_logs=logging.CRITICAL,
    ) as cluster:
        # `scale` would not replace a job that is cancelled or runs out of time.
        cluster.adapt(minimum_jobs=slurm.jobs, maximum_jobs=slurm.jobs)
        yield cluster
