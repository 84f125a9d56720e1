"""Measure a metric's reliability, on two halves of a sample of speakers' speech."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.metrics.base import Metric
from voicespace.metrics.reliability import reliability
from voicespace.stages.distances.inputs import MetricInputs
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.voices import Speeches, plans

# Half a minute. More would cost time and tell little that cannot be extrapolated.
_FRAMES_A_HALF = 3000


@dataclass(frozen=True)
class Halves:
    """Two shares of the same speakers' speech. All of the median speaker's makes `parts` such shares."""

    first: Speeches
    second: Speeches
    parts: float
    # Whether both hold all the speech, and the metric is to halve the units.
    in_units: bool = False

    @classmethod
    def of(cls, inputs: MetricInputs, speakers: Sequence[str], reader: Speeches) -> "Halves":
        """Every other prompt goes to each half. Where most speakers have only one, takes are cut in two."""
        utterances = inputs.utterances[inputs.utterances.speaker.isin(speakers)]
        units = None if inputs.units is None else inputs.units[inputs.units.speaker.isin(speakers)]
        if units is not None:
            utterances = utterances[utterances.index.isin(units.index)]
        named = utterances.prompt != ""
        side = np.where(named, pd.factorize(utterances.prompt, sort=True)[0], np.arange(len(named))) % 2
        if (utterances.assign(side=side).groupby("speaker").side.nunique() == 2).mean() >= 0.5:
            shares = [_capped(utterances[side == k]) for k in (0, 1)]
            tables = [(s, None if units is None else units[units.index.isin(s.index)]) for s in shares]
            used = pd.concat(shares).groupby("speaker").frames.sum()
            parts = 2 * float((utterances.groupby("speaker").frames.sum() / used).median())
        elif units is not None:
            both = replace(reader, plans=plans(speakers, utterances, units))
            return cls(both, both, 2, in_units=True)
        else:
            tables, parts = [(half, None) for half in _cut(inputs.corpus, utterances, reader)], 2
        first, second = (replace(reader, plans=plans(speakers, *table)) for table in tables)
        return cls(first, second, parts)

    def reliability(self, metric: Metric, background: Arrays) -> float:
        # Every take counts here, and so does every pair who share any.
        lenient = replace(metric.settings, screen=False, usual_units=0)
        first, second = (
            _matrix(
                replace(metric, settings=replace(lenient, half=k if self.in_units else None)),
                half,
                background,
            )
            for k, half in enumerate((self.first, self.second))
        )
        return reliability(first, second, self.parts)


def _capped(utterances: pd.DataFrame) -> pd.DataFrame:
    """Each speaker's first prompts, so that speakers keep the same ones."""
    ordered = utterances.sort_values("prompt", kind="stable")
    return ordered[ordered.groupby("speaker").frames.cumsum() - ordered.frames < _FRAMES_A_HALF].sort_index()


def _cut(corpus: Corpus, spans: pd.DataFrame, reader: Speeches) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first and second half of each take's frames, and of its audio if the reader has a model."""
    half = spans.frames.to_numpy() // 2
    first = spans.assign(frames=half)
    second = first.assign(first_frame=spans.first_frame.to_numpy() + half)
    if reader.model:
        clips = corpus.clips(corpus.takes.loc[spans.index])
        edges = np.array([clip.start for clip in clips]) + np.outer([0, 1, 2], half) / FRAME_RATE
        for piece, begins, ends in zip((first, second), edges, edges[1:], strict=False):
            each = zip(clips, begins, ends, strict=True)
            piece["clip"] = np.array([replace(clip, start=start, end=end) for clip, start, end in each])
    return first, second


def _matrix(metric: Metric, speeches: Speeches, background: Arrays) -> Floats:
    """NaN for the speakers who have no data in this half."""
    read = list(speeches)
    models = metric.models(read, background)
    block = metric.block(models, read)
    has_data = np.concatenate([model["usable_frames"] for model in models]) > 0
    distance = metric.compare(block, block, background)["distance"]
    np.fill_diagonal(distance, 0)
    return np.where(has_data & has_data[:, None], distance, np.nan)
