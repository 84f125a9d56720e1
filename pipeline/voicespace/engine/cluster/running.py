"""Run independent tasks, wherever they are done soonest or the user has asked."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from voicespace.engine.cluster.connection import current_connection
from voicespace.engine.cluster.progress import progress
from voicespace.engine.cluster.threads import Threads, cores, one_blas_thread

if TYPE_CHECKING:
    from upath import UPath

T = TypeVar("T")

# More would mostly queue for the GIL, each holding a task that could have moved to a worker.
_MOST_THREADS_BEFORE_WORKERS = 4


def run(
    label: str, calls: Sequence[Callable[[], T]], *, needs: Sequence["UPath"] = (), on_threads: bool = False
) -> list[T]:
    """Call each function, here or on a worker, and return the results in order.

    `needs` are files that a worker must be able to see. `on_threads` keeps the work in this process.
    """
    if not calls:
        return []
    connection = None if on_threads else current_connection()
    numbered = dict(enumerate(calls))
    results: dict[int, T] = {}
    with one_blas_thread(), progress(label, len(calls)) as advance:

        def keep(index: int, result: T) -> None:
            results[index] = result
            advance()

        if connection and connection.uses_workers:
            connection.start().run(numbered, keep, needs)
        elif len(calls) == 1:
            keep(0, calls[0]())
        else:
            count = min(len(calls), cores(), _MOST_THREADS_BEFORE_WORKERS if connection else len(calls))
            with Threads(numbered, count) as threads:
                if connection:
                    for finished in threads.results(until=threads.are_too_slow):
                        keep(*finished)
                    if rest := threads.give_up():
                        connection.start().run(rest, keep, needs)
                for finished in threads.results():
                    keep(*finished)
    return [results[index] for index in numbered]
