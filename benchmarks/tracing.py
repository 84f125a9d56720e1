"""Record what `voicespace run` does on a cluster of a given size: the client's time, and each task's.

    python -m benchmarks.tracing STUDY.toml TRACE.json CORES CLOCK

The product is told that it has CORES workers, so it makes the tasks that it would make for them. The tasks
are pickled as for Dask, and run one after another in a single other process. CLOCK is `perf_counter`, or
`process_time` on a busy machine.
"""

import importlib
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


class Recorder:
    """Stands in for `Workers`, and lists the client's work and its waits for tasks, in order."""

    def __init__(self, cores: int, clock: Callable[[], float], worker: Connection, start: float) -> None:
        self.cores = cores
        self.clock = clock
        self.worker = worker
        self.since = start
        self.events: list[dict[str, Any]] = []

    def note_client_time(self) -> None:
        """Record the client's time since the last event."""
        now = self.clock()
        self.events.append({"client": now - self.since})
        self.since = now

    def together(self, label: str, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        """Stand in for `cluster.together`. Call the functions in turn, and record each as a branch."""
        self.note_client_time()
        outer = self.events
        branches = []
        results = []
        for call in calls:
            self.events = []
            results.append(call())
            self.note_client_time()
            branches.append(self.events)
        self.events = [*outer, {"branches": branches}]
        return results

    def wait_for_threads(self) -> int:
        return self.cores

    def run(
        self, label: str, calls: Sequence[Any], keep: Callable[[int, Any], None], needs: Sequence[Any]
    ) -> None:
        """Run the calls. Record for each the client's time to pickle it, and the worker's time to run it."""
        from distributed.protocol import pickle

        self.note_client_time()
        wait: dict[str, Any] = {"label": label, "sending": [], "tasks": [], "loading": 0.0}
        for index, call in enumerate(calls):
            start = self.clock()
            pickled = pickle.dumps(call)
            sending = self.clock() - start
            self.worker.send((pickled, list(map(str, needs))))
            answer, seconds, loading = self.worker.recv()
            start = self.clock()
            keep(index, pickle.loads(answer))
            wait["sending"].append(sending + self.clock() - start)
            wait["tasks"].append(seconds - loading)
            wait["loading"] += loading
        self.events.append(wait)
        self.since = self.clock()


def _serve(client: Connection, clock: Callable[[], float]) -> None:
    """Run tasks as a Dask worker would. Time each, and the part of it that loads modules and kernels."""
    from distributed.protocol import pickle

    loading = 0.0
    depth = 0

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal loading, depth
            start = clock()
            depth += 1
            try:
                return function(*arguments)
            finally:
                depth -= 1
                loading += 0 if depth else clock() - start

        return call

    machinery: Any = importlib._bootstrap
    machinery._find_and_load = timed(machinery._find_and_load)
    is_first = True
    client.send("ready")
    while True:
        pickled, needs = client.recv()
        start = clock()
        if is_first:
            from numba.core.dispatcher import Dispatcher

            Dispatcher.compile = timed(Dispatcher.compile)
            is_first = False
        from voicespace.engine.cluster.workers import _perform
        from voicestore.version import __version__

        answer = pickle.dumps(_perform(pickled, __version__, needs))
        client.send((answer, clock() - start, loading))
        loading = 0.0


def _ignore(index: int, result: object) -> None:
    pass


def main() -> None:
    study, trace, cores, clock_name = sys.argv[1:]
    # The interpreter's own start has passed, and was all processor time.
    interpreter = time.process_time()
    clock = getattr(time, clock_name)
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(theirs, clock), daemon=True).start()
    theirs.close()
    ours.recv()
    recorder = Recorder(int(cores), clock, ours, clock() - interpreter)

    from voicespace import cli
    from voicespace.engine import cluster
    from voicespace.engine.cluster import connection, workers

    @contextmanager
    def open_workers(settings: object) -> Iterator[Recorder]:
        importlib.import_module("distributed")
        recorder.run("importing", [partial(workers.import_modules, workers.common_modules())], _ignore, [])
        recorder.events[-1]["on_all"] = True
        cluster.together = recorder.together
        yield recorder

    connection.open_workers = open_workers
    sys.argv = ["voicespace", "run", study, "--workers", cores, "--quiet"]
    try:
        cli.main()
    except SystemExit as stop:
        if stop.code:
            raise
    recorder.note_client_time()
    Path(trace).write_text(json.dumps(recorder.events))


if __name__ == "__main__":
    main()
