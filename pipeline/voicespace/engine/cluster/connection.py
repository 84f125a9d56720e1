"""The cluster that a block of code computes on, started only once it is needed."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from voicespace.engine.cluster.settings import WORKER_TIMEOUT, Cluster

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
        from voicespace.engine.cluster.clients import open_workers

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
