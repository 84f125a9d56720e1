"""The utterances of stored features: as a table, and as the audio that they came from."""

import numpy as np
import pandas as pd

from voicestore.inputs.audio import Clip, Raw
from voicestore.store.results import Result


def utterance_table(features: Result) -> pd.DataFrame:
    names = ("utterance_speaker", "utterance_prompt", "frame_start", "frame_count", "speech_frames", "flag")
    table = pd.DataFrame({name: features.read(name) for name in names})
    return table.set_axis(["speaker", "prompt", "start", "frames", "speech", "flag"], axis=1)


def one_take_each(utterances: pd.DataFrame) -> pd.DataFrame:
    """Of a speaker's takes of a prompt, the first by path that has speech and no flag, else the first."""
    takes = utterances[(utterances.prompt != "") & (utterances.speech > 0)]
    takes = takes.iloc[np.argsort(takes.flag.to_numpy() != "", kind="stable")]
    return takes.drop_duplicates(["speaker", "prompt"]).sort_index()


def stored_clips(features: Result) -> list[Clip]:
    """The audio behind each utterance."""
    raw = features.attrs["options"]["raw"]
    columns = (features.read(f"audio_{name}").tolist() for name in ("path", "channel", "start", "end"))
    return [
        Clip(path, k, start, end, raw and Raw(*raw)) for path, k, start, end in zip(*columns, strict=True)
    ]
