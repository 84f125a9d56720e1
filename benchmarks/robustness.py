"""Whether the default distances and lists follow the voice, and not the room or the amount of speech."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import voicespace as vs
from benchmarks.measuring import Row
from benchmarks.neologos import spearman
from tests.oracles import DATA
from tests.oracles.rooms import in_own_rooms
from voicespace.acoustics.arrays import Floats
from voicespace.metrics.corrections import correct_hubs
from voicespace.metrics.registry import METRICS

_ROOM_SEEDS = (0, 1, 2, 3)
_SIZES = (9, 18, 27)
_DRAWS, _RANDOM_LISTS = 30, 2000

_Take = tuple[Path, str, str]


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    logging.getLogger("voicespace").setLevel(logging.ERROR)
    takes = _takes(DATA / "crema-d/audio")
    again = [(file, f"again-{speaker}", prompt) for file, speaker, prompt in _takes(DATA / "crema-d-again")]
    labels = scratch / "labels"
    _linked(
        [(file, *file.name.split("_")[:2]) for file in (DATA / "crema-d-labels").rglob("*.TextGrid")], labels
    )

    def study(corpus: Path, **options: Any) -> Path:
        workspace = scratch / f"work-{corpus.name}{'-labelled' * ('labels' in options)}"
        vs.ingest(corpus, workspace, **options)
        return workspace

    def distances(corpus: Path, **options: Any) -> xr.Dataset:
        """The metrics of voices. Those of manner are meant to follow the room too."""
        every = vs.distances(study(corpus, **options))
        return every.sel(metric=[name for name in every.metric.values if name in METRICS]).load()

    crema = _linked(takes, scratch / "crema")
    clean = {"with": distances(crema, labels=labels), "without": distances(crema)}
    published = vs.distances(study(crema, labels=labels), published=True).load()

    clean_gains = {how: [_gain(each, each, n) for n in _SIZES] for how, each in clean.items()}
    correlations, gains, found = [], [], []
    for seed in _ROOM_SEEDS:
        rooms = in_own_rooms(takes, scratch / f"rooms-{seed}", seed)
        poor = {"with": distances(rooms, labels=labels), "without": distances(rooms)}
        as_published = vs.distances(study(rooms, labels=labels), metrics="dtw", published=True)
        correlations.append(
            [spearman(clean["with"], poor["with"], name) for name in clean["with"].metric.values]
        )
        correlations[-1].append(spearman(published, as_published, "dtw"))
        kept = ([_gain(clean[how], poor[how], n) for n in _SIZES] for how in clean)
        gains.append(np.divide(list(kept), list(clean_gains.values())).mean(axis=1))
        twice = vs.distances(study(in_own_rooms(again, rooms, seed)), metrics=["dtw", "voice"], refit=True)
        found.append(_found_again(twice))
    names = [*clean["with"].metric.values, "dtw as published"]
    for name, each in zip(names, np.transpose(correlations), strict=True):
        yield _mean(
            f"Own rooms: Spearman with the clean {name}", each, "", 0.88 if name in ("dtw", "voice") else None
        )
    for how, each in zip(clean, np.transpose(gains), strict=True):
        yield _mean(f"Own rooms: gain kept by the default list, {how} labels", each, "", 0.7)
    yield _mean("Found again by the best metric, own rooms", np.array(found), "%", 75)
    one_room = distances(_linked([*takes, *again], scratch / "twice"))
    yield Row("Found again by the best metric, one room", _found_again(one_room), "%", least=95)

    yield from _clusters(
        "Speech Commands", distances(DATA / "speech-commands", pattern="{prompt}/{speaker}_nohash_*")
    )
    yield from _clusters("CREMA-D", clean["with"])
    yield from _clusters("CREMA-D, no labels", clean["without"])
    cut = _linked(_half_cut_to_four(takes), scratch / "cut")
    yield from _clusters("CREMA-D, half cut", distances(cut, labels=labels))
    yield from _clusters("CREMA-D, half cut, no labels", distances(cut))

    for how, matrices in clean.items():
        beaten = _beaten_on_unseen(matrices, published)
        yield Row(f"13 of 66, {how} labels: random lists beaten on the other 25", beaten, "%", least=85)

    sad = distances(_linked(again, scratch / "sad"))
    yield Row("True takes set aside, sad speech", 100 * sad.sizes["set_aside"] / len(again), "%", most=2)


def _takes(folder: Path) -> list[_Take]:
    return [(file, file.name[:4], file.name[5:8]) for file in sorted(folder.rglob("*.flac"))]


def _linked(takes: Sequence[Any], folder: Path) -> Path:
    for file, speaker, prompt in takes:
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        (folder / speaker / f"{prompt}{file.suffix}").symlink_to(file)
    return folder


def _half_cut_to_four(takes: Sequence[_Take]) -> list[_Take]:
    rng, kept = np.random.default_rng(0), []
    for k, speaker in enumerate(sorted({speaker for _, speaker, _ in takes})):
        own = [take for take in takes if take[1] == speaker]
        kept += [own[j] for j in rng.permutation(len(own))[: 4 if k % 2 else None]]
    return kept


def _mean(what: str, values: Floats, unit: str, least: float | None) -> Row:
    return Row(f"{what} ({values.min():.3g} to {values.max():.3g})", float(values.mean()), unit, least=least)


def _select(distances: xr.Dataset, n: int) -> xr.Dataset:
    return vs.select(distances, n, random_lists=_RANDOM_LISTS, afresh=True)


def _random_lists(speakers: int, n: int) -> Any:
    return np.random.default_rng(0).random((_RANDOM_LISTS, speakers)).argsort(axis=1)[:, :n]


def _gain(clean: xr.Dataset, chosen_on: xr.Dataset, n: int) -> float:
    """How much better than random lists a default list is, by the objective on the clean distances."""
    matrices, chosen = clean.distance.values, _select(chosen_on, n).selected.values
    random = matrices[:, :, _random_lists(91, n)].min(axis=3).sum(axis=1).mean(axis=1)
    return float(clean.metric_weight.values @ (1 - matrices[:, :, chosen].min(axis=2).sum(axis=1) / random))


def _found_again(distances: xr.Dataset) -> float:
    """The share of second entries whose nearest first entry is the same person, under the best metric."""
    first = [speaker for speaker in distances.speaker.values if not speaker.startswith("again-")]
    across = distances.distance.sel(speaker=[f"again-{speaker}" for speaker in first], other=first)
    return float(100 * np.mean(across.fillna(np.inf).argmin("other").values == np.arange(91), axis=1).max())


def _clusters(corpus: str, distances: xr.Dataset) -> Iterator[Row]:
    for share, part in (("a fifth", 5), ("a tenth", 10)):
        references = _select(distances, round(distances.sizes["speaker"] / part)).overall_reference.values
        sizes = np.unique(references[references != ""], return_counts=True)[1]
        yield Row(
            f"{corpus}, {share}: chosen who stand alone", 100 * float(np.mean(sizes == 1)), "%", most=20
        )
        yield Row("  largest cluster over the mean", float(sizes.max() / sizes.mean()), "×", most=3)


def _beaten_on_unseen(distances: xr.Dataset, published: xr.Dataset) -> float:
    """Each draw's list is judged by every published metric, on speakers who were not in its pool.

    Hubs are corrected within the draw's pool. The metrics' backgrounds are those of all 91 speakers.
    """
    raw = {
        name: xr.open_zarr(distances.stores[name]["path"]).uncorrected.values[0]
        for name in distances.metric.values
    }
    shares = []
    for draw in range(_DRAWS):
        seen, unseen = map(np.sort, np.split(np.random.default_rng(draw).permutation(91), [66]))
        own = distances.isel(speaker=seen, other=seen)
        own["distance"] = own.distance.copy(
            data=[correct_hubs(raw[name][np.ix_(seen, seen)], METRICS[name].hub_exponent) for name in raw]
        )
        chosen = _select(own, 13).selected.values
        judge = published.distance.values[:, unseen][:, :, seen]
        random = judge[:, :, _random_lists(66, 13)].min(axis=3).sum(axis=1)
        shares.append(np.mean(random > judge[:, :, chosen].min(axis=2).sum(axis=1)[:, None]))
    return 100 * float(np.mean(shares))
