"""The numerical part of `check`: signal faults, comparison with other readings, and missing prompts.

The thresholds were chosen on the first half of the speakers of CREMA-D, the Speech Accent Archive and
speechocean762, with other planted faults than the benchmark's, and on unmodified takes of ARCTIC and Speech
Commands.

To compare a take with its prompt's template, each frame of the take is aligned with one frame of the
template, in order, at the cost of their cosine distance. The forward and backward accumulated costs then give
the cost of every single edit: stopping early, starting late, going back, or jumping ahead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.sparse import csr_array

from voicespace.acoustics.alignment import STEP, DownsampledTake, warp_to_template
from voicespace.acoustics.arrays import Floats, Integers, kernel, unit_length
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import runs

# A template needs a minimum number of readers, and gains little beyond the maximum.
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
    "skipped words": (0.9, 0.5),
}
# The limits for a lost start or end are multiplied by `CUT` if the file begins or ends within `CUT_DB` of the
# speech level, and by `HIDDEN` if the margin is long and noisy enough to hide a fading voice.
CUT = 0.5
HIDDEN = 2.8
CUT_DB = 14.0
# Without a template, such an end counts as cut off if it is `CUT_OVER_NOISE_DB` over the noise, or within
# `SURELY_CUT_DB` of the speech level.
CUT_OVER_NOISE_DB = 20.0
SURELY_CUT_DB = 3.0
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
# That margin is clipped to the range `LEVEL_DB` or `SNR_DB`.
DEVIATIONS = 3.0
LEVEL_DB = (14.0, 20.0)
SNR_DB = (12.0, 60.0)
# A level under `LOWEST_LEVEL` is too low in any corpus, and an SNR over `GOOD_SNR` is enough in any.
LOWEST_LEVEL = -55.0
GOOD_SNR = 20.0
# A take under `POOR_SNR` is noisy, and not just soft, if its noise exceeds the corpus's by `MORE_NOISE`: (dB,
# robust deviations).
POOR_SNR = 10.0
MORE_NOISE = (4.0, 2.0)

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
_WINDOWS = 96
_BINS = 128

# Two minutes of speech. The tables of such a take and its template need 200 MB.
MOST_FRAMES = 4000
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
    """Measurements of a waveform that reveal dropouts, clipping, a narrow band and cut-off ends."""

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


def examine(samples: Floats, rate: int, level: float, noise: float) -> SoundFaults:
    """Measure a take's dropouts, crest factor, band edge, and the power at its two ends.

    `level` and `noise` are the levels of the speech and of its background, in dBFS.

    The result has the number of dropouts, and the start and length of the longest. A take shorter than about
    60 ms gets the defaults of `SoundFaults`: no gaps, and NaN elsewhere.
    """
    size = max(rate // _BLOCKS_PER_SECOND, 2)
    if len(samples) < max(2 * _END * size, 2 * _BINS):
        return SoundFaults()
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1) + 1e-20
    floor = min(level - GAP_UNDER_SPEECH_DB, max(noise - GAP_UNDER_NOISE_DB, DITHER_DBFS))
    starts, lengths = (each * size / rate for each in _gaps(power / 10 ** (level / 10), floor - level))
    ranks = [int(share * len(samples)) for share in (0.985, 0.999)]
    high, highest = np.partition(np.abs(samples), ranks)[ranks]
    return SoundFaults(
        len(starts),
        starts[lengths.argmax()] if len(starts) else np.nan,
        lengths.max(initial=0),
        highest / high if high else np.nan,
        np.abs(samples).argmax() / rate,
        _cliff(samples) * rate / 2,
        *(10 * np.log10(end.mean()) for end in (power[:_END], power[-_END:])),
    )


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
    cost = 1 - own @ directions(template).T
    frames, length = cost.shape
    forward = _accumulate(cost)
    backward = _accumulate(np.ascontiguousarray(cost[::-1, ::-1]))[::-1, ::-1]
    whole = _final_cost(forward)
    edits = dict[str, float]()
    best = whole
    if length >= SENTENCE and frames > 1:
        least = int(np.clip(length // 6, *SHORTEST_EDIT))
        first = least + backward[0, least:].argmin()
        last = forward[-1, :-least].argmin()
        found = {
            "start": (backward[0, first], 0, first),
            "end": (forward[-1, last], 0, length - 1 - last),
            "repeat": _jump(forward, backward, least),
            "skip": _jump(forward[:, ::-1], backward[:, ::-1], least),
        }
        for name, (total, frame, size) in found.items():
            edits |= {f"{name}_gain": whole - total, f"{name}_share": size / length}
            if name in ("repeat", "skip"):
                edits[f"{name}_at"] = take.start[frame] / FRAME_RATE
            best = min(best, total)
    order = (_cost(own, directions(template[::-1])) - best) / frames
    if order < SUSPECT_ORDER or best > SUSPECT_COST * frames:
        ratio = np.array([len(rival) for rival in rivals]) / frames
        near = np.flatnonzero((ratio > _RIVAL_LENGTHS[0]) & (ratio < _RIVAL_LENGTHS[1]))
        near = near[np.abs(np.log(ratio[near])).argsort(kind="stable")[:_MOST_RIVALS]]
        if totals := [_cost(own, rivals[k]) for k in near]:
            edits |= {"rival": near[np.argmin(totals)], "rival_lead": (best - min(totals)) / frames}
    return Reading(best / frames, order, length, **edits)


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
