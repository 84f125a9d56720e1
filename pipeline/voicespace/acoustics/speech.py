"""Detect speech in a take, and flag takes that look faulty."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import FRAME_RATE, POWER_FLOOR, mel_power

_LEAST_POWER = np.float32(10 * POWER_FLOOR)
_LEAST_RISE_DB = np.float32(4)
_SHARE_OF_RANGE = np.float32(0.2)
_DEEPEST_DB = np.float32(45)
# In frames: a shorter gap is the closure of a stop, and a shorter run is a click.
_LONGEST_CLOSURE = 12
_LONGEST_CLICK = 5
# Under hiss, speech is sought in the lowest `_LOW_BANDS` bands, and needs a minimum number of frames.
_LOW_BANDS = 16
_SHORTEST_UNDER_HISS = 12
# For `activity`, chosen on ARCTIC's speaker bdl under white noise. Noise is measured over `_NOISE_FRAMES`
# frames, where the take is quietest. Speech has at least `_OVER_NOISE` times that power, and is at most
# `_WEAKEST_DB` under the peak.
_NOISE_FRAMES = 6
_OVER_NOISE = 1.5
_WEAKEST_DB = 40.0
# Speech runs from the first to the last sound within this many dB of the peak. Weaker sounds outside that
# span are breaths and clicks.
_EDGE_DB = 27.0
# Trimming keeps up to this many frames of faint sound beside clear speech. Chosen on CREMA-D's odd speakers.
_FAINT_FRAMES = 15
# Levelled audio stays under this, which leaves room for a trainer's resampling.
PEAK_DBFS = -1.0

CLIPPED_SHARE = 0.002
LEAST_SPEECH_SECONDS = 0.2
LEAST_SPEECH_SHARE = 0.1
LEAST_SNR_DB = 10.0
NARROWER_DB = 20.0
NOT_SPEECH = "not speech"

# A sentence's spectrum changes by 0.1 to 0.4, and that of noise by about 0.01.
_LEAST_CHANGE = 0.03
_NO_CHANGE = 0.002
# One word in fifty is as steady as that, so a shorter take is judged with its speaker's others.
_SENTENCE_FRAMES = 100
_USUALLY = 2 / 3
# Fewer steady takes than this may be one word that the speaker repeated.
_FEWEST_STEADY_TAKES = 5
_LEAST_BREADTH = 0.03
_STEP_FRAMES = 5
_FEWEST_STEPS = 3


class Detected(NamedTuple):
    """Which frames are speech, and their mean level over the noise floor in dB."""

    mask: Mask
    snr: float


class Activity(NamedTuple):
    """A take's speech mask, its speech span's length in frames, and its speech and noise levels in dBFS."""

    mask: Mask
    span: int
    level: float
    noise: float


def activity(samples: Floats, rate: int, power: Floats) -> Activity:
    """Detect the speech frames from the waveform's power, and measure the speech and noise levels.

    The band powers, `power`, serve only to find digital silence, because their pre-emphasis favours hiss.

    Speech has over `_OVER_NOISE` times the noise power, and is within `_WEAKEST_DB` of the peak. Short gaps
    are filled, and clicks and weak sounds at either end are dropped. Without speech, the mask is all false,
    the span is 0 and the level is NaN. The noise is NaN too if the take is digital silence.
    """
    live = has_sound(power)
    plain = np.empty(len(power))
    smooth = np.zeros(len(power))
    whole = live.copy()
    _variances(samples, rate, plain)
    _smooth(plain, live, smooth, whole)
    ranked = np.sort(smooth[whole])
    if not len(ranked):
        return Activity(np.zeros_like(live), 0, np.nan, np.nan)
    quiet = ranked.searchsorted(_OVER_NOISE * ranked[len(ranked) // 30], "right")
    noise = ranked[quiet // 2]
    peak = ranked[-1 - len(ranked) // 100]
    mask = merge_into_phrases(smooth > max(_OVER_NOISE * noise, peak / 10 ** (_WEAKEST_DB / 10))) & live
    span = speech_span(mask & (smooth > peak / 10 ** (_EDGE_DB / 10)))
    mask[: span.start] = mask[span.stop :] = False
    speech = plain[mask].sum() / max(np.count_nonzero(mask), 1) - noise
    if speech <= 0:
        return Activity(np.zeros_like(mask), 0, np.nan, 10 * math.log10(noise))
    return Activity(mask, span.stop - span.start, 10 * math.log10(speech), 10 * math.log10(noise))


@partial(kernel, any_order=True)
def _variances(samples: Floats, rate: int, found: Floats) -> None:
    """Fill `found` with the variance of the middle 10 ms of each frame.

    Removing the mean suppresses rumble.
    """
    for t in range(len(found)):
        piece = samples[(t + 1) * rate // FRAME_RATE : (t + 2) * rate // FRAME_RATE]
        total = squares = 0.0
        for k in range(len(piece)):
            total += piece[k]
            squares += np.float64(piece[k]) * piece[k]
        spread = squares - total * total / len(piece)
        found[t] = spread / (len(piece) - 1) if spread > 0 else 0.0


@kernel
def _smooth(power: Floats, live: Mask, smooth: Floats, whole: Mask) -> None:
    """Add a running mean of `power` to `smooth`, and clear `whole` where the window has digital silence."""
    for t in range(len(power)):
        first, last = max(t - _NOISE_FRAMES // 2, 0), min(t + _NOISE_FRAMES // 2, len(power))
        for k in range(first, last):
            smooth[t] += power[k] / (last - first)
            whole[t] &= live[k] and power[k] > 0


def detect_speech(power: Floats) -> Detected:
    """Return the speech frames and their level in dB over the floor, from band powers (frames, bands).

    Pre-emphasis favours hiss, which can hide audible speech. So if no speech is found in all bands
    together, the low bands are tried alone.

    The floor is the 5th percentile of the frame levels, without digital silence, and the peak is the 99th.
    Speech exceeds the floor by 4 dB and by a fifth of that range, and is within 45 dB of the peak. Short gaps
    are filled and clicks are dropped. Without speech, the level is 0.
    """
    live = has_sound(power)

    def detect_in(bands: Floats) -> Detected:
        """Detect speech by thresholding the total power of these bands."""
        total = np.einsum("ij->i", bands)
        level = 10 * np.log10(total)
        ranked = np.sort(level[live])
        if not len(ranked):
            return Detected(live, 0.0)
        floor = ranked[len(ranked) // 20]
        peak = ranked[-1 - len(ranked) // 100]
        threshold = max(floor + max(_LEAST_RISE_DB, _SHARE_OF_RANGE * (peak - floor)), peak - _DEEPEST_DB)
        mask = merge_into_phrases(level > threshold) & live
        spoken = total[mask]
        snr = float(10 * np.log10(spoken.sum() / len(spoken)) - floor) if len(spoken) else 0.0
        return Detected(mask, snr)

    found = detect_in(power)
    if found.mask.any():
        return found
    under_hiss = detect_in(power[:, :_LOW_BANDS])
    return under_hiss if under_hiss.mask.sum() >= _SHORTEST_UNDER_HISS else found


def has_sound(power: Floats) -> Mask:
    """Return a mask of the frames that are not digital silence.

    Digital silence comes from padding or a noise gate, and says nothing about the noise level.
    """
    # In most takes one band settles it.
    live = power[:, 0] > _LEAST_POWER
    return live if live.all() else np.asarray((power > _LEAST_POWER).any(axis=1))


@kernel
def merge_into_phrases(loud: Mask) -> Mask:
    """Fill short gaps between loud frames and remove short bursts, in place, and return the mask.

    Gaps of up to `_LONGEST_CLOSURE` frames are filled. A phrase with at most `_LONGEST_CLICK` loud frames is
    then removed.
    """
    start = end = count = 0
    for t in range(len(loud)):
        if loud[t]:
            if count == 0 or t - end > _LONGEST_CLOSURE:
                loud[start:end] = count > _LONGEST_CLICK
                start, count = t, 0
            end, count = t + 1, count + 1
    loud[start:end] = count > _LONGEST_CLICK
    return loud


def runs(mask: Mask) -> tuple[Integers, Integers]:
    """Return the start and the exclusive end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def speech_span(mask: Mask) -> slice:
    """Return the slice from the first true frame to the last, or an empty slice if there is none."""
    (frames,) = mask.nonzero()
    return slice(int(frames[0]), int(frames[-1]) + 1) if len(frames) else slice(0, 0)


