"""The Neologos study at full size, on the synthetic corpus: first run, update and copy."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile

import voicespace as vs
from benchmarks.accents import RELEASE
from benchmarks.audit import against_distances
from benchmarks.dtw import processors
from benchmarks.kernels import as_aligned, cells_between, dtaidistance_matrix
from benchmarks.measuring import ROOT, Row, Watched, importing, seconds, source_at, watched
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import mfcc
from voicespace.acoustics.speech import speech_span
from voicespace.engine.cluster import one_blas_thread

_SPEAKERS, _ARRIVALS = 1000, 20
_SAMPLE_SPEAKERS, _SAMPLE_UNITS = 400, 4
# With the workers started and their kernels loaded, by a small corpus.
_INGEST = """
import sys, time, voicespace as vs
with vs.connect(vs.Cluster(workers=2)):
    vs.ingest(sys.argv[1], sys.argv[3] + "-warm")
    start = time.perf_counter()
    vs.ingest(sys.argv[2], sys.argv[3])
    print(time.perf_counter() - start)
"""


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    with vs.connect():
        vs.synth(everyone := corpora / "neologos", speakers=_SPEAKERS + _ARRIVALS, prompts=45)
    # A small study comes before each large one, so that the kernels are compiled.
    few = _first(everyone, 20, scratch)
    corpus, work = _first(everyone, _SPEAKERS, scratch), scratch / "work"
    yield from _ingest(few, corpus, scratch / "ingested")

    # This processor comes last, so that its workspace stays.
    for processor, settings in reversed(processors(corpora).items()):
        seconds_of = {}
        for version, source in (("release 0.2.0", source_at(RELEASE, corpora)), ("today", ROOT)):
            _study(few, work, 4, importing(source) | settings)
            runs = _study(corpus, work, _SPEAKERS // 5, importing(source) | settings)
            yield from (
                Row(f"{processor}, {version}: {name}", run.seconds, "s") for name, run in runs.items()
            )
            seconds_of[version] = whole = sum(run.seconds for run in runs.values())
        yield Row(
            "  the three, as a share of the release's time", whole / seconds_of["release 0.2.0"], most=0.5
        )
    yield Row("Peak memory of a worker", max(run.worker for run in runs.values()), "GB", most=1.5)
    yield Row("Peak memory of the client", max(run.client for run in runs.values()), "GB", most=1)
    selection = vs.open_result(work, "selection")
    yield Row("Metrics computed", vs.open_result(work, "distances").sizes["metric"], least=5)
    yield Row("Certified gap of the list", selection.gap.item(), "%")
    yield from _against_dtaidistance(work, whole)
    yield Row("The report's page", Path(vs.report(work)).stat().st_size / 1e6, "MB", most=15)

    _run("ingest", _first(everyone, 300, scratch), scratch / "work-300")
    yield from against_distances({300: scratch / "work-300", _SPEAKERS: work}, runs["distances"].seconds)

    yield from arrivals(everyone, scratch)


def arrivals(everyone: Path, scratch: Path) -> Iterator[Row]:
    """With default options, which start workers only where they save time."""
    corpus = _first(everyone, _SPEAKERS, scratch)
    first = _ingest_and_compare(corpus, work := scratch / "growing")
    _first(everyone, _SPEAKERS + _ARRIVALS, scratch, into=corpus)
    update = _ingest_and_compare(corpus, work)
    yield Row("Default options: ingest and distances", first, "s")
    yield Row(f"  again with {_ARRIVALS} more speakers", update, "s")
    yield Row("  as a share of the first run's time", update / first, most=0.15)

    copy = Path(shutil.copytree(work, scratch / "copy"))
    again = _ingest_and_compare(corpus, copy)
    computed = len(list((copy / "results").iterdir())) - len(list((work / "results").iterdir()))
    yield Row("A copy of the workspace: ingest and distances", again, "s")
    yield Row("  results computed", computed, most=0)


def _first(corpus: Path, speakers: int, scratch: Path, into: Path | None = None) -> Path:
    (subset := into or scratch / f"first-{speakers}").mkdir(exist_ok=True)
    for entry in [corpus / "synthetic.json", *sorted(corpus.glob("s[0-9]*"))[:speakers]]:
        if not (subset / entry.name).exists():
            (subset / entry.name).symlink_to(entry)
    return subset


def _run(*words: object, env: dict[str, str] | None = None) -> Watched:
    return watched("-m", "voicespace", *words, "--quiet", env=env)


def _ingest_and_compare(corpus: Path, work: Path) -> float:
    return _run("ingest", corpus, work).seconds + _run("distances", work).seconds


def _study(corpus: Path, work: Path, n: int, env: dict[str, str]) -> dict[str, Watched]:
    shutil.rmtree(work, ignore_errors=True)
    commands = {"ingest": [corpus, work], "distances": [work], "select": [work, "-n", n]}
    return {name: _run(name, *rest, "--workers=2", env=env) for name, rest in commands.items()}


def _ingest(few: Path, corpus: Path, work: Path) -> Iterator[Row]:
    """The bare work is timed on a fifth of the files and on both cores, before and after each `ingest`."""
    files, audio = sorted(corpus.glob("s*/*.wav")), work.with_name("audio")
    for file in files:
        (audio / file.parent.name).mkdir(parents=True, exist_ok=True)
        (audio / file.parent.name / file.name).symlink_to(file.resolve())

    def bare() -> float:
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            return 5 * max(pool.map(_decode_and_analyse, [files[k::10] for k in (0, 5)]))

    for what, folder in (("the audio", audio), ("the audio and its labels", corpus)):
        before, ours, after = bare(), float(watched("-c", _INGEST, few, folder, work).output), bare()
        shutil.rmtree(work)
        yield Row(f"ingest of {what}, without start-up", ours, "s")
        yield Row("  against decoding and MFCC alone", 2 * ours / (before + after), "×", most=2.5)


def _decode_and_analyse(files: list[Path]) -> float:
    with one_blas_thread():
        mfcc(*soundfile.read(files[0], dtype="float32"))
        start = time.perf_counter()
        for file in files:
            mfcc(*soundfile.read(file, dtype="float32"))
        return time.perf_counter() - start


def _against_dtaidistance(work: Path, whole: float) -> Iterator[Row]:
    cells, sample = _units(work)
    share = sum(cells_between(np.array(list(map(len, unit)))) for unit in sample) / cells
    theirs = seconds(lambda: [dtaidistance_matrix(unit, parallel=True) for unit in sample]) / share
    yield Row("DTW cells", cells)
    yield Row(f"dtaidistance in float64 on both cores, from {share:.1%} of the cells", theirs, "s")
    yield Row("The whole study, as a share of that", whole / theirs)


def _units(work: Path) -> tuple[float, list[list[Floats]]]:
    """The cells of the alignments that the matrix is made of, and the takes of a sample of units."""
    features, labels, dtw = (vs.open_result(work, name) for name in ("features", "labels", "distances/dtw"))
    is_speech, frames = features.is_speech.values, features.mfcc.values
    aside = set(zip(dtw.set_aside_speaker.values, dtw.set_aside_unit.values, strict=True))
    units: dict[str, list[Floats]] = {}
    columns = (labels[f"group_{name}"].values for name in ("speaker", "name", "start", "count"))
    for speaker, name, start, count in zip(*columns, strict=True):
        if (speaker, name) not in aside:
            group = slice(start, start + count)
            units.setdefault(name, []).append(as_aligned(frames[group][speech_span(is_speech[group]), 1:]))
    cells = sum(cells_between(np.array(list(map(len, takes)))) for takes in units.values())
    sample = list(units.values())[:: len(units) // _SAMPLE_UNITS]
    return cells, [[take.astype(np.float64) for take in takes[:_SAMPLE_SPEAKERS]] for takes in sample]
