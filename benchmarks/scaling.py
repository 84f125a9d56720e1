"""A study on up to 256 cores, simulated from the measured times of its tasks and of its client."""

import argparse
import heapq
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import voicespace as vs
from benchmarks.commands import readers
from benchmarks.measuring import ROOT, Row
from tests.oracles import DATA
from voicespace.engine import cluster

# What `benchmarks/tracing.py` records: the client's work, waits for tasks, and branches that run together.
Trace = list[dict[str, Any]]

CURVE = (1, 2, 4, 8, 16, 64, 256)
# Up to this many workers, the tasks for these pools are the same.
_SAME_TASKS = 16
_CROWD = 100_000


class DaskCost(NamedTuple):
    """Seconds of processor time: for a task in the client and scheduler, in its worker, and for a wait."""

    central: float
    worker: float
    wait: float

    @classmethod
    def measured(cls) -> "DaskCost":
        """Time empty tasks on a real cluster, in waits of 64 tasks and of one."""
        with vs.connect(vs.Cluster(workers=2)):
            workers = [psutil.Process(pid) for pid in set(cluster.run("start", [os.getpid] * 64))]

            def cost(tasks: int, waits: int) -> tuple[float, float]:
                central = -time.process_time()
                worker = -sum(sum(each.cpu_times()[:2]) for each in workers)
                for _ in range(waits):
                    cluster.run("empty", [int] * tasks)
                central += time.process_time()
                worker += sum(sum(each.cpu_times()[:2]) for each in workers)
                return central / tasks / waits, worker / tasks / waits

            return cls(*cost(64, 10), sum(cost(1, 50)))


@dataclass
class Simulation:
    """One core for the client and scheduler, and `cores` workers that each take the next task when free.

    A worker that gets a task first loads the modules and kernels of every step so far that it still lacks.
    """

    cores: int
    cost: DaskCost
    client_free: float = 0
    loading: float = 0
    # For each worker, when it is free and how many seconds of loading it has done.
    workers: list[tuple[float, float]] = field(default_factory=list)

    def seconds(self, trace: Trace) -> float:
        """Return when the recorded run would end."""
        self.workers = [(0.0, 0.0)] * self.cores
        return max(self._play(trace, 0))

    def _play(self, trace: Trace, now: float) -> Generator[float, None, None]:
        """Yield the times at which the client is wanted, and the end, so that branches advance in order."""
        for event in trace:
            if "client" in event:
                yield now
                now = self._on_client(now, event["client"])
            elif "branches" in event:
                for moment in heapq.merge(*[self._play(branch, now) for branch in event["branches"]]):
                    yield (now := moment)
            elif "on_all" in event:
                now = self._on_client(now, self.cores * self.cost.central + self.cost.wait)
                now += event["tasks"][0] + event["loading"]
            else:
                now = self._wait(now, event)
        yield now

    def _on_client(self, now: float, seconds: float) -> float:
        """Return when the client, which does one thing at a time, ends this much work."""
        self.client_free = max(now, self.client_free) + seconds
        return self.client_free

    def _wait(self, now: float, event: dict[str, Any]) -> float:
        """Send a wait's tasks one by one, and return when the last result is back."""
        self.loading += event["loading"]
        end = now
        for sending, seconds in zip(event["sending"], event["tasks"], strict=True):
            now = self._on_client(now, sending + self.cost.central)
            free, loaded = heapq.heappop(self.workers)
            done = max(now, free) + self.loading - loaded + self.cost.worker + seconds
            heapq.heappush(self.workers, (done, self.loading))
            end = max(end, done)
        return end + self.cost.wait


def events(trace: Trace) -> Iterator[dict[str, Any]]:
    """Yield the client's work and the waits of a trace, those of its branches included."""
    for event in trace:
        if "branches" in event:
            for branch in event["branches"]:
                yield from events(branch)
        else:
            yield event