def trim_and_level(
    samples: Floats, rate: int, margin: float | None, level: float | None
) -> tuple[Floats, bool]:
    """Return a take with `margin` seconds before and after its speech, and with its speech at `level` dBFS.

    A margin that is too short is padded with zeros. The gain is lowered if a peak would exceed `PEAK_DBFS`,
    and the second value says whether it was. A take without speech is unchanged.
    """
    power = mel_power(samples, rate)
    found = activity(samples, rate, power)
    if found.span and margin is not None:
        # `activity` misses weak fricatives and may run on into noise. `detect_speech` misses weak voicing.
        voice = speech_span(found.mask)
        clear = speech_span(mask) if (mask := detect_speech(power).mask).any() else voice
        start = max(min(voice.start, clear.start), clear.start - _FAINT_FRAMES)
        stop = min(max(voice.stop, clear.stop), clear.stop + _FAINT_FRAMES)
        # A frame stands for the middle 10 ms of its 30.
        first = (start + 1) * rate // FRAME_RATE - round(margin * rate)
        last = (stop + 1) * rate // FRAME_RATE + round(margin * rate)
        samples = np.pad(samples[max(first, 0) : last], (max(-first, 0), max(last - len(samples), 0)))
        # The level is measured as `ingest` would measure the result.
        trimmed = activity(samples, rate, mel_power(samples, rate))
        found = trimmed if trimmed.span else found
    if level is None or not found.span:
        return samples, False
    headroom = PEAK_DBFS - 20 * math.log10(np.abs(samples).max())
    return samples * 10 ** (min(level - found.level, headroom) / 20), level - found.level > headroom


