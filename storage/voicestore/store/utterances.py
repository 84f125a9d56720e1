"""The utterances of stored features: as a table, and as the audio that they came from."""

import numpy as np
import pandas as pd

from voicestore.inputs.audio import Clip, Raw
from voicestore.store.results import Result, digest


def utterance_table(features: Result) -> pd.DataFrame:
    names = ("utterance_speaker", "utterance_prompt", "frame_start", "frame_count", "speech_frames", "flag")
    table = pd.DataFrame({name: features.read(name) for name in names})
    table = table.set_axis(["speaker", "prompt", "start", "frames", "speech", "flag"], axis=1)
    return table.assign(key=_content_keys(features))


def speaker_keys(features: Result, labels: Result | None = None) -> dict[str, str]:
    """For each speaker, a hash that changes when their utterances do, or with `labels` their labels.

    It covers each utterance's audio, prompt and kind of flag, in order. It holds no path and no id.
    """
    table = utterance_table(features)
    parts = [table.key, table.prompt, [flag.partition(":")[0] for flag in table.flag]]
    lines = pd.Series(
        ["\t".join(row) for row in zip(*parts, *([_content_keys(labels)] if labels else []), strict=True)]
    )
    return {str(speaker): digest(own.tolist()) for speaker, own in lines.groupby(table.speaker.to_numpy())}


def _content_keys(result: Result) -> list[str]:
    """Format 1 has none, so there an utterance is known by its result and its place in it."""
    if result.has("content_key"):
        return list(result.read("content_key"))
    count = result.array("frame_start" if result.attrs["kind"] == "features" else "phone_source").shape[0]
    return [f"{result.key}/{k}" for k in range(count)]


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
