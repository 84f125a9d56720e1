"""Each command on CREMA-D in an object store (`cluster.object_store`), and many cores (`scaling`)."""

import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import scaling
from benchmarks.measuring import Row, in_turn, watched
from tests.oracles import DATA
from tests.support import CREMA_PATTERN
from tests.voicespace.cluster import servers
from voicestore.files import locate, map_files, walk

_DELAY_SECONDS = 0.03
_MOST_EXTRA_SECONDS = 5
_REPEATED = ("ingest", "check", "audit", "distances", "select", "split")


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from in_turn(scratch, corpora, object_store, scaling.measure)


def object_store(scratch: Path, corpora: Path) -> Iterator[Row]:
    """Run each command from the shell on a disk, and on SeaweedFS behind a proxy that adds 30 ms."""
    if not shutil.which("weed"):
        yield Row("SeaweedFS's `weed` is on the PATH (conda-forge has it, as `seaweedfs`)", 0, least=1)
        return
    watched("-m", "voicespace.engine.compiling")
    with servers.seaweedfs(scratch / "store") as store, servers.proxy(store, _DELAY_SECONDS) as proxy:
        os.environ.update(proxy.environment)
        files = upload(DATA / "crema-d", "s3://bucket/crema-d")
        local = commands(str(DATA / "crema-d"), str(scratch / "study"), scratch / "local")
        remote = commands("s3://bucket/crema-d", "s3://bucket/study", scratch / "remote")
        for name in local:
            yield from compare(name, local[name], remote[name], proxy)
            is_idle = name == "status" or name.endswith("again")
            yield Row("  requests", len(proxy.requests), most=99 + files // 1000 if is_idle else None)
            if name.startswith("ingest"):
                yield from downloads(proxy, files, 0 if is_idle else 1)

        count = itertools.count(1)
        proxy.fault = lambda method, key: None if next(count) % 20 else 503
        failing = commands("s3://bucket/crema-d", "s3://bucket/failing", scratch / "failing")
        seconds = sum(run(failing[name]) for name in ("ingest", "split"))
        yield Row("ingest and split, when one request in twenty fails", seconds, "s")
        yield Row("  chunks that differ from the disk's", differing_chunks(scratch / "study"), most=0)


def upload(folder: Path, address: str) -> int:
    """Copy a folder to the store, and return the number of its audio files."""
    names = walk(locate(folder))
    map_files(lambda name: (locate(address) / name).write_bytes((folder / name).read_bytes()), names, address)
    return sum(name.endswith(".flac") for name in names)


def commands(corpus: str, study: str, outputs: Path) -> dict[str, list[object]]:
    """Return the words of each command that is timed, in order. Exports go to a disk."""
    tables = ["--speakers", f"{corpus}/VideoDemographics.csv", "--prompts", f"{corpus}/prompts.tsv"]
    words: dict[str, list[object]] = {
        "ingest": ["ingest", f"{corpus}/audio", study, "--pattern", CREMA_PATTERN, *tables],
        "check": ["check", study],
        "distances": ["distances", study],
        "audit": ["audit", study],
        "select": ["select", study, "-n", 18],
        "split": ["split", study, "train=61", "dev=15", "test=15", "--match", "Sex"],
        "export": ["export", study, "split", "--output", outputs / "manifests"],
        "export --copy": ["export", study, "split", "--copy", "--output", outputs / "copies"],
        "report": ["report", study],
        "status": ["status", study],
    }
    return words | {f"{name} again": words[name] for name in _REPEATED}


def run(words: list[object]) -> float:
    return watched("-m", "voicespace", *words, "--quiet").seconds


def compare(name: str, local: list[object], remote: list[object], proxy: Any) -> Iterator[Row]:
    on_disk = run(local)
    proxy.requests.clear()
    yield Row(f"{name}, on a disk", on_disk, "s")
    yield Row("  more on S3", run(remote) - on_disk, "s", most=_MOST_EXTRA_SECONDS)


def downloads(proxy: Any, files: int, each: int) -> Iterator[Row]:
    counts = Counter(key for method, key in proxy.requests if method == "GET" and key.endswith(".flac"))
    yield Row("  audio files downloaded", len(counts), least=each * files, most=each * files)
    yield Row("  most downloads of one file", max(counts.values(), default=0), most=each)


def differing_chunks(local: Path) -> int:
    """Count the chunks of the features and measures that are missing or different in the failing store."""
    results = local / "results"
    names = [
        name for name in walk(locate(results)) if name.startswith(("features", "measures")) and "/c" in name
    ]
    assert names
    remote = locate("s3://bucket/failing/results")

    def differs(name: str) -> bool:
        return not (remote / name).is_file() or (remote / name).read_bytes() != (results / name).read_bytes()

    return sum(map_files(differs, names, remote))
