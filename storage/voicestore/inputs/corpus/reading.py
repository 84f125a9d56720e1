"""One corpus: its layout's listing, with its tables applied and every file accounted for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import locate, stamps
from voicestore.ids import one_spelling
from voicestore.inputs.audio import is_audio, path_of
from voicestore.inputs.audio.formats import suffix_of
from voicestore.inputs.corpus.layouts import recognise
from voicestore.inputs.corpus.prompts import read_prompts
from voicestore.inputs.corpus.source import Source, folder_of, name_of, slashed
from voicestore.inputs.corpus.utterances import Corpus, words
from voicestore.inputs.speakers import read_speakers

IGNORED = "left out by --ignore"

_NO_SOUND = frozenset({
    "bak", "cfg", "csv", "ctm", "data", "doc", "docx", "eaf", "f0", "gz", "html", "ini", "jpeg", "jpg",
    "json", "jsonl", "lab", "log", "md", "mlf", "npy", "npz", "par", "parquet", "pdf", "phn", "png",
    "pt", "py", "rttm", "sh", "srt", "stm", "textgrid", "toml", "trs", "tsv", "txt", "vtt", "wrd",
    "xlsx", "xml", "yaml", "zip",
})  # fmt: skip


def read_corpus(
    path: UPath,
    *,
    pattern: str | None = None,
    encoding: str | None = None,
    ignore: Sequence[str] = (),
    speakers: UPath | None = None,
    prompts: UPath | None = None,
) -> Corpus:
    """Recognise the layout and list the utterances, by speaker and then by file. No audio is decoded.

    `speakers` and `prompts` are tables. Left out, they are the corpus's own files of those names.
    """
    source = Source(
        path, pattern, encoding, ignore, {slashed(table) for table in (speakers, prompts) if table}
    )
    corpus = listed(source, own_speakers=speakers is None, own_prompts=prompts is None)
    return finished(corpus, [source], speakers, prompts)


def listed(source: Source, *, own_speakers: bool, own_prompts: bool) -> Corpus:
    """What the corpus itself says."""
    corpus = recognise(source)
    if not corpus.utterances and not corpus.rejected:
        raise InputError(f"{source.path}: no audio is listed.")
    _leave_out(corpus, source)
    _spell_alike(corpus)
    corpus.roots, corpus.listings = {"": corpus.root}, source.listings
    # An export has a speaker table beside the listing of each of its parts.
    places = {
        folder_of(file) for file in source.listings if name_of(file).startswith(("wav.scp", "manifest"))
    }
    for place in [*sorted(places - {source.prefix[:-1]}), source.prefix[:-1]] if corpus.utterances else []:
        if own_speakers and (table := _own_table(source, place, "speakers")):
            _add_speakers(corpus, table, source.encoding, complete=f"{place}/" == source.prefix)
    if own_prompts and corpus.utterances and (table := _own_table(source, source.prefix[:-1], "prompts")):
        _add_texts(corpus, table, source.encoding)
    return corpus


def finished(
    corpus: Corpus, sources: Sequence[Source], speakers: UPath | None, prompts: UPath | None
) -> Corpus:
    """With the user's tables, a prompt for every text, and in order."""
    if speakers and corpus.utterances:
        _add_speakers(corpus, speakers, sources[0].encoding, complete=True)
    if prompts and corpus.utterances:
        _add_texts(corpus, prompts, sources[0].encoding)
    used = {glob for source in sources for glob in source.used_globs}
    if idle := [glob for glob in sources[0].globs if glob not in used and not glob.endswith("/")]:
        corpus.notices.append(f"--ignore {some(idle)} matches no file.")
    prompt_of = cache(words)
    named = (u if u.prompt or not u.text else u.saying(prompt_of(u.text), u.text) for u in corpus.utterances)
    corpus.utterances = sorted(named, key=lambda u: (u.speaker, u.path, u.start, u.channel or 0, u.name))
    corpus.listings = list(dict.fromkeys(corpus.listings))
    return corpus


