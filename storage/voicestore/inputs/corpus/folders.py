"""Find speakers and prompts in the names of files and folders."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress, groupby, product

from voicestore.errors import InputError, some
from voicestore.files import locate, stamps, zip_fault
from voicestore.ids import distinct, key, one_spelling, tidy
from voicestore.inputs.audio import file_of
from voicestore.inputs.corpus.listing import TAKE_COLUMNS, Listing, is_subset, mark_subsets, stem, take_frame
from voicestore.inputs.corpus.source import (
    AUDIO_FOLDER,
    DELIVERY,
    SUBSET_FOLDER,
    SURE_DELIVERY,
    CorpusFiles,
    Pattern,
    filter_names,
    folder_of,
    name_of,
    posix_path,
    shared_start,
    unzipped,
)
from voicestore.inputs.speakers import NobodyListed, read_speakers
from voicestore.inputs.tables import each, name_key, read_rows, sample, text_column, tidy_column

_WHOLE = r"(?s)(?P<text>.+)"
_NAME_AND_TEXT = r"(?P<name>\S+)\s(?P<text>.*)"

# Names of folders that are not speakers: subsets, formats, sessions, sexes, emotions and words.
_NOT_A_SPEAKER = re.compile(
    rf"{SUBSET_FOLDER.pattern}|{AUDIO_FOLDER.pattern}|{SURE_DELIVERY.pattern}"
    r"|(session|chapter|part|day|wave|mic)[_ -]?\d+"
    r"|(fe)?males?|(wo)?men|angry|anger|calm|disgust(ed)?|fear(ful)?|happy|happiness|neutral|sad(ness)?"
    r"|surprised?|yes|no|up|down|left|right|stop|zero|one|two|three|clean|noisy|noise|real|fake"
    r"|(en|de|fr|es|it|nl|pt|ru|zh|ja|ko|ar|pl|tr)([_-][a-z]{2})?|english|french|german|spanish",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Published:
    """The layout of a published corpus, such as LibriSpeech.

    Attributes:
        audio: A regular expression for the end of a recording's path, without its extension. It has the
            group `speaker`, and may have `prompt`, `text`, `sex` and `dialect`. A group `name` gives the
            utterance's name, if that is not the file's. Of several files with one name, the first is used.
        texts: A pair for each kind of transcript file. The first item is its path, relative to the
            recording's folder and filled in from those groups. The second is a regular expression for an
            entry, with the group `text` and perhaps `name`.
        tables: The speaker tables' names. They are looked for in the corpus and the folders above it.
        not_speech: A regular expression for the paths of audio that belongs to no speaker.
        text_names_prompt: Whether a take's text, if it has one, identifies its prompt. This is for corpora
            in which one prompt id has different words for different speakers.
        held_out: Each subset but `train`, with the file at the corpus's top that lists its recordings.
        ids: The family of corpora that share these speaker ids. By default it is the layout itself.
    """

    layout: str
    audio: str
    texts: tuple[tuple[str, str], ...] = ()
    tables: tuple[str, ...] = ()
    not_speech: str = r"(?!)"
    text_names_prompt: bool = False
    held_out: tuple[tuple[str, str], ...] = ()
    ids: str = ""


PUBLISHED = (
    Published(
        "ARCTIC",
        r"cmu_[a-z]+_(?P<speaker>\w+)_arctic/wav/(?P<prompt>[^/]+)",
        texts=(("../etc/txt.done.data", r'\(\s*(?P<name>\S+)\s+"(?P<text>.*)"\s*\)'),),
        not_speech=r"_arctic/(?!wav/).+",
    ),
    Published(
        "LibriSpeech",
        r"(?P<speaker>\d+)/(?P<chapter>\d+)/(?P=speaker)-(?P=chapter)-\d+",
        texts=(("{speaker}-{chapter}.trans.txt", _NAME_AND_TEXT),),
        tables=("SPEAKERS.TXT",),
        ids="LibriVox",
    ),
    Published(
        "LibriTTS",
        r"(?P<speaker>\d+)/(?P<chapter>\d+)/(?P=speaker)_(?P=chapter)_\d+_\d+",
        texts=(
            ("{speaker}_{chapter}.trans.tsv", r"(?P<name>\S+)\t(?:.*\t)?(?P<text>.*)"),
            ("{name}.normalized.txt", _WHOLE),
            ("{name}.original.txt", _WHOLE),
        ),
        tables=("SPEAKERS.txt", "speakers.tsv"),
        ids="LibriVox",
    ),
    Published(
        "Multilingual LibriSpeech",
        r"audio/(?P<speaker>\d+)/(?P<book>\d+)/(?P=speaker)_(?P=book)_\d+",
        texts=(("../../../transcripts.txt", _NAME_AND_TEXT),),
        tables=("metainfo.txt",),
        ids="LibriVox",
    ),
    Published(
        "VCTK",
        # Only the first two dozen texts are the same for everyone.
        r"(?:wav\d\d[^/]*/|(?=.*_mic[12]$))(?P<speaker>[ps]\d+)/"
        r"(?P<name>(?P=speaker)_(?:(?P<prompt>0[01]\d|02[0-3])|\d{3}))(?:_mic[12])?",
        texts=(("../../txt/{speaker}/{name}.txt", _WHOLE),),
        tables=("speaker-info.txt",),
        text_names_prompt=True,
    ),
    Published(
        "TIMIT",
        r"(?P<dialect>DR[1-8])/(?P<speaker>(?P<sex>[FM])[A-Z]{3}\d)/(?P<name>(?P<prompt>S[AIX]\d+))(?:\.WAV)?",
        texts=(("{name}.TXT", r"\d+ \d+ (?P<text>.*)"),),
        tables=("SPKRINFO.TXT", "DOC/SPKRINFO.TXT"),
    ),
    Published(
        "VoxCeleb",
        r"(?P<name>(?P<speaker>id\d{5})/[^/]+/\d{5})",
        tables=("vox1_meta.csv", "vox2_meta.csv"),
    ),
    Published(
        "Speech Commands",
        # The test set keeps its rarer words as `_unknown_/WORD_SPEAKER_nohash_0.wav.wav`.
        r"(?:_unknown_/|(?!_))(?:(?P<prompt>(?P<text>[^/_]+))[/_])?(?P<speaker>[0-9a-f]+)_nohash_\d+(?:\.wav)?",
        not_speech=r"/(_silence_|_background_noise_)/.+",
        held_out=(("validation", "validation_list.txt"), ("test", "testing_list.txt")),
    ),
)


def read_published(source: CorpusFiles) -> Listing | None:
    """List the takes of a corpus in a published layout, or return None if no such layout applies.

    The layout is the one that the user named, or else the first that fits most of the audio's paths.

    The layouts are those in `PUBLISHED`, and are tested on up to 100 paths. `source.audio` is sorted as a
    side effect.
    """
    source.sort_audio()
    examples = sample(source.audio, 100)
    for layout in PUBLISHED:
        expression = re.compile(rf"/(?:{layout.audio})$", re.IGNORECASE)
        stems = [file.rpartition(".")[0] for file in examples if not re.search(layout.not_speech, file)]
        fits = 2 * sum(bool(expression.search(stem)) for stem in stems) > len(stems)
        if name_key(source.layout) == name_key(layout.layout) if source.layout else fits:
            return _read_layout(source, layout, expression)
    return None


def _read_layout(source: CorpusFiles, layout: Published, expression: re.Pattern[str]) -> Listing:
    """List the takes whose paths match a published layout, with their texts, speaker tables and subsets.

    Audio that matches `not_speech`, and further files with one take's name in one folder, are recorded as
    skipped. A sex or dialect in the path becomes a speaker attribute. If the held-out lists exist, a take in
    none of them is `train`.
    """
    corpus = Listing(layout.layout, source.root)
    not_speech = re.compile(layout.not_speech).search
    takes: dict[object, tuple[str, dict[str, str]]] = {}
    # No layout looks further up than this, and starting there saves most of the search.
    start = len(source.prefix.rsplit("/", 5)[0])
    skipped = defaultdict(list)
    for file, _ in map(file_of, each(source.audio)):
        stem = file.rpartition(".")[0]
        if not_speech(file, start):
            skipped["not the corpus's speech"].append(file)
        elif match := expression.search(stem, start):
            fields = {"name": name_of(stem), **match.groupdict("")}
            if takes.setdefault((folder_of(file), fields["name"]), (file, fields))[0] != file:
                skipped["a second microphone or copy of a take"].append(file)
    for reason, files in skipped.items():
        corpus.skip(reason, text_column(files))
    names = sorted({fields["speaker"] for _, fields in takes.values()})
    ids = dict(zip(names, distinct(names, source.root), strict=True))
    texts = _read_texts(source, layout, dict(takes.values()))
    rows = []
    for file, fields in takes.values():
        speaker = ids[fields["speaker"]]
        text = texts.get(file) or fields.get("text", "")
        prompt = "" if text and layout.text_names_prompt else fields.get("prompt", "")
        name = tidy(fields["name"].replace("/", "-"))
        rows.append((speaker, file, name, prompt, text))
        for column in fields.keys() & {"sex", "dialect"}:
            corpus.attributes.setdefault(column, {})[speaker] = fields[column].upper()
    corpus.takes = take_frame(**dict(zip(TAKE_COLUMNS, zip(*rows, strict=True), strict=False)))
    corpus.attributes = dict(sorted(corpus.attributes.items()))
    _add_tables(source, layout, corpus)
    lists = [
        (subset, file) for subset, name in layout.held_out if (file := source.prefix + name) in source.others
    ]
    # Files are matched without their extensions, since the audio may have been given another format.
    subsets = {n.rpartition(".")[0]: subset for subset, file in lists for n in source.text(file).split()}
    if subsets:
        stems = (source.relative(path).rpartition(".")[0] for path in each(corpus.takes.path))
        mark_subsets(corpus, text_column(subsets.get(stem, "train") for stem in stems))
    return corpus


def _read_texts(source: CorpusFiles, layout: Published, takes: dict[str, dict[str, str]]) -> dict[str, str]:
    """Read a published layout's transcript files, and return the text of each recording that has one.

    `takes` holds the fields that were matched in each recording's path.

    The first kind of file in `layout.texts` that gives a text is used. Transcripts may lie outside the
    corpus's folder.
    """
    inside = {file.lower(): file for file in source.others} if layout.texts else {}
    texts: dict[str, str] = {}
    for template, line in layout.texts:
        wanted = defaultdict(list)
        ups = template.count("../")
        for file, fields in takes.items():
            if file not in texts:
                folder = file.rsplit("/", ups + 1)[0]
                wanted[f"{folder}/{template[3 * ups :].format_map(fields)}"].append(file)
        found = {
            place: real
            for place in wanted
            if (
                real := inside.get(place.lower())
                or (not place.startswith(source.prefix) and stamps([place])[0] and place)
            )
        }
        contents = source.texts(list(found.values()))
        lines = re.compile(line).finditer
        for place, real in found.items():
            said = {entry.groupdict().get("name"): entry["text"] for entry in lines(contents[real])}
            for file in wanted[place]:
                if text := tidy(said.get(takes[file]["name"]) or said.get(None, "")):
                    texts[file] = text
    return texts


def _add_tables(source: CorpusFiles, layout: Published, corpus: Listing) -> None:
    """Add the published layout's speaker tables to the corpus's speaker attributes.

    Tables are looked for inside the corpus, or else in the three folders above it, since it may be a subset.

    A table that describes none of the speakers is passed over. Each table found is recorded in
    `source.listings`.
    """
    inside = (
        filter_names(source.others, "|".join(re.escape(name) for name in layout.tables))
        if layout.tables
        else []
    )
    above = [
        f"{posix_path(folder)}/{spelling}"
        for folder in list(source.root.parents)[:3]
        for name in layout.tables
        for spelling in dict.fromkeys([name, name.lower()])
    ]
    speakers = corpus.speakers
    for file in (inside or compress(above, stamps(above))) if speakers else []:
        source.listings.append(file)
        try:
            corpus.describe(read_speakers(locate(file), speakers, source.encoding)[0])
        except NobodyListed:
            continue


def read_folders(source: CorpusFiles) -> Listing:
    """List the takes of a corpus that has a folder for each speaker.

    A file's prompt is its name, without the speaker's id at its start or end.

    Files outside any speaker's folder are left out. The files of a folder that `_shared_folders` finds go to
    the speakers in their names, with a warning. If speakers are not needed, only paths and names are listed.
    No audio, or folders that are not clearly speakers, raise an InputError.
    """
    files = _audio_files(source)
    names = [tidy(stem(file)) for file in files]
    if not source.need_speakers:
        return Listing("folders", source.root, take_frame(path=source.audio, name=names))
    owners = _folder_speakers(source, files)
    speakers = [owners.get(folder_of(file), "") for file in files]
    corpus = Listing("folders", source.root)
    prompts = list(map(without_id, names, speakers))
    for folder, file_speakers in _shared_folders(speakers, names).items():
        for k, speaker in file_speakers.items():
            speakers[k] = speaker
            prompts[k] = "" if key(names[k]) == key(speaker) else without_id(names[k], speaker)
        if folder:
            corpus.notices.append(
                f"The folder {folder} is not a speaker: its files go to the speakers in their names."
            )
    corpus.takes = take_frame(speaker=speakers, path=source.audio, name=names, prompt=prompts)
    corpus.leave_out(corpus.takes.speaker == "", "not in a speaker's folder")
    return corpus


def _folder_speakers(source: CorpusFiles, files: list[str]) -> dict[str, str]:
    """Map each folder that holds audio to a speaker id, or raise an InputError if that is unclear.

    The speaker is the first folder below those that all files share, and below subset folders such as
    `train`. If the user named the layout, the check of `_check_one_level` is skipped.
    """
    names = sorted({folder_of(file) for file in files})
    every = _without_deliveries(names)
    if source.layout and not any(every.values()):
        every = {folder: folder.split("/") if folder else [] for folder in names}
    folders = {folder: path for folder, path in every.items() if path}
    # Folders that every file lies under, such as `wav48`, are not speakers, unless they hold the files.
    depth = shared_start(path[:-1] for path in every.values())
    # Nor are `train` and `test`, where each has a folder for each speaker.
    in_parts = len({path[depth] for path in folders.values()}) > 1 and all(
        len(path) > depth + 1 and is_subset(path[depth]) for path in folders.values()
    )
    if in_parts:
        depth += 1 + shared_start(path[depth + 1 : -1] for path in folders.values())
    inner = defaultdict(list)
    for folder, path in folders.items():
        inner[path[depth]].append(folder)
    if not inner or (len(inner) == 1 and AUDIO_FOLDER.fullmatch(min(inner))):
        raise InputError(
            f"{source.root}: the audio is not in a folder for each speaker. Say how names such as "
            f"{files[0]} tell the speaker, for example with {offer_patterns(source)}. If they do not, "
            "`voicespace group` finds the speakers."
        )
    ids = dict(zip(inner, distinct(inner, source.root), strict=True))
    if not source.layout:
        nested = (own for own in inner.values() if len({tuple(folders[f][depth:]) for f in own}) > 1)
        _check_one_level(source, next(nested, []), list(ids.values()))
    return {folder: ids[name] for name, own in inner.items() for folder in own}


def _without_deliveries(folders: list[str]) -> dict[str, list[str]]:
    """Split each folder's path into names, and leave out the names that only say how its files arrived.

    These are names such as `week2`, and the zip files and top folders that wrap the speakers' folders within
    a delivery. A zip file that holds its audio directly may be a speaker's folder.
    """
    paths = {folder: unzipped(folder).split("/") if folder else [] for folder in folders}

    def is_delivery(path: list[str], k: int) -> bool:
        has_speakers = not all(map(_NOT_A_SPEAKER.fullmatch, path[k + 1 :]))
        return bool((DELIVERY if has_speakers else SURE_DELIVERY).fullmatch(path[k]))

    deliveries = defaultdict(list)
    for folder, path in paths.items():
        names = folder.lower().split("/")
        if marks := [k for k in range(len(path)) if names[k].endswith(".zip") or is_delivery(path, k)]:
            deliveries[tuple(names[: marks[-1] + 1])].append(path)
    if not deliveries:
        return paths
    wrappers = set()
    for delivery, own in deliveries.items():
        depth = shared_start(path[:-1] for path in own)
        while depth >= len(delivery) and all(_NOT_A_SPEAKER.fullmatch(path[depth]) for path in own):
            depth -= 1
        wrappers |= set(own[0][len(delivery) - 1 : depth]) - {path[depth] for path in own}
    for folder, path in paths.items():
        path = [n for k, n in enumerate(path) if not is_delivery(path, k) and not AUDIO_FOLDER.fullmatch(n)]
        paths[folder] = [name for name, _ in groupby(path) if name not in wrappers or name == path[-1]]
    # One week's `S01` is another's `s01`.
    spellings = iter(one_spelling([name for path in paths.values() for name in path]))
    return {folder: [next(spellings) for _ in path] for folder, path in paths.items()}


def _shared_folders(speakers: list[str], names: list[str]) -> dict[str, dict[int, str]]:
    """Find the folders whose files are named after several other speakers.

    L2-ARCTIC's `suitcase_corpus` is an example. `speakers` and `names` have each file's folder id and name.

    Such a folder has no file named after itself, and over half of its files name another speaker. Numeric ids
    are not looked for. If half of all folders or more are like this, none is returned. The files outside
    every speaker's folder, as in `retakes/ann_p1.wav`, are always returned, under "".

    Returns:
        For each, the speaker of each of its files by position, or "" where a name gives none.
    """
    # A number in a file's name is more likely the take's number than a speaker's id.
    ids = {key(speaker): speaker for speaker in set(speakers) if speaker and not speaker.isdecimal()}
    named: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for k, (speaker, name) in enumerate(zip(speakers, names, strict=True)):
        meant = ids.keys() & {key(name), *re.split("[_ -]", key(name))}
        named[speaker][k] = ids[meant.pop()] if len(meant) == 1 else ""
    shared = {
        folder: own
        for folder, own in named.items()
        if folder
        and folder not in (found := [speaker for speaker in own.values() if speaker])
        and len(set(found)) > 1
        and 2 * len(found) > len(own)
    }
    return (shared if 2 * len(shared) < len(named) else {}) | {"": named[""]}


def read_pattern(source: CorpusFiles, pattern: Pattern) -> Listing:
    """List the takes whose paths match `--pattern`, with a column for each of its fields.

    The fields `speaker`, `prompt` and `text` fill those columns, and other fields become the user's own
    columns. Raise an InputError if no file matches, or if speakers are needed and the pattern has no
    `{speaker}`.
    """
    files = _audio_files(source)
    if "speaker" not in pattern.names and source.need_speakers:
        raise InputError(
            f"--pattern '{pattern.text}' has no {{speaker}}. Add it where the speaker's id stands."
        )
    fields = pattern.columns(files)
    if not (matched := fields[pattern.names[0]] != "").any():
        raise InputError(
            f"--pattern '{pattern.text}' matches none of the audio in {source.root} ({some(files, 2)})."
        )
    if re.search(r"(^|/)\{speaker\}/", pattern.text):
        distinct(sorted(fields["speaker"][matched].unique()), source.root)
    own = {name: tidy_column(cells[matched]) for name, cells in fields.items()}
    known = {name: own.pop(name, None) for name in ("speaker", "prompt", "text")}
    names = tidy_column(text_column(map(stem, each(source.audio[matched]))))
    return Listing("pattern", source.root, take_frame(own, path=source.audio[matched], name=names, **known))


def without_id(name: str, speaker: str) -> str:
    """Return a file's name without the speaker's id, and its separator, at the start or the end."""
    if not speaker or speaker.lower() not in name.lower():
        return name
    own = re.escape(speaker)
    return re.sub(rf"(?i)^{own}[_ -]+(?=.)|(?<=.)[_ -]+{own}$", "", name, count=1)


def _check_one_level(source: CorpusFiles, nested: list[str], ids: list[str]) -> None:
    """Raise an InputError that suggests patterns, if the folders are not clearly the speakers.

    That is so if there are `nested` folders, or if most `ids` are names such as `train` or `happy`.
    """
    if nested:
        doubt = f"in {some(nested, 2)}, either level could be the speaker"
    elif 2 * len(nobody := [name for name in ids if _NOT_A_SPEAKER.fullmatch(name)]) > len(ids):
        doubt = f"folders such as {some(nobody, 3)} do not seem to be speakers"
    else:
        return
    raise InputError(f"{source.root}: {doubt}. Choose a pattern: {offer_patterns(source)}.")


def offer_patterns(source: CorpusFiles) -> str:
    """Return a text that offers patterns for the corpus, each with some of the speakers that it gives.

    Each pattern is tried on a sample of the paths. Of the patterns that give the same speakers, the one is
    offered that matches the most paths, and then the one that finds the most prompts of the prompts' table.
    """
    files = list(map(source.relative, sample(source.audio.sort_values(), 500)))
    tables = [*source.tables, *filter_names(source.others, r"prompts.*\.(csv|tsv|xlsx)")]
    known = {
        key(cell) for file in tables for _, row in read_rows(locate(file), source.encoding) for cell in row
    }
    levels = ["{speaker}/" + "*/" * k for k in range(max((file.count("/") for file in files), default=0))]
    in_order = [
        "{speaker}_{prompt}",
        "{prompt}_{speaker}",
        "{prompt}",
        "{speaker}_{prompt}_*",
        "*_{speaker}_{prompt}",
    ]
    names = dict.fromkeys(name.replace("_", mark) for name in in_order for mark in "_- ")
    tried = []
    for order, text in enumerate(map("".join, product([*levels, "{speaker}/**/", ""], names))):
        found = [fields for fields in map(Pattern(text).fields, files) if fields and "speaker" in fields]
        if 2 * len(found) > len(files):
            speakers = sorted({tidy(fields["speaker"]) for fields in found})
            prompts = sum(key(fields["prompt"]) in known for fields in found)
            tried.append((len(speakers) == 1, -len(found), -prompts, order, text, speakers))
    offers: dict[tuple[str, ...], str] = {}
    for *_, prompts, _, text, speakers in sorted(tried):
        # A pattern that finds none of the table's prompts would be refused.
        if prompts or not any(score[2] for score in tried):
            offers.setdefault(tuple(speakers[:3]), f"--pattern '{text}' gives {some(speakers, 3)}")
    return "; ".join(list(offers.values())[:4]) or "--pattern '{speaker}'"


def _audio_files(source: CorpusFiles) -> list[str]:
    """Return the sorted audio paths, relative to the corpus's folder.

    Raise an InputError if there are none.
    """
    if source.audio.empty:
        names = [source.relative(file) for file in source.others[:1000]]
        if source.ignored:
            held = "--ignore leaves none"
        else:
            held = f"It holds {some(names, 3)}" if names else "It is empty"
        for file in filter(zip_fault, filter_names(source.others, r".*\.zip")):
            raise InputError(f"{file} is {zip_fault(file)}.")
        raise InputError(f"{source.root}: no audio found. {held}. Give a folder of WAV, FLAC or other audio.")
    source.sort_audio()
    return list(map(source.relative, each(source.audio)))
