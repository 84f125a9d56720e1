"""Recognise the layout of each corpus, read it, and join several corpora into one.

To add a layout, add an entry to `PUBLISHED`, or write a reader and name it in `LISTINGS`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, compress

import pandas as pd
from upath import UPath

from voicestore.archives import IN_ZIP
from voicestore.errors import InputError, some
from voicestore.files import content_hash, locate, map_files, stamps, zip_fault
from voicestore.ids import CORPUS_MARK, Ids, key, tidy
from voicestore.inputs.audio import file_of, is_audio, path_of
from voicestore.inputs.audio.formats import suffix_of
from voicestore.inputs.corpus import folders, manifest, records, toolkits
from voicestore.inputs.corpus.folders import PUBLISHED
from voicestore.inputs.corpus.listing import (
    SUBSET,
    Listing,
    is_subset,
    join_parts,
    mark_subset_folders,
    mark_subsets,
    stack_frames,
    stem,
    take_frame,
    words,
)
from voicestore.inputs.corpus.manifest import PROMPT, TEXT, is_reserved
from voicestore.inputs.corpus.source import (
    AUDIO_FOLDER,
    DELIVERY,
    CorpusFiles,
    ReadingOptions,
    filter_names,
    folder_of,
    folders_of,
    name_of,
    natural_key,
    posix_path,
    shared_start,
    unzipped,
)
from voicestore.inputs.sentences import HISTORY, STRUCK, read_history
from voicestore.inputs.speakers import SAME_PERSON, NobodyListed, by_speaker, read_speakers, typed_column
from voicestore.inputs.tables import (
    among,
    each,
    name_key,
    one_spelling,
    per_value,
    read_table,
    release_memory,
    repeat_text,
    system_allocator,
    text_column,
)

# Each reader is given some of the corpus's files, and returns a listing for each one in its format.
LISTINGS: dict[str, Callable[[CorpusFiles, list[str]], list[Listing]]] = {
    "kaldi": toolkits.read_kaldi,
    "lhotse": toolkits.read_lhotse,
    "commonvoice": manifest.read_common_voice,
    "manifest": manifest.read_named,
}
# The tools whose listings are manifests.
_MANIFESTS = ("manifest", "nemo", "huggingface", "speechbrain", "fleurs", *manifest.VOICE_LAYOUTS)
# The names that `--layout` takes.
LAYOUTS = tuple(
    dict.fromkeys(["folders", *LISTINGS, *_MANIFESTS, "rttm", *(name_key(p.layout) for p in PUBLISHED)])
)

_NO_LISTING = r"(speakers|prompts|corrections|zarr)\..*|.*(readme|licen[cs]e|md5|sha\d|checksum).*"
# After this many text files that list no audio, the rest are assumed to be transcripts and are not opened.
_MAX_FILES_INSPECTED = 200

# A hash or a UUID, such as Common Voice's client_id, which two people do not get by chance.
_UNIQUE_ID = re.compile(r"(?=.*[a-f])[0-9a-f-]{16,}")

# The end of the name of a further take: `_v2`, `-take2`, ` (1)`, `_retake`. A bare number may be one too.
_FURTHER = re.compile(
    r"([_ .-]*(v|ver|version|take|tk|r|rep|try)[_ -]?\d+|[_ .-]+(retake|redo|pickup|new|fixed|final|alt|copy)"
    r"[_ -]?\d*| ?\(\d+\)|(?P<number>[_ -]\d\d?))$",
    re.IGNORECASE,
)

IGNORED = "left out by --ignore"

# What people and programs write where they do not know who speaks. `NA` and `Nan` may be somebody.
# An id from RTTM begins with its recording.
_PLACEHOLDER = re.compile(
    r"(?i:(?:.*/)?[_<\[(]*(?:(?:speaker|spk)[ _-]?)?(?:unknown|unk|unidentified|unlabell?ed|unassigned"
    r"|anonymous|undefined|missing|none|null|n/a|#n/a|no[ _-]?speaker)"
    r"(?:[ _-]?(?:speakers?|spk))?[_>\])]*)|nan|NaN|<NA>|-1|[-?–—]+"
)
# A cell in a table's column of ids that names nobody.
_NO_ID = re.compile(r"\W*|(grand )?totals?|sum|mean|average", re.IGNORECASE)
# Columns that describe a file and never a speaker, even if each speaker has one take.
_TECHNICAL = re.compile(
    r"(sentence|audio|chapter)?(id|domain)?|.*(votes|path|file|rate)|"
    r"(num)?(channels|samples|frames)|segment|overlap|unnamed:\d+"
)
_NOT_AUDIO_SUFFIXES = frozenset({
    "bak", "cfg", "csv", "ctm", "data", "doc", "docx", "eaf", "f0", "gz", "html", "ini", "jpeg", "jpg",
    "json", "jsonl", "lab", "log", "md", "mlf", "npy", "npz", "par", "parquet", "pdf", "phn", "png",
    "pt", "py", "rttm", "sh", "srt", "stm", "textgrid", "toml", "trs", "tsv", "txt", "vtt", "wrd",
    "xlsx", "xml", "yaml", "zip", "7z", "rar", "tar", "tgz",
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
    will_cut: bool = False,
) -> Listing:
    """Recognise each corpus's layout and list the takes, by speaker and then by file. No audio is decoded.

    A corpus is a folder, a listing, or a DataFrame with the columns of a manifest. With several corpora, the
    pattern applies to each corpus that it matches and that has no listing or published layout.

    `speakers` and `prompts` are tables, and default to the corpus's own. Without `need_speakers`, a take
    whose speaker is not stated gets the speaker "", and folders are not read as speakers. With
    `will_cut`, the prompts may all be inside long recordings, and need not match any file.

    `layout` names a layout instead of detecting it, `encoding` is that of the text files, and `ignore` holds
    globs of files to leave out. A glob that matches nothing gets a warning. With several corpora, ids become
    `CORPUS:ID`. A take without a prompt gets its normalised text as its prompt, and the user's numeric
    columns become numbers.
    """
    tables = [posix_path(table) for table in (speakers, prompts) if table]
    options = ReadingOptions(pattern, layout, encoding, ignore, tables, need_speakers, will_cut)
    sources = [CorpusFiles(corpus, options) for corpus in corpora]
    if len(sources) == 1:
        corpus = _read_corpus(sources[0], own_speakers=speakers is None, own_prompts=prompts is None)
    else:
        for source in sources:
            if source.pattern and not needs_pattern(source):
                source.pattern = None
        corpus = combine_corpora(
            sources, [_read_corpus(s, own_speakers=True, own_prompts=True) for s in sources]
        )
    used = {glob for source in sources for glob in source.used_globs}
    if idle := [glob for glob in ignore if glob not in used and not glob.endswith("/")]:
        corpus.notices.append(f"--ignore {some(idle)} matches no file.")
    del sources
    release_memory()
    if speakers and len(corpus.takes):
        _add_speakers(corpus, [posix_path(speakers)], encoding)
    if prompts and len(corpus.takes):
        _add_texts(corpus, prompts, encoding, will_cut)
    _name_further_takes(corpus)
    corpus.name_prompts()
    if len(corpora) > 1:
        share_prompts(corpus)
    for name in corpus.columns:
        corpus.takes[name] = typed_column(corpus.takes[name])
    corpus.sort()
    corpus.listings = list(dict.fromkeys(corpus.listings))
    return corpus


def _read_corpus(source: CorpusFiles, *, own_speakers: bool, own_prompts: bool) -> Listing:
    """List one corpus's takes, with their subsets, texts and speaker attributes.

    `own_speakers` and `own_prompts` say whether to read the corpus's own speaker and prompt tables.

    Ignored takes and those of placeholder speakers are removed, and each id gets one spelling. Raise an
    InputError if no audio is listed.
    """
    corpus = recognise(source)
    if corpus.takes.empty and corpus.left_out.empty:
        raise InputError(f"{source.path}: no audio is listed.")
    if source.is_folder:
        mark_subset_folders(corpus, source)
    _account_for_files(corpus, source)
    _unify_spellings(corpus)
    _describe_speakers(corpus)
    _add_texts_beside(corpus, source)
    corpus.roots = {"": corpus.root}
    corpus.listings = source.listings
    if corpus.takes.empty or source.frame is not None:
        return corpus
    if own_speakers and source.need_speakers:
        _add_speakers(corpus, _find_tables(source, "speakers"), source.encoding, source.prefix[:-1])
    tables = _find_tables(source, "prompts") if own_prompts else []
    for table in tables:
        is_main = len(tables) == 1 and f"{folder_of(table)}/" == source.prefix
        _add_texts(
            corpus, locate(table), source.encoding, source.will_cut, "" if is_main else f"{folder_of(table)}/"
        )
    return corpus


def recognise(source: CorpusFiles) -> Listing:
    """Detect a corpus's layout, and return its listing of takes.

    The order of preference is: a pattern, a named layout, a listing at the top, a published corpus, any other
    listing, and a folder for each speaker.

    A DataFrame is always read as a manifest. RTTM files are tried after the other listings. A listing below
    the top that covers at most half the audio gives way to the folders if they agree with it.
    """
    if source.frame is not None:
        return manifest.from_table(source, records.frame_table(source.frame), "DataFrame")
    if source.pattern and source.is_folder and name_key(source.layout or "folders") == "folders":
        return folders.read_pattern(source, source.pattern)
    others = _possible_listings(source)
    at_top = [file for file in others if file.rfind("/") < len(source.prefix)]
    if source.layout or filter_names([source.path.name], r".*\.rttm"):
        return _read_named_layout(source, source.layout or "rttm", at_top, others)
    if parts := _read_known_listings(source, at_top):
        return join_parts(source, parts)
    if corpus := folders.read_published(source):
        return corpus
    try:
        parts = _read_known_listings(source, others) or _other_listings(source, others)
    except InputError:
        if not (parts := toolkits.read_rttm(source, source.others)):
            raise
    if not (parts := parts or _read_diarisation(source)):
        return folders.read_folders(source)
    corpus = join_parts(source, parts)
    if instead := _folders_instead(source, corpus):
        return instead
    _check_covered(source, corpus, parts)
    return corpus


def _possible_listings(source: CorpusFiles) -> list[str]:
    """Return the non-audio files that may be listings.

    A file that is named after a recording beside it, such as its labels, is excluded.
    """
    stems = {path_of(file).rpartition(".")[0] for file in source.others}
    taken = stems.intersection(path.rpartition(".")[0] for path in each(source.audio))
    return [file for file in source.others if path_of(file).rpartition(".")[0] not in taken]


def _read_named_layout(source: CorpusFiles, name: str, at_top: list[str], others: list[str]) -> Listing:
    """Read the corpus in the layout that the user named, or raise an InputError if that finds no takes."""
    layout = "manifest" if name_key(name) in _MANIFESTS else name_key(name)
    if layout not in (*LAYOUTS, *LISTINGS):
        raise InputError(f"--layout {name} is not known. Give one of {', '.join(LAYOUTS)}.")
    if layout == "folders":
        return folders.read_folders(source)
    if layout == "rttm":
        parts = toolkits.read_rttm(source, source.others)
    elif read := LISTINGS.get(layout):
        parts = read(source, at_top) or read(source, others)
        parts = parts or (_other_listings(source, others) if layout == "manifest" else [])
    else:
        parts = [corpus] if (corpus := folders.read_published(source)) and len(corpus.takes) else []
    if not parts:
        held = some(map(source.relative, [*source.others[:2], *source.audio.sort_values()[:2]])) or "nothing"
        raise InputError(f"{source.path}: no takes are found in the layout {name}. Its files: {held}.")
    return join_parts(source, parts)


def _read_diarisation(source: CorpusFiles) -> list[Listing]:
    """Return the listings of the corpus's RTTM files.

    Return none if the files only mark the speech in each speaker's own folder.

    That is assumed if the audio is in several folders and no listing has more speakers than recordings.
    """
    parts = toolkits.read_rttm(source, source.others)
    several = any(part.takes.speaker.nunique() > part.takes.path.nunique() for part in parts)
    return parts if parts and (several or len(folders_of(source.audio)) == 1) else []


def needs_pattern(source: CorpusFiles) -> bool:
    """Return whether `--pattern` applies to this corpus, which is one of several.

    It applies if the corpus cannot be read without it, or if the corpus is plain folders and it matches most
    of the audio.
    """
    pattern = source.pattern
    source.pattern = None
    try:
        if recognise(source).layout != "folders":
            return False
    except InputError:
        return True
    finally:
        source.pattern = pattern
    fitting = sum(bool(pattern and pattern.fields(source.relative(file))) for file in each(source.audio))
    return 2 * fitting > len(source.audio)


def _read_known_listings(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Return the listings from the first reader in `LISTINGS` that finds any among these files."""
    return next(filter(None, (read(source, files) for read in LISTINGS.values())), [])


