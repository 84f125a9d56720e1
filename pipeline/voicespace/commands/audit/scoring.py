"""Score how well each take fits its id, and how alike each pair of ids is, on the workers."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join, starts_of, unit_length
from voicespace.acoustics.dtw import Takes
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.data.corpus import FRAME_COLUMNS, Corpus, one_take_each
from voicespace.data.descriptions import describe_takes, shows_voice
from voicespace.data.matrices import SMALL_POOL, StoredMetric, metric_weight
from voicespace.data.speech import why_not_parallel
from voicespace.engine import cluster
from voicespace.engine.building import Job
from voicespace.identity import tuning, twins
from voicespace.identity.strays import (
    Fit,
    Strays,
    correct_for_few_takes,
    is_one_voice,
    nearest_others,
    own_cosines,
    score_strays,
    two_voices,
)
from voicespace.identity.tuning import FEWEST_TAKES
from voicespace.identity.twins import PairScores, RankedPairs, Readings, compare_readings, downsample_speech
from voicespace.identity.vectors import DIMS, Space, agreement, speaker_sums
from voicestore.errors import InputError, some
from voicestore.ids import Ids, key
from voicestore.inputs.embeddings import read_rows
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result
from voicestore.store.utterances import read_frames, vectors_of

_MOST_DIMS = 4096


def read_embeddings(path: UPath, takes: pd.DataFrame) -> Floats:
    """Read the user's embeddings, and return a unit vector for each take, or zeros if it has none.

    The file may identify a take by its name, with or without its speaker's id, or by the end of its path.
    Several vectors of one take are averaged.

    A name that matches no take, or several, is ignored. The longest vector allowed is `_MOST_DIMS`.

    Raises:
        InputError: The vectors are too long or not finite, or cover fewer than half of the takes.
    """
    rows = read_rows(path, whole_names=True)
    if rows.values.shape[1] > _MOST_DIMS:
        raise InputError(
            f"{path}: vectors of {rows.values.shape[1]} numbers are over the limit of {_MOST_DIMS}."
        )
    if not (finite := np.isfinite(rows.values).all(axis=1)).all():
        broken = some(np.array(rows.ids)[~finite])
        raise InputError(
            f"{path}: the vectors of {broken} hold NaN or infinity. Mend them, or leave them out."
        )
    bearers: defaultdict[str, set[int]] = defaultdict(set)
    for k, (speaker, own, file) in enumerate(zip(takes.speaker, takes.name, takes.path, strict=True)):
        for name in (own, *(f"{speaker}{joint}{own}" for joint in "/-_"), *_path_suffixes(file)):
            bearers[key(name)].add(k)
    vectors = np.zeros((len(takes), rows.values.shape[1]), np.float32)
    for name, values in zip(rows.ids, rows.values, strict=True):
        found = next((bearers[end] for end in map(key, _path_suffixes(name)) if end in bearers), set())
        if len(found) == 1:
            exact = values.astype(np.float64)
            vectors[min(found)] += unit_length(exact / (np.abs(exact).max() or 1))
    if 2 * np.count_nonzero(vectors.any(axis=1)) < len(takes):
        of_speakers = all(map(Ids(takes.speaker.unique()), rows.ids))
        raise InputError(
            f"{path}: its ids ({some(rows.ids, 3)}) name {'speakers, and ' * of_speakers}fewer than half of "
            f"the takes. Give a vector for each take, under a name such as {takes.path[0]}."
        )
    return unit_length(vectors)


def _path_suffixes(path: str) -> Iterator[str]:
    """Yield a path and each shorter suffix of its components, with and without the extension."""
    parts = path.replace("\\", "/").split("/")
    for end in ("/".join(parts[k:]) for k in range(len(parts))):
        yield from (end, posixpath.splitext(end)[0])


_FEWEST_TAKES_A_BLOCK = 512
_MOST_TAKES_A_BLOCK = 4096


class TakeBlock(NamedTuple):
    """All the takes of some speakers, and where their vectors are stored.

    Attributes:
        takes: Rows of `spoken_takes`, with their `utterance` and `number`.
        embeddings: A model's vectors for all takes, or the user's vectors for these takes.
    """

    takes: pd.DataFrame
    descriptions: Result
    embeddings: Result | Checkpoint | None

    def vectors(self) -> tuple[Floats, Integers]:
        """Return the takes' vectors, each followed by any embedding, and their speakers, numbered from 0."""
        utterance = self.takes.utterance.to_numpy()
        number = self.takes.number.to_numpy()
        columns = [vectors_of(self.descriptions, utterance, name="vector")]
        if isinstance(self.embeddings, Result):
            columns.append(vectors_of(self.embeddings, utterance))
        elif self.embeddings:
            columns.append(self.embeddings.load()["embedding"])
        return np.hstack(columns), number - number[0]


