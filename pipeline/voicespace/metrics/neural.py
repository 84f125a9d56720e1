"""The cosine distance between speakers' mean vectors from a pretrained speaker-verification model."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, unit_length
from voicespace.metrics.base import VectorMetric
from voicespace.metrics.speech import Speech


class Neural(VectorMetric):
    needs = "embeddings"
    own_options = ("model",)

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """The length of the model's vectors, for the speakers who have none."""
        return {"dims": np.array(sample[0].embeddings.shape[1])}

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        each = unit_length(speech.embeddings.reshape(-1, int(background["dims"])).astype(np.float64))
        return unit_length(each.sum(axis=0))
