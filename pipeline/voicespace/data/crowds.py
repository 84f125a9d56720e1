"""Find ids that are not people, as when folders are named for languages or words, from a sample of takes."""

import math
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.data.corpus import FRAME_COLUMNS, Corpus
from voicespace.data.descriptions import shows_voice
from voicespace.engine import cluster
from voicespace.identity.crowds import (
    Cues,
    cue_agreement,
    find_crowds,
    find_text_ids,
    similarity_within,
    take_cues,
)
from voicespace.identity.tuning import FEWEST_PAIRS, SAME_WORDING
from voicespace.identity.vectors import take_vector
from voicestore.errors import InputError, some
from voicestore.inputs.corpus.source import Pattern, other_patterns
from voicestore.store.results import ROOT, Result
from voicestore.store.utterances import column, read_frames

# The sample has the `_IDS` largest ids and up to `_IDS` typical ids.
_IDS = 24
# The most takes of one id, and the most frames of one take, in the sample.
_TAKES = 16
_FRAMES = 3000


class SuspectIds(NamedTuple):
    """The sampled ids that do not seem to be people.

    Attributes:
        is_most: Whether the sample shows that most of the ids are not people.
        message: A warning with the cause and the cure. It is empty if no id is suspect.
    """

    ids: Collection[str] = ()
    is_most: bool = False
    message: str = ""


def require_people(corpus: Corpus, confirmed: Collection[str]) -> None:
    """Raise `InputError` if most of the ids that are not `confirmed` are evidently not people.

    Ids that come from the user's `--pattern` are accepted.
    """
    if corpus.workspace.watched("features").settings.get("pattern"):
        return
    if (doubt := find_suspect_ids(corpus, confirmed)).is_most:
        raise InputError(f"{doubt.message} If the ids are people, confirm them with `split --trust-ids`.")


def crowd_warning(corpus: Corpus) -> str | None:
    """Return a warning about the ids that do not seem to be people, if a sample shows any."""
    return find_suspect_ids(corpus).message or None


def find_suspect_ids(corpus: Corpus, confirmed: Collection[str] = ()) -> SuspectIds:
    """Return the ids that seem to hold several people, judged from a sample of their takes.

    Ids that are `confirmed` are not tested. If another `--pattern` gives better ids, the message suggests it.

    An id is suspect if its takes have the same words in different voices, or differ as much as takes of
    different ids. Nothing is suspect if the sample has fewer than two ids or `FEWEST_PAIRS` pairs of takes.
    """
    features = corpus.features
    takes, typical = _sample_takes(corpus.takes, confirmed)
    number, ids = pd.factorize(takes.speaker)
    if len(ids) < 2 or _count_pairs(number) < FEWEST_PAIRS:
        return SuspectIds()
    call = partial(_describe, features, takes[["first_frame", "frames"]].to_numpy())
    ((vectors, cues),) = cluster.run("checking the ids", [call], needs=[features.path / ROOT])
    agreement = cue_agreement(cues, number)
    is_text = find_text_ids(agreement)
    pattern = None
    if np.nanmedian(agreement.wording) > SAME_WORDING:
        for text, rival in _rival_patterns(features, takes).items():
            if (
                _count_pairs(rival) >= FEWEST_PAIRS
                and (found := find_text_ids(agreement, cue_agreement(cues, rival))).any()
            ):
                is_text = found
                pattern = text
                break
    suspects = sorted(ids[is_text | find_crowds(*similarity_within(vectors, number))])
    if not suspects:
        return SuspectIds()

    # The largest ids are the likeliest to be crowds, so only the typical ids are counted.
    is_most = bool(typical.isin(suspects).mean() > 0.5)
    if is_most and not pattern:
        # Words are said by the same people, so a pattern that only divides the ids is no cure for them.
        rivals = _rival_patterns(features, takes).items()
        usable = ((text, rival) for text, rival in rivals if not is_text.any() or _crosses(rival, number))
        pattern = next(
            (text for text, rival in usable if not find_crowds(*similarity_within(vectors, rival)).any()),
            None,
        )
    cure = (
        "Give each person an id, in a manifest or with `voicespace group`, or leave them out with --ignore."
    )
    if pattern:
        cure = _suggest_pattern(features, pattern, are_texts=bool(is_text.any())) or cure
    subject = "speakers: their" if len(suspects) > 1 else "one speaker: its"
    symptom = (
        "have the same words in different voices" if is_text.any() else "differ as much as different ids' do"
    )
    message = (
        f"{some(suspects)} may not be {subject} takes {symptom}, so a split could put one person in two "
        f"panels. {cure}"
    )
    return SuspectIds(suspects, is_most, message)


