"""One corpus or several as one listing, with the tables applied and every file accounted for."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import locate, stamps
from voicestore.ids import Ids, tidy
from voicestore.inputs.audio import is_audio, path_of
from voicestore.inputs.audio.formats import suffix_of
from voicestore.inputs.columns import (
    among,
    each,
    one_spelling,
    per_value,
    release_memory,
    system_allocator,
    text_column,
)
from voicestore.inputs.corpus import pooling
from voicestore.inputs.corpus.layouts import needs_pattern, recognise
from voicestore.inputs.corpus.manifest import PROMPT, TEXT, is_reserved
from voicestore.inputs.corpus.source import (
    CorpusFiles,
    ReadingOptions,
    folder_of,
    folders_of,
    name_of,
    slashed,
)
from voicestore.inputs.corpus.subsets import mark_subset_folders
from voicestore.inputs.corpus.utterances import Listing
from voicestore.inputs.script_history import HISTORY, STRUCK, read_history
from voicestore.inputs.speakers import by_speaker, read_speakers, typed_column
from voicestore.inputs.tables import fold, read_table

IGNORED = "left out by --ignore"

# What people and programs write where they do not know who speaks. `NA` and `Nan` may be somebody.
# An id from RTTM begins with its recording.
_PLACEHOLDER = re.compile(
    r"(?i:(?:.*/)?[_<\[(]*(?:(?:speaker|spk)[ _-]?)?(?:unknown|unk|unidentified|unlabell?ed|unassigned"
    r"|anonymous|undefined|missing|none|null|n/a|#n/a|no[ _-]?speaker)"
    r"(?:[ _-]?(?:speakers?|spk))?[_>\])]*)|nan|NaN|<NA>|-1|[-?–—]+"
)
# Columns that describe a file, and so no speaker, even where each has one take.
_TECHNICAL = re.compile(
    r"(sentence|audio|chapter)?(id|domain)?|.*(votes|path|file|rate)|"
    r"(num)?(channels|samples|frames)|segment|unnamed:\d+"
)
_NO_SOUND = frozenset({
    "bak", "cfg", "csv", "ctm", "data", "doc", "docx", "eaf", "f0", "gz", "html", "ini", "jpeg", "jpg",
    "json", "jsonl", "lab", "log", "md", "mlf", "npy", "npz", "par", "parquet", "pdf", "phn", "png",
    "pt", "py", "rttm", "sh", "srt", "stm", "textgrid", "toml", "trs", "tsv", "txt", "vtt", "wrd",
    "xlsx", "xml", "yaml", "zip",
})  # fmt: skip


@system_allocator()
def read_corpora(
    corpora: Sequence[UPath | pd.DataFrame],
    *,
    pattern: str | None = None,
    layout: str | None = None,
    encoding: str | None = None,
    ignore: Sequence[str] = (),
    speakers: UPath | None = None,
    prompts: UPath | None = None,
    need_speakers: bool = True,
) -> Listing:
    """Recognise each corpus's layout and list the takes, by speaker and then by file. No audio is decoded.

    A corpus is a folder, a listing, or a DataFrame with the columns of a manifest. Of several, the pattern
    is for those that it matches and that have no listing or published layout.

    `speakers` and `prompts` are tables; by default, the corpus's own. Without `need_speakers`, a take whose
    speaker is not stated is listed with "" for one, and folders are not taken for speakers.
    """
    tables = [slashed(table) for table in (speakers, prompts) if table]
    options = ReadingOptions(pattern, layout, encoding, ignore, tables, need_speakers)
    sources = [CorpusFiles(corpus, options) for corpus in corpora]
    if len(sources) == 1:
        corpus = _listed(sources[0], own_speakers=speakers is None, own_prompts=prompts is None)
    else:
        for source in sources:
            if source.pattern and not needs_pattern(source):
                source.pattern = None
        corpus = pooling.pooled(sources, [_listed(s, own_speakers=True, own_prompts=True) for s in sources])
    used = {glob for source in sources for glob in source.used_globs}
    if idle := [glob for glob in ignore if glob not in used and not glob.endswith("/")]:
        corpus.notices.append(f"--ignore {some(idle)} matches no file.")
    del sources
    release_memory()
    if speakers and len(corpus.takes):
        _add_speakers(corpus, speakers, encoding, complete=True)
    if prompts and len(corpus.takes):
        _add_texts(corpus, prompts, encoding)
    corpus.name_prompts()
    if len(corpora) > 1:
        pooling.share_prompts(corpus)
    for name in corpus.columns:
        corpus.takes[name] = typed_column(corpus.takes[name])
    corpus.sort()
    corpus.listings = list(dict.fromkeys(corpus.listings))
    return corpus


def _listed(source: CorpusFiles, *, own_speakers: bool, own_prompts: bool) -> Listing:
    """What the corpus itself says."""
    corpus = recognise(source)
    if corpus.takes.empty and corpus.left_out.empty:
        raise InputError(f"{source.path}: no audio is listed.")
    if source.is_folder:
        mark_subset_folders(corpus, source)
    _account_for_files(corpus, source)
    _spell_alike(corpus)
    _describe_speakers(corpus)
    _add_texts_beside(corpus, source)
    corpus.roots, corpus.listings = {"": corpus.root}, source.listings
    if corpus.takes.empty or source.frame is not None:
        return corpus
    # An export has a speaker table beside the listing of each of its parts.
    places = {
        folder_of(file) for file in source.listings if name_of(file).startswith(("wav.scp", "manifest"))
    }
    for place in [*sorted(places - {source.prefix[:-1]}), source.prefix[:-1]]:
        if own_speakers and source.need_speakers and (table := _own_table(source, place, "speakers")):
            _add_speakers(corpus, table, source.encoding, complete=f"{place}/" == source.prefix)
    if own_prompts and (table := _own_table(source, source.prefix[:-1], "prompts")):
        _add_texts(corpus, table, source.encoding)
    return corpus


def _spell_alike(corpus: Listing) -> None:
    """Give each speaker and each prompt one spelling, wherever the corpus names them."""
    for name in ("speaker", "prompt"):
        corpus.takes[name] = one_spelling(corpus.takes[name])
    find = Ids(corpus.speakers if corpus.attributes else [])
    for header, column in corpus.attributes.items():
        corpus.attributes[header] = {find(name) or name: cell for name, cell in column.items()}


def _describe_speakers(corpus: Listing) -> None:
    """The takes' columns that have one value for each speaker join the speaker table, below what it has."""
    names = [
        name for name in corpus.columns if not is_reserved(name) and not _TECHNICAL.fullmatch(fold(name))
    ]
    stated, corpus.attributes = corpus.attributes, {}
    found = by_speaker(corpus.takes.speaker, {name: corpus.takes[name] for name in names})
    corpus.describe({name.removesuffix("_"): cells for name, cells in found.items()})
    corpus.describe(stated)


