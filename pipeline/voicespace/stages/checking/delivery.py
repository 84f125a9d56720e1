"""The takes as `check` sees them: what each should say, and what `ingest` measured."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from voicespace.stages.shared.corpus import (
    Corpus,
)
from voicestore.store.results import Result
from voicestore.store.utterances import column

_STORED = {
    "stored": "audio_path",
    "rate": "audio_rate",
    "at_peak": "share_at_peak",
}


def takes_to_check(corpus: Corpus, measures: Result) -> pd.DataFrame:
    """Return `corpus.takes` with the further columns that `check` needs.

    Takes with the same `words` should sound alike: those are its text, or else its prompt. Takes with the
    same `item` answer one line of the script: that is its prompt, unless that name stands for many texts.
    """
    takes = corpus.takes.assign(
        key=corpus.content_keys,
        fingerprint=corpus.fingerprints,
        **{name: column(corpus.features, stored) for name, stored in _STORED.items()},
        **{name: column(measures, name) for name in ("level", "snr", "bandwidth")},
    )
    lower = pc.utf8_lower(pa.array(takes.text))
    plain = pd.Series(pc.replace_substring_regex(lower, r"[^\pL\pM\pN]+", " "), dtype="str").str.strip()
    takes["words"] = plain.where(plain != "", takes.prompt)
    alike = (
        takes.groupby(["prompt", "words"]).speaker.transform("size").groupby(takes.prompt).transform("max")
    )
    is_one_text = (takes.prompt != "") & (2 * alike > takes.groupby("prompt").speaker.transform("size"))
    return takes.assign(noise=takes.level - takes.snr, item=takes.prompt.where(is_one_text, takes.words))
