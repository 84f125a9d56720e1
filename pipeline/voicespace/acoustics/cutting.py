"""Find where each line of a script is read in a long recording, by DTW against synthetic speech.

The recording is divided at its pauses into *pieces*. A beam search explains each run of pieces as a reading
of a line, a false start or other speech. The synthetic *references* are then adapted to the speaker, and the
search is repeated. Scores are sums of frame similarities, and are treated as log probabilities.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.alignment import average_frames, warping_path
from voicespace.acoustics.arrays import Floats, Integers, kernel, unit_length
from voicespace.acoustics.mfcc import BANDS, COEFFICIENTS, FRAME_RATE, band_centres, cepstra, cosines
from voicespace.acoustics.speech import merge_into_phrases, runs

DOUBTFUL = "doubtful cut"

# The search's frames are means of this many frames of 10 ms.
_STEP = 3
_PADDING_SECONDS = 0.3
_PASSES = 3
_RIDGE = 30
# The costs of other speech for each piece, of a false start or repeat, and of leaving out one line.
_OTHER = 3
_AGAIN = 6
_SKIP = 5
_JUMP = 12
_BEAM = 8
_WIDTH = 25
# The frames at the start of a line by which it is looked up, when the reader has jumped.
_OPENING = 40
# A cut is doubtful if another explanation scores within this margin of the best.
_MARGIN = 2.0
# Under this median fit, the script or its language is wrong.
_LEAST_FIT = 0.08
_SCALES = (1, 1.2)
_TRIAL = 100
_T0 = 0.0
_T1 = 0.03
_LEN = 0.25
_PAUSE = 3.5
_WEAK = 0.5


class Speech(NamedTuple):
    """The speech of a recording without its pauses.

    Attributes:
        frames: MFCCs and their deltas, every 30 ms.
        edges: Piece k is `frames[edges[k] : edges[k + 1]]`.
        start: With `end`, the time of each piece in the recording, in seconds.
    """

    frames: Floats
    edges: Integers
    start: Floats
    end: Floats


class Cut(NamedTuple):
    """A line's index, the span of its last reading in seconds, and why that is doubtful, or ""."""

    line: int
    start: float
    end: float
    doubt: str


class _Arc(NamedTuple):
    """A step of the search, which explains the pieces from `first` up to `stop`.

    `line` is the line that they read, or -1. `expected` and `following` are the line that is due before and
    after the step. `fit` is a reading's similarity for each frame, over that of chance.
    """

    first: int
    stop: int
    expected: int
    following: int
    score: float
    line: int = -1
    fit: float = 0.0


