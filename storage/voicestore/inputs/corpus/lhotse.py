"""Lhotse manifests: recordings with supervisions, or cuts, as JSON or JSON lines, perhaps gzipped."""

import gzip
import json
import re
from typing import Any

from upath import UPath

from voicestore.errors import InputError
from voicestore.inputs.corpus.commands import decoded_file
from voicestore.inputs.corpus.utterances import Corpus, Utterance, resolver

_Entry = dict[str, Any]

_JSON = r"\.jsonl?(\.gz)?"


def read(path: UPath, encoding: str | None) -> Corpus | None:
    """A folder of manifests, or one of them: the others of its set are found beside it."""
    folder = path if path.is_dir() else path.parent
    if not (files := _manifests(path)):
        return None
    recordings: dict[str, _Entry] = {}
    supervisions: dict[str, _Entry] = {}
    try:
        for entry in (entry for file in files for entry in _entries(file)):
            if "sources" in entry:
                recordings[entry["id"]] = entry
            elif "recording_id" in entry:
                supervisions[entry["id"]] = entry
            else:
                recording = entry["recording"]
                recordings[recording["id"]] = recording
                for inner in entry["supervisions"]:
                    place = {"start": entry["start"] + inner["start"], "recording_id": recording["id"]}
                    supervisions[inner["id"]] = inner | place
        if not recordings or not supervisions:
            raise InputError(
                f"{path}: Lhotse's {'supervisions' if recordings else 'recordings'} are missing."
            )
        return _corpus(folder, recordings, list(supervisions.values()))
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path}: not Lhotse recordings, supervisions or cuts of one recording (no {error})."
        ) from error


def _manifests(path: UPath) -> list[UPath]:
    if path.is_dir():
        files = sorted(path.iterdir())
        for kinds in ("recordings?|supervisions?", "cuts"):
            if found := [file for file in files if re.fullmatch(rf"(\w.*)?({kinds}).*{_JSON}", file.name)]:
                return found
        return []
    if not re.fullmatch(f".*{_JSON}", path.name):
        return []
    swaps = [("recordings", "supervisions"), ("supervisions", "recordings")]
    swaps += [("audio", "supervision"), ("supervision", "audio")]
    partners = {path.with_name(path.name.replace(*swap)) for swap in swaps}
    return sorted(file for file in {path, *partners} if file.is_file())


def _entries(file: UPath) -> list[_Entry]:
    try:
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        if ".jsonl" in file.name:
            return [json.loads(line) for line in data.splitlines() if line.strip()]
        return list(json.loads(data))
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{file}: not readable as JSON ({error}).") from error


def _corpus(folder: UPath, recordings: dict[str, _Entry], supervisions: list[_Entry]) -> Corpus:
    corpus = Corpus("Lhotse", folder)
    sources = [_source(recordings.get(entry["recording_id"]), entry) for entry in supervisions]
    resolve = resolver([source[0] for source in sources if isinstance(source, tuple)], folder)
    for entry, source in zip(supervisions, sources, strict=True):
        speaker = str(entry.get("speaker") or "")
        if isinstance(source, str) or not speaker:
            listed = Utterance(speaker, f"{folder}: {entry['id']}", entry["id"])
            corpus.rejected.append((listed, source if isinstance(source, str) else "no speaker"))
            continue
        times = entry["start"], entry["start"] + entry["duration"]
        text = entry.get("text") or ""
        corpus.utterances.append(
            Utterance(speaker, resolve(source[0]), entry["id"], "", text, source[1], *times)
        )
        if entry.get("gender"):
            corpus.attributes.setdefault("gender", {})[speaker] = str(entry["gender"])
    return corpus


def _source(recording: _Entry | None, supervision: _Entry) -> tuple[str, int] | str:
    """The file and its channel, or the reason why there is none."""
    if recording is None:
        return f"no recording: {supervision['recording_id']} is not listed"
    if recording.get("transforms"):
        return "transformed: Lhotse alters this audio as it reads"
    channel = supervision.get("channel", 0)
    channel = channel[0] if isinstance(channel, list) else channel
    for source in recording["sources"]:
        if channel in source["channels"]:
            within = source["channels"].index(channel)
            if source["type"] == "file" or source["source"].startswith("s3://"):
                return source["source"], within
            if source["type"] == "command" and (decoded := decoded_file(source["source"])):
                return decoded[0], decoded[1] or within
            return f"a {source['type']}, which is never run or fetched: recording {recording['id']}"
    return f"no channel {channel}: recording {recording['id']} lacks it"
