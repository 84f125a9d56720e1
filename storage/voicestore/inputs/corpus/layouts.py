"""Telling which layout a corpus has.

To add one, add an entry to `PUBLISHED`, or write a module and name its reader in `LISTINGS`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from voicestore.errors import InputError, some
from voicestore.ids import key
from voicestore.inputs.audio import is_audio, path_of
from voicestore.inputs.columns import among, each, per_value
from voicestore.inputs.corpus import folders, kaldi, lhotse, manifest, published, records, rttm
from voicestore.inputs.corpus.source import CorpusFiles, folders_of, name_of, named, slashed
from voicestore.inputs.corpus.subsets import joined
from voicestore.inputs.corpus.utterances import Listing, stem
from voicestore.inputs.tables import fold

# Each is handed some of the corpus's files, and gives a corpus for every listing of its kind among them.
LISTINGS: dict[str, Callable[[CorpusFiles, list[str]], list[Listing]]] = {
    "kaldi": kaldi.read,
    "lhotse": lhotse.read,
    "commonvoice": manifest.read_common_voice,
    "manifest": manifest.read_named,
}
# The tools whose listings are manifests.
_MANIFESTS = ("manifest", "nemo", "huggingface", "speechbrain", "fleurs")
# The names that `--layout` takes.
LAYOUTS = tuple(
    dict.fromkeys(["folders", *LISTINGS, *_MANIFESTS, "rttm", *(fold(p.layout) for p in published.PUBLISHED)])
)

_NO_LISTING = r"(speakers|prompts|corrections|zarr)\..*|.*(readme|licen[cs]e|md5|sha\d|checksum).*"
# Beyond this many text files of one kind, they are transcripts, and the rest are not looked into.
_MOST_LOOKED_INTO = 200


def recognise(source: CorpusFiles) -> Listing:
    """In this order: a pattern, a listing at the top, a published corpus, any other listing, and folders."""
    if source.frame is not None:
        return manifest.from_table(source, records.frame_table(source.frame), "DataFrame")
    if source.pattern and source.is_folder and fold(source.layout or "folders") == "folders":
        return folders.read_pattern(source, source.pattern)
    others = _not_of_one_recording(source)
    at_top = [file for file in others if file.rfind("/") < len(source.prefix)]
    if source.layout or named([source.path.name], r".*\.rttm"):
        return _as_named(source, source.layout or "rttm", at_top, others)
    if parts := _listed(source, at_top):
        return joined(source, parts)
    if corpus := published.read(source):
        return corpus
    try:
        parts = _listed(source, others) or _other_listings(source, others)
    except InputError:
        if not (parts := rttm.read(source, source.others)):
            raise
    if not (parts := parts or _diarised(source)):
        return folders.read(source)
    corpus = joined(source, parts)
    if instead := _folders_instead(source, corpus):
        return instead
    _check_covered(source, corpus, parts)
    return corpus


def _not_of_one_recording(source: CorpusFiles) -> list[str]:
    """A file that is named after a recording, such as its labels, lists no others."""
    stems = {path_of(file).rpartition(".")[0] for file in source.others}
    taken = stems.intersection(path.rpartition(".")[0] for path in each(source.audio))
    return [file for file in source.others if path_of(file).rpartition(".")[0] not in taken]


def _as_named(source: CorpusFiles, name: str, at_top: list[str], others: list[str]) -> Listing:
    """Read the corpus in the layout that the user named, or say that it is not in it."""
    layout = "manifest" if fold(name) in _MANIFESTS else fold(name)
    if layout not in (*LAYOUTS, *LISTINGS):
        raise InputError(f"--layout {name} is not known. Give one of {', '.join(LAYOUTS)}.")
    if layout == "folders":
        return folders.read(source)
    if layout == "rttm":
        parts = rttm.read(source, source.others)
    elif read := LISTINGS.get(layout):
        parts = read(source, at_top) or read(source, others)
        parts = parts or (_other_listings(source, others) if layout == "manifest" else [])
    else:
        parts = [corpus] if (corpus := published.read(source)) and len(corpus.takes) else []
    if not parts:
        held = some(map(source.relative, [*source.others[:2], *source.audio.sort_values()[:2]])) or "nothing"
        raise InputError(f"{source.path}: no takes are found in the layout {name}. It holds such as {held}.")
    return joined(source, parts)


def _diarised(source: CorpusFiles) -> list[Listing]:
    """The turns of any RTTM files, unless they only mark the speech in each speaker's own folder."""
    parts = rttm.read(source, source.others)
    several = any(part.takes.speaker.nunique() > part.takes.path.nunique() for part in parts)
    return parts if parts and (several or len(folders_of(source.audio)) == 1) else []


