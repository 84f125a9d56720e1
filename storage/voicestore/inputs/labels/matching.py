"""Which label files belong to which utterance."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import is_litter, locate, walk
from voicestore.inputs.corpus.utterances import Utterance, stem
from voicestore.inputs.labels import COLLECTION_SUFFIXES, SINGLE_SUFFIXES, Tiers, read_collection
from voicestore.inputs.tables import tidy


@dataclass(frozen=True, slots=True)
class LabelSource:
    """A file to read, or an entry already read from a collection.

    Its times may count from the start of the whole recording.
    """

    path: str
    tiers: Tiers | None = None
    of_recording: bool = False


def label_files(folder: UPath | None, corpus_root: UPath, utterances: Sequence[Utterance]) -> list[str]:
    """Those under `folder`, or else beside the audio, in a `lab` folder by it, or at the corpus's top."""
    suffixes = SINGLE_SUFFIXES + COLLECTION_SUFFIXES
    if folder is not None:
        files = [str(folder)] if folder.is_file() else [f"{folder}/{name}" for name in walk(folder)]
        if not (files := [file for file in files if file.lower().endswith(suffixes)]):
            raise InputError(f"--labels {folder}: no label files found ({', '.join(suffixes)}).")
        return files
    beside = {posixpath.dirname(utterance.path) for utterance in utterances}
    places = beside | {f"{posixpath.dirname(place)}/lab" for place in beside} | {str(corpus_root)}
    return sorted(
        f"{place}/{name}"
        for place in places
        for name in _names_in(locate(place))
        if name.lower().endswith(suffixes) and not is_litter(name)
    )


def _names_in(folder: UPath) -> list[str]:
    entries = folder.fs.ls(folder.path, detail=False) if folder.is_dir() else []
    return [posixpath.basename(entry) for entry in entries]


def match_labels(
    files: Iterable[str], utterances: Sequence[Utterance], encoding: str | None
) -> list[list[LabelSource]]:
    """For each utterance, the labels named after it or its audio file.

    Where several recordings share that name, the labels must also name the speaker: in the nearest
    folder that names any, or in their own name, as in `bdl_a0001`.
    """
    speakers = {utterance.speaker for utterance in utterances}
    by_name: defaultdict[str, list[LabelSource]] = defaultdict(list)
    by_speaker: defaultdict[tuple[str, str], list[LabelSource]] = defaultdict(list)
    for file in files:
        collection = file.lower().endswith(COLLECTION_SUFFIXES)
        entries = read_collection(locate(file), encoding).items() if collection else [(file, None)]
        for entry, tiers in entries:
            name = tidy(entry if file.lower().endswith(".ctm") else stem(entry))
            by_name[name].append(source := LabelSource(file, tiers))
            by_speaker[_owner(f"{file}/{entry}" if collection else file, speakers), name].append(source)

    bearers = defaultdict(set)
    for utterance in utterances:
        for name in (utterance.name, tidy(stem(utterance.path))):
            bearers[name].add(utterance.path)

    def named(name: str, utterance: Utterance) -> list[LabelSource]:
        if len(bearers[name]) == 1 and name in by_name:
            return by_name[name]
        prefixed = (by_name.get(f"{utterance.speaker}{joint}{name}") for joint in "_-")
        sources = by_speaker.get((utterance.speaker, name)) or next(filter(None, prefixed), [])
        # One speaker may have a take of this name in each of several sessions.
        session = posixpath.dirname(utterance.path).rpartition("/")[2]
        return [source for source in sources if f"/{session}/" in source.path] or sources

    def of(utterance: Utterance) -> list[LabelSource]:
        recording = tidy(stem(utterance.path))
        if utterance.name != recording and (own := named(utterance.name, utterance)):
            return own
        return [LabelSource(s.path, s.tiers, True) for s in named(recording, utterance)]

    return [of(utterance) for utterance in utterances]


def _owner(path: str, speakers: set[str]) -> str:
    for folder in reversed(tidy(path).split("/")[:-1]):
        for candidate in (folder, stem(folder), *re.split(r"[_-]", folder)):
            if candidate in speakers:
                return candidate
    return ""
