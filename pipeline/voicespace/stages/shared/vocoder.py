"""One recording, passed through a conversion model."""

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import frame_count
from voicespace.conversion import voice
from voicestore.errors import InputError, require
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.store.results import Result


def require_vocoder(rate: int) -> None:
    require("pyworld", extra="vocoder")
    if rate < 8000:
        raise InputError(f"The vocoder needs 8000 Hz or more, and the analysis rate is {rate}.")


# The vocoder holds three spectra for every frame: 750 MB at this length.
MAX_SECONDS = 600


def converted(model: Result, clip: Clip) -> Floats:
    """One clip in the target's voice, at the model's rate."""
    rate = model.attrs["sample_rate"]
    own_rate, _, length = audio.probe(clip)
    if length > MAX_SECONDS * own_rate:
        raise BadAudio(f"over the limit of {MAX_SECONDS // 60} minutes; cut it shorter")
    samples = audio.read(clip, rate).samples
    if not frame_count(len(samples), rate):
        raise BadAudio("shorter than a frame")
    arrays = {str(name): variable.values for name, variable in model.open().items()}
    return voice.convert(arrays, samples, rate)
