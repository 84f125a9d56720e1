"""Start or connect to a Dask cluster, and run calls on it."""

import gc
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from voicespace.engine.cluster.settings import WORKER_TIMEOUT, Cluster
from voicespace.engine.cluster.supplying import run_and_supply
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

if TYPE_CHECKING:
    from distributed import Client
    from upath import UPath

T = TypeVar("T")

# A task takes up to about a second, and starting local workers takes about five.
MOST_TASKS_ON_THREADS = 64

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
    """Connect to the cluster or start it, and yield its workers.

    A cluster that is started here uses TLS keys that no one else holds.

    A scheduler's address or file is joined, and left running afterwards. Otherwise SLURM jobs or local
    processes are started, and stopped when the block ends.
    """
    from distributed import Client

    from voicespace.engine.cluster.slurm import slurm_cluster

    if cluster.scheduler or cluster.scheduler_file:
        with closing(_join(cluster)) as client:
            yield Workers(client, cluster.wait_seconds)
        return
    if cluster.dashboard:
        require("bokeh", extra="dashboard")
    scheduler = {
        "dashboard": cluster.dashboard,
        "dashboard_address": "127.0.0.1:0",
        "preload": [] if cluster.dashboard else [_CLOSE_HTTP],
    }
    check = None
    with ExitStack() as stack:
        if cluster.slurm:
            started, check = stack.enter_context(slurm_cluster(cluster.slurm, scheduler, _CLOSE_HTTP))
        else:
            started = stack.enter_context(_local_cluster(cluster.workers, scheduler))
        client = stack.enter_context(closing(Client(started, set_as_default=False)))
        if cluster.dashboard:
            log.warning("Dashboard: %s", client.dashboard_link)
        yield Workers(client, cluster.wait_seconds, check)


@contextmanager
def _local_cluster(workers: int | None, scheduler: dict[str, Any]) -> Iterator[Any]:
    """Start a Dask cluster of single-threaded processes on this machine, and yield it.

    `workers` of None gives one process a core. The cluster listens on loopback with TLS, and has no memory
    limit. `scheduler` holds the scheduler's keyword arguments.
    """
    import dask
    from distributed import LocalCluster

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


def _join(cluster: Cluster) -> "Client":
    """Return a client of a running scheduler, given by address or file. TLS follows Dask's configuration.

    Raise `ClusterError` if the file does not appear within `cluster.wait_seconds`, or the scheduler cannot be
    reached.
    """
    from distributed import Client

    file = cluster.scheduler_file
    deadline = time.monotonic() + cluster.wait_seconds
    # Dask would wait for the file for ever.
    while file and not os.path.exists(file):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"{file} did not appear in {cluster.wait_seconds:g} s. Is the scheduler running?"
            )
        time.sleep(0.2)
    try:
        timeout = min(cluster.wait_seconds, 20)
        return Client(cluster.scheduler, scheduler_file=file, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error)
    # A client that failed to start and is collected only at exit keeps the process waiting.
    gc.collect()
    raise ClusterError(
        f"Cannot reach the scheduler at {cluster.scheduler or file}: {cause}. "
        "Check that it is running, its address, and Dask's TLS settings."
    )


@dataclass
class Connection:
    """A choice of cluster, and its workers once they have been started."""

    cluster: Cluster
    workers: Workers | None = None
    stack: ExitStack = field(default_factory=ExitStack)

    @property
    def uses_workers(self) -> bool:
        """Whether all work goes to workers, because they were asked for or are running already."""
        return self.workers is not None or self.cluster.asks_for_workers

    def start(self) -> Workers:
        """Return the cluster's workers, starting them on the first call."""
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
    """Return the connection of the enclosing `connect`, or of the caller's own Dask client, or None."""
    if connection := _connection.get():
        return connection
    # A caller who has a client has imported Dask.
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            client = distributed.default_client()
            return Connection(Cluster(), Workers(client, WORKER_TIMEOUT))
    return None


def threads() -> int:
    """Return how many tasks the workers can run at once, or 1 if short work stays in this process.

    This starts the cluster. SLURM jobs count even while they are queued.
    """
    if not (connection := current_connection()) or not connection.uses_workers:
        return 1
    slurm = connection.cluster.slurm
    return slurm.jobs * slurm.cores if slurm else connection.start().wait_for_threads()


def is_started() -> bool:
    """Return whether the enclosing `connect` has already started or joined its cluster."""
    return bool((connection := _connection.get()) and connection.workers)


def together(label: str, calls: Sequence[Callable[[], T]]) -> list[T]:
    """Call independent functions that run tasks, and return their results in order.

    Once there are workers, each function gets a thread of the client, so that their tasks share the cluster.
    Until then they are called in turn. `label` names their progress.
    """
    if len(calls) < 2 or not is_started():
        return [calls[0](), *together(label, calls[1:])] if calls else []
    return run(label, [partial(copy_context().run, call) for call in calls], on_threads=len(calls))


def run(
    label: str, calls: Sequence[Callable[[], T]], *, needs: Sequence["UPath"] = (), on_threads: int = 0
) -> list[T]:
    """Call each function, here or on a worker, and return the results in order.

    `needs` are files that a worker must be able to see. `on_threads` keeps the work in this process, on
    at least that many threads.

    Within a connection, workers are used if they were asked for or are running already, or if there are more
    than `MOST_TASKS_ON_THREADS` calls and several cores. Otherwise the calls run on threads. Progress is
    shown under `label`, which also names the tasks in Dask's dashboard, and the first error is raised.
    """
    if not calls:
        return []
    connection = None if on_threads else current_connection()
    results: dict[int, T] = {}
    with one_blas_thread(), progress(label, len(calls)) as advance:

        def keep(index: int, result: T) -> None:
            results[index] = result
            advance()

        is_large = len(calls) > MOST_TASKS_ON_THREADS and cores() > 1
        if connection and (connection.uses_workers or is_large):
            run_and_supply(connection.start(), label, calls, keep, needs)
        elif len(calls) == 1:
            keep(0, calls[0]())
        else:
            run_on_threads(calls, keep, on_threads)
    return [results[index] for index in range(len(calls))]
