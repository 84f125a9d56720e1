import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from voicespace.conversion.backends import BACKENDS, NeighboursBackend, TrainingData, VoiceFrames
from voicespace.conversion.scores import concordance
from voicestore.store.schema import SCHEMA

RNG = np.random.default_rng(0)
PHONES = RNG.normal(0, 3, (40, 300))
SOURCE, TARGET = RNG.normal(size=(2, 40, 25))


def said(phones, envelopes, accent, f0, noise=1.0):
    """Each phone lasts 80 ms. `accent` moves all of a speaker's encodings."""
    frames, times = phones.repeat(8), 0.0125 + 0.02 * np.arange(4 * len(phones))
    encoding = PHONES[phones.repeat(4)] + accent + RNG.normal(0, noise, (len(times), 300))
    return VoiceFrames(
        envelopes[frames], np.full(len(frames), f0), np.ones(len(frames), bool), encoding, times
    )


@pytest.mark.parametrize("name", BACKENDS)
def test_a_back_ends_fields_are_declared_variables(name):
    assert {field.name for field in dataclasses.fields(BACKENDS[name])} <= SCHEMA["model"].keys()


def test_neighbours_finds_the_targets_planted_envelope_for_each_phone_of_a_stranger():
    target = [said(RNG.permutation(40), TARGET, 2, 200.0) for _ in range(5)]
    model = NeighboursBackend.learn(TrainingData([], target, "", None, RNG))
    phones = RNG.permutation(40)
    # The accent is far larger than any phone.
    f0, mcep = model.convert(said(phones, 0.01 * SOURCE, 20 * PHONES[0], 90.0))
    np.testing.assert_allclose(f0, 200)
    np.testing.assert_allclose(mcep[:, 1:].var(axis=0), TARGET[:, 1:].var(axis=0), rtol=1e-6)
    assert cdist(mcep[4::8, 1:], TARGET[:, 1:]).argmin(axis=1).tolist() == phones.tolist()
    assert concordance(mcep[4::8, 1:], TARGET[phones, 1:]) > 0.9


def test_the_slope_adds_nothing_to_frames_that_the_target_made_too():
    target = [said(np.arange(40), TARGET, 0, 200.0, noise=0) for _ in range(3)]
    model = NeighboursBackend.learn(TrainingData([], target, "", None, RNG))
    wild = dataclasses.replace(model, slope=RNG.normal(0, 0.1, model.slope.shape))
    mcep = wild.convert(said(np.arange(40), SOURCE, 0, 90.0, noise=0)).mcep
    assert concordance(mcep[4::8, 1:], TARGET[:, 1:]) > 0.9
