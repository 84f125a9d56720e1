"""The cluster that a block of code computes on, started only once it is needed."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from voicespace.engine.cluster.settings import Cluster

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class Connection:
    cluster: Cluster
    client: "Client | None" = None
    stack: ExitStack = field(default_factory=ExitStack)

    @property
    def uses_workers(self) -> bool:
        """Whether work goes straight to workers: they were asked for, or are running already."""
        return self.client is not None or self.cluster.asks_for_workers

    def start(self) -> "Client":
        from voicespace.engine.cluster.clients import open_client

        if self.client is None:
            self.client = self.stack.enter_context(open_client(self.cluster))
        return self.client


_connection: ContextVar[Connection | None] = ContextVar("connection", default=None)


@contextmanager
def connect(cluster: Cluster | None = None) -> Iterator[None]:
    """Compute on a cluster within this block. It starts only once there is work for it."""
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
            return Connection(Cluster(), distributed.default_client())
    return None
