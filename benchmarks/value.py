"""How well a test panel tells Whisper's word error, and what `diagnose` finds in those errors."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import splitutils
import xarray as xr

import voicespace as vs
from benchmarks.measuring import Row, in_turn
from benchmarks.recognition import takes_of, word_errors
from tests.oracles import DATA
from voicespace.acoustics.arrays import Integers
from voicespace.choosing.inputs import gather
from voicespace.commands.diagnose import CorpusDescription, describe, diagnosis
from voicespace.data.corpus import Corpus
from voicespace.data.models import WAV2VEC2
from voicespace.selection.quality import inline
from voicestore.store.workspace import Workspace

DRAWS = 200
# For each corpus: the size of a pool, those of its panels, and the column to stratify on beside sex.
DESIGNS = {"learners": (100, (10, 20), "age"), "accents": (150, (15, 30), "native_language")}
_TARGETS = {("learners", "mirror"): 0.7} | {(corpus, "mirror, with a recogniser"): 0.7 for corpus in DESIGNS}
_LOTS = 20


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from in_turn(scratch, corpora, panels_of_speakers, diagnoses)


def panels_of_speakers(scratch: Path, corpora: Path) -> Iterator[Row]:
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
    return np.flatnonzero(
        vs.select(distances, n, goal="mirror", min_fom=0, random_lists=100, afresh=True).selected
    )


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


TRIALS = 300


def diagnoses(scratch: Path, corpora: Path, trials: int = TRIALS) -> Iterator[Row]:
    errors, folder = word_errors("learners", corpora), scratch / "learners"
    vs.ingest(DATA / "learners", folder)
    vs.distances(folder)
    result = vs.diagnose(folder, errors)
    slow = result.finding & (result.group_about == "slow speech")
    yield Row("Whisper's word error: slow speech is a finding", slow.sum().item(), least=1)
    yield Row("  share of the variance that voices explain, held out", result.explained.item(), least=1 / 3)
    half = errors.sample(frac=0.5, random_state=0)
    ranked = vs.diagnose(folder, half).expected.to_series().drop(half.index)
    yield Row(
        "  given half the speakers: Spearman of the others' rank and error", ranked.corr(errors, "spearman")
    )

    workspace, evidence = Workspace.open(folder), gather(folder, (), {}, None)
    corpus = Corpus.open(workspace)
    takes = corpus.takes
    known, rng = describe(evidence, inline), np.random.default_rng(1)
    by_speaker = pd.DataFrame({"speaker": errors.index, "take": -1, "weight": 1.0})
    by_take = pd.DataFrame({"speaker": takes.speaker, "take": takes.index, "weight": 1.0})
    owner = errors.index.get_indexer(takes.speaker)

    def right_or_wrong() -> pd.DataFrame:
        """Each speaker gets a real speaker's error as their chance of one, and keeps 2 to 20 takes."""
        chance, kept = rng.choice(errors / 100, len(errors)), rng.integers(2, 21, len(errors))
        rows = by_take.assign(value=1.0 * (rng.random(len(owner)) < chance[owner]))
        return rows[
            rows.sample(frac=1, random_state=rng).groupby("speaker").cumcount().sort_index() < kept[owner]
        ]

    for what, scores, truth in (
        ("shuffled among speakers", lambda: by_speaker.assign(value=rng.permutation(errors)), None),
        (
            "drawn anew for each speaker",
            lambda: by_speaker.assign(value=rng.choice(errors, len(errors))),
            errors.mean(),
        ),
        ("right or wrong by take, with uneven takes", right_or_wrong, errors.mean() / 100),
    ):
        yield from _nothing_to_find(what, known, scores, truth, trials)


def _nothing_to_find(
    what: str, known: CorpusDescription, scores: Callable[[], pd.DataFrame], truth: float | None, trials: int
) -> Iterator[Row]:
    results = [diagnosis(known, scores(), "wer", False, seed) for seed in range(trials)]
    found = np.mean([result.finding.any() or result.voices_matter for result in results])
    yield Row(f"Errors {what}: trials with any finding, of {trials}", 100 * found, "%", most=5)
    if truth is not None:
        covers = [((result.low <= truth) & (truth <= result.high)).values for result in results]
        whole, groups = (
            np.mean([each[0] for each in covers]),
            np.concatenate([each[1:] for each in covers]).mean(),
        )
        yield Row("  intervals of the mean that cover the truth", 100 * whole, "%", least=92, most=98)
        yield Row("  those of the groups", 100 * groups, "%", least=92, most=98)
