"""The takes as `check` sees them: what each should say, and what `ingest` measured."""

import pandas as pd

from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.retaking import script_lines
from voicestore.inputs.script_history import STRUCK
from voicestore.store.results import Result
from voicestore.store.utterances import column

_STORED = {
    "stored": "audio_path",
    "rate": "audio_rate",
    "at_peak": "share_at_peak",
}


def takes_to_check(corpus: Corpus, measures: Result) -> pd.DataFrame:
    """Return `corpus.takes` with the further columns that `check` needs."""
    takes = corpus.takes.assign(
        arrival=corpus.workspace.subjects().history.arrival,
        is_struck=corpus.own_columns.get(STRUCK, "") == "yes",
        language=corpus.languages,
        key=corpus.content_keys,
        fingerprint=corpus.fingerprints,
        **{name: column(corpus.features, stored) for name, stored in _STORED.items()},
        **{name: column(measures, name) for name in ("level", "snr", "bandwidth")},
    )
    return takes.join(script_lines(takes)).assign(noise=takes.level - takes.snr)
