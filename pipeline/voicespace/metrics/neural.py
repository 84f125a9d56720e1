"""The cosine distance between speakers' mean vectors from a pretrained speaker-verification model."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, unit_length, whitening
from voicespace.metrics.base import VectorMetric
from voicespace.metrics.speech import Speech


class Neural(VectorMetric):
    needs = "embeddings"
    own_options = ("model",)

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """The speakers' mean vector, and a whitening that discounts what many share, such as a room or mood.

        It is the milder the fewer speakers there are, since it would leave a few all equally far apart.
        """
        means = [_direction(speech, sample[0].embeddings.shape[1]) for speech in sample]
        centre = np.sum(means, axis=0) / (len(means) + 1)
        scatter = (means - centre).T @ (means - centre)
        covariance = len(means) * scatter / max(scatter.trace(), 1e-12)
        return {"centre": centre, "whitening": whitening(covariance, 1.0)}

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        centre = background["centre"]
        return unit_length((_direction(speech, len(centre)) - centre) @ background["whitening"])


def _direction(speech: Speech, dims: int) -> Floats:
    return unit_length(unit_length(speech.embeddings.reshape(-1, dims).astype(np.float64)).sum(axis=0))
