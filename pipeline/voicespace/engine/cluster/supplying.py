"""Send a worker the files that it lacks, and run its tasks again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from voicespace.engine.cluster.workers import Workers
from voicestore import snapshots
from voicestore.errors import ClusterError, InputError, MissingFiles

if TYPE_CHECKING:
    from upath import UPath

T = TypeVar("T")


def run_and_supply(
    workers: Workers,
    label: str,
    calls: Sequence[Callable[[], T]],
    keep: Callable[[int, T], None],
    needs: Sequence["UPath"],
) -> None:
    """Run the calls as `Workers.run` does. One that raises `MissingFiles` is repeated once they are sent."""
    left = list(range(len(calls)))
    again: list[int] = []
    # The round in which each lack of each worker was supplied.
    rounds: dict[tuple[str, str], int] = {}
    number = 0

    def keep_or_supply(index: int, result: Any) -> None:
        if not isinstance(result, MissingFiles):
            keep(left[index], result)
            return
        if (lack := (result.worker, str(result))) not in rounds:
            rounds[lack] = number
            try:
                supply = result.pack()
            except ClusterError as error:
                raise ClusterError(f"The worker at {result.worker} {error}") from None
            workers.client.run(supply, workers=[result.worker], on_error="ignore")
        elif rounds[lack] < number:
            raise ClusterError(f"The worker at {result.worker} did not keep what it was sent. {result}")
        again.append(left[index])

    # A file that the client lacks too is no fault of a worker.
    needs = [path for path in needs if path.protocol or path.exists()]
    # Workers read and write without the command's snapshot.
    snapshots.flush()
    try:
        while left:
            workers.run(label, [partial(_call_or_ask, calls[k]) for k in left], keep_or_supply, needs)
            left, again = again, []
            number += 1
    finally:
        snapshots.refresh()


def _call_or_ask(call: Callable[[], T]) -> T | MissingFiles:
    """Return a call's result on a worker, or the error that says which files that worker lacks."""
    from distributed import get_worker

    try:
        return call()
    except MissingFiles as missing:
        missing.worker = get_worker().address
        missing.__cause__ = missing.__context__ = None
        return missing.with_traceback(None)
    except InputError as error:
        if isinstance(error.__cause__, ImportError):
            raise ClusterError(f"The worker at {get_worker().address} lacks a package. {error}") from error
        raise