class Measures(NamedTuple):
    """Spectral statistics of one utterance, for `flags`. Each is NaN if there is too little sound."""

    # The top three mel bands against all of them, in dB, on the mean log spectrum of the speech.
    treble: float = np.nan
    # How much the spectrum's shape varies, whatever the level: 0 for a steady sound, and 1 at most.
    change: float = np.nan
    # The fraction of the power that lies outside the three strongest bands: about 0 for a tone.
    breadth: float = np.nan


def measure(power: Floats, speech: Mask) -> Measures:
    """Return the treble, spectral change and breadth of a take, from its band powers (frames, bands).

    The `speech` frames are measured. If there are none, all frames with sound are used, and `treble` is NaN.
    """
    if not speech.any():
        return Measures(np.nan, *_shape(power[has_sound(power)]))
    spoken = power.compress(speech, axis=0)
    return Measures(_treble(spoken), *_shape(spoken))


def _treble(power: Floats) -> float:
    """Return the mean log power of the top three bands minus that of all bands, in dB."""
    logs = np.einsum("ij->j", np.log(power)) / len(power)
    return float(10 / np.log(10) * (logs[-3:].sum() / 3 - logs.sum() / len(logs)))


def _shape(power: Floats) -> tuple[float, float]:
    """Return the `change` and `breadth` of `Measures`, from band powers summed in steps of 50 ms.

    Steps that are more than 15 dB under the median step are ignored.

    Both values are NaN if there are fewer than `_FEWEST_STEPS` steps.
    """
    count = len(power) // _STEP_FRAMES
    if count < _FEWEST_STEPS:
        return np.nan, np.nan
    steps = np.einsum("ijk->ik", power[: count * _STEP_FRAMES].reshape(count, _STEP_FRAMES, -1))
    level = np.einsum("ij->i", steps).astype(np.float64)
    # Against the median and not the peak, so that a beep or a knock cannot dominate a take.
    usual = np.sort(level)[count // 2]
    weight = np.sqrt(np.minimum(level, usual)) * (level > usual / 30)
    weight /= weight.sum()
    # The roots of a step's shares have unit length, so their mean is shorter the more they differ.
    roots = (weight / np.sqrt(level)) @ np.sqrt(steps)
    steps.sort()
    return float(1 - roots @ roots), float(((weight / level) @ steps)[:-3].sum())


def flags(measures: Arrays, paths: NDArray[np.object_], speaker: Integers) -> NDArray[np.object_]:
    """Return the most serious warning about each utterance, as `kind: detail`, or "" if there is none.

    `measures` has a column for each field of `Measures`, and `frame_count`, `speech_frames`, `snr`,
    `share_at_peak` and `fingerprint`. `speaker` numbers the speakers from 0.

    From most to least serious, the kinds are: not speech (a tone or a steady sound), duplicate (of an earlier
    utterance, named from `paths`), clipping (over `CLIPPED_SHARE` of the samples), low signal-to-noise ratio
    (under `LEAST_SNR_DB`), little speech (under `LEAST_SPEECH_SECONDS` or `LEAST_SPEECH_SHARE`), and narrow
    band (treble over `NARROWER_DB` under the median). A take with under a second of speech is called not
    speech only if its spectrum barely changes, or if most of its speaker's takes are tones or steady too.
    """
    speech = measures["speech_frames"]
    snr = measures["snr"]
    at_peak = measures["share_at_peak"]
    trebles = measures["treble"][np.isfinite(measures["treble"])]
    shortfall = (np.median(trebles) if len(trebles) else 0) - measures["treble"]
    _, firsts, recording = np.unique(measures["fingerprint"], return_index=True, return_inverse=True)
    first = firsts[recording]
    tone = measures["breadth"] < _LEAST_BREADTH
    steady = measures["change"] < _LEAST_CHANGE
    # Loud noise makes the spectrum of real speech steady too.
    steady &= (speech == 0) | (snr >= LEAST_SNR_DB) | (measures["change"] < _NO_CHANGE)
    count = np.bincount(speaker, tone | steady)
    usually = (count > _USUALLY * np.bincount(speaker)) & (count >= _FEWEST_STEADY_TAKES)
    sure = usually[speaker] | (speech >= _SENTENCE_FRAMES) | (measures["change"] < _NO_CHANGE)
    least_speech = np.maximum(LEAST_SPEECH_SECONDS * FRAME_RATE, LEAST_SPEECH_SHARE * measures["frame_count"])
    warnings = [
        (tone & sure, f"{NOT_SPEECH}: a tone", paths),
        (steady & sure, f"{NOT_SPEECH}: a steady sound, such as noise or a buzz", paths),
        (first != np.arange(len(first)), "duplicate: the same audio as {}", paths[first]),
        (at_peak > CLIPPED_SHARE, "clipping: {:.1%} of the samples are at the peak", at_peak),
        (snr < LEAST_SNR_DB, "low signal-to-noise ratio: {:.1f} dB", snr),
        (speech < least_speech, "little speech: {:.2f} s", speech / FRAME_RATE),
        (shortfall > NARROWER_DB, "narrow band: the top bands are {:.0f} dB under the corpus's", shortfall),
    ]
    found = np.full(len(paths), "", object)
    for applies, text, detail in reversed(warnings):
        found[applies] = [text.format(each) for each in detail[applies]]
    return found
