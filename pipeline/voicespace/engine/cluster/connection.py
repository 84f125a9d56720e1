"""Start or connect to a Dask cluster, and run calls on it."""

import gc
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import dask
from distributed import Client, LocalCluster

from voicespace.engine.cluster.settings import WORKER_TIMEOUT, Cluster
from voicespace.engine.cluster.slurm import slurm_cluster
from voicespace.engine.cluster.workers import (
    ONE_THREAD,
    Workers,
    cores,
    log,
    one_blas_thread,
    progress,
    run_on_threads,
)
from voicestore.errors import ClusterError, require

# Dask's default makes glibc return every large array to the system, and fault it in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_MAX_": 0}
# Dask's checks of its own health would take a tenth of a core, which the workers of a laptop need.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}
_LEAVE_CTRL_C_TO_THE_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# Even with no dashboard, each scheduler and worker serves its logs and state over HTTP to anyone.
_CLOSE_HTTP = "def dask_setup(server): server.http_server.stop()"


@contextmanager
def open_workers(cluster: Cluster) -> Iterator[Workers]:
    """Join or start the cluster. One that is started here has TLS keys that no one else holds."""
    if cluster.scheduler or cluster.scheduler_file:
        with closing(_join(cluster)) as client:
            yield Workers(client, cluster.patience)
        return
    if cluster.dashboard:
        require("bokeh", extra="dashboard")
    scheduler = {
        "dashboard": cluster.dashboard,
        "dashboard_address": "127.0.0.1:0",
        "preload": [] if cluster.dashboard else [_CLOSE_HTTP],
    }
    with ExitStack() as stack:
        if cluster.slurm:
            started, check = stack.enter_context(slurm_cluster(cluster.slurm, scheduler, _CLOSE_HTTP))
        else:
            started, check = stack.enter_context(_local(cluster.workers, scheduler)), None
        client = stack.enter_context(closing(Client(started, set_as_default=False)))
        if cluster.dashboard:
            log.warning("Dashboard: %s", client.dashboard_link)
        yield Workers(client, cluster.patience, check)


@contextmanager
def _local(workers: int | None, scheduler: dict[str, Any]) -> Iterator[Any]:
    environment = {
        f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in (_ALLOCATOR | ONE_THREAD).items()
    }
    with (
        dask.config.set(environment | _QUIET),
        LocalCluster(
            n_workers=workers or cores(),
            threads_per_worker=1,
            host="127.0.0.1",
            # Whoever reaches a scheduler can run code on it, and every user of a machine reaches loopback.
            security=True,
            scheduler_kwargs=scheduler,
            worker_dashboard_address=None,
            # Tasks hand nothing back that could be spilled, so a limit could only pause them for good.
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            preload=[_LEAVE_CTRL_C_TO_THE_CLIENT, _CLOSE_HTTP],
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


if TYPE_CHECKING:
    from voicespace.engine.cluster.workers import Workers


@dataclass
class Connection:
    cluster: Cluster
    workers: "Workers | None" = None
    stack: ExitStack = field(default_factory=ExitStack)

    @property
    def uses_workers(self) -> bool:
        """Whether work goes straight to workers: they were asked for, or are running already."""
        return self.workers is not None or self.cluster.asks_for_workers

    def start(self) -> "Workers":

        if self.workers is None:
            self.workers = self.stack.enter_context(open_workers(self.cluster))
        return self.workers


_connection: ContextVar[Connection | None] = ContextVar("connection", default=None)


@contextmanager
def connect(cluster: Cluster | None = None) -> Iterator[None]:
    """Compute on a cluster within this block. It starts only once there is work for it.

    Examples:
        >>> with vs.connect(vs.Cluster(workers=2)):
        ...     vs.distances("study").sizes["speaker"]
        36
    """
    connection = Connection(cluster or Cluster())
    with connection.stack as stack:
        stack.callback(_connection.reset, _connection.set(connection))
        yield


def current_connection() -> Connection | None:
    """That of the enclosing `connect`, or else of the caller's own Dask client, if there is either."""
    if connection := _connection.get():
        return connection
    # A caller who has a client has imported Dask.
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            client = distributed.default_client()
            from voicespace.engine.cluster.workers import Workers

            return Connection(Cluster(), Workers(client, WORKER_TIMEOUT))
    return None


if TYPE_CHECKING:
    from upath import UPath

T = TypeVar("T")

# Tasks are cut to take up to a second or so, and starting local workers takes about five.
MOST_TASKS_ON_THREADS = 64


def run(
    label: str, calls: Sequence[Callable[[], T]], *, needs: Sequence["UPath"] = (), on_threads: bool = False
) -> list[T]:
    """Call each function, here or on a worker, and return the results in order.

    `needs` are files that a worker must be able to see. `on_threads` keeps the work in this process.
    """
    if not calls:
        return []
    connection = None if on_threads else current_connection()
    results: dict[int, T] = {}
    with one_blas_thread(), progress(label, len(calls)) as advance:

        def keep(index: int, result: T) -> None:
            results[index] = result
            advance()

        if connection and (connection.uses_workers or (len(calls) > MOST_TASKS_ON_THREADS and cores() > 1)):
            connection.start().run(calls, keep, needs)
        elif len(calls) == 1:
            keep(0, calls[0]())
        else:
            run_on_threads(calls, keep)
    return [results[index] for index in range(len(calls))]
