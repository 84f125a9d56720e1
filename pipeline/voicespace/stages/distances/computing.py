"""Compute one metric: fit its background or keep the earlier one, then write its matrix or its vectors."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from voicespace.acoustics.arrays import Arrays, stream
from voicespace.engine.building import Job
from voicespace.metrics.base import Metric, VectorMetric
from voicespace.metrics.reliability import weight
from voicespace.metrics.tuning import BACKGROUND_SPEAKERS, RELIABILITY_SPEAKERS
from voicespace.stages.distances.halves import Halves
from voicespace.stages.distances.inputs import MetricInputs
from voicespace.stages.distances.kept import Background, Fitted, KeptWork
from voicespace.stages.distances.tiles import model_speakers, write_matrix
from voicespace.stages.distances.vectors import write_vectors
from voicespace.stages.shared.embeddings import take_vectors
from voicespace.stages.shared.voices import Speeches
from voicestore.store import schema
from voicestore.store.drafts import Part


def compute_metric(
    name: str, kind: type[Metric], inputs: MetricInputs, earlier: KeptWork | None, job: Job
) -> xr.Dataset:
    """Write the large arrays of a `distances` result, and return its other variables.

    Without an earlier result everyone is new, and the background is fitted first.
    """
    metric, speakers = kind(inputs.settings), inputs.speakers
    metric.check()
    speeches = replace(inputs.speeches, treatment=inputs.treatment or metric.treatment)
    if speeches.model:
        speeches = replace(speeches, embeddings=take_vectors(job.workspace, inputs.features, speeches.model))
    for notice in inputs.notices:
        job.notice(notice.replace("{}", name))
    if earlier:
        background, earlier_rows = earlier.background, earlier.rows_for(inputs.keys)
        metric = kind(replace(inputs.settings, usual_units=background.usual_units))
        (shared := job.draft.part("background")).save(background.arrays)
    else:
        background, shared = _fit(job, metric, inputs, speeches)
        earlier_rows = np.full(len(speakers), -1)

    fitted = Fitted(inputs, speeches, shared, earlier, earlier_rows)
    if isinstance(metric, VectorMetric):
        models: list[Arrays] = []
        variables, known_pairs = write_vectors(job, metric, fitted)
    else:
        models = model_speakers(job, metric, fitted)
        variables, known_pairs = write_matrix(job, metric, fitted, models)
    KeptWork(background, inputs.keys, models).store(job)

    speaking = len(speakers) - len(inputs.not_speech)
    coverage = min(known_pairs / max(speaking * (speaking - 1), 1), 1)
    return schema.dataset(
        "distances",
        metric=[name],
        speaker=speakers,
        other=speakers,
        not_speech=np.isin(speakers, inputs.not_speech),
        reliability=[background.reliability],
        pair_coverage=[coverage],
        metric_weight=[1 if metric.settings.published else weight(background.reliability, coverage)],
        **variables,
    ).assign_attrs(computed_speakers=int(np.sum(earlier_rows < 0)), fitted_speakers=len(background.fitted_on))


def _fit(job: Job, metric: Metric, inputs: MetricInputs, everyone: Speeches) -> tuple[Background, Part]:
    """The background with the metric's reliability, and the part that holds the background's arrays."""
    sample, rng = everyone.of(inputs.shuffled[:BACKGROUND_SPEAKERS]), stream(inputs.seed, job.recipe.name)
    (shared,) = job.parts("background", [partial(metric.background, sample, rng)])
    halved = [inputs.speakers[k] for k in np.sort(inputs.shuffled[:RELIABILITY_SPEAKERS])]
    call = partial(_reliability, metric, Halves.of(inputs, halved, everyone), shared)
    (measured,) = job.parts("reliability", [call])
    reliability, settings = float(measured.load()["reliability"]), metric.settings
    background = Background(shared.load(), reliability, inputs.keys, [*settings.phones], settings.usual_units)
    return background, shared


def _reliability(metric: Metric, halves: Halves, background: Part) -> Arrays:
    return {"reliability": np.array(halves.reliability(metric, background.load()))}
