"""Find label files, and match them to utterances."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import pandas as pd
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import files_and_members, is_junk
from voicestore.ids import key, tidy
from voicestore.inputs import audio
from voicestore.inputs.corpus.listing import Listing, stem
from voicestore.inputs.corpus.source import files_in, folder_of, folders_of, name_of, posix_path, shared_start
from voicestore.inputs.labels import (
    COLLECTION_SUFFIXES,
    SINGLE_SUFFIXES,
    BadLabels,
    Tiers,
    read_collection,
    read_labels,
)
from voicestore.inputs.tables import per_value, text_column

# A corpus, and the key of a speaker's id in it.
Owner = tuple[str, str]
NOBODY = ("", "")

# A folder with such a name, beside the speakers' folders, holds shared labels and is not another speaker's.
_SHARED_FOLDER = re.compile(r"lab(el)?s?|textgrids?|align\w*|phones?|\*|.*\.(mlf|ctm)", re.IGNORECASE)


class LabelSource(NamedTuple):
    """A label file to read, or an entry that was already read from an MLF or a CTM.

    `of_recording` says that its times count from the start of the whole recording.
    """

    path: str
    tiers: Tiers | None = None
    of_recording: bool = False


class _Labels(NamedTuple):
    """A label file, or one entry of an MLF or a CTM, in the index."""

    file: str
    # For an entry of an MLF, the folders in its heading count as if they lay under the file.
    folder: str
    tiers: Tiers | None = None
    channel: int | None = None


class _Take(NamedTuple):
    """The columns of a take that are needed to find its labels."""

    speaker: str
    path: str
    name: str
    channel: int
    corpus: str
    filed_as: str


_ByName = dict[str, list[_Labels]]


def label_files(folder: UPath | None, roots: UPath | Iterable[UPath], takes: pd.DataFrame) -> list[str]:
    """List the label files under `folder`.

    Without a folder, look beside the audio, in a `lab` folder next to the audio's, and at each corpus's top.

    `takes` gives the audio's folders and `roots` the corpora's, and these are not searched recursively.
    `folder` may also be one label file. If it is given and has no label files, raise an InputError.
    """
    suffixes = SINGLE_SUFFIXES + COLLECTION_SUFFIXES
    if folder is not None:
        place = posix_path(folder)
        files = [f"{place}/{name}" for name in sorted(files_and_members(place))] or [place] * folder.is_file()
        if not (files := [audio.path_of(file) for file in files if file.lower().endswith(suffixes)]):
            raise InputError(f"--labels {folder}: no label files found ({', '.join(suffixes)}).")
        return files
    paths = takes.path
    beside = set(folders_of(per_value(paths, _forward_slashes, paths.str.contains("\\", regex=False))))
    tops = {posix_path(root) for root in ([roots] if isinstance(roots, UPath | str) else roots)}
    return sorted(
        audio.path_of(file)
        for place in beside | {_lab_folder(place) for place in beside} | tops
        for file in files_in(place, suffixes)
        if not is_junk(name_of(file))
    )


def _forward_slashes(path: str) -> str:
    """Replace the backslashes of an absolute Windows path by forward slashes. Leave other paths unchanged."""
    return path.replace("\\", "/") if path.startswith((":\\", "\\"), 1) else path


def _lab_folder(folder: str) -> str:
    """Return the path of the `lab` folder beside this folder."""
    return f"{folder_of(folder)}/lab"


def add_transcripts(corpus: Listing, files: Sequence[str], encoding: str | None) -> None:
    """Fill in the takes' missing texts from label files without times, such as the MFA's `.lab` files.

    Only `.lab` and `.mlf` files are read, and the `.lab` files only if one in a sample of up to 50 is a
    transcript. A recording's transcript is not given to a take that is only part of it. The files used are
    recorded in `corpus.listings`, and takes without a prompt get their normalised text as one.
    """

    def transcript(source: LabelSource) -> str:
        """Return the transcript in a label source, or "" if it has times or cannot be read."""
        try:
            return tidy((source.tiers or read_labels(source.path, encoding=encoding)).transcript)
        except BadLabels:
            return ""  # It is reported when the labels are read.

    singles = [file for file in files if file.lower().endswith(".lab")]
    # If all the sampled files have times, the rest are not opened.
    if not any(transcript(LabelSource(file)) for file in singles[:: len(singles) // 50 + 1]):
        singles = []
    if not (files := singles + [file for file in files if file.lower().endswith(".mlf")]):
        return
    takes = corpus.takes
    texts = []
    is_whole = (takes.start == 0) & takes.end.isna()
    for sources, wanted, whole in zip(
        match_labels(files, takes, encoding), takes.text == "", is_whole, strict=True
    ):
        own = [source for source in sources if wanted and (whole or not source.of_recording)]
        texts.append(next(filter(None, map(transcript, own)), ""))
        corpus.listings += [audio.file_of(source.path)[0] for source in own if texts[-1]]
    corpus.listings = list(dict.fromkeys(corpus.listings))
    corpus.add_texts(text_column(texts))
    corpus.name_prompts()


def match_labels(files: Sequence[str], takes: pd.DataFrame, encoding: str | None) -> list[list[LabelSource]]:
    """Return, for each take, the label sources that are named after it or after its audio file.

    Labels beside a recording belong to it. Other labels must name the speaker, by a folder or as in
    `bdl_a0001`, unless only one recording has their name and they are not filed under another speaker.

    Labels named after the take are preferred. Those named after its file are marked `of_recording`, and a
    CTM's must be on the take's channel. A take without labels gets an empty list.
    """
    utterances = list(map(_Take._make, zip(*(takes[name].tolist() for name in _Take._fields), strict=True)))
    index = _Index(files, utterances, encoding)

    def of(utterance: _Take) -> list[LabelSource]:
        """Return the labels named after the utterance, or else those named after its recording."""
        folder, recording = _split(utterance.path)
        recording = key(recording)
        name = key(utterance.name)
        if name != recording and (own := index.find(name, folder, utterance)):
            return [LabelSource(found.file, found.tiers) for found in own]
        own = index.find(recording, folder, utterance)
        if index.has_collections:
            own = _on_channel(own, utterance)
        return [LabelSource(found.file, found.tiers, True) for found in own]

    return [of(utterance) for utterance in utterances]


def _split(path: str) -> tuple[str, str]:
    """Split a path into its folder and its name without the extension."""
    folder, _, name = (_forward_slashes(path) if "\\" in path else path).rpartition("/")
    return folder, name.rpartition(".")[0] or name


def _on_channel(labels: list[_Labels], utterance: _Take) -> list[_Labels]:
    """Return the labels that apply to the utterance's channel.

    A CTM entry must name that channel, unless the audio is mono and the CTM has only one channel for it.
    """
    own = [found for found in labels if found.channel in (None, max(utterance.channel, 0))]
    if len(own) == len(labels) or len({found.channel for found in labels} - {None}) > 1:
        return own
    try:
        return labels if audio.probe(audio.Clip(utterance.path, end=0.0)).channels == 1 else own
    except audio.BadAudio:
        return own


class _Index:
    """An index of labels by folder and name. Lookups by speaker are built only when they are needed."""

    def __init__(self, files: Iterable[str], utterances: Sequence[_Take], encoding: str | None) -> None:
        self._utterances = utterances
        self.has_collections = False
        self._in_folder: defaultdict[str, _ByName] = defaultdict(dict)
        for file in files:
            if file[-4:].lower() not in COLLECTION_SUFFIXES:
                folder, name = _split(file)
                self._in_folder[folder].setdefault(key(name), []).append(_Labels(file, folder))
                continue
            self.has_collections = True
            for name, tiers, channel in read_collection(file, encoding):
                # An MLF names files, and a CTM recordings.
                folder, name = (
                    _split(f"{file}/{name}".replace("\\", "/")) if channel is None else (file, name)
                )
                self._in_folder[folder].setdefault(key(name), []).append(
                    _Labels(file, folder, tiers, channel)
                )

    def find(self, name: str, folder: str, utterance: _Take) -> list[_Labels]:
        """Return the labels with this name that belong to an utterance whose audio is in `folder`.

        Look beside the audio, then in the speaker's label folders, then elsewhere if the name is unambiguous.

        The last resort is a label named `SPEAKER_NAME` or `SPEAKER-NAME`, in any folder. For an unambiguous
        name, entries of shared MLF and CTM files are added to the labels already found.
        """
        own = self._in_folder.get(folder, {}).get(name, [])
        if not own and folder.endswith("/wav"):
            own = self._in_folder.get(_lab_folder(folder), {}).get(name, [])
        if own and not self.has_collections:
            return own
        _, speaker = owner = utterance.corpus, key(utterance.filed_as or utterance.speaker)
        if not own and (own := self._filed.get(owner, {}).get(name, [])):
            sessions = self._sessions[utterance.speaker]
            rivals = self._recordings_by_name[name][utterance.speaker] if len(sessions) > 1 else []
            own = _closest(own, folder, {_split(path)[0] for path in rivals} - {folder})
        if own and not self.has_collections:
            return own
        if name in self._unique:
            # A name such as `84-121123-0001` identifies its speaker, in any folder.
            loose = self._anywhere if not own and speaker in re.split("[_-]", name) else {}
            others = loose.get(name) or self._filed.get(NOBODY, {}).get(name, [])
            own = own + [found for found in others if found not in own and (found.tiers or not own)]
        return own or self._anywhere.get(f"{speaker}_{name}") or self._anywhere.get(f"{speaker}-{name}", [])

    @cached_property
    def _sessions(self) -> dict[str, set[str]]:
        """The folders of each speaker's audio."""
        folders = defaultdict(set)
        for u in self._utterances:
            folders[u.speaker].add(_split(u.path)[0])
        return folders

    @cached_property
    def _filed(self) -> dict[Owner, _ByName]:
        """The labels in each speaker's folders, by name. Shared folders are under `NOBODY`."""
        speakers = {(u.corpus, key(u.filed_as or u.speaker)) for u in self._utterances}
        places = {folder for folders in self._sessions.values() for folder in folders}
        folders = defaultdict(list)
        for folder, owners in _owners_of(set(self._in_folder), speakers, places).items():
            for owner in owners:
                folders[owner].append(folder)
        return {
            owner: _merge_indexes([self._in_folder[f] for f in sorted(own)]) for owner, own in folders.items()
        }

    @cached_property
    def _anywhere(self) -> _ByName:
        """The labels in all folders, by name."""
        return _merge_indexes(list(self._in_folder.values()))

    @cached_property
    def _recordings_by_name(self) -> dict[str, dict[str, list[str]]]:
        """The recordings that have each name, by speaker."""
        bearers: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for u in self._utterances:
            for name in {key(u.name), key(_split(u.path)[1])}:
                bearers[name].setdefault(u.speaker, []).append(u.path)
        return bearers

    @cached_property
    def _unique(self) -> set[str]:
        """The names that only one recording has."""
        return {name for name, own in self._recordings_by_name.items() if len(set(chain(*own.values()))) == 1}


