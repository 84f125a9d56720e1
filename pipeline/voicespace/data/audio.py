"""Reading the audio of utterances, each from the channel that holds its speech."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import mel_power
from voicespace.acoustics.speech import detect_speech
from voicestore.errors import InputError
from voicestore.inputs import audio
from voicestore.inputs.audio import MAX_SECONDS, BadAudio, Clip, Recording

# Speech rises this far above its channel's noise, or half as far as on the clearest channel.
_CLEAR_DB = 10.0
# Speech this much weaker than on another channel has only leaked from there.
_LEAK_DB = 15.0
# Two channels whose levels rise and fall together this closely hold the same speech.
_SAME_SPEECH = 0.8


def read_clips(
    clips: Sequence[Clip], rate: int, *, longest: float = MAX_SECONDS
) -> Iterator[tuple[int, Recording | BadAudio]]:
    """Each clip's index, with its recording or the reason why it cannot be used, in no set order.

    Each file is opened, downloaded and decoded once, however many of the clips are in it.
    """
    for index, channels in audio.read_channels(clips, rate, longest):
        yield index, channels if isinstance(channels, BadAudio) else _speaking(channels, rate)


def read_clip(clip: Clip, rate: int, *, longest: float = MAX_SECONDS) -> Recording:
    """One clip. Raises `BadAudio` if it cannot be used, or is over `longest` seconds."""
    ((_, recording),) = read_clips([clip], rate, longest=longest)
    if isinstance(recording, BadAudio):
        raise recording
    return recording


def read_again(clip: Clip, rate: int) -> Floats:
    """The samples of audio that was good at ingest."""
    try:
        return read_clip(clip, rate).samples
    except BadAudio as error:
        raise InputError(
            f"{clip.path} is needed, and is now {error}. Restore it, or ingest again."
        ) from error


def _speaking(channels: list[Recording], rate: int) -> Recording:
    """The first channel that holds speech, or the first of all if none does."""
    if all(channel.fingerprint == channels[0].fingerprint for channel in channels):
        return channels[0]
    heard = []
    for channel in channels:
        power = mel_power(channel.samples, rate)
        if (speech := detect_speech(power)).mask.any():
            energy = power.sum(axis=1, dtype=np.float64)
            heard.append((channel, speech.snr, 10 * np.log10(energy[speech.mask].mean()), np.sqrt(energy)))
    if not heard:
        return channels[0]
    least_snr = min(_CLEAR_DB, max(snr for _, snr, _, _ in heard) / 2)
    clear = [(channel, level, envelope) for channel, snr, level, envelope in heard if snr >= least_snr]
    loudest = max(level for _, level, _ in clear)
    (first, own), *others = [(c, envelope) for c, level, envelope in clear if level > loudest - _LEAK_DB]
    return replace(
        first, several_speak=any(np.corrcoef(own, other)[0, 1] < _SAME_SPEECH for _, other in others)
    )
