"""The cosine distance between speakers' mean vectors from a pretrained speaker-verification model."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays, unit_length
from voicespace.metrics.base import Metric, squared_distances
from voicespace.metrics.speech import Speech


class Neural(Metric):
    needs = "embeddings"
    own_options = ("model",)
    blocks_a_tile = 8

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """The length of the model's vectors, for the speakers who have none."""
        return {"dims": np.array(sample[0].embeddings.shape[1])}

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        each = unit_length(speech.embeddings.reshape(-1, int(background["dims"])).astype(np.float64))
        vector = unit_length(each.sum(axis=0, keepdims=True))
        return {"vector": vector.astype(np.float32), "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        return {"distance": squared_distances(a["vector"], b["vector"]) / 2}