def _other_listings(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Read as a manifest each table, of any name, whose rows name audio files.

    If such tables exist and none gives the speakers, raise an InputError rather than guess from the folders.

    Files that match `_NO_LISTING`, such as speaker tables and READMEs, are passed over. Shallow files are
    tried first, and the search stops after `_MAX_FILES_INSPECTED` text files that name no audio. The error is
    raised only if speakers are needed.
    """
    tables = filter_names(files, manifest.FILES)
    # An export for LJ Speech lists its takes twice, and the Parquet file says more.
    repeated = [file.removesuffix("parquet") + "csv" for file in filter_names(tables, r"metadata\.parquet")]
    tables = sorted(
        {*tables} - {*filter_names(tables, _NO_LISTING), *repeated}, key=lambda file: (file.count("/"), file)
    )
    stems = Counter(map(stem, each(source.audio) if tables else []))
    refusals: list[InputError] = []
    parts = []
    misses = 0
    for file in tables:
        if misses > _MAX_FILES_INSPECTED:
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
            f"a pattern: {folders.offer_patterns(source)}."
        )
    return parts


def _names_audio(file: str, stems: Counter[str]) -> bool:
    """Return whether a file looks like a listing of recordings.

    About half of its first lines must name a recording. One line is enough in JSON, and in the list of a
    voice. `stems` counts the names of the corpus's audio files, without extensions.
    """
    head = manifest.head_of(file)
    before_bars = map(stem, re.findall(r'(?m)^"?(.+?)[" ]*\|', head))
    if filter_names([file], manifest.VOICE_LISTS) and any(map(stems.get, before_bars)):
        return True
    lines = [re.split(r"""[\s|,;"'/\\]+""", line) for line in head.splitlines()[:40] if line.strip()]
    naming = sum(
        any(is_audio(word) or (stems[word] == 1 and len(word) > 5) for word in line) for line in lines
    )
    return naming > 0 and (2 * naming >= len(lines) - 1 or file.lower().endswith(".json"))


