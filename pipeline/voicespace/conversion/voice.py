"""From samples to the frames that back ends and scores work on, and back."""

import numpy as np

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.conversion.backends.base import Backend, VoiceFrames


def analyse(samples: Floats, rate: int, *, level_top: bool = False) -> VoiceFrames:
    f0, mcep = world.analyse(samples, rate, level_top=level_top)
    # A frame of band powers is centred a frame and a half later than WORLD's of the same number.
    is_speech = np.pad(detect_speech(mel_power(samples, rate)).mask, (1, len(f0)))[: len(f0)]
    return VoiceFrames(mcep, f0, is_speech)


def convert(model: Backend, utterance: VoiceFrames, samples: Floats, rate: int) -> Floats:
    """The samples of an utterance, in the target's voice."""
    old = world.Analysis(utterance.f0, utterance.mcep)
    return world.resynthesise(samples, rate, old, model.convert(utterance))
