"""The takes as `check` sees them: what each should say, and what `ingest` measured."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from voicespace.stages.shared.takes import analysed_takes
from voicestore.store.results import Result
from voicestore.store.utterances import column

_STORED = {
    "key": "content_key",
    "stored": "audio_path",
    "first": "frame_start",
    "frames": "frame_count",
    "speech": "speech_frames",
    "rate": "audio_rate",
    "at_peak": "share_at_peak",
    "fingerprint": "fingerprint",
}


def delivered(features: Result, measures: Result) -> pd.DataFrame:
    """A row for each take of `features`.

    Takes with the same `words` should sound alike: those are its text, or else its prompt. Takes with the
    same `item` answer one line of the script: that is its prompt, unless that name stands for many texts.
    """
    takes = analysed_takes(features).assign(
        **{name: column(features, stored) for name, stored in _STORED.items()},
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