def _check_covered(source: CorpusFiles, corpus: Listing, parts: Sequence[Listing]) -> None:
    """Raise an InputError if most of the audio is unlisted and lies outside the listings' folders."""
    homes = tuple(path_of(f"{posix_path(part.root)}/") for part in parts)
    elsewhere = source.audio[~source.audio.str.startswith(homes) & ~among(source.audio, corpus.takes.path)]
    if 2 * len(elsewhere) > len(source.audio):
        raise InputError(
            f"{source.root}: the listing in {some(map(source.relative, homes), 2)} leaves out "
            f"{len(elsewhere)} of its {len(source.audio)} recordings. Give that folder itself, or the "
            "folder of each corpus, or a --pattern."
        )


def _folders_instead(source: CorpusFiles, listed: Listing) -> Listing | None:
    """Read the folders as speakers, if `listed` covers at most half the audio and agrees with them.

    Otherwise return None.

    They agree if every listed take has its folder's speaker. The result carries a warning that says why the
    listing was not used.
    """
    paths = listed.takes.path
    if 2 * paths.nunique() > len(source.audio):
        return None
    try:
        corpus = folders.read_folders(source)
    except InputError:
        return None
    speakers = per_value(corpus.takes.speaker, key).set_axis(corpus.takes.path).reindex(paths)
    if paths.empty or speakers.tolist() != per_value(listed.takes.speaker, key).tolist():
        return None
    names = some(dict.fromkeys(map(name_of, source.listings)), 3)
    corpus.notices.append(f"The folders are read as speakers, since {names} lists only part of their audio.")
    return corpus


