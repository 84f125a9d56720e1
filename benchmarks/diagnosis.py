"""`diagnose` on Whisper's errors on the learners, and on scores in which there is nothing to find."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import voicespace as vs
from benchmarks.measuring import DATA, Row
from benchmarks.recognition import word_errors
from voicespace.selection.quality import inline
from voicespace.stages.choosing.diagnose import Described, describe, diagnosis
from voicespace.stages.choosing.evidence import gather
from voicespace.stages.shared.corpus import Corpus
from voicestore.store.workspace import Workspace

TRIALS = 300


def measure(scratch: Path, corpora: Path, trials: int = TRIALS) -> Iterator[Row]:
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
    known, rng = describe(workspace, evidence.speakers, corpus, evidence, inline), np.random.default_rng(1)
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
    what: str, known: Described, scores: Callable[[], pd.DataFrame], truth: float | None, trials: int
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