def extrapolate(small: Trace, large: Trace, sizes: Sequence[int], size: int) -> Trace:
    """Return the trace of a pool of `size` speakers, from the traces of two smaller pools.

    The client's time before each wait, and each wait's time and number of tasks, are extrapolated on their
    own: along the line through both pools, or as a power of the size, up to the square, where that is more.
    A wait that the smaller pool lacks grows in proportion to the size.
    """

    def grown(first: float, second: float) -> float:
        line = second + max(second - first, 0) * (size - sizes[1]) / (sizes[1] - sizes[0])
        # The ratio of two short times is mostly noise.
        power = math.log(second / first, sizes[1] / sizes[0]) if min(first, second) > 0.1 else 0
        return max(line, second * (size / sizes[1]) ** min(power, 2))

    def totals(trace: Trace) -> dict[str, list[float]]:
        """Return for each kind of wait its seconds, its tasks, and the client's seconds before it."""
        found: dict[str, list[float]] = {}
        client = 0.0
        for event in (*events(trace), {"label": "", "tasks": []}):
            if "client" in event:
                client += event["client"]
                continue
            own = found.setdefault(step(event), [0, 0, 0])
            own[:] = own[0] + sum(event["tasks"]), own[1] + len(event["tasks"]), own[2] + client
            client = 0
        return found

    def step(event: dict[str, Any]) -> str:
        return "".join(each for each in event["label"] if not each.isdigit())

    before = totals(small)
    trace: Trace = []
    waits = [event for event in events(large) if "label" in event]
    for name, after in totals(large).items():
        known = before.get(name, [each * sizes[0] / sizes[1] for each in after])
        seconds, count, client = map(grown, known, after)
        trace.append({"client": client})
        for event in (event for event in waits if step(event) == name):
            if "on_all" in event:
                trace.append(event)
                continue
            tasks = event["tasks"]
            places = [k % len(tasks) for k in range(round(len(tasks) * count / after[1]))]
            scale = seconds * after[1] / (after[0] * count)
            sending = [event["sending"][k] for k in places]
            trace.append(event | {"tasks": [tasks[k] * scale for k in places], "sending": sending})
    return trace


@dataclass(frozen=True)
class Study:
    """A study file in a folder of its own. With `is_busy`, times are processor times and not wall times."""

    folder: Path
    is_busy: bool = False

    @classmethod
    def of(cls, folder: Path, corpus: Path, n: int, split: str, is_busy: bool) -> "Study":
        """Write the study that checks and audits a corpus, selects `n`, splits, exports and reports."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "study.toml").write_text(
            f'workspace = "out/work"\ningest.corpus = "{corpus}"\n'
            "check = {}\ndistances = {}\naudit = {}\n"
            f'select.n = {n}\nsplit = {split}\nexport = {{result = "selection", output = "out/export"}}\n'
        )
        return cls(folder, is_busy)

    @classmethod
    def of_readers(cls, folder: Path, corpus: Path, is_busy: bool) -> "Study":
        """Return the study of the benchmark `commands`: a fifth of the speakers, and panels of 20."""
        speakers = len(list(corpus.glob("*/")))
        panels = ", ".join(f"panel{k} = 20" for k in range(speakers // 20))
        return cls.of(folder, corpus, speakers // 5, f'{{panels = {{{panels}}}, match = ["sex"]}}', is_busy)

    def trace(self, cores: int) -> Trace:
        """Run the study with the tasks that it makes for this many workers, and return the record."""
        file = self.folder / f"trace-{cores}.json"
        if not file.exists():
            clock = "process_time" if self.is_busy else "perf_counter"
            self._run(["-m", "benchmarks.tracing", self.folder / "study.toml", file, cores, clock])
        return list(json.loads(file.read_text()))

    def seconds(self, cores: int, checkout: Path = ROOT) -> float:
        """Return the time of a real `voicespace run` with default options, on this many cores."""
        return self._run(["-m", "voicespace", "run", self.folder / "study.toml", "--quiet"], cores, checkout)

    def _run(self, arguments: Sequence[object], cores: int | None = None, checkout: Path = ROOT) -> float:
        """Run Python on an empty workspace, and return its time.

        Python's bytecode is cached, as in an installed package. No cache is written in the checkout.
        """
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        caches = self.folder.parent
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (checkout / "pipeline", checkout / "storage", ROOT))),
            "PYTHONPYCACHEPREFIX": str(caches / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            **({} if checkout == ROOT else {"NUMBA_CACHE_DIR": str(caches / "kernels")}),
        }
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        start = self._clock()
        subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=environment,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            check=True,
        )
        return self._clock() - start

    def _clock(self) -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if self.is_busy else time.perf_counter()


def warm_up(scratch: Path, checkout: Path = ROOT) -> None:
    """Run a small study, so that no timed run compiles anything."""
    if not (scratch / "few").exists():
        readers(scratch / "few", 16)
    Study.of_readers(scratch / "warm", scratch / "few", False).seconds(2, checkout)


def measure(
    scratch: Path, corpora: Path, curve: Sequence[int] = CURVE, is_busy: bool = False
) -> Iterator[Row]:
    """Simulate the study of 1000 real speakers, and compare that with real runs on one core and on two."""
    warm_up(scratch)
    study = Study.of_readers(scratch / "accents", DATA / "accents", is_busy)
    cost = DaskCost.measured()
    yield Row("A Dask task, in the client and the scheduler", 1000 * cost.central, "ms")
    yield Row("  in its worker", 1000 * cost.worker, "ms")
    yield Row("  a wait for one task", 1000 * cost.wait, "ms")
    yield Row("1000 speakers, really run on one core", one_core := study.seconds(1), "s")
    for cores in curve:
        trace = study.trace(max(cores, _SAME_TASKS))
        seconds = Simulation(cores, cost).seconds(trace)
        yield Row(f"1000 speakers, simulated on {cores} cores", seconds, "s")
        yield Row(
            "  faster than the real run on one core", one_core / seconds, "×", 10 if cores == 64 else None
        )
        if cores == 1 or (cores == 2 and not is_busy):
            real = one_core if cores == 1 else study.seconds(2)
            yield Row(f"  error, against a real run of {real:.1f} s", 100 * (seconds / real - 1), "%")
        if cores >= 64:
            yield Row("  the client's own time", sum(each.get("client", 0) for each in events(trace)), "s")
            yield Row("  tasks", sum(len(each.get("tasks", ())) for each in events(trace)))


def against(scratch: Path, checkout: Path, is_busy: bool = False) -> Iterator[Row]:
    """Time real runs of the study on two cores, with this code and with another checkout's."""
    warm_up(scratch)
    warm_up(scratch, checkout)
    study = Study.of_readers(scratch / "accents", DATA / "accents", is_busy)
    yield Row(f"1000 speakers on two cores, by {checkout}", theirs := study.seconds(2, checkout), "s")
    yield Row("  by this checkout", ours := study.seconds(2), "s")
    yield Row("  over the other's time", ours / theirs, "×", most=1)