def combine_corpora(sources: Sequence[CorpusFiles], corpora: Sequence[Listing]) -> Listing:
    """Join the listings of several corpora into one, with speaker and prompt ids of the form `CORPUS:ID`.

    Each corpus is named after its folder. The speakers get a column `corpus`, and `same_person` if they are
    in several corpora.

    Each take keeps its original id in `filed_as`. If every corpus is named as a subset, such as `train`, the
    takes get a `subset` column. The given listings are changed in place. A take that is in two corpora raises
    an InputError.
    """
    parts = dict(zip(_corpus_names(sources), corpora, strict=True))
    pool = Listing(" + ".join(dict.fromkeys(part.layout for part in corpora)), sources[0].root)
    people = _same_people(parts)
    for name, part in parts.items():
        mark = name + CORPUS_MARK
        part.describe({"corpus": dict.fromkeys(part.speakers, name)})
        for table in (part.takes, part.left_out):
            table["corpus"] = repeat_text(name, len(table))
            table["filed_as"] = table.speaker
            for column in ("speaker", "prompt"):
                table[column] = (mark + table[column]).where(table[column] != "", "")
        pool.roots[name] = part.root
        pool.notices += [f"{name}: {notice}" for notice in part.notices]
        pool.listings += part.listings
        pool.absent |= {mark + speaker for speaker in part.absent}
        for reason, paths in part.skipped.items():
            pool.skip(reason, paths)
        pool.describe(
            {h: {mark + s: cell for s, cell in column.items()} for h, column in part.attributes.items()}
        )
    pool.takes = stack_frames([p.takes for p in corpora])
    pool.left_out = stack_frames([p.left_out for p in corpora])
    _check_disjoint(pool.takes)
    if all(map(is_subset, parts)):
        mark_subsets(pool, pool.takes.corpus.str.lower())
    if people:
        stated = pool.attributes
        pool.attributes = {SAME_PERSON: people}
        pool.describe(stated)
        ids = sorted(set(people.values()))
        pool.notices.append(
            f"{len(ids)} people are in several of the corpora, and stay together in selections and panels: "
            f"{some((name if len(name) < 20 else name[:16] + '…' for name in ids), 3)}."
        )
    return pool


