"""One corpus or several as one listing, with the tables applied and every file accounted for."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import locate, stamps
from voicestore.ids import CORPUS_MARK, Ids, key, one_spelling, tidy
from voicestore.inputs.audio import is_audio, path_of
from voicestore.inputs.audio.formats import suffix_of
from voicestore.inputs.corpus.folders import AUDIO_FOLDER
from voicestore.inputs.corpus.layouts import needs_pattern, recognise
from voicestore.inputs.corpus.manifest import PROMPT, TEXT
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, name_of, shared_start, slashed
from voicestore.inputs.corpus.utterances import Corpus, Utterance, words
from voicestore.inputs.speakers import read_speakers
from voicestore.inputs.tables import read_table

IGNORED = "left out by --ignore"

_NO_SOUND = frozenset({
    "bak", "cfg", "csv", "ctm", "data", "doc", "docx", "eaf", "f0", "gz", "html", "ini", "jpeg", "jpg",
    "json", "jsonl", "lab", "log", "md", "mlf", "npy", "npz", "par", "parquet", "pdf", "phn", "png",
    "pt", "py", "rttm", "sh", "srt", "stm", "textgrid", "toml", "trs", "tsv", "txt", "vtt", "wrd",
    "xlsx", "xml", "yaml", "zip",
})  # fmt: skip


def read_corpora(
    paths: Sequence[UPath],
    *,
    pattern: str | None = None,
    encoding: str | None = None,
    ignore: Sequence[str] = (),
    speakers: UPath | None = None,
    prompts: UPath | None = None,
) -> Corpus:
    """Recognise each corpus's layout and list the utterances, by speaker and then by file.

    No audio is decoded. `speakers` and `prompts` are tables; by default, the corpus's own.

    With several, each is named after its folder, its ids become `CORPUS:ID`, and the speakers get a
    `corpus` column. Prompts are shared only where their texts are equal. The pattern is for the corpora
    that it matches and that have no listing or published layout.
    """
    tables = {slashed(table) for table in (speakers, prompts) if table}
    sources = [CorpusFiles(path, pattern, encoding, ignore, tables) for path in paths]
    if len(sources) == 1:
        corpus = _listed(sources[0], own_speakers=speakers is None, own_prompts=prompts is None)
        return _finished(corpus, sources, speakers, prompts)
    for source in sources:
        if source.pattern and not needs_pattern(source):
            source.pattern = None
    parts = {
        name: _listed(source, own_speakers=True, own_prompts=True)
        for name, source in zip(_names(sources), sources, strict=True)
    }
    _check_apart(parts)
    corpus = Corpus(" + ".join(dict.fromkeys(part.layout for part in parts.values())), sources[0].root)
    for name, part in parts.items():
        _add(corpus, name, part)
    corpus = _finished(corpus, sources, speakers, prompts)
    corpus.describe({"corpus": {u.speaker: u.corpus for u in corpus.utterances}})
    _share_prompts(corpus)
    return corpus


def _listed(source: CorpusFiles, *, own_speakers: bool, own_prompts: bool) -> Corpus:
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


def _finished(
    corpus: Corpus, sources: Sequence[CorpusFiles], speakers: UPath | None, prompts: UPath | None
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


def _leave_out(corpus: Corpus, source: CorpusFiles) -> None:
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


def _own_table(source: CorpusFiles, folder: str, name: str) -> UPath | None:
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


def _add_texts(corpus: Corpus, path: UPath, encoding: str | None) -> None:
    """From a table with the columns `prompt` and `text`. It may name the utterances that have no prompt."""
    prompts = sorted({u.prompt or u.name for u in corpus.utterances})
    table = read_table(path, encoding, expect=(*PROMPT, *TEXT))
    find = Ids(prompts)
    texts: dict[str, str] = {}
    names = table.require((*PROMPT, "id", "name", "utterance"))
    for line, name, text in zip(table.lines, names, table.require(TEXT), strict=True):
        for prompt in find.candidates(name):
            if texts.setdefault(prompt, text) != text:
                raise InputError(f"{path}, line {line}: prompt {prompt} already has another text. Keep one.")
    if not texts:
        raise InputError(
            f"{path}: its prompts ({some(names, 3)}) are not the corpus's ({some(prompts, 3)}). "
            "Ids are text: 007 is not 7."
        )
    corpus.utterances = [u.saying(u.prompt, texts.get(u.prompt or u.name, u.text)) for u in corpus.utterances]
    corpus.listings.append(slashed(path))


def _names(sources: Sequence[CorpusFiles]) -> list[str]:
    """Each corpus's own name, or where two have the same, that of the nearest folder in which they differ."""
    steps = []
    for source in sources:
        *above, last = slashed(source.path).rstrip("/").split("/")
        last = last if source.is_folder else last.partition(".")[0]
        # `crema-d/audio` and `crema-d/manifest.csv` are known as `crema-d`.
        is_telling = not AUDIO_FOLDER.fullmatch(last) and last not in ("manifest", "metadata")
        steps.append([last, *reversed(above)] if is_telling else [*above[-1:], last, *reversed(above[:-1])])
    names = []
    for own in steps:
        depth = max(shared_start([own, other]) for other in steps if other is not own)
        names.append(tidy("".join(own[depth : depth + 1])).replace(CORPUS_MARK, "_"))
    for source, name in zip(sources, names, strict=True):
        if not name or sum(key(other) == key(name) for other in names) > 1:
            raise InputError(f"{source.path} is given twice, or is named as another corpus is. Rename one.")
    return names


def _check_apart(parts: dict[str, Corpus]) -> None:
    owners: dict[tuple[object, ...], str] = {}
    for name, part in parts.items():
        for u in part.utterances:
            if (owner := owners.setdefault((u.path, u.channel or 0, u.start), name)) != name:
                raise InputError(f"{u.path} is in both {owner} and {name}. Give corpora that do not overlap.")


def _add(corpus: Corpus, name: str, part: Corpus) -> None:
    def full(own: str) -> str:
        return own and f"{name}{CORPUS_MARK}{own}"

    def moved(u: Utterance) -> Utterance:
        return replace(u, speaker=full(u.speaker), prompt=full(u.prompt), corpus=name, filed_as=u.speaker)

    corpus.roots[name] = part.root
    corpus.utterances += map(moved, part.utterances)
    corpus.rejected += [(moved(u), reason) for u, reason in part.rejected]
    corpus.notices += [f"{name}: {notice}" for notice in part.notices]
    corpus.listings += part.listings
    for reason, paths in part.skipped.items():
        corpus.skip(reason, paths)
    for header, column in part.attributes.items():
        corpus.describe({header: {full(speaker): cell for speaker, cell in column.items()}})


def _share_prompts(corpus: Corpus) -> None:
    """A text that several corpora have is one prompt, named by its words."""
    texts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for u in corpus.utterances:
        texts[u.prompt][u.text] += bool(u.text)
    said = {prompt: words(counts.most_common(1)[0][0]) for prompt, counts in texts.items()}
    readers = defaultdict(set)
    for u in corpus.utterances:
        readers[said[u.prompt]].add(u.corpus)
    shared = {prompt: text for prompt, text in said.items() if text and len(readers[text]) > 1}
    corpus.utterances = [
        u.saying(shared[u.prompt], u.text) if u.prompt in shared else u for u in corpus.utterances
    ]
