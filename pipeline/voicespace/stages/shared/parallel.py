"""Whether takes that share a prompt's name share its words."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, starts_of, stream
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.acoustics.speech import speech_span
from voicespace.engine import cluster
from voicespace.stages.shared.voices import Speeches, plans
from voicestore.store.results import ROOT, Result

_SPEAKERS, _TRIALS = 24, 200
# Of takes over 6 s, the first 12 s at a third of the frame rate tell the words apart.
_LONG, _COMPARED, _STEP = 600, 1200, 3
# By chance it is a half.
_LEAST_SHARE = 0.8
# One noisy word is often nearer to another word, so less is asked where there are enough trials to trust it.
_LEAST_SHARE_OF_WORDS, _WORD_FRAMES, _ENOUGH_TRIALS = 0.68, 100, 50


def why_not_parallel(features: Result, takes: pd.DataFrame, seed: int) -> str | None:
    """Compare, on a sample, the DTW cost between takes of one prompt with that between two prompts."""
    trials = _trials(takes, stream(seed, "parallel"))
    if not trials:
        return None
    used = takes.loc[sorted({take for trial in trials for take in trial})]
    # The speaker's mean is taken off, and not the take's, which in one word is most of its vowel.
    speeches = Speeches(features, "centred", plans(sorted(set(used.speaker)), used))
    call = partial(_costs, speeches, used.sort_values("speaker", kind="stable").index.tolist(), trials)
    same, different = cluster.run("checking the prompts", [call], needs=[features.path / ROOT])[0].T
    words = used.speech_frames.median() < _WORD_FRAMES and len(set(trials)) >= _ENOUGH_TRIALS
    if (share := np.mean(same < different)) >= (_LEAST_SHARE_OF_WORDS if words else _LEAST_SHARE):
        return None
    return (
        "takes with the same prompt name do not seem to say the same words: their DTW cost is "
        f"{same.mean():.2f}, against {different.mean():.2f} between different prompts, and the lower in "
        f"only {share:.0%} of {len(trials)} trials"
    )


def _trials(takes: pd.DataFrame, rng: np.random.Generator) -> list[tuple[int, int, int]]:
    """Triples: a take, another speaker's take of that prompt, and that speaker's take of any other."""
    shared = takes[takes.duplicated("prompt", keep=False)]
    names = shared.speaker.to_numpy()
    readers = [names[rows] for rows in shared.groupby("prompt").indices.values()]
    # Few speakers, so that few chunks are read.
    sample: set[str] = set()
    for k in rng.integers(len(readers), size=_SPEAKERS // 2) if readers else []:
        sample.update(rng.choice(readers[k], 2, replace=False).tolist())
    takes = takes[takes.speaker.isin(sample)]
    speaker, index = takes.speaker.to_numpy(), takes.index.tolist()
    prompts = [rows for rows in takes.groupby("prompt").indices.values() if len(rows) > 1]
    own = takes.groupby("speaker").indices
    trials: list[tuple[int, int, int]] = []
    while prompts and len(trials) < _TRIALS:
        first, second = rng.choice(prompts[rng.integers(len(prompts))], 2, replace=False)
        others = np.setdiff1d(own[str(speaker[second])], second, assume_unique=True)
        trials.append((index[first], index[second], index[rng.choice(others) if len(others) else second]))
    return trials


def _costs(speeches: Speeches, takes: Sequence[int], trials: Sequence[tuple[int, int, int]]) -> Floats:
    """For each trial, the cost to the same prompt and to the other. `takes` numbers the speakers' takes."""
    spans = (
        speech.frames[first:][speech_span(speech.is_speech[first : first + count])]
        for speech in speeches
        for first, count in zip(starts_of(speech.lengths), speech.lengths, strict=True)
    )
    frames = dict(zip(takes, spans, strict=True))
    costs = []
    for first, second, third in trials:
        # A speaker with one prompt has no other words to offer, but has these backwards.
        other = frames[third] if third != second else frames[second][::-1]
        three = [frames[first], frames[second], other]
        if len(frames[first]) > _LONG:
            three = [take[:_COMPARED:_STEP] for take in three]
        costs.append(dtw_costs(Takes.of(three[:1]), Takes.of(three[1:]))[0])
    return np.array(costs)