def _corpus_names(sources: Sequence[CorpusFiles]) -> list[str]:
    """Return a distinct name for each corpus.

    This is the name of its folder or listing. If two are the same, it is the nearest folder in which they
    differ.

    A generic name, such as `audio` or `manifest`, gives way to the folder above it. Raise an InputError if
    two corpora cannot be told apart.
    """
    steps = []
    for source in sources:
        *above, last = posix_path(source.path).rstrip("/").split("/")
        last = unzipped(last) if source.is_folder else last.partition(".")[0]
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


def _same_people(parts: dict[str, Listing]) -> dict[str, str]:
    """Find the people who are in several corpora, and map each of their `CORPUS:ID` ids to the shared id.

    Equal ids are one person if the id is a hash, if the corpora are of one published family, or if they are
    parts of one corpus, such as train and test, or week1 and week2.
    """
    families = {layout.layout: layout.ids or layout.layout for layout in PUBLISHED}
    found = defaultdict(list)
    for name, part in parts.items():
        family = families.get(part.layout) or (
            SUBSET if is_subset(name) or DELIVERY.fullmatch(name) else name + CORPUS_MARK
        )
        for speaker in filter(None, part.speakers):
            found["" if _UNIQUE_ID.fullmatch(key(speaker)) else family, key(speaker)].append((name, speaker))
    shared = [own for own in found.values() if len(own) > 1]
    return {name + CORPUS_MARK + speaker: own[0][1] for own in shared for name, speaker in own}


def _check_disjoint(takes: pd.DataFrame) -> None:
    """Raise an InputError if two corpora list a take with the same file, channel and start."""
    rows = takes.loc[takes.path.duplicated(keep=False), ["path", "channel", "start", "corpus"]]
    first = rows.groupby([rows.path, rows.channel.clip(0), rows.start]).corpus.transform("first")
    for k in rows.index[rows.corpus != first][:1]:
        raise InputError(
            f"{rows.path[k]} is in both {first[k]} and {rows.corpus[k]}. Give corpora that do not overlap."
        )