def needs_pattern(source: CorpusFiles) -> bool:
    """Among several corpora, whether the pattern is meant for this one."""
    pattern, source.pattern = source.pattern, None
    try:
        if recognise(source).layout != "folders":
            return False
    except InputError:
        return True
    finally:
        source.pattern = pattern
    fitting = sum(bool(pattern and pattern.fields(source.relative(file))) for file in each(source.audio))
    return 2 * fitting > len(source.audio)


def _listed(source: CorpusFiles, files: list[str]) -> list[Listing]:
    return next(filter(None, (read(source, files) for read in LISTINGS.values())), [])


def _other_listings(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Tables of any name whose rows are audio files. If none says who speaks, folders are no substitute."""
    tables = named(files, manifest.FILES)
    tables = sorted({*tables} - {*named(tables, _NO_LISTING)}, key=lambda file: (file.count("/"), file))
    stems = Counter(map(stem, each(source.audio) if tables else []))
    refusals: list[InputError] = []
    parts, misses = [], 0
    for file in tables:
        if misses > _MOST_LOOKED_INTO:
            break
        is_text = not file.lower().endswith((".parquet", ".xlsx", ".gz"))
        if is_text and not _names_audio(file, stems):
            misses += 1
            continue
        try:
            parts.append(manifest.read(source, file))
        except manifest.NoPaths as error:
            refusals += [error] * is_text
        except manifest.NoSpeakers as error:
            refusals.append(error)
    if refusals and not parts and source.need_speakers:
        raise InputError(
            f"{refusals[0]} It lists the audio, so the folders are not taken for speakers. If they are, give "
            "--pattern '{speaker}/{prompt}'."
        )
    return parts


def _names_audio(file: str, stems: Counter[str]) -> bool:
    """Whether most of a file's first lines each name a recording, or it is JSON that names some."""
    head = manifest.head_of(file)
    lines = [re.split(r"""[\s|,;"'/\\]+""", line) for line in head.splitlines()[:40] if line.strip()]
    naming = sum(
        any(is_audio(word) or (stems[word] == 1 and len(word) > 5) for word in line) for line in lines
    )
    return naming > 0 and (2 * naming >= len(lines) - 1 or file.lower().endswith(".json"))


def _check_covered(source: CorpusFiles, corpus: Listing, parts: Sequence[Listing]) -> None:
    """A listing in a subfolder does not stand for the whole if most of the audio is elsewhere."""
    homes = tuple(path_of(f"{slashed(part.root)}/") for part in parts)
    elsewhere = source.audio[~source.audio.str.startswith(homes) & ~among(source.audio, corpus.takes.path)]
    if 2 * len(elsewhere) > len(source.audio):
        raise InputError(
            f"{source.root}: the listing in {some(map(source.relative, homes), 2)} leaves out "
            f"{len(elsewhere)} of its {len(source.audio)} recordings. Give that folder itself, or the "
            "folder of each corpus, or a --pattern."
        )


def _folders_instead(source: CorpusFiles, listed: Listing) -> Listing | None:
    """The folders, where a listing among them is only of a few of their files and agrees on the speakers."""
    paths = listed.takes.path
    if 2 * paths.nunique() > len(source.audio):
        return None
    try:
        corpus = folders.read(source)
    except InputError:
        return None
    speakers = per_value(corpus.takes.speaker, key).set_axis(corpus.takes.path).reindex(paths)
    if paths.empty or speakers.tolist() != per_value(listed.takes.speaker, key).tolist():
        return None
    names = some(dict.fromkeys(map(name_of, source.listings)), 3)
    corpus.notices.append(f"The folders are read as speakers, since {names} lists only part of their audio.")
    return corpus
