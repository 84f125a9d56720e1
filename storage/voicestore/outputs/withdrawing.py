"""Remove a person from the exports, tables, reports and clips that voicespace wrote."""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple
from zipfile import BadZipFile

import pandas as pd
from upath import UPath

from voicestore.errors import DamagedResult, InputError
from voicestore.files import fetch, is_local, map_files, walk, write_atomically
from voicestore.inputs import audio
from voicestore.outputs import exports
from voicestore.outputs.deliveries import Delivery, load_deliveries
from voicestore.outputs.exports import Copy, ExportFolder, lock_export, name_in
from voicestore.outputs.manifests import FORMATS
from voicestore.outputs.tables import TABLE_FORMATS
from voicestore.outputs.writer import Writer
from voicestore.store.drafts import is_model
from voicestore.store.removal import Removal
from voicestore.store.results import ROOT, Result
from voicestore.store.subjects import audio_ids
from voicestore.store.workspace import own_files, remove_own_files

# A row is about the person if one of these columns has their id, or their file.
_SUBJECTS = ("speaker", "other", "to")
_FILES = ("path", "file")
# In other columns a number is a measurement, unless the header is one of these.
_HOLDS_IDS = re.compile(r"speaker|reserve|nearest|represent|reference|twin|stands|source|target")
_ON_REQUEST = "takes (their speaker was removed on request)"


def clip_name(clip: bytes) -> str:
    """Return a clip's file name. It is a hash, which tells the clip from a user's files."""
    return f"{hashlib.sha256(clip).hexdigest()[:16]}.mp3"


def own_clips(folder: UPath) -> set[str]:
    """Return the names of the MP3 clips in a folder that voicespace wrote and nobody has edited."""
    names = [name for name in walk(folder) if name.endswith(".mp3")]
    are_own = map_files(lambda name: name == clip_name(fetch(folder / name)), names, folder)
    return set(compress(names, are_own))


def write_clips(folder: UPath, clips: list[bytes]) -> None:
    """Write a report's clips, and delete those of earlier reports.

    Clips are named by `clip_name`, and other files are not touched. A local folder that is left empty is
    removed.
    """
    wanted = {clip_name(clip): clip for clip in clips}
    present = own_clips(folder)
    map_files(lambda name: write_atomically(folder / name, wanted[name]), wanted.keys() - present, folder)
    map_files(lambda name: (folder / name).unlink(), present - wanted.keys(), folder)
    if is_local(folder) and folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()


class Step(NamedTuple):
    """One action on an output. Without `do`, the output is left for the user to deal with.

    `what` describes the step to the user, and is empty for a step on the workspace's own records.
    """

    path: UPath
    what: str
    do: Callable[[], None] | None = None