def _account_for_files(corpus: Listing, source: CorpusFiles) -> None:
    """Apply --ignore to a listing's rows, pass over unknown speakers, and count the unused audio."""
    ignored = {path_of(file) for file in source.ignored if is_audio(file)}
    if source.globs:
        ignored |= set(filter(source.ignores, each(pd.concat([corpus.takes.path, corpus.left_out.path]))))
        corpus.keep(np.flatnonzero(~among(corpus.takes.path, text_column(ignored))))
        corpus.left_out = corpus.left_out[~among(corpus.left_out.path, text_column(ignored))].reset_index(
            drop=True
        )
        if corpus.takes.empty and corpus.left_out.empty:
            raise InputError(f"{source.path}: --ignore leaves none of its audio.")
    if len(source.audio):
        known = pd.concat([corpus.takes.path, corpus.left_out.path, *corpus.skipped.values()])
        unused = (
            "not matched by the pattern" if source.pattern else f"not part of the {corpus.layout} listing"
        )
        corpus.skip(unused, source.audio[~among(source.audio, known)].sort_values())
    _pass_over_unknown(corpus, source)
    if corpus.layout in ("folders", "pattern"):
        with_audio = set(folders_of(source.audio))
        depths = {folder.count("/") for folder in with_audio}
        others = (path_of(file) for file in source.others if suffix_of(file) not in _NO_SOUND)
        odd = (
            f
            for f in others
            if (folder_of(f) in with_audio or "." in name_of(f)) and folder_of(f).count("/") in depths
        )
        corpus.skip("not named as audio", text_column(odd))
    for reason, paths in corpus.skipped.items():
        count = f"{len(paths)} files are" if len(paths) > 1 else "1 file is"
        corpus.notices.append(f"{count} skipped as {reason}: {some(map(source.relative, each(paths)), 3)}.")
    corpus.skip(IGNORED, text_column(sorted(ignored)))


