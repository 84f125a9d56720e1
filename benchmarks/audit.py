"""How many planted faults the audit finds in real speech, and what it flags where nothing was planted.

The audit's settings were chosen with faults planted among the speakers at even places in the order of
ids. Here they are planted among those at odd places.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr
import xarray as xr

import voicespace as vs
from benchmarks.measuring import DATA, Row, watched
from benchmarks.rooms import Room

PLANTINGS, TWINS, STRAYS = 10, 6, 20
_FIRST_PAIRS, _FIRST_TAKES = 12, 40
# As (sample rate, format, subtype, gain).
_COPIES = [
    (16000, "WAV", "PCM_16", 0.1),
    (44100, "FLAC", "PCM_16", 0.7),
    (22050, "MP3", "MPEG_LAYER_III", 0.7),
    (16000, "OGG", "OPUS", 0.7),
]


class Planting(NamedTuple):
    """Takes as `path`, `speaker` and `prompt`; the pairs of ids that are one person; and strays' owners."""

    takes: pd.DataFrame
    twins: list[set[str]]
    strays: dict[str, str]


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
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


def against_distances(workspaces: Mapping[int, Path], distances_seconds: float) -> Iterator[Row]:
    """For the `study` benchmark, which has synthetic workspaces of several sizes and timed the largest."""
    runs = {n: watched("-m", "voicespace", "audit", work, "--workers=2") for n, work in workspaces.items()}
    *_, smaller, largest = sorted(runs)
    yield Row(f"voicespace audit, {largest} speakers", runs[largest].seconds, "s")
    yield Row("  as a share of the time of distances", runs[largest].seconds / distances_seconds, most=0.2)
    for n, run in sorted(runs.items()):
        yield Row(f"  peak memory of a worker, {n} speakers", run.worker, "GB")
    growth = runs[largest].worker / runs[smaller].worker
    yield Row(f"  that of {largest} speakers against that of {smaller}", growth, "×", most=1.15)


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
    features = vs.ingest(scratch / "manifest.csv", scratch / "work")
    if distances:
        vs.distances(scratch / "work", refit=True)
    return vs.audit(scratch / "work"), features.audio_path.values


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