def share_prompts(pool: Listing) -> None:
    """Give one prompt id, the normalised text, to the prompts whose text occurs in several corpora.

    A prompt's text is the commonest among its takes. The listing is changed in place.
    """
    takes = pool.takes
    counts = takes[takes.text != ""].groupby(["prompt", "text"], sort=False).size()
    usual = counts.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates("prompt")
    said = takes.prompt.map(per_value(usual.text, words).set_axis(usual.prompt)).astype("str").fillna("")
    is_shared = (said != "") & (takes.corpus.groupby(said).transform("nunique") > 1)
    takes["prompt"] = takes.prompt.mask(is_shared, said)


def _unify_spellings(corpus: Listing) -> None:
    """Give each speaker and each prompt one spelling, wherever the corpus names them.

    Spellings of one id differ only as `ids.key` allows, such as in case or spaces. The commonest is used, in
    the takes and in the speaker attributes.
    """
    for name in ("speaker", "prompt"):
        corpus.takes[name] = one_spelling(corpus.takes[name])
    find = Ids(corpus.speakers if corpus.attributes else [])
    for header, column in corpus.attributes.items():
        corpus.attributes[header] = {find(name) or name: cell for name, cell in column.items()}


def _describe_speakers(corpus: Listing) -> None:
    """Add to the speaker attributes each column of the takes that is constant within speakers.

    Values that are already in the attributes take precedence.

    Reserved headers and those that match `_TECHNICAL` are excluded. Age, sex and accent are added even if
    they vary, with the commonest value.
    """
    names = [
        name for name in corpus.columns if not is_reserved(name) and not _TECHNICAL.fullmatch(name_key(name))
    ]
    stated = corpus.attributes
    corpus.attributes = {}
    found = by_speaker(corpus.takes.speaker, {name: corpus.takes[name] for name in names})
    corpus.describe({name.removesuffix("_"): cells for name, cells in found.items()})
    corpus.describe(stated)


def _account_for_files(corpus: Listing, source: CorpusFiles) -> None:
    """Remove ignored takes and those of unknown speakers, and record and warn of the skipped files.

    Skipped files include audio that the listing or pattern does not cover. In a layout of folders or a
    pattern, they also include files of unknown type at the audio's depth. Ignored files are recorded without
    a warning. Raise an InputError if `--ignore` leaves nothing.
    """
    ignored = {path_of(file) for file in source.ignored if is_audio(file)}
    if source.globs:
        ignored |= set(filter(source.ignores, each(pd.concat([corpus.takes.path, corpus.left_out.path]))))
        corpus.remove(among(corpus.takes.path, text_column(ignored)))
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
    packed = filter_names(source.others, r".*\.(7z|rar|tgz|tar(\.\w+)?)")
    corpus.skip("packed in a format other than zip", text_column(packed))
    _skip_unknown_speakers(corpus, source)
    _skip_resent(corpus, source)
    if corpus.layout in ("folders", "pattern"):
        with_audio = set(folders_of(source.audio))
        depths = {folder.count("/") for folder in with_audio}
        others = (path_of(file) for file in source.others if suffix_of(file) not in _NOT_AUDIO_SUFFIXES)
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
    for file in filter_names(source.others, r".*\.zip"):
        unread = take_frame(path=[file]).assign(reason=(fault := zip_fault(file)))
        corpus.left_out = pd.concat([corpus.left_out, unread], ignore_index=True)
        corpus.notices.append(f"{source.relative(file)} is left out as {fault}.")


def _skip_resent(corpus: Listing, source: CorpusFiles) -> None:
    """Skip the takes that came again: in a zip file and unpacked, or in two zip files or deliveries.

    Two takes are the same if their speaker, prompt, name, span, subset and bytes are. The unpacked take is
    kept, or else the take with the first path.
    """
    takes = corpus.takes
    if corpus.layout not in ("folders", "pattern") and not takes.path.str.contains(IN_ZIP).any():
        return
    if not any(map(source.is_delivered, folders_of(takes.path))):
        return
    same = ["speaker", "prompt", "name", "channel", "start", "end", *{SUBSET}.intersection(takes)]
    rows = takes[takes.duplicated(same, keep=False)]
    files = [file_of(path)[0] for path in each(rows.path)]
    rows = rows.assign(file=files, size=[stamp.partition("@")[0] for stamp in stamps(files)])
    rows = rows[rows.groupby([*same, "size"], dropna=False).file.transform("nunique") > 1]
    rows = rows.assign(
        content=map_files(cache(content_hash), rows.file, source.prefix, local_threads=4),
        order=[f"{bool(IN_ZIP.search(file))} {natural_key(file)}" for file in rows.file],
    ).sort_values("order")
    again = rows[rows.duplicated([*same, "content"]) & (rows.content != "")]
    corpus.skip("the same as a file that came before", again.path)
    corpus.remove(takes.index.isin(again.index))


