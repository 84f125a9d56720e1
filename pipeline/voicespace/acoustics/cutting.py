"""Find where each line of a script is read in a long recording, by DTW against synthetic speech.

The recording is divided at its pauses into *pieces*. A beam search explains each run of pieces as a reading
of a line, a false start or other speech. The synthetic *references* are then adapted to the speaker, and the
search is repeated. Scores are sums of frame similarities, and are treated as log probabilities.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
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
# A piece whose low frequencies stay this far under those of the speech is a breath or a click.
_BREATH_DB = 23
_PASSES = 4
_RIDGE = 15
# The costs of a piece of other speech, a false start or repeat, a line left out, and a jump to any line.
_OTHER = 4
_AGAIN = 6
_SKIP = 5
_JUMP = 12
# The search keeps this many states, within this much of the best score.
_BEAM = 8
_WIDTH = 25
# The frames at the start of a line by which it is looked up, when the reader has jumped.
_OPENING = 40
# A cut is doubtful under this fit, or if another explanation scores within this margin of the best.
_LEAST_FIT = 0.09
_MARGIN = 3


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


class _Match(NamedTuple):
    """The scores of the pieces up to `stop`, as a reading of one line and as a false start of it."""

    stop: int
    reading: float
    false_start: float
    fit: float


def find_speech(power: Floats) -> Speech:
    """Divide a recording at its pauses, given its mel band powers (frames, bands)."""
    from scipy import ndimage

    if not len(power):
        return Speech(np.empty((0, 2 * COEFFICIENTS), np.float32), np.zeros(1, int), np.empty(0), np.empty(0))
    level = 10 * np.log10(power.sum(axis=1))
    top = np.percentile(level[level >= level.max() - 70], 95)
    floor = ndimage.grey_opening(level, 4 * FRAME_RATE)
    first, stop = runs(merge_into_phrases(level > np.clip(floor + 8, top - 35, top - 10)))
    vowels = 10 * np.log10(power[:, 1:7].sum(axis=1))
    peaks = np.array([vowels[start:end].max() for start, end in zip(first, stop, strict=True)])
    is_speech = peaks > np.percentile(vowels[level > top - 35], 90) - _BREATH_DB
    first, stop = first[is_speech], stop[is_speech]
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
    firsts: dict[bytes, int] = {}
    original = [firsts.setdefault(frames.tobytes(), line) for line, frames in enumerate(synthetic)]
    usual_fit = 0.0
    jump = _JUMP
    for number in range(_PASSES):
        path, rivals = _search(_Matcher(speech, references, 0.3 * usual_fit), len(speech.start), jump)
        if not (readings := [arc for arc in path if arc.line >= 0]):
            return []
        usual_fit = float(np.median([arc.fit for arc in readings]))
        # In a session of retakes from all over the script, a jump is no surprise.
        jumps = sum(not -1 <= arc.line - arc.expected <= 2 for arc in readings)
        jump = _AGAIN if usual_fit > _LEAST_FIT and 4 * jumps > len(readings) else _JUMP
        if number < _PASSES - 1:
            # Lines with the same text share a reference, or the search would drift to the best copy.
            by_text = [arc._replace(line=original[arc.line]) for arc in readings]
            adapted = _adapt(speech, lines, references, by_text)
            references = [adapted[line] for line in original]

    middles = np.concatenate([[0], (speech.end[:-1] + speech.start[1:]) / 2, [duration]])
    starts = np.maximum(speech.start - _PADDING_SECONDS, middles[:-1]).round(2)
    ends = np.minimum(speech.end + _PADDING_SECONDS, middles[1:]).round(2)
    pauses = np.concatenate([[np.inf], speech.start[1:] - speech.end[:-1], [np.inf]])
    # The edges of the runs of pieces that belong to no line.
    loose_edges = {edge for arc in path if arc.line < 0 for edge in (arc.first, arc.stop)}
    cuts = {}
    for arc, following in zip_longest(readings, readings[1:]):
        length = (speech.edges[arc.stop] - speech.edges[arc.first]) / len(references[arc.line])
        longest_pause = pauses[arc.first + 1 : arc.stop].max(initial=0)
        is_loose = any(pauses[edge] < longest_pause for edge in loose_edges & {arc.first, arc.stop})
        doubts = {
            "the recording does not match its script, or the language is wrong": usual_fit < _LEAST_FIT,
            "the speech is a poor match for the text": arc.fit < _LEAST_FIT,
            "the speech is too long or too short for the text": abs(np.log(length)) > 0.45,
            "the next cut may be this line again": following and following.fit < usual_fit / 4,
            "other speech is close to the start or end": is_loose,
            "another start or end fits almost as well": any(
                _contradicts(r, arc, speech.edges) for r in rivals
            ),
        }
        doubt = next((f"{DOUBTFUL}: {doubt}" for doubt, applies in doubts.items() if applies), "")
        cuts[arc.line] = Cut(arc.line, starts[arc.first], ends[arc.stop - 1], doubt)
    return sorted(cuts.values())


def _contradicts(rival: _Arc, reading: _Arc, edges: Integers) -> bool:
    """Return whether an arc explains over 150 ms of a reading otherwise, or reads its line again later."""
    if rival.line == reading.line and rival.stop > reading.first:
        disputed = abs(edges[rival.first] - edges[reading.first]) + abs(
            edges[rival.stop] - edges[reading.stop]
        )
    else:
        disputed = edges[min(rival.stop, reading.stop)] - edges[max(rival.first, reading.first)]
    return bool(disputed * _STEP > 0.15 * FRAME_RATE)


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
    for scale in (1, 1.2):
        shift = np.array([np.interp(centres / scale, centres, band) for band in np.eye(BANDS)], np.float32)
        frames = (everything.reshape(-1, COEFFICIENTS) @ (dct.T @ shift @ dct)).reshape(everything.shape)
        lines = np.split(_standardise(frames), np.cumsum(list(map(len, synthetic)))[:-1])
        candidates += [(lines, [_stretch(line, pace) for line in lines]) for pace in paces]

    def score(references: list[Floats]) -> float:
        path, _ = _search(_Matcher(speech, references, 0), min(len(speech.start), 60), _JUMP)
        return sum(arc.score for arc in path)

    return max(candidates, key=lambda candidate: score(candidate[1]))


def _stretch(frames: Floats, factor: float) -> Floats:
    """Repeat or drop frames, so that there are `factor` times as many."""
    rows = np.linspace(0, len(frames), round(len(frames) * factor), endpoint=False)
    return np.asarray(frames[rows.astype(int)])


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
        return np.reshape(frames[near], (len(frames), 3 * frames.shape[1]))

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
        for line in rng.choice(self.lines, 60):
            rows = rng.integers(len(speech.frames)) + np.arange(len(references[line]))
            frames = speech.frames.take(rows, axis=0, mode="wrap")
            chance.append(self._align(frames, line)[-1, 0] / len(frames))
        self.strictness = strictness
        self.threshold = float(np.median(chance)) + strictness
        openings = [np.resize(self.references[line], (_OPENING, len(centre))) for line in self.lines]
        self.openings = np.stack(openings, axis=2)
        pauses = np.append(speech.start[1:] - speech.end[:-1], 1)
        self.pause_scores = (3.5 * np.log(pauses.clip(0.1, 1) / 0.4)).tolist()

    def _align(self, frames: Floats, line: int) -> Floats:
        """Return the DTW scores up to each frame, against the whole line and against its best prefix."""
        reference = self.references[line]
        scores = np.empty((len(frames), 2), np.float32)
        _warp(frames @ reference.T, np.empty((2, len(reference) + 3), np.float32), scores)
        return scores

    def matches(self, first: int, line: int) -> Iterator[_Match]:
        """Yield the match of a line with each run from piece `first` that is up to about twice as long."""
        edges = self.speech.edges
        length = len(self.references[line])
        last = max(edges.searchsorted(edges[first] + 2 * length + 10, "right") - 1, first + 1)
        if not length or edges[last] - edges[first] > 4 * length + 20:
            return
        scores = self._align(self.speech.frames[edges[first] : edges[last]], line)
        for stop, count in enumerate((edges[first + 1 : last + 1] - edges[first]).tolist(), first + 1):
            whole, prefix = (score - count * self.threshold for score in scores[count - 1].tolist())
            reading = whole - (math.log(count / length) / 0.2) ** 2 / 2 + self.pause_scores[stop - 1]
            yield _Match(
                stop, reading, prefix if count < length else -np.inf, whole / count + self.strictness
            )

    def look_up(self, first: int, due: int) -> list[int]:
        """Return the three lines of the script whose openings best match the speech from this piece on."""
        totals = np.full((_OPENING + 2, len(self.lines)), -np.inf, np.float32)
        totals[1] = 0
        for frame in self.speech.frames[self.speech.edges[first] :][: _OPENING * 3 // 4]:
            uneven = np.maximum(totals[2:], totals[:-2]) - 0.15
            totals[2:] = np.maximum(totals[1:-1], uneven) + frame @ self.openings
            totals[1] = -np.inf
        # Lines with one text score alike, and only the nearest is returned.
        nearest_first = np.argsort(np.abs(self.lines - due), kind="stable")
        _, ranked = np.unique(-totals.max(axis=0)[nearest_first].round(4), return_index=True)
        return [int(line) for line in self.lines[nearest_first[ranked[:3]]]]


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


def _cost_of_move(due: int, line: int, jump: int) -> int:
    """Return the cost of reading a line when the line `due` is next in the script."""
    if line >= due:
        return min(_SKIP * (line - due), jump)
    return _AGAIN if line == due - 1 else jump


def _search(matcher: _Matcher, count: int, jump: int) -> tuple[list[_Arc], list[_Arc]]:
    """Return the best explanation of `count` pieces, and the arcs of those that score within `_MARGIN` of it.

    A state is a piece and the line that is due there. The reader may repeat the last line, leave out lines,
    or go to any line of the script at the cost `jump`.
    """
    best: list[dict[int, float]] = [defaultdict(lambda: -np.inf) for _ in range(count + 1)]
    best[0][0] = 0.0
    arcs = []
    line_count = len(matcher.references)
    # Lines are looked up only beyond the last clear reading.
    explained = 0
    for first in range(count):
        states = sorted(best[first], key=best[first].__getitem__, reverse=True)[:_BEAM]
        states = [due for due in states if best[first][due] > best[first][states[0]] - _WIDTH]
        near = {due + step for due in states for step in (-1, 0, 1, 2)}
        found = {line: list(matcher.matches(first, line)) for line in sorted(near) if 0 <= line < line_count}
        for match in chain(*found.values()):
            if match.reading > _JUMP and match.fit > _LEAST_FIT:
                explained = max(explained, match.stop)
        if first >= explained:
            found |= {line: list(matcher.matches(first, line)) for line in matcher.look_up(first, states[0])}
        steps = [_Arc(first, first + 1, due, due, -_OTHER) for due in states]
        for line, matches in found.items():
            due = max(states, key=lambda due: best[first][due] - _cost_of_move(due, line, jump))
            cost = _cost_of_move(due, line, jump)
            steps += [_Arc(first, m.stop, due, line + 1, m.reading - cost, line, m.fit) for m in matches]
            if line in states:
                steps += [_Arc(first, m.stop, line, line, m.false_start - _AGAIN) for m in matches]
        for arc in steps:
            if arc.score > -2 * _WIDTH and arc.stop <= count:
                total = best[first][arc.expected] + arc.score
                best[arc.stop][arc.following] = max(best[arc.stop][arc.following], total)
                arcs.append(arc)

    # The best score from each state to the end.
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
