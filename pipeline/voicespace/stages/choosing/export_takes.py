"""Which takes an export holds, why the others are left out, and what is written beside each."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from voicespace.acoustics.audit import NOT_SPEECH
from voicespace.stages.choosing.attributes import meeting
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.personal import speaker_headers
from voicespace.stages.shared.standing import NEW_TEXT, OTHER_TEXT, REPEATED, TWIN, Standing
from voicestore.inputs.columns import among
from voicestore.outputs.manifests.base import Manifest, unique
from voicestore.store.utterances import column, files_of

_FILTERED = "filtered out by --where"
# Why a take is left out, by the column of `export`'s table that counts it.
REASONS = {
    "not_speech": (NOT_SPEECH, "no speech"),
    "other_prompts": (OTHER_TEXT, NEW_TEXT),
    "repeated": (REPEATED, TWIN),
    "filtered": (_FILTERED,),
}


def placed(corpus: Corpus, result: Standing | None, *, keep_flagged: bool) -> pd.DataFrame:
    """The takes of a result's speakers, each with its speaker's `panel`, and why it is `left_out` if it is.

    Without a result, all speakers are in one panel, which has no name.
    `flag` is the fault's name alone, since its details may hold a path.
    """
    features, takes = corpus.features, corpus.takes
    panel = pd.Series("", takes.index, "str")
    reason = takes.unused.where(np.full(len(takes), not keep_flagged), "")
    if result:
        standing = result.takes(keep_unused=keep_flagged)
        panel = (standing.speaker_panel if result.is_split else panel).where(standing.speaker_panel != "")
        reason = standing.reason
    unused, flag, reason = (
        each.str.replace("(?s):.*", "", regex=True) for each in (takes.unused, takes.flag, reason)
    )
    own = takes[["speaker", "name", "prompt", "text", "path", "channel", "start", "end", "duration"]].assign(
        flag=unused.where(unused != "", flag),
        rate=features.read("audio_rate"),
        # A file that has gone must be looked for, so that the export fails and names it.
        access=column(features, "audio_access").mask(
            among(files_of(takes.path), corpus.workspace.changes(features).gone), ""
        ),
        take=takes["take"],
        fingerprint=corpus.fingerprints,
        language=corpus.languages,
        panel=panel,
        left_out=reason,
        **_ids(takes),
    )
    return own[panel.notna()]


def filtered(corpus: Corpus, takes: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """Return the `placed` takes, with those that do not meet the conditions of `--where` left out."""
    table = corpus.public_takes().loc[takes.index]
    speakers = corpus.speakers.rename(columns=lambda name: f"speaker_{name}" if name in table else name)
    table = table.join(speakers, on="speaker").assign(flag=takes.flag.replace("", "none"))
    table = table.assign(**{name: takes[name] for name in ("panel", "language") if (takes[name] != "").any()})
    is_wanted = meeting("--where", conditions, table, "take")
    return takes.assign(left_out=takes.left_out.mask((takes.left_out == "") & ~is_wanted, _FILTERED))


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


def manifest_of(corpus: Corpus, takes: pd.DataFrame, withheld: Collection[str]) -> Manifest:
    """Return some of the `placed` takes with the user's columns, except those that are `withheld`."""
    own, speakers = corpus.own_columns.loc[takes.index], pd.DataFrame()
    if (table := corpus.speaker_table) is not None:
        headers = speaker_headers(table)
        speakers = pd.DataFrame({header: table[name].to_series() for name, header in headers.items()})
    speakers = speakers.reindex(takes.speaker).set_axis(takes.index)
    # A column of the listing that has one value for each speaker is in the speaker table too.
    twice = [
        name for name in own if name in speakers and own[name].groupby(takes.speaker).nunique().max() < 2
    ]
    tables = (
        each.drop(columns=list(withheld), errors="ignore") for each in (own.drop(columns=twice), speakers)
    )
    own, speakers = (each.convert_dtypes() for each in tables)
    return Manifest(takes, own, speakers)