def _merge_indexes(folders: Sequence[_ByName]) -> _ByName:
    """Merge several mappings from name to labels into one, by concatenating the lists."""
    merged: _ByName = {}
    for folder in folders:
        for name, labels in folder.items():
            merged.setdefault(name, []).extend(labels)
    return merged


def _closest(labels: list[_Labels], folder: str, rivals: set[str]) -> list[_Labels]:
    """Choose, among label files with one name, those whose folders best match the audio's `folder`.

    A label must match it better than all the `rivals`, which are the folders of other recordings with that
    name.
    """

    def alike(found: _Labels, place: str) -> int:
        """Count the names that the label's folder and `place` share among their last three."""
        return len(set(place.split("/")[-3:]).intersection(found.folder.split("/")[-3:]))

    own = [found for found in labels if all(alike(found, folder) > alike(found, rival) for rival in rivals)]
    best = max((alike(found, folder) for found in own), default=0)
    return [found for found in own if alike(found, folder) == best]


def _owners_of(folders: set[str], speakers: set[Owner], audio_folders: set[str]) -> dict[str, set[Owner]]:
    """Map each label folder to the speakers that its path names, or to `NOBODY` if it is shared.

    A folder maps to an empty set if it seems to belong to a speaker who is not in the corpus.
    """
    by_id = defaultdict(list)
    for owner in speakers:
        by_id[owner[1]].append(owner)
    paths = {folder: folder.split("/") for folder in folders}
    # The folders above all the labels, such as a user's home, name nobody.
    top = max(
        shared_start(path[:-1] if path[-1] == "lab" else path for path in paths.values()) - 1,
        shared_start([*paths.values(), *(folder.split("/") for folder in audio_folders)]),
    )
    owners: dict[str, set[Owner]] = {}
    above_speakers = set()
    for folder, path in paths.items():
        names = [key(name) for name in path[top:]]
        whole = [(k, word) for k, name in enumerate(names) for word in (name, stem(name)) if word in by_id]
        parts = [
            (k, word) for k, name in enumerate(names) for word in re.split("[_-]", name) if word in by_id
        ]
        owners[folder] = set()
        for depth, word in whole or parts:
            # Where several corpora have the id, the path must name the corpus too.
            owners[folder] |= {o for o in by_id[word] if len(by_id[word]) == 1 or key(o[0]) in names}
            above_speakers.add(tuple(path[: top + depth]))
    for folder, path in paths.items():
        beside_speakers = (path[k] for k in range(top, len(path)) if tuple(path[:k]) in above_speakers)
        if not owners[folder] and all(map(_SHARED_FOLDER.fullmatch, beside_speakers)):
            owners[folder] = {NOBODY}
    return owners