def _sample_takes(takes: pd.DataFrame, confirmed: Collection[str]) -> tuple[pd.DataFrame, pd.Index]:
    """Return evenly spaced takes of the largest ids and of typical ids, and the typical ids.

    The typical ids are evenly spaced in order of size. Ids that are `confirmed` are skipped.

    There are up to `_IDS` ids of each sort, and up to `_TAKES` takes of each id. Only used takes with enough
    speech are sampled.
    """
    takes = takes.loc[takes.used & shows_voice(takes), FRAME_COLUMNS]
    by_size = takes.speaker.value_counts().index
    by_size = by_size[~by_size.astype(object).isin(set(confirmed))]
    typical = by_size[:: max(1, math.ceil(len(by_size) / _IDS))]
    takes = takes[takes.speaker.isin({*by_size[:_IDS], *typical})]
    by_id = takes.groupby("speaker").speaker
    is_sampled = by_id.cumcount() * _TAKES % by_id.transform("size") < _TAKES
    return takes[is_sampled].sort_values("first_frame"), typical


def _rival_patterns(features: Result, takes: pd.DataFrame) -> dict[str, Integers]:
    """Return the other patterns that fit the paths of these takes, each with the takes' speaker numbers."""
    paths = features.read("audio_path")[takes.index].tolist()
    patterns = other_patterns(paths, takes.speaker.tolist())
    return {text: pd.factorize(pd.Series(speakers))[0] for text, speakers in patterns.items()}


def _count_pairs(number: Integers) -> int:
    """Return the number of pairs of takes that have the same speaker number."""
    counts = np.bincount(number)
    return int(counts @ (counts - 1)) // 2


def _crosses(rival: Integers, number: Integers) -> bool:
    """Return whether some speaker of the `rival` numbering has takes under several of the present ids."""
    return bool(pd.Series(number).groupby(rival).nunique().max() > 1)


def _suggest_pattern(features: Result, pattern: str, *, are_texts: bool) -> str | None:
    """Return the advice to use a pattern, if it fits every file. Folders named for texts become prompts.

    Return None if some file would get no speaker. With `are_texts`, a pattern without a folder gets
    `{prompt}/` in front if the present ids are the files' folders.
    """
    paths = column(features, "audio_path")
    folders = paths.str.extract(r"([^/]*)/[^/]*$", expand=False)
    if are_texts and "/" not in pattern and folders.eq(column(features, "utterance_speaker")).all():
        pattern = "{prompt}/" + pattern
    speakers = Pattern(pattern).columns(paths.tolist())["speaker"]
    if speakers.eq("").any():
        return None
    count = speakers.nunique()
    return f"Judging by the file names, `ingest` with --pattern '{pattern}' gives {count:,} speakers."


def _describe(features: Result, spans: Integers) -> tuple[Floats, Cues]:
    """Return the voice vectors (takes, dims) and the cues of some takes, from the start of their speech.

    `spans` has a row of (first frame, frame count) for each take.
    """
    vectors = []
    cues = []
    for frames, spoken in read_frames(features, spans):
        first = spoken.argmax()
        rows = slice(first, first + _FRAMES)
        vectors.append(take_vector(frames[rows], spoken[rows]))
        cues.append(take_cues(frames[: rows.stop], spoken[: rows.stop]))
    return np.array(vectors), Cues(*map(np.array, zip(*cues, strict=True)))
