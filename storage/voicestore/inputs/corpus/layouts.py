"""Telling which layout a corpus has.

To add one, add an entry to `PUBLISHED`, or write a module and name its reader in `LISTINGS`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import key
from voicestore.inputs.audio import is_audio
from voicestore.inputs.corpus import folders, kaldi, lhotse, manifest, published
from voicestore.inputs.corpus.source import CorpusFiles, name_of, named, slashed
from voicestore.inputs.corpus.utterances import Corpus, stem

# Each is handed some of the corpus's files, and gives a corpus for every listing of its kind among them.
LISTINGS: list[Callable[[CorpusFiles, list[str]], list[Corpus]]] = [
    kaldi.read,
    lhotse.read,
    manifest.read_common_voice,
    manifest.read_named,
]

_NO_LISTING = r"(speakers|prompts|corrections|zarr)\..*|.*(readme|licen[cs]e|md5|sha\d|checksum).*"
_HEAD_BYTES = 2**14
# Beyond this many text files of one kind, they are transcripts, and the rest are not looked into.
_MOST_LOOKED_INTO = 200


def recognise(source: CorpusFiles) -> Corpus:
    """In this order: a pattern, a listing at the top, a published corpus, any other listing, and folders."""
    if source.pattern and source.is_folder:
        return folders.read_pattern(source, source.pattern)
    # A file named after a recording, such as its labels, lists no others.
    recordings = {file.rpartition(".")[0] for file in source.audio}
    others = [file for file in source.others if file.rpartition(".")[0] not in recordings]
    at_top = [file for file in others if file.rfind("/") < len(source.prefix)]
    if parts := _listed(source, at_top if source.is_folder else source.files):
        return _joined(source, parts)
    if corpus := published.read(source):
        return corpus
    if not (parts := _listed(source, others) or _other_listings(source, others)):
        return folders.read(source)
    corpus = _joined(source, parts)
    if instead := _folders_instead(source, corpus):
        return instead
    _check_covered(source, corpus, parts)
    return corpus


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
    fitting = sum(bool(pattern and pattern.fields(source.relative(file))) for file in source.audio)
    return 2 * fitting > len(source.audio)


def _listed(source: CorpusFiles, files: list[str]) -> list[Corpus]:
    return next(filter(None, (read(source, files) for read in LISTINGS)), [])


def _other_listings(source: CorpusFiles, files: list[str]) -> list[Corpus]:
    """Tables of any name whose rows are audio files. If none says who speaks, folders are no substitute."""
    tables = named(files, manifest.FILES)
    tables = sorted({*tables} - {*named(tables, _NO_LISTING)}, key=lambda file: (file.count("/"), file))
    stems = Counter(map(stem, source.audio if tables else []))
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
    if refusals and not parts:
        raise InputError(
            f"{refusals[0]} It lists the audio, so the folders are not taken for speakers. If they are, give "
            "--pattern '{speaker}/{prompt}'."
        )
    return parts


def _names_audio(file: str, stems: Counter[str]) -> bool:
    """Whether most of a file's first lines each name a recording, or it is JSON that names some."""
    with locate(file).open("rb") as stream:
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace")
    lines = [re.split(r"""[\s|,;"'/\\]+""", line) for line in head.splitlines()[:40] if line.strip()]
    naming = sum(
        any(is_audio(word) or (stems[word] == 1 and len(word) > 5) for word in line) for line in lines
    )
    return naming > 0 and (2 * naming >= len(lines) - 1 or file.lower().endswith(".json"))


def _joined(source: CorpusFiles, parts: Sequence[Corpus]) -> Corpus:
    """The parts of one corpus, such as train and test. What an earlier one listed is not repeated."""
    corpus = Corpus(" + ".join(dict.fromkeys(part.layout for part in parts)), source.root)
    seen: set[tuple[object, ...]] = set()
    for part in parts:
        places = (
            [(u.speaker, u.path, u.channel or 0, u.start, str(u.end)) for u in part.utterances]
            if len(parts) > 1
            else []
        )
        corpus.utterances += (
            [u for u, place in zip(part.utterances, places, strict=True) if place not in seen]
            if seen
            else part.utterances
        )
        seen.update(places)
        corpus.rejected += part.rejected
        corpus.describe(part.attributes)
    return corpus


def _check_covered(source: CorpusFiles, corpus: Corpus, parts: Sequence[Corpus]) -> None:
    """A listing in a subfolder does not stand for the whole if most of the audio is elsewhere."""
    homes = tuple(f"{slashed(part.root)}/" for part in parts)
    listed = {utterance.path for utterance in corpus.utterances}
    elsewhere = [file for file in source.audio if not file.startswith(homes) and file not in listed]
    if 2 * len(elsewhere) > len(source.audio):
        raise InputError(
            f"{source.root}: the listing in {some(map(source.relative, homes), 2)} leaves out "
            f"{len(elsewhere)} of its {len(source.audio)} recordings. Give that folder itself, or the "
            "folder of each corpus, or a --pattern."
        )


def _folders_instead(source: CorpusFiles, listed: Corpus) -> Corpus | None:
    """The folders, where a listing among them is only of a few of their files and agrees on the speakers."""
    if 2 * len({utterance.path for utterance in listed.utterances}) > len(source.audio):
        return None
    try:
        corpus = folders.read(source)
    except InputError:
        return None
    speakers = {utterance.path: key(utterance.speaker) for utterance in corpus.utterances}
    if not listed.utterances or any(speakers.get(u.path) != key(u.speaker) for u in listed.utterances):
        return None
    names = some(dict.fromkeys(map(name_of, source.listings)), 3)
    corpus.notices.append(f"The folders are read as speakers, since {names} lists only part of their audio.")
    return corpus
