"""The numerical part of `check`: signal faults, comparison with other readings, and missing prompts.

The thresholds were chosen on the first half of the speakers of CREMA-D, the Speech Accent Archive and
speechocean762, with other planted faults than the benchmark's, and on unmodified takes of ARCTIC and Speech
Commands. docs/benchmarks/accuracy.md names the speakers used for hum, reverberation, words and setups.

To compare a take with its prompt's template, each frame of the take is aligned with one frame of the
template, in order, at the cost of their cosine distance. The forward and backward accumulated costs then give
the cost of every single edit: stopping early, starting late, going back, or jumping ahead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
import soxr
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.sparse import csr_array

from voicespace.acoustics.alignment import STEP, DownsampledTake, fit_template, warp_to_template
from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, unit_length
from voicespace.acoustics.mfcc import BANDS, FRAME_RATE, band_power
from voicespace.acoustics.speech import CLIPPED_SHARE, runs
from voicespace.acoustics.traits import voiced_pitch

# A template needs a minimum number of readers, and gains little beyond the maximum. A single other reader
# suffices only to find skipped words.
FEWEST_READERS = 3
MOST_READERS = 24
# The weight of deltas relative to static features, and the costs of repeating and of skipping a template
# frame.
SLOPE = 0.7
DWELL = 0.05
PASS = 0.1
# The shortest loss or repeat is a sixth of the text, clipped to this range of 30 ms frames.
SHORTEST_EDIT = (6, 25)
# A template of fewer frames is one word, in which edits cannot be detected.
SENTENCE = 25

# A take's `order` is how much better it fits its template forwards than backwards. Where a prompt's median
# is under this, its readers say different things.
SHARED_ORDER = 0.12
# A take under this order, or over this cost, is compared with other prompts too.
SUSPECT_ORDER = 0.2
SUSPECT_COST = 0.42
# Each limit is a pair, (minimum, robust deviations in the corpus), of which the larger applies. A take
# contains another prompt if its cost exceeds its own prompt's median by `EXCESS_COST`, and the other prompt
# fits better by `RIVAL_LEAD`.
EXCESS_COST = (0.1, 2.0)
RIVAL_LEAD = (0.05, 1.0)
# A single word on a speaker's own device needs this lead.
WORD_LEAD = 0.2
# For a sentence, the other prompt is certain if it fits better by this much.
CERTAIN_LEAD = 0.1
# A text without spaces is taken for one word, unless its template has this many frames.
LONGEST_WORD = 50
# A take contains some other text if its excess cost, plus `ORDER_WEIGHT` times the fraction of order that it
# lacks, exceeds the limit `UNLIKE`.
ORDER_WEIGHT = 0.25
UNLIKE = (0.38, 3.8)
# The cost that an edit must save is factor × template length ** power. Anyone who reads a paragraph at sight
# repeats a word or two, so the limit for a repeat grows faster.
EDIT_GAIN = {
    "lost start": (0.3, 0.5),
    "lost end": (0.33, 0.5),
    "repeat": (0.134, 0.84),
    "skipped words": (1.2, 0.125),
}
# Beyond this many frames, the limit for a skip also grows in proportion to the text.
PARAGRAPH = 250
# A careful reader's pauses and releases resemble a repeat or a skip. So a jump must also save `CONFIRMED` of
# its limit without the weak frames. `WEAK` has the arguments of `_strong_frames`. A take with an echo over
# `PLAIN_ECHO` plainly says something twice.
CONFIRMED = 0.7
WEAK = {"repeat": (0.6, -0.6), "skip": (0.0, -1.0)}
PLAIN_ECHO = 0.65
# The limits for a lost start or end are multiplied by `CUT` if the file begins or ends within `CUT_DB` of the
# speech level, and by `HIDDEN` if the margin is long and noisy enough to hide a fading voice.
CUT = 0.5
HIDDEN = 2.8
CUT_DB = 14.0
# Without a template, such an end counts as cut off if it is `CUT_OVER_NOISE_DB` over the noise, or within
# `SURELY_CUT_DB` of the speech level.
CUT_OVER_NOISE_DB = 20.0
SURELY_CUT_DB = 3.0
# A click or a breath is no cut: the end must have this many seconds of sound within `LOUD_DB` of the speech.
CUT_SECONDS = 0.2
LOUD_DB = 25.0
# Two stretches of `ECHO_FRAMES` frames with a mean cosine over `ECHO` are copies of one piece of audio.
ECHO_FRAMES = 12
ECHO = 0.89
# A copied recording belongs to the speaker whose other takes are nearer to it, by this ratio.
OWNER = 0.8

# A gap is far under the speech level, and either well under the noise or at the level of dither.
GAP_UNDER_SPEECH_DB = 45.0
GAP_UNDER_NOISE_DB = 10.0
DITHER_DBFS = -90.0
# How far under the speech level the two sides of a gap may be, and how far both must fall at once.
LOUDER_SIDE_DB = 18.0
WEAKER_SIDE_DB = 32.0
FALL_DB = 36.0
# Speech is clipped if its highest 1.5% of samples lie within this ratio, even after lossy coding.
CREST = 1.06
# The band ends where the spectrum falls by `CLIFF_DB` and stays low. It is narrow if it is under the fraction
# `NARROW` of the usual bandwidth.
CLIFF_DB = 25.0
NARROW = 0.7
# Without a contract, a level or SNR is too low at `DEVIATIONS` robust deviations under the corpus's median.
# That margin is clipped to the range `Tolerance.level_db` or `SNR_DB`.
DEVIATIONS = 3.0
SNR_DB = (12.0, 60.0)
# A level under `LOWEST_LEVEL` is too low in any corpus, and an SNR over `GOOD_SNR` is enough in any.
LOWEST_LEVEL = -55.0
GOOD_SNR = 20.0
# A take under `POOR_SNR` is noisy, and not just soft, if its noise exceeds the corpus's by `MORE_NOISE`: (dB,
# robust deviations).
POOR_SNR = 10.0
MORE_NOISE = (4.0, 2.0)
# A harmonic of the mains counts if it stands `HUM_PROMINENCE_DB` over its surroundings. Hum that is over
# `HUM_MASKED_DB` under the whole background is masked by it.
HUM_PROMINENCE_DB = 14.0
HUM_MASKED_DB = 7.0
# Reverberation slows the decay of a sound, and noise slows its rise too. So the ratio of decay to rise must
# be under this fraction of its median.
DECAY_OVER_RISE = 0.85
# A changed setup lasts `SETUP_TAKES` takes or more. For each measure, the pair is the least step in dB, and
# the least ratio of the step's sum of squares to the variance between successive takes.
SETUP_TAKES = 8
SETUP_STEPS = {"spectrum": (2.2, 12.0), "noise": (6.0, 60.0), "reverberation": (8.0, 60.0)}
# Speakers use their own devices if their noise levels have this robust deviation in dB, among enough of them.
OWN_DEVICES_DB = 6.0
OWN_DEVICES_SPEAKERS = 6


class Tolerance(NamedTuple):
    """The limits that depend on whether the speakers share a studio."""

    # The range of the margin under the median level, the fraction of samples at the peak, and the level of
    # hum relative to the speech.
    level_db: tuple[float, float]
    clipped: float
    hum_db: float
    # The least decay, as a fraction of the median.
    decay: float
    gate_edges: float


STUDIO = Tolerance((14.0, 20.0), CLIPPED_SHARE, -37.0, 0.6, 2)
OWN_DEVICES = Tolerance((20.0, 20.0), 0.005, -15.0, 0.4, np.inf)

# A word is misread if its score exceeds a fixed limit, and also a multiple of the corpus's upper quartile or
# of its median. The median serves where over a quarter of the takes are misread.
MISREAD = (8.0, 2.0, 4.0)
# A take has another text if the recogniser's support is under `SUPPORT_SHARE` of the corpus's upper quartile,
# and under `AMPLE_SUPPORT` nats. If that quartile is under `LEAST_SUPPORT`, the recogniser does not
# understand the corpus.
SUPPORT_SHARE = 0.1
AMPLE_SUPPORT = 1.5
LEAST_SUPPORT = 1.5


# Power is taken in blocks of 2 ms. A gap lasts 8 ms to a second, and an end is judged over 30 ms.
_BLOCKS_PER_SECOND = 500
_GAP = (4, 500)
_SIDE = 4
_END = 15
# A pause lasts 250 ms, and a gate shuts within 150 ms of speech.
_PAUSE = 125
_GATE_REACH = 75
# Hum is sought in the first 16 s, at 2 kHz.
_HUM_RATE = 2000
_HUM_SECONDS = 16
_DECAY_FRAMES = 8
_DEEPEST_DB = 75.0
_WINDOWS = 96
_BINS = 128

# Two minutes of speech. The tables of such a take and its template need 200 MB.
MOST_FRAMES = 4000
_MOST_CELLS = 2e8
_MOST_RIVALS = 256
_RIVAL_LENGTHS = (0.5, 2.0)
_DWELL = np.float32(DWELL)
_PASS = np.float32(PASS)

# A recording campaign has a few scripts. Speakers who read random prompts have none, so the search stops
# after this many failures.
_MOST_FAILURES = 400
_FEWEST_PROMPTS = 2
_MANY_READERS = 12
_BEGUN = 0.25


class SoundFaults(NamedTuple):
    """Measurements that reveal dropouts, clipping, a narrow band, cut-off ends, hum and a noise gate."""

    # Gaps within the speech: how many, and where the longest starts and how long it is, in seconds.
    gaps: float = 0
    gap_at: float = np.nan
    gap_seconds: float = np.nan
    # The 99.9th percentile of the samples' magnitude over the 98.5th.
    crest: float = np.nan
    # The time of the highest sample, in seconds.
    peak_at: float = np.nan
    # The frequency above which the spectrum stays low, in Hz. Half the sample rate if there is none.
    cliff: float = np.nan
    # The power of the file's first and last moments, in dBFS.
    head: float = np.nan
    tail: float = np.nan
    # The seconds of voiced sound between each end of the file and the nearest pause.
    head_speech: float = np.nan
    tail_speech: float = np.nan
    # The power of mains hum in dBFS, and its frequency.
    hum: float = np.nan
    mains: float = np.nan
    # How often digital silence begins or ends close to speech, and the first time that it does.
    gate_edges: float = 0
    gate_at: float = np.nan


def examine(samples: Floats, rate: int, level: float, noise: float) -> SoundFaults:
    """Return the `SoundFaults` of a take.

    `level` and `noise` are the levels of the speech and of its background, in dBFS.

    A take shorter than about 60 ms gets the defaults.
    """
    size = max(rate // _BLOCKS_PER_SECOND, 2)
    if len(samples) < max(2 * _END * size, 2 * _BINS):
        return SoundFaults()
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1) + 1e-20
    floor = min(level - GAP_UNDER_SPEECH_DB, max(noise - GAP_UNDER_NOISE_DB, DITHER_DBFS))
    starts, lengths = (each * size / rate for each in _gaps(power / 10 ** (level / 10), floor - level))
    is_loud = uniform_filter1d(power, 5) > 10 ** (max(level - LOUD_DB, min(noise + 6, level - 6)) / 10)
    edges = _gate_edges(power, is_loud)
    ranks = [int(share * len(samples)) for share in (0.985, 0.999)]
    high, highest = np.partition(np.abs(samples), ranks)[ranks]
    return SoundFaults(
        len(starts),
        starts[lengths.argmax()] if len(starts) else np.nan,
        lengths.max(initial=0),
        highest / high if high else np.nan,
        np.abs(samples).argmax() / rate,
        _cliff(samples) * rate / 2,
        10 * np.log10(power[:_END].mean()),
        10 * np.log10(power[-_END:].mean()),
        _speech_at_start(samples, rate, is_loud),
        _speech_at_start(samples[::-1], rate, is_loud[::-1]),
        *_hum(samples, rate),
        len(edges),
        edges[0] * size / rate if len(edges) else np.nan,
    )


def _speech_at_start(samples: Floats, rate: int, is_loud: Mask) -> float:
    """Return the seconds of loud blocks before the first pause, or 0 if the first moments are unvoiced."""
    first, after = runs(~is_loud)
    pause = first[after - first >= _PAUSE].min(initial=len(is_loud))
    start = np.ascontiguousarray(samples[: rate * _PAUSE // _BLOCKS_PER_SECOND])
    is_voiced = (
        pause > 0 and len(voiced_pitch(start, rate, np.ones(len(start) * FRAME_RATE // rate, bool))) > 0
    )
    return float(is_voiced * is_loud[:pause].sum() / _BLOCKS_PER_SECOND)


def _gate_edges(power: Floats, is_loud: Mask) -> Integers:
    """Return the blocks at which digital silence begins or ends within `_GATE_REACH` blocks of speech."""
    first, after = runs(power < 10 ** (DITHER_DBFS / 10))
    edges = np.column_stack([first, after])[after - first >= _END].ravel()
    edges = edges[(edges > 0) & (edges < len(power))]
    return np.asarray(edges[maximum_filter1d(is_loud, 2 * _GATE_REACH)[edges]])


def _hum(samples: Floats, rate: int) -> tuple[float, float]:
    """Return the total power of the harmonics of 50 or 60 Hz in dBFS, and which of the two is stronger.

    Samples are weighted by the inverse of their local power, so that the pauses dominate the spectrum. A
    harmonic counts if it stands `HUM_PROMINENCE_DB` over its surroundings.
    """
    low = soxr.resample(samples[: _HUM_SECONDS * rate], rate, _HUM_RATE).astype(float)
    low -= low.mean()
    local = uniform_filter1d(low**2, _HUM_RATE // 40)
    # Digital silence has no weight.
    weights = np.where(local > 1e-10, 1 / np.maximum(local, np.quantile(local, 0.05) + 1e-10), 1e-10)
    spectrum = 2 * np.abs(scipy.fft.rfft(weights * low, _HUM_SECONDS * _HUM_RATE) / weights.sum()) ** 2
    harmonics = np.arange(1, 13)[:, None]
    offsets = np.arange(-20 * _HUM_SECONDS, 20 * _HUM_SECONDS + 1)
    is_in_tune = np.abs(offsets) <= (0.2 + 0.1 * harmonics) * _HUM_SECONDS
    found = []
    for mains in (50, 60):
        # One row for each harmonic, from 20 Hz under it to 20 Hz over it.
        around = spectrum[harmonics * mains * _HUM_SECONDS + offsets]
        peaks = (around * is_in_tune).max(axis=1)
        is_prominent = peaks > np.median(around, axis=1) * 10 ** (HUM_PROMINENCE_DB / 10)
        found.append((10 * np.log10(peaks[is_prominent].sum() + 1e-20), mains))
    return max(found)


def decay_and_rise(frames: Floats, speech: slice) -> tuple[float, float]:
    """Return the 97th percentiles of the fall and of the rise in level over 80 ms, in dB, from MFCCs.

    Both are means over five bands. Digital silence and the margins around the `speech` are ignored.
    """
    frames = frames[max(speech.start - _DECAY_FRAMES, 0) : speech.stop + _DECAY_FRAMES]
    level = 10 * np.log10(np.add.reduceat(band_power(frames), np.arange(1, BANDS, 5), axis=1))
    level = level[level.max(axis=1) > level.max() - _DEEPEST_DB]
    falls = level[:-_DECAY_FRAMES] - level[_DECAY_FRAMES:]
    if not len(falls):
        return np.nan, np.nan
    decay, rise = np.abs(np.quantile(falls, [0.97, 0.03], axis=0)).mean(axis=1)
    return decay, rise


def changed_run(values: Floats, least_step: float, least_ratio: float) -> slice | None:
    """Return the run of takes whose mean differs most from the other takes', or None if the step is small.

    `values` has the shape (takes in recording order, measures). A run has from `SETUP_TAKES` to half of the
    takes. The limits are those of `SETUP_STEPS`.
    """
    count = len(values)
    if count < 2 * SETUP_TAKES:
        return None
    sums = np.cumsum(np.vstack([0 * values[0], values - values.mean(axis=0)]), axis=0)

    def best_of(starts: Integers | int, lengths: Integers | int) -> tuple[float, int, int]:
        """Return the largest sum of squares between a run and the rest, with the run's start and length."""
        starts, lengths = np.broadcast_arrays(starts, lengths)
        fits = (starts >= 0) & (starts + lengths <= count)
        steps = sums[(starts + lengths) * fits] - sums[starts * fits]
        squares = np.square(steps).sum(axis=1) * count / (lengths * (count - lengths))
        # Of two equal halves, the later one has changed.
        best = len(squares) - 1 - squares[::-1].round(6).argmax()
        return squares[best], starts[best], lengths[best]

    lengths = np.arange(SETUP_TAKES, count // 2 + 1)
    coarse = np.geomspace(lengths[0], lengths[-1], 16).round().astype(int)
    _, start, length = max(best_of(np.arange(count), each) for each in coarse)
    _, start, length = best_of(start, lengths)
    squares, start, length = best_of(start + length - lengths, lengths)
    run = slice(start, start + length)
    step = np.median(values[run], axis=0) - np.median(np.delete(values, run, axis=0), axis=0)
    variance = np.median(np.square(np.diff(values, axis=0)).sum(axis=1)) / 2
    return run if np.linalg.norm(step) > least_step and squares > least_ratio * variance else None


def _gaps(power: Floats, floor_db: float) -> tuple[Floats, Floats]:
    """Find dropouts: silences that begin and end abruptly. Return the first block and length of each.

    `power` is given per block of 2 ms, relative to the speech. Natural silences are not abrupt: a stop's
    closure fades in, and a noise gate shuts only once the speech has faded.

    A silence is under `floor_db`, lasts 8 ms to a second, and is not at either end of the take.
    """
    first, after = runs(power < 10 ** (floor_db / 10))
    length = after - first
    inner = (first > _SIDE) & (after < len(power) - _SIDE) & (length >= _GAP[0]) & (length <= _GAP[1])
    first = first[inner]
    after = after[inner]
    beyond = np.arange(1, _SIDE)
    # The block at each edge may be partly silent, so the sides begin beyond it. Shape (2, gaps, blocks).
    sides = power[np.array([first[:, None] - 1 - beyond, after[:, None] + beyond])]
    levels = 10 * np.log10(sides.mean(axis=2))
    fall = 10 * np.log10(sides[:, :, 0].min(axis=0) / power[(first + after) // 2])
    sudden = (levels.max(axis=0) > -LOUDER_SIDE_DB) & (levels.min(axis=0) > -WEAKER_SIDE_DB)
    sudden &= fall > FALL_DB
    return first[sudden].astype(float), (after - first)[sudden].astype(float)


def _cliff(samples: Floats) -> float:
    """Return the frequency where the spectrum falls most steeply and stays low, as a fraction of Nyquist.

    The result is 1 if no fall exceeds `CLIFF_DB`.
    """
    starts = np.linspace(0, len(samples) - 2 * _BINS, _WINDOWS).astype(int)
    pieces = samples[starts[:, None] + np.arange(2 * _BINS)] * np.blackman(2 * _BINS).astype(np.float32)
    level = 10 * np.log10(np.square(np.abs(scipy.fft.rfft(pieces))).mean(axis=0) + 1e-30)
    beyond = np.maximum.accumulate(level[::-1])[::-1]
    bins = np.arange(_BINS // 8, _BINS - _BINS // 8)
    falls = beyond[bins - 1 - bins // 10] - beyond[bins + 1 + bins // 10]
    return float(bins[falls.argmax()] / _BINS) if falls.max() > CLIFF_DB else 1.0


class Reading(NamedTuple):
    """How well a take fits its prompt's template, and which edits or other prompts would fit it better."""

    # The cost per frame after the best edit, and how much higher it is against the reversed template.
    cost: float = np.nan
    order: float = np.nan
    # The template's frames, and what each edit saves.
    text_frames: float = np.nan
    start_gain: float = np.nan
    end_gain: float = np.nan
    repeat_gain: float = np.nan
    skip_gain: float = np.nan
    # The fraction of the text that each edit concerns, and where in the take it is, in seconds.
    start_share: float = np.nan
    end_share: float = np.nan
    repeat_share: float = np.nan
    skip_share: float = np.nan
    repeat_at: float = np.nan
    skip_at: float = np.nan
    # Which other template fits best, and how much less a frame costs there.
    rival: float = np.nan
    rival_lead: float = np.nan


class Echo(NamedTuple):
    """The two most similar stretches of a take: their mean cosine, and their start times in seconds."""

    echo: float = np.nan
    echo_from: float = np.nan
    echo_at: float = np.nan


def directions(frames: Floats) -> Floats:
    """Append weighted deltas to the frames of a take or template, and scale each frame to unit length."""
    padded = np.concatenate([frames[:1], frames, frames[-1:]])
    return unit_length(np.hstack([frames, SLOPE * (padded[2:] - padded[:-2])]).astype(np.float32))


def mean_reading(takes: Sequence[DownsampledTake]) -> Floats:
    """Return these takes' template. Of two, the longer sets the time axis, as the other may lack a word."""
    if len(takes) >= FEWEST_READERS:
        return fit_template(takes)
    shorter, longer = sorted(takes, key=lambda take: len(take.frames))
    return np.asarray((longer.frames + warp_to_template(shorter, longer.frames)) / 2, np.float32)


def leave_out(take: DownsampledTake, template: Floats, readers: int) -> Floats:
    """Remove one take from a template of `readers` takes, so that the take is not compared with itself."""
    return (readers * template - warp_to_template(take, template)) / (readers - 1)


def read_against(take: DownsampledTake, template: Floats, rivals: Sequence[Floats]) -> Reading:
    """Align a take with its prompt's template, and measure its fit and the gain from each possible edit.

    The edits are a lost start, a lost end, a repeat and a skip. A take that fits poorly is also compared with
    `rivals`, the `directions` of other prompts' templates. Empty rivals are skipped.

    Edits are measured only if the template has `SENTENCE` frames. A fit is poor if its order is under
    `SUSPECT_ORDER` or its cost is over `SUSPECT_COST`. Only rivals of half to twice the take's length are
    tried. Fields that were not measured are NaN.
    """
    own = directions(take.frames)
    forward, backward = _both_ways(take.frames, template)
    frames, length = forward.shape
    whole = _final_cost(forward)
    edits = dict[str, float]()
    best = whole
    if length >= SENTENCE and frames > 1:
        least = int(np.clip(length // 6, *SHORTEST_EDIT))
        first = least + backward[0, least:].argmin()
        last = forward[-1, :-least].argmin()
        found = {"start": (backward[0, first], 0, first), "end": (forward[-1, last], 0, length - 1 - last)}
        found |= _jumps(forward, backward, least)
        for name, (total, _, size) in found.items():
            edits |= {f"{name}_gain": whole - total, f"{name}_share": size / length}
            best = min(best, total)
        for name in WEAK:
            edits[f"{name}_at"] = take.start[found[name][1]] / FRAME_RATE
            if edits[f"{name}_gain"] > 0 and not (name == "repeat" and find_echo(take).echo > PLAIN_ECHO):
                strong = _both_ways(*(_strong_frames(each, *WEAK[name]) for each in (take.frames, template)))
                gain = _final_cost(strong[0]) - _jumps(*strong, least)[name][0]
                edits[f"{name}_gain"] = min(edits[f"{name}_gain"], gain / CONFIRMED)
    order = (_cost(own, directions(template[::-1])) - best) / frames
    if order < SUSPECT_ORDER or best > SUSPECT_COST * frames:
        ratio = np.array([len(rival) for rival in rivals]) / frames
        near = np.flatnonzero((ratio > _RIVAL_LENGTHS[0]) & (ratio < _RIVAL_LENGTHS[1]))
        near = near[np.abs(np.log(ratio[near])).argsort(kind="stable")[:_MOST_RIVALS]]
        if totals := [_cost(own, rivals[k]) for k in near]:
            edits |= {"rival": near[np.argmin(totals)], "rival_lead": (best - min(totals)) / frames}
    return Reading(best / frames, order, length, **edits)


def _strong_frames(frames: Floats, tilt: float, least: float) -> Floats:
    """Return the frames whose c0 plus `tilt` times c1 reaches `least`, or else the strongest frame."""
    strength = frames[:, 0] + tilt * frames[:, 1]
    return np.asarray(frames[strength >= min(least, strength.max())])


def _both_ways(frames: Floats, template: Floats) -> tuple[Floats, Floats]:
    """Return the least costs of aligning a take with a template up to each cell, and from each cell on."""
    cost = 1 - directions(frames) @ directions(template).T
    return _accumulate(cost), _accumulate(np.ascontiguousarray(cost[::-1, ::-1]))[::-1, ::-1]


def _jumps(forward: Floats, backward: Floats, least: int) -> dict[str, tuple[float, int, int]]:
    """Return the best `_jump` back by `least` frames or more, and the best jump ahead by a word or more."""
    return {
        "repeat": _jump(forward, backward, least),
        "skip": _jump(forward[:, ::-1], backward[:, ::-1], SHORTEST_EDIT[0]),
    }


def worst_word(
    logs: Floats, words: Sequence[Sequence[int]], blank: int, space: int
) -> tuple[float, int, int]:
    """Align a text with a CTC recogniser's output, and return the worst word's score, index and frame.

    A frame's deficit is its best log-probability less that of the aligned symbol. A word's score is its total
    deficit over the root of its letters. A gap between words counts as a word of two letters, and is named by
    the word before it. The score is NaN if the text is too long for the audio, or the take too long to align.

    Args:
        logs: Shape (frames, symbols).
        words: The symbols of each word. An empty word matches anything, as a number must.
    """
    deficit = np.pad(logs.max(axis=1, keepdims=True) - logs, [(0, 0), (0, 1)])
    # Each state's symbol, and its part of the text: words are odd, and the gaps around them even.
    states = [(blank, 0)]
    for k, word in enumerate(words):
        states += [(symbol, 2 * k + 1) for letter in word or [-1] for symbol in (letter, blank)][:-1]
        states += [(symbol, 2 * k + 2) for symbol in (blank, space, blank)]
    symbols, parts = np.array(states).T
    if not len(symbols) // 2 < len(logs) < _MOST_CELLS / len(symbols):
        return np.nan, 0, 0
    steps = np.zeros((len(logs), len(symbols)), np.int8)
    path = np.empty(len(logs), np.int64)
    _viterbi(deficit, np.ascontiguousarray(symbols), np.full(len(symbols), np.inf), steps, path)
    own = deficit[np.arange(len(logs)), symbols[path]]
    letters = np.full(2 * len(words) + 1, 2)
    letters[1::2] = [len(word) or 1 for word in words]
    scores = np.bincount(parts[path], own, len(letters)) / np.sqrt(letters)
    worst = int(scores.argmax())
    return scores[worst], max(worst - 1, 0) // 2, int((own * (parts[path] == worst)).argmax())


@kernel
def _viterbi(deficit: Floats, symbols: Integers, total: Floats, steps: Integers, path: Integers) -> None:
    """Fill `path` with each frame's state on the CTC path of least deficit. `total` starts as infinite."""
    total[0] = 0
    for t in range(len(steps)):
        for s in range(len(symbols) - 1, -1, -1):
            # The blank between two different symbols may be skipped.
            for step in range(1, 3 if s > 1 and symbols[s] != symbols[s - 2] else min(s + 1, 2)):
                if total[s - step] < total[s]:
                    total[s], steps[t, s] = total[s - step], step
            total[s] += deficit[t, symbols[s]]
    s = len(symbols) - 1 - (total[-2] < total[-1])
    for t in range(len(steps) - 1, -1, -1):
        path[t] = s
        s -= steps[t, s]


def find_echo(take: DownsampledTake) -> Echo:
    """Find the two most similar stretches of a take, which suggest repeated words.

    Only deltas are compared, so sustained sounds are ignored. No template is needed.

    The stretches have `ECHO_FRAMES` frames, do not overlap, and lie in the first `MOST_FRAMES` frames. The
    result is their mean cosine and start times in seconds, or all NaN if the take is too short for two.
    """
    frames = take.frames[:MOST_FRAMES]
    if len(frames) <= 2 * ECHO_FRAMES + 2:
        return Echo()
    slopes = unit_length(frames[2:] - frames[:-2])
    similarity, first, second = _most_similar_stretches(slopes @ slopes.T, ECHO_FRAMES)
    return Echo(similarity, *(take.start[[first, second]] + STEP) / FRAME_RATE)


def _cost(own: Floats, template: Floats) -> float:
    """Return the total cost of the best alignment of a take with a template, both given as `directions`."""
    return _final_cost(_accumulate(1 - own @ template.T))


def _final_cost(forward: Floats) -> float:
    """Return the least cost in the last row of `forward`, with a penalty per template frame left over."""
    return float((forward[-1] + 3 * _PASS * np.arange(forward.shape[1])[::-1]).min())


@kernel
def _accumulate(cost: Floats) -> Floats:
    """Return the least accumulated cost of reaching each cell of `cost` (take frames, template frames).

    Each frame of the take advances by 0 to 3 template frames, with a penalty unless it advances by 1.
    """
    total, before = np.empty_like(cost), np.full(cost.shape[1] + 3, np.inf, np.float32)
    leap = np.float32(3) * _PASS
    for j in range(cost.shape[1]):
        total[0, j] = cost[0, j] + leap * j
    for i in range(1, len(cost)):
        for j in range(cost.shape[1]):
            before[j + 3] = total[i - 1, j]
        for j in range(cost.shape[1]):
            slow, quick = (
                min(before[j + 3] + _DWELL, before[j + 2]),
                min(before[j + 1] + _PASS, before[j] + leap),
            )
            total[i, j] = cost[i, j] + min(slow, quick)
    return total


@kernel
def _jump(forward: Floats, backward: Floats, least: int) -> tuple[float, int, int]:
    """Find the cheapest alignment that jumps back once, by at least `least` template frames.

    Return its total cost, the take frame after the jump, and the size of the jump.

    The cost is infinite if no such jump is possible.
    """
    best, row, size = np.inf, 0, 0
    for i in range(len(forward) - 1):
        rest, column = np.inf, 0
        for j in range(least, forward.shape[1]):
            if backward[i + 1, j - least] < rest:
                rest, column = backward[i + 1, j - least], j - least
            if forward[i, j] + rest < best:
                best, row, size = forward[i, j] + rest, i + 1, j - column
    return best, row, size


@kernel
def _most_similar_stretches(cosines: Floats, size: int) -> tuple[float, int, int]:
    """Find the two non-overlapping stretches of `size` frames with the highest mean cosine.

    `cosines` compares every frame with every other. Return the mean and the two start frames.
    """
    best, first, second = -np.inf, 0, 0
    sums = np.zeros(len(cosines), np.float32)
    for i in range(len(cosines) - size):
        for lag in range(size, len(cosines) - i):
            sums[lag] += cosines[i, i + lag] - (cosines[i - size, i - size + lag] if i >= size else 0)
            if i >= size - 1 and sums[lag] > best:
                best, first, second = sums[lag], i - size + 1, i - size + 1 + lag
    return best / size, first, second


def missing_takes(speaker: Integers, prompt: Integers) -> tuple[Integers, Integers]:
    """Infer each speaker's script, and return the speaker and prompt of each take that is missing from it.

    `speaker` and `prompt` describe the existing takes, and are numbered from 0. A script is the set of
    prompts that most readers of one prompt have read. A speaker is expected to read all of it if they have
    read a quarter of it, or little else. So groups may have different scripts, and some speakers a longer
    one.

    A script needs `FEWEST_READERS` readers and `_FEWEST_PROMPTS` prompts, and must be a fair share of what
    its readers read. The two arrays are empty if no script is found.
    """
    missing = [np.empty((2, 0), int)]
    if not len(speaker):
        return missing[0][0], missing[0][1]
    read = csr_array((np.ones(len(speaker), bool), (speaker, prompt))).astype(np.int32)
    readers_of = read.T.tocsr()
    own = read.sum(axis=1)
    waiting = read.sum(axis=0)
    failures = 0
    while waiting.max() >= FEWEST_READERS and failures < _MOST_FAILURES:
        readers = readers_of[[waiting.argmax()]].indices
        script = np.flatnonzero((2 * read[readers].sum(axis=0) > len(readers)) & (waiting > 0))
        waiting[script] = 0
        done = readers_of[script].sum(axis=0)
        # In a crowd, a few who read much have some prompts in common by chance.
        share = np.median(done[readers] / own[readers])
        if len(script) < _FEWEST_PROMPTS or share < (0.05 if len(readers) >= _MANY_READERS else 0.5):
            failures += 1
            continue
        owing = np.flatnonzero((done >= _BEGUN * len(script)) | (2 * done > own))
        rows, columns = np.nonzero(read[owing][:, script].toarray() == 0)
        missing.append(np.array([owing[rows], script[columns]]))
    speakers, prompts = np.hstack(missing)
    return speakers, prompts
