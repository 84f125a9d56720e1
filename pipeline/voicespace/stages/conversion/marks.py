"""The two marks that `evaluate` sets similarity between: other people's speech, and the target's own."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.stages.conversion.speaker_pair import SpeakerPair
from voicespace.stages.shared.corpus import FRAME_COLUMNS, one_take_each
from voicestore.store import schema
from voicestore.store.results import digest

# A stranger is nearer to the target than the nearest of 19 others one time in 20.
_MOST_OTHERS = 19
# Each other speaker is heard on at most this many of the sentences, and on at least this many, or all.
_MOST_HEARD, _FEWEST_HEARD = 12, 3


def marking_takes(pair: SpeakerPair, targets: pd.DataFrame, *, any_words: bool) -> pd.DataFrame:
    """The takes to set beside each of the target's, as rows of `features`, or -1 where there is none.

    There is a column for the target's own other takes, and then one for each other speaker. They are takes
    of the same prompt, unless there are none and the measure of similarity allows `any_words`.
    """
    takes = pair.corpus.takes.rename_axis("row")
    takes = takes.loc[takes.used & (takes.speech_frames > 0), FRAME_COLUMNS]
    takes = takes[(takes.ingest_flag == "") & (takes.frames <= MAX_FRAMES)]
    own = takes[takes.speaker == pair.target]
    again = own.drop(targets.index, errors="ignore").reset_index().groupby("prompt").row.first()
    marks = pd.DataFrame({pair.target: again.reindex(targets.prompt)})
    if any_words and marks[pair.target].isna().all() and len(own) > 1:
        marks[pair.target] = own.index[own.index.searchsorted(targets.index, "right") % len(own)]

    heard = targets.prompt.iloc[:: -(-len(targets) // _MOST_HEARD)]
    takes = takes[~takes.speaker.isin(pair.speakers)]
    others = one_take_each(takes[takes.prompt.isin(heard)])
    if any_words and others.empty:
        others = takes.groupby("speaker").head(len(heard))
        others = others.assign(prompt=heard.to_numpy()[others.groupby("speaker").cumcount()])
    counts = others.speaker.value_counts()
    # In the order of a hash, so that the sample is as good as random, and arrivals seldom change it.
    chosen = sorted(counts.index[counts >= min(_FEWEST_HEARD, len(heard))], key=digest)[:_MOST_OTHERS]
    rows = others[others.speaker.isin(chosen)].reset_index().set_index(["prompt", "speaker"]).row
    return marks.join(rows.unstack()).fillna(-1).astype(int)


def with_marks(scores: xr.Dataset, pair: SpeakerPair, takes: pd.DataFrame, similarity: Floats) -> xr.Dataset:
    """Add the marks, from the similarity of each of `marking_takes`.

    The lower mark is the speech of whoever else is most like the target, be that the source. An average
    would be beaten by any stranger of the target's sex.
    """
    others = [*takes.columns[1:], pair.source]
    theirs = np.vstack([similarity.T[1:], scores.similarity.sel(system="source")])
    nearest = int(np.nanmean(theirs, axis=1).argmax())
    added = schema.dataset("evaluation", others_similarity=theirs[nearest], own_similarity=similarity[:, 0])
    return scores.assign(added.data_vars).assign_attrs(others=len(others) - 1, nearest_other=others[nearest])
