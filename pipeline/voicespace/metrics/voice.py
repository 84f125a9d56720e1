"""The cosine distance between speakers' supervectors. It needs neither labels nor shared prompts."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays
from voicespace.metrics.base import Metric, squared_distances
from voicespace.metrics.cosine import unit_length
from voicespace.metrics.speech import Speech
from voicespace.metrics.supervectors import VoiceSpace, fit_space


class Voice(Metric):
    # The cosine of centred vectors has no middle for poor speech to drift to.
    hub_exponent = 0.0
    blocks_a_tile = 8

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        return fit_space(sample, rng).arrays()

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        vector = unit_length(VoiceSpace.of(background).vector(speech)[None])
        return {"vector": vector.astype(np.float32), "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Between unit vectors, half the squared distance is one less the cosine."""
        return {"distance": squared_distances(a["vector"], b["vector"]) / 2}