def _pass_over_unknown(corpus: Listing, source: CorpusFiles) -> None:
    """Takes under a placeholder may be anyone's, so as one speaker they would leak into every panel."""
    placeholders = [speaker for speaker in corpus.speakers if _PLACEHOLDER.fullmatch(tidy(speaker))]
    if not placeholders:
        return
    unknown = among(corpus.takes.speaker, text_column(placeholders))
    if not source.need_speakers:
        corpus.takes["speaker"] = corpus.takes.speaker.mask(unknown, "")
    elif unknown.all():
        raise InputError(
            f"{source.path}: every take's speaker is {some(placeholders)}, which names nobody. Give "
            "their ids, or let `voicespace group` find them."
        )
    else:
        corpus.skip(f"by an unknown speaker ({some(placeholders, 3)})", corpus.takes.path[unknown])
        corpus.keep(np.flatnonzero(~unknown))


def _add_texts_beside(corpus: Listing, source: CorpusFiles) -> None:
    """A `.txt` of one line that is named after a recording, beside it or in a folder next to the audio's."""
    if corpus.layout not in ("folders", "pattern"):
        return
    files = {path_of(file)[:-4]: file for file in source.others if file.lower().endswith(".txt")}

    def file_for(path: str) -> str:
        folder, name = folder_of(path), name_of(path).rpartition(".")[0]
        places = [folder, *(f"{folder_of(folder)}/{other}" for other in ("transcript", "transcripts", "txt"))]
        return next((files[stem] for place in places if (stem := f"{place}/{name}") in files), "")

    if files:
        own = [file_for(path) for path in each(corpus.takes.path)]
        texts = {file: text.strip() for file, text in source.texts(sorted(set(own) - {""})).items()}
        # A line that begins with two numbers is a label with its times.
        lines = {
            f: tidy(t) for f, t in texts.items() if "\n" not in t and not re.match(r"[\d.]+\s+[\d.]+\s", t)
        }
        corpus.add_texts(text_column(lines.get(file, "") for file in own))


def _own_table(source: CorpusFiles, folder: str, name: str) -> UPath | None:
    usual = [f"{folder}/{name}.{suffix}" for suffix in ("csv", "tsv", "xlsx")]
    found = [file for file, stamp in zip(usual, stamps(usual), strict=True) if stamp]
    return next(
        (locate(file) for file in found if not source.ignores(file) and file != slashed(source.path)), None
    )


def _add_speakers(corpus: Listing, table: UPath, encoding: str | None, *, complete: bool) -> None:
    cells, notices = read_speakers(table, corpus.speakers, encoding)
    corpus.describe(cells)
    corpus.notices += notices if complete else []
    corpus.listings.append(slashed(table))


def _add_texts(corpus: Listing, path: UPath, encoding: str | None) -> None:
    """From a table with the columns `prompt` and `text`. It may name the utterances that have no prompt."""
    takes = corpus.takes
    keys = takes.prompt.where(takes.prompt != "", takes.name)
    prompts = sorted(keys.unique().tolist())
    table = read_table(path, encoding, expect=(*PROMPT, *TEXT))
    find = Ids(prompts)
    texts: dict[str, str] = {}
    names = table.text((*PROMPT, "id", "name", "utterance"))
    for line, name, text in zip(table.lines, names, table.text(TEXT), strict=True):
        for prompt in find.candidates(name):
            if texts.setdefault(prompt, text) != text:
                raise InputError(f"{path}, line {line}: prompt {prompt} already has another text. Keep one.")
    # A prompt that `script` has struck has no row, but may have been recorded before it was struck.
    history = read_history(table.text([HISTORY], ""), path)
    struck = {
        prompt: used.text
        for name, used in history.items()
        for prompt in find.candidates(name)
        if not texts.get(prompt)
    }
    if struck:
        takes[STRUCK] = per_value(keys, lambda prompt: "yes" if prompt in struck else "")
        texts |= {prompt: text for prompt, text in struck.items() if text}
    if not texts and not struck:
        raise InputError(
            f"{path}: its prompts ({some(names, 3)}) are not the corpus's ({some(prompts, 3)}). "
            "Ids are text: 007 is not 7."
        )
    takes["text"] = takes.text.mask(
        among(keys, text_column(texts)), per_value(keys, lambda k: texts.get(k, ""))
    )
    corpus.listings.append(slashed(path))
