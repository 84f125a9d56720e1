"""The utterances of stored features: as a table, and as the audio that they came from."""

import os
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from voicestore.inputs.audio import Clip, Raw
from voicestore.store.results import Result, digest
from voicestore.store.watching import load_watched


def utterance_table(features: Result) -> pd.DataFrame:
    names = ("utterance_speaker", "utterance_prompt", "frame_start", "frame_count", "speech_frames", "flag")
    table = pd.DataFrame({name: features.read(name) for name in names})
    table = table.set_axis(["speaker", "prompt", "start", "frames", "speech", "flag"], axis=1)
    return table.assign(key=features.read("content_key"))


def speaker_keys(features: Result, labels: Result | None = None) -> dict[str, str]:
    """For each speaker, a hash that changes when their utterances do, or with `labels` their labels.

    It covers each utterance's audio, prompt and kind of flag, in order. It holds no path and no id.
    """
    flags = [flag.partition(":")[0] for flag in features.read("flag")]
    parts = [features.read("content_key"), features.read("utterance_prompt"), flags]
    rows = zip(*parts, *([labels.read("content_key")] if labels else []), strict=True)
    lines = defaultdict(list)
    for speaker, row in zip(features.read("utterance_speaker"), rows, strict=True):
        lines[speaker].append("\t".join(row))
    return {speaker: digest(own) for speaker, own in lines.items()}


def one_take_each(utterances: pd.DataFrame) -> pd.DataFrame:
    """Of a speaker's takes of a prompt, the first by path that has speech and no flag, else the first."""
    takes = utterances[(utterances.prompt != "") & (utterances.speech > 0)]
    takes = takes.iloc[np.argsort(takes.flag.to_numpy() != "", kind="stable")]
    return takes.drop_duplicates(["speaker", "prompt"]).sort_index()


def stored_clips(features: Result) -> list[Clip]:
    """The audio behind each utterance, where it is now."""
    raw = features.attrs["options"]["raw"]
    raw = raw and Raw(*raw)
    columns = (features.read(f"audio_{name}").tolist() for name in ("channel", "start", "end"))
    paths = _located(features.read("audio_path"), features)
    return [Clip(*clip, raw) for clip in zip(paths, *columns, strict=True)]  # type: ignore[call-arg]


def open_located(result: Result, features: Result | None = None) -> xr.Dataset:
    """A result's dataset, with the paths of audio made absolute. Other results need `features` for that."""
    dataset = result.open()
    for name in {"audio_path", "rejected_path", "problem_path", "stray_path"} & set(dataset):
        paths = _located(dataset[name].values, features or result)
        dataset[name] = dataset[name].copy(data=np.array(paths, object))
    return dataset


def _located(paths: Iterable[str], features: Result) -> list[str]:
    """Stored paths are relative to the corpus, except in format 1 and for files outside it."""
    folder = audio_folder(features)
    return [path if "://" in path or os.path.isabs(path) else folder + path for path in paths]


def audio_folder(features: Result) -> str:
    """The folder that stored paths are relative to, with its final slash.

    It is found from one file in it, since after a move a folder such as `..` would exist by chance.
    """
    watched = load_watched(features, with_files=False)
    if not (found := watched.places.get("audio")):
        return ""
    return found[0][: -len(watched.settings["audio"])]
