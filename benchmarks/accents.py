"""1000 real speakers, from audio to a list of 200 with default options, beside release 0.2.0."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.stats import spearmanr

import voicespace as vs
from benchmarks.measuring import DATA, ROOT, Row, importing, source_at, watched

RELEASE = "3a49021"
# Each version measures reliability on 48 speakers, which is good to about 0.01. This has it use everyone.
_ON_EVERYONE = """
import sys, unittest.mock, voicespace as vs
unittest.mock.patch(f"voicespace.stages.distances.{sys.argv[3]}", 1000).start()
vs.ingest(*sys.argv[1:3])
print(*vs.distances(sys.argv[2], metrics=["dtw", "gmm"]).reliability.sel(metric=["dtw", "gmm"]).values)
"""
_SAMPLE_SIZE = {"released": "halves.SPEAKERS", "ours": "computing.RELIABILITY_SPEAKERS"}


def measure(scratch: Path, corpora: Path, every: int = 1) -> Iterator[Row]:
    """`every` thins the speakers, for a quick trial."""
    few, corpus = readers(scratch / "few", 50), readers(scratch / "corpus", every)
    times, sources = {}, {"released": source_at(RELEASE, corpora), "ours": ROOT}
    for name, source in sources.items():
        # A small study first, so that the kernels are compiled, as they are in every run but a user's first.
        _study(source, few, scratch / f"warm-{name}")
        times[name] = _study(source, corpus, scratch / name)
    for command, seconds in times["ours"].items():
        yield Row(f"voicespace {command}", seconds, "s")
        yield Row("  release 0.2.0", times["released"][command], "s")
    ours, theirs = (sum(times[name].values()) for name in ("ours", "released"))
    yield Row("From audio to the list", ours, "s")
    yield Row("  as a share of release 0.2.0's time", ours / theirs, most=0.15)

    for metric in ("dtw", "gmm"):
        new, old = (vs.open_result(scratch / name, f"distances/{metric}") for name in ("ours", "released"))
        yield Row(f"{metric}: Spearman with the matrix of release 0.2.0", _spearman(new, old), least=0.97)
        yield Row("  reliability in release 0.2.0", before := old.reliability.item())
        yield Row("  reliability", new.reliability.item(), least=before)
    yield from reliability_on_many(scratch, sources)
    yield from worth(vs.open_result(scratch / "ours", "selection"))


def reliability_on_many(scratch: Path, sources: dict[str, Path]) -> Iterator[Row]:
    """The settings were chosen on every seventh speaker from the second. These are 286 others."""
    others, found = readers(scratch / "others", 7, firsts=(2, 4)), {}
    for name, source in sources.items():
        words = others, scratch / f"others-{name}", _SAMPLE_SIZE[name]
        found[name] = map(float, watched("-c", _ON_EVERYONE, *words, env=importing(source)).output.split())
    for metric, theirs, ours in zip(("dtw", "gmm"), found["released"], found["ours"], strict=True):
        yield Row(f"{metric}: reliability measured on 286 speakers, in release 0.2.0", theirs)
        yield Row("  today", ours, least=theirs)


def readers(folder: Path, every: int, firsts: tuple[int, ...] = (0,)) -> Path:
    """Every so many of the speakers, counted from each of the `firsts`, with the tables."""
    folder.mkdir()
    accents = DATA / "accents"
    some = [each for k, each in enumerate(sorted(accents.glob("*/"))) if k % every in firsts]
    for entry in [*some, accents / "speakers.csv", accents / "prompts.tsv"]:
        (folder / entry.name).symlink_to(entry)
    return folder


def worth(selection: xr.Dataset) -> Iterator[Row]:
    yield Row("Random speakers who would cover as well as the list", selection.random_equivalent.item())
    yield Row("Certified gap of the list", selection.gap.item(), "%")


def _study(source: Path, corpus: Path, work: Path) -> dict[str, float]:
    n = len(list(corpus.glob("*/"))) // 5
    commands = {"ingest": [corpus, work], "distances": [work], "select": [work, "-n", n]}
    return {
        name: watched("-m", "voicespace", name, *rest, "--quiet", env=importing(source)).seconds
        for name, rest in commands.items()
    }


def _spearman(a: xr.Dataset, b: xr.Dataset) -> float:
    """Over the pairs that have a distance in both."""
    pairs = np.triu_indices(a.sizes["speaker"], 1)
    first, second = (each.distance.values[0][pairs] for each in (a, b))
    return float(spearmanr(first, second, nan_policy="omit").statistic)
