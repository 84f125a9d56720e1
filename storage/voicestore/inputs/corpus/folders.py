"""Audio files whose paths tell the speaker and the prompt."""

import posixpath
import re
from collections import defaultdict

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import walk
from voicestore.inputs.audio import is_audio
from voicestore.inputs.corpus.utterances import Corpus, Utterance, stem
from voicestore.inputs.tables import tidy

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def read(root: UPath) -> Corpus:
    """A folder for each speaker. A file's name, less the speaker's id at its start or end, is its prompt."""
    files = _audio_files(root)
    # Folders that every file lies under, such as `wav48`, are nobody's, unless they hold the files.
    shared = posixpath.commonpath([posixpath.dirname(posixpath.dirname(file)) for file in files])
    corpus = Corpus("folders", root)
    subfolders = defaultdict(set)
    prefix = f"{root}/"
    for file in files:
        *parts, _ = file.removeprefix(shared).lstrip("/").split("/")
        if not parts:
            corpus.rejected.append((Utterance("", prefix + file, stem(file)), "not in a speaker's folder"))
            continue
        speaker, name = tidy(parts[0]), tidy(stem(file))
        subfolders[speaker].add(tuple(parts))
        own = re.escape(speaker)
        prompt = re.sub(rf"^{own}[_ -]+(?=.)|(?<=.)[_ -]+{own}$", "", name, count=1)
        corpus.utterances.append(Utterance(speaker, prefix + file, name, prompt))
    if not corpus.utterances:
        raise InputError(
            f"{root}: the audio is not in a folder for each speaker. Say how names such as {files[0]} "
            "tell the speaker, for example with --pattern '{speaker}_{prompt}'."
        )
    if nested := [sorted(inner) for inner in subfolders.values() if len(inner) > 1]:
        raise InputError(
            f"{root}: in {some(('/'.join(parts) for parts in nested[0]), 2)}, either level could be the "
            "speaker. Say which, with --pattern '{speaker}/**/{prompt}' or --pattern '{speaker}/{prompt}' "
            "(for the inner one)."
        )
    return corpus


def read_pattern(root: UPath, pattern: str) -> Corpus:
    """Files whose path ends in the pattern, with or without its extension."""
    expression = compile_pattern(pattern)
    files = _audio_files(root)
    corpus = Corpus("pattern", root)
    others = []
    prefix = f"{root}/"
    for file in files:
        if match := expression.fullmatch(posixpath.splitext(file)[0]) or expression.fullmatch(file):
            speaker, prompt = tidy(match["speaker"]), tidy(match.groupdict().get("prompt", ""))
            corpus.utterances.append(Utterance(speaker, prefix + file, tidy(stem(file)), prompt))
        else:
            others.append(file)
    if not corpus.utterances:
        raise InputError(f"--pattern '{pattern}' matches none of the audio in {root} ({some(files, 2)}).")
    if others:
        corpus.notices.append(f"{len(others)} audio files do not match the pattern: {some(others, 3)}.")
    return corpus


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Each field takes as little as it can, from the left, and never a slash."""
    fields: set[str] = set()
    pieces = []
    for token in re.split(r"(\{[^}]*\}|\*\*/?|[*?])", pattern):
        if token in ("{speaker}", "{prompt}"):
            name = token[1:-1]
            pieces.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.add(name)
        elif token.startswith("{"):
            raise InputError(f"--pattern: {token} is not a field. Use {{speaker}}, {{prompt}} and *.")
        else:
            pieces.append(_WILDCARDS.get(token, re.escape(token)))
    if "speaker" not in fields:
        raise InputError(f"--pattern '{pattern}' has no {{speaker}}. Add it where the speaker's id stands.")
    return re.compile("(?:.*?/)??" + "".join(pieces), re.IGNORECASE)


def _audio_files(root: UPath) -> list[str]:
    if not root.is_dir():
        raise InputError(f"{root} is a file, and no manifest. Give the folder that holds the corpus.")
    files = walk(root)
    if not (audio := [file for file in files if is_audio(file)]):
        held = f"It holds {some(files, 3)}" if files else "It is empty"
        raise InputError(f"{root}: no audio found. {held}. Give a folder of WAV, FLAC or like files.")
    return audio
