"""Audio files whose paths tell the speaker and the prompt: by a pattern, or by a folder for each speaker."""

import re
from collections import defaultdict
from functools import lru_cache

from voicestore.errors import InputError, some
from voicestore.ids import distinct, key, tidy
from voicestore.inputs.columns import each, text_column, tidied
from voicestore.inputs.corpus.patterns import Pattern, other_patterns
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, shared_start
from voicestore.inputs.corpus.subsets import is_subset
from voicestore.inputs.corpus.utterances import Listing, stem, take_frame

AUDIO_FOLDER = re.compile(r"(wavs?|audios?|clips|data|flac|mp3|recordings)(\d\d)?", re.IGNORECASE)
# What corpora call the folders that are not speakers: parts, formats, sessions, sexes, emotions and words.
_NOBODY = re.compile(
    r"(train(ing)?|test(ing)?|dev|val(id(ation)?)?|eval(uation)?)([_ -](clean|other|set|data|\d+))*"
    rf"|{AUDIO_FOLDER.pattern}|(session|batch|part|fold|day|wave|mic)[_ -]?\d+"
    r"|(fe)?males?|(wo)?men|angry|anger|calm|disgust(ed)?|fear(ful)?|happy|happiness|neutral|sad(ness)?"
    r"|surprised?|yes|no|up|down|left|right|stop|zero|one|two|three|clean|noisy|noise|real|fake"
    r"|(en|de|fr|es|it|nl|pt|ru|zh|ja|ko|ar|pl|tr)([_-][a-z]{2})?|english|french|german|spanish",
    re.IGNORECASE,
)


def read(source: CorpusFiles) -> Listing:
    """A folder for each speaker. A file's name, less the speaker's id at its start or end, is its prompt."""
    files = _audio_files(source)
    names = [tidy(stem(file)) for file in files]
    if not source.need_speakers:
        return Listing("folders", source.root, take_frame(path=source.audio, name=names))
    owners = _owners(source, files)
    speakers = [owners.get(folder_of(file), "") for file in files]
    corpus = Listing("folders", source.root)
    prompts = [
        _affix(speaker).sub("", name, count=1) if speaker and speaker.lower() in name.lower() else name
        for speaker, name in zip(speakers, names, strict=True)
    ]
    for folder, named in _shared_folders(speakers, names).items():
        for k, speaker in named.items():
            speakers[k], prompts[k] = (
                speaker,
                "" if key(names[k]) == key(speaker) else _affix(speaker).sub("", names[k], count=1),
            )
        corpus.notices.append(
            f"The folder {folder} is no speaker: its files go to the speakers whom their names give."
        )
    corpus.takes = take_frame(speaker=speakers, path=source.audio, name=names, prompt=prompts)
    corpus.leave_out(corpus.takes.speaker == "", "not in a speaker's folder")
    return corpus


def _owners(source: CorpusFiles, files: list[str]) -> dict[str, str]:
    """The speaker of each folder that holds audio."""
    folders = {folder: folder.split("/") for folder in sorted({folder_of(file) for file in files}) if folder}
    # Folders that every file lies under, such as `wav48`, are nobody's, unless they hold the files.
    depth = shared_start(folder.split("/")[:-1] for folder in {folder_of(file) for file in files})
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
            f"{files[0]} tell the speaker, for example with --pattern '{{speaker}}_{{prompt}}'. If they "
            "do not, `voicespace group` finds the speakers."
        )
    ids = dict(zip(inner, distinct(inner, source.root), strict=True))
    if not source.layout:
        nested = (own for own in inner.values() if len({tuple(folders[f][depth:]) for f in own}) > 1)
        _check_one_level(source, files, next(nested, []), list(ids.values()))
    return {folder: ids[name] for name, own in inner.items() for folder in own}


def _shared_folders(speakers: list[str], names: list[str]) -> dict[str, dict[int, str]]:
    """The odd folders whose files are named after the other speakers, as L2-ARCTIC's `suitcase_corpus` is.

    Returns:
        For each, the speaker of each of its files by position, or "" where a name gives none.
    """
    # A number in a file's name is more likely its own than a speaker's.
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
    return shared if 2 * len(shared) < len(named) else {}


def read_pattern(source: CorpusFiles, pattern: Pattern) -> Listing:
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
    own = {name: tidied(cells[matched]) for name, cells in fields.items()}
    known = {name: own.pop(name, None) for name in ("speaker", "prompt", "text")}
    names = tidied(text_column(map(stem, each(source.audio[matched]))))
    return Listing("pattern", source.root, take_frame(own, path=source.audio[matched], name=names, **known))


@lru_cache(maxsize=1)
def _affix(speaker: str) -> re.Pattern[str]:
    own = re.escape(speaker)
    return re.compile(rf"^{own}[_ -]+(?=.)|(?<=.)[_ -]+{own}$", re.IGNORECASE)


def _check_one_level(source: CorpusFiles, files: list[str], nested: list[str], ids: list[str]) -> None:
    """Refuse to guess where several levels could be the speakers, or the folders are named otherwise."""
    if nested:
        doubt = f"in {some(nested, 2)}, either level could be the speaker"
    elif 2 * len(nobody := [name for name in ids if _NOBODY.fullmatch(name)]) > len(ids):
        doubt = f"folders such as {some(nobody, 3)} do not seem to be speakers"
    else:
        return
    deepest = max(file.count("/") for file in files)
    offers: dict[str, list[tuple[int, str]]] = {}
    for text in ["{speaker}/" + "*/" * k + "{prompt}" for k in range(deepest)] + ["{speaker}/**/{prompt}"]:
        pattern = Pattern(text)
        found = [pattern.fields(file) for file in files[:: len(files) // 2000 + 1]]
        if (
            len(speakers := sorted({tidy(fields["speaker"]) for fields in found if fields})) > 1
            or deepest == 1
        ):
            offers.setdefault(some(speakers, 3).partition(" and ")[0], []).append((found.count(None), text))
    choices = "; ".join(f"--pattern '{min(texts)[1]}' gives {names}" for names, texts in offers.items())
    by_name = (text for text in other_patterns(files[:: len(files) // 2000 + 1]) if "/" not in text)
    raise InputError(
        f"{source.root}: {doubt}. Say which are: {choices}. If the files' names tell the speaker, use a "
        f"pattern such as '{next(by_name, '{speaker}_{prompt}')}'."
    )


def _audio_files(source: CorpusFiles) -> list[str]:
    """Relative to the corpus's folder."""
    if source.audio.empty:
        names = [source.relative(file) for file in source.others[:1000]]
        held = (
            "--ignore leaves none"
            if source.ignored
            else f"It holds {some(names, 3)}"
            if names
            else "It is empty"
        )
        raise InputError(f"{source.root}: no audio found. {held}. Give a folder of WAV, FLAC or like files.")
    source.sort_audio()
    return list(map(source.relative, each(source.audio)))
