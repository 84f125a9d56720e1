"""Audio files whose paths tell the speaker and the prompt: by a pattern, or by a folder for each speaker."""

import re
from collections import defaultdict
from functools import lru_cache

from voicestore.errors import InputError, some
from voicestore.ids import distinct, one_spelling, tidy
from voicestore.inputs.audio import path_of
from voicestore.inputs.corpus.patterns import Pattern
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, shared_start
from voicestore.inputs.corpus.utterances import Corpus, Utterance, stem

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


def read(source: CorpusFiles) -> Corpus:
    """A folder for each speaker. A file's name, less the speaker's id at its start or end, is its prompt."""
    files = _audio_files(source)
    # Folders that every file lies under, such as `wav48`, are nobody's, unless they hold the files.
    folders = {folder_of(file) for file in files}
    depth = shared_start(folder.split("/")[:-1] for folder in folders)
    inner = defaultdict(list)
    for folder in sorted(folders - {""}):
        inner[folder.split("/")[depth]].append(folder)
    if not inner or (len(inner) == 1 and AUDIO_FOLDER.fullmatch(min(inner))):
        raise InputError(
            f"{source.root}: the audio is not in a folder for each speaker. Say how names such as "
            f"{path_of(files[0])} tell the speaker, for example with --pattern '{{speaker}}_{{prompt}}'."
        )
    ids = dict(zip(inner, distinct(inner, source.root), strict=True))
    _check_one_level(source, files, inner, ids)
    owners = {folder: ids[name] for name, own in inner.items() for folder in own}
    corpus = Corpus("folders", source.root)
    for file in files:
        path, name = path_of(source.prefix + file), tidy(stem(file))
        if speaker := owners.get(folder_of(file)):
            prompt = _affix(speaker).sub("", name, count=1) if speaker.lower() in name.lower() else name
            corpus.utterances.append(Utterance(speaker, path, name, prompt))
        else:
            corpus.rejected.append((Utterance("", path, name), "not in a speaker's folder"))
    return corpus


def read_pattern(source: CorpusFiles, pattern: Pattern) -> Corpus:
    files = _audio_files(source)
    matched = {file: fields for file in files if (fields := pattern.fields(file))}
    if not matched:
        examples = some(map(path_of, files), 2)
        raise InputError(
            f"--pattern '{pattern.text}' matches none of the audio in {source.root} ({examples})."
        )
    names = [speaker for speaker, _ in matched.values()]
    if re.search(r"(^|/)\{speaker\}/", pattern.text):
        distinct(sorted(set(names)), source.root)
    corpus = Corpus("pattern", source.root)
    for (file, (_, prompt)), speaker in zip(matched.items(), one_spelling(names), strict=True):
        corpus.utterances.append(Utterance(speaker, path_of(source.prefix + file), tidy(stem(file)), prompt))
    return corpus


@lru_cache(maxsize=1)
def _affix(speaker: str) -> re.Pattern[str]:
    own = re.escape(speaker)
    return re.compile(rf"^{own}[_ -]+(?=.)|(?<=.)[_ -]+{own}$", re.IGNORECASE)


def _check_one_level(
    source: CorpusFiles, files: list[str], inner: dict[str, list[str]], ids: dict[str, str]
) -> None:
    """Refuse to guess where several levels could be the speakers, or the folders are named otherwise."""
    if nested := next((own for own in inner.values() if len(own) > 1), None):
        doubt = f"in {some(map(path_of, nested), 2)}, either level could be the speaker"
    elif 2 * len(nobody := [name for name in ids.values() if _NOBODY.fullmatch(name)]) > len(ids):
        doubt = f"folders such as {some(nobody, 3)} do not seem to be speakers"
    else:
        return
    deepest = max(file.count("/") for file in files)
    offers: dict[str, list[tuple[int, str]]] = {}
    for text in ["{speaker}/" + "*/" * k + "{prompt}" for k in range(deepest)] + ["{speaker}/**/{prompt}"]:
        pattern = Pattern(text)
        found = [pattern.fields(file) for file in files[:: len(files) // 2000 + 1]]
        if len(speakers := sorted({tidy(fields[0]) for fields in found if fields})) > 1 or deepest == 1:
            offers.setdefault(some(speakers, 3).partition(" and ")[0], []).append((found.count(None), text))
    choices = "; ".join(f"--pattern '{min(texts)[1]}' gives {names}" for names, texts in offers.items())
    raise InputError(
        f"{source.root}: {doubt}. Say which are: {choices}. If the files' names tell the speaker, use a "
        "pattern such as '{speaker}_{prompt}'."
    )


def _audio_files(source: CorpusFiles) -> list[str]:
    """Relative to the corpus's folder."""
    if not source.audio:
        names = [path_of(source.relative(file)) for file in source.files[:1000]]
        held = (
            "--ignore leaves none"
            if source.ignored
            else f"It holds {some(names, 3)}"
            if names
            else "It is empty"
        )
        raise InputError(f"{source.root}: no audio found. {held}. Give a folder of WAV, FLAC or like files.")
    return [file[len(source.prefix) :] for file in source.audio]
