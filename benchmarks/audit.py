"""How many planted faults the audit finds in real speech, and what a trained speaker model adds.

The audit's settings were chosen with faults planted among the speakers at even places in the order of
ids. Here they are planted among those at odd places.
`python -m benchmarks.audit PART` runs one part with the model: network, rooms, crema, learners or memory.
"""

import shutil
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import kaldi_native_fbank
import numpy as np
import onnxruntime
import pandas as pd
import soundfile
import soxr
import xarray as xr
from sklearn.metrics import adjusted_rand_score

import voicespace as vs
from benchmarks.measuring import Row, in_turn, race
from tests.oracles import DATA
from tests.oracles.campplus import campplus, trained_model
from tests.oracles.rooms import Room, in_own_rooms
from voicespace.acoustics.arrays import Floats, unit_length
from voicespace.data.models import Pretrained, x_vectors
from voicespace.engine.cluster import one_blas_thread
from voicespace.identity.grouping import find_people
from voicestore.inputs.audio import Clip

PLANTINGS, TWINS, STRAYS = 10, 6, 20
_FIRST_PAIRS, _FIRST_TAKES = 12, 40
# As (sample rate, format, subtype, gain).
_COPIES = [
    (16000, "WAV", "PCM_16", 0.1),
    (44100, "FLAC", "PCM_16", 0.7),
    (22050, "MP3", "MPEG_LAYER_III", 0.7),
    (16000, "OGG", "OPUS", 0.7),
]


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from in_turn(scratch, corpora, without_a_model, with_a_model)


class Planting(NamedTuple):
    """Takes as `path`, `speaker` and `prompt`; the pairs of ids that are one person; and strays' owners."""

    takes: pd.DataFrame
    twins: list[set[str]]
    strays: dict[str, str]


def without_a_model(scratch: Path, corpora: Path) -> Iterator[Row]:
    crema, again = (listed_takes(DATA / folder) for folder in ("crema-d/audio", "crema-d-again"))
    commands = listed_takes(DATA / "speech-commands")

    yield from _untouched("CREMA-D", crema, scratch, most_pairs=2, most_takes=1)
    plantings = [plant(crema, again, seed) for seed in range(PLANTINGS)]
    yield from faults_found("CREMA-D", plantings, scratch, least_twins=80, least_strays=85)
    yield from faults_found("CREMA-D, after distances", plantings, scratch, distances=True, least_twins=80)
    unprompted = [each._replace(takes=each.takes.assign(prompt="")) for each in plantings]
    yield from faults_found("CREMA-D, with the prompts unknown", unprompted, scratch)
    yield from _mixed_and_copied(crema, scratch)

    roomy, roomy_again = (_in_rooms(t, scratch / name) for t, name in ((crema, "first"), (again, "second")))
    yield from _untouched("Own rooms", roomy, scratch)
    yield from faults_found(
        "Own rooms", [plant(roomy, roomy_again, seed) for seed in range(PLANTINGS)], scratch
    )

    yield from _untouched("Speech Commands", commands, scratch)
    yield from faults_found(
        "Speech Commands", [plant(commands, None, seed) for seed in range(PLANTINGS)], scratch
    )


def plant(takes: pd.DataFrame, again: pd.DataFrame | None, seed: int) -> Planting:
    """Enrol people again, with takes from `again` or else half of their own, and misfile others' takes."""
    rng = np.random.default_rng(seed)
    counts = takes.groupby("speaker").size()
    held_out = counts[1::2]
    people = rng.choice(held_out.index[held_out >= 8], TWINS, replace=False)
    if again is None:
        second = takes[takes.speaker.isin(people)].groupby("speaker").sample(frac=0.5, random_state=rng)
        takes = takes.drop(second.index)
    else:
        second = again[again.speaker.isin(people)]
    takes = takes.copy()
    others = takes[takes.speaker.isin(held_out.index[held_out > 1]) & ~takes.speaker.isin(people)]
    strays = others.sample(STRAYS, random_state=rng)
    takes.loc[strays.index, "speaker"] = [rng.choice(counts.index.drop(own)) for own in strays.speaker]
    return Planting(
        pd.concat([takes, second.assign(speaker=second.speaker + "-again")], ignore_index=True),
        [{person, f"{person}-again"} for person in people],
        dict(zip(strays.path, strays.speaker, strict=True)),
    )


def listed_takes(folder: Path) -> pd.DataFrame:
    """CREMA-D's files are SPEAKER_PROMPT_…, and Speech Commands' are PROMPT/SPEAKER_…"""
    rows = [
        (
            str(file),
            file.name.split("_")[0],
            file.name.split("_")[1] if file.parent == folder else file.parent.name,
        )
        for file in sorted(folder.rglob("*.flac"))
    ]
    return pd.DataFrame(rows, columns=["path", "speaker", "prompt"])


