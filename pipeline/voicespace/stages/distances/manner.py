"""Compute a metric of manner. It comes from the table of takes, and reads no frames."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.engine.building import Job
from voicespace.metrics.base import Unavailable
from voicespace.metrics.manner import MANNER, Manner
from voicespace.metrics.reliability import reliability, weight
from voicespace.metrics.vectors import exact_matrix
from voicespace.stages.distances.inputs import MetricInputs
from voicespace.stages.distances.kept import Background, KeptWork
from voicespace.stages.shared.matrices import vector_dataset
from voicestore.store import schema

_EUCLIDEAN = 0.5
_RELIABILITY_SPEAKERS = 300


def compute_manner(name: str, pool: MetricInputs, earlier: KeptWork | None, job: Job) -> xr.Dataset:
    """The variables of its `distances` result. An earlier result's background is kept."""
    manner = MANNER[name]
    measures = list(manner.least_spread)
    takes = pool.utterances[["speaker"]].join(pool.corpus.measures[measures])
    takes = takes.dropna(how="all", subset=measures)
    if takes.empty:
        raise Unavailable("no take could be measured")
    speakers = takes.groupby("speaker").median().reindex(pool.speakers)
    if earlier:
        fitted, computed = earlier.background, int(np.sum(earlier.rows_for(pool.keys) < 0))
    else:
        arrays, computed = manner.background(speakers), len(speakers)
        fitted = Background(arrays, _reliability(manner, takes, arrays), pool.keys, [], 0)
    KeptWork(fitted, pool.keys, ()).store(job)

    stored = vector_dataset(job, name, pool.speakers, manner.vectors(speakers, fitted.arrays), _EUCLIDEAN)
    coverage = min(takes.speaker.nunique() / (len(speakers) - len(pool.not_speech)), 1) ** 2
    facts = schema.dataset(
        "distances",
        not_speech=speakers.index.isin(pool.not_speech),
        reliability=[fitted.reliability],
        pair_coverage=[coverage],
        metric_weight=[0],
        manner_weight=[manner.share * weight(fitted.reliability, coverage)],
        **({"uncorrected": stored.distance.values} if "distance" in stored else {}),
    )
    return stored.assign(facts.data_vars).assign_attrs(
        computed_speakers=computed, fitted_speakers=len(fitted.fitted_on)
    )


def _reliability(manner: Manner, takes: pd.DataFrame, background: Arrays) -> float:
    """Between the even and the odd takes of some speakers. It is NaN where most have only one."""
    is_odd = takes.groupby("speaker").cumcount() % 2 == 1
    even, odd = (takes[half].groupby("speaker").median() for half in (~is_odd, is_odd))
    if 2 * len(odd) < len(even):
        return np.nan
    sample = odd.index[:: -(-len(odd) // _RELIABILITY_SPEAKERS)]
    halves = (manner.vectors(half.loc[sample], background) for half in (even, odd))
    first, second = (exact_matrix(half, _EUCLIDEAN) for half in halves)
    return reliability(first, second, 2)
