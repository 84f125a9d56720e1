"""What a test panel is worth: how well a few speakers tell Whisper's word error over their whole pool."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import splitutils
import xarray as xr

import voicespace as vs
from benchmarks.measuring import Row
from benchmarks.recognition import takes_of, word_errors
from voicespace.acoustics.arrays import Integers
from voicespace.stages.shared.pretrained import WAV2VEC2

DRAWS = 200
# For each corpus: the size of a pool, those of its panels, and the column to stratify on beside sex.
DESIGNS = {"learners": (100, (10, 20), "age"), "accents": (150, (15, 30), "native_language")}
_TARGETS = {("learners", "mirror"): 0.7} | {(corpus, "mirror, with a recogniser"): 0.7 for corpus in DESIGNS}
_LOTS = 20


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for corpus, (pool_size, sizes, column) in DESIGNS.items():
        errors, study = word_errors(corpus, corpora), corpora / f"value-{corpus}"
        vs.ingest(takes_of(corpus), study)
        heard = vs.distances(study, recogniser=WAV2VEC2).load()
        people = vs.speakers(study).loc[heard.speaker.values]
        errors = errors[people.index]
        second = pd.qcut(people.age, 3, labels=False) if column == "age" else people[column]
        strata = pd.DataFrame({"sex": people.sex, column: second}).astype(str)
        yield Row(f"{corpus}: word error of {len(errors)} speakers, mean", errors.mean(), "%")
        yield Row("  standard deviation", errors.std(), "%")
        for trait in ("rate", "uncertainty"):
            yield Row(f"  rank correlation with {trait}", errors.corr(people[trait], method="spearman"))

        rows = [
            row
            for draw in range(DRAWS)
            for row in _draw(draw, pool_size, sizes, heard, strata, errors.to_numpy())
        ]
        scores = pd.DataFrame(rows, columns=["draw", "method", "size", "squared", "bias"])
        resamples = np.random.default_rng(0).integers(DRAWS, size=(2000, DRAWS))
        for method, own in scores.groupby("method", sort=False):
            squared, most = own.groupby("draw").squared.mean().to_numpy(), _TARGETS.get((corpus, str(method)))
            yield Row(f"  {method}: error over a random panel's", np.sqrt(squared.mean()), "×", most=most)
            low, high = np.percentile(np.sqrt(squared[resamples].mean(axis=1)), [2.5, 97.5])
            yield Row("    95% interval over the draws, from", low, "×")
            yield Row("    to", high, "×")
            for size, each in own.groupby("size").squared:
                yield Row(f"    panels of {size} from {pool_size}", np.sqrt(each.mean()), "×")
            yield Row("    mean signed error, over a random panel's error", own.bias.mean(), "×")


def _draw(
    draw: int, size: int, sizes: tuple[int, ...], heard: xr.Dataset, strata: pd.DataFrame, errors: np.ndarray
) -> Iterator[tuple[int, str, int, float, float]]:
    """Draw a pool, and score each method's panels in units of a random panel's RMS error, which is exact."""
    rng = np.random.default_rng([2, draw])
    pool = np.sort(rng.permutation(len(errors))[:size])
    heard, strata, errors = heard.isel(speaker=pool, other=pool), strata.iloc[pool], errors[pool]
    by = " and ".join(strata)
    for n in sizes:
        panels = {
            f"stratified by {by}": [stratified(strata, n, rng) for _ in range(_LOTS)],
            f"splitutils, on {by}": [by_splitutils(strata, n, draw)],
            "mirror": [_mirror(heard.drop_sel(metric="uncertainty"), n)],
            "mirror, with a recogniser": [_mirror(heard, n)],
        }
        by_chance = errors.std(ddof=1) * np.sqrt(1 / n - 1 / size)
        for method, lists in panels.items():
            misses = np.array([errors[each].mean() - errors.mean() for each in lists]) / by_chance
            yield draw, method, n, np.mean(misses**2), misses.mean()


def _mirror(distances: xr.Dataset, n: int) -> Integers:
    return np.flatnonzero(vs.select(distances, n, goal="mirror", min_fom=0, random_lists=100).selected)


def stratified(strata: pd.DataFrame, n: int, rng: np.random.Generator) -> Integers:
    """Equal steps, from a random start, through the speakers in the order of the columns."""
    order = np.lexsort((rng.random(len(strata)), *strata.to_numpy(str).T[::-1]))
    return order[((rng.random() + np.arange(n)) * len(strata) / n).astype(int)]


def by_splitutils(strata: pd.DataFrame, n: int, seed: int) -> Integers:
    """It finds no split unless every class is in the panel, so rare classes are joined, as it advises."""
    size, shares = len(strata), strata.apply(lambda values: values.map(values.value_counts(normalize=True)))
    columns = {name: np.where(shares[name] < 1.5 / n, "rare", strata[name].astype(str)) for name in strata}
    _, test, _ = splitutils.optimize_traintest_split(
        np.zeros((size, 1)), np.zeros(size), np.arange(size), columns, test_size=(n - 0.5) / size, seed=seed
    )
    assert len(test) == n
    return np.asarray(test)
