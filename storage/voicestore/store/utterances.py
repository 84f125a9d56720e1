"""The utterances of stored features: as a table, and as the audio that they came from."""

from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from voicestore.inputs.audio import Clip, Raw
from voicestore.store.results import Result, digest
from voicestore.store.watching import load_watched


def column(result: Result, name: str) -> pd.Series:
    """A variable of one dimension. Text is held by Arrow, and not as an object for each row."""
    values = result.read(name)
    return pd.Series(values, dtype="str" if values.dtype == object else None)


def take_ids(features: Result) -> pd.Series:
    """An id for each take, from its file's content, its channel and its span.

    It outlasts a new name, folder or speaker. The second of two identical takes has `-2` added, and so on.
    """
    parts = (features.read(f"audio_{name}") for name in ("stamp", "channel", "start", "end"))
    places = map("{} {:d} {:.6f} {:.6f}".format, *parts)
    ids = pd.Series(map(xxhash.xxh3_64_hexdigest, map(str.encode, places)), dtype="str")
    copy = ids.groupby(ids).cumcount() + 1
    return ids.where(copy == 1, ids + "-" + copy.astype("str"))


def audio_paths(features: Result) -> pd.Series:
    """The audio file of each take, where it is now."""
    return _located(column(features, "audio_path"), features)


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
    paths = audio_paths(features)
    return [Clip(*clip, raw) for clip in zip(paths, *columns, strict=True)]  # type: ignore[call-arg]


def open_located(result: Result, features: Result | None = None) -> xr.Dataset:
    """A result's dataset, with the paths of audio made absolute. Other results need `features` for that."""
    dataset = result.open()
    for name in {"audio_path", "rejected_path", "problem_path", "stray_path"} & set(dataset):
        paths = _located(pd.Series(dataset[name].values, dtype="str"), features or result)
        dataset[name] = dataset[name].copy(data=paths.to_numpy(object))
    return dataset


def _located(paths: pd.Series, features: Result) -> pd.Series:
    """Stored paths are relative to the corpus, except in format 1 and for files outside it."""
    return paths.where(paths.str.contains(r"://|^[/\\]|^[A-Za-z]:[/\\]"), audio_folder(features) + paths)


def audio_folder(features: Result) -> str:
    """The folder that stored paths are relative to, with its final slash.

    It is found from one file in it, since after a move a folder such as `..` would exist by chance.
    """
    watched = load_watched(features, with_files=False)
    if not (found := watched.places.get("audio")):
        return ""
    return found[0][: -len(watched.settings["audio"])]