def find_speech(power: Floats) -> Speech:
    """Divide a recording at its pauses, given its mel band powers (frames, bands)."""
    from scipy import ndimage

    if not len(power):
        return Speech(np.empty((0, 2 * COEFFICIENTS), np.float32), np.zeros(1, int), np.empty(0), np.empty(0))
    level = 10 * np.log10(power.sum(axis=1))
    top = np.percentile(level[level >= level.max() - 70], 95)
    floor = ndimage.grey_opening(level, 4 * FRAME_RATE)
    first, stop = runs(merge_into_phrases(level > np.clip(floor + 8, top - 35, top - 10)))
    # The floor makes digital silence and room noise look alike.
    frames = cepstra(power + np.float32(10 ** (top / 10 - 5)))
    deltas = ndimage.correlate1d(frames, [-2, -1, 0, 1, 2], axis=0)
    edges = np.append(0, np.cumsum(-((first - stop) // _STEP)))
    means = average_frames(np.hstack([frames, deltas]), first, stop - first, _STEP)
    return Speech(means, edges, (first + 1) / FRAME_RATE, (stop + 1) / FRAME_RATE)


def cut(speech: Speech, synthetic: Sequence[Floats], duration: float) -> list[Cut]:
    """Return the last reading of each line that is found in a recording, in the order of the lines.

    `synthetic` has the `frames` of each line's synthetic speech. `duration` is in seconds.
    """
    if not len(speech.frames) or not any(map(len, synthetic)):
        return []
    speech = speech._replace(frames=_standardise(speech.frames))
    lines, references = _choose_voice(speech, synthetic)
    for number in range(_PASSES):
        path, rivals = _search(_Matcher(speech, references, _T1 if number else _T0), len(speech.start))
        if not (readings := [arc for arc in path if arc.line >= 0]):
            return []
        if number < _PASSES - 1:
            references = _adapt(speech, lines, references, readings)

    middles = np.concatenate([[0], (speech.end[:-1] + speech.start[1:]) / 2, [duration]])
    starts = np.maximum(speech.start - _PADDING_SECONDS, middles[:-1]).round(2)
    ends = np.minimum((speech.end + _PADDING_SECONDS).round(2), middles[1:].round(2))
    usual = np.median([arc.fit for arc in readings])
    cuts = {}
    for arc in readings:
        doubt = ""
        if usual < _LEAST_FIT:
            doubt = "the recording does not match its script, or the language is wrong"
        elif arc.fit < usual * _WEAK:
            doubt = "the speech is a poor match for the text"
        elif any(_contradicts(rival, arc) for rival in rivals):
            doubt = "another start or end fits almost as well"
        cuts[arc.line] = Cut(
            arc.line, starts[arc.first], ends[arc.stop - 1], doubt and f"{DOUBTFUL}: {doubt}"
        )
    return sorted(cuts.values())


def _contradicts(rival: _Arc, reading: _Arc) -> bool:
    """Return whether an arc explains a reading's pieces otherwise, or reads its line again later."""
    if rival.line == reading.line:
        return rival.stop > reading.first and rival[:2] != reading[:2]
    return rival.first < reading.stop and rival.stop > reading.first


def _standardise(frames: Floats) -> Floats:
    """Standardise each coefficient, weight the low orders and the deltas most, and scale to unit length."""
    weights = np.outer([1, 1.3], np.arange(1, COEFFICIENTS + 1) ** -0.35).ravel().astype(np.float32)
    return unit_length((frames - frames.mean(axis=0)) / (frames.std(axis=0) + 1e-6) * weights)


def _choose_voice(speech: Speech, synthetic: Sequence[Floats]) -> tuple[list[Floats], list[Floats]]:
    """Return the standardised lines, unstretched and stretched, that best explain the recording's start.

    A man's and a child's formants are tried, at a usual pace and at the pace that would fill the recording.
    """
    everything = np.concatenate(synthetic)
    filling = len(speech.frames) / len(everything) / 1.1
    paces = [1.25] if 1 < filling < 1.5 else [1.25, filling if 1 < filling < 5 else 2]
    centres = band_centres(16000)
    dct = cosines(BANDS)[:, :COEFFICIENTS]
    candidates = []
    for scale in _SCALES:
        shift = np.array([np.interp(centres / scale, centres, band) for band in np.eye(BANDS)], np.float32)
        frames = (everything.reshape(-1, COEFFICIENTS) @ (dct.T @ shift @ dct)).reshape(everything.shape)
        lines = np.split(_standardise(frames), np.cumsum(list(map(len, synthetic)))[:-1])
        candidates += [(lines, [_stretch(line, pace) for line in lines]) for pace in paces]

    def score(references: list[Floats]) -> float:
        path, _ = _search(_Matcher(speech, references, _T0), min(len(speech.start), _TRIAL))
        return sum(arc.score for arc in path)

    return max(candidates, key=lambda candidate: score(candidate[1]))


def _stretch(frames: Floats, factor: float) -> Floats:
    """Repeat or drop frames, so that there are `factor` times as many."""
    return frames[np.linspace(0, len(frames), round(len(frames) * factor), endpoint=False).astype(int)]


def _adapt(
    speech: Speech, lines: list[Floats], references: list[Floats], readings: list[_Arc]
) -> list[Floats]:
    """Return references at the speaker's pace and in their voice, by ridge regression on the readings.

    A line's own readings are left out of its regression, which would otherwise confirm its own mistakes.
    """
    spoken = {arc.line: speech.frames[speech.edges[arc.first] : speech.edges[arc.stop]] for arc in readings}
    pace = np.clip(np.median([len(own) / len(lines[line]) for line, own in spoken.items()]), 0.7, 5)

    def context(frames: Floats) -> Floats:
        near = (np.arange(len(frames))[:, None] + [-2, 0, 2]).clip(0, len(frames) - 1)
        return frames[near].reshape(len(frames), 3 * frames.shape[1])

    inputs = [context(_stretch(line, pace)) for line in lines]
    aligned = {}
    for line, own in spoken.items():
        nearest = warping_path(own, references[line]).nearest()
        aligned[line] = inputs[line][nearest * len(inputs[line]) // len(references[line])]
    width = speech.frames.shape[1]
    # With few readings, the map stays near the identity.
    gram = _RIDGE * np.eye(3 * width) + sum(x.T @ x for x in aligned.values())
    cross = _RIDGE * np.eye(3 * width, width, -width) / 2 + sum(aligned[k].T @ spoken[k] for k in spoken)
    adapted = []
    for line, frames in enumerate(inputs):
        x = aligned.get(line, frames[:0])
        mapping = np.linalg.solve(gram - x.T @ x, cross - x.T @ spoken.get(line, speech.frames[:0]))
        adapted.append(unit_length(frames @ mapping).astype(np.float32))
    return adapted


class _Matcher:
    """Scores runs of pieces against the references. A fit of `strictness` scores 0."""

    def __init__(self, speech: Speech, references: list[Floats], strictness: float) -> None:
        self.speech = speech
        centre = np.concatenate(references).mean(axis=0)
        self.references = [line - centre for line in references]
        self.lines = np.flatnonzero(list(map(len, references)))
        rng = np.random.default_rng(0)
        chance = []
        for line in rng.choice(self.lines, 100):
            rows = rng.integers(len(speech.frames)) + np.arange(len(references[line]))
            frames = speech.frames.take(rows, axis=0, mode="wrap")
            chance.append(self._align(frames, line)[-1, 0] / len(frames))
        self.strictness = strictness
        self.threshold = np.median(chance) + strictness
        openings = [np.resize(self.references[line], (_OPENING, len(centre))) for line in self.lines]
        self.openings = np.stack(openings, axis=2)
        pauses = np.append(speech.start[1:] - speech.end[:-1], 1)
        self.pause_scores = _PAUSE * np.log(pauses.clip(0.1, 1) / 0.4)

    def _align(self, frames: Floats, line: int) -> Floats:
        """Return the DTW scores up to each frame, against the whole line and against its best prefix."""
        reference = self.references[line]
        scores = np.empty((len(frames), 2), np.float32)
        _warp(frames @ reference.T, np.empty((2, len(reference) + 3), np.float32), scores)
        return scores

    def matches(self, first: int, line: int) -> Iterator[tuple[int, float, float, float]]:
        """Yield for each run from piece `first` its stop, its scores as reading and false start, and fit."""
        edges = self.speech.edges
        length = len(self.references[line])
        last = max(edges.searchsorted(edges[first] + 2 * length + 10, "right") - 1, first + 1)
        if not length or edges[last] - edges[first] > 4 * length + 20:
            return
        scores = self._align(self.speech.frames[edges[first] : edges[last]], line)
        for stop in range(first + 1, last + 1):
            count = edges[stop] - edges[first]
            whole, prefix = scores[count - 1] - count * self.threshold
            reading = whole - np.log(count / length) ** 2 / (2 * _LEN**2) + self.pause_scores[stop - 1]
            yield (
                stop,
                float(reading),
                float(prefix) if count < length else -np.inf,
                whole / count + self.strictness,
            )

    def look_up(self, first: int) -> list[int]:
        """Return the three lines of the script whose openings best match the speech from this piece on."""
        totals = np.full((_OPENING + 2, len(self.lines)), -np.inf, np.float32)
        totals[1] = 0
        for frame in self.speech.frames[self.speech.edges[first] :][: _OPENING * 3 // 4]:
            totals[2:] = (
                np.maximum(totals[1:-1], np.maximum(totals[2:], totals[:-2]) - 0.15) + frame @ self.openings
            )
            totals[1] = -np.inf
        return self.lines[np.argsort(-totals.max(axis=0), kind="stable")[:3]].tolist()


@kernel
def _warp(similarity: Floats, totals: Floats, scores: Floats) -> None:
    """Fill `scores` for `_Matcher._align`. Each frame advances the reference by 0 to 3 frames, best by 1."""
    totals[:] = -1e4
    totals[0, 2] = 0
    for t in range(len(similarity)):
        before, now = totals[t % 2], totals[1 - t % 2]
        for j in range(similarity.shape[1]):
            uneven = max(max(before[j + 3], before[j + 1]), before[j] - np.float32(0.3)) - np.float32(0.15)
            now[j + 3] = max(before[j + 2], uneven) + similarity[t, j]
        totals[0, 2] = -1e4
        best = now[3]
        for j in range(3, len(now)):
            best = max(best, now[j])
        scores[t, 0] = now[-1]
        scores[t, 1] = best


def _search(matcher: _Matcher, count: int) -> tuple[list[_Arc], list[_Arc]]:
    """Return the best explanation of `count` pieces, and the arcs of those that score within `_MARGIN` of it.

    A state is a piece and the line that is due there. The reader may repeat the last line, leave out lines,
    or jump to any line of the script.
    """
    best: list[dict[int, float]] = [defaultdict(lambda: -np.inf) for _ in range(count + 1)]
    best[0][0] = 0.0
    arcs = []
    explained = 0
    for first in range(count):
        states = sorted(best[first], key=best[first].__getitem__, reverse=True)[:_BEAM]
        states = [due for due in states if best[first][due] > best[first][states[0]] - _WIDTH]
        near = {due + step for due in states for step in (-1, 0, 1, 2)}
        found = {
            line: list(matcher.matches(first, line)) for line in near if 0 <= line < len(matcher.references)
        }
        clear = [
            stop
            for own in found.values()
            for stop, score, _, fit in own
            if score > _JUMP and fit > _LEAST_FIT
        ]
        explained = max([explained, *clear])
        if first >= explained:
            found |= {line: list(matcher.matches(first, line)) for line in matcher.look_up(first)}
        steps = [_Arc(first, first + 1, due, due, -_OTHER) for due in states]
        for line, own in found.items():
            costs = {
                due: _AGAIN if due == line + 1 else min(_SKIP * (line - due), _JUMP) if line >= due else _JUMP
                for due in states
            }
            due = max(states, key=lambda due: best[first][due] - costs[due])
            for stop, reading, false_start, fit in own:
                steps.append(_Arc(first, stop, due, line + 1, reading - costs[due], line, fit))
                if line in states:
                    steps.append(_Arc(first, stop, line, line, false_start - _AGAIN))
        for arc in steps:
            if arc.score > -2 * _WIDTH and arc.stop <= count:
                total = best[first][arc.expected] + arc.score
                best[arc.stop][arc.following] = max(best[arc.stop][arc.following], total)
                arcs.append(arc)

    rest = defaultdict(lambda: -np.inf, {(count, due): 0.0 for due in best[count]})
    choice = {}
    rivals = []
    top = max(best[count].values())
    for arc in reversed(arcs):
        total = arc.score + rest[arc.stop, arc.following]
        if total > rest[arc.first, arc.expected]:
            rest[arc.first, arc.expected] = total
            choice[arc.first, arc.expected] = arc
        if best[arc.first][arc.expected] + total > top - _MARGIN:
            rivals.append(arc)
    path = [choice[0, 0]]
    while path[-1].stop < count:
        path.append(choice[path[-1].stop, path[-1].following])
    return path, rivals
