"""Reading the audio of an utterance."""

from voicespace.acoustics.arrays import Floats
from voicestore.errors import InputError
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip


def read_again(clip: Clip, rate: int) -> Floats:
    """The samples of audio that was good at ingest."""
    try:
        return audio.read(clip, rate).samples
    except BadAudio as error:
        raise InputError(
            f"{clip.path} is needed, and is now {error}. Restore it, or ingest again."
        ) from error
