"""What a list is worth to a small phone classifier on CREMA-D: to train on, and to test with."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import kmedoids
import numpy as np
import pandas as pd
import xarray as xr

import voicespace as vs
from benchmarks.measuring import DATA, Row
from benchmarks.value import by_splitutils, stratified
from voicespace.acoustics.arrays import Floats, Integers

DRAWS, POOL, CHOSEN = 60, 66, 13
# A method that is a lottery gives this many lists in each draw, and this many of them train a model.
_LOTS, _TRAINED = 100, 4
_FEATURES, _CONTEXT, _RIDGE = 500, (-4, -2, 0, 2, 4), 1e-3


class PhoneModels:
    """Ridge classifiers of phones, on random features of stacked MFCCs. Each speaker counts alike."""

    def __init__(self, features: xr.Dataset, labels: xr.Dataset) -> None:
        mfcc, phone = features.mfcc.values, labels.phone.values
        frames = defaultdict(list)
        spans = features.utterance_speaker.values, features.frame_start.values, features.frame_count.values
        for speaker, start, count in zip(*spans, strict=True):
            own = start + np.flatnonzero(phone[start : start + count] >= 0)
            frames[speaker].append(np.clip(own[:, None] + _CONTEXT, start, start + count - 1))
        rng = np.random.default_rng(0)
        width = len(_CONTEXT) * mfcc.shape[1]
        mixing, offset = rng.normal(size=(width, _FEATURES)) / np.sqrt(width), rng.normal(size=_FEATURES) / 2
        spread = np.nanstd(mfcc, axis=0)
        self._speech, self._grams, self._targets = [], [], []
        for speaker in features.speaker.values:
            rows = np.concatenate(frames[speaker])
            stacked = (mfcc[rows] - mfcc[rows].mean(axis=(0, 1))) / spread
            x = np.maximum(stacked.reshape(len(rows), -1) @ mixing + offset, 0).astype(np.float32)
            y = phone[rows[:, len(_CONTEXT) // 2]]
            self._speech.append((x, y))
            self._grams.append(x.T @ x / len(x))
            self._targets.append(x.T @ np.eye(phone.max() + 1, dtype=np.float32)[y] / len(x))

    def accuracies(self, trained_on: Integers, tested_on: Integers) -> Floats:
        """The percentage of frames right, for each speaker tested."""
        gram, target = (sum(each[k] for k in trained_on) for each in (self._grams, self._targets))
        weights = np.linalg.solve(gram + _RIDGE * len(trained_on) * np.eye(_FEATURES), target).astype(
            np.float32
        )
        speech = (self._speech[k] for k in tested_on)
        return np.array([100 * np.mean((x @ weights).argmax(axis=1) == y) for x, y in speech])


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    features = vs.ingest(
        DATA / "crema-d/audio",
        scratch,
        pattern="{speaker}_{prompt}_*",
        speakers=DATA / "crema-d/VideoDemographics.csv",
        labels=DATA / "crema-d-labels",
    )
    models, distances = PhoneModels(features, vs.open_result(scratch, "labels")), vs.distances(scratch).load()
    scores = pd.DataFrame([row for draw in range(DRAWS) for row in _draw(draw, models, distances)])
    by_method = {name: own.set_index("draw") for name, own in scores.groupby("method", sort=False)}
    random = by_method["random"]
    resamples = np.random.default_rng(0).integers(DRAWS, size=(2000, DRAWS))
    for name, own in by_method.items():
        yield Row(f"{name}: accuracy on unseen speakers", own.accuracy.mean(), "%")
        yield Row("  on the five worst served", own.worst.mean(), "%")
        yield Row("  error as a test panel (RMS)", np.sqrt(own.squared_error.mean()), "points")
        yield Row("  error in the share of men", own.men.mean(), "points")
        if name == "random":
            continue
        gain = (own.accuracy - random.accuracy).to_numpy()
        low, high = np.percentile(gain[resamples].mean(axis=1), [2.5, 97.5])
        yield Row("  accuracy above random lists", gain.mean(), "points")
        yield Row("    95% interval, from", low, "points", least=0 if name == "mirror" else None)
        yield Row("    to", high, "points")
        ours, theirs = own.squared_error.to_numpy(), random.squared_error.to_numpy()
        low, high = np.percentile(np.sqrt(ours[resamples].mean(1) / theirs[resamples].mean(1)), [2.5, 97.5])
        ratio = np.sqrt(ours.mean() / theirs.mean())
        yield Row(
            "  test panel's error over random lists'", ratio, "×", most=0.65 if name == "mirror" else None
        )
        yield Row("    95% interval, from", low, "×")
        yield Row("    to", high, "×")


def _draw(draw: int, models: PhoneModels, distances: xr.Dataset) -> Iterator[dict[str, object]]:
    """Divide the speakers into a pool and the unseen, and score each method's lists from that pool."""
    rng = np.random.default_rng([1, draw])
    pool, unseen = map(np.sort, np.split(rng.permutation(distances.sizes["speaker"]), [POOL]))
    # A test panel should tell how well this model, which has heard none of the pool, does on all of it.
    truth = models.accuracies(unseen, pool)
    is_man = distances.Sex.values[pool] == "Male"
    for method, lists in _lists(distances.isel(speaker=pool, other=pool), draw, rng).items():
        trained = np.array([models.accuracies(pool[each], unseen) for each in lists[:_TRAINED]])
        yield {
            "draw": draw,
            "method": method,
            "accuracy": trained.mean(),
            "worst": np.sort(trained)[:, :5].mean(),
            "squared_error": np.mean([(truth[each].mean() - truth.mean()) ** 2 for each in lists]),
            "men": 100 * np.mean([abs(is_man[each].mean() - is_man.mean()) for each in lists]),
        }


def _lists(pool: xr.Dataset, seed: int, rng: np.random.Generator) -> dict[str, list[Integers]]:
    strata = pd.DataFrame({"sex": pool.Sex.values, "age": pd.qcut(pool.Age.values, 3, labels=False)})
    ours = {
        goal: vs.select(pool, CHOSEN, goal=goal, min_fom=0, random_lists=2000)
        for goal in ("cover", "mirror", "worst")
    }
    matched = vs.select(pool, CHOSEN, goal="mirror", match="Sex", min_fom=0, random_lists=2000)
    counted = pool.distance.sel(metric=ours["cover"].metric)
    same_distances = (
        ours["cover"].metric_weight.values[:, None, None]
        * (counted / counted.mean(["speaker", "other"])).values
    ).sum(axis=0)
    same_distances = np.nan_to_num(same_distances, nan=np.nanmax(same_distances))
    starts = [kmedoids.fasterpam(same_distances, CHOSEN, random_state=k, n_cpu=1) for k in range(10)]
    return {
        "random": [rng.permutation(POOL)[:CHOSEN] for _ in range(_LOTS)],
        "stratified by sex and age": [stratified(strata, CHOSEN, rng) for _ in range(_LOTS)],
        "splitutils, on sex and age": [
            by_splitutils(strata, CHOSEN, _TRAINED * seed + k) for k in range(_TRAINED)
        ],
        "FasterPAM, best of ten starts": [min(starts, key=lambda start: start.loss).medoids.astype(int)],
        **{goal: [np.flatnonzero(chosen.selected)] for goal, chosen in ours.items()},
        "mirror, matching sex": [np.flatnonzero(matched.selected)],
    }
