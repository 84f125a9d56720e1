"""List the files of a corpus: for `ingest`, and again for `status` to see what is new."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from voicestore.errors import InputError, some
from voicestore.files import files_and_members, locate
from voicestore.inputs.corpus import Listing, read_corpora
from voicestore.inputs.labels.matching import label_files
from voicestore.store.decisions import REMOVAL, as_rows, id_hash
from voicestore.store.people import Person, has_takes, removal_row
from voicestore.store.results import digest
from voicestore.store.subjects import audio_ids, read_arrivals
from voicestore.store.utterances import content_hashes, files_of, ids_of
from voicestore.store.watching import Files, Watched
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class Sources:
    """The corpora to list, with the paths and settings of `ingest` as a workspace records them."""

    corpora: Sequence[str | pd.DataFrame]
    options: Watched

    def path_of(self, option: str) -> str | None:
        """Return the path that was given for an option, such as `speakers`, or None."""
        return next(iter(self.options.places.get(option, [])), None)

    def read(self) -> Listing:
        """List the takes and speakers of the corpora, with the recorded options."""
        speakers = self.path_of("speakers")
        prompts = self.path_of("prompts")
        settings = self.options.settings
        return read_corpora(
            [locate(corpus) if isinstance(corpus, str) else corpus for corpus in self.corpora],
            layout=settings.get("layout"),
            pattern=settings.get("pattern"),
            encoding=settings.get("encoding"),
            ignore=settings["ignore"],
            speakers=locate(speakers) if speakers else None,
            prompts=locate(prompts) if prompts else None,
            will_cut=bool(settings.get("cut")),
        )

    def listing_hash(self) -> str:
        """Return a hash of the names of all corpus and label files, or "" unless all sources are folders.

        While the hash stays the same, no file has arrived, and `status` need not list the corpus again.
        """
        given = [*self.corpora, *filter(None, [self.path_of("labels")])]
        folders = [locate(each) for each in given if isinstance(each, str)]
        if len(folders) < len(given) or not all(folder.is_dir() for folder in folders):
            return ""
        names = (map(os.fsencode, files_and_members(str(folder))) for folder in folders)
        return digest([sum(map(xxh3_64_intdigest, each)) for each in names])

    def label_files(self, corpus: Listing) -> list[str]:
        """Return the paths of the label files of a listed corpus, or of the `--labels` folder.

        The `--labels` folder is used if one was given.
        """
        folder = self.path_of("labels")
        return label_files(locate(folder) if folder else None, list(corpus.roots.values()), corpus.takes)


def leave_out_removed(corpus: Listing, workspace: Workspace, seen: Files) -> tuple[Person, pd.DataFrame]:
    """Remove from a listing, in place, the people whom `forget` removed.

    An id belongs to such a person if it has their recordings. If no id has, the name decides, unless the id's
    recordings are known to be someone else's.

    Their rejected files and their own listings are removed too, and a notice counts the takes. Raises
    `InputError` if no take would remain.

    Args:
        seen: The hashes of the listing's audio files.

    Returns:
        The people as one `Person`, and rows for the log that record their new ids and recordings.
    """
    takes = corpus.takes
    audio = content_hashes(seen, takes.path)
    take_ids = audio_ids(ids_of(audio, takes.channel.clip(0), takes.start, takes.end))
    is_known = take_ids.isin(read_arrivals(workspace.root).index)
    known = is_known.astype(int).groupby(takes.speaker).sum()
    sizes = takes.speaker.value_counts().sort_index()
    everyone = {*corpus.speakers, *corpus.left_out.speaker, *corpus.absent} - {""}
    names = set()
    is_theirs = pd.Series(False, takes.index)
    rows = [as_rows()]
    for _, row in workspace.decisions.standing(REMOVAL).iterrows():
        is_held = has_takes(row, take_ids, audio) & ~is_known
        held = is_held.astype(int).groupby(takes.speaker).sum()
        hashes = row.text.split()
        found = held.index[(held > known) & (2 * held > sizes.clip(upper=len(row.speaker_takes.split())))]
        named = {
            name for name in everyone if id_hash(name) in hashes and known.get(name, 0) <= held.get(name, 0)
        }
        is_renamed = len(found) and named.isdisjoint(found)
        names |= {*found, *(name for name in named if not is_renamed or held.get(name, 0))}
        is_theirs |= is_held
        is_new = takes.speaker.isin(found) & ~is_held & ~is_known & (audio != "")
        if is_new.any() or not named.issuperset(found):
            new = removal_row(row.verdict, found, take_ids[is_new], []).assign(key=row.key)
            for name in ("text", "speaker_takes", "recordings"):
                new[name] = " ".join(sorted({*row[name].split(), *new[name][0].split()}))
            rows.append(new)
    is_theirs |= takes.speaker.isin(names)
    paths = set(files_of(takes.path[is_theirs])) - set(files_of(takes.path[~is_theirs]))
    person = Person(names, everyone - names, paths)
    folder = f"{corpus.root}/"
    if is_theirs.all():
        raise InputError(f"{corpus.root} has only speakers who were removed with `voicespace forget`.")
    if is_theirs.any():
        notice = f"{is_theirs.sum()} takes are left out, since `voicespace forget` removed their speaker"
        who = f" ({some(sorted(names))})" if names else ""
        corpus.notices.append(f"{notice}{who}.")
    corpus.keep(np.flatnonzero(~is_theirs))
    left_out = corpus.left_out
    is_left_out = left_out.speaker.isin(names) | ~left_out.path.isin(
        person.without_files(left_out.path, folder)
    )
    corpus.left_out = left_out[~is_left_out].reset_index(drop=True)
    corpus.absent -= names
    corpus.listings = person.without_files(corpus.listings, folder)
    return person, pd.concat(rows, ignore_index=True)


def ingested_listing_hash(workspace: Workspace, listing_hash: str) -> str:
    """Return the hash that `ingest` records for a listing, so that `status` can tell that nothing is new.

    It also changes when the workspace gains or forgets its labels or speaker table.
    """
    return digest([listing_hash, sorted({"labels", "speakers"} & set(workspace.names()))])
