"""The Neologos study at full size, on the synthetic corpus and two workers."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from upath import UPath

import voicespace as vs
from benchmarks.kernels import cells_between, dtaidistance_matrix
from benchmarks.measuring import Row, Watched, seconds, watched
from benchmarks.probing import dtw_stage
from benchmarks.selection import against_fasterpam
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.speech import speech_span
from voicespace.metrics.dtw import Dtw
from voicespace.stages.distances.tiles import Models, block_size, tile_tasks
from voicespace.stages.shared.voices import plans, unit_table
from voicestore.store.drafts import Draft

_SAMPLE_SPEAKERS, _SAMPLE_UNITS = 400, 4


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    with vs.connect():
        vs.synth(corpus := corpora / "neologos", speakers=1000, prompts=45)
    # A small study first, so that the kernels are compiled, as they are in every run but a user's first.
    _study(_first(corpus, 20, scratch), scratch / "warm")

    work = scratch / "work"
    runs = _study(corpus, work)
    for name, run in runs.items():
        yield Row(f"voicespace {name}", run.seconds, "s")
    yield Row("Peak memory of a worker", max(run.worker for run in runs.values()), "GB", most=1.5)
    yield Row("Peak memory of the client", max(run.client for run in runs.values()), "GB", most=1)
    yield Row("Certified gap of the list, on four metrics", vs.open_result(work, "selection").gap.item(), "%")

    cells, sample = _units(work)
    share = sum(cells_between(np.array(list(map(len, unit)))) for unit in sample) / cells
    theirs = seconds(lambda: [dtaidistance_matrix(unit, parallel=True) for unit in sample]) / share
    whole = sum(run.seconds for run in runs.values())
    yield Row("DTW cells", cells)
    yield Row(
        f"dtaidistance on both cores, from {_SAMPLE_UNITS} units of {_SAMPLE_SPEAKERS} speakers", theirs, "s"
    )
    yield Row("The whole study, as a share of that", whole / theirs, most=0.25)

    yield from dtw_stage(work, cells)

    sizes = {n: _study(_first(corpus, n, scratch), scratch / f"work-{n}") for n in (100, 300)} | {1000: runs}
    for n, run in sizes.items():
        yield Row(f"{n} speakers: ingest, for each speaker", 1e3 * run["ingest"].seconds / n, "ms")
        yield Row("  distances, for each pair", 1e3 * run["distances"].seconds / (n * (n - 1) / 2), "ms")
        yield Row("  peak memory of a worker", max(each.worker for each in run.values()), "GB", most=1.5)
    yield Row("The DTW tasks of 10,000 speakers, planned and pickled", _planning(10_000), "s", most=10)

    yield Row("The report", Path(vs.report(work)).stat().st_size / 1e6, "MB", most=15)
    for matrix in vs.open_result(work, "distances").distance:
        yield from against_fasterpam(f"this study's {matrix.metric.item()}", matrix.values)


def _first(corpus: Path, speakers: int, scratch: Path) -> Path:
    (subset := scratch / f"first-{speakers}").mkdir()
    for folder in sorted(corpus.glob("s[0-9]*"))[:speakers]:
        (subset / folder.name).symlink_to(folder)
    return subset


def _study(corpus: Path, work: Path) -> dict[str, Watched]:
    """The three commands with their default options, choosing a fifth of the speakers."""
    n = len(list(corpus.glob("s[0-9]*"))) // 5
    commands = {"ingest": [corpus, work], "distances": [work], "select": [work, "-n", n]}
    return {name: watched("-m", "voicespace", name, *rest, "--workers=2") for name, rest in commands.items()}


def _units(work: Path) -> tuple[float, list[list[Floats]]]:
    """The cells of the alignments that the matrix is made of, and the takes of a sample of units."""
    features, labels, dtw = (vs.open_result(work, name) for name in ("features", "labels", "distances/dtw"))
    is_speech, mfcc = features.is_speech.values, features.mfcc.values
    aside = set(zip(dtw.set_aside_speaker.values, dtw.set_aside_unit.values, strict=True))
    units: dict[str, list[Floats]] = {}
    columns = (labels[f"group_{name}"].values for name in ("speaker", "name", "start", "count"))
    for speaker, name, start, count in zip(*columns, strict=True):
        if (speaker, name) not in aside:
            group = slice(start, start + count)
            units.setdefault(name, []).append(mfcc[group][speech_span(is_speech[group]), 1:])
    cells = sum(cells_between(np.array(list(map(len, takes)))) for takes in units.values())
    sample = list(units.values())[:: len(units) // _SAMPLE_UNITS]
    return cells, [[take.astype(np.float64) for take in takes[:_SAMPLE_SPEAKERS]] for takes in sample]


def _planning(speakers: int) -> float:
    """From the tables that such a corpus would have, since its audio would take 33 GB."""
    ids, takes = [f"s{k:05}" for k in range(speakers)], np.arange(45 * speakers)
    prompts = [f"p{k}" for k in range(45)] * speakers
    utterances = pd.DataFrame(
        {
            "speaker": np.repeat(ids, 45),
            "prompt": prompts,
            "start": 420 * takes,
            "frames": 420,
            "speech": 320,
            "flag": "",
        }
    )
    holder = np.arange(160 * speakers) * 45 // 160
    groups = {
        "name": [f"g{k}" for k in range(160)] * speakers,
        "start": 420 * holder,
        "count": 90,
        "utterance": holder,
    }
    labels: Any = SimpleNamespace(read=lambda name: groups[name.removeprefix("group_")])

    def plan() -> None:
        each = plans(ids, utterances, unit_table(utterances, labels, []))
        size, part = block_size(speakers, 160 * 90), Draft(UPath("/draft"), UPath("/scratch")).part
        firsts = range(0, speakers, size)
        models = Models(part("background"), list(map(part, map(str, firsts))), size, {})
        for task in [
            *(each[k : k + size] for k in firsts),
            *tile_tasks(Dtw(), models, ["distance", "shared_units"]),
        ]:
            pickle.dumps(task)

    return seconds(plan)