def synthetic(scratch: Path, corpora: Path, sizes: Sequence[int], is_busy: bool = False) -> Iterator[Row]:
    """Simulate 100,000 synthetic speakers, from that pool itself or extrapolated from two smaller pools.

    Every point of the curve uses the tasks that are made for 256 workers.
    """
    from benchmarks.crowd import Crowd

    warm_up(scratch)
    split = '{panels = {train = "rest", dev = "10%", test = "10%"}}'
    traces = []
    for size in sizes:
        corpus = Crowd(scratch, corpora, size)._corpus(size)
        traces.append(
            Study.of(scratch / f"pool-{size}", corpus, size // 100, split, is_busy).trace(CURVE[-1])
        )
    how = "simulated"
    if len(sizes) == 2:
        traces.append(extrapolate(*traces, sizes, _CROWD))
        how = "extrapolated and simulated"
    cost = DaskCost.measured()
    for size, trace in zip([*sizes, _CROWD], traces, strict=False):
        yield Row(
            f"{size:,} speakers: the client's own time", sum(e.get("client", 0) for e in events(trace)), "s"
        )
        for cores in CURVE:
            what = how if size == _CROWD else "simulated"
            yield Row(f"  {what} on {cores} cores", Simulation(cores, cost).seconds(trace), "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, nargs="+", default=CURVE, help="The points of the curve.")
    parser.add_argument("--against", type=Path, help="Time real runs of this checkout and of that one.")
    parser.add_argument("--synthetic", type=int, nargs="+", metavar="SPEAKERS", help="One size, or two.")
    parser.add_argument("--busy", action="store_true", help="Use processor times, on a busy machine.")
    parser.add_argument("--keep", type=Path, help="Keep corpora, caches and traces here, and reuse them.")
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := options.keep or Path(temporary)).mkdir(exist_ok=True)
        if options.against:
            rows = against(scratch, options.against, options.busy)
        elif options.synthetic:
            rows = synthetic(scratch, scratch, options.synthetic, options.busy)
        else:
            rows = measure(scratch, scratch, options.cores, options.busy)
        for row in rows:
            print(row, flush=True)
            met &= row.is_met
    sys.exit(not met)


if __name__ == "__main__":
    main()