def _skip_unknown_speakers(corpus: Listing, source: CorpusFiles) -> None:
    """Skip the takes whose speaker is a placeholder, such as `unknown`.

    They may be anyone's, so as one speaker they would leak into every panel. If speakers are not needed, the
    takes stay, with a blank speaker.

    The placeholders are those that `_PLACEHOLDER` matches. If speakers are needed and every take has a
    placeholder, raise an InputError.
    """
    placeholders = [speaker for speaker in corpus.speakers if _PLACEHOLDER.fullmatch(tidy(speaker))]
    if not placeholders:
        return
    unknown = among(corpus.takes.speaker, text_column(placeholders))
    if not source.need_speakers:
        corpus.takes["speaker"] = corpus.takes.speaker.mask(unknown, "")
    elif unknown.all():
        raise InputError(
            f"{source.path}: every take's speaker is {some(placeholders)}, which is a placeholder. Give "
            "the speakers' ids, or let `voicespace group` find them."
        )
    else:
        corpus.skip(f"by an unknown speaker ({some(placeholders, 3)})", corpus.takes.path[unknown])
        corpus.remove(unknown)


def _add_texts_beside(corpus: Listing, source: CorpusFiles) -> None:
    """Fill in missing texts from one-line `.txt` files that are named after the recordings.

    Such a file lies beside its recording, or in a transcript folder next to the recording's folder. With a
    pattern, the texts of a `metadata.csv` are used too.

    This applies only to the layouts `folders` and `pattern`. A line that begins with two numbers is a timed
    label, and is not used.
    """
    if corpus.layout not in ("folders", "pattern"):
        return
    if corpus.layout == "pattern":
        for file in filter_names(source.others, manifest.VOICE_LISTS):
            with suppress(InputError):
                listed = manifest.read(source, file).takes.drop_duplicates("path").set_index("path")
                corpus.add_texts(corpus.takes.path.map(listed.text).astype("str").fillna(""))
    files = {path_of(file)[:-4]: file for file in source.others if file.lower().endswith(".txt")}

    def file_for(path: str) -> str:
        """Return the `.txt` file that is named after this recording, or ""."""
        folder = folder_of(path)
        name = name_of(path).rpartition(".")[0]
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


def _find_tables(source: CorpusFiles, name: str) -> list[str]:
    """Return the corpus's tables called `NAME.csv`, `.tsv` or `.xlsx`, in the order in which they apply.

    They lie in a delivery, beside the listing of a part of an export, or at the top, which comes last.
    A name may end in that of a delivery, as `speakers_week2.csv` does. Of one name's formats, the first is
    used. Ignored files, and files that the layout has read, do not count.
    """
    top = source.prefix[:-1]
    places = {
        folder_of(file) for file in source.listings if name_of(file).startswith(("wav.scp", "manifest"))
    }
    usual = [f"{place}/{name}.{suffix}" for place in {top, *places} for suffix in ("csv", "tsv", "xlsx")]
    files = list(compress(usual, stamps(usual)))
    named = filter_names(source.others, rf"{name}([_ -]({DELIVERY.pattern}))?\.(csv|tsv|xlsx)")
    files += [file for file in named if folder_of(file) == top or source.is_delivered(folder_of(file))]
    files = [file for file in files if not source.ignores(file) and file not in source.listings]
    firsts = {file.rpartition(".")[0]: file for file in sorted(files, reverse=True)}
    return sorted(
        firsts.values(), key=lambda file: (folder_of(file) == top, stem(file) == name, natural_key(file))
    )


