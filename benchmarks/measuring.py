"""Clocks, memory, and the rows that a benchmark yields."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]


class Row(NamedTuple):
    what: str
    value: float
    unit: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def is_met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (
            self.most is None or self.value <= self.most
        )

    def __str__(self) -> str:
        bounds = [
            f"{sign} {bound:g}" for sign, bound in (("≥", self.least), ("≤", self.most)) if bound is not None
        ]
        target = f"(target {' and '.join(bounds)}{'' if self.is_met else ': MISSED'})" if bounds else ""
        return f"{self.what:84}{self.value:10.4g} {self.unit:8}{target}"


def in_turn(scratch: Path, corpora: Path, *parts: Callable[[Path, Path], Iterator[Row]]) -> Iterator[Row]:
    """Run the parts of a benchmark, each in a scratch folder of its own."""
    for part in parts:
        folder = scratch / part.__name__
        folder.mkdir()
        yield from part(folder, corpora)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(*calls: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each call's best time. They take turns, so that a slow spell of the machine falls on all."""
    return [
        min(times) for times in zip(*([seconds(call) for call in calls] for _ in range(rounds)), strict=True)
    ]


class Watched(NamedTuple):
    """Peak resident memory is in GB."""

    seconds: float
    client: float
    worker: float
    output: str


def watched(*arguments: object, env: dict[str, str] | None = None) -> Watched:
    """Run Python with these arguments, and follow its memory and its children's. Linux only."""
    start, peaks = time.perf_counter(), {}
    with psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, env=env
    ) as client:
        while True:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (client, *client.children()):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
            with suppress(subprocess.TimeoutExpired):
                output, _ = client.communicate(timeout=0.25)
                break
    if client.returncode:
        raise subprocess.CalledProcessError(client.returncode, client.args)
    return Watched(time.perf_counter() - start, peaks.pop(client.pid), max(peaks.values(), default=0), output)
