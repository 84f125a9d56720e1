"""Read the audio of takes, each from the channel that holds its speech."""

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
    """Yield each clip's index with its mono recording at `rate` Hz, or a `BadAudio`, in no set order.

    Each file is opened, downloaded and decoded once, however many of the clips are in it.

    A clip over `longest` seconds is a `BadAudio`. Of several channels, the first with clear speech is used.
    """
    for index, channels in audio.read_channels(clips, rate, longest):
        yield index, channels if isinstance(channels, BadAudio) else _choose_channel(channels, rate)


def read_clip(clip: Clip, rate: int, *, longest: float = MAX_SECONDS) -> Recording:
    """Read one clip as mono audio at `rate` Hz. Raise `BadAudio` if it is unusable or over `longest` s."""
    ((_, recording),) = read_clips([clip], rate, longest=longest)
    if isinstance(recording, BadAudio):
        raise recording
    return recording


def read_again(clip: Clip, rate: int) -> Floats:
    """Return the samples of an ingested clip at `rate` Hz. Raise `InputError` if it is no longer readable."""
    try:
        return read_clip(clip, rate).samples
    except BadAudio as error:
        raise InputError(
            f"{clip.path} is needed, and is now {error}. Restore it, or ingest again."
        ) from error


def read_all_again(clips: Sequence[Clip], rate: int) -> Iterator[tuple[int, Floats]]:
    """Yield each ingested clip's index with its samples, in no set order. Each file is decoded once.

    A clip that fails is read once more with `read_again`, whose error says why.
    """
    for k, recording in read_clips(clips, rate):
        yield k, read_again(clips[k], rate) if isinstance(recording, BadAudio) else recording.samples


def _choose_channel(channels: list[Recording], rate: int) -> Recording:
    """Return the first channel with clear speech of its own, or the first channel if none has speech.

    Speech that has only leaked from another channel does not count. The result's `several_speak` is set if
    another channel holds different speech.
    """
    if all(channel.fingerprint == channels[0].fingerprint for channel in channels):
        return channels[0]
    with_speech = []
    for channel in channels:
        power = mel_power(channel.samples, rate)
        if (speech := detect_speech(power)).mask.any():
            energy = power.sum(axis=1, dtype=np.float64)
            with_speech.append(
                (channel, speech.snr, 10 * np.log10(energy[speech.mask].mean()), np.sqrt(energy))
            )
    if not with_speech:
        return channels[0]
    least_snr = min(_CLEAR_DB, max(snr for _, snr, _, _ in with_speech) / 2)
    clear = [(channel, level, envelope) for channel, snr, level, envelope in with_speech if snr >= least_snr]
    loudest = max(level for _, level, _ in clear)
    (first, own), *others = [(c, envelope) for c, level, envelope in clear if level > loudest - _LEAK_DB]
    return replace(
        first, several_speak=any(np.corrcoef(own, other)[0, 1] < _SAME_SPEECH for _, other in others)
    )