def _add_speakers(corpus: Listing, tables: list[str], encoding: str | None, top: str = "") -> None:
    """Read speaker tables into the corpus's attributes, and record the ids that have sent nothing.

    A later table's cell replaces an earlier table's, with a warning. Only the main table, which is given or
    lies in the folder `top`, must describe somebody.
    """
    speakers = corpus.speakers
    listed: set[str] = set()
    for table in tables:
        corpus.listings.append(table)
        try:
            rows = read_speakers(locate(table), speakers, encoding, is_whole=False)
        except NobodyListed as error:
            if len(tables) == 1 and top in ("", folder_of(table)):
                raise
            corpus.notices.append(str(error))
            continue
        if (replaced := corpus.describe(rows.cells)) and listed:
            corpus.notices.append(f"{table} replaces what an earlier table says of {some(replaced, 3)}.")
        listed |= set(rows.ids)
        corpus.notices += rows.notices
    if listed and (unlisted := sorted(set(speakers) - listed)):
        names = some(dict.fromkeys(map(name_of, tables)))
        corpus.notices.append(f"{names} has no row for {some(unlisted)}; their columns are left empty.")
    # A speaker whose files are all unusable or skipped has sent something.
    skipped = (
        re.split(r"[/_ .-]", path) + path.split("/") for paths in corpus.skipped.values() for path in paths
    )
    find = Ids({*speakers, *corpus.left_out.speaker, *chain.from_iterable(skipped)} if listed else [])
    corpus.absent |= {name for name in listed if not _NO_ID.fullmatch(name) and not find.candidates(name)}


def _name_further_takes(corpus: Listing, listed: Collection[str] = ()) -> None:
    """Give a take whose name ends as in `p1_v2` the prompt `p1`, if that prompt is known.

    A prompt is known if it is `listed` in a table. Without such a table, it is known if another take has it,
    and a bare number, as in `p1_2`, is no such ending. A take keeps its prompt if that is listed, or if the
    take's own text differs from its speaker's first take. Only prompts from file names are changed.
    """
    takes = corpus.takes
    if not {"folders", "pattern"} & set(corpus.layout.split(" + ")):
        return
    rows = takes[among(takes.prompt, filter(_FURTHER.search, takes.prompt.unique()))]
    if rows.empty:
        return
    find = Ids(listed or takes.prompt.unique())
    with_text = takes[takes.text != ""]
    texts = dict(zip(zip(with_text.speaker, with_text.prompt, strict=True), with_text.text, strict=True))

    def rename(prompt: str, speaker: str, text: str) -> tuple[str, str]:
        names = [prompt]
        while (end := _FURTHER.search(names[-1])) and (listed or not end["number"]):
            names.append(folders.without_id(names[-1][: end.start()], speaker))
        known = next(filter(None, map(find, names if listed else reversed(names))), prompt)
        first_text = texts.get((speaker, known), text)
        return (prompt, text) if text and words(text) != words(first_text) else (known, text or first_text)

    takes.loc[rows.index, ["prompt", "text"]] = list(map(rename, rows.prompt, rows.speaker, rows.text))


def _add_texts(corpus: Listing, path: UPath, encoding: str | None, will_cut: bool, folder: str = "") -> None:
    """Set the takes' texts from a table with the columns `prompt` and `text`, and mark struck prompts.

    A take that has no prompt is matched by its utterance name. The table of a delivery's `folder` may match
    nothing, and outside that folder it only gives texts to takes that have none.

    The table's texts replace existing texts. A struck prompt is one that the `history` column records and
    that has no text in a row. Its takes get `yes` in the column `STRUCK`. Raise an InputError if a prompt has
    two texts, or if no prompt matches.
    """
    table = read_table(path, encoding, expect=(*PROMPT, *TEXT))
    names = table.text((*PROMPT, "id", "name", "utterance"))
    _name_further_takes(corpus, names)
    takes = corpus.takes
    keys = takes.prompt.where(takes.prompt != "", takes.name)
    prompts = sorted(keys.unique().tolist())
    find = Ids(prompts)
    texts: dict[str, str] = {}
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
    if not (texts or struck or folder or will_cut):
        raise InputError(
            f"{path}: its prompts ({some(names, 3)}) are not the corpus's ({some(prompts, 3)}). "
            "Ids are text: 007 is not 7. If a recording holds many prompts, give --cut."
        )
    applies = among(keys, text_column(texts)) & (takes.path.str.startswith(folder) | (takes.text == ""))
    takes["text"] = takes.text.mask(applies, per_value(keys, lambda k: texts.get(k, "")))
    corpus.listings.append(posix_path(path))