def _in_rooms(takes: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Each folder gives a speaker another room."""
    folder.mkdir()
    paths = [str(folder / f"{Path(path).stem}.wav") for path in takes.path]
    for take, path in zip(takes.itertuples(), paths, strict=True):
        samples, rate = soundfile.read(take.path)
        soundfile.write(path, Room.of(f"{take.speaker} {folder.name}").record(samples, rate), rate)
    return takes.assign(path=paths)


def _audited(takes: pd.DataFrame, scratch: Path, *, distances: bool = False) -> tuple[xr.Dataset, np.ndarray]:
    """The audit, and the path of each utterance."""
    takes.to_csv(scratch / "manifest.csv", index=False)
    # An audit updates and uses any distances that a workspace has, so they get a workspace of their own.
    workspace = scratch / ("compared" if distances else "work")
    features = vs.ingest(scratch / "manifest.csv", workspace)
    if distances:
        vs.distances(workspace, refit=True)
    return vs.audit(workspace), features.audio_path.values


def _untouched(
    name: str,
    takes: pd.DataFrame,
    scratch: Path,
    most_pairs: int | None = None,
    most_takes: int | None = None,
) -> Iterator[Row]:
    audit, _ = _audited(takes, scratch)
    yield Row(f"{name}, untouched: pairs flagged", audit.twin_flagged.sum().item(), most=most_pairs)
    yield Row(
        "  takes flagged as strays", 100 * audit.stray_flagged.sum().item() / len(takes), "%", most=most_takes
    )
    yield Row("  ids flagged as two people", audit.mixed_flagged.sum().item())
    yield Row("  takes flagged as copies", audit.copy_flagged.sum().item())


def faults_found(
    name: str,
    plantings: list[Planting],
    scratch: Path,
    *,
    distances: bool = False,
    least_twins: int | None = None,
    least_strays: int | None = None,
) -> Iterator[Row]:
    counts = []
    for takes, twins, strays in plantings:
        audit, paths = _audited(takes, scratch, distances=distances)
        pairs = zip(audit.twin_speaker.values, audit.twin_other.values, strict=True)
        is_twin, pair_flagged = np.array([set(pair) in twins for pair in pairs]), audit.twin_flagged.values
        owners = np.array([strays.get(path, "") for path in paths[audit.stray_utterance]])
        is_stray, take_flagged = owners != "", audit.stray_flagged.values
        counts.append(
            [
                is_twin[:_FIRST_PAIRS].sum(),
                np.sum(is_twin & pair_flagged),
                np.sum(~is_twin & pair_flagged),
                is_stray[:_FIRST_TAKES].sum(),
                np.sum(is_stray & take_flagged),
                np.sum((owners == audit.stray_sounds_like.values) & take_flagged),
                np.sum(~is_stray & take_flagged),
            ]
        )
    first, flagged, false, early, caught, named, wrong = np.mean(counts, axis=0).tolist()
    yield Row(f"{name}: twins in the first {_FIRST_PAIRS} pairs", 100 * first / TWINS, "%", least=least_twins)
    yield Row("  twins flagged", 100 * flagged / TWINS, "%")
    yield Row("  other pairs flagged, in each planting", false)
    yield Row(f"  strays in the first {_FIRST_TAKES} takes", 100 * early / STRAYS, "%", least=least_strays)
    yield Row("  strays flagged", 100 * caught / STRAYS, "%")
    yield Row("  of those, said to sound like their true speaker", 100 * named / caught, "%")
    yield Row("  other takes flagged, in each planting", wrong)


def _mixed_and_copied(crema: pd.DataFrame, scratch: Path) -> Iterator[Row]:
    """Three ids get six takes of a person who is otherwise absent, and eight takes are copied."""
    counts = []
    for seed in range(PLANTINGS):
        rng = np.random.default_rng(seed)
        hosts, guests = rng.choice(sorted(set(crema.speaker))[1::2], (2, 3), replace=False)
        visits = crema[crema.speaker.isin(guests)].groupby("speaker").sample(6, random_state=rng)
        takes = crema[~crema.speaker.isin(guests)]
        originals = takes.sample(2 * len(_COPIES), random_state=rng)
        copies = [
            _copy(path, scratch / f"copy-{seed}-{k}", *_COPIES[k // 2])
            for k, path in enumerate(originals.path)
        ]
        visits = visits.assign(speaker=visits.speaker.map(dict(zip(guests, hosts, strict=True))))
        audit, paths = _audited(pd.concat([takes, visits, originals.assign(path=copies)]), scratch)
        mixed = np.isin(audit.mixed_speaker.values[audit.mixed_flagged], hosts)
        planted = [set(pair) for pair in zip(copies, originals.path, strict=True)]
        pairs = zip(paths[audit.copy_utterance], paths[audit.copy_of_utterance], strict=True)
        found = sum(set(pair) in planted for pair in pairs)
        counts.append([mixed.sum() / 3, np.sum(~mixed), found / len(planted), audit.sizes["copy"] - found])
    mixed, not_mixed, copied, not_copied = np.mean(counts, axis=0).tolist()
    yield Row("CREMA-D: ids of two people flagged", 100 * mixed, "%")
    yield Row("  other ids flagged, in each planting", not_mixed)
    yield Row("  copies flagged, at another gain, rate or codec", 100 * copied, "%")
    yield Row("  other takes flagged as copies, in each planting", not_copied)


def _copy(path: str, stem: Path, rate: int, container: str, subtype: str, gain: float) -> str:
    samples, own_rate = soundfile.read(path)
    # Some silence first, so that the copy's frames do not fall where the original's do.
    samples = soxr.resample(np.pad(gain * samples, (1234, 0)), own_rate, rate)
    soundfile.write(copy := f"{stem}.{container.lower()}", samples, rate, subtype, format=container)
    return copy


def with_a_model(scratch: Path, corpora: Path) -> Iterator[Row]:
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
        _in_first_rooms(f, mark, scratch) for f, mark in (("crema-d/audio", ""), ("crema-d-again", "again-"))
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


def _in_first_rooms(folder: str, mark: str, scratch: Path) -> pd.DataFrame:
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