def _spell_alike(corpus: Corpus) -> None:
    """Give each speaker and each prompt one spelling, wherever the corpus names them."""
    utterances = corpus.utterances
    speakers, prompts = (
        one_spelling([u.speaker for u in utterances]),
        one_spelling([u.prompt for u in utterances]),
    )
    spelling = {u.speaker: speaker for u, speaker in zip(utterances, speakers, strict=True)}
    corpus.utterances = [
        u if (u.speaker, u.prompt) == (speaker, prompt) else replace(u, speaker=speaker, prompt=prompt)
        for u, speaker, prompt in zip(utterances, speakers, prompts, strict=True)
    ]
    corpus.rejected = [(replace(u, path=path_of(u.path)), reason) for u, reason in corpus.rejected]
    for header, column in corpus.attributes.items():
        corpus.attributes[header] = {spelling.get(name, name): cell for name, cell in column.items()}


def _leave_out(corpus: Corpus, source: Source) -> None:
    """Apply --ignore to a listing's rows, and count the audio in the folder that is not used."""
    ignored = {path_of(file) for file in source.ignored if is_audio(file)}
    if source.globs:
        everything = [*corpus.utterances, *(u for u, _ in corpus.rejected)]
        ignored |= {path for path in {u.path for u in everything} if source.ignores(path)}
        corpus.utterances = [u for u in corpus.utterances if u.path not in ignored]
        corpus.rejected = [(u, reason) for u, reason in corpus.rejected if u.path not in ignored]
        if not corpus.utterances and not corpus.rejected:
            raise InputError(f"{source.path}: --ignore leaves none of its audio.")
    known = {u.path for u in corpus.utterances} | {u.path for u, _ in corpus.rejected}
    known |= {path for paths in corpus.skipped.values() for path in paths}
    unused = "not matched by the pattern" if source.pattern else f"not part of the {corpus.layout} listing"
    corpus.skip(unused, [path for path in map(path_of, source.audio) if path not in known])
    if corpus.layout in ("folders", "pattern"):
        with_audio = {folder_of(file) for file in source.audio}
        depths = {folder.count("/") for folder in with_audio}
        others = (file for file in source.others if suffix_of(file) not in _NO_SOUND)
        odd = [
            f
            for f in others
            if (folder_of(f) in with_audio or "." in name_of(f)) and folder_of(f).count("/") in depths
        ]
        corpus.skip("not named as audio", list(map(path_of, odd)))
    for reason, paths in corpus.skipped.items():
        count = f"{len(paths)} files are" if len(paths) > 1 else "1 file is"
        corpus.notices.append(f"{count} skipped as {reason}: {some(map(source.relative, paths), 3)}.")
    corpus.skip(IGNORED, sorted(ignored))


def _own_table(source: Source, folder: str, name: str) -> UPath | None:
    usual = [f"{folder}/{name}.{suffix}" for suffix in ("csv", "tsv", "xlsx")]
    found = [file for file, stamp in zip(usual, stamps(usual), strict=True) if stamp]
    return next(
        (locate(file) for file in found if not source.ignores(file) and file != slashed(source.path)), None
    )


def _add_speakers(corpus: Corpus, table: UPath, encoding: str | None, *, complete: bool) -> None:
    cells, notices = read_speakers(table, corpus.speakers, encoding)
    corpus.describe(cells)
    corpus.notices += notices if complete else []
    corpus.listings.append(slashed(table))


def _add_texts(corpus: Corpus, table: UPath, encoding: str | None) -> None:
    # Where each speaker reads other texts, the table may name the utterances.
    names = {u.prompt or u.name for u in corpus.utterances}
    texts = read_prompts(table, sorted(names), encoding)
    corpus.utterances = [u.saying(u.prompt, texts.get(u.prompt or u.name, u.text)) for u in corpus.utterances]
    corpus.listings.append(slashed(table))