def spoken_takes(corpus: Corpus) -> tuple[pd.DataFrame, pd.Index]:
    """Return the used takes that are long enough to show a voice, sorted by speaker, and the speakers' ids.

    `utterance` is a take's position in `features`, and `number` is its speaker's index among the ids.

    `InputError` is raised if there is no such take.
    """
    takes = corpus.takes.loc[corpus.takes.used & shows_voice(corpus.takes), FRAME_COLUMNS]
    if takes.empty:
        raise InputError(
            "No speech was found in the recordings, so no voices can be compared. Listen to them."
        )
    takes = takes.sort_values("speaker", kind="stable").reset_index(names="utterance")
    number, ids = pd.factorize(takes.speaker)
    return takes.assign(number=number), pd.Index(ids)


def take_blocks(
    job: Job, corpus: Corpus, takes: pd.DataFrame, embeddings: Result | Floats | None
) -> list[TakeBlock]:
    """Divide the `spoken_takes` into blocks of whole speakers, one for each task.

    `embeddings` has a vector for each take of the corpus.

    It is a stored result, an array, or None for no embeddings. An array is saved to the job's checkpoints,
    block by block. The takes' spectral descriptions are computed first, unless they are stored.
    """
    descriptions = describe_takes(corpus)
    size = np.clip(len(takes) // 8, _FEWEST_TAKES_A_BLOCK, _MOST_TAKES_A_BLOCK)
    first_of_speaker = takes.number.searchsorted(takes.number)
    blocks = []
    for number, block in takes[["utterance", "number"]].groupby(first_of_speaker // size):
        if isinstance(embeddings, np.ndarray):
            # The user's vectors go through the scratch folder, to keep the scheduler's graph small.
            part = job.part(f"embeddings-{number}")
            part.save({"embedding": embeddings[block.utterance]})
            blocks.append(TakeBlock(block, descriptions, part))
        else:
            blocks.append(TakeBlock(block, descriptions, embeddings))
    return blocks


# The number of blocks from which the embeddings' weight is estimated.
_SAMPLE_BLOCKS = 10
# The number of takes with which an id is tested for two voices.
_SAMPLE_TAKES = 100
# Up to this many pairs of a take and a speaker, every take is compared with every speaker. Beyond it, only
# the takes that fit their own id worst are: at least this share of them, and a sample of the rest.
_MOST_PAIRS = 2e9
_LEAST_SHARE = 0.1
_FAIR_SAMPLE = 4096
_TAKES_AT_ONCE = 2048


class Band(NamedTuple):
    """A range of speaker numbers, and a checkpoint with the `sums` of each speaker's projected takes."""

    speakers: range
    part: Checkpoint


class IdScores(NamedTuple):
    """How consistent the takes of each id are with each other.

    Attributes:
        counts: The number of takes of each speaker.
        own: Each take's cosine with its speaker's other takes, as in `Fit`.
        divided: For each take of an id that can be divided into two voices: the id's `score`, and whether the
            take is in the `second` voice.
    """

    space: Space
    counts: Integers
    bands: Sequence[Band]
    own: Floats
    divided: pd.DataFrame


def score_ids(job: Job, blocks: Sequence[TakeBlock], side: int) -> IdScores:
    """Fit the vector space, score each take against its own id, and test each id for two voices.

    `side` is the largest number of speakers in a band.

    An id is tested for two voices only if it has `2 * FEWEST_TAKES` takes, and is not the only id.
    """
    (space,) = cluster.run("audit: fitting", [partial(_fit_space, blocks)])
    # A single id is not divided, because no other speakers show how much two people differ.
    calls = [partial(_score_block, block, space, blocks[-1].takes.number.max() > 0) for block in blocks]
    found = join([part.load() for part in job.parts("judging the ids", calls)])
    counts = found["counts"]
    bands = []
    for numbers in np.array_split(np.arange(len(counts)), math.ceil(len(counts) / side)):
        bands.append(Band(range(numbers[0], numbers[-1] + 1), job.part(f"band-{numbers[0]}")))
        bands[-1].part.save({"sums": found["sums"][numbers]})
    alike = float(found["agreement"][counts > 1].mean()) if counts.max() > 1 else 0.0
    own = correct_for_few_takes(found["own"], np.repeat(counts, counts), alike)
    divided = pd.DataFrame({name: found[name] for name in ("score", "second")}).dropna()
    return IdScores(space, counts, bands, own, divided)


def _fit_space(blocks: Sequence[TakeBlock]) -> Space:
    """Fit the vector space to these takes, weighting any embeddings by how well they separate speakers."""
    space = Space.fit(block.vectors() for block in blocks)
    if len(space.mean) > DIMS:
        vectors, speakers = zip(
            *(b.vectors() for b in blocks[:: len(blocks) // _SAMPLE_BLOCKS + 1]), strict=True
        )
        counts = np.concatenate([np.bincount(each) for each in speakers])
        space = space.fit_share(np.concatenate(vectors), np.repeat(np.arange(len(counts)), counts))
    return space


def _score_block(block: TakeBlock, space: Space, may_divide: bool) -> Arrays:
    """Return one block's speaker sums, each take's fit with its own id, and any division into two voices.

    With `may_divide` false, no id is tested for two voices.

    `counts`, `sums` and `agreement` have a row for each speaker. `own`, `score` and `second` have one for
    each take. `score` is NaN if the take's id was not divided, as when it has too few takes or two setups.
    """
    vectors, speaker = block.vectors()
    projected = space.project(vectors)
    counts, sums = speaker_sums(projected, speaker)
    score = np.full(len(vectors), np.nan)
    second = np.zeros(len(vectors), bool)
    pulls = space.pulls(vectors, speaker)
    own = own_cosines(projected, pulls, speaker)
    is_divisible = may_divide & (counts >= 2 * FEWEST_TAKES)
    for first, count in np.column_stack([starts_of(counts), counts])[is_divisible]:
        rows = slice(first, first + count)
        sample = vectors[rows][:: math.ceil(count / _SAMPLE_TAKES)]
        # Fitted with this id, the space would discount the very difference between its two people.
        without = space.without(sample)
        if voices := two_voices(without.project(sample)):
            score[rows] = voices.score
            second[rows] = voices.is_second(without.project(vectors[rows]))
            parts = [first + np.flatnonzero(second[rows] == side) for side in (False, True)]
            if voices.score > tuning.LEAST_MIXED_SCORE / 2 and is_one_voice(
                *(vectors[part] for part in parts)
            ):
                # Each take is judged by the takes of its own setup.
                score[rows] = np.nan
                for part in parts:
                    own[part] = own_cosines(projected[part], pulls[part], np.zeros(len(part), int))
    return {
        "counts": counts,
        "sums": sums.astype(np.float32),
        "agreement": agreement(counts, sums),
        "own": own,
        "score": score,
        "second": second,
    }


def find_strays(
    job: Job, blocks: Sequence[TakeBlock], id_scores: IdScores, person: Integers
) -> tuple[Fit, Strays]:
    """Compare takes with the other speakers, and return their fits and their scores as strays.

    `person` has a number for each speaker, which twins share. In a very large corpus, only the takes that fit
    their own id worst and a sample of the rest are compared.

    That applies beyond `_MOST_PAIRS` pairs of a take and a speaker.
    """
    candidates = np.argsort(id_scores.own, kind="stable")[: np.isfinite(id_scores.own).sum()]
    most = int(max(_MOST_PAIRS / len(person), _LEAST_SHARE * len(candidates)))
    sample, chosen = np.zeros((2, len(id_scores.own)), bool)
    step = 1 if most >= len(candidates) else math.ceil(len(candidates) / _FAIR_SAMPLE)
    sample[candidates[::step]] = True
    chosen[candidates[:most]] = True
    chosen |= sample
    people = job.part("people")
    people.save({"person": person})
    calls = [
        partial(
            _find_nearest_speakers, block, chosen[block.takes.index], id_scores.space, id_scores.bands, people
        )
        for block in blocks
    ]
    fit = Fit(id_scores.own, **join([part.load() for part in job.parts("judging the takes", calls)]))
    return fit, score_strays(fit, sample)


def _find_nearest_speakers(
    block: TakeBlock, chosen: Mask, space: Space, bands: Sequence[Band], people: Checkpoint
) -> Arrays:
    """Find the most similar other speaker for each chosen take of a block.

    Returns:
        That speaker (`like`), the cosine (`best`), and its `lead` over the next speaker, for each take. The
        last two are NaN for a take that is not chosen.
    """
    vectors, speaker = block.vectors()
    pulls = space.pulls(vectors, speaker)
    person = people.load()["person"]
    best, lead = np.full((2, len(chosen)), np.nan)
    like = np.zeros(len(chosen), np.int64)
    wanted = np.flatnonzero(chosen)
    for first in range(0, len(wanted), _TAKES_AT_ONCE):
        rows = wanted[first : first + _TAKES_AT_ONCE]
        directions = (unit_length(band.part.load()["sums"]) for band in bands)
        best[rows], lead[rows], like[rows] = nearest_others(
            space.project(vectors[rows]),
            pulls[rows],
            block.takes.number.to_numpy()[rows],
            directions,
            person,
        )
    return {"best": best, "lead": lead, "like": like}


# Readings and distances take a hundred times as long as the vectors, and are used up to this many speakers.
MOST_COMPARED = SMALL_POOL
# The most speakers on a side of a tile, with readings and without.
SIDE = 512
WIDE_SIDE = 2048

_FEWEST_READERS = 5
_TASKS = 256
_MOST_TILES_A_TASK = 16


def choose_readings(job: Job, features: Result, takes: pd.DataFrame) -> pd.DataFrame:
    """Choose each speaker's takes of the most widely read prompts, for comparison by DTW.

    Each row gets a prompt number, `unit`, and the `share` of its frames to align. No takes are chosen if the
    takes of a prompt do not seem to share their words.

    A speaker gives one take each of up to `tuning.READ_PROMPTS` prompts. A prompt needs `_FEWEST_READERS`
    readers, and a median of `tuning.FEWEST_READ_FRAMES` frames of speech.
    """
    chosen = one_take_each(takes)
    chosen = chosen.assign(readers=chosen.groupby("prompt").speaker.transform("size"))
    lengths = chosen.groupby("prompt").speech_frames.transform("median")
    chosen = chosen[(chosen.readers >= _FEWEST_READERS) & (lengths >= tuning.FEWEST_READ_FRAMES)]
    if reason := why_not_parallel(features, chosen, job.recipe.seed):
        job.notice(f"Readings are not compared, since {reason}.")
        chosen = chosen[:0]
    chosen = chosen.sort_values(["readers", "prompt"], ascending=[False, True])
    chosen = chosen.groupby("speaker").head(tuning.READ_PROMPTS)
    chosen = chosen[chosen.duplicated("prompt", keep=False)].sort_index()
    # Align the same fraction of every reading, so that they end on the same word. Very long takes are capped.
    share = np.minimum(
        tuning.READ_FRAMES / lengths[chosen.index], 3 * tuning.READ_FRAMES / chosen.speech_frames
    )
    return chosen.assign(unit=pd.factorize(chosen.prompt, sort=True)[0], share=np.minimum(share, 1))


def find_twins(
    job: Job,
    features: Result,
    id_scores: IdScores,
    readings: pd.DataFrame,
    metrics: Sequence[Result],
    ids: pd.Index,
    beyond: int,
) -> tuple[RankedPairs, float]:
    """Score all pairs of ids as possibly one person, and return the best pairs and the threshold.

    The pairs are all that pass the threshold, and the next `beyond` pairs. `readings` is from
    `choose_readings`.

    With fewer than `twins.FEWEST_SPEAKERS` ids, only the speakers' vectors are compared. The best `beyond`
    pairs are then returned, with the fixed threshold `tuning.AS_ALIKE`.
    """
    if len(ids) < twins.FEWEST_SPEAKERS:
        scores = twins.small_corpus_scores(id_scores.counts, id_scores.bands[0].part.load()["sums"])
        return twins.best_pairs(scores, 0, 0, beyond), tuning.AS_ALIKE
    bands = id_scores.bands
    if len(readings) or metrics:
        rows = np.array([pd.Index(metric.read("speaker")).get_indexer(ids) for metric in metrics], np.int64)
        rows = rows.reshape(len(metrics), len(ids))
        calls = [
            partial(_add_readings, band, features, readings[readings.number.isin(band.speakers)], rows)
            for band in bands
        ]
        parts = job.parts("downsampling the readings", calls)
        bands = [band._replace(part=part) for band, part in zip(bands, parts, strict=True)]
    tiles = list(combinations_with_replacement(bands, 2))
    # The threshold needs twice as many pairs as there are speakers. A tile keeps eight times its share of
    # them, and has room besides for each of its speakers to be a twin.
    needed = 2 * len(ids) + 1 + beyond
    kept = min(needed, 8 * needed // len(tiles) + len(bands[0].speakers) + beyond)
    size = min(math.ceil(len(tiles) / _TASKS), _MOST_TILES_A_TASK)
    calls = [
        partial(_best_pairs, tiles[first : first + size], metrics, id_scores.space.share, kept)
        for first in range(0, len(tiles), size)
    ]
    found: list[RankedPairs] = []
    for part in job.parts("comparing the speakers", calls):
        found.append(RankedPairs._make(map(part.load().get, RankedPairs._fields)))
        if sum(len(each.scores) for each in found) > 4 * needed:
            found = [twins.merge_pairs(found, needed)]
    pairs = twins.merge_pairs(found, needed)
    threshold = twins.twin_threshold(pairs, len(ids))
    return twins.merge_pairs([pairs], int(np.sum(pairs.scores > threshold)) + beyond), threshold


def _add_readings(band: Band, features: Result, readings: pd.DataFrame, rows: Integers) -> Arrays:
    """Return a band's `sums`, with its downsampled readings and its speakers' `rows` in each metric.

    The readings' frames are concatenated in `outline`. Each reading has its length in `steps`, its `speaker`
    counted from the band's start, and its prompt number in `unit`.
    """
    takes = read_frames(features, readings[["first_frame", "frames"]].to_numpy())
    outlines = [
        downsample_speech(mfcc, is_speech, share)
        for (mfcc, is_speech), share in zip(takes, readings.share, strict=True)
    ]
    return band.part.load() | {
        "rows": rows[:, band.speakers],
        "outline": np.concatenate([np.empty((0, COEFFICIENTS - 1), np.float32), *outlines]),
        "steps": np.array([len(each) for each in outlines], np.int64),
        "speaker": readings.number.to_numpy() - band.speakers.start,
        "unit": readings.unit.to_numpy(),
    }


def _best_pairs(
    tiles: Sequence[tuple[Band, Band]], metrics: Sequence[Result], share: float, kept: int
) -> Arrays:
    """Score the speaker pairs in these tiles, and return the best `kept` of each as `RankedPairs` arrays."""
    found = [
        twins.best_pairs(_score_tile(a, b, metrics, share), a.speakers.start, b.speakers.start, kept)
        for a, b in tiles
    ]
    return twins.merge_pairs(found, kept * len(tiles))._asdict()


def _score_tile(a: Band, b: Band, metrics: Sequence[Result], share: float) -> PairScores:
    """Score every speaker of band `a` against every speaker of band `b`, as possibly the same person.

    The score combines spectral vectors, embeddings, DTW between readings, and the stored metrics. `share` is
    the weight of the embeddings, as in `Space`.
    """
    is_diagonal = a == b
    first = a.part.load()
    second = b.part.load()

    def mask_unknown(distance: Floats, rows: Mask | np.bool_, columns: Mask | np.bool_) -> Floats:
        """Set to NaN, in place, the rows and columns that have no data, and each speaker's own entry."""
        distance[~rows] = np.nan
        distance[:, ~columns] = np.nan
        if is_diagonal:
            np.fill_diagonal(distance, np.nan)
        return distance

    sources = []
    ours, theirs = (np.hsplit(side["sums"], [DIMS]) for side in (first, second))
    for x, y, weight in zip(
        ours, theirs, (tuning.VECTORS_WEIGHT, tuning.EMBEDDINGS_WEIGHT * share), strict=True
    ):
        if weight:
            distance = mask_unknown(unit_length(-x) @ unit_length(y).T, x.any(axis=1), y.any(axis=1))
            sources.append(twins.neighbour_scores(distance, weight))
    if len(first.get("unit", ())) and len(second["unit"]):
        own = _unpack_readings(first)
        cost, frames = compare_readings(
            own, own if is_diagonal else _unpack_readings(second), sources[0].scores.shape
        )
        distance = mask_unknown(cost, frames.any(axis=1), frames.any(axis=0))
        sources.append(twins.residual_scores(distance, np.minimum(frames / tuning.FULL_FRAMES, 1)))
    of_metrics = []
    for k, metric in enumerate(metrics):
        rows = first["rows"][k]
        columns = second["rows"][k]
        distance = StoredMetric(metric).block(rows.clip(0), columns.clip(0))
        of_metrics.append(
            twins.neighbour_scores(mask_unknown(distance, rows >= 0, columns >= 0), metric_weight(metric))
        )
    if of_metrics:
        # The metrics count as one source, since they mostly say the same.
        scores, weights = twins.combine(of_metrics)
        sources.append(twins.standardise(scores, np.asarray(tuning.MATRICES_WEIGHT * np.minimum(weights, 1))))
    return twins.combine(sources)


def _unpack_readings(band: Arrays) -> Readings:
    """Convert a band's stored arrays to the `Readings` that DTW compares."""
    takes = Takes(band["outline"], starts_of(band["steps"]), band["steps"])
    return Readings(takes, band["speaker"], band["unit"])
