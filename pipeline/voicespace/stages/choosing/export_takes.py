"""Which takes an export holds, why the others are left out, and what is written beside each."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.audit import NOT_SPEECH
from voicespace.reporting.kinds import kinds
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.panels import take_panels
from voicespace.stages.shared.together import together
from voicestore.errors import some
from voicestore.inputs.columns import among
from voicestore.outputs.manifests.base import Manifest, unique
from voicestore.store.utterances import column, files_of

log = logging.getLogger("voicespace")

_OTHER_TEXT, _REPEATED = "another panel's text", "a recording that another panel has"
# Why a take is left out, by the column of `export`'s table that counts it.
REASONS = {
    "not_speech": (NOT_SPEECH, "no speech"),
    "other_prompts": (_OTHER_TEXT,),
    "repeated": (_REPEATED,),
}

# A path on a disk or in a bucket. A transcription between slashes is none.
_PATH = r"^(?:/[^/]+/.*[^/]$|~/|[A-Za-z]:[/\\]|\\\\\w|file://|s3://)"


def placed(corpus: Corpus, result: xr.Dataset, *, keep_flagged: bool) -> pd.DataFrame:
    """The takes of a result's speakers, each with its speaker's `panel`, and why it is `left_out` if it is.

    `flag` is the fault's name alone, since its details may hold a path.
    """
    features, takes = corpus.features, corpus.takes
    members = kinds()[result.attrs["kind"]].members
    assert members
    panel = takes.speaker.map(members(result)).astype("str")
    unused, flag = (takes[name].str.replace("(?s):.*", "", regex=True) for name in ("unused", "flag"))
    reason = unused.where(np.full(len(takes), not keep_flagged), "")
    if result.attrs["kind"] == "split":
        by_text = take_panels(takes.assign(used=True), result.drop_vars("take_panel", errors="ignore"))
        reason = reason.mask((reason == "") & (by_text == ""), _OTHER_TEXT)
        reason = reason.mask((reason == "") & takes.used & (take_panels(takes, result) == ""), _REPEATED)
    if panel.nunique() > 1:
        reason = reason.mask(
            together(corpus.workspace, corpus=corpus).repeated(pd.factorize(panel.where(reason == ""))[0]),
            _REPEATED,
        )
    own = takes[["speaker", "name", "prompt", "text", "path", "channel", "start", "end", "duration"]].assign(
        flag=unused.where(unused != "", flag),
        rate=features.read("audio_rate"),
        # A file that has gone must be looked for, so that the export fails and names it.
        access=column(features, "audio_access").mask(
            among(files_of(takes.path), corpus.workspace.changes(features).gone), ""
        ),
        fingerprint=corpus.fingerprints,
        panel=panel,
        left_out=reason,
        **_ids(takes),
    )
    return own[panel.notna()]


def _ids(takes: pd.DataFrame) -> dict[str, pd.Series]:
    """Ids that are unique over the whole corpus, so that manifests of its parts can be joined."""
    number, paths = pd.factorize(takes.path)
    stems = paths.str.replace(r"\.[^./\]]*$", "", regex=True)
    recordings = unique(
        stems.str.replace(".*/", "", regex=True).tolist(),
        stems.str.replace(r".*/([^/]*)/([^/]*)$", r"\1-\2", regex=True).tolist(),
    )
    names = unique(takes["name"].tolist(), (takes.speaker + "-" + takes["name"]).tolist())
    return {
        "id": pd.Series(names, takes.index, "str"),
        "recording": pd.Series(recordings, dtype="str").take(number).set_axis(takes.index),
    }


def manifest_of(corpus: Corpus, takes: pd.DataFrame, *, stands_alone: bool) -> Manifest:
    """Some of the `placed` takes, with the user's columns of the takes and of the speakers."""
    own, speakers = corpus.own_columns.loc[takes.index], pd.DataFrame()
    if (table := corpus.speaker_table) is not None:
        names = table.attrs["speaker_columns"]
        speakers = pd.DataFrame({table[name].attrs["long_name"]: table[name].to_series() for name in names})
    speakers = speakers.reindex(takes.speaker).set_axis(takes.index)
    # A column of the listing that has one value for each speaker is in the speaker table too.
    twice = [
        name for name in own if name in speakers and own[name].groupby(takes.speaker).nunique().max() < 2
    ]
    tables = [each.convert_dtypes() for each in (own.drop(columns=twice), speakers)]
    if stands_alone:
        paths = [name for each in tables for name, values in each.items() if _holds_paths(values)]
        if paths:
            log.warning("Left out, as they hold paths of this machine: the columns %s.", some(paths))
        tables = [each.drop(columns=paths, errors="ignore") for each in tables]
    return Manifest(takes, tables[0], tables[1])


def _holds_paths(values: pd.Series) -> bool:
    return values.dtype.kind == "O" and bool(values.astype("str").str.contains(_PATH).any())
