"""Find copies of a recording, and the ids and takes that must stay in one panel."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, components, join, starts_of, stream
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.data.audio import read_clips
from voicespace.data.corpus import Corpus, has_speech
from voicespace.data.descriptions import describe_takes, shows_voice
from voicespace.data.speakers import speaker_table
from voicespace.engine.building import Job, Recipe, build
from voicespace.identity import copies
from voicespace.identity.leaks import group_by_copies, mostly_copies
from voicespace.identity.tuning import LEAST_FINGERPRINT_COSINE, LEAST_WAVEFORM_MATCH
from voicestore.errors import InputError
from voicestore.inputs.audio import BadAudio
from voicestore.inputs.speakers import SAME_PERSON as SAME_PERSON
from voicestore.store import schema
from voicestore.store.results import Result, digest
from voicestore.store.utterances import CLIP, FrameReader, clips_of, raw_of
from voicestore.store.workspace import Workspace

_VERSION = 1
# Up to this many takes are all compared. More are divided into random cells, in `_DRAWS` different ways.
_MOST_IN_ONE_CELL = 16384
_DRAWS = 12
_FRAMES_A_TASK = 2**19
_FIRST_ROUND = 512
_FIRST_SHARE = 0.01
# A codec's delay, or another gain, changes a take's length or its speech by up to this many frames.
_SAME_LENGTH = 5
_PAUSE_WEIGHT = 0.25


def find_copies(corpus: Corpus) -> Result:
    """Return the `copies` result: the pairs of takes with speech, used or not, that are one recording.

    A pair whose audio is out of reach counts as a copy if its frames agree. Such a result is computed again
    when the audio returns.

    A current stored result is reused. Otherwise the takes are described and compared, and the result is
    stored.
    """
    workspace = corpus.workspace
    found = workspace.state("copies").current
    if (
        found
        and found.attrs["algorithm_version"] == _VERSION
        and not np.isnan(found.read("pair_waveform")).any()
    ):
        return found
    options = {"missing": digest(list(workspace.changes(corpus.features).gone))}
    descriptions = describe_takes(corpus)
    recipe = Recipe("copies", _VERSION, options, {"descriptions": descriptions})
    return build(workspace, recipe, partial(_confirm_candidates, corpus, descriptions))


def _confirm_candidates(corpus: Corpus, descriptions: Result, job: Job) -> xr.Dataset:
    """Return the `copies` dataset: the candidate pairs of takes that frames and waveforms confirm.

    Candidates are tested likeliest first, in rounds that double in size, until a round finds no pair whose
    frames agree. So the time follows the number of likely copies, and not the number of takes.

    Only the first `MOST_FRAMES` frames of a take are compared. A pair whose audio cannot be read is kept,
    with a notice and a `waveform` of NaN.
    """
    takes = corpus.takes
    spoken = np.flatnonzero(shows_voice(takes))
    candidates = _all_candidates(job, descriptions, spoken)
    takes = takes[[*CLIP, "first_frame", "speech_frames"]].assign(
        frames=takes.frames.clip(upper=copies.MOST_FRAMES),
        end=takes.end.mask(takes.frames > copies.MOST_FRAMES, takes.start + copies.MOST_FRAMES / FRAME_RATE),
    )
    rounds = [candidates[:0].assign(likeness=0.0, waveform=0.0)]
    done = 0
    size = max(_FIRST_ROUND, int(_FIRST_SHARE * len(spoken)))
    while len(pairs := candidates[done : done + size].sort_values(["first", "second"])):
        frames = takes.frames.to_numpy()[pairs.to_numpy()].sum(axis=1)
        batches = [batch for _, batch in pairs.groupby(starts_of(frames) // _FRAMES_A_TASK)]
        calls = [
            partial(_compare_pairs, corpus.features, takes.loc[np.unique(each)], each) for each in batches
        ]
        parts = job.parts(f"comparing, round {len(rounds)}", calls)
        rounds.append(pd.DataFrame(join([part.load() for part in parts])))
        if rounds[-1].empty:
            break
        done, size = done + size, done + size
    pairs = pd.concat(rounds)
    if unconfirmed := int(pairs.waveform.isna().sum()):
        job.notice(
            f"The audio of {unconfirmed:,} possible copies is out of reach, so they count as copies without "
            "a comparison of their waveforms. To confirm them, restore the corpus and run this command again."
        )
    return schema.from_tables("copies", {"pair": pairs[~(pairs.waveform < LEAST_WAVEFORM_MATCH)]})


def is_cut_short(copies: pd.DataFrame, by: list[str]) -> pd.Series:
    """Return which copies hold less of their recording than another copy with the same values of `by`.

    `copies` has the counts of `frames` and of `speech_frames`. Pauses count a little, because a cut moves
    the noise floor, and with it the amount of speech that is detected.

    Both the content and the length must differ from the fullest copy's by more than `_SAME_LENGTH` frames.
    """
    content = copies.speech_frames + _PAUSE_WEIGHT * (copies.frames - copies.speech_frames)
    fullest = content.groupby([copies[name] for name in by]).transform("idxmax")
    has_less = content[fullest].to_numpy() - content > _SAME_LENGTH
    has_other_length = (copies.frames - copies.frames[fullest].to_numpy()).abs() > _SAME_LENGTH
    return pd.Series(has_less & has_other_length)


def _all_candidates(job: Job, descriptions: Result, takes: Integers) -> pd.DataFrame:
    """Pair each take with the take that has the most similar fingerprint, most similar pair first.

    The columns `first` and `second` are positions in `features`. Pairs that are too dissimilar are omitted.

    The cosine must exceed `LEAST_FINGERPRINT_COSINE`. With more than `_MOST_IN_ONE_CELL` takes, the search is
    approximate. Two takes that are each other's best match are listed twice.
    """
    draws = [np.zeros(1, np.int64)] if len(takes) else []
    if len(takes) > _MOST_IN_ONE_CELL:
        rng = stream(job.recipe.seed, "cells")
        draws = [rng.choice(len(takes), math.isqrt(len(takes)), replace=False) for _ in range(_DRAWS)]
    best = np.full(len(takes), LEAST_FINGERPRINT_COSINE)
    match = np.full(len(takes), -1)
    calls = [partial(_nearest_fingerprints, descriptions, takes, pivots) for pivots in draws]
    for part in job.parts("looking for candidates", calls):
        found = part.load()
        match = np.where(found["cosine"] > best, found["match"], match)
        best = np.maximum(found["cosine"], best)
    rows = np.argsort(-best, kind="stable")[: np.sum(match >= 0)]
    return pd.DataFrame(np.sort(takes[np.column_stack([rows, match[rows]])]), columns=["first", "second"])


def _nearest_fingerprints(descriptions: Result, takes: Integers, pivots: Integers) -> Arrays:
    """Return the index (`match`) and `cosine` of each take's most similar fingerprint within its cell.

    `pivots` are the indices, among `takes`, of the centres of the cells.
    """
    sketches = descriptions.read("sketch")[takes]
    cosine, match = copies.nearest_fingerprints(sketches[:, :-1], sketches[:, -1].astype(np.float32), pivots)
    return {"cosine": cosine, "match": match}


def _compare_pairs(features: Result, takes: pd.DataFrame, pairs: pd.DataFrame) -> Arrays:
    """Return the pairs of takes whose MFCCs agree, with their similarity and their waveform match.

    The keys are `first`, `second`, `likeness` and `waveform`. The last is NaN if the audio cannot be read.
    """
    read_mfcc = FrameReader(features, "mfcc")
    read_speech = FrameReader(features, "is_speech")
    mfcc = {}
    is_speech = {}
    for take, *span in takes[["first_frame", "frames"]].sort_values("first_frame").itertuples():
        mfcc[take] = read_mfcc(*span)
        is_speech[take] = read_speech(*span)
    likeness = np.array(
        [copies.frame_similarity(mfcc[a], is_speech[a], mfcc[b]) for a, b in pairs.to_numpy()]
    )
    is_alike = likeness >= copies.least_similarity(takes.speech_frames[pairs["first"]].to_numpy())
    alike = pairs.to_numpy()[is_alike]
    samples = _read_waveforms(features, takes.loc[np.unique(alike)])
    match = [
        copies.waveform_match(samples[a], samples[b]) if a in samples and b in samples else np.nan
        for a, b in alike
    ]
    return {
        "first": alike[:, 0],
        "second": alike[:, 1],
        "likeness": likeness[is_alike],
        "waveform": np.array(match, float),
    }


def _read_waveforms(features: Result, takes: pd.DataFrame) -> dict[int, Floats]:
    """Return the samples of each take that can be read, by its position in `features`."""
    samples = {}
    # Without the s3 extra, a remote corpus cannot be read. A store's failure may pass, so it is raised.
    with suppress(InputError):
        for row, recording in read_clips(clips_of(takes, raw_of(features)), copies.WAVEFORM_RATE):
            if not isinstance(recording, BadAudio):
                samples[takes.index[row]] = recording.samples
    return samples


@dataclass(frozen=True)
class Ties:
    """The ids and takes that must not be divided between panels. Each set has two or more sorted ids.

    Attributes:
        audit: The audit that was used, for a recipe's inputs. None if there is none.
        people: The sets of ids that are one person.
        groups: The sets of ids to put in one panel: `people`, joined further where ids share a recording.
        original: For each take of `features`, the position of the take that it is a copy of, or its own.
            Spans of one file that overlap count as copies.
    """

    audit: Result | None
    people: list[list[str]]
    groups: list[list[str]]
    original: Integers

    def repeated(self, panel: Integers) -> Mask:
        """Return a mask of the takes to leave out, so that no recording is in two panels.

        A recording stays in its original's panel or, if that take is in none, in its first copy's.

        Args:
            panel: For each take of `features`, the number of its panel, or -1 if it is in none.
        """
        placed = np.flatnonzero(panel >= 0)
        placed = placed[np.argsort(self.original[placed] != placed, kind="stable")]
        recordings, first = np.unique(self.original[placed], return_index=True)
        recording_panel = np.full(len(panel), -1)
        recording_panel[recordings] = panel[placed[first]]
        return np.asarray((panel >= 0) & (panel != recording_panel[self.original]))


def find_ties(workspace: Workspace, table: xr.Dataset | None = None, corpus: Corpus | None = None) -> Ties:
    """Return the ids and takes that must share a panel, from the ingest, speaker table and any audit.

    Unused takes count too, since an export can include them.

    Args:
        table: Replaces the stored speaker table.
        corpus: The workspace's corpus, if the caller has opened it.

    Raises:
        StaleResult: The audit is out of date. To go on without it could let one person into two panels.
    """
    audit = workspace.find("audit")
    twins = np.empty((2, 0), object)
    copies = np.empty((2, 0), np.int64)
    if audit:
        twins = np.stack([audit.read("twin_speaker"), audit.read("twin_other")])[
            :, audit.read("twin_flagged")
        ]
        copies = np.stack([audit.read("copy_utterance"), audit.read("copy_of_utterance")])
        copies = copies[:, audit.read("copy_flagged")]
    if corpus is None and (features := workspace.find("features")):
        corpus = Corpus.as_ingested(workspace, features)
    if table is None:
        table = corpus.speaker_table if corpus else speaker_table(workspace)
    return Ties(audit, *_group_ids(corpus, twins, copies, table))


def _group_ids(
    corpus: Corpus | None, twins: np.ndarray, copies: Integers, table: xr.Dataset | None
) -> tuple[list[list[str]], list[list[str]], Integers]:
    """Group the ids that share a person or a recording, and return `people`, `groups` and `original`.

    See `Ties` for their meaning. `twins` and `copies` are the pairs that an audit flagged.

    Ids are one person if they are `twins`, share a value in the `SAME_PERSON` column of `table`, or have
    mostly the same recordings. Without a corpus, `original` is empty.

    Args:
        twins: Two rows of ids.
        copies: Two rows of positions in `features`: the copies, and their originals.
    """
    owners = np.empty(0, object)
    is_speech = np.empty(0, bool)
    original: Integers = np.empty(0, np.int64)
    if corpus:
        owners = corpus.takes.speaker.to_numpy()
        original = _find_originals(corpus, copies)
        is_speech = has_speech(corpus.takes).to_numpy()
    if table is not None and SAME_PERSON in table.coords:
        names = table[SAME_PERSON].to_series().replace("", np.nan).dropna()
        firsts = names.index.to_series().groupby(names).transform("first")
        twins = np.hstack([twins, np.array([firsts.index, firsts], object)])
    numbers, ids = pd.factorize(np.concatenate([twins.ravel(), owners[is_speech]]), sort=True)
    pairs = numbers[: twins.size].reshape(2, -1)
    speaker = numbers[twins.size :]
    person = components(len(ids), *np.hstack([pairs, mostly_copies(speaker, original[is_speech])]))
    group = group_by_copies(person, speaker, original[is_speech])
    # People who talk at once need not share a panel, since only their overlapping takes are at stake.
    if corpus:
        original = _join_overlapping(corpus.takes, original)
    return _list_groups(ids, person), _list_groups(ids, group), original


def _find_originals(corpus: Corpus, copies: Integers) -> Integers:
    """Return, for each take, the position of the original of its recording, which may be its own.

    Takes are one recording if `copies` pairs them or their samples are equal. The original is the take that
    the audit chose, or else the first.
    """
    samples = pd.factorize(corpus.fingerprints)[0]
    recording = components(len(samples), *samples[copies])[samples]
    order = np.argsort(~np.isin(np.arange(len(samples)), copies[1]), kind="stable")
    first = np.unique(recording[order], return_index=True)[1]
    return np.asarray(order[first][recording])


def _join_overlapping(takes: pd.DataFrame, original: Integers) -> Integers:
    """Return `original`, with takes that share over a frame of one file and channel as one recording."""
    spans = takes[takes.path.duplicated(keep=False)].sort_values(["path", "channel", "start"])
    track = [spans.path, spans.channel]
    reached = (spans.start + spans.duration).groupby(track).cummax().groupby(track).shift()
    later = np.flatnonzero(reached - spans.start > 1 / FRAME_RATE)
    recording = components(len(original), original[spans.index[later - 1]], original[spans.index[later]])
    return np.asarray(np.unique(recording, return_index=True)[1][recording[original]])


def _list_groups(ids: np.ndarray, number: Integers) -> list[list[str]]:
    """Return the sorted lists of ids that share a group `number`, omitting groups of one id."""
    shared = np.bincount(number)[number] > 1
    return sorted(pd.Series(ids[shared]).groupby(number[shared]).agg(list))
