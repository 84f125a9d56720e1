"""Run independent tasks: on threads if they are few, and on workers if many or if the user has asked."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from voicespace.engine.cluster.connection import current_connection
from voicespace.engine.cluster.progress import progress
from voicespace.engine.cluster.threads import cores, one_blas_thread, run_on_threads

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
