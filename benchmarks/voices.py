"""What a trained speaker model finds in real speech: people again, twins, and who speaks where no id says.

`python -m benchmarks.voices PART` runs one part.
"""

import shutil
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import onnxruntime
import pandas as pd
import soundfile
from sklearn.metrics import adjusted_rand_score

import voicespace as vs
from benchmarks.audit import PLANTINGS, faults_found, listed_takes, plant
from benchmarks.campplus import campplus, trained_model
from benchmarks.measuring import DATA, Row, race
from benchmarks.rooms import in_own_rooms
from voicespace.acoustics.arrays import Floats, unit_length
from voicespace.engine.cluster import one_blas_thread
from voicespace.identity.grouping import find_people
from voicespace.stages.shared.pretrained import Pretrained, x_vectors
from voicestore.inputs.audio import Clip


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for part in PARTS.values():
        yield from part(scratch)


def network(scratch: Path) -> Iterator[Row]:
    """Ours goes from the files to the vectors. The bare network is handed Kaldi's filterbanks."""
    files = listed_takes(DATA / "crema-d/audio").path[::11].tolist()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, banks = onnxruntime.InferenceSession(campplus(), settings), list(map(_by_kaldi, files))
    ours = partial(x_vectors, Pretrained.find(campplus()), list(map(Clip, files)))

    def bare() -> Floats:
        return np.vstack([session.run(None, {"feature": bank[None]})[0] for bank in banks])

    cosines = np.vecdot(unit_length(ours()), unit_length(bare()))
    yield Row("Least cosine with the vectors from kaldi-native-fbank", float(cosines.min()), least=0.999)
    yield Row(
        "Time from file to vector, over the bare network's",
        np.divide(*race(ours, bare, rounds=3)),
        "×",
        most=1.2,
    )


def rooms(scratch: Path) -> Iterator[Row]:
    """The rooms are the first draw of the `robustness` benchmark."""
    first, second = (
        _in_rooms(f, mark, scratch) for f, mark in (("crema-d/audio", ""), ("crema-d-again", "again-"))
    )
    work, ids = scratch / "work", sorted(set(first.speaker))
    vs.ingest(pd.concat([first, second.assign(speaker="again-" + second.speaker)]), work)
    distance = vs.distances(work, metrics="neural", model=trained_model()).distance.sel(metric="neural")
    nearest = distance.sel(speaker=[f"again-{each}" for each in ids], other=ids).values.argmin(axis=1)
    yield Row("Found again in own rooms", 100 * float(np.mean(nearest == np.arange(len(ids)))), "%", least=93)
    vs.forget(work, "distances/neural")
    yield from _grouped("CREMA-D in own rooms", first, 0.8, shutil.copytree(work, scratch / "grouped"))
    plantings = [plant(first, second, seed) for seed in range(PLANTINGS)]
    yield from faults_found("Own rooms", plantings, scratch, least_twins=85)


def crema(scratch: Path) -> Iterator[Row]:
    yield from _grouped("CREMA-D", listed_takes(DATA / "crema-d/audio"), 0.8)


def learners(scratch: Path) -> Iterator[Row]:
    takes = pd.read_csv(DATA / "learners/manifest.csv")
    yield from _grouped("Learners", takes.assign(path=f"{DATA}/learners/" + takes.path), 0.9)


def memory(scratch: Path) -> Iterator[Row]:
    """On synthetic vectors, of 20 takes a speaker."""
    rng, peaks = np.random.default_rng(0), []
    for takes in (5000, 20_000):
        voices = rng.normal(size=(takes // 20, 192)).repeat(20, axis=0)
        vectors = unit_length(voices + rng.normal(size=voices.shape)).astype(np.float32)
        tracemalloc.start()
        start = time.perf_counter()
        find_people(vectors, np.arange(takes))
        yield Row(f"Grouping {takes:,} synthetic vectors", time.perf_counter() - start, "s")
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        yield Row("  peak memory", peaks[-1], "MB")
    yield Row("Memory for four times the takes", peaks[1] / peaks[0], "×", most=4)


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    each.__name__: each for each in (network, rooms, crema, learners, memory)
}


def _grouped(name: str, takes: pd.DataFrame, least: float, workspace: Path | None = None) -> Iterator[Row]:
    """`group` is given the paths alone."""
    found = vs.group(takes[["path"]], model=trained_model(), workspace=workspace)
    truth, given = takes.set_index("path").speaker[found.path.values].to_numpy(), found.speaker.values
    counts = pd.crosstab(truth, given).to_numpy()
    yield Row(f"group, {name}: adjusted Rand index", adjusted_rand_score(truth, given), least=least)
    yield Row(f"  ids, for {len(counts)} people", counts.shape[1])
    for what, axis in (
        ("apart from most of their speaker's", 1),
        ("under an id that is mostly another's", 0),
    ):
        yield Row(f"  takes {what}", 100 * (1 - counts.max(axis).sum() / counts.sum()), "%")


def _in_rooms(folder: str, mark: str, scratch: Path) -> pd.DataFrame:
    takes = listed_takes(DATA / folder)
    place = in_own_rooms(zip(takes.path, mark + takes.speaker, takes.prompt, strict=True), scratch / "rooms")
    return takes.assign(path=f"{place}/{mark}" + takes.speaker + "/" + takes.prompt + ".wav")


def _by_kaldi(file: str) -> Floats:
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(16000, soundfile.read(file, dtype="float32")[0])
    bank.input_finished()
    frames = np.array([bank.get_frame(k) for k in range(bank.num_frames_ready)], np.float32)
    return frames - frames.mean(axis=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, one_blas_thread():
        rows = [row for row in PARTS[sys.argv[1]](Path(folder)) if not print(row, flush=True)]
    sys.exit(not all(row.is_met for row in rows))
