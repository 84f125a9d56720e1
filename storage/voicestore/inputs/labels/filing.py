"""Which speaker a folder of labels is filed under."""

import re
from collections import defaultdict
from functools import lru_cache

from voicestore.ids import key
from voicestore.inputs.corpus.source import shared_start
from voicestore.inputs.corpus.utterances import stem

# A corpus, and the key of a speaker's id in it.
Owner = tuple[str, str]
NOBODY = ("", "")

# Beside the speakers' folders, one so named holds everyone's labels, and is not a further speaker's.
_EVERYONES = re.compile(r"lab(el)?s?|textgrids?|align\w*|phones?|\*|.*\.(mlf|ctm)", re.IGNORECASE)


@lru_cache(maxsize=256)
def owner_of(corpus: str, speaker: str) -> Owner:
    return corpus, key(speaker)


def owners_of(folders: set[str], speakers: set[Owner], audio_folders: set[str]) -> dict[str, set[Owner]]:
    """For each folder, the speakers whom its path names, or else `NOBODY`.

    It has no owner at all if it seems to be filed under a speaker who is not in the corpus.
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
        if not owners[folder] and all(map(_EVERYONES.fullmatch, beside_speakers)):
            owners[folder] = {NOBODY}
    return owners