@dataclass(frozen=True)
class Withdrawal:
    """Plans the removal of a person from a workspace's outputs."""

    removal: Removal
    writer: Writer

    def steps(self) -> Iterator[Step]:
        """Yield a step that rewrites, deletes or reports each output that contains the person.

        Nothing changes until a step's `do` is called. The outputs are exports, reports, tables and
        conversions, and last the saved models that involve the person. Reports get a step whether or not they
        mention the person.
        """
        records = self.writer.remembered_outputs()
        # Earlier releases did not record where they wrote, but the report is in the workspace by default.
        places = sorted({*records.values(), self.removal.workspace.root / "report.html"}, key=str)
        models = [Result(path) for path in places if is_model(path)]
        voices = set()
        for model in (*models, *(Result(folder) for _, folder in self.removal.workspace.stores())):
            with suppress(DamagedResult):
                if model.attrs["kind"] == "model" and self.removal.involves(model):
                    voices.add(model.key)
        for path in places:
            stored = (load_deliveries(record) for record in records if records[record] == path)
            deliveries = {file: delivery for each in stored for file, delivery in each.items()}
            if deliveries or (path.is_dir() and ExportFolder(path, self.writer, "").earlier):
                yield from self._export_steps(path, deliveries)
            elif path.suffix.lower() in (".html", ".htm") or (path.is_file() and fetch(path)[:2] == b"<!"):
                yield from self._report_steps(path)
            elif path.is_file() and path.suffix.lower() in TABLE_FORMATS:
                yield from self._table_steps(path)
            elif path.is_dir():
                yield from self._conversion_steps(path, voices, is_own=True)
        # A model that was copied out of its workspace records its conversions in the user's cache folder.
        for path in set(Writer(None).remembered_outputs().values()) - set(places):
            yield from self._conversion_steps(path, voices, is_own=False)
        # Models go last, since they tell which conversions are the person's.
        for model in (model for model in models if model.key in voices):
            yield Step(model.path, "model deleted", partial(_delete_model, model.path))

    def _may_replace(self, path: UPath) -> bool:
        """Return whether the writer allows this file to be replaced."""
        with suppress(InputError):
            return bool(self.writer.check(path))
        return False

    def _export_steps(self, root: UPath, deliveries: Mapping[UPath, Delivery]) -> Iterator[Step]:
        """Yield steps that rewrite an export without the person, or report what cannot be rewritten.

        `deliveries` are the stored contents of the exports at `root`. Edited files are reported and kept, and
        a datasheet counts the removed takes as left out. If stored contents include the person and no longer
        match the folder, the step deletes the stored contents instead.
        """
        folder = ExportFolder(root, self.writer, "")
        removal = self.removal
        is_known = any(folder.stated == {delivery.contents} for delivery in deliveries.values())
        others = audio_ids(removal.takes["take"][~removal.takes.theirs])
        if folder.earlier and not is_known:
            yield Step(root, "an export that is unfinished, or that another workspace has replaced")
        for file, delivery in deliveries.items():
            takes = delivery.manifest.takes
            take_ids = audio_ids(takes["take"])
            is_theirs = take_ids.isin(removal.row.speaker_takes.split())
            # When the export was made, the person's id may have been someone else's.
            is_others = take_ids.isin(others).groupby(takes.speaker).transform("mean") > 0.5
            is_theirs |= takes.speaker.isin(removal.ids) & ~is_others
            is_theirs |= takes["take"].isin(removal.takes["take"][removal.takes.theirs])
            if not is_theirs.any():
                continue
            if folder.stated != {delivery.contents}:
                if not folder.earlier:
                    yield Step(root, "an export that was moved or deleted")
                yield Step(file, "", file.unlink)
                continue
            copies = [name for name in takes.file[is_theirs] if name and (root / name).exists()]
            texts = [name for name in folder.earlier if not audio.is_audio(name) and (root / name).exists()]
            edited = {name for name in texts if not self._may_replace(root / name)}
            edited |= {
                name for name in copies if _sha256(root / name) != folder.listed.get(name, Copy()).checksum
            }
            for name in sorted(edited):
                yield Step(root / name, "a file of an export that was edited")
            rest = replace(delivery, manifest=delivery.manifest.part(takes[~is_theirs]))
            if rest.sheet:
                left_out = Counter(rest.sheet["left_out"]) + Counter({_ON_REQUEST: int(is_theirs.sum())})
                rest = replace(rest, sheet=removal.person.scrub({**rest.sheet, "left_out": left_out}))
            gone = set(takes.file[is_theirs])
            yield Step(
                root, "export rewritten", partial(self._rewrite_export, root, rest, gone, edited, file)
            )

    def _rewrite_export(
        self, root: UPath, rest: Delivery, gone: set[str], edited: set[str], file: UPath
    ) -> None:
        """Write an export again without the `gone` audio. Its other formats stay, as do `edited` files.

        `rest` is the export without the person. It also replaces the stored contents in `file`.
        """
        with lock_export(root, self.removal.workspace):
            folder = ExportFolder(root, self.writer, rest.contents)
            names = {name_in(each, name) for each in rest.lists for name in FORMATS[rest.format].names}
            names |= set(exports.extra_file_names(rest.lists) if rest.sheet else ())
            # Kaldi has a table for each of the user's columns.
            names |= {name for name in folder.earlier if rest.format == "kaldi" and "/utt2" in f"/{name}"}
            outdated = [name for name in (names | gone) - edited if name and (root / name).is_file()]
            folder.staying = folder.earlier - (names - edited) - gone
            files = ((name, data) for name, data in rest.files(folder) if name not in edited)
            folder.write(files, (), outdated)
            rest.save(file.with_name(file.name.partition(".")[0]))

    def _report_steps(self, page: UPath) -> Iterator[Step]:
        """Yield the steps that delete an HTML report and its clips. An edited report is only reported."""
        folder = page.with_name(f"{page.stem}-clips")
        if own_clips(folder):
            yield Step(folder, "clips deleted", partial(write_clips, folder, []))
        if page.is_file() and self._may_replace(page):
            yield Step(page, "report deleted", page.unlink)
        elif page.is_file():
            yield Step(page, "a report that was edited")

    def _table_steps(self, path: UPath) -> Iterator[Step]:
        """Yield the step that removes the person from a table, if it mentions them.

        Their rows and columns are dropped, and other mentions are blanked. A table named after them is
        deleted, and an edited table is only reported.

        A row is theirs if a column in `_SUBJECTS` has their id, or one in `_FILES` has their file. The
        columns `prompt` and `text` are never blanked, nor are numbers outside columns of ids.
        """
        person = self.removal.person
        data = fetch(path)
        try:
            table = _read_table(path, data)
        except (ValueError, BadZipFile):
            if person.is_in(data.decode(errors="replace")):
                yield Step(path, "a table that was edited")
            return
        texts = table.fillna("").astype(str)
        is_named = texts.map(person.is_in).astype(bool)
        is_theirs = texts.filter(_SUBJECTS).isin(person.ids).any(axis=1)
        is_theirs |= texts.filter(_FILES).map(person.owns).astype(bool).any(axis=1)
        for name in texts.columns[[not _HOLDS_IDS.search(str(name)) for name in texts]]:
            is_named[name] &= pd.to_numeric(texts[name], errors="coerce").isna()
        for name in texts.columns.intersection(["prompt", "text"]):
            is_named[name] = False
        columns = [name for name in table if name not in person.ids]
        is_about_them = person.is_in(path.name)
        if not (is_about_them or is_theirs.any() or is_named.any(axis=None) or len(columns) < table.shape[1]):
            return
        if not self._may_replace(path):
            yield Step(path, "a table that was edited")
        elif is_about_them:
            yield Step(path, "table deleted", path.unlink)
        else:
            rest = table.mask(is_named).loc[~is_theirs, columns]
            yield Step(path, "table rewritten", partial(self.writer.write_table, path, rest))

    def _conversion_steps(self, folder: UPath, voices: Collection[str], *, is_own: bool) -> Iterator[Step]:
        """Yield steps that delete the WAV files made by the person's models, or converted from their takes.

        `voices` are the keys of those models. Source takes count only if the folder `is_own`, that is,
        recorded by this workspace. An edited file is only reported.
        """
        for file in (folder / name for name in walk(folder) if name.endswith(".wav")):
            if tag := re.fullmatch(r"(.*) \(model (\w+), checksum \w+\)", audio.comment_of(str(file))):
                if tag[2] not in voices and not (
                    is_own and self.removal.person.owns(str(file), f"{folder}/")
                ):
                    continue
                if audio.is_sealed(fetch(file), tag[1]):
                    yield Step(file, "conversion deleted", file.unlink)
                else:
                    yield Step(file, "a conversion that was edited")


def _read_table(path: UPath, data: bytes) -> pd.DataFrame:
    """Parse the bytes of a CSV, TSV or `.xlsx` file, so that every cell can be written back as it was."""
    if path.suffix.lower() == ".xlsx":
        return pd.read_excel(io.BytesIO(data), dtype=object, keep_default_na=False)
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    table = pd.read_csv(io.BytesIO(data), sep=separator, dtype=object, keep_default_na=False)
    # As text, a negative number would be taken for a formula.
    return table.map(lambda cell: float(cell) if re.fullmatch(r"-\d+\.\d+(e-?\d+)?", cell) else cell).map(
        lambda cell: int(cell) if re.fullmatch(r"-\d+", str(cell)) else cell
    )


def _sha256(file: UPath) -> str:
    """Return the SHA-256 of a file's contents, in hexadecimal."""
    return hashlib.sha256(fetch(file)).hexdigest()


def _delete_model(path: UPath) -> None:
    """Delete a saved model's files.

    The root metadata goes last, so that after an interruption the rest is still known as the person's model.
    """
    for file in own_files(path).keys() - {(path / ROOT).path}:
        path.fs.rm_file(file)
    remove_own_files(path)
